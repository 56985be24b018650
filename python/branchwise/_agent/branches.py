"""Makes an `Environment`, which changes, into places, which do not. The native module calls `Branches`."""

from __future__ import annotations

import hashlib
import json
import typing
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .._core.calls import Verdict, call_soon, number, resolved, verdict
from .._core.futures import hook_loop, to_json
from .._errors import InputError
from .._search.copies import Branching, Copies, Moment, Move
from .._search.environment import EnvProblem
from .._search.fingerprint import fingerprint
from .environment import Environment, defines
from .gymnasium import Stepped
from .tools import Tool, as_text


class _Call(NamedTuple):
    tool: str
    arguments: str

    def __str__(self) -> str:
        return f"{self.tool} {self.arguments}"


@dataclass(frozen=True)
class _Result:
    text: str
    has_failed: bool


@dataclass(frozen=True, eq=False)
class Place:
    """Where an environment stands, and what it says of itself there."""

    digest: str
    opening: str
    progress: float
    choices: str
    moment: Moment


@dataclass(frozen=True)
class Observation:
    """What came of a call.

    Attributes:
        text: What the model is told.
        has_failed: That is an exception.
        by_chance: The call drew from a chance that was not the episode's own.
        has_drawn: It drew from the episode's own.
        ends: The episode is over.
        place: Where it stands now, if that is somewhere else.
    """

    text: str
    has_failed: bool
    by_chance: bool
    has_drawn: bool
    ends: bool = False
    place: Place | None = None


class Branches:
    """The places of one environment. Each call runs on a thread, from which it waits for async methods."""

    def __init__(self, environment: Environment | EnvProblem) -> None:
        advice = "make that in reset(), and use branching='replay' or 'never'"
        if isinstance(environment, EnvProblem):
            environment = Stepped(environment)
            advice = "use mode='replay'"
        if not isinstance(environment, Environment):
            raise InputError(f"expected an instance of a subclass of branchwise.Environment, not {environment!r:.80}")
        if environment.branching not in (kinds := typing.get_args(Branching)):
            raise InputError(f"branching must be one of {', '.join(kinds)}, not {environment.branching!r:.80}")
        self.goal = environment.goal
        self.branching = environment.branching
        self.has_verifier = defines(environment, "progress")
        self.has_grade = defines(environment, "grade")
        self._original = environment
        self._loop = hook_loop()
        self._copies = Copies(self.branching, self._begin, self._use, advice, reuses=True, shown=lambda made: made.text)
        self._declared = {name: tool._declare() for name, tool in self._tools(environment).items()}
        for name, declared in self._declared.items():
            if declared.takes_workspace:
                raise InputError(f"{name}: an environment has no workspace, so its tools take no Path; use str")
        self.declarations = [declared.to_json() for declared in self._declared.values()]

    def reset(self) -> Future[Place]:
        return call_soon(self._loop, self._reset, ())

    def call(self, place: Place, tool: str, arguments: str, chance: int | None) -> Future[Observation]:
        """With `chance`, the call is only imagined, and draws from that."""
        return call_soon(self._loop, self._call, (place, _Call(tool, arguments), chance))

    def grade(self, place: Place, answer: str | None) -> Future[bool]:
        return call_soon(self._loop, self._grade, (place, answer))

    def _reset(self) -> Place:
        environment, opening = self._begin()
        return self._arrive(environment, Moment(opening))

    def _call(self, place: Place, call: _Call, chance: int | None) -> Observation:
        environment = self._copies.enter(place.moment)
        effect = self._declared[call.tool].tool.effect
        # A journal can stand in for an irreversible call only if that has left the environment as it was.
        before = fingerprint(environment) if effect == "irreversible" and self.branching != "never" else None
        move = self._copies.move(environment, call, chance)
        by_chance = move.chance is not None
        seen = Observation(move.result.text, move.result.has_failed, by_chance, move.has_drawn and not by_chance)
        # What a failed call has changed is undone, unless that is real. A draw is never undone, or it would come again.
        if seen.has_failed and self.branching != "never" and not move.has_drawn:
            self._copies.drop(environment)
            return seen
        seen = replace(seen, ends=bool(environment.ended))
        is_unchanged = effect == "read_only" or (before is not None and before == fingerprint(environment))
        if is_unchanged and not move.has_drawn:
            self._copies.keep(environment, place.moment)
            return seen
        moment = place.moment.after(replace(move, result=seen.text))
        return replace(seen, place=self._arrive(environment, moment))

    def _grade(self, place: Place, answer: str | None) -> Verdict:
        if not self.has_grade:
            return verdict(place.progress >= 1)
        environment = self._copies.enter(place.moment)
        try:
            return verdict(resolved(environment.grade(answer)))
        finally:
            self._copies.drop(environment)

    def _begin(self) -> tuple[Environment, str]:
        is_copied = self.branching in ("snapshot", "replay")
        environment = self._copies.copy(self._original) if is_copied else self._original
        environment.ended = False
        opening = resolved(environment.reset())
        return environment, "" if opening is None else as_text(opening)

    def _use(self, environment: Environment, call: _Call) -> _Result:
        try:
            arguments = self._declared[call.tool].parameters.typed(json.loads(call.arguments))
            result = resolved(self._tools(environment)[call.tool].function(**arguments))
            return _Result(as_text(result), has_failed=False)
        except CancelledError:
            raise
        except Exception as error:
            return _Result(f"{type(error).__name__}: {error}", has_failed=True)

    def _arrive(self, environment: Environment, moment: Moment) -> Place:
        try:
            progress = number(resolved(environment.progress()), "the result of progress()")
            if not 0 <= progress <= 1:
                raise InputError(f"progress() must be from 0 to 1, not {progress}")
            key = resolved(environment.key())
            state = _spelt(moment.moves) if key is None else fingerprint(key)
            choices = to_json(resolved(environment.choices()))
        finally:
            self._copies.keep(environment, moment)
        identity = ascii((type(environment).__name__, moment.opening, state, progress))
        return Place(hashlib.sha256(identity.encode()).hexdigest(), moment.opening, progress, choices, moment)

    def _tools(self, environment: Environment) -> dict[str, Tool]:
        effect: Any = "read_only" if self.branching == "stateless" else "reversible"
        listed = [tool if isinstance(tool, Tool) else Tool(tool) for tool in environment.tools()]
        listed = [replace(tool, effect=tool.effect or effect) for tool in listed]
        tools = {tool._name(): tool for tool in listed}
        if len(tools) < len(listed):
            raise InputError("two of the environment's tools have the same name")
        if self.branching == "stateless" and any(tool.effect == "reversible" for tool in listed):
            raise InputError("a stateless environment has nothing that a reversible tool could change")
        if self.branching == "replay" and any(tool.effect == "irreversible" for tool in listed):
            raise InputError("a replay would make an irreversible call again: use branching='snapshot' or 'never'")
        return tools


@dataclass(frozen=True)
class _Made:
    """Stored journals have digests of how this is printed."""

    tool: str
    arguments: str
    result: str


def _spelt(moves: tuple[Move, ...]) -> str:
    """What tells a state from others, where the environment has no `key`."""
    calls = repr(tuple(_Made(move.action.tool, move.action.arguments, move.result) for move in moves))
    # Two draws that show the same may have changed what is not shown.
    return calls + "".join(f" {move.chance}" for move in moves if move.chance is not None)
