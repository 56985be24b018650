"""Connecting to Ray, and placing one actor on each device."""

from __future__ import annotations

import contextlib
import importlib
import itertools
import logging
import os
import re
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .._errors import BranchwiseError, InputError

try:
    # Typed as `Any`, so that the package checks the same with and without the extra.
    ray: Any = importlib.import_module("ray")
except ModuleNotFoundError as error:
    if error.name != "ray":
        raise
    raise ModuleNotFoundError("this needs Ray: run `pip install 'branchwise[ray]'`", name="ray") from None


@dataclass(frozen=True, eq=False)
class Member:
    """An actor, and the name of its machine."""

    actor: Any
    host: str


@contextlib.contextmanager
def without_telemetry() -> Iterator[None]:
    """Ray nodes that start inside this send no usage statistics and probe no cloud metadata addresses.

    Ray's own switch is not enough. The head's dashboard process, which starts even when the dashboard is off, probes
    before it reads the switch, and under `ray start` then reports that reports are off. So it is never started.
    """
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    services: Any = importlib.import_module("ray._private.services")
    start_dashboard = getattr(services, "start_api_server", None)
    if start_dashboard is None:
        raise BranchwiseError(f"Ray {ray.__version__} cannot be kept from probing: start it yourself, and give address")
    services.start_api_server = lambda *_, **__: (None, None)
    try:
        yield
    finally:
        services.start_api_server = start_dashboard


def use_tokens(creates_one: bool) -> None:
    """Turns Ray's token authentication on, unless the user has chosen. Whoever reaches an open head can run code on it.

    Without a token it stays off if none may be created, since that is for joining a cluster that was started without.
    """
    native: Any = importlib.import_module("ray._raylet")
    tokens = native.AuthenticationTokenLoader.instance()
    if creates_one or tokens.has_token(ignore_auth_mode=True):
        os.environ.setdefault("RAY_AUTH_MODE", "token")
    # Ray may have read the variable as it was imported.
    native.Config.initialize("")
    tokens.reset_cache()
    if creates_one and native.get_authentication_mode() == native.AuthenticationMode.TOKEN:
        tokens.create_token_if_missing()


@contextlib.contextmanager
def actors(kind: type, address: str | None, workers: int | None) -> Iterator[list[Member]]:
    """Actors of a class, which end with the block. One that dies is not restarted."""
    if workers is not None and workers < 1:
        raise InputError(f"workers must be at least 1, not {workers}")
    with _connection(address), contextlib.ExitStack() as stack:
        remote = ray.remote(kind)
        members = []
        for node, resources in _places(ray.nodes(), workers):
            pinned = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            actor = remote.options(scheduling_strategy=pinned, **resources).remote()
            stack.callback(ray.kill, actor)
            members.append(Member(actor, node["NodeManagerHostname"]))
        yield members


def cause(error: Exception) -> Exception:
    """What an actor raised, without Ray's traceback, or else a short account of the actor's end."""
    if isinstance(error, ray.exceptions.RayTaskError):
        raised: Exception = error.cause
        return raised if isinstance(raised, BranchwiseError) else BranchwiseError(f"{type(raised).__name__}: {raised}")
    lines = str(error).strip().splitlines() or [type(error).__name__]
    line = lines[-1 if isinstance(error, ray.exceptions.RayActorError) else 0]
    return BranchwiseError(line.strip().partition(". ")[0])


@contextlib.contextmanager
def _connection(address: str | None) -> Iterator[None]:
    if ray.is_initialized():
        if address is not None:
            raise InputError("this process is already connected to Ray: leave the address out, or call ray.shutdown()")
        yield
        return
    try:
        try:
            _knock(address or os.environ.get("RAY_ADDRESS", ""))
            use_tokens(creates_one=(address or os.environ.get("RAY_ADDRESS", "local")) == "local")
            with without_telemetry():
                ray.init(address, logging_level=logging.ERROR)
        except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            raise InputError(f"cannot connect to Ray{f' at {address}' if address else ''}: {error}") from None
        yield
    finally:
        ray.shutdown()


def _knock(address: str) -> None:
    """Fail at once if nothing listens there. Ray would keep trying for minutes."""
    if found := re.fullmatch(r"([\w.-]+):(\d+)", address):
        socket.create_connection((found[1], int(found[2])), timeout=10).close()


def _places(nodes: list[dict[str, Any]], workers: int | None) -> list[tuple[dict[str, Any], dict[str, float]]]:
    """Each worker's node and resources. Workers go to the nodes in turn."""
    nodes = [node for node in nodes if node["Alive"]]
    gpus = [int(node["Resources"].get("GPU", 0)) for node in nodes]
    if any(gpus):
        if workers is not None and workers > sum(gpus):
            raise InputError(f"{workers} workers need a GPU each, but the cluster has {sum(gpus)}")
        turns = [node for turn in range(max(gpus)) for node, count in zip(nodes, gpus, strict=True) if turn < count]
        return [(node, {"num_gpus": 1, "num_cpus": min(1, _cpu_share(node, turns))}) for node in turns[:workers]]
    nodes = [node for node in nodes if node["Resources"].get("CPU")]
    if not nodes:
        raise InputError("no node of the Ray cluster offers a CPU or a GPU")
    turns = list(itertools.islice(itertools.cycle(nodes), workers or len(nodes)))
    # Ray gives an actor's libtorch as many threads as the actor has CPUs.
    return [(node, {"num_cpus": _cpu_share(node, turns)}) for node in turns]


def _cpu_share(node: dict[str, Any], turns: list[dict[str, Any]]) -> float:
    """Rounded down, and whole from 1 up, as Ray requires."""
    share = node["Resources"].get("CPU", 0) / sum(other is node for other in turns)
    return int(share) if share >= 1 else int(100 * share) / 100
