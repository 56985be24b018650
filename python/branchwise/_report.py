"""Results as report pages, JSON and Graphviz."""

from __future__ import annotations

import html
import json
import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _native
from ._errors import InputError

if TYPE_CHECKING:
    from ._results import Node, Result
    from ._run import Run

    Source = Result | Run | str | os.PathLike[str]


@dataclass(frozen=True)
class Trace:
    """What only a report needs of a search. `details` is JSON, and is not parsed until then."""

    algorithm: str
    seed: int
    nodes: Sequence[Node] = ()
    details: str = '{"backups": [], "calls": {}, "lines": [], "candidates": []}'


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
            trees.append(tree_record(result, trace) | arm)
            lines += trees[-1].pop("prompts")
    if not paths and not rows:
        raise InputError("there is nothing to report")
    return Report(_native.page(paths, json.dumps([rows, trees, lines])))


def _finite(number: float | None) -> float | None:
    return number if number is not None and math.isfinite(number) else None


def _text(value: object) -> str | None:
    return None if value is None else str(value).encode(errors="replace").decode()


def _row(result: Result, trace: Trace) -> dict[str, Any]:
    return asdict(result.cost) | {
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


def tree_record(result: Result, trace: Trace) -> dict[str, Any]:
    """The tree in the form of a line of a run's `trees.jsonl`, with the lines of its prompts under `prompts`."""
    details, ids = json.loads(trace.details), {id(node): index for index, node in enumerate(trace.nodes)}

    def record(index: int, node: Node) -> dict[str, Any]:
        return {
            **{link: ids.get(id(getattr(node, link))) for link in ("parent", "same_as", "outcome_of")},
            **{name: _finite(getattr(node, name)) for name in ("prior", "q", "value")},
            **{name: getattr(node, name) for name in ("status", "visits", "iteration")},
            "action": _text(node.action),
            "state": _text(node.state),
            "rewards": {name: _finite(value) for name, value in node.rewards.items()},
            "calls": details["calls"].get(str(index), []),
        }

    return {
        "arm": trace.algorithm,
        "problem": result.id,
        "seed": trace.seed,
        "path": [ids[id(node)] for node in result.path],
        "candidates": details["candidates"],
        "nodes": [record(index, node) for index, node in enumerate(trace.nodes)],
        "backups": details["backups"],
        "prompts": details["lines"],
    }
