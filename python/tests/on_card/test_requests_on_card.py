"""What can be asked of a model on the card, and the main job."""

import subprocess
import sys
from pathlib import Path

import branchwise as bw
import pytest
import stand_in
import torch
from checkpoints import make
from comparing import PROMPTS, every_kind_of_answer
from counting import counted
from serving import serving


def test_every_kind_of_request_on_our_kernels_equals_the_cpu(tiny, tiny_llama):
    tokens, numbers = every_kind_of_answer(tiny)
    with bw.Engine(tiny_llama.folder, dtype="f32", kv_cache="1024 tokens") as engine, counted(engine) as counts:
        assert every_kind_of_answer(engine) == (tokens, pytest.approx(numbers, abs=1e-4))
    assert counts["device_waits"] <= 2 * counts["steps"]


def test_every_kind_of_request_on_libtorchs_kernels_equals_the_cpu(tiny, tiny_llama, monkeypatch):
    tokens, numbers = every_kind_of_answer(tiny)
    monkeypatch.setenv("BRANCHWISE_KERNEL", "libtorch")
    with bw.Engine(tiny_llama.folder, dtype="f32", kv_cache="1024 tokens") as engine:
        assert every_kind_of_answer(engine) == (tokens, pytest.approx(numbers, abs=1e-4))


@pytest.mark.parametrize("kernel", ["", "libtorch"])
def test_logits_are_not_rounded_to_the_models_type(kernel, tiny_llama, monkeypatch):
    monkeypatch.setenv("BRANCHWISE_KERNEL", kernel)
    with bw.Engine(tiny_llama.folder, dtype="bf16", kv_cache="256 tokens") as engine:
        logprobs = list(engine.next_token_logprobs(PROMPTS[0]).logprobs)
    assert len(set(logprobs)) == len(logprobs)


@pytest.fixture
def with_tf32():
    torch.set_float32_matmul_precision("high")
    yield
    torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("kernel", ["", "libtorch"])
def test_f32_stays_exact_in_a_program_that_allows_tf32(kernel, with_tf32, tmp_path, monkeypatch):
    monkeypatch.setenv("BRANCHWISE_KERNEL", kernel)
    make(tmp_path, "llama-biased")
    before = stand_in.counts().tf32_products
    with bw.Engine(tmp_path, dtype="f32", kv_cache="256 tokens") as engine:
        engine.score(PROMPTS[0], " red")
    assert stand_in.counts().tf32_products == before
    torch.ones(8, 8, device="cuda") @ torch.ones(8, 8, device="cuda")
    assert stand_in.counts().tf32_products == before + 1


def test_memory_that_runs_out_anywhere_in_a_step_changes_no_answer(tmp_path, monkeypatch):
    make(tmp_path, "qwen3.5-moe", num_hidden_layers=2, layer_types=["linear_attention", "full_attention"])
    monkeypatch.setenv("PYTORCH_NO_CUDA_MEMORY_CACHING", "1")
    script = Path(__file__).parents[1] / "support" / "refusing.py"
    done = subprocess.run([sys.executable, script, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert int(done.stdout) > 25


def test_the_main_job_gives_the_cpus_results(tiny_llama, tmp_path, command):
    def rows(device):
        settings = {"model.name": tiny_llama.folder, "model.device": device, "model.dtype": "f32"}
        settings |= {"task.generate.count": 1, "task.generate.blocks": 2, "task.generate.steps": 2}
        settings |= {
            "arm.depth": 2,
            "arm.rap.iterations": 2,
            "arm.mcts.iterations": 2,
            "arm.mcts-uniform.iterations": 2,
        }
        command("run", "blocksworld", "--out", device, *(f"--set={key}={value}" for key, value in settings.items()))
        run = bw.load_run(tmp_path / device)
        return sorted(run.rows, key=lambda row: row["arm"]), run.info["models"]["model"]

    wanted, _ = rows("cpu")
    found, model = rows("auto")
    assert (model["device"], model["kernels"]) == ("cuda:0", "triton")
    assert len(found) == 4
    for ours, theirs in zip(found, wanted, strict=True):
        assert [ours[key] for key in ("plan", "solved", "expansions")] == [
            theirs[key] for key in ("plan", "solved", "expansions")
        ]
        assert ours["reward"] == pytest.approx(theirs["reward"], abs=1e-3)


def test_serve(tiny, tiny_llama):
    [wanted] = tiny.generate(PROMPTS[0], max_tokens=3, presence_penalty=1.0)
    with serving(tiny_llama.folder, "--dtype", "f32", device="cuda:1") as served:
        request = {"prompt": PROMPTS[0], "max_tokens": 3, "temperature": 0, "presence_penalty": 1.0, "logprobs": 2}
        [choice] = served.client.completions.create(model="m", **request).choices
    assert choice.text == wanted.text
    assert choice.logprobs.token_logprobs == pytest.approx(wanted.token_logprobs, abs=1e-3)
