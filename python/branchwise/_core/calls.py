"""Calls a user's function, plain or async, without waiting for it."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import functools
import inspect
import json
import math
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import CancelledError, Future, InvalidStateError
from typing import Any

from .._errors import BranchwiseError, InputError
from . import threads
from .futures import hook_loop

# The loop and the future of the call that this thread is making.
_CALL: contextvars.ContextVar[tuple[asyncio.AbstractEventLoop, Future[Any]]] = contextvars.ContextVar("call")


def call_soon(
    loop: asyncio.AbstractEventLoop,
    function: Callable[..., Any],
    arguments: tuple[Any, ...],
    finish: Callable[[Any], Any] = lambda result: result,
) -> Future[Any]:
    """A future of `finish(result)`. An async function runs on the loop, and a plain one on a thread."""

    async def run_async() -> Any:
        return finish(await function(*arguments))

    def run_plain() -> None:
        _CALL.set((loop, future))
        try:
            future.set_result(finish(resolved(function(*arguments))))
        except BaseException as error:
            with contextlib.suppress(InvalidStateError, CancelledError):
                future.set_exception(error)

    if inspect.iscoroutinefunction(function):
        return _on_loop(loop, run_async, getattr(function, "__name__", "a hook"))
    future: Future[Any] = Future()
    threads.submit(functools.partial(contextvars.copy_context().run, run_plain))
    return future


def resolved(result: Any) -> Any:
    """Within a plain function that `call_soon` runs, waits for a result if it is awaitable.

    Cancelling the call cancels what it waits for.
    """
    if not inspect.isawaitable(result):
        return result
    loop, call = _CALL.get()
    awaited = _on_loop(loop, lambda: result, getattr(result, "__name__", "a hook"))
    call.add_done_callback(lambda _: awaited.cancel())
    return awaited.result()


def _on_loop(loop: asyncio.AbstractEventLoop, begin: Callable[[], Awaitable[Any]], name: str) -> Future[Any]:
    async def without_exit() -> Any:
        try:
            return await begin()
        except SystemExit as error:
            # asyncio would let it end the loop that all other searches need.
            raise BranchwiseError(f"{name}() tried to exit the process") from error

    coroutine = without_exit()
    try:
        return asyncio.run_coroutine_threadsafe(coroutine, loop)
    except RuntimeError:
        coroutine.close()
        raise


def number(value: Any, what: str) -> float:
    """A result that must be a number."""
    if not hasattr(value, "__float__"):
        raise InputError(f"{what} must be a number, not {value!r:.80}")
    return float(value)


# What a checker may give: a verdict, a score, or several of those by name.
Grade = bool | float | Mapping[str, float]
# Whether a path is right, and its scores.
Verdict = tuple[bool, dict[str, float]]


def verdict(grade: Any, source: str = "grade()") -> Verdict:
    """A checker's result. Unless it says otherwise under `solved`, a score of exactly 1 counts as solved."""
    if _is_truth(grade):
        return bool(grade), {}
    if not isinstance(grade, Mapping) and not hasattr(grade, "__float__"):
        raise InputError(f"{source} must return True or False, a number, or a dict of numbers, not {grade!r:.80}")
    named = grade if isinstance(grade, Mapping) else {"score": grade}
    scores = {str(name): number(value, f"`{name}` from {source}") for name, value in named.items()}
    for name, value in scores.items():
        if not math.isfinite(value):
            raise InputError(f"`{name}` from {source} is {value}, and scores must be finite")
    solved = scores.pop("solved", None)
    if solved is None and "score" not in scores:
        raise InputError(f"the dict from {source} needs `score` or `solved`, and has {', '.join(scores) or 'nothing'}")
    return scores["score"] == 1 if solved is None else bool(solved), scores


def as_checker(check: Callable[[str, dict[str, Any]], Any], name: str) -> Callable[[str, str], Future[Verdict]]:
    """A checker of replies as the native module calls it: with a row as JSON, and for a future."""
    finish = functools.partial(verdict, source=name)
    return lambda reply, row: call_soon(hook_loop(), check, (reply, json.loads(row)), finish)


def _is_truth(value: Any) -> bool:
    """NumPy and torch have truth values of their own."""
    return isinstance(value, bool) or str(getattr(value, "dtype", "")).endswith("bool")
