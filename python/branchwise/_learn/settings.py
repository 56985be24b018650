"""The keys of `[learn]`. docs/learning.md describes them."""

from __future__ import annotations

import difflib
from typing import Annotated, Any, Literal

import pydantic
from pydantic import Field

from .._errors import InputError

Table = dict[str, Any]


class _Keys(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


class Test(_Keys):
    """A further set of test problems."""

    task: Table
    arm: Table = {}
    arms: list[str] | None = Field(None, min_length=1)
    rounds: list[Annotated[int, Field(ge=0)]] = [0]


class Settings(_Keys):
    """How to learn."""

    recipe: Literal["search", "raft", "verifier"] = "search"
    rounds: int = Field(3, ge=1)
    seed: int = Field(0, ge=0, lt=2**32)
    train: Table
    problems_per_round: int | None = Field(None, ge=1)
    start_problems: int | None = Field(None, ge=1)
    overlap: Literal["refuse", "drop"] = "refuse"
    tests: dict[str, Test] = {}
    data: str | None = None

    search: Table | None = None
    start: Table | None = None
    retrace: bool = False
    hindsight: bool = False
    grow: bool = False
    listed: Literal["choose", "write"] = "choose"
    paths: int = Field(4, ge=1)
    keep_known: float = Field(1.0, ge=0, le=1)
    value: Literal["mean", "best", "right", "none"] = "mean"
    value_weight: float = Field(0.5, gt=0)

    documents: int = Field(3, ge=1)
    missing: float = Field(0.2, ge=0, le=1)

    rank: int = Field(16, ge=1, le=1024)
    learning_rate: float = Field(3e-4, gt=0)
    epochs: int = Field(1, ge=1)
    batch_tokens: int = Field(2048, ge=1)
    pack_tokens: int = Field(2048, ge=1)
    dtype: Literal["f32", "bf16"] | None = None

    @property
    def has_value(self) -> bool:
        return self.recipe != "raft" and self.value != "none"

    def problems_in(self, number: int) -> int | None:
        """The most problems of a round."""
        return (self.start_problems if number == 1 else None) or self.problems_per_round

    def is_retraced(self, number: int) -> bool:
        """Whether a round's search has no model, which is led along its best paths afterwards."""
        return self.retrace or (number == 1 and (self.start or {}).get("policy") == "uniform")

    def of_training(self) -> Table:
        """The keys that what is learned depends on, and so must stay as they are when a folder is resumed."""
        return self.model_dump(exclude={"tests", "data", "overlap", "pack_tokens", "dtype"})


_OF_ADAPTERS = {
    "rounds",
    "problems_per_round",
    "start_problems",
    "rank",
    "learning_rate",
    "epochs",
    "batch_tokens",
    "pack_tokens",
    "dtype",
}
_KEYS_OF_RECIPES = {
    "search": {
        "search",
        "start",
        "retrace",
        "hindsight",
        "grow",
        "listed",
        "paths",
        "keep_known",
        "value",
        "value_weight",
        *_OF_ADAPTERS,
    },
    "raft": {"documents", "missing", *_OF_ADAPTERS},
    "verifier": {"search"},
}


def read_settings(table: Any) -> Settings:
    if not isinstance(table, dict):
        raise InputError("it has no [learn] table, which says what to train on")
    try:
        settings = Settings.model_validate(table)
    except pydantic.ValidationError as error:
        raise InputError("; ".join(map(_fault, error.errors()))) from None
    of_others = set().union(*_KEYS_OF_RECIPES.values()) - _KEYS_OF_RECIPES[settings.recipe]
    if unused := sorted(of_others & table.keys()):
        raise InputError(f"learn.{unused[0]} has no effect on the recipe `{settings.recipe}`: leave it out")
    if settings.recipe != "raft" and settings.search is None:
        raise InputError("learn.search is missing: it is the arm that searches the training problems")
    if settings.retrace and (settings.hindsight or settings.start is not None):
        raise InputError("with learn.retrace no round's search has a model, so leave out `start` and `hindsight`")
    if settings.hindsight and settings.value != "none":
        raise InputError('with learn.hindsight, learn.value must be "none"')
    if settings.is_retraced(1) and settings.value not in ("best", "none"):
        raise InputError('after a search without a model, learn.value must be "best" or "none"')
    if (settings.start or {}).get("solution") == "taught" and settings.listed != "write":
        raise InputError('a taught path shows no other action to choose, so learn.listed must be "write"')
    return settings


def _fault(error: Any) -> str:
    key = ".".join(map(str, ["learn", *error["loc"]]))
    if error["type"] == "missing":
        return f"{key} is missing"
    if error["type"] != "extra_forbidden":
        return f"{key} {error['msg'].removeprefix('Input ')}, not {error['input']!r:.60}"
    known = list((Settings if len(error["loc"]) == 1 else Test).model_fields)
    nearest = difflib.get_close_matches(error["loc"][-1], known, n=1)
    return f"unknown key `{key}`" + (f" (did you mean `{nearest[0]}`?)" if nearest else f" (one of {', '.join(known)})")
