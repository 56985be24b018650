"""What a search gives back."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from . import _native
from ._problem import Problem
from ._report import Trace, report, tree_record


@dataclass(eq=False)
class Node:
    """An action and, once it has been taken, the state that it led to.

    Attributes:
        action: `None` at the root.
        state: `None` if the action was not taken or led nowhere.
        status: One of untried, open, expanded, goal, terminal, depth, dead_end, cycle and merged.
        depth: The number of actions from the root.
        prior: The action's prior.
        rewards: The named parts of the step's reward.
        value: The problem's estimate, if it was asked and gave one.
        q: The backed-up return from this step on, if it was visited.
        visits: The returns backed up through it.
        iteration: The iteration in which its action was taken.
        parent: `None` at the root.
        same_as: For a cycle or a merged node, the node with the same state.
        outcome_of: Set if this is a further result of that node's action: drawn again, or seen by `act`.
        children: One for each action open here, and one for each further result.
    """

    action: Any
    state: Any
    status: str
    depth: int
    prior: float
    rewards: dict[str, float]
    value: float | None
    q: float | None
    visits: int
    iteration: int | None
    parent: Node | None = field(repr=False)
    same_as: Node | None = field(repr=False)
    outcome_of: Node | None = field(repr=False)
    children: list[Node] = field(default_factory=list, repr=False)

    @property
    def reward(self) -> float:
        """The sum of `rewards`."""
        return sum(self.rewards.values())

    def walk(self) -> Iterator[Node]:
        """This node and all below it, depth first."""
        stack = [self]
        while stack:
            node = stack.pop()
            yield node
            stack.extend(reversed(node.children))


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
    """A path that ended at a goal or as a finished answer.

    Attributes:
        plan: Its actions.
        state: The state in which it ends.
        answer: What `Problem.answer` said of it, as text.
        reward: Its return.
        votes: The sampled paths that ended here. Other algorithms give each candidate one vote.
        right: Whether it would have solved the problem.
    """

    plan: list[Any]
    state: Any
    answer: str | None
    reward: float
    votes: int
    right: bool


@dataclass(frozen=True, eq=False)
class Result:
    """One problem's answer. A notebook draws its tree, and `report(result).save(path)` writes that page.

    Attributes:
        id: The problem's name.
        problem: The problem.
        stop: Why the search ended: goal, exhausted, pruned, iterations, tokens, seconds, expansions, terminal,
            depth, dead_end or error.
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
        error: The exception that ended the search, if one did.
    """

    id: str
    problem: Problem = field(repr=False)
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
    _trace: Trace = field(default=Trace("search", 0), repr=False)

    def to_json(self) -> str:
        """The tree, in the form of a line of a run's `trees.jsonl`, with the lines of its prompts under `prompts`."""
        return json.dumps(tree_record(self, self._trace))

    def to_dot(self, *, untried: bool = False) -> str:
        """The tree as a Graphviz graph. Actions that were never taken are shown only with `untried`."""
        return _native.tree_dot(self.to_json(), untried)

    def _repr_html_(self) -> str:
        return report(self)._repr_html_()


def link_nodes(rows: list[dict[str, Any]]) -> list[Node]:
    """Turn the native module's rows, which refer to each other by index, into nodes."""
    unlinked: dict[str, Any] = dict.fromkeys(("parent", "same_as", "outcome_of"))
    nodes = [Node(**(row | unlinked)) for row in rows]
    for node, row in zip(nodes, rows, strict=True):
        for link in unlinked:
            if row[link] is not None:
                setattr(node, link, nodes[row[link]])
        if node.parent is not None:
            node.parent.children.append(node)
    return nodes
