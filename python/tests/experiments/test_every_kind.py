"""The contract: whatever works for one kind of task works for all, or is refused with the reason."""

import itertools
import json
from collections import Counter

import branchwise as bw
import pytest
from branchwise._core.defaults import SEARCH
from kinds import write_kinds
from mock_server import MockServer
from scripted_server import call

KINDS = ["pddl", "questions", "code", "problem", "environment"]
VOTES = ["majority", "weighted_vote", "rap_vote"]
SELECTIONS = ["best_reward", "most_visits", *VOTES]
SAMPLERS = ["best_of_n", "self_consistency", "smc", "deepconf"]
# What the model on the mock server may write. For the other kinds it only scores.
REPLIES = {
    "questions": [" 2", " The answer is 2", " It is 2", " 3", " 4"],
    "code": [f"\n    return {result}\n" for result in ("a + b", "a + b", "a + b", "a * b", "1")],
    "environment": [call("press", key=1), call("press", key=2)],
}
WITHOUT_ANSWERS = ["pddl", "environment"]
WITH_LISTED_ACTIONS = ["pddl", "problem"]


@pytest.fixture(params=KINDS)
def name(request):
    return request.param


@pytest.fixture
def kind(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_kinds(tmp_path)[name]


@pytest.fixture
def run(name, kind):
    """Runs one arm on the mock server."""
    folders = map(str, itertools.count())

    def run(algorithm, **keys):
        arm = kind.arm | {"algorithm": algorithm} | ({} if algorithm in ("greedy", "smc") else {"iterations": 6}) | keys
        experiment = {"model": {"url": server.url, "chat": name != "code"}, "task": kind.task, "arm": [arm]}
        return bw.run(experiment, out=next(folders), progress=False)

    with MockServer("vllm") as server:
        if name in REPLIES:
            server._protocol.constraint = lambda body: lambda rng: rng.choice(REPLIES[name])
        yield run


def handed_in(run):
    assert [row["error"] for row in run.rows if row["error"]] == []
    return {row["problem"]: (row["plan"], row["answer"], row["solved"]) for row in run.rows}


def shapes(run):
    """What each search did."""
    nodes = {tree.problem: [(node.parent, node.action, node.visits) for node in tree.nodes] for tree in run.trees()}
    return json.dumps(sorted((row["problem"], row["iterations"], nodes[row["problem"]]) for row in run.rows))


@pytest.mark.slow
def test_each_algorithm_searches_in_its_own_way_or_is_refused(name, run):
    runs = {algorithm: run(algorithm) for algorithm in SEARCH}
    if name in WITH_LISTED_ACTIONS:
        assert all("needs actions that a model writes" in row["error"] for row in runs.pop("deepconf").rows)
    for algorithm, done in runs.items():
        assert handed_in(done)
        assert done.info["arms"][0]["search"]["algorithm"] == algorithm
        assert algorithm == "greedy" or shapes(done) != shapes(runs["greedy"]), algorithm

    for tree in runs["greedy"].trees():
        taken = [node.parent for node in tree.nodes[1:] if node.status != "untried"]
        assert len(taken) == len(set(taken))
    for algorithm, paths in {"self_consistency": 6, "smc": 8, "rap": 6}.items():
        assert {tree.nodes[0].visits for tree in runs[algorithm].trees()} == {paths}, algorithm
    for algorithm in ("beam", "diverse_beam"):
        assert all(row["iterations"] <= 2 for row in runs[algorithm].rows)


def best_by_plain_rule(tree, select):
    """The candidates that may win, or `None` where this test has no rule of its own."""
    at_goal = [candidate for candidate in tree.candidates if candidate.ending == "goal"]
    candidates = at_goal or tree.candidates
    if select == "best_reward":
        worth = [candidate.reward if candidate.merit is None else candidate.merit for candidate in candidates]
        return [candidate for candidate, own in zip(candidates, worth, strict=True) if own == max(worth)]
    if select == "majority" and all(candidate.answer is not None for candidate in candidates):
        votes = Counter()
        for candidate in candidates:
            votes[candidate.answer] += candidate.votes
        return [candidate for candidate in candidates if votes[candidate.answer] == max(votes.values())]
    return None


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["mcts", "best_of_n"])
def test_each_selection_decides_what_is_handed_in_or_is_refused(algorithm, name, run):
    first = run(algorithm, stop_at_goal=False)
    for select in SELECTIONS:
        if select in VOTES and name in WITHOUT_ANSWERS and algorithm not in SAMPLERS:
            with pytest.raises(bw.InputError, match="select: a vote needs paths that agree"):
                run(algorithm, select=select)
            continue
        done = run(algorithm, select=select, stop_at_goal=False)
        if select == "most_visits":
            with pytest.raises(bw.InputError, match="need a new search"):
                bw.regrade(first, out="refused", overrides={"arm.select": select})
        else:
            again = bw.regrade(first, out=f"as-{select}", overrides={"arm.select": select})
            assert handed_in(again) == handed_in(done), select
        for tree in done.trees():
            if select == "most_visits":
                for node in (tree.nodes[at] for at in tree.path):
                    assert node.visits == max(other.visits for other in tree.nodes if other.parent == node.parent)
            elif any(path.ending in ("goal", "finished") for path in tree.candidates) or name == "code":
                best = best_by_plain_rule(tree, select)
                assert tree.path in [candidate.path for candidate in best or tree.candidates], select


@pytest.mark.slow
def test_each_budget_and_control_takes_effect_or_is_refused(name, run):
    whole = run("mcts", stop_at_goal=False)
    for budget, amount in {"iterations": 1, "expansions": 1, "tokens": 1, "seconds": 1e-6}.items():
        cut = run("mcts", stop_at_goal=False, **{budget: amount})
        assert {row["stop"] for row in cut.rows} == {budget}
        assert all(row["iterations"] <= 1 for row in cut.rows)
    assert all(row["iterations"] > 1 for row in whole.rows)

    if name == "code":
        with pytest.raises(bw.InputError, match="drafts cannot be listed"):
            run("mcts", policy="uniform")
    else:
        for tree in run("mcts", policy="uniform").trees():
            assert len({node.prior for node in tree.nodes if node.parent == 0}) == 1
        assert any(len({node.prior for node in tree.nodes if node.parent == 0}) > 1 for tree in whole.trees())


@pytest.mark.slow
def test_a_run_is_regraded_exported_and_reported(run, tmp_path):
    done = run("mcts", stop_at_goal=False, iterations=12)
    assert any(row["candidates_right"] for row in done.rows)
    assert handed_in(bw.regrade(done, out="again")) == handed_in(done)
    for form in ("sft", "preference", "unpaired", "value"):
        assert bw.export(done, form, tmp_path / f"{form}.jsonl") > 0, form
    assert done.rows[0]["problem"] in bw.report(done).html


@pytest.mark.slow
def test_a_round_of_learning_trains_an_adapter_and_evaluates_it(name, kind):
    search = kind.arm | {"algorithm": "mcts", "iterations": 8}
    experiment = {
        "model": {"name": "smollm2-135m-instruct", "device": "cpu", "kv_cache": "256MiB"},
        "task": kind.task | {"limit": 1},
        "arm": [kind.arm | {"algorithm": "greedy"}],
        "learn": {"rounds": 1, "rank": 1, "train": kind.train | {"limit": 1}, "search": search},
    }
    learned = bw.learn.run(experiment, out="learned", progress=False)
    assert learned.rounds[0]["solved"] == 1
    assert learned.rounds[0]["steps"] > 0
    assert [(row["arm"], row["round"]) for row in learned.curve] == [("greedy", 0), ("greedy", 1)]
    assert (learned.adapter / "adapter_config.json").exists()
