"""Launches, waits and memory of models at their full size, on a card of 80 GB that computes nothing."""

import random
import subprocess
import sys

import branchwise as bw
import pytest
import stand_in
from counting import counted

GIB = 1 << 30
STEM = random.Random(0).choices(range(256), k=1024)
HEAVY_SAMPLING = {"temperature": 1.0, "min_p": 0.05, "top_p": 0.9, "repetition_penalty": 1.1, "top_logprobs": 5}


def engine_of(preset, **settings):
    return bw.Engine(preset, random_weights=True, **settings)


def branches(count):
    return [[*STEM, number % 256, number // 256] for number in range(count)]


@pytest.mark.parametrize("drafting", [False, True])
@pytest.mark.parametrize("preset", ["qwen3-30b-a3b", "qwen3.5-9b", "gpt-oss-20b", "llama-3.1-8b"])
def test_a_step_takes_at_most_20_launches_a_layer_and_2_waits(preset, drafting):
    with engine_of(preset, drafting=drafting) as engine:
        assert engine.info["kernels"] == "triton"
        for sequences in (1, 7, 64, 200, 256):
            # The first of these is one step of prefill, and the others mostly decode.
            for sampling in ({"max_tokens": 1}, {"max_tokens": 12}, {"max_tokens": 12, **HEAVY_SAMPLING}):
                engine.clear_cache()
                with counted(engine) as counts:
                    engine.generate(branches(sequences), **sampling)
                assert counts["kernel_launches"] <= 20 * engine.info["layers"] * counts["steps"]
                assert counts["device_waits"] <= 2 * counts["steps"]


def steps_of_256_recurrent_sequences():
    with engine_of("qwen3.5-9b", drafting=False) as engine:
        assert engine.info["cache_bytes"] / engine.info["cache_tokens"] < 130_000
        engine.generate(branches(256), max_tokens=200)
        stats = engine.stats()
    assert stats["tokens_computed"] == len(STEM) + 256 * (2 + 199)
    return stats["steps"]


def test_recurrent_layers_keep_every_sequence_in_one_step_and_repeat_no_token():
    # On a busy host some requests arrive late. That can only add steps, so the fewest are the scheduler's own.
    assert any(steps_of_256_recurrent_sequences() <= 202 for _ in range(20))


@pytest.mark.parametrize("kernel", ["", "libtorch"])
@pytest.mark.parametrize("preset", ["qwen3-8b", "qwen3.5-9b"])
def test_steps_fit_the_memory_that_is_kept_for_them(preset, kernel, monkeypatch):
    monkeypatch.setenv("BRANCHWISE_KERNEL", kernel)
    with engine_of(preset, kv_cache="100%") as engine:
        refusals = stand_in.counts().refusals
        engine.generate(branches(1024), max_tokens=2, **HEAVY_SAMPLING)
        engine.generate([[number] * 5000 for number in range(2)], max_tokens=1, entropy=True)
        assert stand_in.counts().refusals == refusals


@pytest.mark.parametrize(("preset", "kernel"), [("qwen3-8b", ""), ("qwen3-8b", "libtorch"), ("qwen3.5-9b", "")])
def test_a_card_that_fills_up_shrinks_the_steps(preset, kernel, monkeypatch, capfd):
    monkeypatch.setenv("BRANCHWISE_KERNEL", kernel)
    with engine_of(preset) as engine:
        with stand_in.only_free(200 << 20):
            assert len(engine.generate(branches(256), max_tokens=2, **HEAVY_SAMPLING)) == 256
            # Those may arrive a few at a time, and then fit. A whole step of this never does.
            [completion] = engine.generate([7] * 5000, max_tokens=2)
            assert len(completion.token_ids) == 2
        engine.clear_cache()
        assert len(engine.generate(branches(2), max_tokens=2)) == 2
    errors = capfd.readouterr().err
    assert "takes half at a time" in errors
    assert "panicked" not in errors


def test_a_long_replay_on_a_full_card_is_taken_in_parts():
    with engine_of("qwen3.5-9b", drafting=False) as engine:
        [completion] = engine.generate([1], max_tokens=4000)
        refusals = stand_in.counts().refusals
        with stand_in.only_free(60 << 20):
            engine.generate([1, *completion.token_ids[:3900], 2], max_tokens=1)
        assert stand_in.counts().refusals > refusals


def test_a_small_share_does_not_keep_others_off_the_card():
    with engine_of("llama-3.1-8b", kv_cache="0.5%") as first:
        alone = first.info["cache_tokens"]
        with engine_of("llama-3.1-8b") as second:
            assert first.info["cache_tokens"] == alone
            assert second.info["cache_tokens"] > 200_000


def test_a_long_call_in_flight_keeps_its_room():
    with engine_of("llama-3.1-8b", drafting=False) as first:
        stream = first.stream([1] * 100_000, max_tokens=30_000)
        pieces = iter(stream)
        next(pieces)
        with engine_of("llama-3.1-8b"), pytest.raises(bw.LoadError, match="no room for this model"):
            engine_of("llama-3.1-8b")
        stream.end(0)
        assert list(pieces)[-1].completion.finish_reason in ("ended", "length")


def test_engines_share_a_card_in_whatever_order_they_come():
    with engine_of("llama-3.1-8b") as first:
        alone = first.info["cache_tokens"]
        with engine_of("qwen3-8b") as second:
            assert min(first.info["cache_tokens"], second.info["cache_tokens"]) >= 100_000
            assert first.info["cache_bytes"] == pytest.approx(second.info["cache_bytes"], rel=0.15)
            with engine_of("llama-3.2-1b", kv_cache="20GiB"):
                assert first.info["cache_bytes"] < 8 * GIB
                assert len(first.generate(branches(64), max_tokens=2)) == 64
            with pytest.raises(bw.LoadError, match="no room for this model beside the 2 that it has"):
                engine_of("qwen3-30b-a3b")
            assert first.info["cache_tokens"] >= 100_000
        assert first.info["cache_tokens"] >= 0.85 * alone


def test_an_encoder_gets_room_on_a_card_that_an_engine_has_filled():
    with engine_of("llama-3.1-8b", kv_cache="100%") as engine:
        refusals = stand_in.counts().refusals
        alone = engine.info["cache_bytes"]
        embedder = bw.Embedder("sentence-transformers/all-MiniLM-L6-v2")
        assert alone - 2 * GIB < engine.info["cache_bytes"] < alone
        engine.generate(branches(1024), max_tokens=2, **HEAVY_SAMPLING)
        embedder.embed(["word " * 250] * 300)
        assert stand_in.counts().refusals == refusals


@pytest.mark.parametrize("kernel", ["", "libtorch"])
def test_no_request_needs_a_library_that_only_importing_torch_loads(kernel, tmp_path, monkeypatch):
    monkeypatch.setenv("BRANCHWISE_KERNEL", kernel)
    program = """
import sys, branchwise as bw, stand_in
engine = bw.Engine("smollm2-135m", random_weights=True)
engine.generate("a", max_tokens=2, top_logprobs=2, entropy=True, temperature=1, min_p=0.1, repetition_penalty=1.1)
assert "torch" not in sys.modules
assert stand_in.counts().kernels_compiled == 0
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
