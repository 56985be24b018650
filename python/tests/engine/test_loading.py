"""Finding models, refusing those we would compute wrongly, and living beside torch."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import branchwise as bw
import pytest
import safetensors.torch
import torch
from conftest import ROOT, SMOL


def python(code, **variables):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=os.environ | variables)


@pytest.fixture
def folder(tiny_llama, tmp_path):
    return shutil.copytree(tiny_llama.folder, tmp_path / "a model")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"]}, "architecture GPT2LMHeadModel"),
        ({"architectures": ["LlamaForQuestionAnswering"]}, "LlamaForQuestionAnswering"),
        ({"quantization_config": {"quant_method": "awq"}}, r"quantised weights \(awq\)"),
        ({"model_type": "granitemoehybrid", "layer_types": ["mamba", "attention"]}, "kind `mamba`"),
        ({"model_type": "gemma3_text", "use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ({"rope_parameters": {"rope_type": "proportional"}}, "RoPE scaling `proportional`"),
        ({"hidden_act": "relu2"}, "relu2"),
        ({"num_key_value_heads": 4}, "cannot share 4"),
        ({"intermediate_size": 73}, r"gate_proj.weight has shape \[72, 48\]"),
        ({"num_hidden_layers": 3}, "lacks the tensor model.layers.2"),
    ],
)
def test_what_we_cannot_compute_is_refused_by_name(folder, changes, message):
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    with pytest.raises(bw.LoadError, match=message):
        bw.Engine(folder)


def test_damaged_weights(folder):
    shard = sorted(folder.glob("*.safetensors"))[-1]
    tensors = safetensors.torch.load(shard.read_bytes())
    safetensors.torch.save_file({name: tensor * torch.nan for name, tensor in tensors.items()}, shard)
    with pytest.raises(bw.RequestError, match="NaN"):
        bw.Engine(folder).generate("a", temperature=1)
    shard.write_bytes(shard.read_bytes()[:-10])
    with pytest.raises(bw.LoadError, match=f"{shard.name}.*cut off"):
        bw.Engine(folder)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"device": "cuda:99"}, "cuda:99 was asked for"),
        ({"device": "gpu"}, "unknown device"),
        ({"dtype": "int8"}, "unknown dtype"),
        ({"kv_cache": "4096"}, "write it like"),
        ({"kv_cache": "900TiB"}, "free"),
        ({"adapter": "."}, "no adapter_config.json"),
        ({"name": "smollm3"}, "not a folder, a Hub id .* or a preset .*smollm2-135m"),
    ],
)
def test_bad_settings(tiny_llama, settings, message):
    with pytest.raises(bw.LoadError, match=message):
        bw.Engine(**{"name": tiny_llama.folder, **settings})


def test_an_adapter_that_is_not_plain_lora_is_refused(tiny_llama, tmp_path):
    (tmp_path / "adapter_config.json").write_text('{"peft_type": "LORA", "use_dora": true}')
    with pytest.raises(bw.LoadError, match="use_dora"):
        bw.Engine(tiny_llama.folder, adapter=tmp_path)


@pytest.mark.slow
def test_the_hubs_variables_are_honoured_and_a_cut_off_download_is_made_again(folder, tmp_path):
    commit = "c" * 40
    requests = []
    cuts = [".safetensors"]

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append(self.path)
            file = folder / self.path.split("/")[-1]
            allowed = self.headers["Authorization"] == "Bearer secret"
            self.body = file.read_bytes() if allowed and file.is_file() else b""
            self.send_response(401 if not allowed else 200 if self.body else 404)
            headers = {"X-Repo-Commit": commit, "ETag": f'"{file.name}"', "Content-Length": len(self.body)}
            for name, value in (headers | ({} if file.is_file() else {"X-Error-Code": "EntryNotFound"})).items():
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(self.body[: len(self.body) // 2] if cuts and self.path.endswith(cuts[0]) else self.body)

    def load(**variables):
        place = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_CACHE": str(tmp_path / "cache")}
        done = python("import branchwise as bw; print(bw.Engine('lab/tiny').info['revision'])", **place, **variables)
        return done.stdout.strip() or done.stderr

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        assert "HF_HUB_OFFLINE is set" in load(HF_HUB_OFFLINE="1")
        assert not requests
        assert "set HF_TOKEN" in load(HF_TOKEN="wrong")
        assert re.search(r"LoadError: \S+safetensors of lab/tiny .* Hub cannot be reached", load(HF_TOKEN="secret"))
        cuts.clear()
        assert load(HF_TOKEN="secret") == commit
        assert (tmp_path / "cache/models--lab--tiny/snapshots" / commit / "tokenizer.json").is_file()
        requests.clear()
        assert (load(HF_HUB_OFFLINE="true"), requests) == (commit, [])
        shutil.rmtree(tmp_path / "cache/models--lab--tiny/.no_exist", ignore_errors=True)
        server.RequestHandlerClass = lambda *_: None  # It now hangs up, as if out of reach.
        assert load(HF_TOKEN="secret") == commit
        server.shutdown()


@pytest.mark.slow
def test_a_presets_shape_is_its_models(smol):
    random = bw.Engine("SmolLM2-135M", random_weights=True, device="cpu", kv_cache="1GiB")
    # A random head is never the embedding, or the model would only repeat its last token.
    untied = {"weight_bytes": smol.info["weight_bytes"] + 49152 * 576 * 2}
    assert random.info == smol.info | {"name": SMOL, "revision": None, "digest": f"random weights of {SMOL}"} | untied
    assert random.decode(random.generate("é", choices=["猫"])[0].token_ids) == "猫"
    for preset in (ROOT / "models").glob("*.toml"):
        # The shape is checked before the adapter is refused, and that before any weights are made.
        with pytest.raises(bw.LoadError, match="adapter"):
            bw.Engine(preset.stem, random_weights=True, adapter="unused")


@pytest.mark.slow
@pytest.mark.parametrize("imports", ["torch, branchwise as bw", "branchwise as bw, torch"])
def test_beside_torch_in_either_order(imports, tiny_llama):
    done = python(
        f"import {imports}\n"
        f"engine = bw.Engine({str(tiny_llama.folder)!r})\n"
        "x = torch.ones(300, 300, requires_grad=True)\n"
        "print(len(engine.score('a', ['b'])), (x @ x).sum().requires_grad)"
    )
    assert (done.returncode, done.stdout) == (0, "1 True\n"), done.stderr


def test_importing_us_does_not_import_torch():
    assert python("import sys, branchwise; print('torch' in sys.modules)").stdout == "False\n"


def test_another_torch_gives_a_message(tmp_path):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").touch()
    (tmp_path / "torch/version.py").write_text("__version__ = '2.9.1+cpu'")
    done = python("import branchwise", PYTHONPATH=str(tmp_path))
    assert done.returncode == 1
    assert "is torch 2.9.1: run `pip install torch==2.11.0`" in done.stderr


@pytest.mark.slow
def test_the_stub_matches_the_native_module(tmp_path):
    stubtest = [sys.executable, "-m", "mypy.stubtest", "branchwise._native", "--mypy-config-file", "pyproject.toml"]
    done = subprocess.run(stubtest, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
