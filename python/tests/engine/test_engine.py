"""Generation, the cache under pressure, and the engine's life."""

import asyncio
import collections
import json
import math
import random
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import branchwise as bw
import jsonschema
import pytest
import torch
from checkpoints import TEXT, make

COUNTING = "1, 2, 3, 4,"
ECHO = "Copy the line.\nLine: the quick brown fox jumps over the lazy dog near the old mill\nCopy: the"


def test_a_space_may_stand_on_either_side_of_the_border(smol):
    assert smol.score("Answer: ", ["yes"]) == smol.score("Answer:", [" yes"])
    assert smol.score("Answer:", [""]) == [bw.Score(0.0, [], [])]


def test_a_stop_string_ends_the_text_wherever_token_borders_fall(smol):
    [whole] = smol.generate(ECHO, max_tokens=12)
    assert (whole.text[:32], whole.finish_reason) == (" quick brown fox jumps over the ", "length")
    for stops in (["own fo"], ["x"], [" quick"], ["jumps", "ox ju"]):
        [cut] = smol.generate(ECHO, max_tokens=12, stop=stops)
        assert (cut.text, cut.finish_reason) == (whole.text[: min(map(whole.text.index, stops))], "stop")
    assert smol.generate(ECHO, stop_token_ids=whole.token_ids[2:3])[0].text == " quick brown"


def test_a_repeated_score_or_greedy_completion_costs_no_arithmetic(smol):
    def ask():
        return smol.score(COUNTING, [" 5, 6", " 5, 7"]), smol.generate(COUNTING, max_tokens=6)[0].text

    first = ask()
    before = smol.stats()["flops"]
    assert (ask(), smol.stats()["flops"]) == (first, before)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"temperature": 0.7, "top_p": 0.9, "seed": 1}, {"regex": r"( [a-z]+){4,9}\.( The end\.)?"}]
)
def test_drafting_saves_steps_and_changes_nothing(smol, options):
    runs = []
    with bw.Engine("smollm2-135m", device="cpu", drafting=False) as plain:
        for engine in (plain, smol):
            engine.clear_cache()
            before = engine.stats()["steps"]
            [completion] = engine.generate(ECHO, max_tokens=16, **options)
            runs.append((engine.stats()["steps"] - before, completion))
    assert runs[1][0] < runs[0][0]
    assert runs[1][1].token_ids == runs[0][1].token_ids
    assert runs[1][1].token_logprobs == pytest.approx(runs[0][1].token_logprobs, abs=1e-3)


@pytest.mark.parametrize(("top_k", "top_p"), [(None, 1.0), (4, 1.0), (None, 0.6), (6, 0.7)])
def test_samples_follow_the_distribution(tiny, top_k, top_p):
    chances = {token: math.exp(logprob / 0.7) for token, logprob in enumerate(tiny.next_token_logprobs("The").logprobs)}
    ranked = sorted(chances, key=chances.get, reverse=True)[:top_k]
    total = sum(map(chances.get, ranked))
    kept = []
    while len(kept) < len(ranked) and sum(map(chances.get, kept)) < top_p * total:
        kept.append(ranked[len(kept)])

    samples = tiny.generate("The", max_tokens=1, temperature=0.7, top_k=top_k, top_p=top_p, n=4000, seed=0)
    counts = collections.Counter(sample.token_ids[0] for sample in samples)
    assert set(counts) <= set(kept)
    for token in kept[:8]:
        mean = 4000 * chances[token] / sum(map(chances.get, kept))
        assert abs(counts[token] - mean) < 4 * math.sqrt(mean)


def test_a_seed_gives_the_same_samples_in_any_company(smol):
    def sample(seed, n=2, **options):
        return smol.aio.generate("Once", max_tokens=6, temperature=1.0, n=n, seed=seed, **options)

    async def both():
        crowd = [sample(2), sample(1, top_p=0.9999), sample(1, choices=[" upon", " more"]), sample(1, top_k=3)]
        return await sample(1, top_p=0.5), await asyncio.gather(sample(1, n=3, top_p=0.5), *crowd)

    alone, (crowded, other, *_) = asyncio.run(both())
    assert [completion.token_ids for completion in alone] == [completion.token_ids for completion in crowded[:2]]
    assert len({completion.text for completion in alone + other}) > 2


SCHEMAS = [
    {"type": "boolean"},
    {"type": "integer", "minimum": -40, "maximum": 1234},
    {"type": "number", "exclusiveMinimum": 0, "maximum": 1},
    {"enum": ["é", 3, None, {"a": [1]}]},
    {"type": "string", "pattern": "^[a-f]{2}-[0-9]+$", "maxLength": 8},
    {"type": "array", "items": {"type": "string", "maxLength": 3}, "minItems": 1, "maxItems": 3},
    {
        "anyOf": [
            {"type": "null"},
            {"type": "array", "prefixItems": [{"const": 1}, {"type": "boolean"}], "items": False},
        ]
    },
    {
        "type": "object",
        "properties": {"name": {"type": "string", "maxLength": 5}, "age": {"type": "integer", "minimum": 0}},
        "required": ["name"],
        "additionalProperties": False,
    },
    {
        "$ref": "#/$defs/tree",
        "$defs": {
            "tree": {
                "type": "object",
                "properties": {"left": {"$ref": "#/$defs/tree"}, "leaf": {"type": "boolean"}},
                "additionalProperties": False,
            }
        },
    },
    {"type": "object"},
]


@pytest.mark.parametrize("family", ["llama2", "llama3"])
def test_500_samples_under_schemas_validate_or_run_out(family, tmp_path):
    engine = bw.Engine(make(tmp_path, family).folder, device="cpu")

    async def sample():
        options = {"max_tokens": 60, "temperature": 1.5, "n": 50, "seed": 0}
        calls = [engine.aio.generate("Answer:", json_schema=schema, **options) for schema in SCHEMAS]
        return await asyncio.gather(*calls, engine.aio.generate("Answer:", **options))

    *constrained, free = asyncio.run(sample())
    finished = [(item, schema) for its, schema in zip(constrained, SCHEMAS, strict=True) for item in its]
    finished = [(completion, schema) for completion, schema in finished if completion.finish_reason != "length"]
    assert len(finished) > 400
    for completion, schema in finished:
        jsonschema.validate(json.loads(completion.text), schema)
    assert free[0].token_ids == engine.generate("Answer:", max_tokens=60, temperature=1.5, seed=0)[0].token_ids


def test_a_draft_down_another_branch_of_a_schema_changes_nothing(tiny, tiny_llama):
    def record(**fields):
        return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}

    word = {"type": "string", "pattern": "^[a-z]{1,3}$"}
    schema = {"anyOf": [record(a=word, n={"const": 1}), record(b=word)], "x-guidance": {"whitespace_flexible": False}}
    prompt = 'It is:{"a":"x","n":1}\n' * 3 + "It is:"
    with bw.Engine(tiny_llama.folder, device="cpu", kv_cache="64MiB", drafting=False) as plain:
        for seed in range(60):
            drafted, wanted = (
                model.generate(prompt, json_schema=schema, temperature=2, seed=seed) for model in (tiny, plain)
            )
            assert drafted[0].text == wanted[0].text
    assert tiny.stats()["tokens_drafted"] > tiny.stats()["tokens_accepted"]


def test_choices_and_patterns(tiny):
    choices = ["a.b", "a.b (c)", "ü|x", "\n"]
    assert {
        completion.text for completion in tiny.generate("The", choices=choices, temperature=50, n=200, seed=0)
    } == set(choices)
    for completion in tiny.generate("The", regex=r"\([0-9]{1,3}\)", temperature=2, n=20, seed=0):
        assert re.fullmatch(r"\([0-9]{1,3}\)", completion.text)


def test_forced_tokens_cost_no_steps(tiny):
    text = " and then a long stretch that is entirely forced, until "
    [completion] = tiny.generate("The", regex=f"[01]{text}[01]")
    assert completion.text[1:-1] == text
    assert tiny.stats()["steps"] <= 3 < len(completion.token_ids)
    assert tiny.generate("The", choices=["only this"])[0].text == "only this"


@pytest.mark.slow
def test_10000_requests_with_cancellations_under_a_tight_budget_agree_with_transformers(tiny_llama):
    rng = random.Random(0)
    steps = 6
    prompts = [(0, *(rng.choice([5, 6, 7]) for _ in range(rng.randint(1, 12)))) for _ in range(10_000)]
    cancelled = rng.sample(range(len(prompts)), len(prompts) // 3)
    tight = bw.Engine(tiny_llama.folder, device="cpu", kv_cache="64 tokens", batch_tokens=32, threads=1)

    async def crowd():
        tasks = [
            asyncio.create_task(tight.aio.generate(list(prompt), max_tokens=steps, ignore_eos=True))
            for prompt in prompts
        ]
        await asyncio.sleep(0)
        assert not any(task.done() for task in tasks)
        for count, index in enumerate(cancelled):
            await asyncio.sleep(0.001 * (count % 8 == 0))
            tasks[index].cancel()
        return await asyncio.gather(*tasks, return_exceptions=True)

    replies = asyncio.run(crowd())
    missing = {index for index, reply in enumerate(replies) if isinstance(reply, BaseException)}
    assert missing <= set(cancelled)
    assert len(missing) > 1000
    answered = [(prompt, replies[index][0]) for index, prompt in enumerate(prompts) if index not in missing]
    for length in {len(prompt) for prompt in prompts}:
        alike = [pair for pair in answered if len(pair[0]) == length]
        ids = torch.tensor([[*prompt, *reply.token_ids] for prompt, reply in alike])
        with torch.no_grad():
            logprobs = tiny_llama.model(ids).logits[:, length - 1 : -1].log_softmax(-1)
        # Each token is the likeliest one, and has its log-probability.
        ours = torch.tensor([reply.token_logprobs for _, reply in alike])
        assert torch.allclose(ours, logprobs.max(-1).values, atol=1e-3)
        assert torch.allclose(ours, logprobs.gather(-1, ids[:, length:, None])[..., 0], atol=1e-3)
    assert tight.stats()["preemptions"] > 0
    assert len(tight.score([0], [[7] * 64])[0].token_ids) == 64, "the whole pool is free again"


def test_a_request_that_can_never_fit_fails_alone(tiny_llama):
    engine = bw.Engine(tiny_llama.folder, device="cpu", kv_cache="40 tokens", context_tokens=100)

    async def together():
        calls = [(50, 1), (30, 30), (5, 5), (100, 1)]
        calls = [engine.aio.generate([5] * size, max_tokens=count, ignore_eos=True) for size, count in calls]
        return await asyncio.gather(*calls, return_exceptions=True)

    large, growing, [small], beyond = asyncio.run(together())
    assert "needs 50 tokens in the KV cache, which holds 40" in str(large)
    assert "needs 41 tokens in the KV cache, which holds 40" in str(growing)
    assert "needs 101 tokens, but the model's context is 100" in str(beyond)
    assert len(small.token_ids) == 5


def test_a_dropped_request_stops_costing_work(smol):
    async def drop():
        before = smol.stats()["steps"]
        task = asyncio.create_task(smol.aio.generate("Dropped", max_tokens=4000, ignore_eos=True))
        while smol.stats()["steps"] < before + 2:
            await asyncio.sleep(0.01)
        task.cancel()

    asyncio.run(drop())
    smol.generate("Another", max_tokens=8)
    assert smol.stats()["in_flight"] == 0


def test_calls_from_many_threads_share_batches(smol):
    barrier = threading.Barrier(16)
    before = smol.stats()["steps"]

    def call(number):
        barrier.wait()
        return smol.generate(f"Thread {number}:", max_tokens=8, temperature=1, seed=number, ignore_eos=True)

    with ThreadPoolExecutor(16) as pool:
        assert len(list(pool.map(call, range(16)))) == 16
    assert smol.stats()["steps"] - before < 16 * 8 / 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda engine: engine.score("", ["a"]), "no token comes before"),
        (lambda engine: engine.generate(""), "the prompt is empty"),
        (lambda engine: engine.generate([[49152]]), "outside the vocabulary"),
        (lambda engine: engine.generate([[-1]]), "outside the vocabulary"),
        (lambda engine: engine.generate("a\ud800"), "not valid Unicode"),
        (lambda engine: engine.generate("a", temperature=-1), "temperature"),
        (lambda engine: engine.generate("a", top_p=0), "top_p"),
        (lambda engine: engine.generate("a", max_tokens=-1), "max_tokens"),
        (lambda engine: engine.generate("a", stop=[""]), "stop string"),
        (lambda engine: engine.generate("a", regex="("), "cannot use the constraint"),
        (lambda engine: engine.generate("a", json_schema={"type": "array", "uniqueItems": True}), "uniqueItems"),
        (lambda engine: engine.generate([{"role": "user", "content": "a"}]), "no chat template"),
        (lambda engine: engine.reward("a"), "no reward head"),
        (lambda engine: engine.reward("a", marker="b", labels=("+", "-")), "does not occur"),
    ],
)
def test_a_bad_request_is_explained(smol, call, message):
    with pytest.raises(bw.InputError, match=message):
        call(smol)


def test_closing_fails_pending_and_later_calls(tiny_llama):
    with ThreadPoolExecutor() as pool:
        with bw.Engine(tiny_llama.folder, device="cpu") as engine:
            pending = pool.submit(engine.generate, TEXT, max_tokens=3000, n=64, temperature=1, ignore_eos=True)
            engine.score("a", ["b"])
        assert isinstance(pending.exception(), bw.EngineError)
    with pytest.raises(bw.EngineError, match="closed"):
        engine.score("a", ["b"])
