"""Branchwise beside other engines on the CPU, in f32, bf16 and int8. `make bench` installs those engines."""

import argparse
import json
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import gsm8k
import jobs
from engine_sides import IK_LLAMA, WORKLOADS, WORKS, Setting, settings_of
from harness import Row, print_rows
from peer_models import tokenizer

SMALL_MODEL = "smollm2-135m"
LARGE_MODEL = "smollm2-1.7b"
PRECISIONS = ("bf16", "int8", "f32")
# After the first round, a setting goes on only with the works in which it had this share of its side's best rate.
CONTENDING = 0.9
# Far behind every other side, this would take much of each round.
MEASURED_ONCE = {("transformers", "decode-32")}


class Match(NamedTuple):
    """Our side in this precision meets the fastest of the peers, in each work."""

    precision: str
    peers: Sequence[str]
    works: Sequence[str]


def ik_llama(*weights: str) -> list[str]:
    return [f"ik_llama.cpp {name}" for name in weights] if IK_LLAMA in os.environ else []


IN_16_BITS = ["OpenVINO default", "llama.cpp bf16", *ik_llama("bf16")]
IN_8_BITS = ["OpenVINO int8", "llama.cpp Q8_0", *ik_llama("Q8_0", "Q8_K_R8")]
BATCHED = [work for work in WORKS if work != "decode-1"]
MATCHES = [
    Match("bf16", IN_16_BITS, WORKS),
    Match("int8", IN_16_BITS + IN_8_BITS, BATCHED),
    Match("int8", IN_8_BITS, ["decode-1"]),
    Match("f32", ["OpenVINO f32"], WORKLOADS),
    Match("f32", ["llama.cpp f32"], WORKLOADS),
    Match("f32", ["llama.cpp f16"], WORKLOADS),
    Match("f32", ["transformers"], WORKLOADS),
]


class Side:
    """An engine in one precision. In each work, its rate is the median of its best setting."""

    def __init__(self, name: str, settings: list[Setting], works: list[str]) -> None:
        self.name, self.settings = name, settings
        self.rates: dict[str, dict[str, list[float]]] = {
            work: {setting.name: [] for setting in settings if work in setting.works}
            for work in works
            if any(work in setting.works for setting in settings)
        }
        self.counts: set[tuple[str, float, float]] = set()

    def take_turn(self) -> None:
        for setting in self.settings:
            works = [work for work in self.rates if self.is_due(work, setting)]
            if not works:
                continue
            figures = setting.measure(works)
            for work in works:
                self.rates[work][setting.name].append(figures[work]["rate"])
                if work in jobs.JOBS:
                    self.counts.add((work, figures[work]["prompt_tokens"], figures[work]["generated_tokens"]))
            rates = ", ".join(f"{work} {figures[work]['rate']:,.1f}" for work in works)
            print(f"  {self.name} ({setting.name}): {rates}", file=sys.stderr, flush=True)

    def is_due(self, work: str, setting: Setting) -> bool:
        rates = self.rates[work].get(setting.name)
        if rates is None:
            return False
        return not rates or (self.name, work) not in MEASURED_ONCE

    def drop_slow_settings(self) -> None:
        for work, settings in self.rates.items():
            least = CONTENDING * self.rate(work)
            self.rates[work] = {name: rates for name, rates in settings.items() if max(rates) >= least}

    def rate(self, work: str) -> float:
        return max(map(statistics.median, self.rates[work].values()))


def job_prompts(model: str, data: Path) -> dict[str, list[list[int]]]:
    """Each job has examples of its own, so that it finds nothing of an earlier job in the cache."""
    examples, questions = gsm8k.read(data / "train_200.jsonl"), gsm8k.read(data / "test.jsonl")[: jobs.QUESTIONS]
    encoder, prompts = tokenizer(model), {}
    for number, job in enumerate(jobs.JOBS):
        shots = gsm8k.worked(examples[number * jobs.SHOTS : (number + 1) * jobs.SHOTS])
        prompts[job] = [encoder.encode(shots + gsm8k.asked(question)).ids for question in questions]
    return prompts


def make_sides(matches: list[Match], model: str, prompts: Path, one_setting: bool) -> dict[str, Side]:
    works: dict[str, set[str]] = {}
    for match in matches:
        for name in [f"ours {match.precision}", *match.peers]:
            works.setdefault(name, set()).update(match.works)
    sides = {}
    for name in works:
        settings = settings_of(name, model, prompts)
        sides[name] = Side(name, settings[:1] if one_setting else settings, sorted(works[name], key=WORKS.index))
    return sides


def check_counts(sides: dict[str, Side]) -> None:
    counts = sorted(set().union(*(side.counts for side in sides.values())))
    if len(counts) != len({job for job, _, _ in counts}):
        raise RuntimeError(f"the sides differ in a job's prompt or generated tokens: {counts}")
    for job, prompt, generated in counts:
        print(f"  {job}: {prompt:,} prompt and {generated:,} generated tokens on each side", file=sys.stderr)


def compare(
    rounds: int,
    model: str = SMALL_MODEL,
    works: Sequence[str] = WORKS,
    precisions: Sequence[str] = PRECISIONS,
    data: Path = gsm8k.DEFAULT_FOLDER,
    one_setting: bool = False,
) -> Iterator[Row]:
    if not has_bf16():
        print("This processor has neither avx512_bf16 nor amx_bf16, so no side has bf16 instructions.")
    if set(works) & set(jobs.JOBS) and not data.is_dir():
        print(f"The jobs are left out, because GSM8K is not in {data}.")
        works = [work for work in works if work in WORKLOADS]
    matches = [match._replace(works=[work for work in match.works if work in works]) for match in MATCHES]
    matches = [match for match in matches if match.works and match.precision in precisions]

    with tempfile.TemporaryDirectory() as scratch:
        prompts = Path(scratch, "prompts.json")
        if set(works) & set(jobs.JOBS):
            prompts.write_text(json.dumps(job_prompts(model, data)))
        sides = make_sides(matches, model, prompts, one_setting)
        for number in range(rounds):
            print(f"round {number + 1} of {rounds}", file=sys.stderr, flush=True)
            for side in sides.values():
                side.take_turn()
                if number == 0:
                    side.drop_slow_settings()
    check_counts(sides)

    for match in matches:
        for work in match.works:
            theirs, peer = max((sides[peer].rate(work), peer) for peer in match.peers if work in sides[peer].rates)
            yield Row(
                f"{work}, {match.precision}", sides[f"ours {match.precision}"].rate(work), peer, theirs, "tokens/s"
            )


def has_bf16() -> bool:
    return not {"avx512_bf16", "amx_bf16"}.isdisjoint(Path("/proc/cpuinfo").read_text().split())


def main() -> None:
    epilog = f"A model other than {SMALL_MODEL} by default gets one round, no jobs and no f32."
    parser = argparse.ArgumentParser(description=__doc__, epilog=epilog)
    parser.add_argument("--model", default=SMALL_MODEL, help="a preset, which is converted for the peers at first use")
    parser.add_argument("--rounds", type=int, help="the runs of each side that a median is taken from (default: 3)")
    parser.add_argument("--only", nargs="+", choices=WORKS, metavar="WORK", help=f"of {', '.join(WORKS)}")
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, help="ours, each of which has its peers")
    parser.add_argument("--data", type=Path, default=gsm8k.DEFAULT_FOLDER, help="GSM8K's folder")
    parser.add_argument("--one-setting", action="store_true", help="save time: try each peer in its usual setting only")
    arguments = parser.parse_args()
    if arguments.rounds is not None and arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    small = arguments.model == SMALL_MODEL
    rows = compare(
        rounds=arguments.rounds or (3 if small else 1),
        model=arguments.model,
        works=arguments.only or (WORKS if small else WORKLOADS),
        precisions=arguments.precisions or (PRECISIONS if small else ("bf16", "int8")),
        data=arguments.data,
        one_setting=arguments.one_setting,
    )
    print_rows(list(rows))


if __name__ == "__main__":
    main()
