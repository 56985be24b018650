"""How well evaluators fill their slots: 64 programs that take a second each, on eight slots."""

import argparse
import itertools
import json
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import branchwise as bw
from harness import Row, print_rows

CANDIDATES = 64
SLOTS = 8
EVALUATOR = """
import runpy
import time


def evaluate(path):
    time.sleep(1)
    return runpy.run_path(path)["VALUE"]
"""
ARMS: dict[str, dict[str, Any]] = {"best_of_n": {"depth": 1}, "ab_mcts": {"parallel_leaves": SLOTS}}


class StandIn(BaseHTTPRequestHandler):
    """A model that at once writes an edit that it has not written before."""

    numbers = itertools.count(1)

    def do_GET(self) -> None:
        self._send({"data": [{"id": "stand-in"}]})

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        edit = f"<<<<<<< SEARCH\n# end\n=======\nVALUE = {next(self.numbers)}\n# end\n>>>>>>> REPLACE"
        self._send({"choices": [{"message": {"content": edit}, "finish_reason": "stop"}]})

    def _send(self, value: object) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())

    def log_message(self, *arguments: Any) -> None:
        pass


def seconds(algorithm: str, url: str) -> float:
    """The whole run, in which the seed and the winner are scored too."""
    with tempfile.TemporaryDirectory() as folder:
        seed = Path(folder, "seed.py")
        evaluator = Path(folder, "evaluate.py")
        seed.write_text("VALUE = 0\n# end\n")
        evaluator.write_text(EVALUATOR)
        task = {"kind": "program", "seed": seed, "evaluator": evaluator, "slots": SLOTS}
        arm = {"algorithm": algorithm, "iterations": CANDIDATES} | ARMS[algorithm]
        start = time.perf_counter()
        [row] = bw.run({"model": {"url": url}, "task": task, "arm": [arm]}, out=Path(folder, "run")).rows
        if (row["programs"], row["failed"]) != (CANDIDATES, 0):
            raise RuntimeError(f"not every candidate was scored: {row}")
        return time.perf_counter() - start


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    ThreadingHTTPServer.request_queue_size = CANDIDATES
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        print_rows([Row(name, seconds(name, url), "the ideal", CANDIDATES / SLOTS, "s") for name in ARMS])
        server.shutdown()


if __name__ == "__main__":
    main()
