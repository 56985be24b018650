"""What a search gives back."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any

from .. import _native
from .._report import Trace, report
from .built_in import AnyProblem
from .nodes import Node


@dataclass(frozen=True)
class Cost:
    """What a search cost.

    Attributes:
        tokens_distinct: The nodes in the prefix tree of its requests. It does not depend on any cache.
        tokens_requested: The length of every sequence that it sent or got, summed.
        tokens_generated: The tokens in its completions.
        iterations: The iterations made.
        expansions: The states whose actions were listed.
        seconds: From its start to its end, while it shared the engine with other searches.
    """

    tokens_distinct: int = 0
    tokens_requested: int = 0
    tokens_generated: int = 0
    iterations: int = 0
    expansions: int = 0
    seconds: float = 0.0


@dataclass(frozen=True, eq=False)
class Candidate:
    """A path that ended at a goal or as a finished answer, or that may be handed in and improved.

    Attributes:
        plan: Its actions.
        state: The state in which it ends.
        answer: What `Problem.answer` said of it, as text.
        reward: Its return.
        votes: The sampled paths that ended here. Other algorithms give each candidate one vote.
        right: Whether it would have solved the problem.
        weight: Its weight in a weighted vote, if the algorithm gives weights of its own.
        scores: What `Problem.grade` gave it, if that was a number or several.
    """

    plan: list[Any]
    state: Any
    answer: str | None
    reward: float
    votes: int
    right: bool
    weight: float | None = None
    scores: dict[str, float] = field(default_factory=dict)

    @property
    def score(self) -> float | None:
        """The main one of `scores`."""
        return self.scores.get("score")


@dataclass(frozen=True, eq=False)
class Result:
    """One problem's answer. A notebook draws its tree, and `report(result).save(path)` writes that page.

    Attributes:
        id: The problem's name.
        problem: The problem.
        stop: Why the search ended: goal, exhausted, pruned, iterations, tokens, generated_tokens, flops,
            seconds, expansions, finished,
            agreed, terminal, depth, dead_end or error.
        solved: The verdict of `Problem.grade`, or `goal` if the problem has none.
        goal: Whether the answer meets the goal, as far as the problem itself could tell.
        plan: The answer's actions.
        state: The state in which it ends.
        answer: What `Problem.answer` said of it, as text.
        reward: Its return, which by default is the sum of its rewards.
        cost: What the search cost.
        path: A node for each action of the plan.
        candidates: Every finished path, graded.
        tree: The root node. `None` if the search failed.
        error: The exception that ended the search, or that its grader raised. The second costs only the verdicts.
        scores: What `Problem.grade` gave the answer, if that was a number or several.
    """

    id: str
    problem: AnyProblem = field(repr=False)
    stop: str
    solved: bool = False
    goal: bool = False
    plan: list[Any] = field(default_factory=list)
    state: Any = None
    answer: str | None = None
    reward: float = 0.0
    cost: Cost = Cost()
    path: list[Node] = field(default_factory=list, repr=False)
    candidates: list[Candidate] = field(default_factory=list, repr=False)
    tree: Node | None = field(default=None, repr=False)
    error: BaseException | None = None
    scores: dict[str, float] = field(default_factory=dict)
    _trace: Trace = field(default=Trace("search", 0), repr=False)

    @property
    def score(self) -> float | None:
        """The main one of `scores`."""
        return self.scores.get("score")

    def to_json(self) -> str:
        """The tree, in the form of a line of a run's `trees.jsonl`, with the lines of its prompts under `prompts`."""
        return json.dumps(self._trace.tree(self.id))

    def to_dot(self, *, untried: bool = False) -> str:
        """The tree as a Graphviz graph. Actions that were never taken are shown only with `untried`."""
        return _native.tree_dot(self.to_json(), untried)

    def _repr_html_(self) -> str:
        return report(self)._repr_html_()
