"""A round's lessons, from searches in which the model is the policy."""

from __future__ import annotations

import random
from pathlib import Path

from .._errors import InputError
from .._export.outcomes import Outcomes
from .experiment import Variant
from .lessons import Lesson, lessons_of, policy_steps, value_targets
from .settings import Settings


def searched_lessons(
    variant: Variant, out: Path, settings: Settings, rng: random.Random, progress: bool | None
) -> tuple[list[list[Lesson]], int, int]:
    """The lessons of each tree, the number of searches, and how many of them found a right answer."""
    run = variant.run(out, progress)
    solved = {(row["arm"], row["problem"], row["seed"]): row["solved"] for row in run.rows}
    discounts = {arm["name"]: arm["search"]["discount"] for arm in run.info["arms"]}
    trained = run.info["models"].get("model", {}).get("name")
    trees, found, has_steps, seed = {}, 0, False, rng.getrandbits(64)
    for tree in run.trees():
        key = (tree.arm, tree.problem, tree.seed)
        outcomes = Outcomes(tree, solved[key])
        # Another model's tokens mean nothing to this one.
        steps = {at: step for at, step in policy_steps(tree).items() if step.call.model == trained}
        values = value_targets(outcomes, settings.value, discounts[tree.arm])
        # Trees are stored as they end, so neither their order nor a draw that follows it would repeat.
        own_rng = random.Random(f"{seed} {key}")
        trees[key] = lessons_of(outcomes, steps, values, settings, own_rng)
        found += bool(outcomes.right_paths())
        has_steps |= bool(steps)
    if not has_steps:
        advice = "Make it the policy, or set learn.retrace = true"
        raise InputError(f"learn.search: the model neither wrote nor scored any action. {advice}")
    return [trees[key] for key in sorted(trees)], len(trees), found
