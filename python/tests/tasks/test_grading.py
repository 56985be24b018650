"""Replies are read and graded through whole runs. The reader's own cases are in Rust."""

import itertools
import json
import re

import branchwise as bw
import pytest
from branchwise.tasks import math_problems
from plain_server import plain_server

MATH = {"kind": "python", "entry": "branchwise.tasks:math_problems"}


def run(task, arm, reply, out):
    def complete(path, body):
        return {"choices": [{"text": reply(body["prompt"]), "finish_reason": "stop"}]}

    with plain_server(complete) as server:
        model = {"url": server.url, "connections": 4}
        return bw.run({"trees": "none", "model": model, "task": task, "arm": [arm]}, out=out).rows


def going_on_with(replies):
    """Continues the reply to problem <N> from wherever the prompt has got to."""

    def reply(prompt):
        number, written = re.search(r"<(\d+)>\n(?:Solution:\n)?(.*)", prompt, re.S).groups()
        return replies[int(number)][len(written) :]

    return reply


def write_rows(path, key, answers):
    path.write_text(
        "\n".join(json.dumps({key: f"<{index}>", "answer": answer}) for index, answer in enumerate(answers))
    )
    return str(path)


def test_every_gsm8k_solution_is_right_and_no_neighbours_number_is(data, tmp_path):
    solutions = [json.loads(line)["answer"] for line in (data / "gsm8k/test.jsonl").read_text().splitlines()]
    golds = [solution.rpartition("#### ")[2].replace(",", "") for solution in solutions]
    task = {"kind": "gsm8k", "problems": write_rows(tmp_path / "q.jsonl", "question", solutions + solutions[1:51])}
    arm = {"algorithm": "greedy", "reward": {"likelihood": 0}}
    rows = run(task, arm, going_on_with(solutions * 2), tmp_path / "out")
    rows.sort(key=lambda row: int(row["problem"]))
    assert [(row["answer"], row["solved"]) for row in rows[:1319]] == [(gold, True) for gold in golds]
    assert [row["solved"] for row in rows[1319:]] == [a == b for a, b in itertools.pairwise(golds[:51])]


@pytest.mark.slow
def test_every_math_500_solution_is_right(data, tmp_path):
    problems = [json.loads(line) for line in (data / "math500/test500.jsonl").read_text().splitlines()]
    file = write_rows(tmp_path / "m.jsonl", "problem", [problem["answer"] for problem in problems])
    task = MATH | {"options": {"problems": file, "template": "{problem}\n"}}
    solutions = going_on_with([problem["solution"] for problem in problems])
    rows = run(task, {"algorithm": "greedy", "depth": 200}, solutions, tmp_path / "out")
    assert (len(rows), [row for row in rows if not row["solved"]]) == (500, [])


@pytest.mark.parametrize("method", ["whole", "lines"])
def test_blank_lines_end_nothing_and_use_no_depth_but_a_new_question_does(method, tmp_path):
    replies = ["\nFirst 2 + 3 = 5.\n\n\n\nSo 7.\n\nProblem: And 4 + 4?\nSolution:\nThe answer is 8."]
    task = {"kind": "gsm8k", "problems": write_rows(tmp_path / "q.jsonl", "question", ["7"])}
    arm = {"algorithm": "greedy", "method": method, "depth": 3, "reward": {"likelihood": 0}}
    [row] = run(task, arm, going_on_with(replies), tmp_path / "out")
    assert (row["answer"], row["solved"]) == ("7", True)


def test_equal_answers_vote_together(tmp_path):
    replies = iter([r"\frac{1}{4}", r"\dfrac{1}{4}", "0.25", "3", "3"])
    task = MATH | {"options": {"problems": write_rows(tmp_path / "m.jsonl", "problem", ["1/4"])}}
    arm = {"algorithm": "self_consistency", "iterations": 5}
    [row] = run(task, arm, lambda prompt: f"$\\boxed{{{next(replies)}}}$", tmp_path / "out")
    assert (row["solved"], row["candidates_right"]) == (True, 3)


def test_the_symbolic_check_knows_times_bases_and_tiny_numbers(tmp_path):
    cases = [
        ("9:00", r"\boxed{9:00}", True),
        ("9:00", r"\boxed{8:00}", False),
        ("1", r"\boxed{10^{235423523}}", False),
        ("6:30", r"\boxed{3:15}", False),
        ("5", r"\boxed{\frac{1}{0}}", False),
        (r"\frac{1}{3^{71}}", r"\boxed{\frac{1}{3^{70}}}", False),
        (r"\frac{1}{3^{71}}", r"\boxed{3^{-71}}", True),
        ("0.0000001", r"\boxed{0.0000002}", False),
        ("52_8", r"\boxed{52_{9}}", False),
        ("52_8", r"\boxed{52_{8}}", True),
        (r"\frac{1}{3}", r"\boxed{0.333333}", True),
        (r"\sqrt{8}", r"The answer is $2\sqrt{2}$.", True),
        ("2e5", r"\boxed{5e2}", False),
        ("2.5e8", r"\boxed{2.5 \times 10^{8}}", True),
        ("4E-3", r"\boxed{0.004}", True),
        ("7000", r"\boxed{7e+03}", True),
        ("0.002", r"\boxed{4/2e3}", True),
        ("2e-1", r"\boxed{-1 + 2e}", True),
        ("7", r"<think>\boxed{7}</think>\fbox{8}", False),
    ]
    problems = math_problems(problems=write_rows(tmp_path / "m.jsonl", "problem", [case[0] for case in cases]))
    assert [
        case for case, problem in zip(cases, problems, strict=True) if problem.grade([], (case[1],)) != case[2]
    ] == []


METALS = ["chalk", "copper", "slate"]
ROCKS = ["granite", "tin", "zinc"]


def choose(rows, tmp_path, template="{question}\n{choices}"):
    """The prompts, and the verdicts on a model that always says B."""
    prompts = []
    (tmp_path / "q.jsonl").write_text("\n".join(json.dumps({"question": "Which?"} | row) for row in rows))
    task = {"kind": "questions", "problems": tmp_path / "q.jsonl", "grader": "choice", "template": template}
    arm = {"algorithm": "greedy", "reward": {"likelihood": 0}}
    rows = run(task, arm, lambda prompt: prompts.append(prompt) or "B", tmp_path / "out")
    return sorted(prompts), [row["solved"] for row in sorted(rows, key=lambda row: row["problem"])]


@pytest.mark.parametrize(
    ("form", "answers"),
    [
        (list, ["B", "A"]),
        (list, [1, 0]),
        (list, ["2", "3"]),
        (list, ["copper", "granite"]),
        (json.dumps, ["(b)", "(a)"]),
        (lambda texts: [f"{letter}) {text}" for letter, text in zip("ABC", texts, strict=True)], ["B", "A"]),
        (lambda texts: {"label": ["1", "2", "3"], "text": texts}, ["2", "1"]),
        (lambda texts: [{"label": label, "text": text} for label, text in zip("ABC", texts, strict=True)], ["B", "A"]),
        (lambda texts: dict(zip("ABC", texts, strict=True)), ["B", "A"]),
    ],
)
def test_options_get_letters_however_they_are_published(form, answers, tmp_path):
    rows = [{"choices": form(texts), "answer": answer} for texts, answer in zip([METALS, ROCKS], answers, strict=True)]
    prompts, verdicts = choose(rows, tmp_path)
    assert (prompts[0], verdicts) == ("Which?\nA. chalk\nB. copper\nC. slate", [True, False])


@pytest.mark.parametrize(
    ("answers", "template", "cause"),
    [
        ([1, 2], "{question}\n{choices}", "first option is 0 or 1"),
        (["B", "F"], "{question}\n{choices}", "q.jsonl:2: `answer` names none of the options"),
        (["B", "A"], "{question}", "would not see the options"),
    ],
)
def test_choices_that_are_not_clear_are_refused(answers, template, cause, tmp_path):
    with pytest.raises(bw.InputError, match=cause):
        choose([{"choices": METALS, "answer": answer} for answer in answers], tmp_path, template)
