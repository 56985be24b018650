"""The steps of a tree as a model wrote or scored them: each with its prompt, in text and in tokens."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from .._experiment.records import CallRecord, NodeRecord, ReplyRecord, TreeRecord

Messages = list[dict[str, str]]

_TURN = re.compile(r"(?:\A|\n)\[(system|user|assistant|tool)\]\n")


@dataclass(frozen=True)
class Step:
    """An action, with the request in which a model wrote or scored it.

    Attributes:
        is_verdict: Whether the action is in the prompt, and the reply is the word that approves of it.
    """

    call: CallRecord
    reply: ReplyRecord
    is_of_first_format: bool = False
    is_verdict: bool = False

    @property
    def is_listed(self) -> bool:
        """Whether the task listed the action, and the model only scored it."""
        return self.call.kind == "score"

    @property
    def text(self) -> str:
        """The action as it continues the prompt."""
        return self.reply.text + self.reply.ending

    @functools.cached_property
    def prompt(self) -> str | Messages:
        """A text, or a chat whose last message may be the assistant's reply so far."""
        if self.is_of_first_format:
            return _unspelt(self.call.prompt)
        return self.call.messages or self.call.prompt

    @functools.cached_property
    def prompt_ids(self) -> list[int] | None:
        """The tokens before the action's, if the model told them."""
        return self.reply.prompt_token_ids

    @property
    def ids(self) -> list[int] | None:
        """The prompt's tokens and then the action's."""
        return None if self.prompt_ids is None else self.prompt_ids + self.reply.token_ids

    def continues(self, earlier: Step) -> bool:
        """Whether its prompt is an earlier step's with that step behind it, and nothing else."""
        if earlier.ids is not None and self.prompt_ids is not None:
            return self.prompt_ids == earlier.ids
        (turns, begun), (earlier_turns, earlier_begun) = split_reply(self.prompt), split_reply(earlier.prompt)
        return turns == earlier_turns and begun == earlier_begun + earlier.text


def steps_of(tree: TreeRecord) -> dict[int, Step]:
    """The steps by their nodes' positions. One in which no model had a part is left out."""
    steps = {}
    for at, node in enumerate(tree.nodes):
        if node.made_by is not None:
            steps[at] = Step(*node.made_by)
        elif tree.format == 1 and node.parent is not None and (found := _source(node, tree.nodes[node.parent])):
            steps[at] = Step(*found, is_of_first_format=True)
    return steps


def verdicts_of(tree: TreeRecord) -> dict[int, Step]:
    """The steps that a model judged by their local facts, which are all of its prompt but the last line."""
    steps = {}
    asked: dict[int, dict[str, CallRecord]] = {}
    for at, node in enumerate(tree.nodes):
        if node.parent is None or "local_facts" not in node.notes:
            continue
        if node.parent not in asked:
            asked[node.parent] = {call.prompt.rpartition("\n")[0]: call for call in tree.nodes[node.parent].calls}
        if call := asked[node.parent].get(node.notes["local_facts"]):
            steps[at] = Step(call, call.replies[0], is_verdict=True)
    return steps


def split_reply(prompt: str | Messages) -> tuple[Messages, str]:
    """A chat's whole turns, and the assistant's reply so far. A text has no turns, and goes on as a reply does."""
    if isinstance(prompt, str):
        return [], prompt
    return (prompt[:-1], prompt[-1]["content"]) if prompt[-1]["role"] == "assistant" else (prompt, "")


def split_tokens(steps: Sequence[Step]) -> tuple[list[int], list[list[int]]] | None:
    """The tokens that siblings' prompts share, and each one's rest. An action may respell the end of its prompt."""
    if any(step.prompt_ids is None for step in steps):
        return None
    shared = functools.reduce(common_start, [step.prompt_ids or [] for step in steps])
    return shared, [(step.ids or [])[len(shared) :] for step in steps]


def common_start(first: list[int], second: list[int]) -> list[int]:
    length = min(len(first), len(second))
    return first[: next((at for at in range(length) if first[at] != second[at]), length)]


def _source(node: NodeRecord, parent: NodeRecord) -> tuple[CallRecord, ReplyRecord] | None:
    """A tree of format 1 does not say which reply made an action, so it is found by its text."""
    words = (node.label or node.action or "").strip()
    calls = [call for call in parent.calls if call.hook == "actions"]
    for kind in ("generate", "score"):
        for call in (call for call in calls if call.kind == kind):
            for reply in call.replies:
                if reply.text.strip() == words:
                    return call, reply
    return None


def _unspelt(prompt: str) -> str | Messages:
    """Format 1 kept a chat only as text, with each message behind its role in brackets."""
    before, *parts = _TURN.split(prompt.removesuffix("\n"))
    if before or not parts:
        return prompt
    return [{"role": role, "content": content} for role, content in zip(parts[::2], parts[1::2], strict=True)]
