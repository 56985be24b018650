"""The built-in tasks beside PDDL, and the rewards that all tasks share."""

import json
import math
import re
from fractions import Fraction

import branchwise as bw
import pytest
from checkpoints import make
from conftest import SMOL


def trees(run):
    return [json.loads(line) for line in (run.folder / "trees.jsonl").read_text().splitlines()]


def test_uniform_mcts_solves_tree_of_thoughts_puzzles(data, tmp_path):
    task = {"kind": "game24", "problems": data / "game24/24.csv", "ranks": [901, 1000]}
    rows = bw.run({"task": task, "arm": [{"policy": "uniform", "iterations": 5000}]}, out=tmp_path).rows
    puzzles = dict(line.split(",")[:2] for line in (data / "game24/24.csv").read_text().splitlines())
    assert (len(rows), all(row["solved"] for row in rows)) == (100, True)
    for row in rows:
        numbers = list(map(Fraction, puzzles[row["problem"]].split()))
        for a, operator, b, _, result in (re.sub("[()]", "", step).split() for step in row["plan"]):
            numbers.remove(a := Fraction(a))
            numbers.remove(b := Fraction(b))
            numbers.append({"+": a.__add__, "-": a.__sub__, "*": a.__mul__, "/": a.__truediv__}[operator](b))
            assert numbers[-1] == Fraction(result)
        assert numbers == [24]


def test_fractions_are_exact_and_a_hopeless_puzzle_is_exhausted(tmp_path):
    (tmp_path / "p.csv").write_text(
        "\ufeffMy puzzles\r\nrank;PUZZLES\r\n7;3 3 8 8\r\n\r\n9;1 1 1 1\r\n", encoding="utf-8"
    )
    task = {"kind": "game24", "problems": tmp_path / "p.csv"}
    run = bw.run({"task": task, "arm": [{"policy": "uniform", "iterations": 5000}]}, out=tmp_path / "out")
    rows = {row["problem"]: row for row in run.rows}
    assert rows["7"]["plan"] == ["8 / 3 = 8/3", "3 - (8/3) = 1/3", "8 / (1/3) = 24"]
    assert (rows["9"]["solved"], rows["9"]["stop"]) == (False, "exhausted")


def test_planbenchs_unsolvable_problems_are_exhausted(data, tmp_path):
    folder = data / "planbench/unsolvable_blocksworld"
    task = {"kind": "pddl", "domain": folder / "domain.pddl", "problems": folder / "problems"}
    arm = {"policy": "uniform", "iterations": 1_000_000, "depth": 1000}
    rows = bw.run({"task": task, "arm": [arm]}, out=tmp_path).rows
    assert [(row["stop"], row["solved"]) for row in rows] == [("exhausted", False)] * 10


@pytest.mark.parametrize(
    ("name", "file", "count"), [("gsm8k", "test.jsonl", 1319), ("prontoqa", "345hop_random_true.json", 500)]
)
def test_the_public_files_are_read_as_they_are(name, file, count, data, command):
    assert (
        f"problems: {count} "
        in command("run", name, "--dry-run", "--set", f"task.problems={data / name / file}").stdout
    )


@pytest.mark.parametrize("name", ["game24", "gsm8k", "prontoqa", "math", "rap-blocksworld", "rap-gsm8k"])
def test_each_bundled_experiment_runs_with_the_model_and_size_overridden(name, tiny_llama, tmp_path):
    small = {"model.name": tiny_llama.folder, "task.limit": 1, "arm.expansions": 2}
    if name == "math":
        small["arm.options"] = {"reply_tokens": 8, "judge": {"marker": "!", "labels": ["+", "-"]}}
    rows = bw.run(name, out=tmp_path, overrides=small).rows
    assert [row["error"] for row in rows if row["error"]] == []
    assert all(row["tokens_distinct"] > 0 for row in rows if "uniform" not in row["arm"])


@pytest.mark.slow
def test_questions_are_graded_against_answers_that_the_model_never_sees(tmp_path):
    lines = [{"id": name, "Question": "What is the capital of France?", "answer": name} for name in ("PARIS", "Rome")]
    lines.append(lines[0] | {"id": "either", "answer": ["Paris", "Lutetia"]})
    (tmp_path / "q.jsonl").write_text("\n".join(map(json.dumps, lines)))
    overrides = {"task.problems": tmp_path / "q.jsonl", "arm.iterations": 3, "arm.temperature": 0.1}
    rows = bw.run("questions", out=tmp_path / "out", overrides=overrides).rows
    assert {(row["problem"], row["answer"], row["solved"]) for row in rows} == {
        ("PARIS", "paris", True),
        ("Rome", "paris", False),
        ("either", "paris", True),
    }


@pytest.mark.slow
def test_prontoqa_grades_the_answer_and_the_proof_apart(tmp_path):
    proof = ["Tom is a cat.", "Every cat is furry.", "Tom is furry."]
    example = {
        "question": "Every cat is furry. Tom is a cat.",
        "query": "True or false: Tom is furry.",
    }
    variants = {f"{answer} {length}": (answer, proof[:length]) for answer in ("True", "False") for length in (1, 3)}
    examples = {
        name: {"test_example": example | {"answer": a, "chain_of_thought": p}} for name, (a, p) in variants.items()
    }
    (tmp_path / "p.json").write_text(json.dumps(examples))
    task = {"kind": "prontoqa", "problems": tmp_path / "p.json"}
    arm = {"algorithm": "greedy", "depth": 2}
    rows = bw.run({"model": {"name": SMOL}, "task": task, "arm": [arm]}, out=tmp_path / "out").rows
    [said] = {row["answer"] for row in rows}
    assert {row["problem"] for row in rows if row["solved"]} == {f"{said} 1", f"{said} 3"}
    assert {row["problem"] for row in rows if row["proof_right"]} == {f"{said} 3"}


def test_each_reward_is_what_the_engine_says_times_its_weight(tiny, tiny_llama, tmp_path):
    judge = make(tmp_path / "judge", "qwen2")
    (tmp_path / "lengths.py").write_text("async def last(problem, steps):\n    return len(problem) + len(steps[-1])\n")
    (tmp_path / "p.csv").write_text("Puzzles\n4 6\n")
    (tmp_path / "e.toml").write_text(f"""
        model.name = '{tiny_llama.folder}'
        models.prm.name = '{judge.folder}'
        task = {{ kind = "game24", problems = "p.csv" }}
        [[arm]]
        algorithm = "beam"
        likelihood = ["raw", "per_token", "normalised", "contrast"]
        self_evaluation = "probability"
        judge = {{ model = "prm", marker = "!", labels = ["+", "-"] }}
        function = "lengths:last"
        reward = {{ likelihood = 2, self_evaluation = 3, judge = 5, function = 7 }}
    """)
    run = bw.run(tmp_path / "e.toml", out=tmp_path / "out")
    policy, verdict = ((run.folder / f"prompts/{name}.txt").read_text() for name in ("policy", "self_evaluation"))
    steps = {tree["arm"]: tree["nodes"][1:] for tree in trees(run)}
    actions = [node["action"] for node in steps["beam[likelihood=raw]"]]
    scores, aimless = (
        tiny.score(policy.format(numbers="4 6", target=target), [f" {a}\n" for a in actions]) for target in (24, "any")
    )

    def normalised(values):
        return [value - math.log(sum(map(math.exp, values))) for value in values]

    for kind, values in {
        "raw": [score.logprob for score in scores],
        "per_token": [score.logprob / len(score.token_ids) for score in scores],
        "normalised": normalised([score.logprob for score in scores]),
        "contrast": normalised([a.logprob - b.logprob for a, b in zip(scores, aimless, strict=True)]),
    }.items():
        assert [node["rewards"]["likelihood"] / 2 for node in steps[f"beam[likelihood={kind}]"]] == pytest.approx(
            values, abs=1e-3
        )
    first = steps["beam[likelihood=raw]"][0]
    problem = "Make 24 from 4 6."
    good = normalised(
        [score.logprob for score in tiny.score(verdict.format(numbers=first["state"]), [" good", " bad"])]
    )[0]
    [rated] = bw.Engine(judge.folder).reward(f"{problem}\n{actions[0]}!", marker="!", labels=("+", "-"))
    expected = {
        "self_evaluation": 3 * math.exp(good),
        "judge": 5 * rated.value,
        "function": 7 * len(problem + actions[0]),
    }
    assert {name: first["rewards"][name] for name in expected} == pytest.approx(expected, abs=1e-3)


@pytest.mark.slow
def test_lookahead_acts_in_the_simulator_and_confidence_is_a_share_of_samples(tmp_path):
    task = {"kind": "pddl", "generate": {"count": 2, "steps": 2, "blocks": 3}}
    arm = {"policy": "uniform", "world_model": "model", "depth": 4, "lookahead": 2, "temperature": 1.5}
    arm |= {"iterations": 3, "confidence_samples": 2, "reward": {"confidence": 1}}
    run = bw.run({"model": {"name": SMOL}, "task": task, "arm": [arm]}, out=tmp_path)
    assert "the real state after each step" in run.summary["arms"][0]["given"]
    assert all(row["solved"] == (row["stop"] == "goal") for row in run.rows)
    nodes = [node for tree in trees(run) for node in tree["nodes"]]
    assert any("outcome_of" in node for node in nodes)
    assert {node["rewards"]["confidence"] for node in nodes if "rewards" in node} - {0} == {0.5, 1}


def test_math_answers_are_compared_symbolically(tmp_path):
    from branchwise.tasks import math_problems

    rows = [{"problem": "a", "solution": r"So $\boxed{\frac{1}{2}}$."}, {"problem": "b", "answer": "x^2 + 4x + 4"}]
    (tmp_path / "m.jsonl").write_text("\n".join(map(json.dumps, rows)))
    half, square = math_problems(problems="m.jsonl", folder=tmp_path)
    texts = [r"$\boxed{0.5}$", r"\boxed{(x+2)^{2}}", r"\boxed{\frac{1}{3}}", r"\boxed{0.5"]
    assert [half.grade([], (text,)) for text in texts] == [True, False, False, False]
    assert [square.grade([], (text,)) for text in texts] == [False, True, False, False]
    (tmp_path / "m.jsonl").write_text('{"problem": "a", "solution": "1"}')
    with pytest.raises(bw.InputError, match=r"m.jsonl:1: there is no `answer`"):
        math_problems(problems=tmp_path / "m.jsonl")
