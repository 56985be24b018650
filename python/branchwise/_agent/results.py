"""What an agent's run asks, and what it gives."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .. import _native
from .._errors import InputError
from .._report import Report


@dataclass(frozen=True)
class Question:
    """Something that an agent cannot decide alone.

    Attributes:
        kind: "approve" (may this irreversible call run?), "outcome" (did this call, during which the run was killed,
            take effect?) or "plan" (may this plan be carried out?).
        preview: The call or the plan, in words.
    """

    kind: str
    preview: str


@dataclass
class AgentResult:
    """How an agent's run ended, and its best state. A notebook draws its searches.

    Attributes:
        stop: One of verified, answered, already_passing, steps, tokens, seconds, cycle, exhausted, needs_approval,
            unknown_outcome and error.
        answer: What it answered, where there is no verifier.
        diff: What the best state changes, as a unified diff.
        deleted: The files that it deletes.
        applied: Whether that has been written to the workspace.
        verifier_output: What the verifier said of the best state.
        steps: The steps taken on all branches.
        refused: Those of them that were refused before anything ran.
        tokens_distinct: The distinct tokens of its searches.
        question: What it waits for, if it stopped to ask.
        folder: The folder of its journal, if it has one.
        turns: The steps that lead to the best state, each with its `call` and `result`.
        reflections: What the model drew from its failures.
        plans: Each plan that was made.
        transitions: How often each tool was followed by each other one.
        suggested_tools: Fused tools that would have saved at least three steps.
        error: Among the results of `agents`, the exception that ended this run.
    """

    stop: str
    answer: str | None = None
    diff: str = ""
    deleted: list[str] = field(default_factory=list)
    applied: bool = False
    verifier_output: str = ""
    steps: int = 0
    refused: int = 0
    tokens_distinct: int = 0
    question: Question | None = None
    folder: Path | None = None
    turns: list[dict[str, Any]] = field(default_factory=list, repr=False)
    reflections: list[str] = field(default_factory=list, repr=False)
    plans: list[list[dict[str, Any]]] = field(default_factory=list, repr=False)
    transitions: dict[str, dict[str, int]] = field(default_factory=dict, repr=False)
    suggested_tools: list[str] = field(default_factory=list, repr=False)
    error: BaseException | None = None
    _finished: _native.Finished | None = field(default=None, repr=False)

    @classmethod
    def _of(cls, finished: _native.Finished | BaseException) -> AgentResult:
        if isinstance(finished, BaseException):
            return cls("error", error=finished)
        fields = json.loads(finished.outcome())
        fields["question"] = fields["question"] and Question(**fields["question"])
        fields["folder"] = Path(fields["folder"]) if fields["folder"] else None
        return cls(**fields, _finished=finished)

    def apply(self) -> None:
        """Write a finished diff to the workspace, whole or not at all, unless one of its files has changed."""
        self._outcome().apply()
        self.applied = self.stop != "already_passing"

    def undo(self) -> None:
        """Take the applied diff back, whole or not at all, unless one of its files has changed since."""
        self._outcome().undo()
        self.applied = False

    def _outcome(self) -> _native.Finished:
        if self._finished is None:
            raise InputError(f"this run has no diff: it failed with {self.error!r}")
        return self._finished

    def _repr_html_(self) -> str | None:
        page = self.folder and self.folder / "report.html"
        return Report(page.read_text(encoding="utf-8"))._repr_html_() if page and page.exists() else None
