"""Stored trees and prompts, `branchwise show`, and reports of runs and of Python results."""

import json
import re
import shutil

import branchwise as bw
import pytest
from browser import go_to, opened
from playwright.sync_api import expect
from small_runs import SCORED, UNIFORM, blocks, contents, cut, key, lines

PROBLEM = "blocks-2-1"
ODD = 'say "hi" \\ </script> é'


def experiment(server, **keys):
    arms = [SCORED | {"iterations": 3}, UNIFORM]
    return blocks(server.url) | {"seeds": [0, 1], "arm": arms} | keys


@pytest.fixture(scope="module")
def full(server, tmp_path_factory):
    return bw.run(experiment(server), out=tmp_path_factory.mktemp("full"))


def calls(tree):
    return [call for node in tree["nodes"] for call in node.get("calls", [])]


def prompts(stored, trees):
    """The text of each prompt that the trees name, by its id."""
    texts = {None: ""}
    for line in stored:
        texts[line["id"]] = texts[line["after"]] + line["text"]
    return {call["prompt"]: texts[call["prompt"]] for tree in trees for call in calls(tree)}


@pytest.mark.slow
def test_show_prints_each_format(full, command):
    trees = [tree for tree in lines(full.folder / "trees.jsonl") if tree["problem"] == PROBLEM]
    shown = map(json.loads, command("show", full.folder, PROBLEM, "--format", "json").stdout.splitlines())
    assert sorted(shown, key=key) == sorted(trees, key=key)

    [tree], [row] = ([part for part in all if key(part) == ("uniform", PROBLEM, 1)] for all in (trees, full.rows))
    show = ["show", full.folder, PROBLEM, "--arm", "uniform", "--seed", 1]
    heading, *text = command(*show).stdout.strip().splitlines()
    assert heading == f"uniform, seed 1: {'solved' if row['solved'] else 'not solved'}, stopped by {row['stop']}"
    assert len(text) == sum(node["status"] != "untried" for node in tree["nodes"]) < len(tree["nodes"])
    assert re.findall(r"\* (\(.*?\))", "\n".join(text)) == row["plan"]

    dot = command(*show, "--format", "dot", "--untried").stdout
    edges = {(int(parent), int(child)) for parent, child in re.findall(r"(\d+) -> (\d+)", dot)}
    assert dot.startswith("digraph")
    assert edges >= {(node["parent"], index) for index, node in enumerate(tree["nodes"]) if index}
    assert "the problem `nothing`; there are blocks-2-" in command("show", full.folder, "nothing", status=2).stderr


@pytest.mark.slow
def test_a_sweep_is_shown_by_its_name(command):
    arm = 'arm=[{algorithm=["greedy", "beam"], width=[1, 2], policy="uniform"}]'
    command("run", "game24", "--set", arm, "--set", "task.limit=1", "--out", "out")
    shown = command("show", "out", 1, "--arm", "beam").stdout
    assert sorted(re.findall(r"^(\S+), seed 0", shown, re.M)) == ["beam[width=1]", "beam[width=2]"]
    assert "[]" not in shown
    assert "there are beam[width=1], beam[width=2], greedy" in command("show", "out", 1, "--arm", "x", status=2).stderr


def test_each_line_of_a_prompt_is_stored_once(full, server):
    stored = lines(full.folder / "prompts.jsonl")
    assert len({line["id"] for line in stored}) == len(stored)
    texts = prompts(stored, lines(full.folder / "trees.jsonl")).values()
    sent = [request.body["prompt"] for request in server.requests if request.path == "/tokenize"]
    assert all(any(whole.startswith(text) for whole in sent) for text in texts)
    assert sum(len(line["text"]) for line in stored) < sum(map(len, texts)) / 3


def test_a_resumed_run_stores_no_line_again(full, server, tmp_path):
    folder = shutil.copytree(full.folder, tmp_path / "out")
    cut(folder, results=6, trees=6)
    bw.run(experiment(server), out=folder)
    assert len(lines(folder / "prompts.jsonl")) == len(lines(full.folder / "prompts.jsonl"))


def test_trees_may_be_left_out(full, server, command, tmp_path):
    bw.run(experiment(server, trees="none"), out=tmp_path / "out")
    assert contents(tmp_path / "out") == (contents(full.folder)[0], [])
    assert lines(tmp_path / "out/prompts.jsonl") == []
    assert "the run kept no trees" in command("show", "out", PROBLEM, status=2).stderr


def test_trees_may_be_kept_without_prompts(full, server, tmp_path):
    bw.run(experiment(server, trees="nodes"), out=tmp_path)
    rows, trees = contents(full.folder)
    for node in (node for tree in trees for node in tree["nodes"]):
        node.pop("calls", None)
        node.pop("made_by", None)
    assert (contents(tmp_path), lines(tmp_path / "prompts.jsonl")) == ((rows, trees), [])


def test_only_the_path_may_be_kept(full, server, command, tmp_path):
    bw.run(experiment(server, trees="path"), out=tmp_path / "out")
    (rows, trees) = contents(tmp_path / "out")
    (_, whole_trees) = contents(full.folder)
    for row, tree, whole in zip(rows, trees, whole_trees, strict=True):
        assert [tree["nodes"][node]["action"] for node in tree["path"]] == row["plan"]
        assert {node["parent"] for node in tree["nodes"]} <= {None, 0, *tree["path"]}
        assert len(tree["nodes"]) == sum(node["parent"] in (None, 0, *whole["path"]) for node in whole["nodes"])
        assert tree.get("partial", False) == (len(tree["nodes"]) < len(whole["nodes"]))
    assert any("partial" in tree for tree in trees)
    kept = prompts(lines(tmp_path / "out/prompts.jsonl"), trees)
    assert {}.items() < kept.items() <= prompts(lines(full.folder / "prompts.jsonl"), whole_trees).items()
    assert rows[0]["plan"][0] in command("show", "out", rows[0]["problem"]).stdout


class Say(bw.Problem):
    def __init__(self, id):
        self.id = id

    def initial(self):
        return ()

    async def actions(self, state, ctx):
        if self.id == "broken":
            raise KeyError("no words")
        scores = await ctx.lm.score("Speak.\nNow:", [ODD, "b"])
        return [bw.Action(word, score.logprob) for word, score in zip([ODD, "b"], scores, strict=True)]

    def step(self, state, action, ctx):
        return bw.Step((*state, action), reward={"length": -1.0}, goal=state == ("b",) and action == ODD)


@pytest.fixture(scope="module")
def results(server):
    problems = [Say("fine"), Say("broken")]
    return bw.search(problems, bw.MCTS(iterations=8, depth=2), bw.Engine.connect(server.url), errors="keep")


def test_a_result_as_json_and_as_a_graph(results):
    result, failed = results
    tree = json.loads(result.to_json())
    nodes = list(result.tree.walk())
    assert [tree["nodes"][node]["action"] for node in tree["path"]] == result.plan == ["b", ODD]
    assert sorted(node["visits"] for node in tree["nodes"]) == sorted(node.visits for node in nodes)
    assert set(prompts(tree["prompts"], [tree]).values()) == {"Speak.\nNow:"}
    assert result.to_dot(untried=True).count(" -> ") == len(nodes) - 1
    assert result.to_dot().count(" -> ") == sum(node.status != "untried" for node in nodes) - 1
    assert r"say \"hi\" \\ </script> é" in result.to_dot()
    assert json.loads(failed.to_json())["nodes"] == []
    assert " -> " not in failed.to_dot()


@pytest.mark.slow
def test_a_notebook_draws_a_result(results, browser, tmp_path):
    (tmp_path / "cell.html").write_text("<meta charset=utf-8>" + results[0]._repr_html_(), encoding="utf-8")
    with opened(browser, tmp_path / "cell.html") as page:
        expect(page.frame_locator("iframe").locator('.tree [data-node="0"]')).to_be_visible(timeout=30_000)


def test_a_report_of_results_and_runs(results, full, browser, tmp_path):
    bw.report([*results, results[0], full]).save(tmp_path / "page.html")
    with opened(browser, tmp_path / "page.html") as page:
        for arm in ("MCTS (2)", "scored"):
            expect(page.locator("body")).to_contain_text(arm, timeout=30_000)
    assert bw.report(full).html == bw.report(str(full.folder)).html
    assert "srcdoc" in full._repr_html_()
    for sources, message in [([], "nothing to report"), (3, "expected a result"), (tmp_path, "not a run folder")]:
        with pytest.raises(bw.InputError, match=message):
            bw.report(sources)


@pytest.mark.slow
def test_a_small_report_has_every_row_and_the_first_trees(full, command, browser, tmp_path):
    command("report", full.folder, "--out", "small.html", "--max-size", "1B")
    assert (tmp_path / "small.html").stat().st_size < (full.folder / "report.html").stat().st_size
    with opened(browser, tmp_path / "small.html") as page:
        expect(page.locator("body")).to_contain_text("--max-size", timeout=30_000)


@pytest.mark.slow
def test_a_report_of_an_unfinished_run(full, command, browser, tmp_path):
    folder = shutil.copytree(full.folder, tmp_path / "out")
    cut(folder, results=4.5, trees=5, engine=0)
    assert command("report", "out").stdout == "out/report.html\n"
    assert not (folder / "summary.json").exists()
    with opened(browser, folder / "report.html") as page:
        expect(page.locator("body")).to_contain_text("unfinished", timeout=30_000)
        go_to(page, "Problems")
        page.get_by_role("button", name="{arm} on {problem}:".format(**full.rows[0])).first.click()
        expect(page.locator('.tree [data-node="0"]')).to_be_visible(timeout=30_000)
