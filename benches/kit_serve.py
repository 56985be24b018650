"""`branchwise serve` on a device, for the GPU kit. It prints a line of JSON.

kit_serve.py parity CHECKPOINT DEVICE    its answers in f32 against what transformers said when the kit was built
kit_serve.py rate MODEL DEVICE           tokens a second for many clients, on random weights
"""

import json
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import branchwise as bw
from harness import served
from parity import compare

CLIENTS = 128
REPLY_TOKENS = 128


def parity(checkpoint: str, device: str) -> dict[str, Any]:
    flags = ["--device", device, "--dtype", "f32", "--kv-cache", "4096 tokens"]
    with served(checkpoint, *flags) as (url, _), bw.Engine.connect(url) as engine:
        return {"served in f32": compare(engine, Path(checkpoint), "f32")}


def complete(url: str, client: int) -> int:
    """Asks for a sampled reply with a penalty, and gives the number of its tokens."""
    prompt = f"Here is a short story. Chapter {client}:"
    body = {"prompt": prompt, "max_tokens": REPLY_TOKENS, "ignore_eos": True, "seed": client}
    body |= {"temperature": 0.8, "top_p": 0.95, "presence_penalty": 0.5}
    request = urllib.request.Request(f"{url}/completions", json.dumps(body).encode())
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return int(json.load(response)["usage"]["completion_tokens"])


def rate(model: str, device: str) -> dict[str, Any]:
    with served(model, "--device", device, "--random-weights") as (url, _), ThreadPoolExecutor(CLIENTS) as clients:
        complete(url, CLIENTS)
        started = time.perf_counter()
        tokens = sum(clients.map(complete, [url] * CLIENTS, range(CLIENTS)))
        seconds = time.perf_counter() - started
        kernels = bw.Engine.connect(url).info["kernels"]
    if tokens != CLIENTS * REPLY_TOKENS:
        sys.exit(f"the replies have {tokens} tokens, not {CLIENTS * REPLY_TOKENS}")
    return {"kernels": kernels, "clients": CLIENTS, "tokens_per_second": tokens / seconds}


if __name__ == "__main__":
    print(json.dumps({"parity": parity, "rate": rate}[sys.argv[1]](*sys.argv[2:])))
