"""The folder of a learning run.

A stage is done when its last file is there, and each such file appears in one step. So the folder itself says where to
resume.
"""

from __future__ import annotations

import contextlib
import fcntl
import itertools
import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._errors import InputError
from .._experiment.files import remove_leftovers, replacing
from .settings import Settings, Table

FORMAT = 1
VALUE_HEAD = "value_head.safetensors"
_PLAN = "learn.json"
_LOCK = ".learn.lock"
_FINISHED = "learned.json"


class Round:
    """The files of one round."""

    def __init__(self, folder: Path, number: int) -> None:
        self.number = number
        self.folder = folder / "rounds" / str(number)
        self.search = self.folder / "search"
        self.states = self.folder / "states"
        self.lessons = self.folder / "lessons.jsonl"
        self.searched = self.folder / "searched.json"
        self.checkpoint = self.folder / "checkpoint.pt"
        self.adapter = self.folder / "adapter"
        self.trained = self.folder / "trained.json"

    def has_begun(self) -> bool:
        return any(path != self.states or any(path.glob("*.npz")) for path in self.folder.glob("*"))

    def migrate_search(self) -> None:
        """Sets aside an unfinished search that an earlier release began. Its task was named in a way that is gone."""
        info = self.search / "run.json"
        if info.exists() and "branchwise._learn.lending:problems" in info.read_text(encoding="utf-8"):
            self.search.rename(self.folder / "search-unfinished")


class Folder:
    """It is also the run folder of the evaluation on `[task]`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.adapter = path / "adapter"

    def round(self, number: int) -> Round:
        return Round(self.path, number)

    def test(self, name: str | None) -> Path:
        return self.path if name is None else self.path / "tests" / name

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The system frees the lock when its process ends in any way."""
        names = {entry.name for entry in self.path.iterdir()} if self.path.is_dir() else set()
        if not names & {_PLAN, _LOCK} and names:
            raise InputError(f"{self.path} is not empty, and `learn` did not make it: choose another folder")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = (self.path / _LOCK).open("a")
        except OSError as error:
            raise InputError(f"cannot write {self.path}: {error.strerror}") from None
        with lock:
            if not _try_lock(lock):
                raise InputError(f"another process is writing {self.path}")
            for folder in [self.path, *self.path.glob("rounds/*")]:
                remove_leftovers(folder)
            yield

    def earlier_plan(self, wanted: Table) -> Table | None:
        """The plan that the folder was begun with, if it was. It must agree with `wanted`."""
        if not (self.path / _PLAN).exists():
            return None
        plan = read_json(self.path / _PLAN)
        if plan.get("format") != FORMAT:
            raise InputError(f"{self.path / _PLAN} is not of format {FORMAT}")
        # Before any search has ended nothing depends on the plan, which may have failed for a mistake in it.
        if not self.round(1).has_begun() and _differences(plan, wanted):
            return None
        if differences := _differences(plan, wanted):
            fault = f"{self.path} holds a run that differs. Undo the change, or choose another folder:"
            raise InputError("\n  ".join([fault, *differences]))
        return plan

    def begin(self, plan: Table) -> None:
        (self.path / _FINISHED).unlink(missing_ok=True)
        write_json(self.path / _PLAN, {"format": FORMAT} | plan)

    def publish(self, adapter: Path) -> None:
        with replacing(self.adapter) as new:
            shutil.copytree(adapter, new)

    def finish(self, summary: Table) -> None:
        write_json(self.path / _FINISHED, summary)


def default_folder(name: str, wanted: Table) -> Folder:
    """The latest folder under `runs/` that this run could finish, or else a new one."""
    numbered = (Path("runs", name if number == 1 else f"{name}-{number}") for number in itertools.count(1))
    earlier = list(itertools.takewhile(Path.exists, numbered))
    for path in reversed(earlier):
        with contextlib.suppress(InputError, OSError), (path / _LOCK).open() as lock:
            is_unfinished = not (path / _FINISHED).exists() and _try_lock(lock)
            if is_unfinished and not _differences(read_json(path / _PLAN), wanted):
                return Folder(path)
    return Folder(Path("runs", f"{name}-{len(earlier) + 1}" if earlier else name))


def write_json(path: Path, value: Table) -> None:
    with replacing(path) as new:
        new.write_text(json.dumps(value) + "\n")


def read_json(path: Path) -> Table:
    try:
        return dict(json.loads(path.read_text()))
    except (ValueError, TypeError):
        raise InputError(f"{path} is damaged") from None


def _try_lock(file: Any) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _differences(old: Table, new: Table) -> list[str]:
    # A key that the folder's release lacked had the effect of its default.
    before = Settings.model_validate({"train": {}}).of_training() | old.get("learn", {})
    changed = [key for key, value in new["learn"].items() if before.get(key) != value]
    lines = [
        f"learn.{key} was {json.dumps(before.get(key))}, and is {json.dumps(new['learn'][key])}" for key in changed
    ]
    return lines or ["the training problems have changed"] * (old.get("problems") != new["problems"])
