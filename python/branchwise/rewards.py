"""The usual rewards, for a problem's hooks. Return them as named parts of a `Step`, and weigh them in an arm."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Literal, TypeVar

from ._engine import AsyncModel
from ._errors import InputError
from ._requests import Prompt

__all__ = ["confidence", "likelihood", "self_evaluation"]

_T = TypeVar("_T", bound=Hashable)


async def likelihood(
    lm: AsyncModel, prompt: Prompt, actions: Sequence[str], *, kind: Literal["raw", "per_token", "normalised"] = "raw"
) -> list[float]:
    """Each action's log-probability after the prompt: as it is, per token, or as a share of its siblings'."""
    if kind not in ("raw", "per_token", "normalised"):
        raise InputError(f"kind must be 'raw', 'per_token' or 'normalised', not {kind!r}")
    scores = await lm.score(prompt, actions)
    values = [
        score.logprob / max(len(score.token_ids), 1) if kind == "per_token" else score.logprob for score in scores
    ]
    if kind != "normalised" or not values:
        return values
    top = max(values)
    total = top + math.log(sum(math.exp(value - top) for value in values))
    return [value - total for value in values]


async def self_evaluation(lm: AsyncModel, prompt: Prompt, *, labels: tuple[str, str] = (" good", " bad")) -> float:
    """The probability that the prompt goes on with the first label, the good one, rather than with the second."""
    return math.exp((await likelihood(lm, prompt, labels, kind="normalised"))[0])


def confidence(samples: Sequence[_T | None]) -> tuple[_T | None, float]:
    """The most frequent sample, and the share of all that agree with it. `None` stands for an unreadable one."""
    counts = Counter(sample for sample in samples if sample is not None).most_common(1)
    return (counts[0][0], counts[0][1] / len(samples)) if counts else (None, 0.0)
