"""Running experiments, and reading their folders."""

from __future__ import annotations

import contextlib
import functools
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .. import _native
from .._core.calls import call_soon
from .._core.futures import hook_loop, refuse_in_hook, to_json, wait
from .._core.progress import progress_bar
from .._report import report
from .records import TreeRecord, read_trees


@dataclass(frozen=True)
class Run:
    """A run folder's contents.

    Attributes:
        folder: Where it is.
        rows: One flat dictionary for each search. `pandas.DataFrame(run.rows)` makes a table of them.
        summary: The sums for each arm and for the engine. `None` if the run did not finish.
        info: The settings, models, versions and hardware.
    """

    folder: Path
    rows: list[dict[str, Any]] = field(repr=False)
    summary: dict[str, Any] | None = field(repr=False)
    info: dict[str, Any] = field(repr=False)

    def trees(self) -> Iterator[TreeRecord]:
        """The stored trees, read one at a time, with their prompts, messages and token ids."""
        return read_trees(self.folder)

    def _repr_html_(self) -> str:
        return report(self)._repr_html_()


def run(
    experiment: str | os.PathLike[str] | Mapping[str, Any],
    *,
    out: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    shard: str | None = None,
    progress: bool | None = None,
    on_row: Callable[[dict[str, Any]], object] | None = None,
) -> Run:
    """Run an experiment, as `branchwise run` does. A search that fails becomes a row with an `error`.

    Args:
        experiment: A file, the name of a bundled experiment, or a dictionary with a file's contents.
        out: The run folder, which is resumed if it holds a run. The default is an unfinished or new one under `runs/`.
        overrides: Settings by dotted key, such as `{"task.limit": 5, "arm.mcts.depth": 8}`. `None` removes one.
        shard: Run only a part of the problems: "I/N" with I from 0, or "slurm" in a job array.
        progress: Show a progress bar. The default does in a terminal or a notebook.
        on_row: Gets each new row once it is written, one at a time. If it raises, the run stops, and can be resumed.
    """
    refuse_in_hook("run()", "call it from outside the search")
    path, table = (None, experiment) if isinstance(experiment, Mapping) else (experiment, {})
    checked = _native.Experiment(path, to_json(table), list(_assignments(overrides or {})))
    return run_checked(checked, out, shard, progress, on_row)


def run_checked(
    experiment: _native.Experiment,
    out: str | os.PathLike[str] | None,
    shard: str | None,
    progress: bool | None,
    on_row: Callable[[dict[str, Any]], object] | None = None,
) -> Run:
    with contextlib.ExitStack() as stack:
        bars: list[Any] = []

        def on_event(future: Future[str], total_or_row: int | str) -> None:
            if isinstance(total_or_row, int):
                bars.append(stack.enter_context(progress_bar(total_or_row, progress)))
                return
            bars[0].update()
            try:
                if on_row is not None and not future.done():
                    call_soon(hook_loop(), on_row, (json.loads(total_or_row),)).result()
            except BaseException as error:
                future.set_exception(error)

        def start(future: Future[str]) -> None:
            _native.run(future, experiment, out, shard, functools.partial(on_event, future))

        return _parse(wait(start))


def regrade(
    source: Run | str | os.PathLike[str], *, out: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None
) -> Run:
    """Grade a finished run and vote again, into a new folder and without a model, as `branchwise regrade` does."""
    refuse_in_hook("regrade()", "call it from outside the search")
    folder = source.folder if isinstance(source, Run) else source
    return _parse(wait(_native.regrade, folder, list(_assignments(overrides or {})), out))


def load_run(folder: str | os.PathLike[str]) -> Run:
    """Read a run folder, finished or not."""
    return _parse(_native.load_run(folder))


def _assignments(overrides: Mapping[str, Any], prefix: str = "") -> Iterable[str]:
    for key, value in overrides.items():
        if isinstance(value, Mapping):
            yield from _assignments(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}={'' if value is None else to_json(value)}"


def _parse(text: str) -> Run:
    fields = json.loads(text)
    return Run(**{**fields, "folder": Path(fields["folder"])})
