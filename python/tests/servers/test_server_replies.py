"""A server's reply is taken for what it is, and a server is asked for what its model's name says."""

import branchwise as bw
import pytest
from mock_server import MockServer
from plain_server import plain_server, saying

CHAT = [{"role": "user", "content": "Hi"}]
CLOSED = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"], "additionalProperties": False}


def generate(server, prompt=CHAT, name=None, **sampling):
    return bw.Engine.connect(server.url, name=name, retries=0).generate(prompt, **sampling)[0]


@pytest.mark.parametrize("reason", ["abort", "error", "content_filter"])
def test_a_reply_that_was_broken_off_is_an_error(reason):
    with plain_server(saying("ye", reason)) as server, pytest.raises(bw.EngineError, match=reason):
        generate(server)


def test_a_reply_that_is_all_reasoning_or_in_parts_is_a_reply():
    with plain_server(saying(None, "length", reasoning_content="Let me see")) as server:
        reply = generate(server)
    assert (reply.text, reply.finish_reason) == ("", "length")
    with plain_server(saying([{"type": "thinking", "thinking": "3"}, {"type": "text", "text": "4"}])) as server:
        assert generate(server).text == "4"


@pytest.mark.parametrize("constraint", [{"choices": ["yes", "no"]}, {"json_schema": CLOSED}])
def test_a_reply_that_breaks_its_constraint_is_an_error(constraint):
    with plain_server(saying('{"n": "one"}')) as server, pytest.raises(bw.RequestError, match="did not keep to"):
        generate(server, **constraint)


@pytest.mark.parametrize(("schema", "strict"), [(CLOSED, True), (CLOSED | {"required": []}, None)])
def test_strict_is_sent_where_openai_takes_it(schema, strict):
    with plain_server(saying('{"n": 1}')) as server:
        generate(server, json_schema=schema)
    assert server.asked[0][1]["response_format"]["json_schema"].get("strict") == strict


@pytest.mark.parametrize(("name", "requests"), [("o3-mini", 1), ("my-deployment", 2)])
def test_a_reasoning_model_gets_its_own_fields(name, requests):
    def reply(path, body):
        if body.keys() & {"max_tokens", "temperature", "stop"}:
            return 400, {"error": {"message": "Use 'max_completion_tokens' instead."}}
        return saying("a. b")(path, body)

    with plain_server(reply, {"/v1/models": {"data": [{"id": name}]}}) as server:
        assert generate(server, stop=".", max_tokens=9).text == "a"
    assert (len(server.asked), server.asked[-1][1]["max_completion_tokens"]) == (requests, 9)


def test_ollama_is_asked_for_a_raw_completion():
    pages = {"/v1/models": {"data": [{"id": "me/tuned:8b", "owned_by": "me"}]}, "/api/version": {"version": "0.9"}}
    with plain_server(lambda *_: {"response": " 4", "done": True, "done_reason": "stop"}, pages) as server:
        assert generate(server, "2 + 2 =").text == " 4"
    [(path, body)] = server.asked
    assert (path, body["raw"], body["prompt"]) == ("/api/generate", True, "2 + 2 =")


def test_sglang_is_told_the_adapter_and_tells_its_weights():
    cards = [{"id": "base", "owned_by": "sglang"}, {"id": "tuned", "owned_by": "sglang", "parent": "base"}]
    pages = {"/v1/models": {"data": cards}, "/get_model_info": {"model_path": "/ckpt", "weight_version": "7"}}
    meta = {"finish_reason": {"type": "stop"}, "output_token_logprobs": [[-1.0, 3, None]]}
    with plain_server(lambda *_: {"tokens": [1, 2], "text": "x", "meta_info": meta}, pages) as server:
        for name, adapter in [("base", None), ("tuned", "tuned")]:
            generate(server, "hi", name)
            assert server.asked[-1][1].get("lora_path") == adapter
        assert bw.Engine.connect(server.url, name="base").info["digest"] == "base, /ckpt, 7"


@pytest.mark.parametrize("kind", ["vllm", "sglang", "plain"])
def test_steps_add_up_to_the_whole_reply(kind):
    with MockServer(kind) as server:
        engine = bw.Engine.connect(server.url)
        for prompt in map(str, range(12)):
            [whole] = engine.generate(prompt, max_tokens=200)
            steps = []
            while not steps or steps[-1].finish_reason == "step":
                steps += engine.generate(bw.Continued(prompt, steps), step=" ", max_tokens=200)
                if len(bw.Continued(prompt, steps).text) >= len(whole.text):
                    break
            assert bw.Continued(prompt, steps).text.startswith(whole.text)
            assert all(step.text.strip() for step in steps[:-1])
