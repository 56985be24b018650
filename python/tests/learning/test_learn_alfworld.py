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


def test_calls_whose_arguments_are_not_listed_cannot_be_scored(rooms, tiny_llama, tmp_path):
    model = {"name": str(tiny_llama.folder), "device": "cpu", "kv_cache": "32MiB"}
    run = bw.run({"model": model, "task": games(rooms, 1) | {"admissible": False}, "arm": [LISTED]}, out=tmp_path)
    assert "the tool `act` takes arguments that are not" in run.rows[0]["error"]
