"""Each engine that engines.py measures, with the settings that it is tried in."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import jobs
from harness import CORES, HERE, bench, call, last_object, script
from peer_engines import DECODED_TOKENS, PROMPT_TOKENS
from peer_models import LLAMA, OPENVINO_PYTHON, gguf, hub_id, openvino_export

WORKLOADS = ("prefill", "decode-1", "decode-32")
WORKS = (*WORKLOADS, *jobs.JOBS)
# The variable that names the build folder of ik_llama.cpp, which is on no registry.
IK_LLAMA = "IK_LLAMA_CPP"
# For each work, its `rate` in tokens a second. A job also has its counts of tokens.
Figures = dict[str, dict[str, float]]


@dataclass(frozen=True)
class Setting:
    """One way to run an engine. `measure` runs some of its `works`, in a new process."""

    name: str
    works: Sequence[str]
    measure: Callable[[list[str]], Figures]


def ours(model: str, prompts: Path, *options: str) -> list[Setting]:
    def measure(works: list[str]) -> Figures:
        figures: Figures = {}
        if workloads := [work for work in works if work in WORKLOADS]:
            # The first of two prefills is the warm-up that the peers get too.
            warm_up = ["prefill"] if "prefill" in workloads else []
            report = bench(*warm_up, *workloads, "--model", model, "--device", "cpu", "--repeats", 1, *options)
            figures |= {work: {"rate": report["workloads"][work]["tokens_per_second"]} for work in workloads}
        if names := [work for work in works if work in jobs.JOBS]:
            figures |= script("our_jobs.py", *names, "--model", model, "--prompts", prompts, *options)
        return figures

    return [Setting("default", WORKS, measure)]


def openvino(model: str, prompts: Path, weights: str, *options: str) -> list[Setting]:
    folder = openvino_export(model, weights)

    def setting(name: str, works: Sequence[str], *more: object) -> Setting:
        def measure(works: list[str]) -> Figures:
            arguments = [folder, *works, "--prompts", prompts, *options, *more]
            return dict(last_object(call(OPENVINO_PYTHON, HERE / "peer_openvino.py", *arguments)))

        return Setting(name, works, measure)

    single = ["prefill", "decode-1"]
    settings = [
        setting("batching", WORKS),
        setting("batching, a request for each sample", list(jobs.JOBS), "--separate"),
        setting("batching, 2,048 tokens a step", ["prefill"], "--batch-tokens", 2048),
        setting("single sequence", single, "--single"),
    ]
    if weights == "int8":
        # Computing in f32 lets it quantise the activations too, which on some processors it does not in bf16.
        settings.append(setting("batching, f32", WORKLOADS, "--f32"))
        settings.append(setting("single sequence, f32", single, "--single", "--f32"))
    return settings


def batched_bench(command: list[object], works: list[str]) -> Figures:
    """Runs `llama-batched-bench` with a shared prompt."""
    options = f"-c 4096 -t {CORES} -npp {PROMPT_TOKENS} -ntg {DECODED_TOKENS} -pps".split()
    sequences = [work.removeprefix("decode-") for work in works if work != "prefill"] or ["1"]
    lines = call(*command, *options, "-npl", ",".join(sequences)).splitlines()
    header, _, *cells = ([cell.strip() for cell in line.split("|")] for line in lines if line.startswith("|"))
    runs = [dict(zip(header, row, strict=True)) for row in cells]
    rates = {f"decode-{run['B']}": float(run["S_TG t/s"]) for run in runs}
    rates["prefill"] = max(PROMPT_TOKENS / float(run["T_PP s"]) for run in runs)
    return {work: {"rate": rates[work]} for work in works}


def llama(model: str, weights: str) -> list[Setting]:
    command: list[object] = [LLAMA / "build/bin/llama-batched-bench", "-m", gguf(model, weights), "-kvu", "-fa"]
    return [
        Setting(f"flash attention {flash}", WORKLOADS, partial(batched_bench, [*command, flash]))
        for flash in ("on", "off")
    ]


def ik_llama(model: str, weights: str) -> list[Setting]:
    """The user's own build of ik_llama.cpp. It repacks the weights as it loads them."""
    programs = Path(os.environ[IK_LLAMA], "bin")
    file = gguf(model, "bf16" if weights == "q8_k_r8" else weights)
    if weights == "q8_k_r8":
        source, file = file, LLAMA / f"{model}-{weights}.gguf"
        if not file.exists():
            call(programs / "llama-quantize", source, unfinished := file.with_suffix(".unfinished"), weights)
            unfinished.rename(file)
    return [
        Setting("default", WORKLOADS, partial(batched_bench, [programs / "llama-batched-bench", "-m", file, "-rtr"]))
    ]


def transformers(model: str) -> list[Setting]:
    def measure(works: list[str]) -> Figures:
        rates = script("peer_engines.py", "transformers", hub_id(model), "cpu", *works)
        return {work: {"rate": rate} for work, rate in rates.items()}

    return [Setting("default", WORKLOADS, measure)]


def settings_of(side: str, model: str, prompts: Path) -> list[Setting]:
    """Converts the model for a peer, if that has not been done."""
    sides: dict[str, Callable[[], list[Setting]]] = {
        "ours f32": lambda: ours(model, prompts, "--dtype", "f32"),
        "ours bf16": lambda: ours(model, prompts, "--dtype", "bf16"),
        "ours int8": lambda: ours(model, prompts, "--dtype", "bf16", "--quantize", "int8"),
        "OpenVINO f32": lambda: openvino(model, prompts, "default", "--f32"),
        "OpenVINO default": lambda: openvino(model, prompts, "default"),
        "OpenVINO int8": lambda: openvino(model, prompts, "int8"),
        "llama.cpp f32": lambda: llama(model, "f32"),
        "llama.cpp f16": lambda: llama(model, "f16"),
        "llama.cpp bf16": lambda: llama(model, "bf16"),
        "llama.cpp Q8_0": lambda: llama(model, "q8_0"),
        "ik_llama.cpp bf16": lambda: ik_llama(model, "bf16"),
        "ik_llama.cpp Q8_0": lambda: ik_llama(model, "q8_0"),
        "ik_llama.cpp Q8_K_R8": lambda: ik_llama(model, "q8_k_r8"),
        "transformers": lambda: transformers(model),
    }
    return sides[side]()
