"""The class that a user extends to give an agent something to act in."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from .._core.calls import Grade
from .._search.copies import Branching
from .tools import Tool


class Environment:
    """Something to act in. It keeps its state in its attributes, and its public methods are the agent's tools.

    A tool's type hints make its schema, and its docstring its description. What it returns or raises is told to the
    model. Every method may be async.

    Attributes:
        goal: The task, in words.
        id: Its name in an experiment.
        branching: How a search tries several calls from one place. "never" is for the real thing: no call is taken
            back. Any other is your word that its tools change nothing outside it. "snapshot" deep-copies it for each
            call. "replay" resets a new copy and repeats the calls, so make what cannot be copied in `reset`.
            "stateless" is for tools that change nothing. A copy draws its own chance.
        ended: A tool sets it to end the episode.
    """

    goal: str = ""
    id: Any = None
    branching: Branching = "never"
    ended: bool = False

    def reset(self) -> str | Awaitable[str | None] | None:
        """Begin an episode, and say what the agent sees at first."""
        return None

    def tools(self) -> Sequence[Tool | Callable[..., Any]]:
        """Its tools. This is asked before `reset`. The default is every public method that `Environment` lacks."""
        names = dict.fromkeys(name for kind in reversed(type(self).__mro__) for name in vars(kind))
        own = [name for name in names if not name.startswith("_") and not hasattr(Environment, name)]
        return [getattr(self, name) for name in own if inspect.isroutine(getattr(type(self), name))]

    def choices(self) -> Mapping[str, Mapping[str, Sequence[Any]]]:
        """For some tools' parameters, the values that make sense now, as in `{"go": {"room": ["hall"]}}`."""
        return {}

    def progress(self) -> float | Awaitable[float]:
        """From 0 to 1, as far as the agent may know it. At 1 the run is verified. Without this, it is answered."""
        return 0.0

    def grade(self, answer: str | None) -> Grade | Awaitable[Grade]:
        """In an experiment, whether this state and answer solve it, or their score. The agent never learns of it.

        Without this, the grade is whether `progress` has reached 1.
        """
        raise NotImplementedError

    def key(self) -> object:
        """What equal states share, so that a repeated call is noticed. Without it, all calls lead to new states."""
        return None

    def close(self) -> None:
        """Free what `reset` made. Under "replay", this is called on each copy that is no longer needed."""


def defines(environment: Environment, method: str) -> bool:
    """Whether its class has its own version of a method."""
    return getattr(type(environment), method) is not getattr(Environment, method)
