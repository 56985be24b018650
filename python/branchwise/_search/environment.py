"""Makes a stateful Gymnasium-style environment searchable."""

from __future__ import annotations

import copy
import operator
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from .._core.calls import Grade
from .._errors import InputError
from .copies import Copies, Moment
from .problem import Context, Problem, Step


@dataclass(frozen=True, eq=False)
class EnvState:
    """Where an environment stands.

    Attributes:
        observation: What its last `reset` or `step` showed.
        info: The dictionary that came with it.
        history: The actions since the reset.
        rewards: What each of them earned.
    """

    observation: Any
    info: dict[str, Any]
    history: tuple[Any, ...]
    rewards: tuple[float, ...]
    _moment: Moment = field(default=Moment(None), repr=False)
    _is_goal: bool = field(default=False, repr=False)


class EnvProblem(Problem):
    """An environment with `reset(seed=...)` and a five-valued `step(action)`, as a problem.

    Every branch gets an environment of its own, so none sees another's steps. Subclass it to give `actions`
    with priors, a `key`, or another `is_goal`.

    The search draws a chance of its own for each step that it tries. Whether a plan solves the problem is decided by
    playing it in the real episode, that of `seed`.

    Args:
        make_env: Makes a new environment.
        mode: "snapshot" deep-copies the environment at each step. "replay" is for one that cannot be copied:
            it resets a new one and repeats the actions, which needs the seed to fix all its randomness.
        seed: For `reset`.
        id: The problem's name.
        random_steps: Draw each step again at every visit, and so plan for the average outcome.
    """

    def __init__(
        self,
        make_env: Callable[[], Any],
        *,
        mode: Literal["snapshot", "replay"] = "snapshot",
        seed: int = 0,
        id: Any = None,
        random_steps: bool = False,
    ) -> None:
        if mode not in ("snapshot", "replay"):
            raise InputError(f"mode must be 'snapshot' or 'replay', not {mode!r}")
        if not callable(make_env):
            raise InputError("give a function that makes the environment, such as `lambda: gymnasium.make(...)`")
        self.id = id
        self._make_env = make_env
        self._mode = mode
        self._seed = seed
        self._action_space: Any = None
        if random_steps:
            self.random_steps = True

    def initial(self) -> EnvState:
        """The environment after its reset."""
        env, state = self._begin()
        moment = Moment(state.observation)
        self._copies.keep(env, moment)
        return replace(state, _moment=moment)

    def actions(self, state: EnvState, ctx: Context) -> Iterable[Any] | Awaitable[Iterable[Any]]:
        """Those of a discrete action space that `info["action_mask"]`, if there is one, allows."""
        if not hasattr(self._action_space, "n"):
            raise InputError("the action space is not discrete: subclass EnvProblem and define actions()")
        first = int(getattr(self._action_space, "start", 0))
        mask = state.info.get("action_mask")
        return [first + index for index in range(self._action_space.n) if mask is None or mask[index]]

    def step(self, state: EnvState, action: Any, ctx: Context) -> Step:
        """Takes the action in a copy of the environment."""
        return self._advance(state, action, None if ctx._is_real else ctx.rng.getrandbits(32))

    def grade(self, plan: list[Any], state: EnvState) -> Grade:
        """Whether the actions reach the goal in the real episode."""
        if all(move.chance is None for move in state._moment.moves):
            return state._is_goal
        real = self.initial()
        for action in state.history:
            step = self._advance(real, action, None)
            if step.goal or step.terminal:
                return step.goal
            real = step.state
        return False

    def is_goal(self, state: EnvState, reward: float, terminated: bool) -> bool:
        """By default `info["is_success"]`, or without it, an episode that ends on a reward above zero and all before.

        So FrozenLake's goal counts, and the fall of CartPole's pole, which earns as much as any step, does not.
        """
        return bool(state.info.get("is_success", terminated and reward > max((0, *state.rewards[:-1]))))

    def _begin(self) -> tuple[Any, EnvState]:
        env = self._make_env()
        observation, info = env.reset(seed=self._seed)
        self._action_space = getattr(env, "action_space", None)
        return env, EnvState(copy.deepcopy(observation), dict(info), (), ())

    def _outcome(self, state: EnvState, action: Any, stepped: tuple[Any, ...]) -> Step:
        """What an environment's `step` gave, as ours."""
        observation, reward, terminated, truncated, info = stepped
        after = EnvState(copy.deepcopy(observation), dict(info), (*state.history, action), (*state.rewards, reward))
        goal = self.is_goal(after, reward, terminated)
        return Step(replace(after, _is_goal=goal), reward=reward, terminal=terminated or truncated, goal=goal)

    def _advance(self, state: EnvState, action: Any, chance: int | None) -> Step:
        env = self._copies.enter(state._moment)
        move = self._copies.move(env, action, chance)
        step = self._outcome(state, action, move.result)
        moment = state._moment.after(replace(move, result=step.state.observation))
        self._copies.keep(env, moment)
        return replace(step, state=replace(step.state, _moment=moment))

    @property
    def _copies(self) -> Copies:
        def begin() -> tuple[Any, Any]:
            env, state = self._begin()
            return env, state.observation

        def play(env: Any, action: Any) -> Any:
            return env.step(action)

        return Copies(self._mode, begin, play, "use mode='replay'", reuses=False, shown=operator.itemgetter(0))
