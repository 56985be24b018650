"""Who decides what is handed in, and what a grader's fault costs."""

import json

import branchwise as bw
import pytest
from mock_model import decode
from mock_server import MockServer

RIGHT = " three apples and four more make seven, so the answer is 7"
WRONG = " 8"
CLIMB = """
import branchwise as bw

class Climb(bw.Problem):
    statement = "Climb as high as three steps take you."

    def __init__(self, id):
        self.id = id

    def initial(self):
        return 0

    def actions(self, height, ctx):
        return [1, 2]

    def step(self, height, by, ctx):
        return bw.Step(height + by, reward=by, terminal=ctx.depth == 2)

    def grade(self, plan, height):
        if self.id == "ungraded":
            raise TimeoutError("the held-out evaluation timed out")
        return height == 6

class Walk(bw.Problem):
    def initial(self):
        return ""

    def actions(self, way, ctx):
        return ["on"] if way else ["on", "give up"]

    def step(self, way, move, ctx):
        reward = -1 if move == "on" else -0.5
        return bw.Step(way + move, reward=reward, goal=way + move == "onon", terminal=move != "on")

climbs = [Climb("graded"), Climb("ungraded")]
walks = [Walk()]
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "climbing.py").write_text(CLIMB)

    def run(entry, out="out", **arm):
        return bw.run({"task": {"kind": "python", "entry": f"climbing:{entry}"}, "arm": [arm]}, out=out)

    return run


def best_of_twelve(folder, **arm):
    rows = [{"question": f"3 + 4, no. {number}?", "answer": "7"} for number in range(8)]
    (folder / "sums.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    task = {"kind": "questions", "problems": folder / "sums.jsonl", "grader": "number"}
    with MockServer("vllm") as server:
        server._protocol.constraint = lambda body: lambda rng: rng.choice([RIGHT, WRONG])
        arms = [{"algorithm": "best_of_n", "iterations": 12} | arm]
        return bw.run({"model": {"url": server.url}, "task": task, "arm": arms}, out=folder / "out")


@pytest.mark.parametrize("margin", [1, 1e-3])
def test_a_verdict_decides_however_unlikely_its_favourite_is(margin, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rating.py").write_text(f"def rate(problem, steps):\n    return {margin} * steps[-1].endswith('7')\n")
    assert all(row["solved"] for row in best_of_twelve(tmp_path, function="rating:rate").rows)


def test_without_a_judge_a_reply_is_worth_its_mean_log_probability(tmp_path):
    for tree in best_of_twelve(tmp_path).trees():
        for candidate in tree.candidates:
            _, reply = tree.nodes[candidate.path[-1]].made_by
            assert candidate.reward == pytest.approx(reply.logprob / len(reply.token_ids), rel=1e-4)


def test_a_graders_fault_costs_one_rows_grade_and_not_its_search(run):
    done = run("climbs", algorithm="beam", depth=3)
    graded, ungraded = sorted(done.rows, key=lambda row: row["problem"])
    assert (graded["solved"], graded["error"]) == (True, None)
    assert not ungraded["solved"]
    assert "timed out" in ungraded["error"]
    assert (ungraded["plan"], ungraded["expansions"]) == (["2", "2", "2"], graded["expansions"])
    assert [tree.statement for tree in done.trees()] == ["Climb as high as three steps take you."] * 2

    from climbing import climbs

    result = bw.search(climbs, bw.Beam(depth=3), errors="keep")[1]
    assert isinstance(result.error, TimeoutError)
    assert result.plan == [2, 2, 2]


def test_choosing_again_puts_a_goal_first_as_the_search_does(run):
    first = run("walks", algorithm="best_of_n", iterations=12, stop_at_goal=False)
    again = bw.regrade(first, out="again", overrides={"arm.aggregate": "mean"})
    assert [done.rows[0]["plan"] for done in (first, again)] == [["on", "on"]] * 2
    assert first.summary["arms"][0]["at_k"]["best"][-1] == 1


@pytest.mark.parametrize("algorithm", ["beam", "diverse_beam"])
def test_the_likelihood_breaks_a_beams_ties(algorithm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lenient.py").write_text("def rate(problem, steps):\n    return 1.0\n")

    def line(prompt, rng):
        return "The answer is 7" if prompt.endswith("\n") else rng.choice([" add them up\n", " QZXJ#@!QZXJ#@!\n"])

    arm = {"algorithm": algorithm, "width": 1, "samples": 12, "method": "lines", "function": "lenient:rate"}
    with MockServer("vllm") as server:
        server._protocol.constraint = lambda body: lambda rng: line(decode(body["prompt"]), rng)
        done = bw.run({"model": {"url": server.url}, "task": {"kind": "questions"}, "arm": [arm]}, out="out")
    assert {row["plan"][0].strip() for row in done.rows} == {"add them up"}


def test_choosing_again_among_paths_that_were_never_graded_is_refused(run):
    first = run("climbs", algorithm="beam", depth=2)
    with pytest.raises(bw.InputError, match="end at the depth limit"):
        bw.regrade(first, out="again", overrides={"arm.aggregate": "min"})


def test_free_api_calls_are_sampled_and_the_others_cannot_be(tmp_path):
    def run(call):
        arm = {"algorithm": "self_consistency", "iterations": 8, "call": call, "retriever": "none"}
        experiment = {"model": {"url": server.url}, "task": {"kind": "apibench", "limit": 1}, "arm": [arm]}
        return bw.run(experiment, out=tmp_path / call)

    with MockServer("vllm") as server:
        server._protocol.constraint = lambda body: lambda rng: f" load({rng.random()})\n"
        [tree] = run("free").trees()
        assert len({candidate.answer for candidate in tree.candidates}) == 8
        with pytest.raises(bw.InputError, match="nothing to sample"):
            run("constrained")
