"""A run never mixes two versions of a task or takes data from the wrong place, and says if its data is a sample."""

import json
import sqlite3

import branchwise as bw
import pytest
from mock_server import MockServer

TASK = """
import json, os, sqlite3
import branchwise as bw

class Ask(bw.Problem):
    def __init__(self, id, right): self.id, self.right = id, right
    def initial(self): return ""
    def actions(self, state, ctx): return ["a"]
    def step(self, state, action, ctx): return bw.Step(action, terminal=True)
    def grade(self, plan, state): return state == self.right

def stored(): return [Ask(*row) for row in sqlite3.connect("rows.db").execute("select * from rows")]
def cached():
    rows = json.load(open(os.path.expanduser("~/.cache/sets/rows.json")))
    return [Ask(id, lambda right=right: right) for id, right in rows]
"""


def write_rows(folder, right):
    rows = [(f"q{number}", right) for number in range(3)]
    (folder / ".cache/sets").mkdir(parents=True, exist_ok=True)
    (folder / ".cache/sets/rows.json").write_text(json.dumps(rows))
    with sqlite3.connect(folder / "rows.db") as database:
        database.executescript("drop table if exists rows; create table rows (id, right)")
        database.executemany("insert into rows values (?, ?)", rows)


@pytest.fixture
def begun(command, tmp_path, monkeypatch):
    def begin(entry):
        monkeypatch.setenv("HOME", str(tmp_path))
        (tmp_path / "mine.py").write_text(TASK)
        (tmp_path / "e.toml").write_text(f'task = {{ kind = "python", entry = "mine:{entry}" }}\n[[arm]]\n')
        write_rows(tmp_path, "a")
        command("run", "e.toml", "--out", "out", "--set", "task.limit=1")

    return begin


@pytest.mark.parametrize(("entry", "cause"), [("stored", "other attributes"), ("cached", "rows.json")])
def test_data_that_has_changed_out_of_sight_is_noticed(entry, cause, begun, command, tmp_path):
    begun(entry)
    command("run", "e.toml", "--out", "out", "--set", "task.limit=2")
    write_rows(tmp_path, "b")
    assert cause in command("run", "e.toml", "--out", "out", status=2).stderr
    assert cause in command("regrade", "out", "--out", "again", status=2).stderr


def test_old_verdicts_are_not_passed_off_as_a_new_checkers(begun, command, tmp_path):
    begun("stored")
    command("regrade", "out", "--out", "same")
    (tmp_path / "mine.py").write_text(TASK.replace("state ==", "state !="))
    assert "mine.py" in command("regrade", "out", "--out", "again", status=2).stderr


def test_a_regrading_that_was_cut_short_is_done_again(begun, command, tmp_path):
    begun("stored")
    command("regrade", "out", "--out", "again")
    whole = (tmp_path / "again/results.jsonl").read_text()
    assert "already holds a run" in command("regrade", "out", "--out", "again", status=2).stderr
    (tmp_path / "again/summary.json").unlink()
    (tmp_path / "again/results.jsonl").write_text(whole[:20])
    command("regrade", "out", "--out", "again")
    assert (tmp_path / "again/results.jsonl").read_text() == whole
    assert len((tmp_path / "again/trees.jsonl").read_text().splitlines()) == 1


def test_only_a_path_that_is_typed_is_looked_for_in_the_working_folder(command, tmp_path):
    (tmp_path / "study").mkdir()
    (tmp_path / "study/e.toml").write_text(
        'task = { kind = "game24", problems = "p.csv" }\n[[arm]]\npolicy = "uniform"'
    )
    (tmp_path / "p.csv").write_text("Puzzles\n1 1 4 6\n")
    assert "study/p.csv is not there" in command("run", "study/e.toml", status=2).stderr
    assert "sample" not in command("run", "study/e.toml", "--set", "task.problems=p.csv").stdout


@pytest.mark.parametrize("task", [{"kind": "gsm8k"}, {"kind": "python", "entry": "branchwise.tasks:math_problems"}])
def test_every_output_says_that_the_data_is_a_sample(task, command, tmp_path):
    keys = "\n".join(f"task.{key} = {json.dumps(value)}" for key, value in task.items())
    with MockServer("vllm") as server:
        arm = '[[arm]]\nalgorithm = "greedy"\nreply_tokens = 4\ndepth = 1'
        (tmp_path / "e.toml").write_text(f'model.url = "{server.url}"\n{keys}\n{arm}')
        assert "bundled sample" in command("run", "e.toml", "--dry-run").stdout
        assert "bundled sample" in command("run", "e.toml", "--out", "out").stdout
    run = bw.load_run(tmp_path / "out")
    assert [record["sample"] for record in (run.info, run.summary, run.rows[0])] == [True] * 3
    assert bw.export(run, "value", tmp_path / "rows.jsonl")
    assert json.loads((tmp_path / "rows.jsonl").read_text().splitlines()[0])["sample"]
