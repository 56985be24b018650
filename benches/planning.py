"""What a `learn` with the local view has taught, beside its controls, on a folder of PDDL problems.

    pip install up-fast-downward
    python benches/planning.py runs/blocksworld-learn domain.pddl PROBLEMS --depth 80 --out runs/controls

Every side but Fast Downward is greedy, with cycles dropped. The seconds are those of the whole folder, with the loading
of the model, and every side has all the cores. Plans are measured against `--best-known`, or else against the shortest
that any side found. The same command goes on where it was stopped.
"""

import argparse
import importlib.resources
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import branchwise as bw
import linear_policy
from harness import CORES

# For each problem that was solved, the length of its plan.
Lengths = dict[str, int]

GREEDY = {"algorithm": "greedy", "drop_cycles": True}
LINEAR = {
    "algorithm": "beam",
    "width": 1,
    "merge": False,
    "iterations": 100_000,
    "policy": "uniform",
    "function": "linear_policy:rate",
    "reward": {"progress": 0, "goal": 0},
}


def search(options: argparse.Namespace, arm: dict[str, Any], model: dict[str, Any] | None) -> Lengths:
    task = {"kind": "pddl", "view": "local", "shots": 0, "domain": options.domain, "problems": options.problems}
    experiment = {"task": task, "arm": [arm | {"depth": options.depth}], "trees": "none"}
    with tempfile.TemporaryDirectory() as folder:
        run = bw.run(experiment | ({"model": model} if model else {}), out=folder)
        if errors := [row["error"] for row in run.rows if row.get("error")]:
            raise RuntimeError(errors[0])
        return {row["problem"]: len(row["plan"]) for row in run.rows if row["solved"]}


def fast_downward(options: argparse.Namespace) -> Lengths:
    """LAMA's first plan for each problem, which our validator must accept."""
    program = importlib.resources.files("up_fast_downward") / "downward" / "fast-downward.py"
    domain = options.domain.resolve()

    def length_of(problem: Path) -> int | None:
        settings = ["--alias", "lama-first", "--overall-time-limit", f"{options.seconds}s"]
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, str(program), *settings, str(domain), str(problem.resolve())]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            # Its exit codes from 30 on are errors. Those below say that it ran out of time or memory, or found no plan.
            if 30 <= done.returncode < 128:
                raise RuntimeError(f"Fast Downward failed on {problem}:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
            if done.returncode:
                return None
            verdict = bw.pddl.validate(domain, problem, Path(folder, "sas_plan").read_text())
        if verdict.cost is None:
            raise RuntimeError(f"Fast Downward's plan for {problem} is invalid: {verdict.reason}")
        return int(verdict.cost)

    problems = sorted(options.problems.glob("*.pddl"))
    with ThreadPoolExecutor(CORES) as pool:
        lengths = pool.map(length_of, problems)
        return {problem.stem: length for problem, length in zip(problems, lengths, strict=True) if length is not None}


def sides(options: argparse.Namespace) -> dict[str, Callable[[], Lengths]]:
    used = bw.load_run(options.learned).info["models"]["model"]
    model = {key: used[key] for key in ("name", "dtype")}
    with bw.Engine(**model, kv_cache="32MiB") as engine:
        linear_policy.fit(options.learned, engine)
    return {
        "uniform": partial(search, options, GREEDY | {"policy": "uniform"}, None),
        "untrained": partial(search, options, GREEDY, model),
        "first round": partial(search, options, GREEDY, model | {"adapter": options.learned / "rounds/1/adapter"}),
        "last round": partial(search, options, GREEDY, model | {"adapter": options.learned / "adapter"}),
        "linear": partial(search, options, LINEAR, None),
        "Fast Downward": partial(fast_downward, options),
    }


def best_lengths(options: argparse.Namespace, results: dict[str, Any]) -> Lengths:
    if options.best_known:
        known = {Path(path): length for path, length in json.loads(options.best_known.read_text()).items()}
        return {path.stem: known[path] for path in known if options.problems.resolve().match(str(path.parent))}
    found = [pair for result in results.values() for pair in result["lengths"].items()]
    return dict(sorted(found, key=lambda pair: -pair[1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("learned", type=Path, help="the folder of `branchwise learn`")
    parser.add_argument("domain", type=Path)
    parser.add_argument("problems", type=Path)
    parser.add_argument("--depth", type=int, required=True)
    parser.add_argument("--out", type=Path, required=True, help="a folder for each side's result")
    parser.add_argument("--best-known", type=Path, help="JSON with a length for the end of each problem's path")
    parser.add_argument("--seconds", type=int, default=60, help="Fast Downward's limit for a problem")
    parser.add_argument("--without", nargs="*", default=[], metavar="SIDE")
    options = parser.parse_args()

    options.out.mkdir(parents=True, exist_ok=True)
    results = {}
    for name, solve in sides(options).items():
        if name in options.without:
            continue
        file = options.out / f"{name}.json"
        if not file.exists():
            started = time.perf_counter()
            file.write_text(json.dumps({"lengths": solve(), "seconds": time.perf_counter() - started}))
        results[name] = json.loads(file.read_text())

    best = best_lengths(options, results)
    count = len(list(options.problems.glob("*.pddl")))
    print(f"| | solved of {count} | length over the best | seconds |\n|---|---|---|---|")
    for name, result in results.items():
        ratios = [length / best[problem] for problem, length in result["lengths"].items() if length]
        ratio = f"{statistics.geometric_mean(ratios):.2f}" if ratios else ""
        print(f"| {name} | {len(result['lengths'])} | {ratio} | {result['seconds']:.1f} |")


if __name__ == "__main__":
    main()
