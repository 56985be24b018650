"""The GPU's step without a card: the engine runs the real kernels in Triton's interpreter."""

import asyncio
import json
import os
import random
import subprocess
import sys

import branchwise as bw
import pytest
from branchwise._kernels import interpreter
from checkpoints import TEXT, make
from comparing import ask_together, expected_together, random_tree

pytestmark = pytest.mark.slow

REAL_LAUNCH = interpreter.launch


@pytest.fixture
def interpreted(monkeypatch):
    monkeypatch.setenv("BRANCHWISE_KERNEL", "interpreter-unchecked")


@pytest.mark.parametrize(("family", "head_size"), [("llama-biased", 80), ("qwen3", 16)])
def test_random_trees_with_eviction_and_drafts_equal_transformers(family, head_size, tmp_path, interpreted):
    reference = make(tmp_path, family, head_dim=head_size)
    texts = random_tree(random.Random(head_size), 10)
    room = max(len(reference.tokenizer.encode(text)) for text in texts) + 30
    with bw.Engine(tmp_path, kv_cache=f"{room} tokens") as engine:
        assert engine.info["kernels"] == "interpreter"
        assert ask_together(engine, texts) == expected_together(reference, texts)
        stats = engine.stats()
    assert stats["tokens_evicted"] > 0
    assert stats["tokens_drafted"] > 0
    assert stats["keys_copied"] == 0


@pytest.mark.parametrize("family", ["gemma2", "gemma3", "phi4-longrope", "olmo3", "granite", "gpt-oss", "qwen3.5-moe"])
def test_each_kind_of_layer_equals_transformers(family, tmp_path, interpreted):
    reference = make(tmp_path, family)
    texts = random_tree(random.Random(1), 3)
    with bw.Engine(tmp_path, kv_cache="1024 tokens") as engine:
        assert engine.info["kernels"] == "interpreter"
        assert ask_together(engine, texts) == expected_together(reference, texts)


def test_sampling_under_a_constraint_equals_that_of_the_cpu(tiny_llama, tiny, interpreted):
    sampling = {"temperature": 0.9, "top_k": 20, "top_p": 0.8, "seed": 3, "n": 3, "regex": "[a-z ]+"}
    with bw.Engine(tiny_llama.folder, kv_cache="1024 tokens", drafting=False) as engine:
        assert (
            ask_together(engine, ["The", "Step 1"], **sampling)[1]
            == ask_together(tiny, ["The", "Step 1"], **sampling)[1]
        )


def test_a_layer_takes_at_most_eleven_launches(tmp_path, interpreted):
    def launches(layers):
        make(tmp_path / str(layers), "llama3", num_hidden_layers=layers)
        with bw.Engine(tmp_path / str(layers), kv_cache="2048 tokens") as engine:
            engine.score("T", random_tree(random.Random(0), 8))
            assert engine.stats()["steps"] == 1
            return engine.stats()["kernel_launches"]

    assert launches(2) - launches(1) in (10, 11)


def test_a_whole_search_equals_that_of_the_cpu(tiny_llama, tmp_path, monkeypatch):
    def search(name):
        experiment = {
            "model": {"name": str(tiny_llama.folder), "kv_cache": "8192 tokens"},
            "task": {"kind": "pddl", "generate": {"count": 1, "steps": 2, "blocks": 2}},
            "arm": [{"algorithm": "mcts", "iterations": 2, "depth": 2}],
        }
        [row] = bw.run(experiment, out=tmp_path / name, progress=False).rows
        return row, json.loads((tmp_path / name / "run.json").read_text())["models"]["model"]["kernels"]

    plain, _ = search("plain")
    monkeypatch.setenv("BRANCHWISE_KERNEL", "interpreter")
    row, kernels = search("interpreted")
    assert kernels == "interpreter"
    assert [row[key] for key in ("plan", "solved", "expansions")] == [
        plain[key] for key in ("plan", "solved", "expansions")
    ]
    assert row["reward"] == pytest.approx(plain["reward"], abs=1e-3)


def test_planning_ahead_changes_no_reply(tiny_llama, monkeypatch):
    async def ask(engine):
        lengths = enumerate(random.Random(0).choices(range(1, 30), k=40))
        rules = [{}, {"stop": ["e"]}, {"regex": "[a-z]{2}, then [a-z]+"}]
        calls = [
            engine.aio.generate(
                TEXT[: 5 + index], max_tokens=length, temperature=1.0, seed=index, n=2, **rules[index % 3]
            )
            for index, length in lengths
        ]
        return [reply.token_ids for replies in await asyncio.gather(*calls) for reply in replies]

    def replies(kv_cache):
        with bw.Engine(tiny_llama.folder, device="cpu", kv_cache=kv_cache) as engine:
            return asyncio.run(ask(engine))

    in_turn = replies("8192 tokens")
    monkeypatch.setenv("BRANCHWISE_PLAN_AHEAD", "1")
    assert replies("8192 tokens") == in_turn
    assert replies("300 tokens") == in_turn


@pytest.mark.parametrize("fault", ["disagrees", "cannot run"])
def test_kernels_that_fail_their_check_give_way_to_libtorch(fault, tiny_llama, monkeypatch):
    def launch(kernel, dtype, constants, programs, arguments):
        if fault == "cannot run":
            raise RuntimeError("no kernel image")
        arguments = [(name, kind, 2 * value if name == "scale" else value) for name, kind, value in arguments]
        REAL_LAUNCH(kernel, dtype, constants, programs, arguments)

    monkeypatch.setenv("BRANCHWISE_KERNEL", "interpreter")
    monkeypatch.setattr(interpreter, "launch", launch)
    with bw.Engine(tiny_llama.folder, kv_cache="256 tokens") as engine:
        assert engine.info["kernels"] == "libtorch"
        assert engine.score("The red", " block")[0].logprob == pytest.approx(
            tiny_llama.score("The red", " block"), abs=1e-3
        )


def test_a_step_that_runs_out_of_memory_shrinks_and_the_engine_lives(tiny_llama, interpreted, monkeypatch):
    most_rows = 3

    def launch(kernel, dtype, constants, programs, arguments):
        if kernel == "gate" and next(value for name, _, value in arguments if name == "rows") > most_rows:
            raise RuntimeError("CUDA out of memory")
        REAL_LAUNCH(kernel, dtype, constants, programs, arguments)

    with bw.Engine(tiny_llama.folder, kv_cache="1024 tokens") as engine:
        monkeypatch.setattr(interpreter, "launch", launch)
        endings = [" red block", " blue block"]
        wanted = [tiny_llama.score(TEXT[:30], ending) for ending in endings]
        assert [score.logprob for score in engine.score(TEXT[:30], endings)] == pytest.approx(wanted, abs=1e-3)
        most_rows = 0
        with pytest.raises(bw.BranchwiseError, match="no memory for even one token"):
            engine.score("A", " red")
        most_rows = 3
        assert engine.score("A", " red")[0].logprob == pytest.approx(tiny_llama.score("A", " red"), abs=1e-3)


def test_a_request_that_cannot_be_answered_fails_alone(tiny_llama, interpreted, monkeypatch):
    def launch(kernel, dtype, constants, programs, arguments):
        sizes = {name: value for name, _, value in arguments}
        # Only a request for every log-probability has so many answers.
        if kernel == "read_logits" and sizes["answers"][1] > 1000:
            raise RuntimeError("it is too much")
        if kernel == "gate" and sizes["rows"] == 17:
            raise RuntimeError("it is unlucky")
        REAL_LAUNCH(kernel, dtype, constants, programs, arguments)

    async def ask(engine):
        calls = [engine.aio.score("A", " red"), engine.aio.next_token_logprobs("A"), engine.aio.score("B", " red")]
        return await asyncio.gather(*calls, return_exceptions=True)

    monkeypatch.setattr(interpreter, "launch", launch)
    with bw.Engine(tiny_llama.folder, kv_cache="1024 tokens") as engine:
        with pytest.raises(bw.BranchwiseError, match="it is unlucky"):
            engine.score(list(range(17)), [[4]])
        [first], failure, [last] = asyncio.run(ask(engine))
    assert "it is too much" in str(failure)
    assert [first.logprob, last.logprob] == pytest.approx([tiny_llama.score(text, " red") for text in "AB"], abs=1e-3)


OLD_DRIVER = """
int cuInit(unsigned flags) { return 0; }
int cuDriverGetVersion(int *version) { *version = 12040; return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) { *value = attribute == 75 ? MAJOR : 0; return 0; }
"""


@pytest.mark.parametrize(("major", "cause"), [(9, "driver supports CUDA 12.4"), (7, "needs sm_75 or later")])
def test_a_card_that_torch_cannot_use_is_an_error_and_not_the_cpu(major, cause, tiny_llama, tmp_path):
    (tmp_path / "driver.c").write_text(OLD_DRIVER)
    subprocess.run(["cc", "-shared", f"-DMAJOR={major}", "-o", "libcuda.so", "driver.c"], cwd=tmp_path, check=True)
    (tmp_path / "libcuda.so.1").symlink_to("libcuda.so")
    load = f"import branchwise as bw; bw.Engine({str(tiny_llama.folder)!r}, device='cpu'); print('cpu', flush=True)"
    load += f"; bw.Engine({str(tiny_llama.folder)!r})"
    variables = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    variables["LD_LIBRARY_PATH"] = str(tmp_path)
    done = subprocess.run([sys.executable, "-c", load], env=variables, capture_output=True, text=True)
    assert done.stdout == "cpu\n"
    assert cause in done.stderr
    assert 'device = "cpu"' in done.stderr
