"""Completions for TRL's GRPO trainer, sampled as trees on the engine."""

from __future__ import annotations

import asyncio
import itertools
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .._core.futures import on_hook_loop, wait
from .._engine.engine import Engine
from .._errors import InputError
from .following import Decoding, Follower, decoding_of


@dataclass(frozen=True)
class _Written:
    """A completion so far. `mask` is 0 for a token that the model did not write."""

    token_ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    mask: list[int] = field(default_factory=list)

    def then(self, token_ids: list[int], logprobs: list[float] | None) -> _Written:
        mask = [int(logprobs is not None)] * len(token_ids)
        logprobs = [0.0] * len(token_ids) if logprobs is None else logprobs
        return _Written(self.token_ids + token_ids, self.logprobs + logprobs, self.mask + mask)


class Rollouts:
    """A `rollout_func` for TRL's `GRPOTrainer`. A prompt's completions share their first steps, as a tree's paths do.

    They fork before each step until each is alone. Where they fork does not depend on what follows, so each one is a
    true sample of the policy. The weights, the chat template and the sampling settings are the trainer's own.

    Args:
        engine: The model that the trainer starts from.
        branching: The ways into which completions part at a fork. With `num_generations` or more, they share nothing.
        step: The delimiter that ends a step, such as a line break.
        step_tokens: The most tokens in a step. The default is 32, or with `step` no limit.
        observe: With `step`, an environment. It gets the prompt and the completion so far after each step, and may
            give a text to append, which is masked out of the loss.
    """

    def __init__(
        self,
        engine: Engine,
        *,
        branching: int = 2,
        step: str | None = None,
        step_tokens: int | None = None,
        observe: Callable[[Any, str], str | None] | None = None,
    ) -> None:
        if not isinstance(engine, Engine) or engine._engine is None:
            raise InputError("rollouts need an Engine on this machine, whose weights can follow the trainer's")
        if branching < 2 or (step_tokens is not None and step_tokens < 1):
            raise InputError("branching must be at least 2, and step_tokens at least 1")
        if observe is not None and step is None:
            raise InputError("observe needs a step, after which it is asked")
        self._engine, self._branching, self._step, self._observe = engine, branching, step, observe
        self._step_tokens = 32 if step is None and step_tokens is None else step_tokens
        self._follower = Follower(engine)
        self._step_seen: tuple[int, int] | None = None
        self._calls_in_step = 0

    def __call__(self, prompts: list[Any], trainer: Any) -> dict[str, list[Any]]:
        """`prompt_ids`, `completion_ids`, `logprobs` and `env_mask`, with an entry for each of `prompts`."""
        decoding = decoding_of(trainer)
        self._follower.follow(trainer)
        step = (id(trainer), trainer.state.global_step)
        self._calls_in_step = self._calls_in_step + 1 if step == self._step_seen else 1
        self._step_seen = step
        place = (trainer.args.seed, trainer.accelerator.process_index, trainer.state.global_step, self._calls_in_step)
        rng = random.Random(str(place))
        # The trainer repeats a prompt once for each of its completions.
        tokenized = zip(prompts, trainer._tokenize_prompts(prompts)[0], strict=True)
        groups = [(both, len(list(equal))) for both, equal in itertools.groupby(tokenized)]
        trees = [_Tree(self, prompt, list(prompt_ids), decoding) for (prompt, prompt_ids), _ in groups]

        async def grow_all() -> list[list[_Written]]:
            sized = zip(trees, (count for _, count in groups), strict=True)
            return await asyncio.gather(*(tree.fork(_Written(), count, rng.getrandbits(64)) for tree, count in sized))

        paths = [(tree, it) for tree, own in zip(trees, wait(on_hook_loop, grow_all), strict=True) for it in own]
        return {
            "prompt_ids": [tree.prompt_ids for tree, _ in paths],
            "completion_ids": [written.token_ids for _, written in paths],
            "logprobs": [written.logprobs for _, written in paths],
            "env_mask": [written.mask for _, written in paths],
        }


class _Tree:
    """The completions of one prompt."""

    def __init__(self, rollouts: Rollouts, prompt: Any, prompt_ids: list[int], decoding: Decoding) -> None:
        self._rollouts, self._engine, self._prompt = rollouts, rollouts._engine, prompt
        self.prompt_ids = prompt_ids
        room = self._engine.info["context_tokens"] - len(self.prompt_ids)
        self._most_tokens = max(1, min(decoding.max_tokens or room, room))
        self._sampling = decoding.sampling

    async def fork(self, written: _Written, count: int, seed: int) -> list[_Written]:
        """`count` completions that begin so."""
        rng, ways = random.Random(seed), min(count, self._rollouts._branching)
        shares = [len(range(way, count, ways)) for way in range(ways)]
        branches = await asyncio.gather(*(self._go_on(written, share, rng.getrandbits(64)) for share in shares))
        return [completion for branch in branches for completion in branch]

    async def _go_on(self, written: _Written, count: int, seed: int) -> list[_Written]:
        """One more step that `count` completions share, and then their ends."""
        rollouts, rng = self._rollouts, random.Random(seed)
        room = self._most_tokens - len(written.token_ids)
        limits: dict[str, Any] = {"max_tokens": room}
        if count > 1 or rollouts._observe is not None:
            limits = {"max_tokens": min(room, rollouts._step_tokens or room), "step": rollouts._step}
        prompt = self.prompt_ids + written.token_ids
        [reply] = await self._engine.aio.generate(prompt, seed=rng.getrandbits(64), **self._sampling, **limits)
        written = written.then(reply.token_ids, reply.token_logprobs)
        if rollouts._observe is not None and reply.finish_reason == "step":
            seen = await asyncio.to_thread(rollouts._observe, self._prompt, self._engine.decode(written.token_ids))
            written = written.then(self._tokens_of(seen or "")[: room - len(reply.token_ids)], None)
        if reply.finish_reason == "stop" or len(written.token_ids) >= self._most_tokens:
            return [written] * count
        return await self.fork(written, count, rng.getrandbits(64))

    def _tokens_of(self, text: str) -> list[int]:
        """Without the start token that a prompt gets."""
        return self._engine.encode(text)[len(self._engine.encode("")) :] if text else []
