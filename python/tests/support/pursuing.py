"""An agent without a folder, whose model is a script."""

from contextlib import contextmanager

import branchwise as bw
from scripted_server import in_order, scripted


@contextmanager
def model(script):
    with scripted(script) as server, bw.Engine.connect(server.url) as engine:
        yield engine, server.prompts


def pursue(goal, *calls, script=None, **settings):
    with scripted(script or in_order(*calls)) as server, bw.Engine.connect(server.url) as engine:
        result = bw.agent(goal, engine, **{"strategy": "react"} | settings)
    result.prompts = server.prompts
    result.prompt_ids = [request.body["prompt"] for request in server.requests if request.path.endswith("/completions")]
    return result
