"""What a report says of its problems and arms: which are the same, how hard they are, and which arm is a control."""

import base64
import gzip
import json
import re
from xml.etree import ElementTree

import pytest
from browser import card, go_to, legend, open_tree, opened, page_data, panel, run_into, saved, saved_rows, texts, ticks
from playwright.sync_api import expect

pytestmark = pytest.mark.slow

BLOCKS = """
task = { kind = "pddl", generate = { count = 6, steps = 4, blocks = 4 } }
arm = [
    { name = "greedy", algorithm = "greedy", depth = 4, policy = "uniform" },
    { name = "mcts", algorithm = "mcts", depth = 4, policy = "uniform" },
]
"""


@pytest.fixture
def compare(command, tmp_path):
    """Gives the report of two runs, the second with one setting changed."""

    def compare(setting):
        run_into(tmp_path / "a", BLOCKS)
        run_into(tmp_path / "b", BLOCKS, "--set", setting)
        command("report", "a", "b", "--out", "both.html")
        return tmp_path / "both.html"

    return compare


def controls(page):
    expect(legend(page, "Accuracy against time").first).to_be_visible()
    labels = legend(page, "Accuracy against time").all_text_contents()
    return [label.removesuffix(" (control)") for label in labels if label.endswith(" (control)")]


@pytest.mark.parametrize("width", [380, 1280, 1366])
def test_each_difficulty_is_a_point_at_any_width(browser, tmp_path, width):
    with opened(browser, run_into(tmp_path / "run", "horizon", "--set", "task.trials=20"), width) as page:
        steps = [re.compile(rf"^{count}\s*\(20\)$") for count in (1, 5, 10, 25, 50)]
        expect(ticks(page, "Accuracy by difficulty", "x")).to_have_text(steps)


def test_other_problems_of_the_same_names_are_kept_apart(browser, compare):
    report = compare("task.generate.blocks=5")
    with opened(browser, report) as page:
        expect(page.locator(".notice")).to_contain_text(re.compile("6 names .* kept apart.* task.generate.blocks"))
        expect(card(page, "Runs")).to_contain_text("do not have the same problems")
        go_to(page, "Problems")
        names = [f"blocks-4-{number} ({run})" for number in range(1, 7) for run in "ab"]
        expect(card(page, "Problems").locator("tbody td:first-child")).to_have_text(names)


def test_runs_with_different_seeds_are_paired_by_problem(browser, compare, tmp_path):
    report = compare("seeds=[7]")

    def solved(run, arm):
        rows = map(json.loads, (tmp_path / run / "results.jsonl").read_text().splitlines())
        return {row["problem"] for row in rows if row["arm"] == arm and row["solved"]}

    gained = solved("a", "mcts") - solved("b", "greedy")
    assert gained
    with opened(browser, report, address="#problems") as page:
        page.get_by_label("Solved by", exact=True).select_option("a · mcts")
        page.get_by_label("Not solved by").select_option("b · greedy")
        rows = saved_rows(page, "Problems")
        assert {(row["problem"], row["seed"]) for row in rows} == {(problem, "0, 7") for problem in gained}
        expect(page.locator(".notice")).to_contain_text("paired by problem")
        open_tree(page, "a · mcts", min(gained))
        page.get_by_label("Arm", exact=True).select_option("b · greedy")
        expect(page).to_have_url(re.compile("seed=7"))


def test_a_seed_that_two_runs_share_is_paired_with_itself(browser, command, tmp_path):
    run_into(tmp_path / "a", BLOCKS, "--set", "seeds=[0,1]")
    run_into(tmp_path / "b", BLOCKS, "--set", "seeds=[1,2,3]")
    command("report", "a", "b", "--out", "both.html")
    with opened(browser, tmp_path / "both.html", address="#problems?name=blocks-4-1") as page:
        assert [row["seed"] for row in saved_rows(page, "Problems")] == ["0, 2", "1", "3"]


def test_arms_without_a_problem_in_common_are_told_so(browser, compare):
    with opened(browser, compare("task.generate.blocks=5"), address="#problems") as page:
        page.get_by_label("Solved by", exact=True).select_option("a · mcts")
        page.get_by_label("Not solved by").select_option("b · greedy")
        expect(card(page, "Problems")).to_contain_text("a · mcts and b · greedy have no problem in common")


def test_an_ablation_has_one_control(browser, tmp_path):
    report = run_into(tmp_path / "run", "blocksworld-ablation", "--set", "task.generate.count=2")
    with opened(browser, report) as page:
        assert {name.partition("[")[0] for name in controls(page)} == {"none"}


def test_greedy_is_a_control_beside_a_search(browser, tmp_path):
    with opened(browser, run_into(tmp_path / "run", BLOCKS)) as page:
        assert controls(page) == ["greedy"]


def test_a_statement_is_shown_as_text_above_the_tree(browser, tmp_path):
    report = run_into(tmp_path / "run", BLOCKS)
    statement = "Goal: <b>red</b> on blue"
    with page_data(report) as data:
        trees = data["runs"][0]["trees"]
        for index, packed in trees.items():
            tree = json.loads(gzip.decompress(base64.b64decode(packed))) | {"statement": statement}
            trees[index] = base64.b64encode(gzip.compress(json.dumps(tree).encode())).decode()
    with opened(browser, report) as page:
        open_tree(page, "mcts", "blocks-4-1")
        expect(card(page, "Statement")).to_have_text(statement)
        assert card(page, "Statement").bounding_box()["y"] < page.locator(".stage").bounding_box()["y"]
        assert "chosen path" in texts(ElementTree.fromstring(saved(page.locator(".stage"), "Save SVG")))


def test_a_blocksworld_tree_has_its_goal_and_one_name_for_each_block(browser, tmp_path):
    with opened(browser, run_into(tmp_path / "run", BLOCKS)) as page:
        open_tree(page, "mcts", "blocks-4-1")
        colour = re.compile(r"\b(red|blue|green|yellow)\b")
        expect(card(page, "Statement")).to_contain_text(colour, timeout=5000)
        expect(panel(page).locator(".state")).to_contain_text(colour)
        boxes = page.locator('.tree .node:not([data-node="0"]) > title').all_text_contents()
        steps = card(page, "Chosen path").locator("pre").text_content().splitlines()
        assert boxes
        assert [box for box in boxes + steps if not colour.search(box) or re.search(r"\b[a-d]\b", box)] == []
