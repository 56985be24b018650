"""An `EnvProblem` as an agent's environment, with one tool."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from .._core.calls import resolved
from .._search.environment import EnvProblem
from .._search.problem import Action, Context
from .environment import Environment


class Stepped(Environment):
    """The episode of its problem's seed."""

    def __init__(self, problem: EnvProblem) -> None:
        self.id = problem.id
        self.branching = "never" if problem.random_steps else problem._mode
        self._problem = problem
        self._env: Any = None
        self._actions: dict[str, Any] = {}

    def __deepcopy__(self, memo: dict[int, Any]) -> Stepped:
        # Nothing else that it holds ever changes.
        twin = copy.copy(self)
        twin._env = copy.deepcopy(self._env, memo)
        return twin

    def reset(self) -> str:
        self._env, self._state = self._problem._begin()
        return self._show()

    def act(self, action: str) -> str:
        """Take one of the actions that are possible now."""
        if action not in self._actions:
            raise ValueError(f"the possible actions are {', '.join(self._actions)}")
        chosen = self._actions[action]
        step = self._problem._outcome(self._state, chosen, self._env.step(chosen))
        self._state = step.state
        self.ended = step.terminal
        return f"Reward: {step.reward}\n{self._show()}"

    def choices(self) -> Mapping[str, Mapping[str, Sequence[Any]]]:
        return {"act": {"action": list(self._actions)}}

    def progress(self) -> float:
        return float(self._state._is_goal)

    def close(self) -> None:
        if hasattr(self._env, "close"):
            self._env.close()

    def _show(self) -> str:
        context = Context._without_models(depth=len(self._state.history))
        offers = [] if self.ended else resolved(self._problem.actions(self._state, context))
        actions = [offer.action if isinstance(offer, Action) else offer for offer in offers]
        self._actions = {str(action): action for action in actions}
        return f"Observation: {self._state.observation}\nActions: {', '.join(self._actions)}"
