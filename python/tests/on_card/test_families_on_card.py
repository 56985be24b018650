"""The families of models on the card, against transformers."""

import os
import random

import branchwise as bw
import pytest
import stand_in
import torch
import transformers
from checkpoints import FAMILIES, LONGROPE, TEXT, adapt, make
from comparing import ask_together, assert_a_bad_number_stays_in_its_sequence, expected_together, random_tree
from counting import counted
from stored_weights import make_fp8, make_mxfp4

# Dense, with a window, with experts, and recurrent with a shared expert.
KINDS = ["llama3", "gemma3", "gpt-oss", "qwen3.5-moe"]
# Our kernels turn a multiple of 8 dimensions of a head.
RESIZED = {
    "phi4-longrope": {
        "hidden_size": 192,
        "rope_parameters": LONGROPE | {"short_factor": [1.1] * 12, "long_factor": [1.5, 3.0, 9.0] * 4},
    }
}


@pytest.mark.parametrize("family", FAMILIES if os.environ.get("EVERY_FAMILY") else KINDS)
def test_a_branching_tree_on_our_kernels(family, tmp_path):
    reference = make(tmp_path, family, **RESIZED.get(family, {}))
    texts = random_tree(random.Random(1), 4)
    with bw.Engine(tmp_path, dtype="f32", kv_cache="1024 tokens") as engine, counted(engine):
        assert (engine.info["device"], engine.info["kernels"]) == ("cuda:0", "triton")
        assert ask_together(engine, texts) == expected_together(reference, texts)


@pytest.mark.parametrize("family", KINDS)
def test_a_branching_tree_on_libtorchs_kernels(family, tmp_path, monkeypatch):
    monkeypatch.setenv("BRANCHWISE_KERNEL", "libtorch")
    reference = make(tmp_path, family)
    texts = random_tree(random.Random(1), 4)
    with bw.Engine(tmp_path, dtype="f32", kv_cache="1024 tokens") as engine:
        assert ask_together(engine, texts) == expected_together(reference, texts)


def test_recurrent_layers_with_few_states_and_few_inputs(tmp_path):
    reference = make(tmp_path, "qwen3.5", linear_key_head_dim=128, linear_value_head_dim=24)
    texts = random_tree(random.Random(2), 8)
    with bw.Engine(tmp_path, dtype="f32", kv_cache="200 tokens", batch_tokens=16) as engine, counted(engine):
        assert ask_together(engine, texts) == expected_together(reference, texts)


@pytest.mark.parametrize("kernel", ["", "libtorch"])
def test_a_bad_number_stays_in_its_sequence(kernel, tmp_path, monkeypatch):
    monkeypatch.setenv("BRANCHWISE_KERNEL", kernel)
    assert_a_bad_number_stays_in_its_sequence(tmp_path, "qwen3.5-moe", dtype="f32")


@pytest.mark.parametrize("make_quantised", [make_fp8, make_mxfp4])
def test_quantised_weights_are_widened_without_compiling_anything(make_quantised, tmp_path):
    reference = make_quantised(tmp_path)
    compiled = stand_in.counts().kernels_compiled
    with bw.Engine(tmp_path, dtype="f32", kv_cache="256 tokens") as engine:
        assert engine.score(TEXT[:40], " red")[0].logprob == pytest.approx(reference.score(TEXT[:40], " red"), abs=1e-3)
    assert stand_in.counts().kernels_compiled == compiled


def test_an_adapter_on_experts(tmp_path):
    reference = make(tmp_path / "base", "mixtral")
    targets = {"target_modules": ["q_proj"], "target_parameters": ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]}
    reference.model = adapt(reference.model, tmp_path / "lora", **targets)
    with bw.Engine(tmp_path / "base", adapter=tmp_path / "lora", dtype="f32", kv_cache="256 tokens") as engine:
        assert engine.score(TEXT[:40], " red")[0].logprob == pytest.approx(reference.score(TEXT[:40], " red"), abs=1e-3)


@pytest.mark.parametrize("kernel", ["", "libtorch"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("f32", 1e-3), ("bf16", 0.2)])
def test_a_reward_head_gives_scores_in_f32(kernel, dtype, tolerance, tmp_path, monkeypatch):
    monkeypatch.setenv("BRANCHWISE_KERNEL", kernel)
    reference = make(tmp_path, "qwen2", transformers.AutoModelForSequenceClassification, num_labels=2)
    wanted = reference.model(torch.tensor([reference.tokenizer.encode(TEXT[:40])])).logits[0].tolist()
    with bw.Engine(tmp_path, dtype=dtype, kv_cache="256 tokens") as engine:
        logits = engine.reward(TEXT[:40])[0].logits
    assert logits == pytest.approx(wanted, abs=tolerance)
    assert torch.tensor(logits).bfloat16().tolist() != logits
