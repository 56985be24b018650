"""`branchwise serve`: its rate against the same work in process, its memory under abuse, and lm-evaluation-harness.

The part `harness` needs `pip install "lm-eval[api]" accelerate`, and the part `clients` needs aiohttp.
"""

import argparse
import asyncio
import json
import random
import socket
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import branchwise as bw
import psutil
from harness import ROOT, Row, in_turns, print_rows, print_table, served
from soak import SHAPE

MODEL = "HuggingFaceTB/SmolLM2-135M"
CLIENTS, REQUESTS_EACH, REPLY_TOKENS = 64, 2, 32


async def rate(ask: Any) -> dict[str, float]:
    """Each client asks one question after another, behind a shared opening."""

    async def client(number: int) -> int:
        prompts = [f"Here is a short story. Chapter {number}, part {part}:" for part in range(REQUESTS_EACH)]
        settings = {"max_tokens": REPLY_TOKENS, "temperature": 0.8, "seed": number, "ignore_eos": True}
        return sum([await ask(prompt, settings) for prompt in prompts])

    await ask("Warm up.", {"max_tokens": 4})
    start = time.perf_counter()
    tokens = sum(await asyncio.gather(*map(client, range(CLIENTS))))
    return {"rate": tokens / (time.perf_counter() - start)}


async def in_process() -> dict[str, float]:
    async def ask(prompt: str, settings: dict[str, Any]) -> int:
        return len((await engine.aio.generate(prompt, **settings))[0].token_ids)

    with bw.Engine(MODEL) as engine:
        return await rate(ask)


async def over_http(streams: bool) -> dict[str, float]:
    import aiohttp

    async def ask(prompt: str, settings: dict[str, Any]) -> int:
        body = {"prompt": prompt, "stream": streams, "stream_options": {"include_usage": True}} | settings
        async with session.post(f"{url}/completions", json=body) as response:
            text = await response.text()
        last = text.split("\n\n")[-3].removeprefix("data: ") if streams else text
        return int(json.loads(last)["usage"]["completion_tokens"])

    with served(MODEL) as (url, _):
        async with aiohttp.ClientSession() as session:
            return await rate(ask)


def clients(arguments: argparse.Namespace) -> None:
    rates = in_turns(
        arguments.rounds,
        inside=lambda: asyncio.run(in_process()),
        whole=lambda: asyncio.run(over_http(False)),
        streamed=lambda: asyncio.run(over_http(True)),
    )
    inside = rates.pop("inside")["rate"]
    print_rows(
        [Row(f"{CLIENTS} clients, {how}", it["rate"], "in process", inside, "tokens/s") for how, it in rates.items()]
    )


def abuse(port: int, seed: int) -> None:
    """One request, which may be damaged, cut short, or left before its reply has come."""
    rng = random.Random(seed)
    fields: dict[str, Any] = {"max_tokens": rng.choice([1, 20, 60]), "stream": rng.random() < 0.5}
    fields |= rng.choice([{}, {"n": 3}, {"echo": True, "logprobs": 2}, {"search": {"algorithm": "beam", "width": 2}}])
    body = bytearray(json.dumps({"prompt": f"Story {seed}: " * rng.randrange(1, 20)} | fields).encode())
    if rng.random() < 0.3:
        body[rng.randrange(len(body))] = rng.randrange(256)
    head = f"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: {len(body)}"
    request, fate = f"{head}\r\n\r\n".encode() + body, rng.choice(["waits", "waits", "leaves", "is cut"])
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(request[: rng.randrange(len(request))] if fate == "is cut" else request)
        if fate == "waits":
            reply = connection.makefile("rb").read()
            assert reply[9:12] in (b"200", b"400"), reply
        else:
            time.sleep(rng.random() * 0.02)


def soak(_: argparse.Namespace) -> None:
    def get(path: str, body: object = None) -> str:
        with urllib.request.urlopen(url.replace("/v1", path), json.dumps(body).encode() if body else None) as reply:
            return str(reply.read().decode())

    def level(name: str) -> str:
        return next(line.split()[1] for line in get("/metrics").splitlines() if line.startswith(f"branchwise_{name} "))

    rows, pool = [], 4000
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(16) as threads:
        Path(folder, "config.json").write_text(json.dumps(SHAPE))
        with served(folder, "--random-weights", "--threads", "1", "--kv-cache", f"{pool} tokens") as (url, process):
            port = int(url.split(":")[-1].removesuffix("/v1"))
            for done in range(2000, 10_001, 2000):
                list(threads.map(lambda seed: abuse(port, seed), range(done - 2000, done)))
                time.sleep(0.5)
                memory = psutil.Process(process).memory_info()
                # It can be answered only if no slot of the cache is still held.
                whole = json.loads(get("/v1/completions", {"prompt": [7] * (pool - 1), "max_tokens": 1}))["usage"]
                levels = [level("queue_taken"), level("sequences_in_flight")]
                rows.append([done, (memory.rss - memory.shared) / 2**20, *levels, f"{whole['total_tokens']} of {pool}"])
    print_table(["requests", "own MiB", "queue taken", "in flight", "longest sequence"], rows)


def harness(arguments: argparse.Namespace) -> None:
    import lm_eval
    from lm_eval.api.registry import get_model

    def run(kind: str, **settings: Any) -> tuple[float, list[float]]:
        model, start = get_model(kind)(**settings), time.perf_counter()
        samples = lm_eval.simple_evaluate(model, tasks=[task], bootstrap_iters=0)["samples"]["local"]
        return time.perf_counter() - start, [it[0][0] for sample in samples for it in sample["resps"]]

    rows = [json.loads(line) for line in arguments.data.read_text().splitlines()[:24]]
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "task.jsonl").open("w") as file:
            for row in rows:
                gold = int(row["answer"].split("####")[1].replace(",", ""))
                choices = [f"The answer is {gold + miss}." for miss in range(4)]
                print(json.dumps({"question": row["question"], "choices": choices, "label": 0}), file=file)
        task = {
            "task": "local",
            "dataset_path": "json",
            "dataset_kwargs": {"data_files": {"test": f"{folder}/task.jsonl"}},
            "test_split": "test",
            "output_type": "multiple_choice",
            "num_fewshot": 2,
            "doc_to_text": "Question: {{question}}\nAnswer:",
            "doc_to_choice": "choices",
            "doc_to_target": "label",
        }
        their_time, theirs = run("hf", pretrained=MODEL, dtype="float32", device="cpu", batch_size=8)
        with served(MODEL) as (url, _):
            address = f"{url}/completions"
            our_time, ours = run("local-completions", model="m", base_url=address, tokenizer=MODEL, batch_size=8)
    gap = max(abs(own - other) for own, other in zip(ours, theirs, strict=True))
    print_rows(
        [Row(f"{len(ours)} log-likelihoods, at most {gap:.1e} apart", our_time, "transformers", their_time, "s")]
    )


def main() -> None:
    parts = {"clients": clients, "soak": soak, "harness": harness}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--rounds", type=int, default=3, help="the runs of each side that a median is taken from")
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared/data/gsm8k/test.jsonl")
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments)


if __name__ == "__main__":
    main()
