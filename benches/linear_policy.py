"""A linear model on the local facts of PDDL actions, fitted to the lessons that a language model was trained on."""

import functools
from collections import Counter
from pathlib import Path

import branchwise as bw
import torch
from branchwise._learn.lessons import read_lessons

PENALTY = 1e-4

WEIGHTS: dict[str, float] = {}


def features_of(facts: str) -> Counter[str]:
    """Each line, and each word with the part of its line that it stands in. All are tied to the action's name."""
    action, *lines = facts.strip().removesuffix("Verdict:").strip().splitlines()
    found = [""]
    argument = ""
    for line in lines:
        before, _, rest = line.partition("(")
        roles, _, after = rest.partition(")")
        if len(before.split()) == 1 and not after:
            argument = before
        now, _, todo = roles.partition("todo")
        part = f"{argument}: {before}_{after}"
        found += [f"{argument}: {line}", part]
        found += [f"{part} {role}" for role in now.split()] + [f"{part} todo {role}" for role in todo.split()]
    return Counter(f"{action} {feature}" for feature in found)


def fit(learned: Path, engine: bw.Engine) -> None:
    """Raises the good actions' share of a softmax over each state's actions, as `learn` does."""
    files = sorted(learned.glob("rounds/*/lessons.jsonl"))
    lessons = [lesson for file in files for group in read_lessons(file) for lesson in group]
    states = [[features_of(engine.decode(prompt)) for prompt, _ in lesson.requests()] for lesson in lessons]
    names = sorted({name for actions in states for features in actions for name in features})
    columns = {name: column for column, name in enumerate(names)}
    most_actions = max(map(len, states))
    entries = [
        (state * most_actions + action, columns[name], count)
        for state, actions in enumerate(states)
        for action, features in enumerate(actions)
        for name, count in features.items()
    ]
    rows, used, counts = torch.tensor(entries).T
    is_listed = torch.arange(most_actions) < torch.tensor([[len(actions)] for actions in states])
    is_good = torch.arange(most_actions) < torch.tensor([[len(lesson.good)] for lesson in lessons])
    weights = torch.zeros(len(names), requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=300, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimizer.zero_grad()
        scores = torch.zeros(is_listed.numel()).index_add(0, rows, weights[used] * counts).view_as(is_listed)
        of_all, of_good = (scores.masked_fill(~mask, -torch.inf).logsumexp(1) for mask in (is_listed, is_good))
        total = (of_all - of_good).mean() + PENALTY * weights.square().sum()
        total.backward()
        return total

    optimizer.step(loss)
    WEIGHTS.clear()
    WEIGHTS.update(zip(names, weights.tolist(), strict=True))
    _score.cache_clear()


@functools.cache
def _score(facts: str) -> float:
    return sum(WEIGHTS.get(name, 0.0) * count for name, count in features_of(facts).items())


def rate(_state: str, steps: list[str]) -> float:
    """The arm's `function`."""
    return _score(steps[-1])
