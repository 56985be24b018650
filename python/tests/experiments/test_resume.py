"""Runs that are killed, starved, changed or started twice."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from collections import deque
from pathlib import Path

import branchwise as bw
import pytest
from mock_server import MockServer
from small_runs import SCORED, UNIFORM, blocks, contents, cut, key, lines, questions

BRANCHWISE = Path(sys.executable).with_name("branchwise")
KILLS = 51
# Starts the command for a line of input and reaps it for the next, so that libtorch is loaded only once.
LAUNCHER = """
import os, sys
from branchwise.__main__ import main

while sys.stdin.readline():
    if not (child := os.fork()):
        os.dup2(2, 1)
        os._exit(main())
    print(child, flush=True)
    sys.stdin.readline()
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""
TASK = """
import pathlib
import branchwise as bw
from resumed_parts import rules

class Count(bw.Problem):
    def __init__(self, id):
        self.id = id
    def initial(self):
        return 0
    def actions(self, state, ctx):
        from resumed_parts.late import MOVES
        if self.id == "flaky" and pathlib.Path(__file__).with_name("outage").exists():
            raise OSError("the simulator is down")
        return MOVES
    def step(self, state, action, ctx):
        return bw.Step(state + action, goal=state + action == rules.GOAL and self.id != "hard")

problems = [Count(id) for id in ("easy", "flaky", "hard")]
"""


@pytest.fixture
def experiment(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return questions(tmp_path, server.url)


@pytest.fixture
def python_task(tmp_path, monkeypatch):
    files = {
        "resumed_task.py": TASK,
        "resumed_parts/__init__.py": "",
        "resumed_parts/rules.py": "from .numbers import GOAL\n",
        "resumed_parts/numbers.py": "GOAL = 2\n",
        "resumed_parts/late.py": "MOVES = [1]\n",
        "e.toml": 'task = { kind = "python", entry = "resumed_task:problems" }\narm = [{ depth = 2 }]',
    }
    (tmp_path / "resumed_parts").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield tmp_path / "e.toml"
    for name in [name for name in sys.modules if name.startswith("resumed_")]:
        del sys.modules[name]


def row_count(folder):
    results = folder / "results.jsonl"
    return results.read_bytes().count(b"\n") if results.exists() else 0


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "the run is stuck"
        time.sleep(0.001)


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def refusal(experiment, out="out", **options):
    """The message with which a run is refused. It must leave the folder as it is."""

    def files():
        return {file: file.read_bytes() for file in Path(out).rglob("*.*")}

    before = files()
    with pytest.raises(bw.InputError) as caught:
        bw.run(experiment, out=out, **options)
    assert files() == before
    return str(caught.value)


@pytest.mark.slow
def test_kills_at_random_moments_lose_and_double_nothing(command, tmp_path):
    rng = random.Random(0)
    out = tmp_path / "runs/e"
    with MockServer("sglang") as server:
        arguments = ["run", questions(tmp_path, server.url, count=170)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-c", LAUNCHER, *arguments], cwd=tmp_path, **pipes) as launcher:

            def ask():
                print(file=launcher.stdin, flush=True)
                return int(launcher.stdout.readline())

            for kill in [signal.SIGKILL, signal.SIGTERM, signal.SIGINT] * (KILLS // 3):
                # However late the signal comes, the run cannot have got far.
                server.faults = deque([None] * 36 + ["stall"] * 100)
                before = row_count(out)
                child = ask()
                try:
                    wait_for(lambda before=before: row_count(out) > before)
                    time.sleep(rng.uniform(0, 0.01))
                finally:
                    os.kill(child, kill)
                assert ask() == -kill
                assert before < row_count(out) < 4 * 170
        server.faults.clear()
        command(*arguments)
        unbroken = bw.run(arguments[1], out=tmp_path / "unbroken")
    assert list(out.parent.iterdir()) == [out]
    assert contents(out) == contents(unbroken.folder)
    assert [len(part) for part in contents(out)] == [4 * 170] * 2
    assert set(map(str, lines(out / "prompts.jsonl"))) == set(map(str, lines(unbroken.folder / "prompts.jsonl")))


@pytest.mark.parametrize(
    "kept",
    [
        {"results": 0, "trees": 0, "prompts": 0.5, "engine": 0},
        {"results": 5, "trees": 5.5},
        {"results": 5, "trees": 6},
        {"results": 5.5, "trees": 6},
        {"results": 5.999, "trees": 6},
        {"engine": 0.5},
        # A loss of power takes more from one file than from another.
        {"results": 5, "trees": 9},
        {"results": 9, "trees": 5},
    ],
    ids=str,
)
def test_torn_files_are_repaired(kept, experiment):
    unbroken = contents(folder := bw.run(experiment, out="out").folder)
    cut(folder, **kept)
    assert bw.run(experiment, out=folder).summary
    assert contents(folder) == unbroken


def test_a_full_disk_is_named_and_the_run_resumes(experiment, server, tmp_path):
    isolated = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c"]
    (tmp_path / "disk").mkdir()
    mount = "mount -t tmpfs -o size=96k none disk"
    run = '"$0" run e.toml --out disk/out'
    questions(tmp_path, server.url, count=40)
    if shutil.which("unshare") and subprocess.run([*isolated, mount], capture_output=True).returncode == 0:
        script = [*isolated, f"{mount} && {run}; echo $?; cp -r disk/out out"]
        cause = "No space left"
    else:
        script = ["sh", "-c", f"(ulimit -f 64; {run}); echo $?; cp -r disk/out out"]
        cause = "File too large"
    done = subprocess.run([*script, BRANCHWISE], capture_output=True, text=True)
    assert done.stdout == "2\n", done.stderr
    assert "cannot write disk/out/" in done.stderr
    assert cause in done.stderr
    assert 0 < len(lines(tmp_path / "out/results.jsonl")) < 160
    assert contents(bw.run(experiment, out="out").folder) == contents(bw.run(experiment, out="unbroken").folder)


def test_without_a_folder_the_latest_unfinished_one_that_fits_is_resumed(experiment):
    first = bw.run(experiment)
    second = bw.run(experiment)
    assert [str(run.folder) for run in (first, second)] == ["runs/e", "runs/e-2"]
    cut(second.folder, results=5, trees=5)
    assert str(bw.run(experiment, overrides={"arm.reply_tokens": 5}).folder) == "runs/e-3"
    resumed = bw.run(experiment)
    assert (resumed.folder, resumed.rows[:5]) == (second.folder, second.rows[:5])
    assert contents(resumed.folder) == contents(first.folder)


def test_an_unfinished_folder_is_found_after_an_earlier_one_was_deleted(experiment):
    first = bw.run(experiment)
    second = bw.run(experiment)
    cut(second.folder, results=5, trees=5)
    shutil.rmtree(first.folder)
    assert bw.run(experiment).folder == second.folder


def test_a_smaller_run_does_not_mark_a_larger_one_as_finished(experiment):
    folder = bw.run(experiment).folder
    cut(folder, results=5, trees=5)
    bw.run(experiment, overrides={"task.limit": 2})
    assert bw.run(experiment).folder == folder


def test_a_changed_setting_or_data_set_is_refused(experiment, tmp_path):
    bw.run(experiment, out="out")
    changed = refusal(experiment, overrides={"arm.self_consistency.iterations": 3, "arm.greedy.reply_tokens": 7})
    assert changed.splitlines()[1:] == [
        "  arm.greedy.reply_tokens was 6 and is now 7",
        "  arm.self_consistency.iterations was 2 and is now 3",
    ]
    assert "arm.greedy.tokens was absent and is now 500" in refusal(experiment, overrides={"tokens": 500})
    assert 'task.keys.stop was absent and is now ["."]' in refusal(experiment, overrides={"task.stop": ["."]})
    edit(tmp_path / "sums.jsonl", "5 + 5", "5 * 2")
    assert "task.files.sums.jsonl was" in refusal(experiment)


def test_a_changed_prompt_is_refused(server, tmp_path):
    experiment = blocks(server.url)
    out = tmp_path / "out"
    mine = tmp_path / "mine.txt"
    shutil.copy(
        bw.run(experiment, out=tmp_path / "first", overrides={"task.limit": 1}).folder / "prompts/policy.txt", mine
    )
    overrides = {"task.limit": 1, "task.prompts.policy": str(mine)}
    bw.run(experiment, out=out, overrides=overrides)
    edit(mine, "shortest", "best")
    assert "the prompt policy.txt has changed" in refusal(experiment, out, overrides=overrides)


def test_changed_weights_are_refused_but_moved_ones_are_not(tiny_llama, tmp_path):
    def experiment(name, **model):
        return blocks(None) | {"model": {"name": str(name), "kv_cache": "16MiB", **model}, "arm": [SCORED]}

    out = tmp_path / "out"
    moved = shutil.copytree(tiny_llama.folder, tmp_path / "moved")
    rows = bw.run(experiment(tiny_llama.folder), out=out).rows
    assert bw.run(experiment(moved, device="cpu", kv_cache="8MiB"), out=out).rows == rows
    assert 'models.model.dtype was "f32" and is now "bf16"' in refusal(experiment(moved, dtype="bf16"), out)
    weights = max(moved.glob("*.safetensors"))
    weights.write_bytes(weights.read_bytes()[:-2] + b"\0\0")
    assert "arm.scored.models.model.revision was" in refusal(experiment(moved), out)


@pytest.mark.parametrize("file", ["resumed_task.py", "resumed_parts/numbers.py", "resumed_parts/late.py"])
def test_a_changed_python_source_is_refused(file, python_task, tmp_path):
    rows = bw.run(python_task, out="out").rows
    assert bw.run(python_task, out="out").rows == rows
    (tmp_path / file).write_text((tmp_path / file).read_text() + "CHANGED = True\n")
    [difference] = refusal(python_task).splitlines()[1:]
    assert difference.startswith(f"  task.files.{Path(file).name} was ")


def test_a_run_uses_the_source_that_its_fingerprint_has(python_task, tmp_path):
    assert any(row["solved"] for row in bw.run(python_task, out="before").rows)
    edit(tmp_path / "resumed_parts/numbers.py", "2", "200")
    assert not any(row["solved"] for row in bw.run(python_task, out="after").rows)


def test_added_arms_seeds_and_problems_are_welcome(server, tmp_path):
    whole = blocks(server.url) | {"seeds": [0, 1]}
    first = bw.run(
        blocks(server.url) | {"arm": [UNIFORM], "seeds": [1]}, out=tmp_path / "a", overrides={"task.limit": 2}
    )
    grown = bw.run(whole, out=first.folder, overrides={"concurrency": 5})
    assert grown.rows[:2] == first.rows
    assert contents(grown.folder) == contents(bw.run(whole, out=tmp_path / "b").folder)
    shrunk = bw.run(whole | {"arm": [SCORED], "seeds": [0]}, out=first.folder)
    assert (shrunk.rows, len(shrunk.summary["arms"])) == (grown.rows, 2)


def test_a_second_writer_is_refused_until_the_first_is_dead(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with MockServer(faults=[None] * 30 + ["stall"] * 4, stall_seconds=3600) as server:
        experiment = questions(tmp_path, server.url)
        with subprocess.Popen([BRANCHWISE, "run", experiment, "--out", "out"]) as first:
            try:
                wait_for(lambda: not server.faults)
                with pytest.raises(bw.InputError, match="another process is writing out"):
                    bw.run(experiment, out="out")
            finally:
                first.kill()
        assert contents(bw.run(experiment, out="out").folder) == contents(bw.run(experiment, out="unbroken").folder)


def test_a_failed_search_is_counted_apart_and_tried_again(python_task, command, tmp_path):
    (tmp_path / "outage").touch()
    assert "1 of 3 searches failed" in command("run", python_task, "--out", "out", status=2).stderr
    failed = bw.load_run("out")
    assert [(arm["problems"], arm["solved"], arm["errors"]) for arm in failed.summary["arms"]] == [(3, 1, 1)]
    assert [row["problem"] for row in failed.rows if "the simulator is down" in (row["error"] or "")] == ["flaky"]
    (tmp_path / "outage").unlink()
    resumed = bw.run(python_task, out="out")
    assert [(arm["problems"], arm["solved"], arm["errors"]) for arm in resumed.summary["arms"]] == [(3, 2, 0)]
    assert resumed.rows[:2] == [row for row in failed.rows if not row["error"]]
    assert sorted(map(key, lines(tmp_path / "out/trees.jsonl"))) == sorted(map(key, resumed.rows))


def test_the_same_command_tries_a_failed_search_again(python_task, tmp_path):
    (tmp_path / "outage").touch()
    failed = bw.run(python_task)
    (tmp_path / "outage").unlink()
    assert bw.run(python_task).folder == failed.folder


def test_a_newer_format_and_a_folder_of_other_files_are_refused(experiment, tmp_path):
    info = bw.run(experiment, out="out").info
    (tmp_path / "out/run.json").write_text(json.dumps(info | {"format": 2}))
    assert "it has run format 2, and this version of Branchwise reads format 1" in refusal(experiment)
    (tmp_path / "out/run.json").unlink()
    assert "out has a results.jsonl but no run.json" in refusal(experiment)
