"""No request within the limits ends `branchwise serve`, or starves another client."""

import concurrent.futures
import json
import re
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from serving import serving

pytestmark = pytest.mark.slow

REPLY_MIB = 32
QUEUE = 512
# Each makes a body from a size, which is raised until the server refuses it.
LARGE = {
    "samples": lambda size: {"prompt": "a", "n": QUEUE, "max_tokens": size, "ignore_eos": True, "temperature": 1},
    "prompts": lambda size: {
        "prompt": [[4 + n % 200, 4 + n // 200] + [5] * size for n in range(QUEUE)],
        "max_tokens": 1,
    },
    "echo": lambda size: {
        "prompt": [[4 + n] * 50 for n in range(size)],
        "echo": True,
        "max_tokens": 0,
        "logprobs": 256,
    },
    "logprobs": lambda size: {"prompt": "a", "n": 4, "max_tokens": size, "ignore_eos": True, "logprobs": 64},
}


@pytest.fixture
def served(tiny_llama):
    flags = ["--kv-cache", "32MiB", "--threads", "1", "--queue", str(QUEUE), "--reply-mib", str(REPLY_MIB)]
    with serving(tiny_llama.folder, *flags) as served:
        yield served


def post(served, body):
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"{served.url}/completions", json.dumps({"model": "m"} | body).encode(), headers)
    return urllib.request.urlopen(request)


def needed_mib(served, body):
    """What the server says that a request which is too large could take."""
    with pytest.raises(urllib.error.HTTPError) as refusal:
        post(served, body)
    error = json.load(refusal.value)["error"]
    assert error["code"] == "reply_too_large", error
    return int(re.search(r"(\d+) MiB", error["message"])[1])


def largest(served, kind):
    too_large = {"samples": 4000, "prompts": 4000, "echo": 200, "logprobs": 4000}[kind]
    size = int(too_large * REPLY_MIB / needed_mib(served, LARGE[kind](too_large)))
    return LARGE[kind](size - size // 20)


def peak_mib(served):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{served.process.pid}/status").read_text())[1]) / 1024


@pytest.mark.parametrize("kind", LARGE)
def test_the_largest_request_stays_within_the_stated_memory(kind, served):
    # This fills the KV cache, and takes the memory for whole batches.
    post(served, {"prompt": [[4 + n] * 2000 for n in range(48)], "max_tokens": 1}).read()
    before = peak_mib(served)
    assert json.load(post(served, largest(served, kind)))["choices"]
    assert peak_mib(served) - before < 2 * REPLY_MIB


@pytest.mark.parametrize("kind", ["samples", "prompts"])
def test_three_tokens_take_at_most_ten_steps_beside_the_largest_request(kind, served):
    """The steps are counted from outside, so on a busy machine some pass before and after. The least count is taken."""
    body = largest(served, kind)
    steps = []
    with concurrent.futures.ThreadPoolExecutor() as threads:
        large = threads.submit(lambda: post(served, body).read())
        served.wait_until("sequences_in_flight", lambda count: count > QUEUE / 2)
        for number in range(20):
            before = served.metric("steps_total")
            short = json.load(post(served, {"prompt": f"Hi {number}", "max_tokens": 3, "ignore_eos": True}))
            taken = served.metric("steps_total") - before
            assert short["usage"]["completion_tokens"] == 3
            if served.metric("sequences_in_flight") > QUEUE / 2:
                steps.append(taken)
        assert large.result()
    assert min(steps) <= 10, steps
