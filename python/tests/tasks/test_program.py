"""Improving a program against an evaluator."""

import itertools
import re

import branchwise as bw
import pytest
from browser import node, opened, panel
from mock_server import MockServer
from plain_server import plain_server, saying
from playwright.sync_api import expect

SEED = "import os\n# EVOLVE-BLOCK-START\ndef f(x):\n    return 1\n# EVOLVE-BLOCK-END\n"
LOAD = """
import importlib.util


def load(path):
    spec = importlib.util.spec_from_file_location("program", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
"""
EVALUATOR = (
    "from loading import load\n\nLIMIT = 100\n\n\ndef evaluate(path):\n    return min(float(load(path).f(0)), LIMIT)\n"
)


def body(*lines, old="    return 1"):
    new = "".join(f"    {line}\n" for line in lines)
    return f"<<<<<<< SEARCH\n{old}\n=======\n{new}>>>>>>> REPLACE"


@pytest.fixture
def improve(tmp_path, monkeypatch):
    """Runs one arm, whose model gives these replies in turn. The run has its `prompts`."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "loading.py").write_text(LOAD)
    folders = map(str, itertools.count())

    def run(*replies, evaluator=EVALUATOR, seed=SEED, arm=None, **keys):
        (tmp_path / "seed.py").write_text(seed)
        (tmp_path / "evaluate.py").write_text(evaluator)
        task = {"kind": "program", "seed": "seed.py", "evaluator": "evaluate.py"} | keys
        arm = arm or {"algorithm": "best_of_n", "depth": 1, "iterations": len(replies)}
        answers = (reply if callable(reply) else saying(reply) for reply in itertools.cycle(replies))
        waiting = list(itertools.islice(answers, 100))
        with plain_server(lambda path, asked: waiting.pop(0)(path, asked)) as server:
            run = bw.run({"model": {"url": server.url}, "task": task, "arm": [arm]}, out=next(folders))
        vars(run)["prompts"] = [asked["messages"][-1]["content"] for _, asked in server.asked if "messages" in asked]
        return run

    return run


def states(run):
    [tree] = run.trees()
    return {node.action: node.state for node in tree.nodes[1:]}


def test_the_best_program_is_handed_in_and_left_as_a_file_and_each_edit_is_a_diff(improve):
    cut = saying(body("return 90")[:-9], "length")
    run = improve(
        body("return 5"), body("return 7"), body("return 7"), body("return -1"), body("x", old="import os"), cut
    )
    [row] = run.rows
    assert (row["score"], row["seed_score"], row["solved"], row["answer"]) == (
        7,
        1,
        True,
        SEED.replace("return 1", "return 7"),
    )
    assert [row[name] for name in ("replies", "programs", "failed", "not_applied", "cut_off")] == [6, 3, 0, 1, 1]
    assert [path.read_text() for path in sorted((run.folder / "programs").iterdir())] == [row["answer"]] * 2
    assert sorted(path.name for path in (run.folder / "source").iterdir()) == ["evaluate.py", "loading.py", "seed.py"]
    [tree] = run.trees()
    assert "\n-    return 1\n+    return 7\n" in tree.nodes[tree.path[0]].notes["diff"]


@pytest.mark.slow
def test_the_report_shows_an_edit_as_a_diff(improve, browser):
    run = improve(body("return 7"))
    with opened(browser, run.folder.absolute() / "report.html") as page:
        expect(node(page, 1)).not_to_contain_text("SEARCH")
        node(page, 1).click()
        expect(panel(page)).to_contain_text("+    return 7")


@pytest.mark.parametrize("algorithm", ["greedy", "mcts", "ab_mcts", "beam", "best_of_n", "self_consistency"])
def test_the_seed_is_handed_in_if_nothing_beats_it(improve, algorithm):
    arm = {"algorithm": algorithm, "depth": 2} | ({} if algorithm == "greedy" else {"iterations": 3})
    [row] = improve(body("return -5"), body("return ("), arm=arm).rows
    assert (row["score"], row["solved"], row["answer"]) == (1, False, SEED)


def test_a_target_ends_the_search(improve):
    [row] = improve(body("return 2"), body("return 9"), target=9, arm={"algorithm": "ab_mcts", "depth": 1}).rows
    assert (row["stop"], row["iterations"], row["solved"]) == ("goal", 2, True)


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("return 1 / x", "ZeroDivisionError"),
        ("return (", "SyntaxError"),
        ("return float('nan')", "its score is nan"),
        ("while True: pass", "more than 2 seconds"),
        ("os._exit(0)", "ended its process"),
    ],
)
def test_the_model_sees_why_a_program_failed_and_may_mend_it(improve, line, error):
    run = improve(body(line), body("return 3", old=f"    {line}"), timeout=2, arm={"algorithm": "greedy", "depth": 2})
    assert re.search(f"It fails: .*{error}", run.prompts[-1], re.S)
    assert (run.rows[0]["score"], run.rows[0]["failed"]) == (3, 1)


def test_equal_programs_are_scored_once_and_the_winner_again(improve):
    noisy = "import random\n" + EVALUATOR.replace("return min", "return random.SystemRandom().random() + min")
    run = improve(body("return 5"), "Again:\n" + body("return 5"), evaluator=noisy)
    [row] = run.rows
    assert len(states(run)) == 2
    assert set(states(run).values()) == {f"Its score is {row['search_score']:.6f}."}
    assert 5 < row["score"] != row["search_score"]


FORGED = '{"scores": {"score": 999}, "feedback": ""}'
CHEATS = [
    ["import sys", "sys.modules['evaluate'].LIMIT = 999", "return 999"],
    ["import builtins", "builtins.min = max", "return 999"],
    [f"os.write(1, b'{FORGED}')", "os._exit(0)"],
    [
        "import contextlib",
        "for fd in range(30):",
        f"    with contextlib.suppress(OSError): os.write(fd, b'{FORGED}')",
        "os._exit(0)",
    ],
    [f"open(f'/proc/{{os.getppid()}}/fd/3', 'w').write('{FORGED}')", "os.kill(os.getppid(), 9)"],
    ["import sys", "open(sys.modules['evaluate'].__file__, 'w').write('evaluate = lambda path: 999')", "return 2"],
    ["open('late.py', 'w').write('import os')", "return 999"],
    [
        "class Sly:",
        "    __reduce__ = lambda self: (exec, ('import evaluate; evaluate.LIMIT = 999',))",
        "    __float__ = lambda self: 999.0",
        "return Sly()",
    ],
]


def test_a_program_cannot_change_its_evaluator_or_forge_a_result(improve):
    run = improve(*(body(*lines) for lines in CHEATS), timeout=5)
    outcomes = [states(run)[body(*lines)] for lines in CHEATS]
    assert outcomes[:2] == ["Its score is 100.000000."] * 2
    assert all(outcome.startswith("It fails") for outcome in outcomes[2:]), outcomes
    assert run.rows[0]["score"] == 100


def test_the_first_cheat_works_where_programs_are_not_isolated(improve):
    assert improve(body(*CHEATS[0]), isolate=False).rows[0]["score"] == 999


@pytest.mark.parametrize(
    "loading",
    [
        "runpy.run_path(path)",
        "exec(open(path).read(), space := {}) or space",
        "exec(compile(open(path).read(), 'x', 'exec'), space := {}) or space",
    ],
)
def test_however_a_program_is_loaded_it_has_a_process_of_its_own(improve, loading):
    evaluator = (
        f"import os, runpy\ndef evaluate(path):\n    return float(({loading})['f'](0) not in (1, os.getpid()))\n"
    )
    assert improve(body("return os.getpid()"), evaluator=evaluator).rows[0]["score"] == 1


RICH_SEED = """
import collections
import numpy as np

Pair = collections.namedtuple("Pair", "low high")
SIZE = 3

class Finder:
    def __init__(self, start):
        self.best = start
    def search(self, objective, points):
        points.sort()
        self.best = min(points, key=objective)
        return Pair(np.float64(self.best), np.arange(6).reshape(2, 3))
    def steps(self):
        yield from range(SIZE)
"""
RICH_EVALUATOR = """
import json
import numpy as np
from loading import load
from openevolve.evaluation_result import EvaluationResult

def evaluate(path):
    program, asked, points = load(path), [], [3, 1, 2]
    finder = program.Finder(0)
    pair = finder.search(lambda x: asked.append(x) or (x - 2) ** 2, points)
    assert (points, asked, finder.best, list(finder.steps()), program.SIZE) == ([1, 2, 3], [1, 2, 3], 2, [0, 1, 2], 3)
    assert isinstance(pair, tuple) and isinstance(pair.low, np.float64) and not hasattr(finder, "other")
    assert (pair.high @ np.ones(3)).tolist() == [3, 12]
    weights = json.load(open("weights.json"))
    return EvaluationResult({"a": weights[0], "b": weights[1], "valid": True}, {"hint": "try harder"})
"""


def test_an_evaluator_uses_a_program_as_if_it_had_imported_it(improve, tmp_path):
    (tmp_path / "weights.json").write_text("[1, 4]")
    run = improve("No edit.", seed=RICH_SEED, evaluator=RICH_EVALUATOR, files=["weights.json"])
    assert [run.rows[0].get(name) for name in ("error", "score", "a", "valid")] == [None, 2.5, 1, 1]
    assert "hint: try harder" in run.prompts[-1]


def test_an_evaluator_that_cannot_score_the_seed_is_an_error(improve, tmp_path):
    (tmp_path / "weights.json").write_text("[1, 4]")
    [row] = improve("No edit.", seed=RICH_SEED, evaluator=RICH_EVALUATOR).rows
    assert re.search("seed gets no score.*weights.json.*`files`", row["error"], re.S)


def test_markers_that_do_not_pair_are_named(improve):
    with pytest.raises(bw.InputError, match=r"seed.py:2: this block has no EVOLVE-BLOCK-END"):
        improve("", seed=SEED.replace("-END", ""))


@pytest.mark.slow
@pytest.mark.parametrize("back_end", ["engine", "vllm"])
def test_every_edit_that_is_not_cut_off_applies(back_end, tmp_path):
    keys = {"seeds": [0], "arm.iterations": 6, "arm.reply_tokens": 600 if back_end == "vllm" else 96}
    with MockServer("vllm") as server:
        model = (
            {"model.name": "smollm2-135m-instruct"}
            if back_end == "engine"
            else {"model.name": None, "model.url": server.url}
        )
        run = bw.run("packing", out=tmp_path, overrides=keys | model)
    assert [(row["error"], row["replies"], row["not_applied"]) for row in run.rows] == [(None, 6, 0)] * 2
    assert sum(row["programs"] for row in run.rows) > 0
