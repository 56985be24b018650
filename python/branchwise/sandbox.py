"""Running a model's code with the confinement and the limits that agents' commands have."""

from __future__ import annotations

import asyncio
import functools
import os
import shlex
from collections.abc import Generator, Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from . import _native
from ._core.defaults import LIMITS
from ._core.futures import begin, to_json, wait_for
from ._errors import InputError

__all__ = ["Execution", "run"]


class Execution:
    """A command. Awaiting it gives itself once it has ended, and reading any of its attributes waits for that."""

    def __init__(self, future: Future[tuple[str, int | None, str | None]]) -> None:
        self._future = future

    def __await__(self) -> Generator[Any, None, Execution]:
        yield from asyncio.wrap_future(self._future).__await__()
        return self

    @functools.cached_property
    def _ending(self) -> tuple[str, int | None, str | None]:
        return wait_for(self._future)

    @property
    def output(self) -> str:
        """What it printed, on both streams."""
        return self._ending[0]

    @property
    def status(self) -> int | None:
        """Its exit status. A signal gives 128 and its number, and a limit `None`."""
        return self._ending[1]

    @property
    def limit(self) -> str | None:
        """The limit at which it was ended, if it was: "time", "memory", "processes", "output" or "files"."""
        return self._ending[2]

    @property
    def ok(self) -> bool:
        """Whether it exited with 0."""
        return self.status == 0

    def __repr__(self) -> str:
        if not self._future.done() or self._future.cancelled() or self._future.exception():
            return "Execution(...)"
        return f"Execution(status={self.status}, limit={self.limit!r}, output={self.output!r:.200})"


def run(
    command: str | Sequence[str],
    files: Mapping[str, str | bytes] | None = None,
    *,
    timeout: float = LIMITS["timeout"],
    memory_mib: int = LIMITS["memory_mib"],
    read: Iterable[str | os.PathLike[str]] = (),
    unconfined: bool = False,
) -> Execution:
    """Run a command in a new folder, with no network, and with this Python and its packages on its path.

    It blocks until the command has ended. In a coroutine, await it instead. One command runs on each core, and the
    time that one waits for its turn does not count.

    Args:
        command: A line for the shell, or a program and its arguments.
        files: What the folder holds, by name.
        timeout: The seconds after which it is ended.
        memory_mib: The memory that all its processes may use.
        read: Further files and folders that it may read.
        unconfined: Keep only the limits, where the kernel cannot confine.
    """
    if not isinstance(files, Mapping | None) or not all(
        isinstance(text, str | bytes) for text in (files or {}).values()
    ):
        raise InputError('files: expected their contents by name, as in {"main.py": "print(1)"}')
    line = command if isinstance(command, str) else shlex.join(map(os.fspath, command))
    contents = {
        name: text.encode(errors="replace") if isinstance(text, str) else text for name, text in (files or {}).items()
    }
    limits = to_json({"timeout": timeout, "memory_mib": memory_mib})
    paths = [os.path.abspath(path) for path in ([read] if isinstance(read, str | os.PathLike) else read)]
    future = begin(_native.run_confined, line, contents, limits, paths, unconfined)
    if asyncio._get_running_loop() is None:
        wait_for(future)
    return Execution(future)
