"""reasoning-gym's data sets, with their own scoring."""

import importlib
import json
from collections.abc import Callable
from concurrent.futures import Future
from difflib import get_close_matches
from typing import Any

from .._core.calls import Verdict, as_checker
from .._core.extras import needed
from .._errors import InputError

_MOST_PROBLEMS = 1_000_000


def load(given: str) -> tuple[str, Callable[[str, str], Future[Verdict]]]:
    """The questions as JSON Lines, and their checker."""
    keys = json.loads(given)
    package = needed("reasoning_gym", "gym")
    known = importlib.import_module("reasoning_gym.factory").DATASETS
    answer_in = importlib.import_module("reasoning_gym.utils").extract_answer
    name = keys["dataset"]
    if name not in known:
        nearest = ", ".join(get_close_matches(name, known, 3, 0))
        raise InputError(f"dataset: there is no `{name}`; the nearest are {nearest}")
    if not 1 <= keys["size"] <= _MOST_PROBLEMS:
        raise InputError(f"size: it must be from 1 to {_MOST_PROBLEMS}")
    try:
        # It makes problem i from its seed plus i, so neighbouring seeds would share nearly all their problems.
        dataset = package.create_dataset(name, size=keys["size"], seed=keys["seed"] * _MOST_PROBLEMS, **keys["config"])
    except (AssertionError, TypeError, ValueError) as error:
        raise InputError(f"config: {error}") from None
    problems = list(dataset)

    def check(reply: str, row: dict[str, Any]) -> float:
        return float(dataset.score_answer(answer_in(reply), problems[row["position"]]))

    rows = ({"position": position, "question": problem["question"]} for position, problem in enumerate(problems))
    return "\n".join(map(json.dumps, rows)), as_checker(check, name)
