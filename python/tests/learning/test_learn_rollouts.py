"""TRL's GRPO trainer on the engine's rollouts."""

import copy

import branchwise as bw
import datasets
import peft
import pytest
import torch
import trl


def trainer_of(reference, rollouts, folder, prompt="The red block", **keys):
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
    )
    return trl.GRPOTrainer(
        str(reference.folder),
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
