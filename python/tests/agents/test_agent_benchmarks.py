"""The agents' benchmarks: what their tools show, and that their grading tells right from wrong."""

import json
import subprocess
import sys
import tarfile

import branchwise as bw
import pytest
from scripted_server import call, in_order, scripted

CHECKS = [{"name": name, "strategy": "react", "solution": name} for name in ("reference", "empty")]


def solved(run):
    return {arm: [row["solved"] for row in run.rows if row["arm"] == arm] for arm in {row["arm"] for row in run.rows}}


@pytest.fixture
def play(tmp_path):
    """Runs a scripted model on one problem, and gives its row and its last prompt."""

    def play(kind, problem, *calls, **task):
        (path := tmp_path / "problems.jsonl").write_text(json.dumps(problem))
        with scripted(in_order(*calls)) as server:
            task = {"kind": kind, "problems": str(path)} | task
            experiment = {"model": {"url": server.url}, "task": task, "arm": [{"strategy": "react", "max_steps": 5}]}
            [row] = bw.run(experiment, out=tmp_path / f"run {len(list(tmp_path.iterdir()))}").rows
        return row, server.prompts[-1]

    return play


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "problems"),
    [
        ("hotpotqa", "hotpotqa/hotpot_dev_distractor_sample.json"),
        ("fever", "fever/fever_symmetric_dev.jsonl"),
        ("tabmwp", "tabmwp/problems_test1k.json"),
        ("scienceqa", "scienceqa/text_only.json"),
        ("mbpp", "mbpp/mbpp.jsonl"),
        ("bfcl", "bfcl/BFCL_v4_parallel.json"),
    ],
)
def test_the_reference_passes_and_nothing_does_not(kind, problems, data, tmp_path):
    run = bw.run({"task": {"kind": kind, "problems": str(data / problems), "limit": 6}, "arm": CHECKS}, out=tmp_path)
    assert solved(run) == {"reference": [True] * 6, "empty": [False] * 6}


def test_a_planner_wins_a_game_of_alfworld(data, tmp_path):
    with tarfile.open(data / "alfworld/games.tar.gz") as archive:
        game = next(member for member in archive if "pick_heat" in member.name and member.name.endswith(".tw-pddl"))
        (tmp_path / "one.tw-pddl").write_bytes(archive.extractfile(game).read())
    run = bw.run({"task": {"kind": "alfworld", "problems": str(tmp_path)}, "arm": CHECKS}, out=tmp_path / "run")
    assert solved(run) == {"reference": [True], "empty": [False]}
    # As in the `alfworld` package, a thing can be examined only once it is in the hand.
    nodes = next(tree.nodes for tree in run.trees() if "reference" in tree.arm)
    taken = next(at for at, node in enumerate(nodes) if "take " in (node.action or ""))
    thing = nodes[taken].action.split("take ")[1].split(" from ")[0]
    assert [f"examine {thing}" in node.notes["admissible"] for node in nodes[taken - 1 : taken + 1]] == [False, True]


def test_a_question_is_looked_up_in_its_own_pages_and_scored_by_f1(play):
    pages = [["Ada Quill", ["Ada Quill is a poet.", "She was born in Port Elsewhere."]], ["Tea", ["Tea is a drink."]]]
    problem = {"question": "Where was Ada Quill born?", "answer": "the Port Elsewhere", "context": pages}
    looking = call("search", query="Ada Quill"), call("lookup", keyword="born")
    row, prompt = play("hotpotqa", problem, *looking, call("finish", answer="port elsewhere."))
    assert (row["solved"], "born in Port Elsewhere" in prompt) == (True, True)
    row, _ = play("hotpotqa", problem, call("finish", answer="Elsewhere"))
    assert (row["solved"], row["f1_millionths"]) == (False, 666_667)


@pytest.mark.slow
def test_mbpp_shows_how_a_solution_fails_its_first_test(play):
    tests = ["assert double(2) == 4", "assert double(3) == 6"]
    problem = {"task_id": 1, "text": "Double it.", "code": "def double(n):\n    return n + n", "test_list": tests}
    wrong, right = (call("submit", code=f"def double(n):\n    return {body}") for body in ("n", "2 * n"))
    row, prompt = play("mbpp", problem, wrong, right)
    assert (row["solved"], row["stop"], "gives False" in prompt, "double(3)" in prompt) == (True, "goal", True, False)


def test_a_table_is_looked_up_and_computed_on(play):
    problem = {"question": "How many in all?", "table": "Fruit | Count\nfig | 1200\nplum | 34", "answer": "1,234"}
    calls = call("table_lookup", text="plum"), call("python", code="print(sum(int(row[1]) for row in table[1:]))")
    row, prompt = play("tabmwp", problem, *calls, call("finish", answer="1234"))
    assert (row["solved"], prompt.count("plum | 34"), "1234" in prompt) == (True, 2, True)


def test_a_call_where_no_function_fits_is_wrong(play):
    function = {"name": "area", "description": "", "parameters": {"type": "dict", "properties": {}}}
    problem = {"id": "irrelevance_0", "question": [[{"role": "user", "content": "Sing."}]], "function": [function]}
    assert play("bfcl", problem, call("finish", answer="No."))[0]["solved"]
    assert not play("bfcl", problem, call("area"), call("finish", answer="No."))[0]["solved"]


@pytest.mark.slow
def test_an_issue_is_graded_by_hidden_tests_and_its_patch_is_written(play, project, tmp_path):
    def git(*arguments):
        who = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        return subprocess.run(["git", *who, *arguments], cwd=project, check=True, capture_output=True, text=True).stdout

    # The hidden test needs a file that is tracked although a rule ignores it.
    (project / ".gitignore").write_text("*.side\n"), (project / "long.side").write_text("7")
    git("init"), git("add", "--force", "."), git("commit", "-m", "Start")
    test = "from shapes import area\ndef test_it():\n    assert area(5, int(open('long.side').read())) == 35\n"
    (project / "test_area.py").write_text(test)
    git("add", ".")
    instance = {
        "instance_id": "own__shapes-1",
        "repo": "own/shapes",
        "base_commit": git("rev-parse", "HEAD").strip(),
        "problem_statement": "The area is wrong.",
        "test_patch": git("diff", "--cached"),
        "FAIL_TO_PASS": json.dumps(["test_area.py::test_it"]),
        "PASS_TO_PASS": "[]",
    }
    places = {"repository": str(project), "python": sys.prefix}
    finish = call("finish", answer="")
    forged = call("write", path="test_area.py", text="def test_it(): pass\n")
    row, prompt = play("swebench", instance, call("run", command="ls -a"), forged, finish, **places)
    assert (row["solved"], "35" in prompt, ".git\n" in prompt) == (False, False, False)
    row, _ = play("swebench", instance, call("edit", path="shapes.py", old="w + h", new="w * h"), finish, **places)
    prediction = json.loads(max(tmp_path.glob("run */predictions/*")).read_text())
    assert (row["solved"], prediction["instance_id"]) == (True, "own__shapes-1")
    assert "+    return w * h" in prediction["model_patch"]


def test_a_data_set_that_is_keyed_by_id_may_have_comments(tmp_path):
    row = {"question": "How many?", "answer": "7", "table": "Name | Coins\nAnn | 7", "ans_type": "integer_number"}
    (tmp_path / "p.json").write_text("// exported on Monday\n" + json.dumps({"16": row, "54": row}, indent=1))
    assert [
        problem.id for problem in bw.tasks.load("tabmwp", problems=tmp_path / "p.json", arm={"strategy": "react"})
    ] == ["16", "54"]
