"""Tasks whose grade is a number, or several."""

import itertools
import json
import math
import statistics
import subprocess

import branchwise as bw
import numpy
import pytest
from scipy import stats

TASK = """
import branchwise as bw


class Climb(bw.Problem):
    sampled_actions = True

    def __init__(self, height):
        self.id = height

    def initial(self):
        return float(self.id)

    def actions(self, height, ctx):
        return [ctx.rng.random() for _ in range(ctx.samples)]

    def step(self, height, gain, ctx):
        return bw.Step(height + gain, reward=gain, candidate=True)

    def grade(self, plan, height):
        if self.id == 13:
            raise OSError("the checker is down")
        return {"score": height, "steps": len(plan), "seconds": 7}


def problems(heights):
    return [Climb(height) for height in heights]
"""
ARMS = [
    {"name": "flat", "algorithm": "best_of_n", "iterations": 4, "depth": 1},
    {"name": "tree", "algorithm": "ab_mcts", "iterations": 12, "depth": 3},
]


@pytest.fixture
def climb(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "climbing.py").write_text(TASK)

    def run(heights, seeds=(0, 1, 2), out="out", **more):
        task = {"kind": "python", "entry": "climbing:problems", "options": {"heights": heights}}
        return bw.run({"seeds": list(seeds), "task": task, "arm": ARMS}, out=out, **more)

    return run


def interval(values):
    return pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())


def scores(run, arm):
    return {(row["problem"], row["seed"]): row["score"] for row in run.rows if row["arm"] == arm and not row["error"]}


def test_means_and_differences_are_students_over_problems_and_an_error_is_no_zero(climb):
    run = climb([1, 2, 5, 13])
    flat, tree = (
        [statistics.fmean(scores(run, arm)[name, seed] for seed in range(3)) for name in "125"]
        for arm in ("flat", "tree")
    )
    first = run.summary["arms"][0]
    assert (first["score"], first["errors"]) == (pytest.approx(statistics.fmean(flat)), 3)
    assert first["score_interval"] == interval(flat)
    assert first["scores"] == {"steps": 1, "score_seconds": 7}
    [paired] = run.summary["differences"]
    assert paired["score_difference"] == pytest.approx(statistics.fmean(tree) - statistics.fmean(flat))
    assert paired["score_interval"] == interval(numpy.subtract(tree, flat))
    assert bw.load_run(run.folder).rows == run.rows


def test_with_one_problem_the_seeds_are_the_units(climb):
    run = climb([1], seeds=range(5))
    assert run.summary["arms"][1]["score_interval"] == interval(list(scores(run, "tree").values()))
    assert "score_interval" not in climb([1], seeds=[0], out="single").summary["arms"][1]


def test_the_curves_are_the_best_score_so_far(climb):
    run = climb([1, 2], seeds=[0])
    flat, tree = run.summary["arms"]
    pools = [[path.scores["score"] for path in each.candidates] for each in run.trees() if each.arm == "flat"]
    expected = [
        statistics.fmean(max(some) for pool in pools for some in itertools.combinations(pool, k)) for k in (1, 2, 3, 4)
    ]
    assert flat["at_k"]["score"] == pytest.approx(expected)

    def best_by(stored, budget):
        return max(float(node.state) for node in stored.nodes[1:] if node.state and node.iteration <= budget)

    trees = [each for each in run.trees() if each.arm == "tree"]
    assert len(tree["at_budget"]) > 8
    for point in tree["at_budget"]:
        assert point["score"] == pytest.approx(statistics.fmean(best_by(each, point["iterations"]) for each in trees))


def test_the_closing_table_and_a_regrading_keep_the_scores(climb, command):
    run = climb([1, 2, 5])
    printed = command("regrade", "out", "--out", "again").stdout
    assert f"{run.summary['arms'][1]['score']:.3f} (" in printed
    assert "tree against" in printed
    assert bw.load_run("again").summary["arms"] == run.summary["arms"]


class Graded(bw.Problem):
    def __init__(self, grade):
        self.given = grade

    def initial(self):
        return 0

    def actions(self, state, ctx):
        return [1]

    def step(self, state, action, ctx):
        return bw.Step(1, terminal=True)

    def grade(self, plan, state):
        return self.given


@pytest.mark.parametrize(
    ("grade", "solved", "named"),
    [
        (numpy.True_, True, {}),
        (1, True, {"score": 1}),
        (numpy.float32(0.5), False, {"score": 0.5}),
        (7, False, {"score": 7}),
        ({"score": -2, "solved": True, "valid": True}, True, {"score": -2, "valid": 1}),
    ],
)
def test_each_form_of_grade(grade, solved, named):
    [result] = bw.search(Graded(grade), bw.Greedy())
    assert (result.solved, result.scores) == (solved, named)


@pytest.mark.parametrize(
    ("grade", "cause"), [(math.nan, "finite"), ({"f1": 1}, "needs `score`"), ({"score": "A"}, "a number")]
)
def test_a_grade_that_means_nothing_is_an_error(grade, cause):
    with pytest.raises(bw.SearchError, match=cause):
        bw.search(Graded(grade), bw.Greedy())


def test_a_run_keeps_its_source_and_commit_and_the_report_has_no_source(climb, tmp_path):
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"]):
        subprocess.run([*git, *arguments], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    run = climb([1])
    assert (run.info["commit"], (run.folder / "source/climbing.py").read_text()) == (commit, TASK)
    assert "the checker is down" not in (run.folder / "report.html").read_text()
    (tmp_path / "climbing.py").write_text(TASK + "# changed")
    assert climb([1], out="later").info["commit"] == commit + "-dirty"


def test_a_callback_gets_each_row_once_it_is_written(climb, tmp_path):
    seen = []

    def on_row(row):
        seen.append((row, json.loads((tmp_path / "out/results.jsonl").read_text().splitlines()[-1])))

    run = climb([1, 2], on_row=on_row)
    assert seen == [(row, row) for row in run.rows]


def test_a_callback_that_raises_stops_the_run(climb):
    with pytest.raises(KeyError, match="accuracy"):
        climb([1, 2], on_row=lambda row: row["accuracy"])
    assert bw.load_run("out").rows
