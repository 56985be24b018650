"""A loopback server that answers as vLLM 0.35 or SGLang 1.0 does, from a deterministic model of bytes."""

import contextlib
import json
import random
import sys
import threading
import time
from collections import deque
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from mock_model import Refusal
from mock_protocols import (
    Plain,
    Sglang,
    Vllm,
    require,
    without_nulls,
)

FAULTS = ("429", "500", "stall", "cut")


@dataclass
class Request:
    path: str
    body: dict
    authorization: str | None
    fault: str | None
    time: float


class MockServer:
    """A context manager that serves at `url`, which ends in `/v1`. Its attributes may be changed while it runs.

    Attributes:
        key: The bearer key that it requires, if any.
        faults: What befalls the next requests, in order: one of `FAULTS`, or `None` for an answer.
        fault_rate: The share of the other requests that meet a fault, drawn from `seed`.
        retry_after: The `Retry-After` of a 429, or `None` for none.
        stall_seconds: How long a stall keeps silent before it hangs up.
        delay_seconds: How long every answer takes.
        gate: Requests wait while this event is cleared.
        requests: Every `Request` so far.
        peak_in_flight: The most requests that were waiting for an answer at once, not counting stalls.
    """

    def __init__(
        self,
        flavour="vllm",
        *,
        context=32768,
        key=None,
        faults=(),
        fault_rate=0,
        seed=0,
        retry_after=0,
        stall_seconds=30,
        delay_seconds=0,
    ):
        self.key = key
        self.faults = deque(faults)
        self.fault_rate = fault_rate
        self.retry_after = retry_after
        self.stall_seconds = stall_seconds
        self.delay_seconds = delay_seconds
        self.requests = []
        self.peak_in_flight = 0
        self._in_flight = 0
        self.gate = threading.Event()
        self._closed = threading.Event()
        self._lock = threading.Lock()
        self.gate.set()
        self._rng = random.Random(seed)
        self._protocol = {"vllm": Vllm, "sglang": Sglang, "plain": Plain}[flavour](context)

    def __enter__(self):
        self._http = _Http(("127.0.0.1", 0), _Handler)
        self._http.mock = self
        self.port = self._http.server_port
        self.url = f"http://127.0.0.1:{self.port}/v1"
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        self.gate.set()
        self._http.shutdown()
        self._http.server_close()

    def _admit(self, path, body, authorization):
        with self._lock:
            if self.faults:
                fault = self.faults.popleft()
            else:
                fault = self._rng.choice(FAULTS) if self._rng.random() < self.fault_rate else None
            self.requests.append(Request(path, body, authorization, fault, time.monotonic()))
            return self.requests[-1]

    @contextlib.contextmanager
    def _counted(self):
        with self._lock:
            self._in_flight += 1
            self.peak_in_flight = max(self.peak_in_flight, self._in_flight)
        try:
            yield
        finally:
            with self._lock:
                self._in_flight -= 1

    def _answer(self, method, request):
        self.gate.wait()
        if self.delay_seconds:
            time.sleep(self.delay_seconds)
        if self.key is not None and request.authorization != f"Bearer {self.key}":
            return 401, {"error": "Unauthorized"}
        route = self._protocol.routes.get(f"{method} {request.path}")
        if route is None:
            return 404, {"detail": "Not Found"}
        try:
            require(request.fault != "429", "Too many requests", 429)
            require(request.fault != "500", "Internal server error", 500)
            require(isinstance(request.body, dict), "The body must be a JSON object, sent as application/json")
            return 200, route(without_nulls(request.body))
        except Refusal as refusal:
            return refusal.status, self._protocol.error(request.path, str(refusal), refusal.status)
        except (TypeError, KeyError) as error:
            return 400, self._protocol.error(request.path, f"A field is missing or of the wrong type: {error}", 400)


class _Http(ThreadingHTTPServer):
    request_queue_size = 1024

    def handle_error(self, request, client_address):
        if not isinstance(sys.exc_info()[1], ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self._serve({})

    def do_POST(self):
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = None
        if self.headers.get_content_type() == "application/json":
            with contextlib.suppress(ValueError):
                body = json.loads(data)
        self._serve(body)

    def _serve(self, body):
        mock = self.server.mock
        request = mock._admit(self.path, body, self.headers.get("Authorization"))
        if request.fault == "stall" or mock._closed.is_set():
            mock._closed.wait(mock.stall_seconds)
            self.close_connection = True
            return
        with mock._counted():
            status, reply = mock._answer(self.command, request)
        data = json.dumps(reply, check_circular=False).encode()
        head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\n"
        head += f"Content-Type: application/json\r\nContent-Length: {len(data)}\r\n"
        if status == 429 and mock.retry_after is not None:
            head += f"Retry-After: {mock.retry_after}\r\n"
        if request.fault == "cut":
            data = data[: len(data) // 2]
            self.close_connection = True
        self.wfile.write(f"{head}\r\n".encode() + data)
