"""The training problems: loading them, keeping them apart from the tests, and dealing them to the rounds."""

from __future__ import annotations

import hashlib
import inspect
import json
import random
from pathlib import Path
from typing import Any

from .. import _native, tasks
from .._agent.environment import Environment
from .._errors import BranchwiseError, InputError
from .._experiment import entries
from .._search.built_in import AnyProblem, BuiltInProblem, names_of
from .._search.fingerprint import fingerprint
from .settings import Settings, Table


class Problems:
    """A task's problems.

    Args:
        place: What errors call the task.
        task: The keys of `[task]`.
        base: Where relative paths are looked for first.
        arm: The task's keys of an arm, for searches outside an experiment.
    """

    def __init__(self, place: str, task: Table, base: Path, arm: Table | None = None) -> None:
        self.place = place
        try:
            self.all = _load(dict(task), base, arm)
            self.names = names_of(self.all)
            self.identities = list(map(_identity, self.all))
        except BranchwiseError as error:
            raise InputError(f"{place}: {error}") from None
        except Exception as error:
            raise InputError(f"{place}: {entries.describe(error)}") from None
        if not self.all:
            raise InputError(f"{place} has no problems")

    def sizes(self) -> list[float]:
        sizes: list[Any] = [getattr(problem, "size", None) for problem in self.all]
        if not all(isinstance(size, int | float) for size in sizes):
            raise InputError(f"learn.grow: the problems of {self.place} have no number as their `size`")
        return sizes

    def loaded(self, positions: list[int]) -> entries.Loaded:
        """Some of them for an experiment, which then does not load or generate them again."""
        return entries.as_loaded(self.place, [self.names[at] for at in positions], [self.all[at] for at in positions])


def _load(keys: Table, base: Path, arm: Table | None) -> list[Any]:
    kind = keys.pop("kind")
    limit = keys.pop("limit", None)
    if limit is not None and not (isinstance(limit, int) and limit >= 1):
        raise InputError("limit must be a whole number, and at least 1")
    if kind != "python":
        return list(tasks.load(kind, arm=arm, limit=limit, folder=base, **keys))
    if unknown := keys.keys() - {"entry", "options", "shuffle"}:
        raise InputError(f"unknown key `{min(unknown)}`: a Python task has `entry` and `options`")
    names, listed = entries.problems_of(keys.get("entry", ""), base, keys.get("options", {}))
    order = _native.shuffled(names, keys["shuffle"]) if "shuffle" in keys else range(len(listed))
    return [listed[position] for position in order[:limit]]


def _identity(problem: AnyProblem | Environment) -> str:
    """What is equal for two problems that differ only in their names."""
    if isinstance(problem, BuiltInProblem):
        if problem.identity is None:
            raise InputError("this task cannot tell its problems apart, so no test would be known to be new")
        return _digest(problem.identity)
    for name in ("identity", "statement"):
        if isinstance(text := getattr(problem, name, None), str):
            return _digest("".join(text.lower().split()))
    attributes = {name: value for name, value in getattr(problem, "__dict__", {}).items() if name != "id"}
    if isinstance(problem, Environment):
        return _digest(fingerprint([problem.goal, sorted(attributes.items()) or problem.id]))
    initial = None if inspect.iscoroutinefunction(problem.initial) else problem.initial()
    # A problem that has nothing but its name is defined by that.
    return _digest(fingerprint([sorted(attributes.items()) or getattr(problem, "id", None), initial]))


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, default=repr).encode()).hexdigest()[:16]


def choose(training: Problems, tests: list[Problems], overlap: str) -> list[int]:
    """The positions of the training problems that may be used."""
    everything = list(range(len(training.all)))
    if overlap == "refuse":
        check_apart(training, everything, tests, 'Take those out, or set learn.overlap = "drop"')
        return everything
    tested = {identity for test in tests for identity in test.identities}
    kept = [at for at in everything if training.identities[at] not in tested]
    if not kept:
        raise InputError("every training problem is also a test problem")
    return kept


def is_in(problem: AnyProblem, tests: list[Problems]) -> bool:
    identity = _identity(problem)
    return any(identity in test.identities for test in tests)


def check_apart(training: Problems, used: list[int], tests: list[Problems], advice: str) -> None:
    names = {training.identities[at]: training.names[at] for at in used}
    for test in tests:
        twins = [pair for pair in zip(test.names, test.identities, strict=True) if pair[1] in names]
        if twins:
            name, identity = twins[0]
            example = f"its `{name}` is the training problem `{names[identity]}`, up to names"
            raise InputError(f"{test.place} has {len(twins)} of the training problems: {example}. {advice}")


def of_round(training: Problems, used: list[int], settings: Settings, number: int) -> list[int]:
    """The rounds go through the problems in one shuffled order, and begin again at its end.

    Under `grow` they go from the smallest to the largest, and each has an equal share.
    """
    order = random.Random(settings.seed).sample(used, len(used))
    if settings.grow:
        by_size = sorted(order, key=training.sizes().__getitem__)
        first, end = (len(order) * done // settings.rounds for done in (number - 1, number))
        share = set(by_size[first : max(end, first + 1)])
        return sorted([at for at in order if at in share][: settings.problems_in(number)])
    *earlier, count = (min(settings.problems_in(each) or len(order), len(order)) for each in range(1, number + 1))
    return sorted(order[at % len(order)] for at in range(sum(earlier), sum(earlier) + count))
