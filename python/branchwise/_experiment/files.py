"""Writing files and folders that a kill leaves either whole or as they were."""

from __future__ import annotations

import contextlib
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from .. import _native
from .._errors import InputError


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a path at which to write a file or a folder, which then takes the place of `path`.

    Writers of one path take turns, and each removes what a killed one has left.
    """
    new = path.with_name(f".{path.name}.new")
    while (turn := _native.Turn.try_at(path)) is None:
        time.sleep(0.02)
    try:
        _remove(new)
        yield new
        for file in filter(Path.is_file, [new, *new.glob("**/*")]):
            with file.open("rb") as opened:
                os.fsync(opened.fileno())
        if new.is_dir():
            _remove(path)
        os.replace(new, path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        _remove(new)
        turn.close()


def remove_leftovers(folder: Path) -> None:
    """Removes what a killed `replacing` left in a folder that no other process is writing."""
    for path in folder.glob(".*.new"):
        _remove(path)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
