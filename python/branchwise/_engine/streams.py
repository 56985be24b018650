"""Following completions as they are written."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Any

from .. import _native
from .._core.futures import wait, wait_async
from .replies import Completion, TokenLogprobs, completion_from


@dataclass(frozen=True)
class Piece:
    """The next piece of one completion. The texts of its pieces add up to its text.

    Attributes:
        index: Which of the `n` completions it is of.
        text: Whole characters, and none that may yet turn out to begin a stop string. It may be empty.
        token_id: The token that was chosen. The last piece has none.
        logprob: That token's log-probability.
        top_logprobs: If asked for, the likeliest tokens at its place.
        entropy: If asked for, the entropy there.
        completion: In the last piece, the whole completion.
        thought: More of the completion's `thought`, which comes before any of its text.
    """

    index: int
    text: str
    token_id: int | None
    logprob: float | None
    top_logprobs: TokenLogprobs | None
    entropy: float | None
    completion: Completion | None
    thought: str = ""


class Stream:
    """The pieces of a request's completions. Leaving the loop over them stops its work."""

    def __init__(self, native: _native.Stream) -> None:
        self._native = native

    def end(self, index: int = 0) -> None:
        """End one completion early. The model may be some tokens ahead of you, and those pieces still come."""
        self._native.end(index)

    def __iter__(self) -> Iterator[Piece]:
        try:
            while fields := wait(self._native.next):
                yield _piece(fields)
        finally:
            self._native.close()

    async def __aiter__(self) -> AsyncIterator[Piece]:
        try:
            while fields := await wait_async(self._native.next):
                yield _piece(fields)
        finally:
            self._native.close()


def _piece(fields: dict[str, Any]) -> Piece:
    top, completion = fields.pop("top_logprobs"), fields.pop("completion")
    return Piece(
        **fields, top_logprobs=top and TokenLogprobs(*top), completion=completion and completion_from(completion)
    )
