"""Packed against unpacked training, on the trees of real searches with few-shot prompts.

    python benches/packing.py [--model NAME] [--device cpu] [--dtype f32]

Both sides compute the same loss, with logits only where it needs them. Unpacked, each sequence is computed on its own,
without padding. The sides take turns, and the median counts.
"""

import argparse
import random
import statistics
import tempfile
import time
from typing import Any

import branchwise as bw
import torch
from branchwise._export.outcomes import Outcomes
from branchwise._export.steps import steps_of
from branchwise._learn.lessons import Lesson, lessons_of, value_targets
from branchwise._learn.settings import Settings
from branchwise._learn.student import Student, load_base

PACK_TOKENS = 2048


def search(options: argparse.Namespace) -> tuple[list[list[Lesson]], dict[str, Any]]:
    """The lessons of `mcts` on Blocksworld with the usual four examples, and the engine's description of the model."""
    experiment = {
        "model": {"name": options.model, "device": options.device},
        "task": {"kind": "pddl", "generate": {"count": options.trees, "steps": 4}},
        "arm": [{"algorithm": "mcts", "iterations": 50, "depth": 4, "reward": {"self_evaluation": 0}}],
    }
    settings = Settings.model_validate({"train": {}, "paths": 1})
    with tempfile.TemporaryDirectory() as folder:
        run, trees = bw.run(experiment, out=folder), []
        for tree in sorted(run.trees(), key=lambda tree: tree.problem):
            outcomes = Outcomes(tree)
            values = value_targets(outcomes, "mean", 1.0)
            trees.append(lessons_of(outcomes, steps_of(tree), values, settings, random.Random(0)))
    return trees, run.info["models"]["model"]


def one_pass(student: Student, trees: list[list[Lesson]], pack_tokens: int | None) -> tuple[float, int, torch.Tensor]:
    """The seconds, the tokens computed and the gradient, a tree at a time."""
    started = time.perf_counter()
    tokens = sum(student.backward(lessons, 0.5, pack_tokens).tokens for lessons in trees)
    gradient = torch.cat([it.grad.flatten() for it in student.parameters().values()]).cpu()
    seconds = time.perf_counter() - started
    for parameter in student.parameters().values():
        parameter.grad = None
    return seconds, tokens, gradient


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="smollm2-135m")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--dtype", choices=["f32", "bf16"], help="[default: that of `branchwise learn`]")
    parser.add_argument("--trees", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    trees, model = search(options)
    torch.manual_seed(0)
    base = load_base(model["name"], model["revision"], model["device"], options.dtype)
    student = Student(base, 16, (0.0, 25.0))
    # A new adapter has a matrix of zeros in each layer, behind which the other has no gradient.
    with torch.no_grad():
        for parameter in student.parameters().values():
            parameter.add_(torch.randn_like(parameter), alpha=0.01)
    one_pass(student, trees[:1], PACK_TOKENS)
    turns = [[one_pass(student, trees, size) for size in (PACK_TOKENS, None)] for _ in range(options.repeats)]

    print(f"{model['name']} on {model['device']} in {base.dtype}: {len(trees)} trees, {sum(map(len, trees))} states")
    seconds = [statistics.median(turn[side][0] for turn in turns) for side in (0, 1)]
    for side, name in enumerate(["packed", "unpacked"]):
        print(f"{name}: {turns[0][side][1]} tokens, {seconds[side]:.1f} s")
    packed, plain = turns[0][0][2], turns[0][1][2]
    difference = (packed - plain).norm() / plain.norm()
    print(f"{seconds[1] / seconds[0]:.1f} times as fast; the gradients differ by {difference:.1e} of their length")


if __name__ == "__main__":
    main()
