"""The mock vLLM server, with a script in place of its model."""

import json
from contextlib import contextmanager

from mock_model import decode
from mock_server import MockServer


@contextmanager
def scripted(script):
    """A server whose reply is `script(prompt)`. Its `prompts` are all that it was asked, as text."""
    server = MockServer("vllm")
    server.prompts = []

    def forced(body):
        server.prompts.append(prompt := decode(body["prompt"]))
        return lambda rng: script(prompt)

    server._protocol.constraint = forced
    with server:
        yield server


def call(tool, **arguments):
    return json.dumps({"thought": "", "tool": tool, "arguments": arguments})


def in_order(*calls):
    """A script that makes these calls one after the other, and then repeats the last."""
    return lambda prompt: calls[min(prompt.count("[assistant]"), len(calls)) - 1]
