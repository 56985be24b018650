"""Searching many problems at once."""

from __future__ import annotations

import asyncio
import functools
import json
import operator
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from dataclasses import replace
from typing import Any, Literal

from .. import _native
from .._core.futures import on_hook_loop, refuse_in_hook, settled, wait
from .._core.progress import progress_bar
from .._engine.engine import Engine
from .._errors import InputError, check_errors_option, raise_any_failure
from .._report import Trace
from .algorithms import MCTS, Algorithm
from .built_in import AnyProblem, BuiltInProblem, check_problems
from .definition import Definition
from .driver import Driver
from .nodes import update_nodes
from .problem import Problem
from .results import Candidate, Cost, Result


def search(
    problems: AnyProblem | Iterable[AnyProblem],
    algorithm: Algorithm | None = None,
    engine: Engine | None = None,
    *,
    models: Mapping[str, Engine] | None = None,
    seed: int = 0,
    concurrency: int | None = None,
    errors: Literal["raise", "keep"] = "raise",
    debug: bool = False,
    progress: bool | None = None,
) -> list[Result]:
    """Search the problems together, so that all their model calls share batches.

    This blocks, also inside a running event loop. Ctrl-C stops it and leaves the engine usable.

    Args:
        problems: What to search.
        algorithm: The default is `MCTS()`.
        engine: The model behind `ctx.lm`, if the problems need one.
        models: Further models, for `ctx.models[NAME]`.
        seed: With each problem's id, it fixes every random choice.
        concurrency: The most searches at once. The default suits the KV cache.
        errors: After all searches have ended, "raise" a `SearchError` if one failed, or "keep" its result.
        debug: Raise `MutationError` in a hook that changes its state. This is slow.
        progress: Show a progress bar. The default does in a terminal or a notebook.

    Returns:
        A result for each problem, in order.
    """
    refuse_in_hook("search()", "await search_async()")
    work = functools.partial(
        search_async,
        list(problems) if isinstance(problems, Iterable) and not isinstance(problems, Problem) else problems,
        algorithm,
        engine,
        models=models,
        seed=seed,
        concurrency=concurrency,
        errors=errors,
        debug=debug,
        progress=progress,
    )
    return list(wait(on_hook_loop, work))


async def search_async(
    problems: AnyProblem | Iterable[AnyProblem],
    algorithm: Algorithm | None = None,
    engine: Engine | None = None,
    *,
    models: Mapping[str, Engine] | None = None,
    seed: int = 0,
    concurrency: int | None = None,
    errors: Literal["raise", "keep"] = "raise",
    debug: bool = False,
    progress: bool | None = None,
) -> list[Result]:
    """Like `search`, with async hooks running on the caller's own event loop."""
    names, listed = check_problems(problems)
    algorithm = MCTS() if algorithm is None else algorithm
    engines = {**(models or {}), **({} if engine is None else {"model": engine})}
    if not isinstance(algorithm, Algorithm) or not all(isinstance(each, Engine) for each in engines.values()):
        raise InputError("expected search(problems, algorithm, engine), as in search(problems, MCTS(), engine)")
    check_errors_option(errors)
    if concurrency is not None and concurrency < 1:
        raise InputError("concurrency must be at least 1")
    handles = {name: each._model for name, each in engines.items()}
    room = asyncio.Semaphore(concurrency or _native.default_concurrency(list(handles.values())))
    loop = asyncio.get_running_loop()
    definition = Definition.of_instance(algorithm, loop)
    seed = operator.index(seed) % 2**64

    async def search_one(name: str, problem: AnyProblem) -> Result:
        async with room:
            started = time.perf_counter()
            arguments = (name, definition, seed, handles)
            if isinstance(problem, BuiltInProblem):
                future = await settled(problem._task.search, problem._index, *arguments)
            else:
                future = await settled(_native.search, Driver(problem, loop, debug), *arguments)
            bar.update()
            return _result(name, problem, future, time.perf_counter() - started, Trace(type(algorithm).__name__, seed))

    with progress_bar(len(listed), progress) as bar:
        results = await asyncio.gather(*map(search_one, names, listed))
    if errors == "raise":
        raise_any_failure([f"problem {name!r}" for name in names], results)
    return results


def _result(name: str, problem: AnyProblem, future: Future[Any], seconds: float, trace: Trace) -> Result:
    if (error := future.exception()) is not None:
        return Result(name, problem, "error", cost=Cost(seconds=seconds), error=error, _trace=trace)
    text, rows, record, grading_error = future.result()
    summary = json.loads(text)
    nodes = update_nodes([], rows)
    indices = summary.pop("path")
    path = [nodes[index] for index in indices]
    usage = summary.pop("usage")
    del usage["tokens_computed"]
    cost = Cost(**usage, iterations=summary.pop("iterations"), expansions=summary.pop("expansions"), seconds=seconds)

    def walked(steps: list[int]) -> dict[str, Any]:
        return {"plan": [nodes[step].action for step in steps], "state": nodes[steps[-1] if steps else 0].state}

    def candidate(fields: dict[str, Any]) -> Candidate:
        shown: dict[str, Any] = {key: fields.get(key) for key in ("answer", "reward", "votes", "right", "weight")}
        return Candidate(**walked(fields["path"]), **shown, scores=fields.get("scores", {}))

    candidates = [candidate(fields) for fields in summary.pop("candidates")]
    trace = replace(trace, nodes=nodes, record=record)
    return Result(
        name,
        problem,
        **summary,
        **walked(indices),
        goal=(path or nodes[:1])[-1].status == "goal",
        cost=cost,
        path=path,
        candidates=candidates,
        tree=nodes[0],
        error=grading_error,
        _trace=trace,
    )
