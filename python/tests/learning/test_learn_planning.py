"""A planner that learns from local facts, on problems that grow."""

import json
import tarfile

import branchwise as bw
import pytest
from branchwise._learn.lessons import read_lessons

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def study(tiny_llama):
    return {
        "model": {"name": str(tiny_llama.folder), "device": "cpu", "kv_cache": "32MiB"},
        "task": {"kind": "pddl", "view": "local", "shots": 0, "generate": {"count": 1, "steps": "any", "blocks": 9}},
        "arm": [{"algorithm": "greedy", "drop_cycles": True, "depth": 2}],
        "learn": {
            "rounds": 2,
            "grow": True,
            "hindsight": True,
            "train": {"generate": {"count": 8, "steps": "any", "blocks": [7, 3], "whole_goals": 0.5}},
            "start": {"algorithm": "beam", "width": 100, "policy": "uniform"},
            "search": {"algorithm": "mcts", "depth": 6, "expansions": 12},
            "value": "none",
            "batch_tokens": 400,
            "dtype": "f32",
        },
    }


@pytest.fixture(scope="module")
def learned(study, tmp_path_factory):
    return bw.learn.run(study, out=tmp_path_factory.mktemp("planning"))


def test_small_problems_are_searched_without_the_model_and_large_ones_teach_though_they_fail(learned):
    first, second = learned.rounds
    assert (first["searches"], first["solved"]) == (4, 4)
    assert not (learned.folder / "rounds/1/search").exists()
    rows = bw.load_run(learned.folder / "rounds/2/search").rows
    assert [row["problem"].startswith("7-blocks") for row in rows] == [True] * 4
    assert second["solved"] == 0
    assert second["relabelled"] > 0
    assert second["lessons"] > 0


def test_a_lesson_asks_for_the_verdict_that_the_engine_gave(learned, tiny_llama):
    lessons = [lesson for [lesson] in read_lessons(learned.folder / "rounds/1/lessons.jsonl")]
    with bw.Engine(tiny_llama.folder, device="cpu", kv_cache="32MiB") as engine:
        for prompt, verdict in (request for lesson in lessons for request in lesson.requests()):
            text = engine.decode(prompt)
            assert text.endswith("\nVerdict:")
            assert engine.score(text, " good")[0].token_ids == verdict
        # The last step of any plan puts a block where the goal wants it.
        last = lessons[-1].requests()[0][0]
        assert "todo on x y" in engine.decode(last) or "todo clear ontable" in engine.decode(last)


def on_tiny(model):
    small = {"name": str(model.folder), "dtype": "f32", "kv_cache": "32MiB"}
    return {"model": small, "arm.depth": 2, "learn.rounds": 2, "learn.search.depth": 6, "learn.dtype": "f32"}


def test_the_bundled_study_of_blocksworld_is_tested_after_the_rounds_that_it_names(data, tiny_llama, tmp_path):
    overrides = on_tiny(tiny_llama) | {
        "task.generate": {"count": 1, "steps": "any", "blocks": 3},
        "learn.data": data / "planbench",
        "learn.train.generate": {"count": 8, "steps": "any", "blocks": [4, 6]},
        "learn.tests.hard.task.limit": 1,
        "learn.tests.hard.arms": ["greedy", "uniform"],
        "learn.tests.hard.rounds": [1],
        "learn.tests.step_8.task.limit": 1,
    }
    learned = bw.learn.run("blocksworld-learn", out=tmp_path / "learn", overrides=overrides)
    assert {name: [(row["arm"], row["round"]) for row in rows] for name, rows in learned.tests.items()} == {
        "hard": [("uniform", None), ("greedy", 1), ("greedy", 2)],
        "step_8": [("greedy", 0), ("greedy", 1), ("greedy", 2)],
    }
    again = bw.run("blocksworld-learn", out=tmp_path / "run", overrides=overrides | {"model.adapter": learned.adapter})
    [last] = (row for row in bw.load_run(learned.folder).rows if row["arm"] == "greedy[round=2]")
    assert [row["plan"] for row in again.rows if row["arm"] == "greedy"] == [last["plan"]]


def test_the_same_recipe_learns_from_another_domains_files(data, tiny_llama, tmp_path):
    with tarfile.open(data / "ipc2023/problems.tar.gz") as archive:
        for name in ["domain", "testing/easy/p01", *(f"training/easy/p{number:02}" for number in range(1, 7))]:
            archive.extract(f"ferry/{name}.pddl", tmp_path, filter="data")
    with pytest.raises(bw.InputError, match=r"`\{data\}/domain.pddl` needs .* --set learn.data=FOLDER"):
        bw.learn.run("pddl-learn", out=tmp_path / "run")
    overrides = on_tiny(tiny_llama) | {"learn.data": tmp_path / "ferry", "learn.start_problems": 2}
    first, second = bw.learn.run("pddl-learn", out=tmp_path / "run", overrides=overrides).rounds
    assert (first["searches"], first["solved"], second["searches"]) == (2, 2, 3)
    assert first["steps"] > 0


def test_a_folder_from_before_a_key_existed_is_resumed(study, tmp_path):
    older = {key: value for key, value in study["learn"].items() if key not in ("grow", "hindsight", "start")}
    older |= {"rounds": 1, "train": {"generate": {"count": 1, "steps": 2, "blocks": 3}}}
    whole = bw.learn.run(study | {"learn": older}, out=tmp_path)
    plan = json.loads((tmp_path / "learn.json").read_text())
    for key in ("grow", "hindsight", "start", "listed", "start_problems"):
        del plan["learn"][key]
    (tmp_path / "learn.json").write_text(json.dumps(plan))
    assert bw.learn.run(study | {"learn": older}, out=tmp_path).rounds == whole.rounds
    assert whole.rounds[0]["lessons"] > 0


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"learn.value": "best"}, 'with learn.hindsight, learn.value must be "none"'),
        ({"learn.retrace": True}, "leave out `start` and `hindsight`"),
        ({"learn.listed": "write"}, "the local view only compares actions"),
        ({"learn.start.widht": 2}, "widht"),
        ({"learn.train.generate.blocks": 27}, "blocks must be from 2 to 26"),
    ],
)
def test_keys_that_do_not_fit_are_refused_before_any_work(overrides, message, study, tmp_path):
    with pytest.raises(bw.InputError, match=message):
        bw.learn.run(study, out=tmp_path / "run", overrides=overrides)
    assert not (tmp_path / "run").exists()
