"""Memory over a long run. A tiny model with random weights answers far more requests than a real one would."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

SHAPE = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "vocab_size": 300,
    "max_position_embeddings": 4096,
}
EXPERIMENT = """
seeds = {seeds}
concurrency = 8
model = {{ name = "model", random_weights = true, device = "cpu", threads = 1, kv_cache = "16384 tokens" }}
task = {{ kind = "questions" }}
arm = [{{ algorithm = "mcts", method = "lines", iterations = 30, depth = 5 }}]
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=20)
    minutes = parser.parse_args().minutes
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model").mkdir()
        (folder / "model/config.json").write_text(json.dumps(SHAPE))
        (folder / "soak.toml").write_text(EXPERIMENT.format(seeds=list(range(10_000))))
        program = Path(sys.executable).with_name("branchwise")
        with subprocess.Popen([program, "run", "soak.toml", "--out", "out"], cwd=folder) as run:
            try:
                print("| minute | own MiB | searches | distinct tokens |\n|---|---|---|---|")
                for minute in range(1, minutes + 1):
                    time.sleep(60)
                    rows = [json.loads(line) for line in (folder / "out/results.jsonl").read_text().split("\n")[:-1]]
                    # The pages of libraries come and go with the system's cache, and would hide growth.
                    usage = psutil.Process(run.pid).memory_info()
                    memory = usage.rss - usage.shared
                    tokens = sum(row["tokens_distinct"] for row in rows)
                    print(f"| {minute} | {memory / 2**20:.0f} | {len(rows):,} | {tokens:,} |", flush=True)
            finally:
                run.kill()


if __name__ == "__main__":
    main()
