"""Who may call `branchwise serve`, what bounds it, and how it ends."""

import http.client
import json
import os
import signal

import openai
import pytest
from conftest import SMOL
from serving import serving

ENDLESS = {"model": "m", "prompt": "Once", "max_tokens": 8000, "ignore_eos": True}


@pytest.fixture(scope="module")
def served():
    with serving(SMOL, "--kv-cache", "512MiB", "--queue", "2", "--body-mib", "1") as served:
        yield served


def begin(served, body, path="/v1/completions", **headers):
    connection = http.client.HTTPConnection("127.0.0.1", served.port)
    connection.request("POST" if body else "GET", path, json.dumps(body) if isinstance(body, dict) else body, headers)
    return connection


def status(*arguments, **headers):
    connection = begin(*arguments, **headers)
    try:
        return connection.getresponse().status
    finally:
        connection.close()


@pytest.mark.parametrize(
    "headers", [{"Origin": "http://localhost:3000"}, {"Sec-Fetch-Site": "cross-site"}, {"Host": "rebound.example"}]
)
def test_a_web_page_cannot_call(headers, served):
    assert (status(served, None, "/v1/models"), status(served, None, "/v1/models", **headers)) == (200, 403)


def test_another_address_needs_a_key(command):
    variables = os.environ | {"BRANCHWISE_API_KEY": ""}
    assert "needs a key" in command("serve", "--model", SMOL, "--host", "0.0.0.0", status=2, env=variables).stderr


def test_a_key_is_needed_for_all_but_health(tiny_llama):
    with serving(tiny_llama.folder, "--kv-cache", "8MiB", key="sesame") as served:
        assert served.client.models.retrieve("m").id == "m"
        assert [status(served, None, path) for path in ("/health", "/metrics", "/v1/models")] == [200, 401, 401]
        with pytest.raises(openai.AuthenticationError):
            served.client.with_options(api_key="barley").models.list()


def test_bodies_are_bounded_and_checked(served):
    bodies = [b" " * (2**20 + 1), b"{", b"[]", b"\xff", b"[" * 5000, b'{"prompt": "a"} x']
    assert [status(served, body) for body in bodies] == [413, 400, 400, 400, 400, 400]


@pytest.mark.parametrize("stream", [False, True])
def test_overload_gets_429_and_a_client_that_leaves_frees_its_place(stream, served):
    first, second = (begin(served, ENDLESS | {"stream": stream}) for _ in range(2))
    served.wait_until("sequences_in_flight", lambda count: count == 2)
    with pytest.raises(openai.RateLimitError) as refusal:
        served.client.completions.create(model="m", prompt="Hi")
    assert refusal.value.response.headers["Retry-After"] == "1"
    first.close()
    second.close()
    served.wait_until("sequences_in_flight", lambda count: count == 0)
    assert served.client.completions.create(model="m", prompt="Hi", max_tokens=1, n=2).choices


def test_sigterm_lets_a_running_request_finish(served):
    running = begin(served, ENDLESS | {"max_tokens": 40})
    served.wait_until("sequences_in_flight", lambda count: count == 1)
    served.process.send_signal(signal.SIGTERM)
    assert json.load(running.getresponse())["usage"]["completion_tokens"] == 40
    assert served.process.wait(30) == 0
