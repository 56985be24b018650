"""A round's lessons, from searches that need no model.

Where a simulator is cheap, a search without a model sees thousands of states for the price of one forward pass. Its
tree has no prompts, so the model then walks only the best path. That gives the prompts, and shows what it knows.
"""

from __future__ import annotations

import asyncio
import datetime
import json
import random
from collections.abc import Iterator
from dataclasses import dataclass

from .. import _native
from .._core.futures import on_hook_loop, wait, wait_all
from .._engine.engine import Engine
from .._errors import BranchwiseError, InputError, SearchError
from .._experiment.entries import describe
from .._experiment.records import tree_with_prompts
from .._export.outcomes import Outcomes
from .._search.algorithms import Algorithm
from .._search.built_in import AnyProblem
from .._search.nodes import Node
from .._search.searching import search_async
from .._search.tree import Tree
from .experiment import Variant
from .lessons import Lesson, error_of, is_kept, lesson_of, policy_steps, value_targets
from .settings import Settings

# A tree that holds a whole state space takes megabytes.
_TREES_AT_ONCE = 8


@dataclass(frozen=True)
class Stop:
    """A state on the best path. An action is known by its position among those that the task lists there.

    Attributes:
        are_good: For each action, whether it is on a shortest way.
        taken: The action by which the path goes on.
        value: The state's target for the value head.
        detours: The other actions that lead to a new state with a known value, with that value.
    """

    are_good: list[bool]
    taken: int
    value: float | None
    detours: dict[int, float]


def scout(variant: Variant, settings: Settings) -> Iterator[list[Stop]]:
    """Each problem's best path. It is empty if none was found."""
    today = datetime.date.today().isoformat()
    worker = wait(_native.Worker.load, variant.checked(), today)
    info = json.loads(worker.info())
    if len(info["arms"]) != 1:
        raise InputError("a search that is retraced cannot be a sweep")
    indices = range(len(info["problems"]))
    for first in indices[::_TREES_AT_ONCE]:
        for text in wait_all([(worker.solve, [index]) for index in indices[first : first + _TREES_AT_ONCE]]):
            ended = json.loads(text)
            if error := ended["row"].get("error"):
                raise BranchwiseError(f"the search of the training problem `{ended['row']['problem']}` failed: {error}")
            outcomes = Outcomes(tree_with_prompts(ended["tree"] | {"prompts": ended["lines"]}), ended["row"]["solved"])
            yield _route(outcomes, value_targets(outcomes, settings.value, info["arms"][0]["search"]["discount"]))


def _route(outcomes: Outcomes, values: dict[int, float]) -> list[Stop]:
    stops = []
    at = 0
    while best := outcomes.best_steps(at):
        children = outcomes.children[at]
        detours = {
            position: values[outcomes.state_of(child)]
            for position, child in enumerate(children)
            if child not in best and outcomes.nodes[child].status != "cycle" and outcomes.state_of(child) in values
        }
        stops.append(Stop([child in best for child in children], children.index(best[0]), values.get(at), detours))
        at = outcomes.state_of(best[0])
    return stops


async def _walk(tree: Tree, route: list[Stop]) -> list[tuple[Node, list[bool], float | None]]:
    """Expands the states of a route, and the wrong turn that tempts the policy most, which the value must learn too."""
    visited = []
    turns = []
    node = tree.root
    for stop in route:
        [children] = await tree.expand([node])
        if len(children) != len(stop.are_good):
            raise InputError("learn.retrace needs a task that lists the same actions whenever it is in a state")
        visited.append((node, stop.are_good, stop.value))
        lead = children[stop.taken].prior
        turns += [(children[at].prior - lead, children[at], value) for at, value in stop.detours.items()]
        if stop is not route[-1]:
            [node] = await tree.take([children[stop.taken]])
    if turns:
        _, turn, value = max(turns, key=lambda ranked: ranked[0])
        [children] = await tree.expand(await tree.take([turn]))
        visited.append((turn, [False] * len(children), value))
    return visited


def retrace(
    problems: list[AnyProblem], routes: list[list[Stop]], engine: Engine, settings: Settings, rng: random.Random
) -> list[list[Lesson]]:
    """The lessons of each route."""

    async def retrace_all() -> list[list[Lesson]]:
        room = asyncio.Semaphore(_native.default_concurrency([engine._model]))

        async def in_turn(problem: AnyProblem, route: list[Stop], own_rng: random.Random) -> list[Lesson]:
            async with room:
                return await _retrace_one(problem, route, engine, settings, own_rng)

        jobs = [(*pair, random.Random(rng.getrandbits(64))) for pair in zip(problems, routes, strict=True) if pair[1]]
        return await asyncio.gather(*(in_turn(*job) for job in jobs))

    try:
        return list(wait(on_hook_loop, retrace_all))
    except SearchError as error:
        raise BranchwiseError(f"retracing a best path failed: {describe(error.__cause__ or error)}") from None


async def _retrace_one(
    problem: AnyProblem, route: list[Stop], engine: Engine, settings: Settings, rng: random.Random
) -> list[Lesson]:
    visited = []

    class Walk(Algorithm):
        async def run(self, tree: Tree) -> None:
            visited.extend(await _walk(tree, route))

    [result] = await search_async(problem, Walk(depth=None), engine, progress=False)
    steps = policy_steps(tree_with_prompts(json.loads(result.to_json())))
    if not steps or not all(step.is_listed for step in steps.values()):
        raise InputError("learn.retrace needs a task that lists its actions, and has the model score their likelihood")
    lessons = []
    for node, are_good, value in visited:
        if all(child.id in steps for child in node.children):
            own = [steps[child.id] for child in node.children]
            lesson = lesson_of(own, are_good, value, settings)
            if lesson is not None and is_kept(error_of(own, are_good), settings.keep_known, rng):
                lessons.append(lesson)
    return lessons
