"""Which files a task's own Python code opens. They are part of a run's fingerprint."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import os
import site
import sys
from collections.abc import Iterator
from typing import Any

from .. import _native

_WATCHERS: contextvars.ContextVar[tuple[FilesOpened, ...]] = contextvars.ContextVar("watchers", default=())
# Sources are found by following imports.
_CODE = (".py", ".pyc", ".so")
# Where libraries keep their own state. The rest of ~/.cache may hold a task's data.
_LIBRARIES_OWN = (
    *(f"~/.cache/{name}" for name in ("branchwise", "huggingface", "matplotlib", "torch")),
    *("~/.config", "~/.local/lib", "~/.netrc"),
)


class FilesOpened:
    """The data files that were opened while it watched. One that was also written is no input."""

    def __init__(self) -> None:
        self._read: set[str] = set()
        self._written: set[str] = set()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Watches this block, and the hooks that are started in it."""
        _start_listening()
        token = _WATCHERS.set((*_WATCHERS.get(), self))
        try:
            yield
        finally:
            _WATCHERS.reset(token)

    def inputs(self) -> list[str]:
        return sorted(filter(os.path.isfile, self._read - self._written))

    def digests(self) -> dict[str, str | None]:
        """The digest of each input, and `None` for each file that was written and is still there."""
        written = dict.fromkeys(filter(os.path.isfile, list(self._written)))
        return written | {path: digest_of(path) for path in self.inputs()}


def digest_of(path: str) -> str:
    about = os.stat(path)
    return _digest_at(path, about.st_size, about.st_ctime_ns)


@functools.lru_cache(4096)
def _digest_at(path: str, size: int, changed: int) -> str:
    return _native.digest_of_file(path)


@functools.cache
def _start_listening() -> None:
    """An audit hook cannot be removed, so there is one for the process."""
    libraries = [os.path.dirname(os.__file__), os.path.dirname(os.path.dirname(__file__)), *site.getsitepackages()]
    own_state = [os.path.expanduser(folder) for folder in _LIBRARIES_OWN]
    system = ["/dev", "/etc", "/proc", "/sys", "/usr/lib", "/usr/share/zoneinfo"]
    elsewhere = tuple(os.path.join(folder, "") for folder in libraries + own_state + system)

    def listen(event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or not _WATCHERS.get() or not isinstance(arguments[0], str | bytes | os.PathLike):
            return
        path, flags = os.path.abspath(os.fsdecode(arguments[0])), arguments[2]
        if path.endswith(_CODE) or "__pycache__" in path or os.path.join(path, "").startswith(elsewhere):
            return
        for watcher in _WATCHERS.get():
            (watcher._written if flags & (os.O_WRONLY | os.O_RDWR) else watcher._read).add(path)

    sys.addaudithook(listen)
