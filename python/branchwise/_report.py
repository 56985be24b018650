"""Results as report pages, JSON and Graphviz."""

from __future__ import annotations

import html
import json
import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol

from . import _native
from ._errors import InputError


@dataclass(frozen=True)
class Trace:
    """What only a report needs of a search. `record` is JSON, and is not parsed until then."""

    algorithm: str
    seed: int
    nodes: Sequence[Any] = ()
    record: str = '[{"path": [], "candidates": [], "nodes": [], "backups": []}, []]'

    def tree(self, problem: str) -> dict[str, Any]:
        """The tree as a line of a run's `trees.jsonl`, with the lines of its prompts under `prompts`."""
        tree, lines = json.loads(self.record)
        for stored, node in zip(tree["nodes"], self.nodes, strict=True):
            stored.update(action=_text(node.action), state=_text(node.state))
        return dict(tree, arm=self.algorithm, problem=problem, seed=self.seed, prompts=lines)


class Drawn(Protocol):
    """A `Result` or a `Run`."""

    def _repr_html_(self) -> str: ...


Source = Drawn | str | os.PathLike[str]


@dataclass(frozen=True)
class Report:
    """One self-contained page. A notebook draws it."""

    html: str

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page to a file."""
        Path(path).write_text(self.html, encoding="utf-8")

    def _repr_html_(self) -> str:
        allowed = 'sandbox="allow-scripts allow-downloads" style="width: 100%; height: 720px; border: 0"'
        return f'<iframe {allowed} srcdoc="{html.escape(self.html)}"></iframe>'

    def __repr__(self) -> str:
        return f"Report({len(self.html):,} characters)"


def report(sources: Source | Iterable[Source]) -> Report:
    """A page that shows and compares results of `search`, runs, run folders and files from `branchwise bench`."""
    listed = list(sources) if isinstance(sources, Iterable) and not isinstance(sources, str) else [sources]
    paths, rows, trees, lines = [], [], [], []
    seen: dict[tuple[str, str, int], int] = {}
    for source in listed:
        if (trace := getattr(source, "_trace", None)) is None:
            path: Any = getattr(source, "folder", source)
            if not isinstance(path, str | os.PathLike):
                raise InputError(f"expected a result, a run or a path, not {source!r:.80}")
            paths.append(path)
            continue
        result: Any = source
        # The same algorithm with other settings is another arm.
        key = (trace.algorithm, result.id, trace.seed)
        seen[key] = seen.get(key, 0) + 1
        arm = {"arm": trace.algorithm + (f" ({seen[key]})" if seen[key] > 1 else "")}
        rows.append(_row(result, trace) | arm)
        if trace.nodes:
            trees.append(trace.tree(result.id) | arm)
            lines += trees[-1].pop("prompts")
    if not paths and not rows:
        raise InputError("there is nothing to report")
    return Report(_native.page(paths, json.dumps([rows, trees, lines])))


def _finite(number: float | None) -> float | None:
    return number if number is not None and math.isfinite(number) else None


def _text(value: object) -> str | None:
    return None if value is None else str(value).encode(errors="replace").decode()


def _row(result: Any, trace: Trace) -> dict[str, Any]:
    fields: dict[str, Any] = asdict(result.cost) | {
        "problem": result.id,
        "seed": trace.seed,
        "solved": result.solved,
        "stop": result.stop,
        "error": None if result.error is None else repr(result.error),
        "plan": [_text(action) or "" for action in result.plan],
        "answer": result.answer,
        "reward": _finite(result.reward),
        "candidates": sum(it.votes for it in result.candidates),
        "candidates_right": sum(it.votes for it in result.candidates if it.right),
    }
    return fields | {f"score_{name}" if name in fields else name: value for name, value in result.scores.items()}
