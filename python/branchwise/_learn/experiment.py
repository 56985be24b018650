"""An experiment with a `[learn]` table, and the ordinary experiments that are made from it."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .. import _native
from .._core.futures import to_json
from .._errors import BranchwiseError, InputError
from .._experiment.entries import Loaded
from .._experiment.runs import Run, run_checked
from .settings import Settings, Table, read_settings

DATA = "{data}"
_SOURCES_OF_PROBLEMS = {"problems", "generate"}


@dataclass(frozen=True)
class Variant:
    """An ordinary experiment.

    Attributes:
        table: The contents of its file.
        source: What errors call that file.
        base: Where relative paths are looked for first.
        problems: What it runs on, if that is loaded already.
    """

    table: Table
    source: str
    base: Path
    problems: Loaded | None = None

    def changed(self, **keys: Any) -> Variant:
        """With these top-level keys replaced as a whole. `None` removes one."""
        return replace(self, table={key: value for key, value in (self.table | keys).items() if value is not None})

    def on(self, problems: Loaded) -> Variant:
        return replace(self, problems=problems)

    def with_adapter(self, adapter: Path | None) -> Variant:
        return self if adapter is None else self.changed(model=self.table["model"] | {"adapter": adapter.resolve()})

    def checked(self) -> _native.Experiment:
        return _native.Experiment.of(to_json(self.table), self.source, self.base, self.problems)

    def check(self) -> None:
        """Loads the task and checks the arms, without a model."""
        self.checked().check()

    def run(self, out: Path, progress: bool | None) -> Run:
        """Runs what the folder still lacks. A search that failed stops the learning, which it would distort."""
        run = run_checked(self.checked(), out, None, progress)
        if errors := [row["error"] for row in run.rows if row.get("error")]:
            count = f"{len(errors)} of {len(run.rows)} searches in {out} failed"
            raise BranchwiseError(f"{count}, and the same command tries them again. The first: {errors[0]}")
        return run


class Experiment:
    """A checked file.

    Attributes:
        name: What its folder under `runs/` is called.
        base: Where relative paths are looked for first.
        whole: The file as an ordinary experiment.
        table: Its contents, after the overrides.
    """

    def __init__(self, path: str | os.PathLike[str] | None, table: Any, overrides: list[str]) -> None:
        self.name = "experiment" if path is None else Path(path).stem
        self.base = Path(path or "").parent
        self.table: Table = json.loads(_native.read_experiment(path, to_json(table), overrides))
        self.whole = Variant(self.table, "the experiment" if path is None else os.fspath(path), self.base)
        try:
            self.settings: Settings = read_settings(self.table.get("learn"))
            self._check()
        except InputError as error:
            raise InputError(f"{self.whole.source}: {error}") from None

    def _check(self) -> None:
        task = self.table.get("task")
        arms = self.table.get("arm")
        model = self.table.get("model")
        if not (isinstance(task, dict) and isinstance(task.get("kind"), str)):
            raise InputError("it needs a [task] with a `kind`")
        if not (isinstance(arms, list) and arms and all(isinstance(arm, dict) for arm in arms)):
            raise InputError("it needs at least one [[arm]], with two brackets, to evaluate what is learned")
        if not isinstance(model, dict):
            raise InputError("it has no [model] to train")
        for key in ("url", "adapter", "random_weights"):
            if model.get(key):
                raise InputError(f"model.{key}: learning starts from a checkpoint's own weights, on this machine")
        if self.settings.recipe == "raft" and task["kind"] != "apibench":
            raise InputError('the recipe `raft` needs a task of the kind "apibench", with any documents and questions')
        if not self.settings.has_value and any(arm.get("value") == "model" for arm in [*arms, self.search_arm]):
            raise InputError('an arm has value = "model", but no value is learned')
        if task.get("view") == "local" and (self.settings.has_value or self.settings.listed != "choose"):
            raise InputError('the local view only compares actions: set learn.value = "none", and leave `listed` out')
        for name in self.settings.tests:
            if not re.fullmatch(r"\w[\w-]*", name):
                raise InputError(f"learn.tests.{name}: it names a folder, so use only letters, digits, _ and -")
        if self.settings.data is None and DATA in json.dumps(self.settings.train):
            raise InputError(f"learn.train has {DATA}, so learn.data must name that folder")

    def named(self, arm: Table) -> list[Table]:
        """An arm as one for each name that `run` would give its arms, with that as its `name`."""
        parts = json.loads(_native.arms_by_name(to_json(arm), self.base))
        # An arm that cannot be read has no name, and checking it says why.
        return [part | {"name": name} for name, part in parts] or [{"name": "search"} | arm]

    @property
    def search_arm(self) -> Table:
        """The arm that searches the training problems."""
        return {"name": "search"} | (self.settings.search or {})

    def arm_of_round(self, number: int) -> Table:
        if self.settings.start is not None and number == 1:
            return {"name": "start"} | self.settings.start
        return self.search_arm

    def task_with(self, changes: Table) -> Table:
        """`[task]` with other problems. Its `limit` does not carry over."""
        left_out = {"limit"} | (_SOURCES_OF_PROBLEMS if changes.keys() & _SOURCES_OF_PROBLEMS else set())
        kept = {key: value for key, value in self.table["task"].items() if key not in left_out}
        table = {"task": kept | changes, "learn": {"data": self.settings.data}}
        return dict(json.loads(_native.read_experiment(None, to_json(table), []))["task"])

    def locate(self, path: str) -> Path:
        """Where a task finds a file: beside the experiment, or else in the working folder."""
        beside = self.base / os.path.expanduser(path)
        return beside if beside.exists() else Path(path)


def without_value(arm: Table) -> Table:
    """An arm as it runs before there is a value head."""
    return {key: value for key, value in arm.items() if (key, value) != ("value", "model")}
