"""The actor that searches on one device."""

from __future__ import annotations

import json
import os
import queue
import tempfile
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from .. import _native
from .._core.futures import wait
from .._errors import InputError

_SAMPLE_SECONDS = 1.0


@dataclass(frozen=True)
class Parcel:
    """An experiment and the files that it reads, by their absolute paths on the driver."""

    path: str | None
    table: str
    overrides: list[str]
    folder: str
    files: dict[str, bytes]

    @staticmethod
    def pack(path: str | None, table: str, overrides: list[str]) -> Parcel:
        try:
            files = {os.path.abspath(file): Path(file).read_bytes() for file in _native.inputs(path, table, overrides)}
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
        # Only a relative path leads to the copy, and is the same for all workers.
        relative = os.path.relpath(path) if path is not None and os.path.isabs(path) else path
        return Parcel(relative, table, overrides, os.getcwd(), files)

    def unpack(self, root: str) -> None:
        """Copy the driver's layout under `root`, and move to the copy of its working folder."""
        for name, contents in self.files.items():
            copy = Path(root + name)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(contents)
        os.makedirs(root + self.folder, exist_ok=True)
        os.chdir(root + self.folder)


class Searcher:
    """Loads the models once, and then runs the searches that it is handed."""

    def __init__(self) -> None:
        self._root = tempfile.TemporaryDirectory(prefix="branchwise-")
        self._ended: queue.SimpleQueue[Future[tuple[int, str]]] = queue.SimpleQueue()
        self._unreported = 0
        self._sampled = time.monotonic()

    def load(self, parcel: Parcel, date: str) -> str:
        """Returns the text of `run.json`."""
        parcel.unpack(self._root.name)
        experiment = _native.Experiment(parcel.path, parcel.table, parcel.overrides)
        self._worker = wait(_native.Worker.load, experiment, date)
        info: str = self._worker.info()
        # Its threads only wait. Its queue starts the next search without a word from the driver.
        self._pool = ThreadPoolExecutor(json.loads(info)["concurrency"])
        return info

    def exchange(self, indices: list[int]) -> tuple[dict[int, str], str | None]:
        """Take more searches, and wait briefly for one to end. Returns all that have, and at times the counts."""
        for index in indices:
            self._pool.submit(self._solve, index).add_done_callback(self._ended.put)
        ended: dict[int, str] = {}
        try:
            while True:
                index, text = self._ended.get(block=not ended, timeout=_SAMPLE_SECONDS).result()
                ended[index] = text
        except queue.Empty:
            self._unreported += len(indices) - len(ended)
        if self._unreported and time.monotonic() < self._sampled + _SAMPLE_SECONDS:
            return ended, None
        self._sampled = time.monotonic()
        return ended, self._worker.progress()

    def close(self) -> None:
        self._root.cleanup()

    def _solve(self, index: int) -> tuple[int, str]:
        return index, wait(self._worker.solve, index)
