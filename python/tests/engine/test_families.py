"""Each family of models against transformers, on a tiny random checkpoint."""

import branchwise as bw
import pytest
import torch
import transformers
from checkpoints import FAMILIES, TEXT, adapt, make
from comparing import CASES, PROMPTS, SHARED, answers, assert_a_bad_number_stays_in_its_sequence, expected

KINDS = ["gemma3", "phi3", "olmo2", "smollm3", "granite4", "mixtral", "qwen3-moe", "gpt-oss", "qwen3.5"]


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_alone_in_a_branching_batch_and_evicting(family, tmp_path, monkeypatch):
    wanted = expected(make(tmp_path, family))
    with bw.Engine(tmp_path, device="cpu", kv_cache="8192 tokens", drafting=False) as engine:
        assert answers(engine, together=False) == wanted
        room = len(engine.encode(PROMPTS[1])) + 14
    for kernel in ("avx2", "libtorch"):
        monkeypatch.setenv("BRANCHWISE_KERNEL", kernel)
        with bw.Engine(tmp_path, device="cpu", kv_cache="8192 tokens") as engine:
            assert answers(engine, together=True) == wanted
    monkeypatch.delenv("BRANCHWISE_KERNEL")
    with bw.Engine(tmp_path, device="cpu", kv_cache=f"{room} tokens", batch_tokens=50) as engine:
        assert answers(engine, together=True) == wanted
        assert engine.stats()["tokens_evicted"] > 0


@pytest.mark.parametrize("family", ["gemma2", "qwen3.5"])
def test_rejected_drafts_leave_no_trace(family, tmp_path):
    reference = make(tmp_path, family)
    # A prompt that repeats itself invites guesses.
    with bw.Engine(tmp_path, device="cpu") as engine:
        for prompt in (SHARED, SHARED[:-40], SHARED[:-90]):
            assert engine.generate(prompt, max_tokens=60)[0].token_ids == reference.greedy(prompt, 60)
        assert engine.stats()["tokens_drafted"] > 0


def test_a_branch_from_text_whose_recurrent_inputs_are_gone_is_computed_again(tmp_path):
    # Only a model whose inputs take far more room than its keys forgets them.
    reference = make(tmp_path, "qwen3.5", linear_num_value_heads=16, linear_value_head_dim=64)
    first, *others = ([*range(start, start + 100)] * 3 for start in (10, 20, 30, 40))
    with bw.Engine(tmp_path, device="cpu", kv_cache="1300 tokens", batch_tokens=40) as engine:
        for prompt in (first, *others):
            engine.score(prompt, [[4]])
        before = engine.stats()
        branch = [*first[:130], 5]
        wanted = reference.logprobs(branch)[-1, 4].item()
        assert engine.score(branch, [[4]])[0].logprob == pytest.approx(wanted, abs=1e-3)
        assert 1 < engine.stats()["tokens_computed"] - before["tokens_computed"] <= 131
        assert engine.stats()["tokens_evicted"] == 0


@pytest.mark.parametrize("family", ["mistral-window", "qwen3.5-moe"])
@pytest.mark.parametrize(
    ("kernel", "settings"),
    [("", {}), ("avx2", {}), ("libtorch", {}), ("", {"dtype": "bf16"}), ("", {"quantize": "int8"})],
)
def test_a_bad_number_stays_in_its_sequence(family, kernel, settings, tmp_path, monkeypatch):
    monkeypatch.setenv("BRANCHWISE_KERNEL", kernel)
    assert_a_bad_number_stays_in_its_sequence(tmp_path, family, 0.05 if settings else 1e-3, device="cpu", **settings)


@pytest.mark.parametrize("family", KINDS)
def test_with_an_adapter(family, tmp_path):
    reference = make(tmp_path / "base", family)
    before = reference.score(*CASES[0])
    linear = {
        name.split(".")[-1] for name, module in reference.model.model.named_modules() if type(module) is torch.nn.Linear
    }
    reference.model = adapt(reference.model, tmp_path / "lora", target_modules=sorted(linear))
    assert abs(reference.score(*CASES[0]) - before) > 0.01
    engine = bw.Engine(tmp_path / "base", adapter=tmp_path / "lora", device="cpu")
    assert answers(engine, together=True) == expected(reference)


@pytest.mark.parametrize("family", ["mixtral", "gpt-oss", "qwen3.5-moe"])
@pytest.mark.parametrize("parameters", [["down_proj"], ["gate_up_proj", "down_proj"]])
def test_with_an_adapter_on_its_experts(family, parameters, tmp_path):
    reference = make(tmp_path / "base", family)
    targets = {"target_modules": ["q_proj"], "target_parameters": [f"mlp.experts.{name}" for name in parameters]}
    reference.model = adapt(reference.model, tmp_path / "lora", **targets)
    engine = bw.Engine(tmp_path / "base", adapter=tmp_path / "lora", device="cpu")
    assert answers(engine, together=True) == expected(reference)


@pytest.mark.parametrize("family", ["gemma2", "gemma3", "phi3", "smollm3", "mixtral", "gpt-oss", "qwen3.5"])
def test_with_a_reward_head(family, tmp_path):
    reference = make(tmp_path, family, transformers.AutoModelForSequenceClassification, num_labels=2)
    wanted = reference.model(torch.tensor([reference.tokenizer.encode(TEXT)])).logits[0].tolist()
    assert bw.Engine(tmp_path, device="cpu").reward(TEXT)[0].logits == pytest.approx(wanted, abs=1e-3)


def test_a_search_on_a_hybrid_computes_each_token_about_once(tmp_path):
    make(tmp_path / "model", "qwen3.5")
    experiment = {
        "model": {"name": str(tmp_path / "model"), "kv_cache": "32MiB"},
        "task": {"kind": "pddl", "generate": {"count": 2, "steps": 4, "blocks": 3}},
        "arm": [{"algorithm": "mcts", "iterations": 6, "depth": 4}],
    }
    run = bw.run(experiment, out=tmp_path / "run", progress=False)
    assert 0 < run.summary["engine"]["tokens_computed"] <= 1.3 * sum(row["tokens_distinct"] for row in run.rows)


@pytest.mark.parametrize("family", ["gemma3", "gpt-oss", "qwen3.5-moe"])
def test_in_bf16_the_error_is_of_the_size_of_transformers_own(family, tmp_path):
    reference = make(tmp_path, family)
    ids = reference.tokenizer.encode(SHARED)
    exact = reference.logprobs(ids)[range(len(ids) - 1), ids[1:]]
    reference.model = type(reference.model).from_pretrained(tmp_path, dtype=torch.bfloat16)
    theirs = reference.logprobs(ids)[range(len(ids) - 1), ids[1:]]
    with bw.Engine(tmp_path, device="cpu", dtype="bf16", batch_tokens=100) as engine:
        ours = torch.tensor(engine.score(ids[:1], [ids[1:]])[0].token_logprobs)
    assert 0 < (ours - exact).abs().mean() <= 2 * (theirs - exact).abs().mean()
