"""An agent without a folder, whose model is a script."""

from contextlib import contextmanager

import branchwise as bw
from scripted_server import in_order, scripted


@contextmanager
def model(script):
    with scripted(script) as server, bw.Engine.connect(server.url) as engine:
        yield engine, server.prompts


def pursue(goal, *calls, script=None, **settings):
    with model(script or in_order(*calls)) as (engine, prompts):
        result = bw.agent(goal, engine, **{"strategy": "react"} | settings)
    result.prompts = prompts
    return result
