"""Checks and measures one device within 8 minutes: `python gpu-kit/gpu_host.py`.

It runs from the folder that `make gpu-kit` builds, on any Python that has torch 2.11.0 and numpy, and needs no network.
transformers, vLLM and SGLang are timed too where they are installed. It exits with status 1 if any part failed.
Under `tools/with-card`, the checks have numbers and the timed parts are hollow, so their times mean nothing.
"""

import argparse
import dataclasses
import importlib.util
import json
import os
import signal
import sys
import tempfile
import textwrap
import time
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness import BRANCHWISE, HERE, table
from parts import Figures, Outcome, Part, run_all

# Leaves time to stop the last part and to clean up.
LIMIT_SECONDS = 465
PEERS = ["transformers", "vllm", "sglang"]
# What a part needs beside torch and numpy. Without that it is skipped.
PACKAGES = {peer: [peer] for peer in PEERS} | {
    part: ["transformers", "peft"] for part in ("training-parity", "training")
}
ON_STAND_IN = "BRANCHWISE_STAND_IN" in os.environ
STAND_IN_SECONDS = 3600
# The shapes of the parts with these names, on a card and on a CPU.
OTHER_SHAPES = {"experts": ("qwen3-30b-a3b", "small-experts"), "recurrent": ("qwen3.5-9b", "small-recurrent")}
OTHER_WORKLOADS = ["prefill", "decode-1", "decode-32", "decode-128", "siblings"]
PEER_WORKLOADS = ["prefill", "decode-1", "decode-8", "decode-32", "decode-128"]
SHORT_WORKLOADS = [*PEER_WORKLOADS, "siblings", "deep-tree"]
LONG_WORKLOADS = ["forest", "traces-3000", "traces-4200", "beam", "world-model", "rap"]

# Through torch alone, so that the card is on record even if the wheel does not load.
DESCRIBE_HOST = """
import json, platform, sys, torch
print(json.dumps({"python": platform.python_version(), "torch": torch.__version__}))
if sys.argv[1] != "cpu":
    card = torch.cuda.get_device_properties(sys.argv[1])
    print(json.dumps({"card": card.name, "architecture": f"sm_{card.major}{card.minor}", "bytes": card.total_memory}))
"""


@dataclasses.dataclass(frozen=True)
class Plan:
    device: str
    # The name of a folder in shapes/.
    model: str
    scratch: Path
    out: Path

    def parts(self) -> list[Part]:
        """What matters most comes first, since a late part may be cut short."""
        return [
            Part("machine", [sys.executable, "-c", DESCRIBE_HOST, self.device], 10),
            self.parity("parity-bf16", ["bf16"], 35),
            self.bench("short", [*SHORT_WORKLOADS, "host"], repeats=3, seconds=40),
            self.bench("experts", OTHER_WORKLOADS, repeats=3, seconds=35),
            self.bench("recurrent", OTHER_WORKLOADS, repeats=3, seconds=30),
            self.blocksworld(30),
            self.checked("serve-parity", ["kit_serve.py", "parity", HERE / "checkpoints/llama3", self.device], 10),
            self.serve(20),
            self.checked(
                "training-parity", ["kit_training.py", "parity", HERE / "checkpoints/llama3", self.device], 15
            ),
            self.training(25),
            self.peer("transformers", 30),
            on_libtorch(self.bench("libtorch-short", SHORT_WORKLOADS, repeats=3, seconds=25)),
            self.bench("long", LONG_WORKLOADS, repeats=1, seconds=40),
            self.parity("parity-f16-f32", ["f16", "f32"], 50),
            on_libtorch(self.parity("libtorch-parity", ["bf16", "f16", "f32"], 20)),
            on_libtorch(self.bench("libtorch-long", LONG_WORKLOADS, repeats=1, seconds=40)),
            self.peer("vllm", 60),
            self.peer("sglang", 60),
        ]

    def parity(self, name: str, dtypes: list[str], seconds: float) -> Part:
        return self.checked(name, ["parity.py", HERE / "checkpoints", self.device, *dtypes], seconds)

    def checked(self, name: str, script: list[Any], seconds: float) -> Part:
        """A part whose script prints cases, each with its error or its fault."""

        def faults(cases: Figures) -> list[str]:
            found = [f"{case}: {result['fault']}" for case, result in cases.items() if "fault" in result]
            for kernels in sorted({result["kernels"] for result in cases.values() if "kernels" in result}):
                found += self.kernel_faults(name, kernels)
            return found

        return Part(name, [sys.executable, HERE / script[0], *script[1:]], seconds, faults=faults)

    def serve(self, seconds: float) -> Part:
        command = [sys.executable, HERE / "kit_serve.py", "rate", engine_model(self.model), self.device]
        return Part("serve", command, seconds, faults=lambda it: self.kernel_faults("serve", it["kernels"]))

    def training(self, seconds: float) -> Part:
        command = [sys.executable, HERE / "kit_training.py", "rate", HERE / "shapes" / self.model, self.device]
        return Part("training", command, seconds)

    def bench(self, name: str, workloads: list[str], repeats: int, seconds: float) -> Part:
        file = self.out / f"bench-{name}.json"
        model = OTHER_SHAPES[name][self.device == "cpu"] if name in OTHER_SHAPES else self.model
        options = ["--model", engine_model(model), "--random-weights", "--device", self.device, "--repeats", repeats]
        command = [*BRANCHWISE, "bench", *workloads, *options, "--out", file]
        return Part(
            name, command, seconds, file=file, faults=lambda it: self.kernel_faults(name, it["model"]["kernels"])
        )

    def blocksworld(self, seconds: float) -> Part:
        folder = self.scratch / "blocksworld"

        def faults(_: Figures) -> list[str]:
            model = json.loads((folder / "run.json").read_text())["models"]["model"]
            return self.kernel_faults("blocksworld", model["kernels"])

        settings = {"model.name": engine_model(self.model), "model.random_weights": True, "model.device": self.device}
        changes = [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
        command = [*BRANCHWISE, "run", "blocksworld", "--out", folder, *changes]
        return Part("blocksworld", command, seconds, file=folder / "summary.json", faults=faults)

    def peer(self, name: str, seconds: float) -> Part:
        shape = HERE / "shapes" / self.model
        return Part(
            name, [sys.executable, HERE / "peer_engines.py", name, shape, self.device, *PEER_WORKLOADS], seconds
        )

    def kernel_faults(self, part: str, kernels: str) -> list[str]:
        """The engine falls back to libtorch with only a warning, which must not pass for a run of the kernels."""
        wanted = "libtorch" if part.startswith("libtorch") else "triton"
        return [] if kernels == wanted or self.device == "cpu" else [f"it ran on {kernels}, not on {wanted}"]


def engine_model(shape: str) -> str:
    """A preset goes by its name, which brings its KV budget too."""
    return str(HERE / "shapes" / shape) if shape.startswith("small") else shape


def on_libtorch(part: Part) -> Part:
    return dataclasses.replace(part, variables={"BRANCHWISE_KERNEL": "libtorch"})


def on_stand_in(part: Part) -> Part:
    """The start-up check is slow there, so only the part with a single model makes it."""
    mode = "hollow"
    if "parity" in part.name:
        mode = "numbers" if part.name == "serve-parity" else "unchecked"
    return dataclasses.replace(part, variables=part.variables | {"BRANCHWISE_STAND_IN": mode})


def install(scratch: Path) -> None:
    """Unpacks the wheels for the commands to come, which needs no pip, and keeps their caches in `scratch`."""
    site = scratch / "site"
    for file in (HERE / "wheels").glob("*.whl"):
        with zipfile.ZipFile(file) as wheel:
            wheel.extractall(site)
    os.environ.pop("BRANCHWISE_KERNEL", None)
    os.environ.pop("BRANCHWISE_LOG", None)
    os.environ |= {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")])),
        "PYTHONUNBUFFERED": "1",
        "TRITON_CACHE_DIR": str(scratch / "triton"),
        "HF_HUB_OFFLINE": "1",
    }


def verdict(name: str, outcome: Outcome) -> str:
    details = [textwrap.indent(text, "    ") for text in outcome.faults + outcome.warnings]
    return "\n".join([f"{name}: {'FAILED' if outcome.faults else 'ok'} in {outcome.seconds:.0f} s", *details])


def parity_table(figures: Mapping[str, Figures]) -> str:
    rows = [
        [case, result.get("kernels", ""), f"{result['error']:.1e}", f"{result['tolerance']:.1e}"]
        for name, cases in figures.items()
        if "parity" in name
        for case, result in cases.items()
        if "error" in result
    ]
    return table(["parity", "kernels", "largest error", "allowed"], rows)


def speed_table(figures: Mapping[str, Figures]) -> str:
    def measured(*parts: str) -> Figures:
        return {each["workload"]: each for part in parts for each in figures.get(part, {}).get("workloads", [])}

    ours, libtorch = measured("short", "long"), measured("libtorch-short", "libtorch-long")
    columns = {
        "Branchwise": {name: each["tokens_per_second"] for name, each in ours.items()},
        "of roofline": {name: f"{each['share_of_ceiling']:.0%}" for name, each in ours.items()},
        "libtorch path": {name: each["tokens_per_second"] for name, each in libtorch.items()},
    }
    columns |= {peer: figures[peer] for peer in PEERS if peer in figures}
    rows = [
        [workload, *(column.get(workload, "") for column in columns.values())]
        for workload in SHORT_WORKLOADS + LONG_WORKLOADS
        if any(workload in column for column in columns.values())
    ]
    return table(["tokens a second", *columns], rows)


def other_shapes_table(figures: Mapping[str, Figures]) -> str:
    rows = [
        [
            f"{name}, {each['workload']}",
            each["tokens_per_second"],
            f"{each['share_of_ceiling']:.0%}",
            each["launches_per_layer"],
        ]
        for name in OTHER_SHAPES
        for each in figures.get(name, {}).get("workloads", [])
    ]
    rows += [
        [name, figures[name]["tokens_per_second"], "", ""]
        for name in ("serve", "training")
        if "tokens_per_second" in figures.get(name, {})
    ]
    return table(["tokens a second", "Branchwise", "of roofline", "launches a layer"], rows)


def summary(outcomes: Mapping[str, Outcome]) -> str:
    figures = {name: outcome.figures for name, outcome in outcomes.items()}
    paragraphs = [parity_table(figures), speed_table(figures), other_shapes_table(figures)]
    if ON_STAND_IN:
        paragraphs.append("This is the stand-in, on which the timed parts compute nothing. Their rates mean nothing.")
    if host := figures.get("short", {}).get("host_step"):
        paragraphs.append(f"The host takes {host['milliseconds_per_step']:.2f} ms a step, for {host['size']}.")
    if card := figures.get("machine", {}).get("card"):
        paragraphs.append(f"The card is {card}.")
    failed = [name for name, outcome in outcomes.items() if outcome.faults]
    paragraphs.append(f"FAILED: {', '.join(failed)}" if failed else "Every part that ran passed.")
    return "\n\n".join(paragraphs)


def run(plan: Plan, parts: list[Part], deadline: float) -> bool:
    """Whether every part passed. results.json is written again after each."""
    log = plan.out / "log.txt"
    plan.out.mkdir(parents=True, exist_ok=True)
    log.write_text("")
    for part in parts:
        if part.file is not None:
            part.file.unlink(missing_ok=True)

    def say(text: str) -> None:
        print(text, flush=True)
        with log.open("a") as file:
            print(text, file=file)

    skipped = []
    for part in parts:
        if missing := [name for name in PACKAGES.get(part.name, []) if importlib.util.find_spec(name) is None]:
            skipped.append(part.name)
            say(f"{part.name}: skipped, since {missing[0]} is not installed")

    outcomes: dict[str, Outcome] = {}
    for part, outcome in run_all([part for part in parts if part.name not in skipped], deadline, log):
        outcomes[part.name] = outcome
        recorded = {name: dataclasses.asdict(each) for name, each in outcomes.items()}
        results = {"device": plan.device, "model": plan.model, "skipped": skipped, "parts": recorded}
        (plan.out / "results.json").write_text(json.dumps(results, indent=2))
        say(verdict(part.name, outcome))
    say(f"\n{summary(outcomes)}\nThe figures and every part's output are in {plan.out}")
    return not any(outcome.faults for outcome in outcomes.values())


def main() -> int:
    started = time.monotonic()
    shapes = sorted(folder.name for folder in HERE.glob("shapes/*"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help="run only these, by the names that a run prints")
    parser.add_argument("--device", default="cuda:0", help="cpu or cuda:N (default: %(default)s)")
    parser.add_argument(
        "--model", choices=shapes, help="the shape that gets random weights (default: llama-3.1-8b, or small on a CPU)"
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=os.environ.get("OUT") or "gpu-results",
        help="the folder for the results (default: $OUT, or gpu-results)",
    )
    limit = STAND_IN_SECONDS if ON_STAND_IN else LIMIT_SECONDS
    parser.add_argument("--seconds", type=float, default=limit, help="the time limit (default: %(default)s)")
    arguments = parser.parse_args()
    if not shapes:
        parser.error("this runs from the folder that `make gpu-kit` builds")
    model = arguments.model or ("small" if arguments.device == "cpu" else "llama-3.1-8b")

    # Unwinding stops the part that is running, and removes the scratch folder.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as scratch:
        plan = Plan(arguments.device, model, Path(scratch), arguments.out.resolve())
        parts = {part.name: part for part in plan.parts()}
        if ON_STAND_IN:
            parts = {name: on_stand_in(part) for name, part in parts.items()}
        if unknown := set(arguments.parts) - set(parts):
            parser.error(f"there is no part {unknown.pop()}, only {', '.join(parts)}")
        chosen = [part for name, part in parts.items() if name in [*(arguments.parts or parts), "machine"]]
        install(plan.scratch)
        # `python -m` would prefer a branchwise in the caller's folder to the kit's.
        os.chdir(scratch)
        return 0 if run(plan, chosen, started + arguments.seconds) else 1


if __name__ == "__main__":
    sys.exit(main())
