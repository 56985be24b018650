"""The report of a task that gives scores."""

import base64
import gzip
import itertools
import json

import pytest
from browser import (
    card,
    go_to,
    legend,
    node,
    open_tree,
    opened,
    page_data,
    panel,
    saved,
    saved_figure,
    saved_rows,
    texts,
    ticks,
)
from playwright.sync_api import expect

pytestmark = pytest.mark.slow

TASK = """
import branchwise as bw

class Digits(bw.Problem):
    def __init__(self, number):
        self.id = f"digits-{number}"
        self.number = number
    def initial(self):
        return ()
    def actions(self, state, ctx):
        if self.number < 0:
            raise KeyError("broken")
        return [0, 1, 2]
    def step(self, state, digit, ctx):
        digits = (*state, digit)
        is_last = len(digits) == 3
        return bw.Step(digits, reward=self.worth(digits) if is_last else 0, terminal=is_last)
    def worth(self, digits):
        return sum((digit + self.number * at) % 3 for at, digit in enumerate(digits)) + self.number / 10
    def grade(self, plan, state):
        return {"score": OFFSET + SCALE * self.worth(state), "zeros": float(state.count(0))}

problems = [Digits(number) for number in NUMBERS]
"""
EXPERIMENT = """
task = { kind = "python", entry = "digits:problems" }
arm = [
    { name = "greedy", algorithm = "greedy", depth = 3 },
    { name = "mcts", algorithm = "mcts", depth = 3, iterations = 32 },
    { name = "sampled", algorithm = "best_of_n", depth = 3, iterations = 4 },
]
"""
BEST = "The best against the rest"


@pytest.fixture
def scored(command, tmp_path):
    """Gives the report of a run whose scores are `offset` plus up to seven times `scale`."""

    def scored(offset=-300, scale=100, numbers=range(6), status=0):
        (tmp_path / "digits.py").write_text(f"OFFSET, SCALE, NUMBERS = {offset}, {scale}, {list(numbers)}\n{TASK}")
        (tmp_path / "e.toml").write_text(EXPERIMENT)
        command("run", "e.toml", "--out", "run", status=status)
        return tmp_path / "run" / "report.html"

    return scored


def summary_of(report):
    return json.loads(report.with_name("summary.json").read_text())


def scores_of(report):
    rows = map(json.loads, report.with_name("results.jsonl").read_text().splitlines())
    return {(row["arm"], row["problem"]): row.get("score") for row in rows}


def numbers(locator):
    expect(locator.first).to_be_visible()
    return [float(text.replace("\N{MINUS SIGN}", "-").replace(",", "")) for text in locator.all_text_contents()]


def test_the_overview_shows_scores_in_place_of_accuracy(browser, scored):
    report = scored()
    summary = summary_of(report)
    with opened(browser, report) as page:
        for title in ("Score", "Score against expansions", "Score against time", "Score by difficulty"):
            assert "Mean score" in texts(saved_figure(page, title))
        expect(page.locator("main h2, main th", has_text="accuracy")).to_have_count(0)
        expect(page.locator("main th", has_text="solved")).to_have_count(0)
        expect(page.get_by_label("Measure")).to_have_count(0)

        for row, arm in zip(saved_rows(page, "Arms"), summary["arms"], strict=True):
            shown = [float(row[name]) for name in ("score", "95% interval low", "95% interval high", "zeros")]
            assert shown == [arm["score"], *arm["score_interval"], arm["scores"]["zeros"]]
        assert r"arm & score & 95\% interval & " in saved(card(page, "Arms"), "Save LaTeX")

        differences = [float(row["difference"]) for row in saved_rows(page, "Differences")]
        assert differences == [pair["score_difference"] for pair in summary["differences"]]
        best, *rest = sorted(summary["arms"], key=lambda arm: -arm["score"])
        assert {f"best: {best['name']}", "Score from the best"} <= set(texts(saved_figure(page, BEST)))
        gaps = [arm["score"] - best["score"] for arm in rest]
        assert numbers(card(page, BEST).locator('[aria-label="text"] text')) == pytest.approx(gaps, rel=0.01)


def test_the_curves_are_of_the_best_score_so_far_and_of_the_best_of_k(browser, scored):
    report = scored()
    _, mcts, sampled = summary_of(report)["arms"]
    with opened(browser, report) as page:
        card(page, "Curves").get_by_label("Over").select_option("budget of iterations")
        points = [(int(row["budget of iterations"]), float(row["score"])) for row in saved_rows(page, "Curves")]
        assert points == [(entry["iterations"], entry["score"]) for entry in mcts["at_budget"] if "score" in entry]
        card(page, "Curves").get_by_label("Over").select_option("sampled paths")
        expect(legend(page, "Curves")).to_have_text(["sampled: chosen of k", "95% interval"])
        rows = saved_rows(page, "Curves")
        assert [float(row["score"]) for row in rows] == sampled["at_k"]["score"]
        assert [[float(row["low"]), float(row["high"])] for row in rows] == sampled["at_k"]["score_intervals"]
        assert "Score" in texts(saved_figure(page, "Curves"))


@pytest.mark.parametrize(("offset", "scale"), [(-300, 100), (2.635, 1e-4), (0, 1e-9), (5e12, 1e12), (-1e6, 1)])
def test_axes_and_digits_fit_scores_of_any_size(browser, scored, offset, scale):
    report = scored(offset, scale)
    means = [arm["score"] for arm in summary_of(report)["arms"]]
    with opened(browser, report) as page:
        shown = numbers(card(page, "Score").locator('[aria-label="text"] text'))
        assert shown == pytest.approx(means, rel=0, abs=scale / 10)
        for title, axis in [("Score", "x"), ("Score against time", "y"), ("Curves", "y")]:
            marks = numbers(ticks(page, title, axis))
            assert marks == sorted(set(marks))
            assert len(marks) > 1
            assert offset - 10 * scale < marks[0] < marks[-1] < offset + 20 * scale
            left = card(page, title).locator("svg").bounding_box()["x"]
            assert all(tick.bounding_box()["x"] >= left for tick in ticks(page, title, axis).all())
        for title in ("Score", BEST):
            boxes = [tick.bounding_box() for tick in ticks(page, title, "x").all()]
            assert all(left["x"] + left["width"] < right["x"] for left, right in itertools.pairwise(boxes))


def test_problems_are_shown_sorted_and_filtered_by_score(browser, scored):
    report = scored(numbers=range(-1, 6), status=2)
    scores = scores_of(report)
    problems = {problem for (_, problem), score in scores.items() if score is not None}
    gained = {problem for problem in problems if scores["mcts", problem] > scores["greedy", problem]}
    assert gained
    with opened(browser, report) as page:
        expect(page.locator(".notice")).to_contain_text("left out of the mean score")
        go_to(page, "Problems")
        table = card(page, "Problems")
        expect(table.locator(".verdict.error")).to_have_count(3)
        expect(table).not_to_contain_text("✗")
        page.get_by_label("Scored higher by").select_option("mcts")
        page.get_by_label("Scored lower by").select_option("greedy")
        table.locator("th").get_by_role("button", name="mcts").click()
        rows = saved_rows(page, "Problems")
        assert {row["problem"] for row in rows} == gained
        expected = sorted(scores["mcts", problem] for problem in gained)
        assert [float(row["mcts score"]) for row in rows] == expected
        assert numbers(table.get_by_role("button", name="mcts on")) == pytest.approx(expected, abs=0.1)

        open_tree(page, "sampled", min(gained))
        expect(page.locator(".verdict")).to_contain_text("score")
        paths = saved_rows(page, "Finished paths")
        assert max(float(path["score"]) for path in paths) == scores["sampled", min(gained)]
        assert "zeros" in paths[0]
        assert "right" not in paths[0]


def test_a_single_problem_has_scores_without_intervals(browser, scored):
    with opened(browser, scored(numbers=[1])) as page:
        expect(card(page, "Score")).to_contain_text("too few results for intervals")
        expect(card(page, BEST).locator("svg")).to_be_visible()
        assert "95% interval" not in saved_rows(page, "Arms")[0]
        assert {row["excludes zero"] for row in saved_rows(page, "Differences")} == {""}
        assert "95% interval" not in texts(saved_figure(page, "Curves"))


def test_a_run_with_scores_and_verdicts_switches_between_them(browser, scored):
    report = scored()
    with page_data(report) as data:
        data["runs"][0]["rows"][0]["solved"] = True
    with opened(browser, report) as page:
        expect(card(page, "Score").locator("svg")).to_be_visible()
        page.get_by_label("Measure").select_option("accuracy")
        expect(card(page, "Accuracy").locator("svg")).to_be_visible()
        expect(card(page, "Differences")).to_contain_text("points of accuracy")
        go_to(page, "Problems")
        expect(card(page, "Problems").locator(".verdict.not-solved")).to_have_count(17)
        page.get_by_label("Solved by", exact=True).select_option("greedy")
        page.get_by_label("Measure").select_option("score")
        expect(page.locator(".notice")).to_contain_text("is not applied, because the measure is score")


def test_a_run_without_scores_can_stand_beside_one_with_them(browser, scored, command, tmp_path):
    scored()
    command("run", "horizon", "--set", "task.trials=2", "--out", "plain")
    command("report", "run", "plain", "--out", "both.html")
    with opened(browser, tmp_path / "both.html") as page:
        expect(card(page, "Score").locator('[aria-label="dot"] > *')).to_have_count(3)
        page.get_by_label("Measure").select_option("accuracy")
        expect(card(page, "Accuracy").locator('[aria-label="dot"] > *')).to_have_count(len(saved_rows(page, "Arms")))


def test_a_nodes_diff_is_coloured(browser, scored):
    report = scored()
    diff = "--- a/pack.py\n+++ b/pack.py\n@@ -1,2 +1,2 @@\n import math\n-radius = 1\n+radius = 2\n"
    with page_data(report) as data:
        trees = data["runs"][0]["trees"]
        for index, packed in trees.items():
            tree = json.loads(gzip.decompress(base64.b64decode(packed)))
            tree["nodes"][0]["notes"] = {"diff": diff}
            trees[index] = base64.b64encode(gzip.compress(json.dumps(tree).encode())).decode()
    with opened(browser, report) as page:
        open_tree(page, "mcts", "digits-1")
        node(page, 0).click()
        expect(panel(page).locator(".diff .removed")).to_have_text("-radius = 1")
        expect(panel(page).locator(".diff .added")).to_have_text("+radius = 2")
        lines = panel(page).locator(".diff span")
        assert len(set(lines.evaluate_all("lines => lines.map(line => getComputedStyle(line).color)"))) == 4
