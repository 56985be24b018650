"""A round's routes, from what the model's own searches handed in, whether or not that reached the goal."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from .._errors import BranchwiseError, InputError
from .._experiment.runs import Run
from .._search.built_in import AnyProblem, BuiltInProblem
from .retracing import Stop


@dataclass(frozen=True)
class Hindsight:
    """A problem that a search's path solves.

    Attributes:
        is_relabelled: Whether its goal is only the part that the path reached.
        route: The shortest known way to that goal.
    """

    problem: BuiltInProblem
    is_relabelled: bool
    route: list[Stop]


def check_task(problem: AnyProblem) -> None:
    if not isinstance(problem, BuiltInProblem):
        raise InputError("learn.hindsight: a Python task cannot pose a problem that a given path solves")
    try:
        _of_plan(problem, [])
    except BranchwiseError as error:
        raise InputError(f"learn.hindsight: {error}") from None


def in_hindsight(run: Run, problems: list[AnyProblem]) -> list[Hindsight]:
    """One for each search that got anywhere, in an order that does not depend on when they ended."""
    by_name = {problem.id: problem for problem in problems if isinstance(problem, BuiltInProblem)}
    rows = sorted(run.rows, key=lambda row: (row["arm"], row["problem"], row["seed"]))
    with ThreadPoolExecutor() as pool:
        found = pool.map(lambda row: _of_plan(by_name[row["problem"]], row["plan"]), rows)
        return [hindsight for hindsight in found if hindsight is not None]


def _of_plan(problem: BuiltInProblem, plan: list[str]) -> Hindsight | None:
    found = problem._task.hindsight(problem._index, plan)
    if found is None:
        return None
    task, is_relabelled, steps = found
    route = [Stop(are_good, are_good.index(True), None, {}) for are_good in steps]
    return Hindsight(replace(problem, _task=task, _index=0), is_relabelled, route)
