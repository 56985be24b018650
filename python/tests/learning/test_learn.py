"""Rounds of search, training and evaluation."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import branchwise as bw
import peft
import pytest
import safetensors.torch
import transformers
from branchwise._learn import raft, training
from branchwise._learn.lessons import read_lessons
from browser import chromium, legend, opened, saved_rows
from conftest import ROOT
from door_task import write_experiment

pytestmark = pytest.mark.slow

SMALL = {"learn.train.options.count": 6, "task.options.count": 2}


@pytest.fixture(scope="module")
def doors(tiny_llama, tmp_path_factory):
    return write_experiment(tmp_path_factory.mktemp("doors"), tiny_llama.folder)


@pytest.fixture(scope="module")
def learned(doors):
    return bw.learn.run(doors, out=doors.parent / "learned")


def solved(rows, arm):
    return [row["solved"] for row in rows if row["arm"] == arm]


def weights(adapter):
    files = sorted(Path(adapter).glob("*.safetensors"))
    return [tensor for file in files for _, tensor in sorted(safetensors.torch.load_file(file).items())]


def assert_same_weights(first, second):
    assert all(one.equal(other) for one, other in zip(weights(first), weights(second), strict=True))


def test_it_learns_a_policy_and_a_value_for_unseen_problems(learned, tiny_llama):
    untrained, *_, last = solved(learned.curve, "greedy")
    assert (untrained, last) == (2, 8)
    assert [(counts["searches"], counts["solved"], counts["lessons"]) for counts in learned.rounds] == [
        (40, 40, 80)
    ] * 2
    with bw.Engine(tiny_llama.folder, adapter=learned.adapter, device="cpu") as engine:
        first, second = (sum(engine.value(f"{number} {door} red") for number in range(60, 68)) / 8 for door in (0, 1))
        assert (first, second) == pytest.approx((2, 1), abs=0.25)

        model = transformers.AutoModelForCausalLM.from_pretrained(tiny_llama.folder, dtype="float32")
        reference = type(tiny_llama)("", peft.PeftModel.from_pretrained(model, learned.adapter), tiny_llama.tokenizer)
        assert engine.score("7 0 red", " no")[0].logprob == pytest.approx(reference.score("7 0 red", " no"), abs=1e-3)


def test_the_report_opens_on_the_learning_curve_with_its_controls(learned):
    with chromium() as browser, opened(browser, learned.folder / "report.html") as page:
        rows = saved_rows(page, "Curves")
        labels = legend(page, "Curves").all_text_contents()
    assert [row["round"] for row in rows if row["line"] == "greedy"] == ["0", "1", "2"]
    assert {"greedy", "valued[iterations=2]", "greedy, untrained (control)", "uniform (control)"} <= set(labels)


class Killed(BaseException):
    pass


def test_it_resumes_from_any_write_with_the_weights_of_an_unbroken_run(doors, tmp_path, monkeypatch):
    overrides = SMALL | {"arm": [{"algorithm": "greedy"}], "learn.epochs": 1}
    whole = bw.learn.run(doors, out=tmp_path / "whole", overrides=overrides)
    monkeypatch.setattr(training, "_CHECKPOINT_SECONDS", 0)
    replace = os.replace
    tried = set()

    def die_once_at_each(new, path):
        """Before each file appears, and after a checkpoint in the middle of a round."""
        place = (Path(path), Path(path).name == "checkpoint.pt" and Path(path).exists())
        if place not in tried:
            tried.add(place)
            raise Killed
        replace(new, path)

    monkeypatch.setattr(os, "replace", die_once_at_each)
    for kills in itertools.count():
        try:
            resumed = bw.learn.run(doors, out=tmp_path / "broken", overrides=overrides)
            break
        except Killed:
            assert kills < 30
    assert kills >= 14
    assert resumed.curve == whole.curve
    assert_same_weights(resumed.adapter, whole.adapter)


def test_the_command_holds_its_folder_and_finds_it_again_after_a_kill(doors, command, tmp_path):
    settings = [word for key, value in SMALL.items() for word in ("--set", f"{key}={value}")]
    program = [Path(sys.executable).with_name("branchwise"), "learn", doors, *settings]
    with subprocess.Popen(program, cwd=tmp_path, stderr=subprocess.DEVNULL) as first:
        while not (tmp_path / "runs/doors/rounds/1/searched.json").exists() and first.poll() is None:
            time.sleep(0.01)
        first.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(bw.InputError, match="another process"):
                bw.learn.run(doors, out=tmp_path / "runs/doors", overrides=SMALL)
        finally:
            first.kill()
    done = command("learn", doors, *settings)
    assert "untrained" in done.stdout
    assert "The adapter is in runs/doors/adapter" in done.stderr
    assert "round 1: 6 searches" not in done.stderr


def test_a_test_problem_among_the_training_ones_is_refused_or_dropped(doors, learned, tmp_path):
    overlapping = {"task.options.first": 4, "task.options.count": 4, "learn.train.options.count": 6, "learn.rounds": 1}
    with pytest.raises(bw.InputError, match=r"\[task\] has 2 of the training problems"):
        bw.learn.run(doors, out=tmp_path / "run", overrides=overlapping)
    assert not (tmp_path / "run").exists()
    dropped = bw.learn.run(doors, out=tmp_path / "run", overrides=overlapping | {"learn.overlap": "drop"})
    assert [row["problem"] for row in bw.load_run(dropped.folder / "rounds/1/search").rows].count("4") == 0
    assert dropped.rounds[0]["problems"] == 4

    # A test that is added later cannot take back what was trained on.
    folder = shutil.copytree(learned.folder, tmp_path / "copy")
    later = {"learn.overlap": "drop", "learn.tests.more.task.options": {"first": 39, "count": 4}}
    with pytest.raises(bw.InputError, match="were not tests when this folder was begun"):
        bw.learn.run(doors, out=folder, overrides=later)
    more = bw.learn.run(doors, out=folder, overrides={"learn.tests.more.task.options": {"first": 68, "count": 4}})
    assert solved(more.tests["more"], "greedy") == [1, 4]
    assert_same_weights(more.adapter, learned.adapter)
    with pytest.raises(bw.InputError, match=r"learn\.rank was 16, and is 4"):
        bw.learn.run(doors, out=folder, overrides={"learn.rank": 4})


def test_a_renamed_pddl_problem_is_refused(tiny_llama, tmp_path):
    text = "(define (problem p) (:objects a b) (:init (handempty) (on a b) (ontable b) (clear a)) (:goal (on b a)))"
    (tmp_path / "test.pddl").write_text(text)
    (tmp_path / "train.pddl").write_text(text.replace(" a", " x").replace(" b", " a"))
    experiment = {
        "model": {"name": str(tiny_llama.folder)},
        "task": {"kind": "pddl", "problems": str(tmp_path / "test.pddl")},
        "arm": [{}],
        "learn": {"train": {"problems": str(tmp_path / "train.pddl")}, "search": {}},
    }
    with pytest.raises(bw.InputError, match="its `test` is the training problem `train`"):
        bw.learn.run(experiment, out=tmp_path / "run")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"learn": None}, r"no \[learn\] table"),
        ({"learn.round": 2}, "did you mean `rounds`"),
        ({"learn.rounds": 0}, "learn.rounds should be greater than or equal to 1"),
        ({"learn.learning_rate": "fast"}, "learn.learning_rate should be a valid number"),
        ({"learn.search": None}, "learn.search is missing"),
        ({"learn.search.widht": 2}, "widht"),
        ({"learn.missing": 0.5}, "no effect on the recipe"),
        ({"learn.value": "none"}, "no value is learned"),
        ({"learn.train.options.size": 1}, r"\[learn.train\]: TypeError"),
        ({"learn.tests.a.task.limit": 1, "learn.tests.a.arms": ["beam"]}, "no arm is named `beam`"),
        ({"model.url": "http://127.0.0.1:1"}, "model.url"),
        ({"arm": [{"policy": "uniform"}]}, "uses the model that is trained"),
    ],
)
def test_bad_input_is_refused_before_any_work(overrides, message, doors, tmp_path):
    with pytest.raises(bw.InputError, match=message):
        bw.learn.run(doors, out=tmp_path / "run", overrides=overrides)
    assert not (tmp_path / "run").exists()


def test_the_commands_exit_status(doors, command, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "notes.txt").write_text("mine")
    assert "is not empty" in command("learn", doors, "--out", "mine", status=2).stderr
    assert command("learn", "missing.toml", status=2).stderr.startswith("error: missing.toml is neither")
    hopeless = command("learn", doors, "--set", "learn.search.depth=1", "--set", "learn.rounds=1", status=1)
    assert "Nothing was learned" in hopeless.stderr


def test_the_bundled_experiment_retraces_shortest_plans(tiny_llama, tmp_path):
    overrides = {
        "model": {"name": str(tiny_llama.folder), "dtype": "f32", "kv_cache": "32MiB"},
        "task.generate": {"count": 1, "steps": 2, "blocks": 3},
        "arm.depth": 2,
        "learn": {"rounds": 1, "keep_known": 1.0, "train.generate": {"count": 3, "steps": 6, "blocks": 4}},
    }
    learned = bw.learn.run(ROOT / "experiments/blocksworld-value.toml", out=tmp_path, overrides=overrides)
    trees = read_lessons(tmp_path / "rounds/1/lessons.jsonl")
    assert (len(trees), learned.tests) == (3, {})
    for *path, detour in trees:
        assert [lesson.value for lesson in path] == pytest.approx([10 * 0.9**left for left in range(5, -1, -1)])
        assert not detour.good
        assert detour.value < path[-2].value
        last_step = tiny_llama.tokenizer.decode(path[-1].good[0]).removeprefix("drop ")
        assert f"Still to do: {last_step}" in tiny_llama.tokenizer.decode(path[-1].prompt)


@pytest.mark.parametrize("chat", [True, False])
def test_raft_trains_on_the_tasks_own_prompt_with_the_right_document_sometimes_missing(chat, tiny_llama, tmp_path):
    assets = ROOT / "crates/benchmarks/assets/apibench"
    questions = (assets / "sample.jsonl").read_text().splitlines()
    (tmp_path / "test.jsonl").write_text(questions[0])
    (tmp_path / "train.json").write_text(json.dumps([json.loads(line) for line in questions[1:]]))
    overrides = {
        "model": {"name": str(tiny_llama.folder), "dtype": "f32", "kv_cache": "32MiB", "chat": chat},
        "task": {"docs": assets / "docs.jsonl", "problems": tmp_path / "test.jsonl"},
        "learn": {"train.problems": tmp_path / "train.json", "missing": 0.5},
    }
    learned = bw.learn.run(ROOT / "experiments/apibench-raft.toml", out=tmp_path / "run", overrides=overrides)
    assert [row["round"] for row in learned.curve] == [None, 0, 1]

    with bw.Engine(tiny_llama.folder, chat=chat, device="cpu", kv_cache="32MiB") as engine:
        lessons = [lesson for [lesson] in read_lessons(tmp_path / "run/rounds/1/lessons.jsonl")]
        calls = [json.loads(line)["api_call"] for line in questions[1:]]
        assert [engine.decode(lesson.good[0]) for lesson in lessons] == [f" {call}\n" for call in calls]
        assert {call in engine.decode(lesson.prompt) for call, lesson in zip(calls, lessons, strict=True)} == {
            True,
            False,
        }

        question = json.loads(questions[0])["question"]
        found = bw.DocIndex.build(assets / "docs.jsonl").search(question, 10)[:3]
        asked = next(tree for tree in bw.load_run(learned.folder).trees() if tree.arm != "first").nodes[0].calls[0]
        assert asked.replies[0].prompt_token_ids == engine.encode(raft.prompt(question, found, engine))


def test_a_run_is_told_if_it_uses_an_adapter_in_another_way_than_it_was_trained_for(tiny_llama, command, tmp_path):
    (tmp_path / "e.toml").write_text(f"""
        model = {{ name = "{tiny_llama.folder}", kv_cache = "16MiB" }}
        task = {{ kind = "pddl", shots = 0, generate = {{ count = 1, steps = 2, blocks = 4 }} }}
        arm = [{{ algorithm = "greedy", depth = 1 }}]
        [learn]
        rounds = 1
        train = {{ generate = {{ count = 1, steps = 2, blocks = 3 }} }}
        search = {{ algorithm = "mcts", depth = 2 }}
    """)
    assert "another way" not in command("learn", "e.toml", "--out", "run").stderr
    told = command("run", "e.toml", "--set", "model.adapter=run/adapter", "--set", "task.shots=1").stderr
    assert "another way than it was trained for" in told
    assert "task.shots was 0 and is now 1" in told
