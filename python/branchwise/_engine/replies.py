"""What a model answers."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Score:
    """How likely a continuation is.

    Attributes:
        logprob: The sum of `token_logprobs`. Divide by `len(token_ids)` to normalise by length.
        token_ids: The tokens that were scored.
        token_logprobs: The natural log-probability of each.
    """

    logprob: float
    token_ids: list[int]
    token_logprobs: list[float]


@dataclass(frozen=True)
class Completion:
    """Generated text.

    Attributes:
        text: The text before the first stop string, without special tokens, but for the marks of thinking and calls.
        finish_reason: "length" if `max_tokens` or the context ended it, "step" if only a `step` has ended,
            "ended" if `Stream.end` did, else "stop".
        logprob: The sum of `token_logprobs`.
        token_ids: Every generated token, including those that spell the stop.
        token_logprobs: The model's own log-probabilities, before temperature, truncation and constraints.
            A token that a constraint forced counts zero.
        stop: The stop string or the step's delimiter that ended it, if one did.
        top_logprobs: If asked for, the likeliest tokens at each place. There are none where a token was forced.
        entropies: If asked for, the entropy at each place, in nats. Both are the model's own too.
        thought: What the model wrote before `text`, with its marks: its thought before a constrained answer, or one
            that a server gave apart. Any other thought is in `text`. `Chat.read` takes both apart.
    """

    text: str
    finish_reason: Literal["stop", "length", "step", "ended"]
    logprob: float
    token_ids: list[int]
    token_logprobs: list[float]
    stop: str | None = None
    top_logprobs: list[TokenLogprobs] = field(default_factory=list, repr=False)
    entropies: list[float] = field(default_factory=list, repr=False)
    thought: str = field(default="", repr=False)
    _reading: str | None = field(default=None, repr=False, compare=False)
    _ending: str = field(default="", repr=False, compare=False)
    _healed_tokens: int = field(default=0, repr=False, compare=False)
    _author: int | None = field(default=None, repr=False, compare=False)

    def __str__(self) -> str:
        return self.text

    def _written(self) -> tuple[str, list[int], int, int | None]:
        return self.thought + self.text + self._ending, self.token_ids, self._healed_tokens, self._author


@dataclass(frozen=True)
class TokenLogprobs:
    """Candidates for the next token, with the natural log-probability of each."""

    token_ids: list[int]
    logprobs: list[float]


@dataclass(frozen=True)
class Reward:
    """A reward model's verdict at one position.

    Attributes:
        value: The only output of a one-output head; otherwise the probability of the last (good) label.
        logits: The head's outputs, or the log-probabilities of the bad and the good label token.
    """

    value: float
    logits: list[float]


def completion_from(fields: dict[str, Any]) -> Completion:
    fields["top_logprobs"] = [TokenLogprobs(*top) for top in fields["top_logprobs"]]
    return Completion(**fields)
