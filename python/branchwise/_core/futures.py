"""Waiting for the native module's work, and the event loop on which async hooks run.

Ctrl-C can raise between any two calls. So work is never started in one place and waited for in another: its future
exists first, and whatever starts it runs inside the `try` that cancels that.
"""

from __future__ import annotations

import asyncio
import atexit
import contextlib
import json
import os
import queue
import threading
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import Future, InvalidStateError
from typing import Any, TypeVar

from .. import _native
from .._errors import BranchwiseError, InputError

# A signal that comes just before a thread blocks does not wake it, so a wait looks up this often.
_WAKE_SECONDS = 0.1

_T = TypeVar("_T")

_lock = threading.Lock()
_loop: asyncio.AbstractEventLoop | None = None
_owner: int | None = None

atexit.register(_native.shut_down)


def _check_process() -> None:
    global _owner
    if _owner not in (None, os.getpid()):
        raise BranchwiseError("Branchwise's threads do not survive a fork: start processes with the 'spawn' method")
    _owner = os.getpid()


def wait(start: Callable[..., None], *arguments: object) -> Any:
    """Call `start(future, *arguments)`, and block until that future has a result. Ctrl-C cancels the work."""
    return wait_all([(start, arguments)])[0]


def wait_all(jobs: Sequence[tuple[Callable[..., None], Sequence[object]]]) -> list[Any]:
    """Like `wait`, but start all before waiting for any. If one fails, the others are cancelled."""
    _check_process()
    futures: list[Future[Any]] = [Future() for _ in jobs]
    # `Future.result` waits in Python code, which Ctrl-C can leave with a lock held that the worker needs.
    ended: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
    try:
        for future, (start, arguments) in zip(futures, jobs, strict=True):
            future.add_done_callback(ended.put)
            start(future, *arguments)
        for _ in futures:
            _next_of(ended).result()
        return [future.result() for future in futures]
    finally:
        for future in futures:
            future.cancel()


def begin(start: Callable[..., None], *arguments: object) -> Future[Any]:
    """Start work that ends by itself, for a caller who does not yet know how it will be waited for."""
    _check_process()
    future: Future[Any] = Future()
    start(future, *arguments)
    return future


def wait_for(future: Future[_T]) -> _T:
    """Block until work that has begun has a result. Ctrl-C cancels it."""
    ended: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
    try:
        future.add_done_callback(ended.put)
        _next_of(ended)
        return future.result()
    finally:
        future.cancel()


def _next_of(ended: queue.SimpleQueue[Future[Any]]) -> Future[Any]:
    while True:
        with contextlib.suppress(queue.Empty):
            return ended.get(timeout=_WAKE_SECONDS)


async def wait_async(start: Callable[..., None], *arguments: object) -> Any:
    """Like `wait`, in a coroutine. Cancelling that cancels the work."""
    return (await settled(start, *arguments)).result()


async def settled(start: Callable[..., None], *arguments: object) -> Future[Any]:
    """Like `wait_async`, but gives the future: a hook's exception might be one that asyncio acts on."""
    _check_process()
    loop, done = asyncio.get_running_loop(), asyncio.Event()
    future: Future[Any] = Future()
    future.add_done_callback(lambda _: future.cancelled() or loop.is_closed() or loop.call_soon_threadsafe(done.set))
    try:
        start(future, *arguments)
        await done.wait()
        return future
    finally:
        future.cancel()


def on_hook_loop(future: Future[Any], work: Callable[[], Coroutine[Any, Any, Any]]) -> None:
    """Complete a future with a coroutine's outcome, as a native function does. Cancelling it cancels the coroutine."""
    loop = hook_loop()

    def begin() -> None:
        if not future.cancelled():
            task = loop.create_task(work())
            task.add_done_callback(pass_on)
            future.add_done_callback(lambda _: loop.call_soon_threadsafe(task.cancel))

    def pass_on(task: asyncio.Task[Any]) -> None:
        with contextlib.suppress(InvalidStateError):
            if task.cancelled():
                future.cancel()
            elif (error := task.exception()) is not None:
                future.set_exception(error)
            else:
                future.set_result(task.result())

    loop.call_soon_threadsafe(begin)


def hook_loop() -> asyncio.AbstractEventLoop:
    """Our own loop, on its own thread, so that blocking calls also work where a loop is already running."""
    global _loop
    _check_process()
    with _lock:
        if _loop is None:
            loop = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="branchwise-hooks", daemon=True).start()
            # Only now, or Ctrl-C could leave us with a loop that never runs.
            _loop = loop
        return _loop


def refuse_in_hook(what: str, instead: str) -> None:
    """Fail if a blocking call would wait for the very loop that it blocks."""
    if _loop is not None and asyncio._get_running_loop() is _loop:
        raise BranchwiseError(f"{what} would block forever inside an async hook: {instead}")


def to_json(value: object) -> str:
    """Settings as the native module takes them."""

    def plain(item: Any) -> object:
        if isinstance(item, os.PathLike):
            return os.fspath(item)
        if isinstance(item, Mapping):
            return dict(item)
        if isinstance(item, range):
            return list(item)
        if hasattr(item, "tolist"):
            return item.tolist()
        raise TypeError(f"{item!r} cannot be a setting")

    try:
        return json.dumps(value, default=plain, allow_nan=False, ensure_ascii=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"bad setting: {error}") from None
