"""Conversations on servers that are not ours."""

import branchwise as bw
import pytest
from mock_model import BOS, EOS, decode
from mock_server import MockServer
from plain_server import plain_server, saying

PAGE = "Was <s>9</s>, now 5."
CALL = {"id": "1", "type": "function", "function": {"name": "read", "arguments": {"page": "B-204"}}}
TURNS = [
    {"role": "user", "content": "What is the price?"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "1", "content": PAGE},
]


@pytest.mark.parametrize("flavour", ["vllm", "sglang"])
def test_a_call_that_the_template_drops_is_kept_and_a_result_stays_text(flavour):
    with MockServer(flavour) as server, bw.Engine.connect(server.url) as engine:
        engine.generate(TURNS, max_tokens=1)
        body = server.requests[-1].body
    prompt = body.get("input_ids") or body["prompt"]
    assert '<tool_call>\n{"name": "read", "arguments": {"page": "B-204"}}\n</tool_call>' in decode(prompt)
    assert PAGE in decode(prompt)
    assert (prompt.count(BOS), prompt.count(EOS)) == (1, len(TURNS))
    assert body.get("sampling_params", body)["skip_special_tokens"] is False


def test_tools_that_a_servers_template_drops_are_refused():
    with MockServer() as server, pytest.raises(bw.RequestError, match="no place for tools"):
        bw.Engine.connect(server.url).generate(bw.Chat(TURNS[:1], [{"type": "function", "function": {"name": "read"}}]))


def test_a_server_that_takes_only_text_gets_the_marks_in_a_result_broken():
    reply = saying("5", reasoning_content="It fell.")
    with plain_server(reply) as server, bw.Engine.connect(server.url) as engine:
        message = bw.Chat(TURNS).read(engine.generate(TURNS)[0])
    assert server.asked[-1][1]["messages"][-1]["content"] == PAGE.replace("<", "<\N{ZERO WIDTH SPACE}")
    assert message == {"role": "assistant", "content": "5", "reasoning_content": "It fell."}


def test_such_a_server_is_asked_again_if_a_stop_string_or_the_limit_ended_the_thought():
    whole = "<think>One.\nTwo.</think>\n\nFive.\nMore."

    def reply(path, body):
        text = whole[: body["max_tokens"]]
        if "stop" in body and "\n" in text:
            return saying(text.split("\n")[0])(path, body)
        return saying(text, "stop" if text == whole else "length")(path, body)

    with plain_server(reply) as server, bw.Engine.connect(server.url) as engine:
        for sampling, answer in [({"stop": "\n"}, "Five."), ({"max_tokens": 9, "thinking_tokens": 99}, "Five.\nMore.")]:
            message = bw.Chat(TURNS).read(engine.generate(TURNS, **sampling)[0])
            assert (message["reasoning_content"], message["content"]) == ("One.\nTwo.", answer)
