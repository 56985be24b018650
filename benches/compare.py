"""Branchwise beside its peers, on the CPU with SmolLM2-135M. `make bench BENCH="engines search"` runs some parts."""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import blocks
import branchwise as bw
import engines
import features
from engine_sides import WORKLOADS
from harness import BRANCHWISE, HERE, ROOT, Row, bench, call, in_turns, print_rows, script


class Run(NamedTuple):
    folder: Path
    seconds: float
    tokens_computed: int
    tokens_requested: int
    rows: dict[str, Any]
    peak_bytes: int

    def rate(self) -> dict[str, float]:
        return {"rate": self.tokens_computed / self.seconds}


class Comparison:
    def __init__(self, scratch: Path, rounds: int) -> None:
        self.scratch, self.rounds, self._numbers = scratch, rounds, itertools.count()

    def path(self) -> Path:
        return self.scratch / str(next(self._numbers))

    def run(self, settings: dict[str, Any], file: Path | None = None, **variables: str) -> Run:
        """Runs an experiment: the file, or else `mcts` with the model as policy, with these settings changed."""
        if file is None:
            file = self.path()
            file.write_text('[model]\nname = "smollm2-135m"\ndevice = "cpu"\n[task]\nkind = "pddl"\n[[arm]]\ndepth = 4')
        folder, changes = self.path(), [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
        command = [*BRANCHWISE, "run", file, "--out", folder, *changes]
        process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, env=os.environ | variables)
        _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            raise RuntimeError(f"{command} failed")
        summary = json.loads((folder / "summary.json").read_text())
        rows = {row["problem"]: row for row in map(json.loads, (folder / "results.jsonl").read_text().splitlines())}
        tokens = (summary["engine"][key] for key in ("tokens_computed", "tokens_requested"))
        return Run(folder, summary["seconds"], next(tokens), next(tokens), rows, usage.ru_maxrss * 1024)

    def problems(self, count: int) -> dict[str, Any]:
        return {"task.problems": str(blocks.write_puzzles(count, self.path()))}

    def engines(self) -> Iterator[Row]:
        return engines.compare(self.rounds)

    def large(self) -> Iterator[Row]:
        for row in engines.compare(self.rounds, engines.LARGE_MODEL, WORKLOADS, ["int8"]):
            yield row._replace(work=f"{engines.LARGE_MODEL}, {row.work}")

    def features(self) -> Iterator[Row]:
        return features.compare()

    def trees(self) -> Iterator[Row]:
        def siblings() -> dict[str, float]:
            results = bench("siblings", "--device", "cpu", "--repeats", 1)
            return {
                "ceiling": results["ceiling_flops_per_second"] / 1e9,
                "flops": results["workloads"]["siblings"]["flops_per_second"] / 1e9,
            }

        problems = self.problems(32)
        sides = in_turns(
            self.rounds,
            ours=siblings,
            policy=lambda: self.run(problems | {"arm.iterations": 1}).rate(),
            transformers=lambda: script(
                "peer_engines.py", "transformers", "HuggingFaceTB/SmolLM2-135M", "cpu", "prefill"
            ),
        )
        yield Row("siblings", sides["ours"]["flops"], "the ceiling", sides["ours"]["ceiling"], "GFLOP/s")
        prefill = sides["transformers"]["prefill"]
        yield Row("32 trees, model as policy", sides["policy"]["rate"], "transformers' prefill", prefill, "tokens/s")

    def drafting(self) -> Iterator[Row]:
        def rates(*flags: str) -> dict[str, float]:
            results = bench("world-model", "--device", "cpu", "--repeats", 1, *flags)
            figures = {"world-model": results["workloads"]["world-model"]["tokens_per_second"]}
            with bw.Engine(engines.SMALL_MODEL, device="cpu", drafting=not flags) as engine:
                for count in (1, 8):
                    start = time.perf_counter()
                    engine.generate("A story:", n=count, max_tokens=192, temperature=0.8, seed=0, ignore_eos=True)
                    figures[f"{count} sampled"] = 192 * count / (time.perf_counter() - start)
            return figures

        sides = in_turns(self.rounds, on=rates, off=lambda: rates("--no-drafting"))
        for work, rate in sides["on"].items():
            yield Row(work, rate, "ourselves without drafting", sides["off"][work], "tokens/s")

    def search(self) -> Iterator[Row]:
        iterations, plans = 2000, set()

        def rate(result: dict[str, Any]) -> dict[str, float]:
            plans.add(tuple(result["plan"]))
            return {"rate": iterations / result["seconds"]}

        sides = in_turns(
            5 * self.rounds,  # Our side takes about 10 ms, so one hiccup moves it far.
            ours=lambda: rate(json.loads(call(ROOT / "target/release/examples/free_search", iterations))),
            theirs=lambda: rate(script("peer_reasoners.py", "free", iterations)),
        )
        if len(plans) != 1:
            raise RuntimeError(f"the two searches disagree: {plans}")
        yield Row(
            "search with a free model", sides["ours"]["rate"], "llm-reasoners", sides["theirs"]["rate"], "iterations/s"
        )

    def rap(self) -> Iterator[Row]:
        problems, runs = self.problems(3), list[Run]()

        def long_prompts() -> dict[str, float]:
            runs.append(self.run(problems, HERE / "rap/experiment.toml"))
            return {"seconds": runs[-1].seconds}

        def defaults() -> dict[str, float]:
            run = self.run(problems | {"arm.world_model": "model"})
            if not all(row["solved"] for row in run.rows.values()):
                raise RuntimeError("our defaults left a problem without a valid plan")
            return {"seconds": run.seconds}

        ours = in_turns(self.rounds, rap=long_prompts, defaults=defaults)
        theirs = script("peer_reasoners.py", "rap", runs[0].folder, HERE / "rap/phrasing.toml")
        trees = map(json.loads, (runs[0].folder / "trees.jsonl").read_text().splitlines())
        nodes = {tree["problem"]: len(tree["nodes"]) for tree in trees}
        plans = {name: row["plan"] for name, row in runs[0].rows.items()}
        if (plans, nodes) != (theirs["plans"], theirs["nodes"]):
            raise RuntimeError(f"the two searches disagree: {plans} and {nodes} against {theirs}")
        solved = f"{sum(row['solved'] for row in runs[0].rows.values())} solved"
        yield Row(f"`rap`, three problems ({solved})", ours["rap"]["seconds"], "llm-reasoners", theirs["seconds"], "s")
        yield Row("our defaults (3 solved)", ours["defaults"]["seconds"], "the same peer run", theirs["seconds"], "s")

    def techniques(self) -> Iterator[Row]:
        problems, file = self.problems(3), HERE / "rap/experiment.toml"
        full = self.run(problems, file)
        variants: list[tuple[str, dict[str, Any], dict[str, str]]] = [
            ("drafting", {"model.drafting": False}, {}),
            ("the CPU kernels", {}, {"BRANCHWISE_KERNEL": "libtorch"}),
            ("several trees at once", {"concurrency": 1}, {}),
        ]
        for name, settings, variables in variants:
            seconds = self.run(problems | settings, file, **variables).seconds
            yield Row("`rap`, three problems", full.seconds, f"ourselves without {name}", seconds, "s")
        yield Row("tokens requested", float(full.tokens_requested), "computed", float(full.tokens_computed), "tokens")

    def python(self) -> Iterator[Row]:
        problems, search = self.problems(32), {"arm.iterations": 2}
        prompts = self.run(problems | {"task.limit": 1, "arm.iterations": 1}).folder
        task = {
            "task.kind": "python",
            "task.entry": "python_problem:problems",
            "task.options.count": 32,
            "task.options.run": str(prompts),
            "task.options.phrasing": str(ROOT / "crates/benchmarks/assets/pddl/blocksworld.toml"),
        }
        sides = in_turns(
            self.rounds,
            python=lambda: self.run(task | search, PYTHONPATH=str(HERE)).rate(),
            rust=lambda: self.run(problems | search).rate(),
        )
        yield Row("32 trees in Python", sides["python"]["rate"], "the same in Rust", sides["rust"]["rate"], "tokens/s")

    def scaling(self) -> Iterator[Row]:
        settings = {"task.generate.blocks": 6, "arm.iterations": 2, "model.kv_cache": "512MiB"}
        few, many = (self.run(settings | {"task.generate.count": count}) for count in (10, 100))
        yield Row("100 problems", many.seconds, "ten times 10 problems", 10 * few.seconds, "s")
        model = json.loads((many.folder / "run.json").read_text())["models"]["model"]
        planned = model["weight_bytes"] + model["cache_bytes"]
        yield Row("their peak memory", many.peak_bytes / 2**20, "weights and KV budget", planned / 2**20, "MiB")


def main() -> None:
    parts = ["engines", "large", "features", "trees", "drafting", "search", "python", "scaling", "techniques", "rap"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)} (default: all)")
    parser.add_argument("--rounds", type=int, default=3, help="the runs of each side that a median is taken from")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()}")
    rows: list[Row] = []
    try:
        with tempfile.TemporaryDirectory() as scratch:
            comparison = Comparison(Path(scratch), arguments.rounds)
            for part in arguments.parts or parts:
                print(f"measuring {part}", file=sys.stderr, flush=True)
                for row in getattr(comparison, part)():
                    print(f"  {row.work}, against {row.against}: {row.ratio:.2f}", file=sys.stderr, flush=True)
                    rows.append(row)
    finally:
        print_rows(rows)


if __name__ == "__main__":
    main()
