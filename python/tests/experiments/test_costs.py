"""No search exceeds a budget, and a point on a curve costs what a run with that budget does."""

import json
import random
import statistics

import branchwise as bw
import pytest
from checkpoints import make
from plain_server import plain_server
from small_runs import lines

ALGORITHMS = [
    *("greedy", "best_of_n", "self_consistency", "beam", "diverse_beam", "depth_first", "best_first"),
    *("rap", "mcts", "puct", "gumbel", "smc", "ab_mcts", "deepconf"),
]


@pytest.fixture(scope="module")
def models(tiny_llama, tmp_path_factory):
    judge = make(tmp_path_factory.mktemp("judge"), "qwen2", num_hidden_layers=3)
    settings = {"device": "cpu", "kv_cache": "32MiB", "threads": 1}
    return {"model": {"name": tiny_llama.folder} | settings, "models": {"judge": {"name": judge.folder} | settings}}


def questions(folder, words):
    rows = [{"question": f"{number} " + "a long prompt " * words, "answer": "7"} for number in range(3)]
    (folder / "q.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return {"kind": "questions", "problems": folder / "q.jsonl"}


def random_budgets(rng):
    budgets = {
        "tokens": rng.randint(20, 500),
        "generated_tokens": rng.randint(1, 150),
        "flops": rng.uniform(2e6, 6e7),
        "expansions": rng.randint(1, 12),
    }
    return {key: budgets[key] for key in rng.sample(list(budgets), rng.choice([1, 1, 2]))}


def random_arm(rng, algorithm, kind):
    arm = {"algorithm": algorithm, "depth": rng.randint(2, 8), "iterations": 50}
    if algorithm in ("best_of_n", "self_consistency", "mcts", "rap", "deepconf"):
        arm["parallel_leaves"] = rng.choice([1, 3, 16])
    if kind == "questions":
        arm |= {"method": rng.choice(["whole", " ", "lines"]), "reply_tokens": rng.randint(3, 40)}
    elif algorithm != "deepconf":
        arm["world_model"] = rng.choice(["simulator", "model"])
    if rng.random() < 0.5:
        arm["judge"] = {"model": "judge", "labels": [" yes", " no"]}
    return arm


@pytest.mark.parametrize("kind", ["questions", "pddl"])
@pytest.mark.parametrize("seed", range(3))
def test_no_algorithm_exceeds_any_budget(kind, seed, models, tmp_path):
    rng = random.Random(seed)
    blocks = {"kind": "pddl", "generate": {"count": 2, "steps": 4, "blocks": 3}, "shots": 0}
    task = questions(tmp_path, 3) if kind == "questions" else blocks
    algorithms = [name for name in ALGORITHMS if kind == "questions" or name != "deepconf"]
    scale = 1 if kind == "questions" else 4
    arms = {}
    for number, algorithm in enumerate(algorithms * 3):
        budgets = {key: limit * scale for key, limit in random_budgets(rng).items()}
        arms[str(number)] = random_arm(rng, algorithm, kind) | budgets | {"name": str(number)}
    run = bw.run(models | {"task": task, "arm": list(arms.values())}, out=tmp_path / "run")
    curves = {(line["arm"], line["problem"]): line for line in lines(run.folder / "curves.jsonl")}
    for row in run.rows:
        flops = sum(usage["flops"] for usage in curves[row["arm"], row["problem"]].get("by_model", {}).values())
        spent = {"tokens": row["tokens_distinct"], "generated_tokens": row["tokens_generated"], "flops": flops}
        arm = arms[row["arm"]]
        assert row["error"] is None, (arm, row)
        assert (flops > 0) == (row["tokens_distinct"] > 0)
        for key, amount in (spent | {"expansions": row["expansions"]}).items():
            assert amount <= arm.get(key, amount), (key, arm, row)
    assert {"tokens", "flops"} <= {row["stop"] for row in run.rows}


@pytest.mark.parametrize("seed", range(4))
def test_each_point_of_a_sampling_curve_costs_what_a_run_with_so_many_paths_does(seed, models, tmp_path):
    rng = random.Random(seed)
    counts = [1, 2, 5, 12]
    arm = random_arm(rng, rng.choice(["best_of_n", "self_consistency"]), "questions") | {"iterations": counts}
    run = bw.run(models | {"task": questions(tmp_path, rng.randint(1, 60)), "arm": [arm]}, out=tmp_path / "run")
    curve = run.summary["arms"][-1]["at_k"]
    for count, real in zip(counts, run.summary["arms"], strict=True):
        tokens = statistics.fmean(row["tokens_distinct"] for row in run.rows if row["arm"] == real["name"])
        assert curve["tokens"][count - 1] == pytest.approx(tokens, rel=0.1)
        assert curve["flops"][count - 1] == pytest.approx(real["flops"] / real["problems"], rel=0.1)


def test_an_algorithm_that_plans_by_its_budget_has_no_curve_of_smaller_ones(tmp_path):
    arm = {"algorithm": ["mcts", "gumbel"], "policy": "uniform", "stop_at_goal": False}
    run = bw.run({"task": {"kind": "pddl", "generate": {"count": 2, "steps": 6}}, "arm": [arm]}, out=tmp_path)
    assert ["at_budget" in arm for arm in run.summary["arms"]] == [True, False]


def test_hidden_reasoning_is_counted_as_the_server_reports_it(tmp_path):
    choice = {"message": {"content": "7"}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 20, "completion_tokens": 1506}
    experiment = {
        "task": questions(tmp_path, 1) | {"chat": True},
        "arm": [{"algorithm": "greedy", "reward": {"likelihood": 0}}],
    }
    with plain_server(lambda *_: {"choices": [choice], "usage": usage}) as server:
        run = bw.run(experiment | {"model": {"url": server.url}}, out=tmp_path / "run")
    assert {(row["tokens_generated"], row["tokens_distinct"]) for row in run.rows} == {(1506, 1526)}


def test_the_arms_of_a_bundled_study_may_write_equally_much():
    for name in ("math500", "math500-gpu"):
        arms = json.loads(bw._native.read_experiment(name, "{}", []))["arm"]
        steps = [arm["depth"] if "method" in arm else 1 for arm in arms]
        assert len({arm.get("reply_tokens", 256) * count for arm, count in zip(arms, steps, strict=True)}) == 1
