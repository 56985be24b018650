"""The tasks `humaneval` and `horizon`."""

import itertools
import json
import math

import branchwise as bw
import pytest
from scripted_server import scripted

HIDDEN = "48151623"
PROBLEM = {
    "task_id": "double",
    "entry_point": "double",
    "prompt": 'def double(n):\n    """Twice n.\n    >>> double(2)\n    4\n    """\n',
    "test": f"def check(candidate):\n    assert candidate({HIDDEN}) == 2 * {HIDDEN}\n",
}


@pytest.fixture
def solve(tmp_path):
    """The row of one arm on PROBLEM, and the prompts."""

    def solve(script, **arm):
        (tmp_path / "p.jsonl").write_text(json.dumps(PROBLEM) + "\n")
        task = {"kind": "humaneval", "problems": tmp_path / "p.jsonl"}
        with scripted(script) as server:
            [row] = bw.run({"model": {"url": server.url}, "task": task, "arm": [arm]}, out=tmp_path / "out").rows
        assert row["error"] is None
        return row, server.prompts

    return solve


def test_a_missing_reference_solution_is_an_error_and_not_a_zero(solve):
    with pytest.raises(bw.InputError, match="double has no `canonical_solution`"):
        solve(None, solution="reference")


@pytest.mark.slow
def test_reference_solutions_pass_and_empty_bodies_fail(data, tmp_path):
    task = {"kind": "humaneval", "problems": data / "humaneval/HumanEval.jsonl.gz"}
    arms = [{"name": name, "solution": name, "algorithm": "greedy", "depth": 1} for name in ("reference", "empty")]
    rows = bw.run({"task": task, "arm": arms, "trees": "none"}, out=tmp_path).rows
    assert len(rows) == 2 * 164
    assert [row["problem"] for row in rows if row["error"] or row["solved"] != (row["arm"] == "reference")] == []


@pytest.mark.parametrize(
    ("body", "solved"),
    [
        ("print('noise', end=''); return n + n", True),
        ("return n * n", False),
        ("import sys; sys.exit(0)", False),
        ("import os; return 4 if n == 2 else os._exit(0)", False),
    ],
)
def test_only_running_the_hidden_tests_to_their_end_counts(body, solved, solve):
    row, _ = solve(lambda prompt: f"\n    {body}\n```", algorithm="greedy", depth=1)
    assert row["solved"] == solved


def test_revisions_see_the_examples_their_own_tests_and_lessons_but_no_hidden_test(solve):
    def script(prompt):
        if "Write a test" in prompt:
            return "3) == 6"
        if "why this failed" in prompt:
            return "Add n to itself."
        return "\n    return " + ("n + n" if "double(3)" in prompt else "n * n" if "Add n" in prompt else "n")

    row, prompts = solve(script, algorithm="greedy", depth=4, reflections=3, own_tests=1)
    assert row["solved"]
    assert [body.strip() for body in row["plan"]] == ["return n", "return n * n", "return n + n"]
    assert any("double(2) gives 2, and should give 4" in prompt for prompt in prompts)
    assert not any(HIDDEN in prompt or "candidate" in prompt for prompt in prompts)


def test_a_draft_that_fails_only_the_hidden_tests_gets_no_second_try(solve):
    bodies = itertools.chain(["n * n"], itertools.repeat("n + n"))
    one_at_a_time = {"algorithm": "best_of_n", "depth": 4, "iterations": 4, "parallel_leaves": 1}
    row, prompts = solve(lambda prompt: f"\n    return {next(bodies)}", **one_at_a_time)
    assert (row["solved"], len(prompts)) == (False, 1)


def with_three_tries(steps, misses, false_alarms):
    """The chance that the verifier accepts some whole path, and that each step of that one is right."""
    right = 0.9 * (1 - false_alarms)
    accepted = right + 0.1 * misses
    reaches_end = 1
    for _ in range(steps):
        reaches_end = 1 - (1 - accepted * reaches_end) ** 3
    return reaches_end * (right / accepted) ** steps


def test_success_against_horizon_is_as_the_theory_says(tmp_path):
    trials = 250
    rows = bw.run("horizon", out=tmp_path, overrides={"task.trials": trials}).rows
    for steps in (1, 5, 10, 25, 50):
        chances = {
            "greedy": 0.9**steps,
            "perfect verifier": with_three_tries(steps, 0, 0),
            "imperfect verifier": with_three_tries(steps, 0.2, 0.1),
        }
        for arm, chance in chances.items():
            solved = [row["solved"] for row in rows if row["arm"] == arm and row["problem"].startswith(f"{steps}-")]
            assert len(solved) == trials
            spread = math.sqrt(trials * chance * (1 - chance))
            assert sum(solved) == pytest.approx(trials * chance, abs=3.5 * spread + 1), (arm, steps)
