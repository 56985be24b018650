"""Weights and adapters that change in a running engine, value heads, and problems that are the same but for names."""

import asyncio
import json
import shutil

import branchwise as bw
import pytest
import torch
from checkpoints import adapt, make
from peft import LoraConfig, get_peft_model
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM

PROMPT = [5, 9, 14, 3]
TAIL = [7, 8]


def score(engine):
    return engine.score(PROMPT, [TAIL])[0].logprob


def plain_score(model):
    logprobs = model(torch.tensor([PROMPT + TAIL])).logits[0].log_softmax(-1)
    return pytest.approx(sum(logprobs[len(PROMPT) - 1 + at, token].item() for at, token in enumerate(TAIL)), abs=1e-3)


@pytest.fixture(scope="module")
def adapted(tiny_llama, tmp_path_factory):
    """An adapter's folder with a value head, the model with that adapter, and the head."""
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("adapter")
    base = AutoModelForCausalLM.from_pretrained(tiny_llama.folder)
    model = get_peft_model(base.float(), LoraConfig(target_modules="all-linear", init_lora_weights=False)).eval()
    model.save_pretrained(folder)
    head = torch.nn.Linear(base.config.hidden_size, 1)
    save_file(head.state_dict(), folder / "value_head.safetensors")
    return folder, model, head


def test_an_adapter_comes_and_goes(tiny_llama, adapted):
    folder, model, _ = adapted
    with bw.Engine(tiny_llama.folder) as engine, bw.Engine(tiny_llama.folder, adapter=folder) as fresh:
        before = score(engine)
        info = engine.info
        engine.load_adapter(folder)
        assert score(engine) == plain_score(model) != before
        assert engine.info["digest"] == fresh.info["digest"] != info["digest"]
        engine.load_adapter(None)
        assert (score(engine), engine.info) == (before, info)


def test_tensors_replace_the_weights_and_bad_ones_change_nothing(tiny_llama, adapted):
    model = AutoModelForCausalLM.from_pretrained(tiny_llama.folder).float()
    with bw.Engine(tiny_llama.folder) as engine:
        before = score(engine)
        for parameter in model.parameters():
            parameter.data *= 1.3
        engine.load_weights(model.state_dict())
        assert score(engine) == plain_score(model) != before
        with pytest.raises(bw.BranchwiseError, match=r"model\.norm\.weight has shape"):
            engine.load_weights(model.state_dict() | {"model.norm.weight": torch.ones(3)})
        assert score(engine) == plain_score(model)
        engine.load_adapter(None)
        assert score(engine) == plain_score(model)


def test_a_checkpoint_of_another_model_is_refused(tiny_llama, tmp_path):
    config = shutil.copytree(tiny_llama.folder, tmp_path / "other") / "config.json"
    config.write_text(config.read_text().replace('"rms_norm_eps": ', '"rms_norm_eps": 0.5, "was": '))
    with bw.Engine(tiny_llama.folder) as engine, pytest.raises(bw.BranchwiseError, match="another model"):
        engine.load_weights(config.parent)


def test_a_call_in_flight_ends_on_the_old_weights(tiny_llama, adapted):
    sampling = {"max_tokens": 200, "ignore_eos": True, "temperature": 0}

    async def main(engine):
        pieces = aiter(engine.stream(PROMPT, **sampling))
        first = await anext(pieces)
        await asyncio.to_thread(engine.load_adapter, adapted[0])
        return first.text + "".join([piece.text async for piece in pieces])

    with bw.Engine(tiny_llama.folder, drafting=False) as engine:
        old = engine.generate(PROMPT, **sampling)[0].text
        assert asyncio.run(main(engine)) == old != engine.generate(PROMPT, **sampling)[0].text


def test_a_value_is_the_heads_output_and_needs_no_pass_when_cached(tiny_llama, adapted):
    folder, model, head = adapted
    state = model(torch.tensor([PROMPT]), output_hidden_states=True).hidden_states[-1][0, -1]
    with bw.Engine(tiny_llama.folder, adapter=folder) as engine:
        score(engine)
        computed = engine.stats()["tokens_computed"]
        assert engine.value(PROMPT) == pytest.approx(head(state).item(), abs=1e-4)
        assert engine.stats()["tokens_computed"] == computed
        engine.load_adapter(None)
        with pytest.raises(bw.RequestError, match="has no value head"):
            engine.value(PROMPT)


class Letters(bw.Problem):
    async def initial(self):
        return "a"

    async def actions(self, state, ctx):
        scores = await ctx.lm.score(f"Go on: {state}", [" b", " c"])
        return [bw.Action(letter, prior=score.logprob) for letter, score in zip("bc", scores, strict=True)]

    async def step(self, state, action, ctx):
        return bw.Step(state + action)


def test_a_search_rates_states_by_the_policys_prompt(tiny_llama, adapted):
    with bw.Engine(tiny_llama.folder, adapter=adapted[0]) as engine:
        [result] = bw.search([Letters()], bw.MCTS(iterations=5, depth=9, value="model"), engine=engine)
        nodes = [result.tree]
        for node in nodes:
            nodes += node.children
        rated = [node for node in nodes if node.value is not None]
        assert len(rated) >= 4
        assert [node.value for node in rated] == pytest.approx(
            [engine.value(f"Go on: {reward.state}") for reward in rated]
        )


def test_generated_problems_leave_out_renamed_ones(tmp_path):
    def problems(**keys):
        return bw.tasks.load("pddl", **keys)

    def write(name, a, b, c):
        start = f"(handempty) (on {a} {b}) (ontable {b}) (ontable {c}) (clear {a}) (clear {c})"
        (tmp_path / f"{name}.pddl").write_text(
            f"(define (problem p) (:objects {c} {b} {a}) (:init {start}) (:goal (and (on {b} {c}))))"
        )

    write("first", "a", "b", "c")
    write("renamed", "z", "x", "y")
    [identity] = {problem.identity for problem in problems(problems=str(tmp_path))}
    sizes = {"steps": [2, 4], "blocks": 3}
    assert identity in {problem.identity for problem in problems(generate=sizes | {"count": 60})}
    kept = [problem.identity for problem in problems(generate=sizes | {"count": 9, "exclude": [str(tmp_path)]})]
    assert len(set(kept) - {identity}) == 9


def test_no_tensor_is_passed_over_without_a_word(tiny, tiny_llama, adapted, tmp_path, capfd):
    with pytest.raises(bw.BranchwiseError, match="LoRA adapter's tensors"):
        tiny.load_weights(adapted[1].state_dict())
    state = tiny_llama.model.state_dict() | {"model.layers.9.gate": torch.ones(2)}
    with pytest.raises(bw.BranchwiseError, match=r"fit nothing in the model, such as model\.layers\.9\.gate"):
        tiny.load_weights(state)
    folder = shutil.copytree(tiny_llama.folder, tmp_path / "more", ignore=shutil.ignore_patterns("model*"))
    torch.save(state, folder / "pytorch_model.bin")
    bw.Engine(folder).close()
    assert "model.layers.9.gate" in capfd.readouterr().err


def test_an_adapter_is_never_merged_into_other_weights_than_those_in_use(tiny_llama, adapted, tmp_path):
    folder = shutil.copytree(tiny_llama.folder, tmp_path / "base")
    with bw.Engine(folder) as engine:
        (folder / "trainer_state.json").write_text("{}")
        engine.load_adapter(adapted[0])
        make(folder, "llama3", stored=torch.float16)
        with pytest.raises(bw.BranchwiseError, match="have changed since they were loaded"):
            engine.load_adapter(adapted[0])
        assert score(engine) == plain_score(adapted[1])


@pytest.mark.parametrize("family", ["llama3", "qwen2"])
@pytest.mark.parametrize(
    ("added", "settings"),
    [
        (4, {"modules_to_save": ["embed_tokens", "lm_head"]}),
        (4, {}),
        (0, {"trainable_token_indices": [5, 7]}),
        (4, {"trainable_token_indices": {"embed_tokens": [9, 8]}}),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_adapter_may_add_and_train_tokens(family, added, settings, tmp_path):
    model = make(tmp_path / "base", family).model
    model.resize_token_embeddings(model.config.vocab_size + added)
    model = adapt(model, tmp_path / "lora", target_modules=["q_proj"], **settings)
    with bw.Engine(tmp_path / "base", adapter=tmp_path / "lora") as engine:
        assert (score(engine), engine.info["vocab_size"]) == (plain_score(model), model.config.vocab_size)


def test_rotations_at_run_time_are_refused(tiny_llama, tmp_path):
    path = shutil.copytree(tiny_llama.folder, tmp_path / "turned") / "config.json"
    config = json.loads(path.read_text())

    def load(location):
        turns = {"config_groups": {"turn": {"type": "hadamard", "apply": [{"location": location}]}}}
        table = {"quant_method": "compressed-tensors", "format": "float-quantized", "transform_config": turns}
        path.write_text(json.dumps(config | {"quantization_config": table}))
        bw.Engine(path.parent).close()

    load("weight_input")
    with pytest.raises(bw.LoadError, match="transform_config"):
        load("input")
