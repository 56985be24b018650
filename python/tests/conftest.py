import os
import signal
import subprocess
import sys
from pathlib import Path

import branchwise as bw
import pytest
import torch
from agent_project import BUG, CHECK, VERIFY
from mock_server import MockServer
from scripted_server import in_order, scripted

ROOT = Path(__file__).parents[2]
TESTS = ROOT / "python" / "tests"
SMOL = "HuggingFaceTB/SmolLM2-135M"

# `make test-card` runs these folders, each under `tools/with-card`.
if "BRANCHWISE_STAND_IN" not in os.environ:
    collect_ignore = ["on_card", "on_hollow_card"]

# A shell starts a background job with Ctrl-C ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def smol():
    with bw.Engine(SMOL, device="cpu", kv_cache="1GiB") as engine:
        yield engine


@pytest.fixture(scope="session")
def tiny_llama(tmp_path_factory):
    from checkpoints import make

    return make(tmp_path_factory.mktemp("llama3"), "llama3")


@pytest.fixture
def tiny(tiny_llama):
    with bw.Engine(tiny_llama.folder, device="cpu", kv_cache="64MiB") as engine:
        yield engine


@pytest.fixture(scope="module")
def server():
    with MockServer("sglang") as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    from browser import chromium

    with chromium() as browser:
        yield browser


@pytest.fixture
def data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"the public data is not in {folder}")
    return folder


@pytest.fixture
def command(tmp_path):
    """Runs the installed `branchwise` in an empty folder."""

    def run(*arguments, status=0, **options):
        program = Path(sys.executable).with_name("branchwise")
        done = subprocess.run([program, *map(str, arguments)], cwd=tmp_path, capture_output=True, text=True, **options)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A workspace with a bug. Agents keep their runs beside it, not in the user's home."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    folder = tmp_path / "my project"
    folder.mkdir()
    (folder / "shapes.py").write_text(BUG)
    (folder / "check.py").write_text(CHECK)
    return folder


@pytest.fixture
def act(project):
    """Runs an agent whose model makes these calls in order, or follows `script`. The result has its `prompts`."""

    def act(*calls, script=None, goal="Fix area.", **settings):
        settings = {"workspace": project, "verify": VERIFY, "strategy": "react"} | settings
        with scripted(script or in_order(*calls)) as server, bw.Engine.connect(server.url) as engine:
            result = bw.agent(goal, engine, **settings)
        result.prompts = server.prompts
        return result

    return act


@pytest.fixture
def seeded_torch():
    torch.manual_seed(0)
