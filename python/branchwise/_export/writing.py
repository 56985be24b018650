"""A run as a file of training rows."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Literal

from .._errors import InputError
from .._experiment.files import replacing
from .._experiment.runs import Run, load_run
from .outcomes import Outcomes
from .rows import FORMATS, TOKEN_COLUMNS, Row
from .steps import steps_of

_COLUMNS_OF_EVERY_ROW = {"prompt", "model", "arm", "problem", "seed"}


def export(
    run: Run | str | os.PathLike[str],
    format: Literal["sft", "preference", "unpaired", "value"],
    out: str | os.PathLike[str],
    *,
    arm: str | None = None,
) -> int:
    """Write a run's trees as training rows for TRL, as `branchwise export` does.

    Args:
        run: A run or its folder, finished or not.
        format: Which rows to make.
        out: A JSONL file. One that exists is replaced only if it is an export.
        arm: Take only this arm, or the arms of this sweep.

    Returns:
        The number of rows. If there are none, nothing is written.
    """
    if format not in FORMATS:
        raise InputError(f"the format must be one of {', '.join(FORMATS)}, not {format!r}")
    run = run if isinstance(run, Run) else load_run(run)
    arms = _chosen_arms(run, arm)
    path = Path(os.path.realpath(out))
    try:
        _check_replaceable(path, out)
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile("w+", encoding="utf-8", dir=path.parent) as draft:
            count, keeps_tokens = _write_draft(_rows(run, format, arms), draft)
            if count:
                draft.seek(0)
                with replacing(path) as new, new.open("w", encoding="utf-8") as file:
                    file.writelines(draft if keeps_tokens else map(_without_tokens, draft))
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror}") from None
    return count


def _chosen_arms(run: Run, wanted: str | None) -> set[str]:
    names = [arm["name"] for arm in run.info["arms"]]
    chosen = {name for name in names if wanted in (None, name, name.partition("[")[0])}
    if not chosen:
        raise InputError(f"{run.folder} has no arm `{wanted}`. Its arms are {', '.join(names)}")
    if run.info.get("trees") in ("nodes", "none"):
        raise InputError(f'{run.folder} kept no prompts: run it again with trees = "full"')
    return chosen


def _check_replaceable(path: Path, name: object) -> None:
    if path.exists() and not (path.is_file() and _is_export(path)):
        raise InputError(f"{name} exists and is no export: choose another file")


def _is_export(path: Path) -> bool:
    with path.open("rb") as file:
        try:
            return all(isinstance(row, dict) and row.keys() >= _COLUMNS_OF_EVERY_ROW for row in map(json.loads, file))
        except (ValueError, RecursionError):
            return False


def _rows(run: Run, format: str, arms: set[str]) -> Iterator[Row]:
    solved = {(row["arm"], row["problem"], row["seed"]): row["solved"] for row in run.rows if not row.get("error")}
    notice = {"sample": True} if run.info.get("sample") else {}
    for tree in run.trees():
        key = (tree.arm, tree.problem, tree.seed)
        # A tree without a row is what a kill left behind. One whose grader failed has no labels.
        if tree.arm in arms and key in solved:
            rows = FORMATS[format](Outcomes(tree, solved.pop(key)), steps_of(tree))
            for row in {json.dumps(row): row for row in rows}.values():
                yield row | {"arm": tree.arm, "problem": tree.problem, "seed": tree.seed} | notice


def _write_draft(rows: Iterator[Row], draft: IO[str]) -> tuple[int, bool]:
    """Gives the number of rows, and whether all have token ids of one model. A trainer cannot use a mixture."""
    count = 0
    models = set()
    all_have_tokens = True
    for row in rows:
        draft.write(json.dumps(row) + "\n")
        count += 1
        models.add(row["model"])
        all_have_tokens &= any(column in row for column in TOKEN_COLUMNS)
    return count, all_have_tokens and len(models) == 1


def _without_tokens(line: str) -> str:
    return json.dumps({key: value for key, value in json.loads(line).items() if key not in TOKEN_COLUMNS}) + "\n"
