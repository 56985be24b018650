"""Conversations on servers that are not ours."""

import branchwise as bw
import pytest
from mock_model import BOS, EOS, decode
from mock_server import MockServer
from plain_server import plain_server, saying
from puppets import template
from scripted_server import scripted
from transformers.utils.chat_template_utils import render_jinja_template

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


def test_an_agent_sees_its_thought_its_calls_and_their_results_again():
    def population(city: str) -> int:
        """A city's population."""
        return 717710

    def render(body):
        turns = [body["messages"]]
        return render_jinja_template(turns, body.get("tools"), chat_template=source, add_generation_prompt=True)[0][0]

    source = template("smollm3")
    calls = [f'<tool_call>\n{{"name": "population", "arguments": {{"city": "{city}"}}}}\n</tool_call>' for city in "AB"]
    first = "<think>\nTwo cities.\n</think>\n\n" + "\n".join(calls)
    with scripted(lambda prompt: "Many." if "717710" in prompt else first) as server:
        server._protocol.chat = render
        tools = [bw.Tool(population, effect="read_only")]
        result = bw.agent("Add A and B.", bw.Engine.connect(server.url), functions=tools, strategy="react")
    told = "<|im_start|>user\n<tool_response>\n717710\n</tool_response><|im_end|>\n"
    assert server.prompts[-1].endswith(f"{first}<|im_end|>\n{told}{told}<|im_start|>assistant\n")
    assert result.answer == "Many."
