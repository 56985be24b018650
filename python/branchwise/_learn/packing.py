"""Lessons as one sequence under a tree mask, so that a prefix that they share is computed once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from .lessons import Lesson, Tokens


class Pack:
    """A prefix tree of tokens, laid out flat. A token comes after its parent, and sees only its ancestors.

    Attributes:
        tokens: The distinct tokens.
        parents: The place of the token before each, or -1.
        positions: Each token's position in its own sequences.
    """

    def __init__(self, sequences: Iterable[Tokens] = ()) -> None:
        self.tokens: list[int] = []
        self.parents: list[int] = []
        self.positions: list[int] = []
        self._places: dict[tuple[int, int], int] = {}
        for sequence in sequences:
            self.add(sequence)

    def __len__(self) -> int:
        return len(self.tokens)

    def add(self, sequence: Tokens) -> list[int]:
        """Adds what is new of a sequence, and gives the place of each of its tokens."""
        places, parent = [], -1
        for position, token in enumerate(sequence):
            place = self._places.setdefault((parent, token), len(self.tokens))
            if place == len(self.tokens):
                self.tokens.append(token)
                self.parents.append(parent)
                self.positions.append(position)
            places.append(place)
            parent = place
        return places

    def is_chain(self) -> bool:
        """Whether every token sees all that come before it."""
        return all(parent == place - 1 for place, parent in enumerate(self.parents))

    def pad(self, multiple: int) -> None:
        """Ends it with tokens that see nothing and that nothing sees."""
        missing = -len(self) % multiple
        self.tokens += [0] * missing
        self.parents += [-1] * missing
        self.positions += [0] * missing


def inputs_of(lesson: Lesson) -> list[Tokens]:
    """The sequences that a lesson needs computed. A step's last token is only predicted."""
    return [prompt + answer[:-1] for prompt, answer in lesson.requests()]


def split(lessons: list[Lesson], most_tokens: int) -> Iterator[list[Lesson]]:
    """Parts that each fit one pack, or are as long as one of their lessons. Those that start alike stay together."""
    part: list[Lesson] = []
    pack = Pack()
    for lesson in sorted(lessons, key=lambda lesson: lesson.prompt):
        for sequence in inputs_of(lesson):
            pack.add(sequence)
        if len(pack) > most_tokens and len(pack) > len(alone := Pack(inputs_of(lesson))):
            yield part
            part, pack = [], alone
        part.append(lesson)
    if part:
        yield part


def batches(trees: list[list[Lesson]], least_tokens: int) -> list[list[Lesson]]:
    """Whole trees in their order, gathered until they have so many distinct tokens."""
    gathered: list[list[Lesson]] = []
    pack = Pack()
    for lessons in trees:
        if not gathered or len(pack) >= least_tokens:
            gathered.append([])
            pack = Pack()
        gathered[-1] += lessons
        for sequence in (sequence for lesson in lessons for sequence in inputs_of(lesson)):
            pack.add(sequence)
    return gathered
