"""An agent that scores listed calls, and learns from new games in ALFWorld's training rooms."""

import re
import tarfile

import branchwise as bw
import pytest
from branchwise._learn.lessons import read_lessons

pytestmark = pytest.mark.slow

LISTED = {"strategy": "act", "calls": "listed"}


@pytest.fixture
def rooms(data, tmp_path_factory):
    """One training game of each form."""
    folder = tmp_path_factory.mktemp("rooms")
    with tarfile.open(data / "alfworld/games.tar.gz") as archive:
        for member in archive:
            if form := re.search(r"/train/(\w+)-.*\.tw-pddl$", member.name):
                (folder / f"{form[1]}.tw-pddl").write_bytes(archive.extractfile(member).read())
    return str(folder)


def games(rooms, count, seed=0):
    return {"kind": "alfworld", "reference": "explorer", "generate": {"from": rooms, "count": count, "seed": seed}}


def test_the_explorer_wins_new_games_with_only_what_it_was_shown(rooms, tmp_path):
    arms = [{"name": name, "solution": name} for name in ("reference", "empty")]
    run = bw.run({"task": games(rooms, 24), "arm": arms}, out=tmp_path)
    assert all(row["solved"] == (row["arm"] == "reference") for row in run.rows)
    trees = [tree for tree in run.trees() if tree.arm == "reference"]
    assert len({tree.statement for tree in trees}) > 20
    had_to_look = 0
    for tree in trees:
        shown = ""
        for node in tree.nodes[1:]:
            if thing := re.search(r'"(?:take|use) (\w+ \d+)', node.action):
                assert re.search(rf"\b{thing[1]}\b", shown)
                assert thing[1].split()[0] in tree.statement
            shown += node.notes["result"]
        # One who knew would go there, open it if need be, and take the thing.
        had_to_look += all("take " not in node.action for node in tree.nodes[1:4])
    assert had_to_look >= 4


def test_it_is_taught_the_explorers_commands_and_then_searches_by_itself(rooms, tiny_llama, tmp_path):
    study = {
        "model": {"name": str(tiny_llama.folder), "device": "cpu", "kv_cache": "32MiB"},
        "task": games(rooms, 1, seed=1),
        "arm": [LISTED | {"max_steps": 3}, LISTED | {"strategy": "tree", "max_steps": 4}],
        "learn": {
            "rounds": 2,
            "train": {"generate": games(rooms, 2)["generate"]},
            "start": LISTED | {"solution": "taught", "max_steps": 80},
            "search": LISTED | {"strategy": "tree", "max_steps": 2},
            "listed": "write",
            "value": "none",
            "dtype": "f32",
        },
    }
    learned = bw.learn.run(study, out=tmp_path)
    assert [(counts["searches"], counts["solved"]) for counts in learned.rounds] == [(2, 2), (2, 0)]

    taught = sorted(bw.load_run(tmp_path / "rounds/1/search").trees(), key=lambda tree: tree.problem)
    for tree, lessons in zip(taught, read_lessons(tmp_path / "rounds/1/lessons.jsonl"), strict=True):
        commands = [tiny_llama.tokenizer.decode(lesson.good[0]) for lesson in lessons]
        assert commands == [f" {node.action}\n" for node in tree.nodes[1:]]
        assert tree.nodes[-2].notes["result"] in tiny_llama.tokenizer.decode(lessons[-1].prompt)

    run = bw.load_run(tmp_path)
    assert {(row["arm"], row["steps"], row["steps_refused"]) for row in run.rows} == {
        (f"{arm}[round={number}]", steps, 0) for arm, steps in [("act", 3), ("tree", 4)] for number in (0, 1)
    }
    tree = next(tree for tree in run.trees() if tree.arm == "act[round=1]")
    first = [node for node in tree.nodes if node.parent == 0]
    assert [node.action for node in first] == tree.nodes[0].notes["admissible"].splitlines()
    assert [node for node in first if node.status != "untried"] == [max(first, key=lambda node: node.prior)]


def test_a_tree_of_listed_calls_repeats_itself_less_than_plain_best_first(rooms, tiny_llama, tmp_path):
    model = {"name": str(tiny_llama.folder), "device": "cpu", "kv_cache": "32MiB"}
    tree = LISTED | {"strategy": "tree", "max_steps": 12}
    arms = [tree, tree | {"name": "plain", "algorithm": "best_first"}]
    run = bw.run({"model": model, "task": games(rooms, 1), "arm": arms}, out=tmp_path)
    tried = {tree.arm: {node.action for node in tree.nodes if node.status != "untried"} for tree in run.trees()}
    assert len(tried["tree"]) > len(tried["plain"])


def test_the_bundled_study_leaves_an_adapter_that_run_takes(data, tiny_llama, tmp_path):
    with tarfile.open(data / "alfworld/games.tar.gz") as archive:
        games = [member for member in archive if member.name.endswith(".tw-pddl")]
        for split in ("/train/", "/valid_unseen/"):
            archive.extract(next(game for game in games if split in game.name), tmp_path, filter="data")
    overrides = {
        "model": {"name": str(tiny_llama.folder), "dtype": "f32", "kv_cache": "32MiB"},
        "arm.max_steps": 2,
        "learn": {"data": tmp_path, "train.generate.count": 6, "search.max_steps": 2, "dtype": "f32"},
        "learn.start_problems": 2,
        "learn.problems_per_round": 1,
    }
    learned = bw.learn.run("alfworld-learn", out=tmp_path / "learn", overrides=overrides)
    first, second = (bw.load_run(learned.folder / f"rounds/{number}/search").rows for number in (1, 2))
    assert (len(first), len(second), len({row["problem"] for row in first + second})) == (2, 1, 3)
    again = bw.run("alfworld-learn", out=tmp_path / "run", overrides=overrides | {"model.adapter": learned.adapter})
    plans = {row["arm"]: row["plan"] for row in bw.load_run(learned.folder).rows + again.rows}
    assert plans["act"] == plans["act[round=1]"]


LOCKS = """
import branchwise as bw


class Lock(bw.Environment):
    branching = "snapshot"

    def __init__(self, number):
        self.id = str(number)
        self.goal = f"Open lock {number}."

    def reset(self):
        self._pressed = []
        return "It has three keys."

    def press(self, key: int):
        self._pressed.append(key)
        self.ended = len(self._pressed) == 2
        return f"Click {len(self._pressed)}."

    def choices(self):
        return {"press": {"key": [1, 2, 3]}}

    def progress(self):
        return float(self._pressed == [3, 2])


def locks(first, count):
    return [Lock(number) for number in range(first, first + count)]
"""


def test_an_environment_of_ones_own_is_learned_from_the_agents_own_searches(tiny_llama, tmp_path, monkeypatch):
    (tmp_path / "three_keys.py").write_text(LOCKS)
    monkeypatch.chdir(tmp_path)
    study = {
        "model": {"name": str(tiny_llama.folder), "device": "cpu", "kv_cache": "32MiB"},
        "task": {"kind": "python", "entry": "three_keys:locks", "options": {"first": 90, "count": 4}},
        "arm": [LISTED | {"max_steps": 2}],
        "learn": {
            "rounds": 2,
            "train": {"options": {"first": 10, "count": 16}},
            "search": LISTED | {"strategy": "tree", "max_steps": 12},
            "value": "none",
            "learning_rate": 0.01,
            "batch_tokens": 1,
            "dtype": "f32",
        },
    }
    learned = bw.learn.run(study, out=tmp_path / "run")
    assert [(counts["solved"], counts["lessons"]) for counts in learned.rounds] == [(16, 32)] * 2
    untrained, _, last = (row["solved"] for row in learned.curve)
    assert (untrained, last) == (0, 4)


def test_calls_whose_arguments_are_not_listed_cannot_be_scored(rooms, tiny_llama, tmp_path):
    model = {"name": str(tiny_llama.folder), "device": "cpu", "kv_cache": "32MiB"}
    run = bw.run({"model": model, "task": games(rooms, 1) | {"admissible": False}, "arm": [LISTED]}, out=tmp_path)
    assert "the tool `act` takes arguments that are not" in run.rows[0]["error"]
