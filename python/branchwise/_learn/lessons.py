"""What a model is to learn in each state of a tree, in the engine's own token ids."""

from __future__ import annotations

import json
import math
import random
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .._experiment.files import replacing
from .._experiment.records import TreeRecord
from .._export.outcomes import Outcomes
from .._export.steps import Step, split_tokens, steps_of, verdicts_of
from .settings import Settings

Tokens = list[int]


@dataclass(frozen=True)
class Lesson:
    """One state.

    Attributes:
        prompt: What the policy is asked there.
        good: The steps to make likelier.
        others: Where the task lists the actions, the rest of them. The policy then learns to choose, not to write.
        value: The target of the value head.
        verdict_tokens: If not zero, each step is an action's description and then a verdict of so many tokens. Only
            those are the policy's.
    """

    prompt: Tokens
    good: list[Tokens] = field(default_factory=list)
    others: list[Tokens] = field(default_factory=list)
    value: float | None = None
    verdict_tokens: int = 0

    def requests(self) -> list[tuple[Tokens, Tokens]]:
        """What the policy is shown for each step, the good ones first, and what it answers. There is at least one."""
        steps = self.good + self.others
        if not self.verdict_tokens:
            return [(self.prompt, step) for step in steps or [[]]]
        return [(self.prompt + step[: -self.verdict_tokens], step[-self.verdict_tokens :]) for step in steps]


def policy_steps(tree: TreeRecord) -> dict[int, Step]:
    """The requests by which a tree's policy chose its actions."""
    return verdicts_of(tree) or steps_of(tree)


def lesson_of(steps: list[Step], are_good: list[bool], value: float | None, settings: Settings) -> Lesson | None:
    """The lesson of a state whose actions are these. There is none if it would teach nothing."""
    tokens = split_tokens(steps) if steps else None
    if tokens is None or not (tokens[0] or steps[0].is_verdict):
        return None
    prompt, tails = tokens
    good = _distinct(tail for tail, is_good in zip(tails, are_good, strict=True) if is_good)
    others = []
    if good and steps[0].is_listed and settings.listed == "choose":
        others = _distinct(tail for tail in tails if tail not in good)
        good = good if others else []
    verdict_tokens = len(steps[0].reply.token_ids) if steps[0].is_verdict else 0
    return Lesson(prompt, good, others, value, verdict_tokens) if good or value is not None else None


def error_of(steps: list[Step], are_good: list[bool]) -> float:
    """The chance that the search's policy would miss the good actions. That of writing one is taken to be 1."""
    logprobs = [-math.inf if step.reply.logprob is None else step.reply.logprob for step in steps]
    if not any(are_good):
        return 0.0
    if not (steps[0].is_listed and math.isfinite(max(logprobs))):
        return 1.0
    chances = [math.exp(logprob - max(logprobs)) for logprob in logprobs]
    # No lesson could tell a step from a good one that reads the same.
    good = [step.ids for step, is_good in zip(steps, are_good, strict=True) if is_good]
    return sum(chance for chance, step in zip(chances, steps, strict=True) if step.ids not in good) / sum(chances)


def is_kept(error: float, keep_known: float, rng: random.Random) -> bool:
    """A state that the policy gets wrong half the time is always kept, and one that it knows well only by chance."""
    return rng.random() < keep_known + 2 * error


def value_targets(outcomes: Outcomes, kind: str, discount: float) -> dict[int, float]:
    """The states that have a target for the value head, by their nodes' positions."""
    if kind == "best":
        return outcomes.best_to_come(discount)
    if kind == "right":
        return {at: share for at, share in enumerate(outcomes.right_shares()) if share is not None}
    if kind == "mean":
        return {at: mean[0] for at in range(len(outcomes.nodes)) if (mean := outcomes.mean_to_come(at))}
    return {}


def lessons_of(
    outcomes: Outcomes, steps: dict[int, Step], values: dict[int, float], settings: Settings, rng: random.Random
) -> list[Lesson]:
    """The lessons of a search in which the model was the policy."""
    are_listed = all(step.is_listed for step in steps.values())
    best_paths = (outcomes.shortest_paths() if are_listed else outcomes.right_paths())[: settings.paths]
    good = {at for path in best_paths for at in path}
    if are_listed:
        good |= {best for path in best_paths for at in (0, *path) for best in outcomes.best_steps(at)}
    lessons = []
    for at, children in enumerate(outcomes.children):
        own, are_good = [steps[it] for it in children if it in steps], [it in good for it in children if it in steps]
        lesson = lesson_of(own, are_good, values.get(at), settings)
        if lesson is not None and is_kept(error_of(own, are_good), settings.keep_known, rng):
            lessons.append(lesson)
    return lessons


def write_lessons(path: Path, trees: Iterable[list[Lesson]]) -> None:
    """A line for each group that is trained on together: a tree, or one state where states share no prompt."""
    with replacing(path) as new, new.open("w") as file:
        for lessons in filter(None, trees):
            groups = [[lesson] for lesson in lessons] if lessons[0].verdict_tokens else [lessons]
            file.writelines(json.dumps([asdict(lesson) for lesson in group]) + "\n" for group in groups)


def read_lessons(path: Path) -> list[list[Lesson]]:
    with path.open() as file:
        return [[Lesson(**fields) for fields in json.loads(line)] for line in file]


def _distinct(tails: Iterable[Tokens]) -> list[Tokens]:
    return [list(tail) for tail in dict.fromkeys(map(tuple, tails)) if tail]
