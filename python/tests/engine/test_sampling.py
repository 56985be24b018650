"""What a completion tells of its tokens, the ways to shape them, streams, and the budget for thinking."""

import asyncio

import branchwise as bw
import pytest
import torch
from checkpoints import make
from comparing import every_kind_of_answer
from plain_server import plain_server

PROMPT = "the red block is"


def test_top_logprobs_and_entropies_are_those_of_transformers(tiny, tiny_llama):
    [reply] = tiny.generate(
        PROMPT, max_tokens=12, temperature=1.3, seed=1, top_logprobs=5, entropy=True, ignore_eos=True
    )
    logprobs = tiny_llama.logprobs(tiny.encode(PROMPT) + reply.token_ids)[-13:-1]
    assert [top.token_ids for top in reply.top_logprobs] == logprobs.topk(5).indices.tolist()
    assert torch.allclose(
        torch.tensor([top.logprobs for top in reply.top_logprobs]), logprobs.topk(5).values, atol=1e-3
    )
    assert reply.entropies == pytest.approx((-logprobs.exp() * logprobs).sum(-1).tolist(), abs=1e-3)


def test_penalties_match_a_plain_loop(tiny, tiny_llama):
    penalties = {"repetition_penalty": 1.7, "presence_penalty": 0.4, "frequency_penalty": 0.3}
    [reply] = tiny.generate(PROMPT, max_tokens=30, ignore_eos=True, **penalties)
    start = tiny.encode(PROMPT)
    written = []
    for _ in range(30):
        logits = tiny_llama.model(torch.tensor([start + written])).logits[0, -1].detach()
        for token in set(start + written):
            logits[token] *= 1.7 if logits[token] < 0 else 1 / 1.7
            logits[token] -= 0.4 * (token in written) + 0.3 * written.count(token)
        written.append(int(logits.argmax()))
    assert reply.token_ids == written
    assert written != tiny.generate(PROMPT, max_tokens=30, ignore_eos=True)[0].token_ids


def test_min_p_keeps_the_tokens_near_the_likeliest(tiny, tiny_llama):
    chances = tiny_llama.logprobs(tiny.encode(PROMPT))[-1].exp()
    replies = tiny.generate(PROMPT, max_tokens=1, temperature=1, min_p=0.3, n=500, seed=0, ignore_eos=True)
    assert {reply.token_ids[0] for reply in replies} == set((chances >= 0.3 * chances.max()).nonzero()[:, 0].tolist())


def test_our_cpu_kernel_answers_as_libtorch_does(tiny, tiny_llama, monkeypatch):
    monkeypatch.setenv("BRANCHWISE_KERNEL", "libtorch")
    with bw.Engine(tiny_llama.folder, device="cpu") as plain:
        tokens, numbers = every_kind_of_answer(plain)
    assert every_kind_of_answer(tiny) == (tokens, pytest.approx(numbers, abs=1e-4))


def test_a_streams_pieces_add_up_to_the_completions(tiny):
    sampling = {"max_tokens": 40, "temperature": 1, "seed": 3, "n": 3, "stop": ["e b"]}

    async def collect():
        return [piece async for piece in tiny.aio.stream(PROMPT, **sampling)]

    for pieces in (list(tiny.stream(PROMPT, **sampling)), asyncio.run(collect())):
        for index, whole in enumerate(tiny.generate(PROMPT, **sampling)):
            own = [piece for piece in pieces if piece.index == index]
            assert "".join(piece.text for piece in own) == whole.text == own[-1].completion.text
            assert [piece.token_id for piece in own[:-1]] == whole.token_ids


def test_one_completion_of_a_stream_can_be_ended(smol):
    stream = smol.stream("1, 2, 3,", max_tokens=40, n=2, temperature=1, seed=0, ignore_eos=True)
    ends = {}
    for piece in stream:
        stream.end(0)
        ends[piece.index] = piece.completion
    assert [(completion.finish_reason, len(completion.token_ids) < 40) for completion in ends.values()] == [
        ("ended", True),
        ("length", False),
    ]


@pytest.mark.parametrize(("budget", "step"), [(1000, None), (1000, "\n\n"), (25, None), (5, "\n\n")])
def test_a_thought_has_its_own_budget_and_is_closed_at_it(budget, step):
    thought = "<think>" + "hm\n\n" * 20

    def complete(path, body):
        """A token is a character."""
        written = body["prompt"].removeprefix("Q")
        rest = "So 7." if "</think>" in written else (thought + "</think>So 7.")[len(written) :]
        text = rest[: body["max_tokens"]]
        return {"choices": [{"text": text, "finish_reason": "stop" if text == rest else "length"}]}

    with plain_server(complete) as server:
        [reply] = bw.Engine.connect(server.url).generate("Q", max_tokens=10, thinking_tokens=budget, step=step)
    said = reply.text.partition("</think>")
    assert (said[2].strip(), reply.finish_reason) == ("So 7.", "stop")
    assert said[0] == thought if budget == 1000 else len(said[0]) <= len("<think>\n") + budget


def test_a_closed_thought_keeps_the_models_own_tokens(tmp_path):
    folder = make(tmp_path, "llama3").folder
    (folder / "chat_template.jinja").write_text("{{ messages[0].content }}<think>\n")
    with bw.Engine(folder) as engine:
        chat = [{"role": "user", "content": PROMPT}]
        [reply] = engine.generate(chat, max_tokens=4, thinking_tokens=6, ignore_eos=True)
        assert engine.decode(reply.token_ids[6:-4]) == "\n</think>\n\n"
        [rest] = engine.generate(engine.encode(chat) + reply.token_ids[:-4], max_tokens=4, ignore_eos=True)
    assert rest.token_ids == reply.token_ids[-4:]
