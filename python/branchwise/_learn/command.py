"""`branchwise learn`."""

from __future__ import annotations

import os
import sys
import time
from pathlib import Path

from .experiment import Experiment
from .rounds import Learning
from .settings import Table


def learn_command(experiment: str, out: str | None, set: list[str]) -> int:
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    started = time.monotonic()

    def say(text: str) -> None:
        print(f"{time.monotonic() - started:.0f} s: {text}", file=sys.stderr, flush=True)

    learned = Learning(Experiment(experiment, {}, set), None, say).run(None if out is None else Path(out))
    print(_table({"task": learned.curve} | {f"tests/{name}": rows for name, rows in learned.tests.items()}))
    if learned.adapter is None:
        print("Nothing was learned: no search found anything to train on", file=sys.stderr)
        return 1
    print(f"The adapter is in {learned.adapter}, and the report in {learned.folder / 'report.html'}", file=sys.stderr)
    return 0


def _table(tests: dict[str, list[Table]]) -> str:
    has_calls = any("hallucinations" in (row["counts"] or {}) for rows in tests.values() for row in rows)
    lines = [["problems", "arm", "round", "solved", "accuracy", "hallucinations" if has_calls else "expansions"]]
    for name, rows in tests.items():
        for row in rows:
            low, high = row["interval"]
            number = "" if row["round"] is None else str(row["round"] or "untrained")
            solved = f"{row['solved']}/{row['problems']}"
            accuracy = f"{row['accuracy']:.0%} [{low:.0%}, {high:.0%}]"
            last = str(row["counts"].get("hallucinations", "")) if has_calls else f"{row['expansions']:.1f}"
            lines.append([name, row["arm"], number, solved, accuracy, last])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
