"""`branchwise export`."""

from __future__ import annotations

import sys
from typing import Any

from .writing import export

_WHY_NONE = {
    "sft": "no search found a right answer with a model as its policy",
    "preference": "no state has both a step that led to a right answer and one that failed, from a model as the policy",
    "unpaired": "no path on which a model was the policy came to an end",
    "value": "no returns were backed up through a state in which a model was the policy",
}


def export_command(run: str, format: Any, out: str, arm: str | None) -> int:
    count = export(run, format, out, arm=arm)
    if count == 0:
        print(f"Nothing was written: {_WHY_NONE[format]}", file=sys.stderr)
        return 1
    print(f"{count} {'row' if count == 1 else 'rows'} in {out}")
    return 0
