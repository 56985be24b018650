"""One small task of each kind, with a training part and a test part."""

import json
from dataclasses import dataclass, field

PROBLEM = """
import branchwise as bw

class Spell(bw.Problem):
    def __init__(self, name):
        self.id, self.statement = name, f"{name} spells a word of two letters:"

    def initial(self):
        return ""

    async def actions(self, word, ctx):
        if ctx.uniform:
            return ["a", "b"]
        scores = await ctx.lm.score(f"{self.statement} {word}\\n", ["a", "b"])
        return [bw.Action(letter, score.logprob) for letter, score in zip("ab", scores)]

    def step(self, word, letter, ctx):
        word += letter
        return bw.Step(word, reward=1.0 if word == "aa" else 0.4, terminal=len(word) == 2)

    def answer(self, word):
        return "".join(sorted(word))

    def grade(self, plan, word):
        return self.answer(word) == "ab"

def problems(names):
    return [Spell(name) for name in names]
"""
ENVIRONMENT = """
import branchwise as bw

class Keypad(bw.Environment):
    branching = "snapshot"

    def __init__(self, name):
        self.id, self.goal = name, f"Open the lock of {name}."

    def reset(self):
        self._pressed = []
        return "It has the keys 1 and 2."

    def press(self, key: int):
        self._pressed.append(key)
        self.ended = len(self._pressed) == 2
        return f"Pressed: {self._pressed}"

    def choices(self):
        return {"press": {"key": [1, 2]}}

    def progress(self):
        return float(self._pressed == [2, 1])

def problems(names):
    return [Keypad(name) for name in names]
"""
NAMES = {"test": ["Ada", "Bo", "Cy", "Di"], "train": ["Eve", "Flo"]}


@dataclass
class Kind:
    """`task` is the test part's keys, `train` what differs for the training part, and `arm` the task's own keys."""

    task: dict
    train: dict
    arm: dict = field(default_factory=dict)


def question(name):
    return {
        "id": name,
        "question": f"{name} asks: what is 1 + 1?",
        "answer": "2",
    }


def exercise(name):
    return {
        "task_id": name,
        "prompt": f'def add(a, b):\n    """The sum of a and b, for {name}.\n    >>> add(0, 0)\n    0\n    """\n',
        "entry_point": "add",
        "canonical_solution": "    return a + b\n",
        "test": "def check(f):\n    assert f(2, 3) == 5\n",
    }


def write_kinds(folder):
    def from_rows(kind, row, arm, **keys):
        paths = {part: folder / f"{kind}-{part}.jsonl" for part in NAMES}
        for part, path in paths.items():
            path.write_text("".join(json.dumps(row(name)) + "\n" for name in NAMES[part]))
        return Kind({"kind": kind, "problems": str(paths["test"]), **keys}, {"problems": str(paths["train"])}, arm)

    def from_module(module, source, arm):
        (folder / f"{module}.py").write_text(source)
        task = {"kind": "python", "entry": f"{module}:problems", "options": {"names": NAMES["test"]}}
        return Kind(task, {"options": {"names": NAMES["train"]}}, arm)

    blocks = {"count": 2, "steps": 2, "blocks": 3}
    return {
        "pddl": Kind(
            {"kind": "pddl", "generate": blocks, "shots": 1}, {"generate": blocks | {"blocks": 4}}, {"depth": 2}
        ),
        "questions": from_rows("questions", question, {"reply_tokens": 40}, grader="number"),
        "code": from_rows("humaneval", exercise, {"depth": 1, "reply_tokens": 40}),
        "problem": from_module("spelling", PROBLEM, {"depth": 2}),
        "environment": from_module("keypad", ENVIRONMENT, {"depth": 2, "max_steps": 30}),
    }
