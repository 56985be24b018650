"""Downloads, from a Hub on loopback that serves a tiny checkpoint."""

import hashlib
import os
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture
def hub(tiny_llama, tmp_path):
    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

        def do_HEAD(self):
            file = tiny_llama.folder / self.path.rpartition("/")[2]
            data = file.read_bytes() if file.is_file() else b""
            tag = f'"{hashlib.sha1(data).hexdigest()}"'
            status = 404 if not data else 304 if self.headers["If-None-Match"] == tag else 200
            self.send_response(server.refusal or status)
            for header in {"ETag": tag, "X-Repo-Commit": server.commit, "Content-Length": str(len(data))}.items():
                self.send_header(*header)
            self.end_headers()
            return data

        def do_GET(self):
            server.downloads.append(self.path.rpartition("/")[2])
            time.sleep(server.pause)
            self.wfile.write(self.do_HEAD())

    def start_loading(**more):
        variables = os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
        variables |= {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path / "hub"), "XDG_CACHE_HOME": str(tmp_path)}
        code = "import branchwise as bw; print(bw.Engine('some/model', kv_cache='1MiB').info['revision'], end='')"
        return subprocess.Popen([sys.executable, "-c", code], env=variables | more, stdout=subprocess.PIPE, text=True)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.commit = "a" * 40
        server.pause = 0
        server.refusal = None
        server.downloads = []
        server.start_loading = start_loading
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_main_follows_the_hub_though_the_config_is_unchanged(hub):
    for hub.commit in ("a" * 40, "b" * 40):
        assert hub.start_loading().communicate()[0] == hub.commit


def test_processes_that_start_together_download_each_file_once(hub):
    hub.pause = 0.3
    assert [process.communicate()[0] for process in [hub.start_loading() for _ in range(3)]] == [hub.commit] * 3
    assert len(hub.downloads) == len(set(hub.downloads))


def test_the_cache_is_used_wherever_huggingface_hub_would_use_it(hub, tmp_path):
    assert hub.start_loading().communicate()[0] == hub.commit
    hub.refusal = 401
    assert hub.start_loading(HOME=str(tmp_path), HF_HUB_CACHE="~/hub").communicate()[0] == hub.commit
