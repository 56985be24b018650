"""Scaling studies: mathematics, curves for every budget, cost by model, grading again, and watching."""

import itertools
import json
import random
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import branchwise as bw
import pytest
from checkpoints import make
from plain_server import plain_server

BLOCKS = {"kind": "pddl", "generate": {"count": 12, "steps": 6}}
REPLIES = [r"$\boxed{0.5}$", r"\boxed{\frac12}", r"\boxed{3}", r"The answer is $3$.", r"\boxed{4}", "No idea"]
SCORES = "import zlib\ndef score(problem, steps):\n    return zlib.crc32((problem + steps[-1]).encode()) / 2**32\n"


@pytest.fixture
def sampled(tmp_path, monkeypatch):
    """Seven replies to each of five problems, from a server that is then gone."""
    monkeypatch.chdir(tmp_path)
    Path("scores.py").write_text(SCORES)
    Path("m.csv").write_text("ID,Question,Answer,Other\n" + "".join(f"q{n},Q{n},1/2,003\n" for n in range(5)))

    def reply(path, body):
        draw = random.Random(body["seed"])
        content = f"Try {draw.random()}. {draw.choice(REPLIES)}"
        return {
            "choices": [{"message": {"content": content}, "finish_reason": "length" if "No" in content else "stop"}]
        }

    task = {"kind": "math", "problems": "m.csv", "chat": True, "system": "Be exact."}
    arm = {"algorithm": "self_consistency", "iterations": 7, "function": "scores:score", "presence_penalty": 0.1}
    with plain_server(reply) as server:
        run = bw.run({"model": {"url": server.url}, "task": task, "arm": [arm]}, out="run")
    body = server.asked[-1][1]
    assert (body["messages"][0], body["presence_penalty"]) == ({"role": "system", "content": "Be exact."}, 0.1)
    return run


def chosen(paths, weight):
    """Whether a vote is right, in the plainest way."""
    answered = [candidate for candidate in paths if candidate.answer is not None]

    def standing(path):
        return sum(weight(other) for other in answered if other.party == path.party), path.reward

    return bool(answered) and max(answered, key=standing).right


@pytest.mark.slow
def test_at_k_agrees_with_brute_force(sampled):
    [arm] = sampled.summary["arms"]
    pools = [tree.candidates for tree in sampled.trees()]
    rules = {
        "pass": lambda paths: any(path.right for path in paths),
        "majority": lambda paths: chosen(paths, lambda path: 1),
        "weighted": lambda paths: chosen(paths, lambda path: path.reward),
        "best": lambda paths: chosen(paths, lambda path: 0),
    }
    for (name, rule), k in itertools.product(rules.items(), range(1, 8)):
        verdicts = [rule(subset) for pool in pools for subset in itertools.combinations(pool, k)]
        assert arm["at_k"][name][k - 1] == pytest.approx(sum(verdicts) / len(verdicts)), (name, k)
    assert arm["at_k"]["majority"][-1] == pytest.approx(arm["accuracy"])
    assert len({tuple(arm["at_k"][name]) for name in rules}) == 4
    assert all(len({path.party for path in pool if path.right}) <= 1 for pool in pools)
    assert arm["counts"] == {"replies": 35, "cut_off": sum(path.answer is None for pool in pools for path in pool)}


@pytest.mark.slow
def test_a_run_is_graded_and_voted_on_again_without_its_model(sampled, command):
    [before] = sampled.summary["arms"]
    assert bw.regrade(sampled, out="same").summary["arms"][0]["at_k"] == before["at_k"]
    for select, curve in [("best_reward", "best"), ("weighted_vote", "weighted")]:
        [arm] = bw.regrade(sampled, out=select, overrides={"arm.select": select}).summary["arms"]
        assert arm["accuracy"] == pytest.approx(before["at_k"][curve][-1])
    assert "cut off" in command("regrade", "run", "--out", "other", "--set", "task.answer=Other").stdout
    other = bw.load_run("other")
    assert all(candidate.right == (candidate.answer == "3") for tree in other.trees() for candidate in tree.candidates)
    assert all(row["solved"] == (row["answer"] == "3") for row in other.rows)
    assert "needs a new search" in command("regrade", "run", "--out", "x", "--set", "arm.depth=2", status=2).stderr
    assert "already holds a run" in command("regrade", "run", "--out", "run", status=2).stderr


def test_a_smaller_budget_gives_what_the_curve_says(tmp_path):
    arm = {"algorithm": "mcts", "policy": "uniform", "depth": 6, "iterations": [3, 8, 16, 40]}
    *smaller, whole = bw.run({"task": BLOCKS, "arm": [arm]}, out=tmp_path).summary["arms"]
    curve = {point["iterations"]: point["accuracy"] for point in whole["at_budget"]}
    assert [curve[3], curve[8], curve[16]] == [row["accuracy"] for row in smaller]
    assert curve[3] < curve[max(curve)] == whole["accuracy"]


def test_each_model_has_its_tokens_and_operations(tiny_llama, tmp_path):
    judge = make(tmp_path / "judge", "llama3", num_hidden_layers=6)
    arm = {
        "algorithm": "best_of_n",
        "iterations": 3,
        "reply_tokens": 9,
        "judge": {"model": "big", "labels": ["+", "-"]},
    }
    models = {"model": {"name": tiny_llama.folder}, "models": {"big": {"name": judge.folder}}}
    run = bw.run(models | {"task": {"kind": "math", "limit": 1}, "arm": [arm]}, out=tmp_path / "run")
    [arm] = run.summary["arms"]
    assert sum(usage["tokens_distinct"] for usage in arm["by_model"].values()) == arm["tokens_distinct"]
    assert sum(usage["flops"] for usage in arm["by_model"].values()) == pytest.approx(arm["flops"])
    for name, reference in [("model", tiny_llama), ("big", judge)]:
        matrices = [module.weight.numel() for module in reference.model.modules() if type(module).__name__ == "Linear"]
        assert run.info["models"][name]["flops_per_token"] == 2 * sum(matrices)
        assert arm["by_model"][name]["flops"] > 2 * sum(matrices) * arm["by_model"][name]["tokens_distinct"]


def test_a_dry_run_names_every_bad_key(command, tmp_path):
    (tmp_path / "e.toml").write_text("""
        seed = 1
        model = { name = "x", dtpye = "f32" }
        models.unused = { name = "y", devise = "cpu" }
        task = { kind = "math", chatt = true }
        arm = [{ algorithm = "beam", widht = 2, exploration = 1 }, { judge = { markr = "!" }, method = "line" }]
    """)
    faults = command("run", "e.toml", "--dry-run", status=2).stderr
    keys = ["seed", "dtpye", "devise", "chatt", "widht", "exploration", "markr", "line"]
    assert [key for key in keys if f"{key}`" not in faults] == []
    assert len(faults.splitlines()) == len(keys)


@pytest.mark.slow
def test_a_run_without_a_terminal_logs_its_progress(command, tmp_path):
    (tmp_path / "slow.py").write_text("import time\ndef reward(problem, steps):\n    time.sleep(6)\n    return 0\n")
    (tmp_path / "e.toml").write_text("""
        task = { kind = "game24", limit = 1 }
        arm = [{ algorithm = "greedy", depth = 1, policy = "uniform", function = "slow:reward" }]
    """)
    assert "0/1 searches, 0 solved" in command("run", "e.toml").stderr


def test_watch_serves_the_report_as_the_run_grows(tmp_path):
    experiment = {"task": BLOCKS | {"limit": 1}, "arm": [{"policy": "uniform"}]}
    bw.run(experiment, out=tmp_path)
    arguments = [Path(sys.executable).with_name("branchwise"), "watch", tmp_path]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as watcher:
        try:
            url = watcher.stdout.readline().strip()

            def get(path, **headers):
                opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
                return opener.open(urllib.request.Request(url + path, headers=headers)).read().decode()

            first = get("version")
            assert url.startswith("http://127.0.0.1:")
            assert f'"live":true,"version":{json.dumps(first)}' in get("")
            bw.run(experiment, out=tmp_path, overrides={"task.limit": 2})
            assert get("version") != first
            assert "blocks-6-2" in get("")
            with pytest.raises(urllib.error.HTTPError, match="403"):
                get("", Host="example.invalid")
        finally:
            watcher.terminate()
