"""`branchwise serve` in a process of its own."""

import os
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import openai


@dataclass
class Served:
    url: str
    port: int
    process: subprocess.Popen
    client: openai.OpenAI

    def metric(self, name):
        with urllib.request.urlopen(self.url.replace("/v1", "/metrics")) as response:
            lines = response.read().decode().splitlines()
        return next(float(line.split()[-1]) for line in lines if line.startswith(f"branchwise_{name} "))

    def wait_until(self, name, holds):
        deadline = time.monotonic() + 60
        while not holds(self.metric(name)):
            assert time.monotonic() < deadline, f"{name} stays at {self.metric(name)}"
            time.sleep(0.01)


@contextmanager
def serving(model, *flags, key="", device="cpu"):
    """The model is served as "m"."""
    program = Path(sys.executable).with_name("branchwise")
    arguments = [program, "serve", "--model", model, "--served-name", "m", "--port", "0", "--device", device, *flags]
    variables = os.environ | {"BRANCHWISE_API_KEY": key}
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True, env=variables) as process:
        try:
            url = process.stdout.readline().strip()
            with openai.OpenAI(base_url=url, api_key=key or "none", max_retries=0) as client:
                yield Served(url, int(url.split(":")[-1].removesuffix("/v1")), process, client)
        finally:
            process.kill()
