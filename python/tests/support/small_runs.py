"""Small experiments on a server, and what their folders hold."""

import json

BLOCKS = {"kind": "pddl", "generate": {"count": 3, "steps": 2, "blocks": 3}}
SCORED = {"name": "scored", "algorithm": "mcts", "iterations": 2, "depth": 2, "policy": "model"}


UNIFORM = SCORED | {"name": "uniform", "policy": "uniform"}


def blocks(url, **model):
    """An experiment that needs scores."""
    return {"model": {"url": url, **model}, "task": BLOCKS, "arm": [SCORED, UNIFORM]}


def questions(folder, url, count=6):
    """Writes an experiment that only samples text, with four searches for each question."""
    sums = [{"question": f"What is {n} + {n}?", "answer": str(2 * n)} for n in range(count)]
    (folder / "sums.jsonl").write_text("".join(json.dumps(row) + "\n" for row in sums))
    (folder / "e.toml").write_text(f"""
        seeds = [0, 1]
        concurrency = 4
        model.url = {json.dumps(url)}
        task = {{ kind = "questions", problems = "sums.jsonl" }}
        arm = [
            {{ algorithm = "greedy", reply_tokens = 6, reward.likelihood = 0 }},
            {{ algorithm = "self_consistency", iterations = 2, reply_tokens = 6, reward.likelihood = 0 }},
        ]
    """)
    return folder / "e.toml"


def lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def key(record):
    return record["arm"], record["problem"], record["seed"]


def contents(folder):
    """The rows without their timings, and the trees, in a fixed order."""
    rows = [row | {"seconds": None} for row in lines(folder / "results.jsonl")]
    return sorted(rows, key=key), sorted(lines(folder / "trees.jsonl"), key=key)


def cut(folder, **kept):
    """Leaves a finished run as a crash might, with this many lines of each file. A fraction tears the next."""
    (folder / "summary.json").unlink()
    for name, count in kept.items():
        file = folder / f"{name}.jsonl"
        whole = int(count)
        parts = [*file.read_bytes().splitlines(keepends=True), b""]
        file.write_bytes(b"".join(parts[:whole]) + parts[whole][: int(len(parts[whole]) * (count - whole))])
