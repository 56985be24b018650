"""`branchwise ray`."""

from __future__ import annotations

import contextlib
import importlib
import sys
from collections.abc import Callable
from typing import Any

from .._errors import BranchwiseError
from .bench import bench, name, table
from .cluster import use_tokens, without_telemetry
from .run import run


def _run(experiment: str, out: str | None, set: list[str], cluster: dict[str, Any]) -> int:
    # Ray prints its notices to stdout, which is for results.
    with contextlib.redirect_stdout(sys.stderr):
        done, closing = run(experiment, "{}", set, out, progress=None, **cluster)
    print(closing)
    print(f"The run is in {done.folder}", file=sys.stderr)
    errors = [row["error"] for row in done.rows if row.get("error")]
    if errors:
        raise BranchwiseError(f"{len(errors)} of {len(done.rows)} searches failed. The first: {errors[0]}")
    return 0


def _bench(arguments: list[str], out: str, cluster: dict[str, Any]) -> int:
    with contextlib.redirect_stdout(sys.stderr):
        report = bench(arguments, out, **cluster)
    print(table(report))
    print(f"The figures are in {out}", file=sys.stderr)
    for device in report["failed"]:
        print(f"error: {name(device)} gave no result: {device['error']}", file=sys.stderr)
    return 2 if report["failed"] else 0


def _start(arguments: list[str]) -> int:
    try:
        use_tokens(creates_one="--head" in arguments)
        with without_telemetry():
            importlib.import_module("ray.scripts.scripts").cli(["start", *arguments], prog_name="branchwise ray")
    except SystemExit as stop:
        return 2 if stop.code else 0
    except (OSError, RuntimeError, ValueError) as error:
        raise BranchwiseError(f"cannot start Ray: {error}") from None
    return 0


COMMANDS: dict[str, Callable[..., int]] = {"ray run": _run, "ray bench": _bench, "ray start": _start}
