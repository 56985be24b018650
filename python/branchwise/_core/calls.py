"""Calls a user's function, plain or async, without waiting for it."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import functools
import inspect
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError, Future, InvalidStateError
from typing import Any

from .._errors import BranchwiseError, InputError
from . import threads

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


def verdict(solved: Any) -> bool:
    """The result of a `grade`."""
    if solved not in (True, False):
        raise InputError(f"grade() must return True or False, not {solved!r:.80}")
    return bool(solved)
