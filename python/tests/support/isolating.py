"""Running a script that starts Ray, inside a network that has nothing but loopback."""

import importlib.util
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

ISOLATED = ["unshare", "--user", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]


def run_isolated(script_name, folder, *arguments):
    """Runs a script beside this one, which leaves its files in the folder."""
    for module in ("ray", "psutil"):
        if not importlib.util.find_spec(module):
            pytest.skip(f"{module} is not installed")
    trial = [*ISOLATED, "ip", "link", "set", "lo", "up"]
    if not shutil.which("unshare") or subprocess.run(trial, capture_output=True).returncode != 0:
        pytest.skip("`unshare` and `ip` cannot make a network with only loopback here")
    # Ray's sockets need a short path.
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        environment = {key: value for key, value in os.environ.items() if not key.startswith("RAY_")}
        environment |= {"HOME": scratch, "TMPDIR": scratch, "RAY_TMPDIR": scratch, "no_proxy": "*"}
        # Ray lowers its workers' priority, so they would starve beside a build.
        environment |= {"RAY_worker_niceness": "0"}
        script = [sys.executable, Path(__file__).with_name(script_name), folder, *arguments]
        done = subprocess.run([*ISOLATED, *script], env=environment, capture_output=True, text=True, timeout=400)
    logs = "".join(f"\n{log.name}:\n{log.read_text()}" for log in folder.glob("*.stderr"))
    assert done.returncode == 0, done.stdout + done.stderr + logs


def enter_isolation():
    """What such a script does first."""
    assert os.getpid() == 1, "this needs its own PID namespace"
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "this needs a network with only loopback"
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
