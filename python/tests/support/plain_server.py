"""A server of no known kind, whose every reply a test writes."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def plain_server(reply, pages=None):
    """`reply(path, body)` gives a JSON object, or a status with one. The server's `asked` are the paths and bodies."""
    pages = {"/v1/models": {"data": [{"id": "mock"}]}} | (pages or {})

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

        def send(self, answer):
            status, value = answer if isinstance(answer, tuple) else (200, answer)
            data = json.dumps(value).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        def do_GET(self):
            self.send(pages.get(self.path, (404, {})))

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.asked.append((self.path, body))
            self.send(reply(self.path, body))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def saying(content, finish_reason="stop", **more):
    choice = {"message": {"content": content, **more}, "finish_reason": finish_reason}
    return lambda path, body: {"choices": [choice]}
