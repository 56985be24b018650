"""A run's stored trees. docs/extending.md describes the format."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from .. import _native


class _Store(Protocol):
    """Puts prompts together again, each from the id of its last line."""

    def text(self, last: str) -> str: ...
    def token_ids(self, last: str) -> list[int]: ...
    def messages(self, last: str, turns: list[tuple[str, int]]) -> list[tuple[str, str]]: ...


@dataclass(frozen=True, kw_only=True)
class ReplyRecord:
    """What a model wrote, scored or judged.

    Attributes:
        text: The completion, the continuation or the verdict.
        logprob: Its log-probability, if it has one.
        ending: What its tokens spell after `text`, such as the delimiter that ended a step.
        token_ids: Its tokens, where the model tells them.
    """

    text: str
    logprob: float | None
    ending: str = ""
    token_ids: list[int] = field(default_factory=list, repr=False)
    _after: str | None = field(repr=False)
    _store: _Store = field(repr=False, compare=False)

    @property
    def prompt_token_ids(self) -> list[int] | None:
        """The tokens that `token_ids` followed, exactly as the model saw them."""
        return None if self._after is None else self._store.token_ids(self._after)


@dataclass(frozen=True, kw_only=True)
class CallRecord:
    """A request and its replies.

    Attributes:
        hook: "actions", "step" or "value".
        kind: "generate", "score" or "reward".
        model: The model's name.
        replies: One for each completion, continuation or verdict.
    """

    hook: str
    kind: str
    model: str
    replies: list[ReplyRecord]
    _prompt: str = field(repr=False)
    _turns: list[tuple[str, int]] = field(repr=False)
    _store: _Store = field(repr=False, compare=False)

    @property
    def prompt(self) -> str:
        """The prompt's text."""
        return self._store.text(self._prompt)

    @property
    def messages(self) -> list[dict[str, str]] | None:
        """The prompt as a chat, if it was one. A last message of the assistant's is the reply so far."""
        turns = self._store.messages(self._prompt, self._turns)
        return [{"role": role, "content": content} for role, content in turns] or None


@dataclass(frozen=True, kw_only=True)
class NodeRecord:
    """A stored node. It is like a `Node`, with its action and state in words and other nodes as their positions.

    Attributes:
        label: The action as the model was told of it, where that differs.
        made_by: The call among its parent's, and that call's reply, in which a model wrote or scored its action.
        notes: Remarks of the task's, such as that a reply was cut off.
        calls: What its hooks asked of models.
    """

    parent: int | None
    action: str | None
    prior: float
    status: str
    visits: int
    state: str | None = None
    rewards: dict[str, float] = field(default_factory=dict)
    q: float | None = None
    value: float | None = None
    iteration: int | None = None
    same_as: int | None = None
    outcome_of: int | None = None
    label: str | None = None
    made_by: tuple[CallRecord, ReplyRecord] | None = field(default=None, repr=False)
    notes: dict[str, str] = field(default_factory=dict)
    calls: list[CallRecord] = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class CandidateRecord:
    """A finished path. It is like a `Candidate`, with the positions of its nodes.

    Attributes:
        party: A number that those with equal answers share.
        ending: "goal" or "finished". Trees of earlier releases have none.
        merit: The part of its return that decides, where the rest only breaks ties.
        tie_break: That rest.
        counts: What the task counts of it.
        scores: Its scores, for a task that has such.
    """

    path: list[int]
    reward: float
    answer: str | None
    votes: int
    right: bool
    weight: float | None = None
    party: int | None = None
    ending: str | None = None
    merit: float | None = None
    tie_break: float | None = None
    counts: dict[str, int] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class TreeRecord:
    """One search's tree.

    Attributes:
        format: Trees of format 1 have no token ids, no messages and no `made_by`.
        statement: The problem in words, if the root's state does not say it all.
        path: The answer: a node's position for each of its actions.
        candidates: Every finished path, graded.
        interim: What it would have handed in sooner: `iterations`, `tokens`, `flops`, `end`, `right` and any `score`.
        nodes: The root first, and a parent before its children.
        backups: In order: the iteration, the leaf, and the returns from the leaf upwards.
        partial: Only the chosen path and the actions beside it were kept.
        recommended: The algorithm itself named the answer, so `select` had no say.
        stepwise: Its one path was chosen step by step, by several searches.
    """

    format: int
    arm: str
    problem: str
    seed: int
    statement: str | None = None
    path: list[int]
    candidates: list[CandidateRecord] = field(repr=False)
    interim: list[dict[str, Any]] = field(default_factory=list, repr=False)
    nodes: list[NodeRecord] = field(repr=False)
    backups: list[list[Any]] = field(repr=False)
    partial: bool = False
    recommended: bool = False
    stepwise: bool = False


def read_trees(folder: Path) -> Iterator[TreeRecord]:
    store = _native.Trees(folder)
    while (text := store.read()) is not None:
        yield _tree(json.loads(text), store)


def tree_with_prompts(tree: dict[str, Any]) -> TreeRecord:
    """A tree that was never stored, from its fields with the lines of its prompts under `prompts`."""
    return _tree(tree, _Lines(tree.pop("prompts")))


class _Lines:
    """A store of one tree's prompts."""

    def __init__(self, lines: list[dict[str, Any]]) -> None:
        self._by_id = {line["id"]: line for line in lines}

    def _chain(self, last: str | None) -> list[dict[str, Any]]:
        lines = []
        while last is not None:
            lines.append(self._by_id[last])
            last = lines[-1]["after"]
        return lines[::-1]

    def text(self, last: str) -> str:
        return "".join(line["text"] for line in self._chain(last))

    def token_ids(self, last: str) -> list[int]:
        return [token for line in self._chain(last) for token in line["token_ids"]]

    def messages(self, last: str, turns: list[tuple[str, int]]) -> list[tuple[str, str]]:
        rest = self.text(last).encode()
        messages = []
        for role, length in turns:
            rest = rest.removeprefix(f"[{role}]\n".encode())
            messages.append((role, rest[:length].decode()))
            rest = rest[length + 1 :]
        return messages


def _tree(tree: dict[str, Any], store: _Store) -> TreeRecord:
    nodes: list[NodeRecord] = []
    for fields in map(_with_infinities, tree["nodes"]):
        if (source := fields.get("made_by")) is not None:
            call = nodes[fields["parent"]].calls[source["call"]]
            fields["made_by"] = (call, call.replies[source["reply"]])
        fields["calls"] = [_call(call, store) for call in fields.get("calls", [])]
        nodes.append(NodeRecord(**fields))
    candidates = [CandidateRecord(**_with_infinities(candidate)) for candidate in tree["candidates"]]
    parts: dict[str, Any] = {"nodes": nodes, "candidates": candidates}
    return TreeRecord(**tree | parts)


def _with_infinities(fields: dict[str, Any]) -> dict[str, Any]:
    """JSON has null for minus infinity."""
    return fields | {key: -math.inf for key in ("prior", "q", "value", "reward") if fields.get(key, 0) is None}


def _call(fields: dict[str, Any], store: _Store) -> CallRecord:
    replies = [ReplyRecord(_after=reply.pop("after", None), _store=store, **reply) for reply in fields.pop("replies")]
    turns = [tuple(turn) for turn in fields.pop("turns", [])]
    return CallRecord(_prompt=fields.pop("prompt"), _turns=turns, _store=store, replies=replies, **fields)
