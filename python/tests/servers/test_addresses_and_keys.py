"""Where requests go, and which key goes with them."""

import secrets

import branchwise as bw
import pytest
from mock_server import MockServer
from plain_server import plain_server, saying

CHAT = [{"role": "user", "content": "Hi."}]


def test_an_api_under_another_path_is_found():
    pages = {"/v1/models": (404, {}), "/v1beta/openai/models": {"data": [{"id": "m"}]}}
    with plain_server(saying("Hello."), pages) as server:
        assert bw.Engine.connect(f"{server.url}/v1beta/openai/").generate(CHAT)[0].text == "Hello."
    assert server.asked[0][0] == "/v1beta/openai/chat/completions"


@pytest.mark.parametrize("prompt", ["A text.", CHAT])
def test_ollama_is_told_not_to_cut_a_prompt(prompt):
    pages = {"/v1/models": {"data": [{"id": "small:3b", "owned_by": "library"}]}, "/api/version": {"version": "0.30"}}
    refusal = 400, {"error": "the input length exceeds the context length"}
    with plain_server(lambda *_: refusal, pages) as server, pytest.raises(bw.RequestError, match="exceeds the context"):
        bw.Engine.connect(server.url, context_tokens=9000).generate(prompt)
    path, body = server.asked[-1]
    assert (path.startswith("/api/"), body["truncate"], body["options"]["num_ctx"]) == (True, False, 9000)


@pytest.fixture
def two_hosts(monkeypatch):
    """Two addresses on loopback under different names, and a function that tells which of them have seen the key."""
    key = secrets.token_hex()
    monkeypatch.setenv("BRANCHWISE_API_KEY", key)
    with MockServer("vllm") as first, MockServer("vllm") as second:

        def seen():
            return [any(key in (asked.authorization or "") for asked in server.requests) for server in (first, second)]

        yield first.url, second.url.replace("127.0.0.1", "localhost"), seen


def test_the_default_key_stays_with_the_first_host(two_hosts):
    *urls, seen = two_hosts
    for url in urls:
        bw.Engine.connect(url).generate("a", max_tokens=1)
    assert seen() == [True, False]


def test_an_experiment_on_two_hosts_must_say_whose_the_key_is(two_hosts, tmp_path):
    first, second, seen = two_hosts
    arm = {"algorithm": "greedy", "reply_tokens": 2, "policy": ["model", "other"]}
    experiment = {
        "model": {"url": first},
        "models": {"other": {"url": second}},
        "task": {"kind": "questions"},
        "arm": [arm],
    }
    with pytest.raises(bw.BranchwiseError, match="several hosts"):
        bw.run(experiment, out=tmp_path / "refused")
    bw.run(experiment, overrides={"models.other.key_variable": "BRANCHWISE_API_KEY"}, out=tmp_path / "run")
    assert seen() == [False, True]
