"""The arms on the test problems, before learning and after each round."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .._errors import InputError
from .._experiment.runs import Run
from .experiment import DATA, Experiment, Variant, without_value
from .settings import Table


@dataclass(frozen=True)
class Evaluation:
    """One set of test problems. All its rounds are arms of one run, named as a sweep over `round` would be.

    Attributes:
        name: `None` for `[task]` itself.
        rounds: Those after which a further test is run, besides the last.
    """

    name: str | None
    task: Table
    arms: list[Table]
    rounds: Sequence[int] = (0,)

    @property
    def place(self) -> str:
        return "[task]" if self.name is None else f"[learn.tests.{self.name}]"

    def variant(self, experiment: Experiment, number: int, adapter: Path | None) -> Variant:
        """Round 0 has the untrained model. An arm that does not depend on the model runs only once."""
        arms = []
        for arm in self.arms:
            if _uses_model(arm):
                arms.append((arm if number else without_value(arm)) | {"name": f"{arm['name']}[round={number}]"})
            elif number == 0 or 0 not in self.rounds:
                arms.append(arm)
        return experiment.whole.changed(task=self.task, arm=arms).with_adapter(adapter)


def evaluations(experiment: Experiment) -> tuple[list[Evaluation], list[str]]:
    """`[task]` and then the further tests, and the names of those that are left out for want of their data."""
    arms = [part for arm in experiment.table["arm"] for part in experiment.named(arm)]
    settings = experiment.settings
    listed = [Evaluation(None, experiment.table["task"], arms)]
    left_out = []
    for name, test in settings.tests.items():
        if unknown := set(test.arms or ()) - {arm["name"] for arm in arms}:
            raise InputError(f"learn.tests.{name}.arms: no arm is named `{min(unknown)}`")
        if settings.data is None and DATA in json.dumps(test.task):
            left_out.append(name)
            continue
        chosen = [arm | test.arm for arm in arms if test.arms is None or arm["name"] in test.arms]
        listed.append(Evaluation(name, experiment.task_with(test.task), chosen, test.rounds))
    for evaluation in listed:
        if not any(map(_uses_model, evaluation.arms)):
            raise InputError(f"no arm on {evaluation.place} uses the model that is trained")
    return listed, left_out


def _uses_model(arm: Table) -> bool:
    def names_it(value: object) -> bool:
        return any(str(item).lower() == "model" for item in (value if isinstance(value, list) else [value]))

    has_no_writer = arm.get("call") in ("first", "recorded") or "solution" in arm
    keys = [arm.get("policy", "model"), arm.get("value"), arm.get("world_model")]
    return not has_no_writer and any(map(names_it, keys))


def results(run: Run) -> list[Table]:
    """A row for each arm and round: the controls, and then each arm from round to round."""
    rows = []
    for arm in (run.summary or {}).get("arms", []):
        stem, _, rest = arm["name"].partition("[round=")
        number, _, swept = rest.partition("]")
        own = [row for row in run.rows if row["arm"] == arm["name"]]
        row = {"arm": stem + swept, "round": int(number) if number else None}
        row |= {key: arm.get(key) for key in ("solved", "problems", "accuracy", "interval", "counts")}
        rows.append(row | {"expansions": sum(search["expansions"] for search in own) / max(len(own), 1)})
    return sorted(rows, key=lambda row: (row["round"] is not None, row["arm"], row["round"]))
