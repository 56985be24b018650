"""A built-in task's problem as an object, and lists of problems of either kind."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from .. import _native
from .._core.futures import wait
from .._errors import InputError
from .problem import Problem


@dataclass(frozen=True, eq=False)
class BuiltInProblem:
    """A problem of a built-in task, from `tasks.load`. Its hooks run in Rust, and its states and actions are words.

    Attributes:
        id: Its name.
    """

    id: str
    _task: _native.BuiltIn = field(repr=False)
    _index: int = field(repr=False)

    @property
    def identity(self) -> str | None:
        """A text that it shares with the problems that differ only in objects' names, letter case or spacing."""
        return self._task.identity(self._index)

    @property
    def size(self) -> int | None:
        """How large it is, if its task can tell. For PDDL, that is the number of objects."""
        return self._task.size(self._index)

    def grade(self, plan: Sequence[str], state: Sequence[str] = ()) -> bool:
        """Whether a reply to a question is right. Its steps are those of `plan`, or if that is empty, of `state`."""
        steps = plan or state
        return bool(wait(self._task.grade, self._index, [steps] if isinstance(steps, str) else list(steps)))


AnyProblem = Problem | BuiltInProblem


def check_problems(problems: AnyProblem | Iterable[AnyProblem]) -> tuple[list[str], list[AnyProblem]]:
    """The problems as a list, with their names."""
    listed = list(problems) if isinstance(problems, Iterable) and not isinstance(problems, Problem) else [problems]
    for problem in listed:
        if not isinstance(problem, AnyProblem):
            raise InputError(f"expected an instance of a subclass of branchwise.Problem, not {problem!r:.80}")
    return names_of(listed), listed


def names_of(problems: Iterable[object]) -> list[str]:
    """Each one's `id`, or else its position."""
    ids = (getattr(problem, "id", None) for problem in problems)
    return [str(index if name is None else name) for index, name in enumerate(ids)]
