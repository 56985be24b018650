"""Runs an evaluator on one program, in the sandbox, and prints its scores and its words as JSON.

Nothing else can write where the result goes: whatever the evaluator and the program print goes to a file.
It starts once for each program, so it imports little.
"""

import ctypes
import importlib.util
import json
import math
import os
import sys
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TextIO

import branchwise_apart as apart

PRINTED = Path(".printed").absolute()
PRINTED_BYTES = 600


class EvaluationResult:
    """What OpenEvolve's evaluators may return."""

    def __init__(self, metrics: dict[str, Any], artifacts: dict[str, Any] | None = None) -> None:
        self.metrics = metrics
        self.artifacts = artifacts or {}

    @classmethod
    def from_dict(cls, metrics: dict[str, Any]) -> "EvaluationResult":
        return cls(metrics)

    def to_dict(self) -> dict[str, Any]:
        return self.metrics


def stand_in_for_openevolve() -> None:
    if importlib.util.find_spec("openevolve") is None:
        for name in ("openevolve", "openevolve.evaluation_result"):
            sys.modules[name] = types.ModuleType(name)
            vars(sys.modules[name]).update(EvaluationResult=EvaluationResult)


def take_output() -> TextIO:
    """The output, which only this process keeps."""
    output = os.fdopen(os.dup(1), "w")
    printed = os.open(PRINTED, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(printed, 1)
    os.dup2(printed, 2)
    os.register_at_fork(after_in_child=output.close)
    if sys.platform == "linux":
        # No process that the evaluator starts may trace it, or open its files again.
        ctypes.CDLL(None).prctl(apart.PR_SET_DUMPABLE, 0, 0, 0, 0)
    return output


def run(evaluator: Path, program: Path) -> Any:
    for entry in evaluator.parent.iterdir():
        if not os.path.lexists(entry.name):
            Path(entry.name).symlink_to(entry)
    stand_in_for_openevolve()
    sys.path.insert(0, str(evaluator.parent))
    module = sys.modules[evaluator.stem] = types.ModuleType(evaluator.stem)
    module.__file__ = str(evaluator)
    exec(compile(evaluator.read_text(), evaluator, "exec"), vars(module))
    if not hasattr(module, "evaluate"):
        raise ValueError(f"{evaluator.name} has no function `evaluate`")
    result = module.evaluate(str(program))
    return importlib.import_module("asyncio").run(result) if isinstance(result, types.CoroutineType) else result


def read(result: Any) -> tuple[dict[str, float], list[str]]:
    """The scores in what `evaluate` gave, and its words. The main score is chosen as OpenEvolve chooses it."""
    metrics = getattr(result, "metrics", result)
    named = metrics if isinstance(metrics, Mapping) else {"score": metrics}
    texts = {name: text for name, text in named.items() if isinstance(text, str)} | getattr(result, "artifacts", {})
    words = [f"{name}: {text}" for name, text in texts.items() if text]
    numbers = {str(name): value for name, value in named.items() if hasattr(type(value), "__float__")}
    if isinstance(named.get("error"), str) and named["error"]:
        return {}, words
    if not numbers:
        return {}, [f"the evaluator gave no number, but {result!r:.200}"]
    main = numbers.pop("combined_score", numbers.get("score"))
    if main is None:
        measures = [value for value in numbers.values() if not isinstance(value, bool)] or [math.nan]
        main = sum(measures) / len(measures)
    if not math.isfinite(main):
        return {}, [f"its score is {main}", *words]
    return {name: float(value) for name, value in numbers.items() if math.isfinite(value)} | {
        "score": float(main)
    }, words


def last_printed() -> str:
    sys.stdout.flush()
    with PRINTED.open("rb") as printed:
        printed.seek(max(PRINTED.stat().st_size - PRINTED_BYTES, 0))
        return printed.read().decode(errors="replace")


def main() -> None:
    job = json.loads(Path(sys.argv.pop()).read_text())
    program = Path(job["program"]).absolute()
    output = take_output()
    try:
        if job["isolate"]:
            apart.keep_apart(program)
        scores, words = read(run(Path(job["evaluator"]), program))
    except BaseException as error:
        scores, words = {}, [apart.describe(error)]
    # Only the program's own process knows where it raised, and an evaluator may have kept quiet about it.
    for raised in apart.RAISED[-1:]:
        words = [raised, *(text for text in words if text.partition("\n")[0] != raised.partition("\n")[0])]
    feedback = "\n".join(words if scores else [*words, last_printed()])
    print(
        json.dumps({"scores": scores, "feedback": feedback.encode(errors="replace").decode()}), file=output, flush=True
    )
    # Threads that are still running must not hold up the result.
    os._exit(0)


main()
