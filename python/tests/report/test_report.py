"""`report.html` of real runs, in a browser."""

import json
import re
from xml.etree import ElementTree

import pytest
from browser import card, go_to, node, open_tree, opened, panel, saved, saved_rows
from conftest import SMOL
from playwright.sync_api import expect

pytestmark = pytest.mark.slow

UNIFORM = """
task = { kind = "pddl", generate = { count = 12, steps = 4, blocks = 4 } }
arm = [
    { name = "greedy", algorithm = "greedy", depth = 4, policy = "uniform" },
    { name = "mcts", algorithm = "mcts", depth = 4, policy = "uniform", iterations = 30 },
    { name = "rap-max", algorithm = "rap", depth = 4, policy = "uniform", iterations = 12, backup = "max" },
]
"""
MARKUP = "<img src=x onerror=console.error(1)></script><!-- /*DATA*/ <b>&amp;"
FORMULAS = ["=1+1", "+1+1", "-1+1", "@SUM(A1)", "\t=1", " =1"]
ODD_TASK = f"""
import branchwise as bw

class Odd(bw.Problem):
    def __init__(self, name):
        self.id = name
    def initial(self):
        return ""
    def actions(self, state, ctx):
        if self.id == "broken":
            raise KeyError({MARKUP!r})
        return [self.id]
    def step(self, state, action, ctx):
        return bw.Step(action, reward={{action: -2.5}}, goal=True)

problems = [Odd(name) for name in {[MARKUP, *FORMULAS, "broken"]!r}]
"""
ECHO_TASK = """
import branchwise as bw

class Echo(bw.Problem):
    def initial(self):
        return ""
    def actions(self, state, ctx):
        return ["go on"]
    async def step(self, state, action, ctx):
        [reply] = await ctx.lm.generate(["<b>bold</b>" * 8], max_tokens=16, temperature=0)
        return bw.Step(reply.text, goal=True)

problems = [Echo()]
"""


@pytest.fixture
def run(command, tmp_path):
    """Runs an experiment, and gives its folder."""

    def run(experiment, *arguments, out="r", status=0):
        (tmp_path / "e.toml").write_text(experiment)
        command("run", "e.toml", "--out", out, *arguments, status=status)
        return tmp_path / out

    return run


@pytest.fixture
def odd_run(run, tmp_path):
    (tmp_path / "odd.py").write_text(ODD_TASK)
    return run('task = { kind = "python", entry = "odd:problems" }\narm = [{ name = "=arm", depth = 1 }]', status=2)


def lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def fact(page, name):
    return panel(page).locator(f'dt:text-is("{name}") + dd')


def test_filter_open_a_tree_replay_it_and_read_a_node(browser, run):
    folder = run(UNIFORM)
    rows = lines(folder / "results.jsonl")
    solved = {
        arm: {row["problem"] for row in rows if row["arm"] == arm and row["solved"]} for arm in ("mcts", "greedy")
    }
    gained = solved["mcts"] - solved["greedy"]
    trees = [tree for tree in lines(folder / "trees.jsonl") if tree["arm"] == "mcts" and tree["problem"] in gained]
    tree = max(trees, key=lambda tree: tree["nodes"][0]["visits"])
    goal = tree["nodes"][tree["path"][-1]]

    with opened(browser, folder / "report.html") as page:
        assert {row["arm"]: int(row["solved"]) for row in saved_rows(page, "Arms")}["mcts"] == len(solved["mcts"])
        expect(card(page, "Repeat this run")).to_contain_text("rap-max")

        go_to(page, "Problems")
        page.get_by_label("Solved by", exact=True).select_option("mcts")
        page.get_by_label("Not solved by").select_option("greedy")
        expect(card(page, "Problems").locator("tbody tr")).to_have_count(len(gained))
        for _ in range(2):
            card(page, "Problems").get_by_role("button", name="mcts").first.click()
        listed = saved_rows(page, "Problems")
        costs = [int(row["mcts expansions"]) for row in listed]
        assert ({row["problem"] for row in listed}, costs) == (gained, sorted(costs, reverse=True))

        open_tree(page, "mcts", tree["problem"])
        page.get_by_role("button", name="Fold to path").click()
        expect(page.locator(".tree .node.chosen")).to_have_count(len({0, *tree["path"]}))
        node(page, tree["path"][-1]).click()
        expect(panel(page).locator("h2")).to_have_text(goal["label"])
        expect(panel(page).locator(".state")).to_have_text(goal["state"])
        expect(panel(page).locator("td:first-child")).to_contain_text(list(goal["rewards"]))

        slider = page.get_by_role("slider", name="Iteration")
        slider.fill(str(goal["iteration"]))
        expect(node(page, tree["path"][-1])).to_have_class(re.compile("active fresh"))
        expect(node(page, tree["path"][-1]).locator(".returned")).to_be_visible()
        slider.fill("0")
        expect(panel(page)).to_contain_text("not listed yet")
        expect(page.locator(".tree .node")).to_have_count(1 + sum(node["parent"] == 0 for node in tree["nodes"]))


@pytest.mark.parametrize("arm", ["mcts", "rap-max"])
def test_the_replay_ends_at_the_searchs_own_visits_and_q(browser, run, arm):
    folder = run(UNIFORM)
    with opened(browser, folder / "report.html") as page:
        open_tree(page, arm, "blocks-4-1")
        page.get_by_role("button", name="Unfold all").click()

        def figures():
            drawing = ElementTree.fromstring(saved(page.locator(".stage"), "Save SVG"))
            return [text.text for text in drawing.iterfind(".//*[@class='figures']")]

        stored = figures()
        page.get_by_role("slider", name="Iteration").press("ArrowLeft")
        expect(page.locator(".replay output")).to_contain_text("Iteration")
        assert figures() == stored
        assert sum("Q" in text for text in stored) > 4


def test_a_tree_can_be_walked_and_folded_by_keyboard_on_a_narrow_screen(browser, run):
    with opened(browser, run(UNIFORM) / "report.html", width=380) as page:
        expect(card(page, "Accuracy").locator("svg")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
        open_tree(page, "mcts", "blocks-4-1")
        tree = page.get_by_role("application")
        tree.press("ArrowRight")
        expect(fact(page, "depth")).to_have_text("1")
        tree.press("ArrowLeft")
        tree.press("Enter")
        expect(page.locator(".tree .node")).to_have_count(1)
        tree.press("End")
        expect(fact(page, "depth")).to_have_text("4")
        expect(page.locator(".tree .node.selected")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_plots_save_as_svg_that_needs_no_style_sheet(browser, run):
    with opened(browser, run(UNIFORM) / "report.html") as page:
        page.get_by_role("button", name="Light / dark").click()
        for title in ("Accuracy", "Accuracy against time", "Accuracy by difficulty", "Why searches stopped"):
            expect(card(page, title).locator("svg")).to_be_visible()
            text = saved(card(page, title), "Save SVG")
            drawing = ElementTree.fromstring(text)
            assert "rap-max" in "".join(drawing.itertext())
            assert "var(" not in text
            assert drawing.get("fill") == "rgb(27, 34, 48)", "dark text, whatever the page's theme"


def test_a_node_shows_the_prompt_and_reply_behind_it(browser, run):
    folder = run(f"""
        model = {{ name = "{SMOL}", device = "cpu", kv_cache = "1GiB" }}
        task = {{ kind = "pddl", generate = {{ count = 1, steps = 2, blocks = 3 }} }}
        arm = [{{ algorithm = "greedy", depth = 2, policy = "model", world_model = "model" }}]
    """)
    [tree] = lines(folder / "trees.jsonl")
    with opened(browser, folder / "report.html") as page:
        node(page, tree["path"][0]).click()  # The only search opens on its tree.
        call = panel(page).locator(".call", has_text="Taking this step").first
        expect(call.locator(".prompt > pre")).to_contain_text("Result:")
        expect(call.locator(".reply, td").first).not_to_be_empty()
        expect(call.locator("details pre")).to_be_hidden()
        call.locator("summary").click()
        expect(call.locator("details pre")).to_be_visible()


def test_markup_is_shown_as_text(browser, odd_run):
    with opened(browser, odd_run / "report.html") as page:
        open_tree(page, "=arm", MARKUP)
        node(page, 1).click()
        for part in ("h2", ".state", "td:first-child"):
            expect(panel(page).locator(part)).to_contain_text(MARKUP)
        assert MARKUP in "".join(ElementTree.fromstring(saved(page.locator(".stage"), "Save SVG")).itertext())
        page.get_by_label("Problem", exact=True).select_option("broken")
        expect(page.locator(".notice.error")).to_contain_text(MARKUP)
        expect(page.locator("img, b")).to_have_count(0)


def test_markup_in_a_models_reply_is_shown_as_text(browser, run, tmp_path):
    (tmp_path / "echo.py").write_text(ECHO_TASK)
    folder = run(f"""
        model = {{ name = "{SMOL}", device = "cpu", kv_cache = "1GiB" }}
        task = {{ kind = "python", entry = "echo:problems" }}
        arm = [{{ algorithm = "greedy", depth = 1 }}]
    """)
    with opened(browser, folder / "report.html") as page:
        node(page, 1).click()
        expect(panel(page).locator(".prompt")).to_contain_text("<b>bold</b>")
        expect(panel(page).locator(".reply")).to_contain_text("<b>bold</b>")
        expect(page.locator("b")).to_have_count(0)


def test_a_csv_cell_is_never_a_formula_and_errors_are_apart(browser, odd_run):
    with opened(browser, odd_run / "report.html") as page:
        [arm] = saved_rows(page, "Arms")
        assert (arm["arm"], arm["solved"], arm["not solved"], arm["errors"]) == ("'=arm", "7", "0", "1")
        go_to(page, "Problems")
        assert "'=arm" in saved_rows(page, "Problems")[0]
        page.get_by_label("A row for each").select_option("search")
        rows = saved_rows(page, "Problems")
        assert {row["problem"].replace("'", "") for row in rows} == {MARKUP, *FORMULAS, "broken"}
        cells = {cell for row in rows for cell in row.values()}
        assert {cell for cell in cells if re.match(r"\s*[=+@-]", cell)} == {"-2.5"}


def test_a_search_that_ended_in_an_error_is_not_solved(browser, odd_run):
    with opened(browser, odd_run / "report.html") as page:
        go_to(page, "Problems")
        page.get_by_label("Not solved by").select_option("=arm")
        expect(card(page, "Problems").locator("tbody td:first-child")).to_have_text(["broken"])
        page.get_by_label("Solved by", exact=True).select_option("=arm")
        expect(card(page, "Problems")).to_contain_text("Nothing matches")


@pytest.mark.parametrize(
    ("kept", "said"), [("nodes", "without prompts"), ("path", "only each tree's chosen path"), ("none", "no trees")]
)
def test_the_page_says_when_it_shows_only_part(browser, run, kept, said):
    with opened(browser, run(UNIFORM, "--set", f"trees={kept}") / "report.html") as page:
        go_to(page, "Tree")
        expect(page.locator(".notice:visible")).to_contain_text([re.compile(f"{said}.*trees=full")])


def test_runs_and_a_bench_are_compared(browser, run, command, tiny_llama, tmp_path):
    run(UNIFORM, out="a")
    run(UNIFORM, "--set", "arm.depth=2", out="b")
    command("bench", "prefill", "decode-1", "--model", tiny_llama.folder, "--random-weights", "--repeats", 1)
    command("report", "a", "b", "bench.json", "--out", "both.html")
    with opened(browser, tmp_path / "both.html") as page:
        arms = saved_rows(page, "Settings that differ")
        assert [row["depth"] for row in arms] == ["4"] * 3 + ["2"] * 3
        assert len({row["arm"] for row in arms}) == 6
        go_to(page, "Problems")
        expect(card(page, "Problems").locator("tbody tr")).to_have_count(12)
        expect(card(page, "Problems").locator(".verdict")).to_have_count(12 * 6)
        go_to(page, "Bench")
        expect(card(page, "Throughput").locator("svg")).to_contain_text("decode-1")
        measured = json.loads((tmp_path / "bench.json").read_text())["workloads"]
        shown = [float(row["tokens/s"]) for row in saved_rows(page, "Workloads")]
        assert shown == pytest.approx([workload["tokens_per_second"] for workload in measured])
