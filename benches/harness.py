"""Runs one side of a comparison in a process of its own, so that its caches are cold."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
BRANCHWISE = (sys.executable, "-m", "branchwise")
CORES = len(os.sched_getaffinity(0))


class Row(NamedTuple):
    work: str
    ours: float
    against: str
    theirs: float
    unit: str

    @property
    def ratio(self) -> float:
        """Above one is in our favour."""
        return self.theirs / self.ours if self.unit in ("s", "MiB") else self.ours / self.theirs


def read_toml(file: Path) -> dict[str, Any]:
    return dict(tomllib.loads(file.read_text()))


def call(*command: object, **variables: str) -> str:
    arguments = list(map(str, command))
    done = subprocess.run(arguments, capture_output=True, text=True, env=os.environ | variables)
    if done.returncode != 0:
        raise RuntimeError(f"{' '.join(arguments)} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout


def last_object(output: str) -> Any:
    return json.loads(next(line for line in reversed(output.splitlines()) if line.startswith("{")))


def script(name: str, *arguments: object) -> Any:
    """The JSON object that a script beside this one prints last."""
    return last_object(call(sys.executable, HERE / name, *arguments))


def bench(*arguments: object, **variables: str) -> dict[str, Any]:
    """The report of `branchwise bench`, with its workloads by name."""
    with tempfile.TemporaryDirectory() as folder:
        call(*BRANCHWISE, "bench", *arguments, "--out", f"{folder}/bench.json", **variables)
        report: dict[str, Any] = json.loads(Path(folder, "bench.json").read_text())
    return report | {"workloads": {each["workload"]: each for each in report["workloads"]}}


@contextmanager
def served(model: object, *flags: str) -> Iterator[tuple[str, int]]:
    """A new server's address and process id."""
    command = [*BRANCHWISE, "serve", "--model", str(model), "--served-name", "m", "--port", "0", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout is not None
            yield process.stdout.readline().strip(), process.pid
        finally:
            process.terminate()


def in_turns(rounds: int, **sides: Callable[[], Mapping[str, float]]) -> dict[str, dict[str, float]]:
    """The median of each figure of each side. The sides take turns, so a noisy spell hits them alike."""
    results = [{side: measure() for side, measure in sides.items()} for _ in range(rounds)]
    return {
        side: {figure: statistics.median(result[side][figure] for result in results) for figure in figures}
        for side, figures in results[0].items()
    }


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    def cell(value: object) -> str:
        return (
            f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}" if isinstance(value, float) else str(value)
        )

    return "\n".join(f"| {' | '.join(map(cell, row))} |" for row in [header, ["---"] * len(header), *rows])


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print(table(header, rows))


def print_rows(rows: Sequence[Row]) -> None:
    print_table(["work", "ours", "against", "theirs", "unit", "ratio"], [[*row, row.ratio] for row in rows])
