"""One tree as the rows of each format."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from .outcomes import Outcomes
from .steps import Step, split_reply, split_tokens

Row = dict[str, Any]
Steps = dict[int, Step]

TOKEN_COLUMNS = ("input_ids", "completion_mask", "prompt_ids", "completion_ids", "chosen_ids", "rejected_ids")


def sft(outcomes: Outcomes, steps: Steps) -> Iterator[Row]:
    """The right paths. Steps that continue one text make one row. Of listed actions, only the shortest paths count."""
    are_listed = all(step.is_listed for step in steps.values())
    for path in outcomes.shortest_paths() if are_listed else outcomes.right_paths():
        for chain in _chains([steps[at] for at in path if at in steps]):
            first, text = chain[0], "".join(step.text for step in chain)
            row = {"prompt": _prompt(first), "completion": _completion(first, text)}
            if first.prompt_ids is not None and (ids := chain[-1].ids) is not None:
                written = len(ids) - len(first.prompt_ids)
                row |= {"input_ids": ids, "completion_mask": [0] * len(first.prompt_ids) + [1] * written}
            yield row | {"model": first.call.model}


def preference(outcomes: Outcomes, steps: Steps) -> Iterator[Row]:
    """Each step that led to a right answer, against a sibling that only failed."""
    for good, bad in _judged_siblings(outcomes, steps):
        for chosen, rejected in _pairs(good, bad):
            row: Row = {"prompt": _prompt(chosen)}
            row |= {"chosen": _completion(chosen, chosen.text), "rejected": _completion(rejected, rejected.text)}
            if chosen.call.model == rejected.call.model and (tokens := split_tokens([chosen, rejected])):
                row |= {"prompt_ids": tokens[0], "chosen_ids": tokens[1][0], "rejected_ids": tokens[1][1]}
            yield row | {"model": chosen.call.model}


def unpaired(outcomes: Outcomes, steps: Steps) -> Iterator[Row]:
    """Each step whose outcome is known, with that as its label."""
    for good, bad in _judged_siblings(outcomes, steps):
        for step, label in [*((it, True) for it in good), *((it, False) for it in bad)]:
            row: Row = {"prompt": _prompt(step), "completion": _completion(step, step.text), "label": label}
            if step.prompt_ids is not None:
                row |= {"prompt_ids": step.prompt_ids, "completion_ids": step.reply.token_ids}
            yield row | {"model": step.call.model}


def value(outcomes: Outcomes, steps: Steps) -> Iterator[Row]:
    """Each state from which returns were backed up, as the prompt that the policy was asked there."""
    shares = outcomes.right_shares()
    for at, children in enumerate(outcomes.children):
        step = next((steps[child] for child in children if child in steps), None)
        if step is not None and (to_come := outcomes.mean_to_come(at)):
            row: Row = {"prompt": step.prompt, "value": to_come[0], "visits": to_come[1], "right": shares[at] or 0.0}
            if step.prompt_ids is not None:
                row["prompt_ids"] = step.prompt_ids
            yield row | {"model": step.call.model}


FORMATS: dict[str, Callable[[Outcomes, Steps], Iterator[Row]]] = {
    "sft": sft,
    "preference": preference,
    "unpaired": unpaired,
    "value": value,
}


def _pairs(good: list[Step], bad: list[Step]) -> Iterator[tuple[Step, Step]]:
    """The fewest pairs with equal prompts in which each step stands. All pairs would be the square of the samples."""
    by_prompt: dict[str, tuple[list[Step], list[Step]]] = {}
    for side, steps in enumerate((good, bad)):
        for step in steps:
            by_prompt.setdefault(str(step.prompt), ([], []))[side].append(step)
    for chosen, rejected in by_prompt.values():
        pairs = zip(itertools.cycle(chosen), itertools.cycle(rejected))
        yield from itertools.islice(pairs, max(len(chosen), len(rejected)))


def _chains(steps: list[Step]) -> list[list[Step]]:
    chains: list[list[Step]] = []
    for step in steps:
        if chains and step.continues(chains[-1][-1]):
            chains[-1].append(step)
        else:
            chains.append([step])
    return chains


def _judged_siblings(outcomes: Outcomes, steps: Steps) -> Iterator[tuple[list[Step], list[Step]]]:
    """For each state, the steps that led to a right answer, and those that only failed.

    A step that was sampled several times counts once, and as good if it ever was.
    """
    verdicts = outcomes.verdicts()
    for children in outcomes.children:
        known = [child for child in children if child in steps and verdicts[child] is not None]
        good = {steps[child].text: steps[child] for child in known if verdicts[child]}
        bad = {steps[child].text: steps[child] for child in known if steps[child].text not in good}
        yield list(good.values()), list(bad.values())


def _prompt(step: Step) -> Any:
    return step.prompt if isinstance(step.prompt, str) else split_reply(step.prompt)[0]


def _completion(step: Step, text: str) -> Any:
    """In a chat the reply so far belongs to the completion, since a trainer begins a new turn after the prompt."""
    if isinstance(step.prompt, str):
        return text
    return [{"role": "assistant", "content": split_reply(step.prompt)[1] + text}]
