"""Gives a copy of an environment a chance of its own. With the original's, a search would see the future."""

from __future__ import annotations

import gc
import pickle
import random
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

_HOLD_NO_STATE = (str, bytes, int, float, type, types.NoneType, types.ModuleType, types.FrameType, np.generic)


class Generators:
    """Those that an environment holds, and those of its class, its module or the process, which are only watched."""

    def __init__(self, env: Any) -> None:
        kinds: tuple[type, ...] = (random.Random, np.random.Generator, np.random.RandomState, np.random.BitGenerator)
        self.held: list[Any] = []
        self._shared: list[Any] = [random._inst, np.random.mtrand._rand]
        # Whoever holds one of torch's has imported it.
        if (torch := sys.modules.get("torch")) and hasattr(torch, "default_generator"):
            kinds += (torch.Generator,)
            self._shared.append(torch.default_generator)
        # What is seen is kept, or else a temporary object's id might come again.
        seen = {id(generator): generator for generator in self._shared}
        waiting = deque([env])
        while waiting:
            item = waiting.popleft()
            if isinstance(item, _HOLD_NO_STATE) or id(item) in seen:
                continue
            seen[id(item)] = item
            if isinstance(item, kinds):
                self.held.append(item)
                continue
            if hasattr(type(item), "reset"):
                self._shared += [value for value in _names_around(type(item)) if isinstance(value, kinds)]
            waiting.extend(_parts_of(item))

    def watch(self, step: Callable[[], Any], seed: int | None, *, are_borrowed: bool = False) -> tuple[Any, bool]:
        """Takes a step, and gives its result and whether it drew. With a `seed`, the held ones are first reseeded.

        One from which it then drew nothing is put back, so such a step is also the real one. Borrowed ones all are.
        """
        reseeded = []
        if seed is not None:
            for index, generator in enumerate(self.held):
                reseeded.append((generator, _state_of(generator)))
                _reseed(generator, (seed + index) % 2**32)
        marks = [(generator, _mark(generator)) for generator in [*self.held, *self._shared]]
        try:
            result = step()
        finally:
            drawn = {id(generator) for generator, mark in marks if mark is None or mark != _mark(generator)}
            for generator, state in reseeded:
                if state is not None and (are_borrowed or id(generator) not in drawn):
                    _put_back(generator, state)
        return result, bool(drawn)


def _names_around(kind: type) -> Iterable[Any]:
    for base in kind.__mro__:
        yield from list(vars(base).values())
        yield from list(getattr(sys.modules.get(base.__module__), "__dict__", {}).values())


def _parts_of(item: Any) -> Iterable[Any]:
    if isinstance(item, types.FunctionType):
        return [item.__closure__, item.__defaults__, item.__kwdefaults__]
    if isinstance(item, np.ndarray):
        return item.flat if item.dtype == object else ()
    if type(item) in (list, tuple):
        return list(item)
    if isinstance(item, dict):
        return list(item.values())
    # The collector also knows what is in slots, partial functions, bound methods and other containers.
    return [*getattr(item, "__dict__", {}).values(), *gc.get_referents(item)]


def _state_of(generator: Any) -> Any:
    match generator:
        case random.SystemRandom():
            return None
        case random.Random():
            return generator.getstate()
        case np.random.Generator():
            return generator.bit_generator.state
        case np.random.BitGenerator():
            return generator.state
        case np.random.RandomState():
            return generator.get_state(legacy=False)
    return generator.get_state()


def _put_back(generator: Any, state: Any) -> None:
    match generator:
        case random.Random():
            generator.setstate(state)
        case np.random.Generator():
            generator.bit_generator.state = state
        case np.random.BitGenerator():
            generator.state = state
        case _:
            generator.set_state(state)


def _reseed(generator: Any, seed: int) -> None:
    match generator:
        case random.Random():
            generator.seed(seed)
        case np.random.RandomState() if isinstance(generator._bit_generator, np.random.MT19937):
            generator.seed(seed)
        case np.random.Generator():
            _reseed(generator.bit_generator, seed)
        case np.random.BitGenerator():
            generator.state = type(generator)(seed).state
        case np.random.RandomState():
            _reseed(generator._bit_generator, seed)
        case _:
            generator.manual_seed(seed)


def _mark(generator: Any) -> object:
    """What changes with each draw. `None` if that cannot be known."""
    state = _state_of(generator)
    if isinstance(state, dict):
        return pickle.dumps(state)
    return state.numpy().tobytes() if hasattr(state, "numpy") else state
