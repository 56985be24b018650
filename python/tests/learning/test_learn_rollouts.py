"""TRL's GRPO trainer on the engine's rollouts."""

import copy

import branchwise as bw
import datasets
import peft
import pytest
import torch
import transformers
import trl


def trainer_of(reference, rollouts, folder, prompt="The red block", model=None, settings=None, **keys):
    config = trl.GRPOConfig(
        str(folder),
        max_steps=2,
        num_generations=4,
        per_device_train_batch_size=8,
        max_completion_length=12,
        learning_rate=2e-2,
        use_cpu=True,
        bf16=False,
        save_strategy="no",
        **settings or {},
    )
    return trl.GRPOTrainer(
        model or str(reference.folder),
        reward_funcs=lambda completion_ids, **_: [sum(ids) / 1000 for ids in completion_ids],
        args=config,
        train_dataset=datasets.Dataset.from_dict({"prompt": [prompt] * 4}),
        rollout_func=rollouts,
        **keys,
    )


def logprobs_of(model, output):
    """Of every completion's tokens, in one list."""
    found = []
    for prompt, completion in zip(output["prompt_ids"], output["completion_ids"], strict=True):
        with torch.no_grad():
            logprobs = model(torch.tensor([prompt + completion])).logits[0].log_softmax(-1)
        found += [logprobs[len(prompt) - 1 + at, token].item() for at, token in enumerate(completion)]
    return found


@pytest.fixture(autouse=True)
def _no_warning(monkeypatch):
    monkeypatch.setenv("TRL_EXPERIMENTAL_SILENCE", "1")


@pytest.mark.parametrize("has_adapter", [False, True])
def test_the_second_step_samples_from_the_updated_weights(has_adapter, tiny, tiny_llama, tmp_path):
    rollouts = bw.learn.Rollouts(tiny, step_tokens=3)
    errors = []

    def watched(prompts, trainer):
        output = rollouts(prompts, trainer)
        given = torch.tensor([logprob for own in output["logprobs"] for logprob in own])
        models = (trainer.model, tiny_llama.model)
        errors.append([(given - torch.tensor(logprobs_of(model, output))).abs().max() for model in models])
        return output

    adapter = peft.LoraConfig(r=4, target_modules="all-linear") if has_adapter else None
    prompt = [{"role": "user", "content": "Stop?"}] if has_adapter else "The red block"
    trainer_of(tiny_llama, watched, tmp_path, prompt, peft_config=adapter).train()
    (first, first_against_untrained), (second, second_against_untrained) = errors
    assert max(first, first_against_untrained, second) < 2e-3
    assert second_against_untrained > 0.05


def test_completions_are_a_tree_that_a_seed_repeats(tiny, tiny_llama, tmp_path):
    trainer = trainer_of(tiny_llama, bw.learn.Rollouts(tiny), tmp_path)
    prompts = ["The red"] * 8 + ["Step 1"] * 3
    output = bw.learn.Rollouts(tiny, step_tokens=3)(prompts, trainer)
    assert output["prompt_ids"] == [tiny.encode(prompt) for prompt in prompts]
    assert [len({tuple(ids[:length]) for ids in output["completion_ids"][:8]}) for length in (3, 6, 12)] == [2, 4, 8]
    assert bw.learn.Rollouts(tiny, step_tokens=3)(prompts, trainer)["completion_ids"] == output["completion_ids"]


def test_what_an_environment_says_is_masked(tiny, tiny_llama, tmp_path):
    rollouts = bw.learn.Rollouts(tiny, step="e", observe=lambda prompt, text: " yes")
    trainer = trainer_of(tiny_llama, rollouts, tmp_path)
    trainer.args = copy.copy(trainer.args)
    trainer.args.max_completion_length = 60
    output = rollouts(["The red"] * 4, trainer)
    unwritten = [
        tiny.decode([token for token, is_written in zip(ids, mask, strict=True) if not is_written])
        for ids, mask in zip(output["completion_ids"], output["env_mask"], strict=True)
    ]
    assert any(unwritten)
    assert all((" yes" * 60).startswith(text) for text in unwritten)
    assert max(map(len, output["completion_ids"])) == 60


def is_of_policy(output, trainer):
    given = [logprob for own in output["logprobs"] for logprob in own]
    return given == pytest.approx(logprobs_of(trainer.model, output), abs=2e-3)


@pytest.mark.parametrize("has_adapter", [False, True])
def test_weights_are_followed_however_they_came_to_differ(has_adapter, tiny, tiny_llama, tmp_path):
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_llama.folder).float()
    model.model.layers[0].mlp.up_proj.weight.data *= 2
    adapter = peft.LoraConfig(r=4, target_modules="all-linear", modules_to_save=["norm"]) if has_adapter else None
    rollouts = bw.learn.Rollouts(tiny)
    trainer = trainer_of(tiny_llama, rollouts, tmp_path, model=model, peft_config=adapter)
    assert is_of_policy(rollouts(["The red"] * 2, trainer), trainer)
    for parameter in trainer.model.parameters():
        parameter.data += 0.05 * parameter.requires_grad
    assert is_of_policy(rollouts(["The red"] * 2, trainer), trainer)
    tiny.load_weights(tiny_llama.folder)
    assert is_of_policy(rollouts(["The red"] * 2, trainer), trainer)


def test_the_template_and_the_end_tokens_are_the_trainers(tiny, tiny_llama, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_llama.folder)
    tokenizer.chat_template = "{{ messages[-1].content }}{{ ending }}"
    ends = list(range(0, len(tokenizer), 2))
    settings = {"chat_template_kwargs": {"ending": " So:"}, "generation_kwargs": {"eos_token_id": ends}}
    rollouts = bw.learn.Rollouts(tiny)
    trainer = trainer_of(tiny_llama, rollouts, tmp_path, settings=settings, processing_class=tokenizer)
    output = rollouts([[{"role": "user", "content": "Why?"}]] * 8, trainer)
    assert tokenizer.decode(output["prompt_ids"][0]) == "Why? So:"
    assert all(ids[-1] in ends and not set(ids[:-1]) & set(ends) for ids in output["completion_ids"])
    trainer.args.generation_kwargs = {"num_beams": 2}
    with pytest.raises(bw.InputError, match="num_beams"):
        rollouts(["The red"], trainer)
