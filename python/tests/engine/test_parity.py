"""The engine against transformers and PEFT."""

import json

import branchwise as bw
import pytest
import safetensors.torch
import torch
import transformers
from checkpoints import FAMILIES, TEXT, Reference, adapt, from_hub, make
from comparing import CASES, PROMPTS, SHARED, answers, expected
from conftest import SMOL


@pytest.mark.slow
@pytest.mark.parametrize(("model", "kernel"), [("smollm2", None), ("llama3", None), ("llama3", "libtorch")])
def test_alone_batched_cached_and_evicting(model, kernel, tiny_llama, monkeypatch):
    if kernel:
        monkeypatch.setenv("BRANCHWISE_KERNEL", kernel)
    reference = from_hub(SMOL) if model == "smollm2" else tiny_llama
    wanted = expected(reference)
    with bw.Engine(reference.folder, device="cpu", kv_cache="4096 tokens") as engine:
        assert answers(engine, together=False) == wanted
        engine.clear_cache()
        assert answers(engine, together=True) == wanted
        before = engine.stats()
        assert answers(engine, together=True) == wanted
        assert engine.stats()["tokens_computed"] - before["tokens_computed"] <= (
            engine.stats()["tokens_drafted"] - before["tokens_drafted"]
        )
        room = len(engine.encode(PROMPTS[1])) + 14
    monkeypatch.setenv("BRANCHWISE_PLAN_AHEAD", "1")
    with bw.Engine(reference.folder, device="cpu", kv_cache=f"{room} tokens", batch_tokens=50) as engine:
        assert answers(engine, together=True) == wanted
        assert engine.stats()["tokens_evicted"] > 0


@pytest.mark.parametrize("kernel", ["avx2", "libtorch"])
@pytest.mark.parametrize("stored", [torch.float32, torch.float16, torch.bfloat16])
def test_each_kernel_and_stored_type(kernel, stored, tmp_path, monkeypatch):
    monkeypatch.setenv("BRANCHWISE_KERNEL", kernel)
    reference = make(tmp_path, "qwen3", stored=stored)
    assert answers(bw.Engine(tmp_path, device="cpu"), together=True) == expected(reference)


def test_the_configuration_that_transformers_4_wrote(tmp_path):
    reference = make(tmp_path, "llama3")
    config = json.loads((tmp_path / "config.json").read_text())
    config["rope_scaling"] = config.pop("rope_parameters")
    config["rope_theta"] = config["rope_scaling"].pop("rope_theta")
    (tmp_path / "config.json").write_text("\ufeff" + json.dumps(config), encoding="utf-8")
    assert answers(bw.Engine(tmp_path, device="cpu"), together=True) == expected(reference)


@pytest.mark.parametrize(("name", "dtype"), [("bf16", torch.bfloat16), ("f16", torch.float16)])
def test_16_bit_error_is_at_most_twice_transformers_own(name, dtype, tiny_llama):
    ids = tiny_llama.tokenizer.encode(SHARED)
    rounded = Reference("", from_hub(tiny_llama.folder, dtype).model, None)
    exact, theirs = (checkpoint.logprobs(ids)[range(len(ids) - 1), ids[1:]] for checkpoint in (tiny_llama, rounded))
    with bw.Engine(tiny_llama.folder, device="cpu", dtype=name, batch_tokens=100) as engine:
        ours = torch.tensor(engine.score(ids[:1], [ids[1:]])[0].token_logprobs)
    assert 0 < (ours - exact).abs().mean() <= 2 * (theirs - exact).abs().mean()


def test_next_token_logprobs(tiny, tiny_llama):
    wanted = tiny_llama.logprobs(tiny.encode(TEXT))[-1]
    assert tiny.next_token_logprobs(TEXT).logprobs == pytest.approx(wanted.tolist(), abs=1e-3)
    assert tiny.next_token_logprobs(TEXT, top_k=5).token_ids == wanted.topk(5).indices.tolist()
    assert tiny.next_token_logprobs(TEXT, token_ids=[9, 0]).logprobs == pytest.approx(wanted[[9, 0]].tolist(), abs=1e-3)


@pytest.mark.parametrize(
    "settings",
    [
        {"target_modules": ["q_proj", "v_proj"]},
        {"target_modules": "all-linear", "use_rslora": True, "rank_pattern": {"k_proj": 2}},
        {"target_modules": ["embed_tokens", "lm_head", "up_proj"], "alpha_pattern": {"layers.1.mlp.up_proj": 3}},
        {"target_modules": ["o_proj"], "modules_to_save": ["lm_head"], "bias": "all"},
    ],
)
def test_lora(settings, tmp_path):
    reference = make(tmp_path / "base", "qwen2")
    before = reference.score(*CASES[0])
    reference.model = adapt(reference.model, tmp_path / "lora", **settings)
    assert abs(reference.score(*CASES[0]) - before) > 0.01
    engine = bw.Engine(tmp_path / "base", adapter=tmp_path / "lora", device="cpu")
    assert answers(engine, together=True) == expected(reference)


@pytest.mark.parametrize(("family", "labels"), [("llama3", 1), ("mistral", 2), ("qwen2", 1), ("qwen3", 3)])
def test_sequence_classification_head(family, labels, tmp_path):
    reference = make(tmp_path, family, transformers.AutoModelForSequenceClassification, num_labels=labels)
    engine = bw.Engine(tmp_path, device="cpu")
    chat = [{"role": "user", "content": "Is it red?"}, {"role": "assistant", "content": "yes"}]
    for prompt in [TEXT, TEXT + "<pad>", chat]:
        tokenizer = reference.tokenizer
        ids = tokenizer.apply_chat_template(chat)["input_ids"] if prompt is chat else tokenizer.encode(prompt)
        logits = reference.model(torch.tensor([ids])).logits[0].detach()
        [reward] = engine.reward(prompt)
        assert reward.logits == pytest.approx(logits.tolist(), abs=1e-3)
        assert reward.value == pytest.approx((logits if labels == 1 else logits.softmax(0))[-1].item(), abs=1e-3)
    with pytest.raises(bw.RequestError, match="classification head"):
        engine.generate("a")


def test_an_adapter_that_brings_its_own_head(tmp_path):
    base = make(tmp_path / "base", "llama2")
    model = transformers.AutoModelForSequenceClassification.from_pretrained(base.folder, num_labels=1, dtype="float32")
    model = adapt(model, tmp_path / "lora", task_type="SEQ_CLS", target_modules=["q_proj"])
    [reward] = bw.Engine(base.folder, adapter=tmp_path / "lora", device="cpu").reward(TEXT)
    assert reward.value == pytest.approx(model(torch.tensor([base.tokenizer.encode(TEXT)])).logits.item(), abs=1e-3)


def test_a_process_reward_model_read_by_token_logits(tmp_path):
    reference = make(tmp_path, "mistral")
    ids = reference.tokenizer.encode(TEXT)
    good, bad, marker = reference.tokenizer.convert_tokens_to_ids(["▁+", "▁-", "ки"])
    wanted = reference.logprobs(ids)[:, [good, bad]].softmax(-1)[torch.tensor(ids) == marker, 0]
    rewards = bw.Engine(tmp_path, device="cpu").reward(TEXT, marker="ки", labels=("+", "-"))
    assert len(rewards) == 2
    assert [reward.value for reward in rewards] == pytest.approx(wanted.tolist(), abs=1e-3)


@pytest.mark.parametrize("layers", [1, 2])
def test_a_process_reward_model_with_a_head_judges_a_step_without_redoing_the_others(layers, tmp_path):
    reference = make(tmp_path, "qwen2", transformers.AutoModelForTokenClassification, num_labels=2)
    head = reference.model.score
    if layers == 2:
        # Qwen2.5-Math-PRM's class lives in its own repository: the same trunk under this head.
        head = torch.nn.Sequential(torch.nn.Linear(48, 48), torch.nn.ReLU(), torch.nn.Linear(48, 2))
        tensors = {f"model.{name}": tensor for name, tensor in reference.model.model.state_dict().items()}
        tensors |= {f"score.{name}": tensor for name, tensor in head.state_dict().items()}
        safetensors.torch.save_file(tensors, tmp_path / "model.safetensors")
        config = tmp_path / "config.json"
        config.write_text(config.read_text().replace("ForTokenClassification", "ForProcessRewardModel"))
    first = TEXT + "<extra_0>"
    both = TEXT + "<extra_0>Step 3: stop.<extra_0>"
    ids = torch.tensor(reference.tokenizer.encode(both))
    wanted = head(reference.model.model(ids[None]).last_hidden_state[0]).softmax(-1)[ids == 3, 1].tolist()

    engine = bw.Engine(tmp_path, device="cpu")
    assert [reward.value for reward in engine.reward(first, marker="<extra_0>")] == pytest.approx(wanted[:1], abs=1e-3)
    assert [reward.value for reward in engine.reward(both, marker="<extra_0>")] == pytest.approx(wanted, abs=1e-3)
    assert engine.stats()["tokens_computed"] == len(ids)


@pytest.mark.parametrize("model", ["HuggingFaceTB/SmolLM2-135M-Instruct", "llama2", "llama3"])
def test_chat_prompts(model, tmp_path):
    folder = make(tmp_path, model).folder if model in FAMILIES else model
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    turns = [("system", "Be brief."), ("user", " 1 < 2 & {{ é }}?\n"), ("assistant", "Yes, since "), ("user", "Why?")]
    with bw.Engine(folder, device="cpu") as engine:
        for chosen in (turns[1:2], turns[:2], turns[:3], turns):
            chat = [{"role": role, "content": content} for role, content in chosen]
            closed = chat[:-1] if chat[-1]["role"] == "assistant" else chat
            wanted = tokenizer.apply_chat_template(closed, add_generation_prompt=True, tokenize=False)
            wanted += "".join(turn["content"] for turn in chat[len(closed) :])
            assert engine.encode(chat) == tokenizer.encode(wanted, add_special_tokens=False)
        if model in FAMILIES:
            assert engine.encode("<s>a").count(0) == 1
            assert "sunny" in engine.decode(engine.encode([{"role": "tool", "content": "sunny"}]))
            with pytest.raises(bw.RequestError, match="bad role"):
                engine.encode([{"role": "critic", "content": ""}])
