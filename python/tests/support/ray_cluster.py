"""Runs a two-node Ray cluster through some scenarios, and leaves what happened in a folder for test_ray.py.

It must be the first process of new user, network, mount and PID namespaces. Ray can then reach nothing but loopback,
and all its processes end with this one.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
from isolating import enter_isolation
from mock_server import MockServer

BRANCHWISE = str(Path(sys.executable).with_name("branchwise"))
# Ray would replace 127.0.0.1 with the address by which it thinks other machines know this one.
HEAD = "127.0.0.2"
SECOND = "127.0.0.3"
PORT = 6390
ADDRESS = f"{HEAD}:{PORT}"
PROBLEMS = 24
EXPERIMENT = """
seeds = [0, 1]
concurrency = 4

[model]
url = "{url}"

[task]
kind = "questions"
problems = "../data/questions.jsonl"
stop = ["\\n"]

[[arm]]
algorithm = ["greedy", "best_of_n"]
iterations = 3
reply_tokens = 8
reward = {{ function = 1 }}
function = "length:reward"
"""
BENCH = ["decode-1", "--random-weights", "--repeats", "1", "--kv-cache", "64MiB"]


class Scenarios:
    def __init__(self, folder, server):
        self.folder = folder
        self.project = folder / "project"
        self.server = server
        files = {
            "experiments/compare.toml": EXPERIMENT.format(url=server.url),
            "experiments/length.py": "def reward(problem, steps):\n    return len(steps[-1]) / 8\n",
            "data/questions.jsonl": "".join(
                json.dumps({"question": f"What is {n} + {n}?", "answer": str(2 * n)}) + "\n" for n in range(PROBLEMS)
            ),
        }
        for name, text in files.items():
            (self.project / name).parent.mkdir(parents=True, exist_ok=True)
            (self.project / name).write_text(text)

    def start_node(self, *arguments):
        """A node to which the project's folder looks empty."""
        hidden = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', self.project]
        small = ["--num-cpus=1", "--num-gpus=0", "--object-store-memory=80000000"]
        subprocess.run([*hidden, BRANCHWISE, "ray", "start", *small, *arguments], cwd="/", check=True)

    def begin(self, name, *arguments):
        with open(self.folder / f"{name}.stdout", "w") as stdout, open(self.folder / f"{name}.stderr", "w") as stderr:
            command = [BRANCHWISE, *arguments, "--out", self.folder / name]
            return subprocess.Popen(command, cwd=self.project, stdout=stdout, stderr=stderr)

    def begin_on_ray(self, name, *arguments):
        experiment = self.project / "experiments" / "compare.toml"
        return self.begin(name, "ray", "run", experiment, "--address", ADDRESS, *arguments)

    def rows(self, name):
        results = self.folder / name / "results.jsonl"
        return results.read_text().count("\n") if results.exists() else 0

    def kill_midway(self, name, workers, *arguments):
        """Let the workers start together, and kill one while all hold searches."""
        self.server.delay_seconds = 0.05
        self.server.gate.clear()
        driver = self.begin_on_ray(name, *arguments)
        until(lambda: len(self.clients() - {driver.pid}) == workers, driver)
        self.server.gate.set()
        until(lambda: self.rows(name) >= 16, driver)
        self.server.gate.clear()
        psutil.Process(min(self.clients() - {driver.pid})).kill()
        self.server.delay_seconds = 0
        self.server.gate.set()
        return driver.wait()

    def connect_without_token(self):
        """What a program prints that asks the head about its nodes, as another user would."""
        code = f"import ray._raylet as ray; print('let in', ray.GcsClient('{ADDRESS}').get_all_node_info(timeout=20))"
        variables = os.environ | {"HOME": str(self.project), "RAY_py_gcs_connect_timeout_s": "2"}
        done = subprocess.run([sys.executable, "-c", code], env=variables, capture_output=True, text=True)
        return done.stdout + done.stderr

    def clients(self):
        """The processes that are connected to the server."""
        return {
            connection.pid
            for connection in psutil.net_connections("tcp")
            if connection.pid and connection.raddr and connection.raddr[1] == self.server.port
        }

    def play(self):
        seen = {"single": self.begin("single", "run", "experiments/compare.toml").wait()}
        seen["too-early"] = self.begin_on_ray("too-early").wait()
        self.start_node(f"--node-ip-address={HEAD}", "--head", f"--port={PORT}")
        self.start_node(f"--node-ip-address={SECOND}", f"--address={ADDRESS}")
        seen["processes"] = [" ".join(process.info["cmdline"] or []) for process in psutil.process_iter(["cmdline"])]
        seen["stranger"] = self.connect_without_token()
        seen["cluster"] = self.begin_on_ray("cluster").wait()
        seen["killed"] = self.kill_midway("killed", 2)
        seen["abandoned"] = self.kill_midway("abandoned", 1, "--workers", "1")
        seen["rows_kept"] = self.rows("abandoned")
        (self.folder / "abandoned.stderr").rename(self.folder / "all-lost.stderr")
        seen["resumed"] = self.begin_on_ray("abandoned").wait()
        seen["bench"] = self.begin("bench", "ray", "bench", *BENCH, "--address", ADDRESS).wait()
        (self.folder / "seen.json").write_text(json.dumps(seen))


def until(condition, driver):
    while not condition():
        assert driver.poll() is None, "the run ended before a worker could be killed"
        time.sleep(0.02)


if __name__ == "__main__":
    enter_isolation()
    with MockServer("sglang") as mock_server:
        Scenarios(Path(sys.argv[1]), mock_server).play()
