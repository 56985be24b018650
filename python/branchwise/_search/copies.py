"""Lets a search go back in an environment, which changes, by copying it or by replaying its moves."""

from __future__ import annotations

import contextlib
import copy
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from .._errors import InputError
from .chance import Generators
from .fingerprint import fingerprint

Branching = Literal["snapshot", "replay", "stateless", "never"]


@dataclass(frozen=True)
class Move:
    """An action and its result. `chance` seeded what it drew, unless it drew nothing or the episode's own."""

    action: Any
    result: Any
    chance: int | None
    has_drawn: bool = False


@dataclass(frozen=True, eq=False)
class Moment:
    """Where an environment stands. `kept` has one that stands there, if any does."""

    opening: Any
    moves: tuple[Move, ...] = ()
    kept: list[Any] = field(default_factory=list)

    def after(self, move: Move) -> Moment:
        return Moment(self.opening, (*self.moves, move))


@dataclass
class Copies:
    """The environments of one problem's search.

    Attributes:
        begin: Makes an environment and resets it. Gives it, and what it shows.
        play: Takes an action in an environment, and gives the result.
        advice: What to do about one that cannot be copied.
        reuses: Under "replay", an environment stays open for the first move from where it stands.
        shown: The part of a result that a moment keeps, and that a replay must give again.
    """

    branching: Branching
    begin: Callable[[], tuple[Any, Any]]
    play: Callable[[Any, Any], Any]
    advice: str
    reuses: bool
    shown: Callable[[Any], Any]
    # Under "stateless", all copies have the original's generators, and take turns with them.
    _borrowed: Generators | None = None
    _turn: threading.Lock = field(default_factory=threading.Lock)

    def enter(self, moment: Moment) -> Any:
        """An environment at a moment, which the caller may change, and then passes to `keep` or `drop`."""
        match self.branching:
            case "snapshot":
                return self.copy(moment.kept[0])
            case "stateless":
                # A copy, so that a move that ends one branch does not end the others.
                return copy.copy(moment.kept[0])
            case "never":
                return moment.kept[0]
        with contextlib.suppress(IndexError):
            return moment.kept.pop()
        return self._replay(moment)

    def move(self, env: Any, action: Any, chance: int | None) -> Move:
        """Takes an action. With `chance`, the environment draws from that, and not what the episode would."""
        if self.branching == "never":
            return Move(action, self.play(env, action), None)
        if self.branching == "stateless":
            self._borrowed = self._borrowed or Generators(env)
        generators = self._borrowed or Generators(env)
        are_borrowed = self._borrowed is not None and bool(generators.held)
        with self._turn if are_borrowed else contextlib.nullcontext():
            result, has_drawn = generators.watch(lambda: self.play(env, action), chance, are_borrowed=are_borrowed)
        return Move(action, result, chance if has_drawn else None, has_drawn)

    def keep(self, env: Any, moment: Moment) -> None:
        """Notes that an environment stands at a moment."""
        if moment.kept or (self.branching == "replay" and not self.reuses):
            self.drop(env)
            return
        moment.kept.append(env)
        if self.branching == "replay":
            weakref.finalize(moment, _close, moment.kept)

    def drop(self, env: Any) -> None:
        if self.branching == "replay":
            _close([env])

    def copy(self, env: Any) -> Any:
        parts: dict[int, Any] = {}
        try:
            twin = copy.deepcopy(env, parts)
        except (TypeError, NotImplementedError) as error:
            raise InputError(f"the environment cannot be copied ({error}): {self.advice}") from None
        # Gymnasium's EzPickle copies only its constructor's arguments, and would silently start over.
        if any("_ezpickle_args" in getattr(part, "__dict__", ()) for part in parts.values()):
            raise InputError(f"a copy of this environment loses its state: {self.advice}")
        return twin

    def _replay(self, moment: Moment) -> Any:
        env, opening = self.begin()
        with contextlib.ExitStack() as unless_well:
            unless_well.callback(self.drop, env)
            results = [(opening, moment.opening)]
            for move in moment.moves:
                is_real = move.chance is None
                result = self.play(env, move.action) if is_real else self.move(env, move.action, move.chance).result
                results.append((self.shown(result), move.result))
            # An observation may be a picture, which is slow to compare, and the last would show any drift.
            compared = [pair for pair in results[:-1] if isinstance(pair[0], str)] + results[-1:]
            if any(fingerprint(new) != fingerprint(old) for new, old in compared):
                steps = ", ".join(["the reset", *(str(move.action) for move in moment.moves)])
                raise InputError(f"{steps} gave other results when replayed: seed all its chance, or do not replay it")
            unless_well.pop_all()
        return env


def _close(envs: list[Any]) -> None:
    while envs:
        if close := getattr(envs.pop(), "close", None):
            close()
