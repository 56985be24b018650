"""One round of training, from the checkpoint of the round before."""

from __future__ import annotations

import contextlib
import gc
import io
import math
import random
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import safetensors
import torch

from .._errors import BranchwiseError, LoadError
from .._experiment.files import replacing
from .folder import Round
from .lessons import Lesson
from .optimizer import Optimizer
from .packing import batches
from .settings import Settings, Table
from .student import Student, load_base

_CHECKPOINT_SECONDS = 60.0
_WARM_UP_STEPS = 10
# The learning rate falls through all rounds together, to this share of itself.
_LAST_RATE = 0.05


def train(
    trees: list[list[Lesson]],
    model: Table,
    settings: Settings,
    this: Round,
    earlier: Round | None,
    usage_file: tuple[str, str],
    say: Callable[[str], None],
) -> Table:
    """Writes the round's adapter, and gives its counts and mean losses. `model` is the engine's description of it."""
    source = this.checkpoint if this.checkpoint.exists() else earlier and earlier.checkpoint
    state: Table = _read_checkpoint(source) if source else {"steps_before": 0, "value_range": None}
    if source != this.checkpoint:
        state |= {"log": [], "steps_before": state["steps_before"] + len(state.get("log", []))}
    value_range = state["value_range"] = state["value_range"] or _value_range(trees, settings)
    student = _student(model, settings, value_range, say)
    optimizer = Optimizer(student.parameters())
    if source:
        optimizer.load(state["optimizer"])

    rng = random.Random(f"{settings.seed} {this.number}")
    epochs = [rng.sample(trees, len(trees)) for _ in range(settings.epochs)]
    steps = [batch for order in epochs for batch in batches(order, settings.batch_tokens)]
    log, saved = state["log"], time.monotonic()
    for step in range(len(log), len(steps)):
        started = time.monotonic()
        losses = student.backward(steps[step], settings.value_weight, settings.pack_tokens)
        if not math.isfinite(losses.policy + losses.value):
            raise BranchwiseError("the loss is no longer a number: begin again with a lower learn.learning_rate")
        done = (this.number - 1 + step / len(steps)) / settings.rounds
        warmth = min(1, (state["steps_before"] + step + 1) / _WARM_UP_STEPS)
        optimizer.step(settings.learning_rate * warmth * (1 - (1 - _LAST_RATE) * done))
        log.append([losses.policy, losses.value, losses.tokens, time.monotonic() - started])
        if time.monotonic() - saved > _CHECKPOINT_SECONDS:
            _write_checkpoint(this.checkpoint, state | {"optimizer": optimizer.state()})
            saved, recent = time.monotonic(), _summary(log[-50:])
            say(f"step {step + 1} of {len(steps)}, loss {recent['policy_loss']:.3f}, value {recent['value_loss']:.3f}")
    _write_checkpoint(this.checkpoint, state | {"optimizer": optimizer.state()})
    with replacing(this.adapter) as new:
        try:
            student.save(new)
        except safetensors.SafetensorError as error:
            raise OSError(str(error)) from None
        name, text = usage_file
        (new / name).write_text(text)
    return _summary(log)


@contextlib.contextmanager
def on_device(device: str) -> Iterator[None]:
    """Makes a card the current one, so that torch leaves the first alone, and a lack of memory an error of ours."""
    try:
        with torch.cuda.device(device) if device.startswith("cuda") else contextlib.nullcontext():
            yield
    except torch.OutOfMemoryError as error:
        raise BranchwiseError(f"{device} has no memory for training: {error}") from None


def free_memory() -> None:
    """Hands back what training held, since an engine sizes its cache by the memory that is free."""
    gc.collect()
    torch.cuda.empty_cache()


def _student(
    model: Table, settings: Settings, value_range: tuple[float, float] | None, say: Callable[[str], None]
) -> Student:
    if model.get("threads"):
        torch.set_num_threads(model["threads"])
    try:
        base = load_base(model["name"], model["revision"], model["device"], settings.dtype)
    except (OSError, ValueError) as error:
        raise LoadError(f"transformers cannot load {model['name']} for training: {error}") from None
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        return Student(base, settings.rank, value_range, say)


def _value_range(trees: list[list[Lesson]], settings: Settings) -> tuple[float, float] | None:
    if not settings.has_value:
        return None
    values = [lesson.value for lessons in trees for lesson in lessons if lesson.value is not None] or [0.0]
    return statistics.fmean(values), statistics.pstdev(values) or 1.0


def _summary(log: list[list[float]]) -> Table:
    policy, value, tokens, seconds = (sum(entry[column] for entry in log) for column in range(4))
    losses = {"policy_loss": policy / max(len(log), 1), "value_loss": value / max(len(log), 1)}
    return {"steps": len(log), "tokens": tokens, "training_seconds": seconds} | losses


def _write_checkpoint(path: Path, state: Table) -> None:
    # torch's own writer hides why a write failed.
    contents = io.BytesIO()
    torch.save(state, contents)
    with replacing(path) as new:
        new.write_bytes(contents.getbuffer())


def _read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        return dict(torch.load(path, map_location="cpu", weights_only=True))
    except Exception as error:
        raise BranchwiseError(f"cannot read {path} ({type(error).__name__}), so training cannot go on") from None
