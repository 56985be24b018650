"""A report's curves, over swept settings and over costs, and its tables of cost."""

import json
import re

import pytest
from browser import card, legend, opened, page_data, run_into, saved, saved_figure, saved_rows, texts, ticks
from playwright.sync_api import expect

pytestmark = pytest.mark.slow

SWEEP = """
task = { kind = "pddl", generate = { count = 10, steps = 4, blocks = 4 } }
arm = [
    { algorithm = "greedy", depth = 4, policy = "uniform" },
    { algorithm = "mcts", depth = 4, policy = "uniform", iterations = [32, 2, 8], backup = ["mean", "max"] },
    { algorithm = "beam", depth = 4, policy = "uniform", width = [1, 2, 4] },
]
"""
METHODS = """
task = { kind = "pddl", generate = { count = 10, steps = 4, blocks = 4 } }
arm = [
    { name = "vote", algorithm = "self_consistency", depth = 4, policy = "uniform", iterations = 4 },
    { name = "<b>tree</b>", algorithm = "mcts", depth = 4, policy = "uniform" },
    { algorithm = "beam", depth = 4, policy = "uniform", width = [2, 4] },
]
"""
AT_K = {
    "majority": [0.2, 0.2, 0.3, 0.35],
    "weighted": [0.2, 0.3, 0.35, 0.4],
    "best": [0.2, 0.28, 0.3, 0.3],
    "pass": [0.2, 0.4, 0.5, 0.6],
}
VOTE_LINES = ["vote: majority vote", "vote: weighted vote", "vote: best of k", "vote: pass@k (oracle)"]


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    return run_into(tmp_path_factory.mktemp("curves") / "run", SWEEP)


@pytest.fixture(scope="module")
def scaling(tmp_path_factory):
    """A report with the costs and curves that a run with a policy and a judge has."""
    report = run_into(tmp_path_factory.mktemp("curves") / "run", METHODS)
    with page_data(report) as data:
        [run] = data["runs"]
        tokens = {"vote": 400, "<b>tree</b>": 900, "beam[width=2]": 500, "beam[width=4]": 1000}
        for row in run["rows"]:
            row.update(tokens_distinct=tokens[row["arm"]], tokens_generated=tokens[row["arm"]] // 2)
        for arm in run["summary"]["arms"]:
            total = 10 * tokens[arm["name"]]
            policy = {"tokens_distinct": total - 1000, "tokens_generated": total // 2, "flops": 1e9 * total}
            judge = {"tokens_distinct": 1000, "tokens_generated": 0, "flops": 2e9 * total}
            arm.update(by_model={"model": policy, "prm": judge}, flops=3e9 * total, counts={"cut_off": 0})
            arm.update(at_k=None, at_budget=None)
        vote, tree, narrow, wide = run["summary"]["arms"]
        intervals = {name: [[share - 0.1, share + 0.1] for share in shares] for name, shares in AT_K.items()}
        costs = {"tokens": [100, 200, 300, 400], "flops": [3e11, 6e11, 9e11, 12e11]}
        vote.update(at_k=AT_K | costs | {"intervals": intervals}, counts={"cut_off": 7})
        for arm in (tree, narrow):
            arm["at_budget"] = [
                {
                    "iterations": amount,
                    "tokens": 45 * amount,
                    "flops": 135e9 * amount,
                    "accuracy": amount / 25,
                    "interval": [0, 1],
                }
                for amount in (5, 10)
            ]
        wide["flops"] = wide["by_model"]["prm"]["flops"] = None
    return report


def curves(page, over):
    """The saved points of each line, as pairs of x and accuracy."""
    card(page, "Curves").get_by_label("Over").select_option(over)
    lines = {}
    for row in saved_rows(page, "Curves"):
        label, x, accuracy, _, _ = row.values()
        lines.setdefault(label, []).append((float(x) if x[:1].isdigit() else x, float(accuracy)))
    return lines


def test_a_sweep_is_a_line_for_each_method_over_its_setting(browser, sweep):
    arms = json.loads(sweep.with_name("summary.json").read_text())["arms"]

    def accuracy(*parts):
        [arm] = [arm for arm in arms if all(part in re.split(r"[][,]", arm["name"]) for part in parts)]
        return arm["accuracy"]

    with opened(browser, sweep, 1280) as page:
        expected = {
            f"mcts[backup={backup}]": [
                (amount, accuracy(f"iterations={amount}", f"backup={backup}")) for amount in (2, 8, 32)
            ]
            for backup in ("mean", "max")
        }
        assert curves(page, "iterations (swept)") == expected | {"greedy": [("", accuracy("greedy"))]}
        expect(card(page, "Curves")).to_contain_text("no value for iterations (swept): 3 arms")
        assert curves(page, "width (swept)")["beam"] == [(amount, accuracy(f"width={amount}")) for amount in (1, 2, 4)]
        assert [x for x, _ in curves(page, "backup (swept)")["mcts[iterations=8]"]] == ["mean", "max"]
        expect(ticks(page, "Curves", "x")).to_have_text(["mean", "max"])


def test_the_log_axis_and_the_bands_switch_and_outlast_a_reload(browser, sweep):
    with opened(browser, sweep, address="#overview?x=arm.iterations") as page:
        figure = card(page, "Curves")

        def ratio_of_gaps():
            expect(ticks(page, "Curves", "x")).to_have_text(["2", "8", "32"])
            boxes = [tick.bounding_box() for tick in ticks(page, "Curves", "x").all()]
            left, middle, right = [box["x"] + box["width"] / 2 for box in boxes]
            return (right - middle) / (middle - left)

        assert ratio_of_gaps() == pytest.approx(1, rel=0.02)
        expect(figure.locator(".band > *")).to_have_count(3)
        figure.get_by_label("Log axis").uncheck()
        figure.get_by_label("Bands").uncheck()
        expect(page).to_have_url(re.compile("bands=off"))
        page.reload()
        assert ratio_of_gaps() == pytest.approx(4, rel=0.02)
        expect(figure.locator(".band")).to_have_count(0)


def test_votes_budgets_and_sweeps_share_an_axis_of_cost(browser, scaling):
    with opened(browser, scaling) as page:
        expect(legend(page, "Curves")).to_have_text([*VOTE_LINES, "<b>tree</b>", "beam", "95% interval"])
        expect(card(page, "Curves").locator(".curve[stroke-dasharray]")).to_have_count(1)
        expect(card(page, "Curves")).to_contain_text("The dashed pass@k is an oracle")
        expect(page.locator("b")).to_have_count(0)

        lines = curves(page, "distinct tokens")
        for label, shares in zip(VOTE_LINES, AT_K.values(), strict=True):
            assert lines[label] == list(zip([100, 200, 300, 400], shares, strict=True))
        assert lines["<b>tree</b>"] == [(225, 0.2), (450, 0.4)]
        assert [x for x, _ in lines["beam"]] == [500, 1000]
        assert [x for x, _ in curves(page, "generated tokens")["beam"]] == [250, 500]
        assert [x for x, _ in curves(page, "sampled paths")[VOTE_LINES[0]]] == [1, 2, 3, 4]

        lines = curves(page, "FLOPs")
        assert [x for x, _ in lines["beam"]] == [1.5e12], "the wider beam's size is unknown"
        assert lines[VOTE_LINES[3]][-1] == (12e11, 0.6)
        card(page, "Curves").get_by_label("Smaller budgets of swept arms").check()
        assert curves(page, "FLOPs")["beam[width=2]"] == [(675e9, 0.2), (1350e9, 0.4)]


def test_a_saved_curve_has_axis_titles_and_a_key_of_the_shown_lines(browser, scaling):
    with opened(browser, scaling, 380) as page:
        card(page, "Curves").get_by_text("Hide lines").click()
        card(page, "Curves").get_by_label("vote: best of k").uncheck()
        drawing = saved_figure(page, "Curves")
        expected = {"Accuracy", "Mean distinct tokens per problem (log scale)", "95% interval", *VOTE_LINES}
        assert expected - set(texts(drawing)) == {"vote: best of k"}
        assert drawing.get("width") == "640"
        assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_the_tables_give_each_models_cost_and_the_replies_cut_off(browser, scaling):
    with opened(browser, scaling) as page:
        arms = saved_rows(page, "Arms")
        assert [arm["replies cut off"] for arm in arms] == ["7", "0", "0", "0"]
        assert [arm["mean FLOPs"] for arm in arms] == ["1200000000000", "2700000000000", "1500000000000", ""]
        expect(page.locator(".notice")).to_contain_text("7 replies that the token limit cut off")
        latex = saved(card(page, "Cost by model"), "Save LaTeX")
        assert r"vote & model & 300 & 200 & 4.00$\times 10^{11}$ \\" in latex
        assert r"beam{[}width=4{]} & prm & 100 & 0 & -- \\" in latex


def test_a_run_with_nothing_to_join_has_no_curves(browser, tmp_path):
    experiment = 'task = { kind = "horizon", trials = 2 }\narm = [{ algorithm = "greedy", depth = 50 }]'
    with opened(browser, run_into(tmp_path / "run", experiment)) as page:
        expect(card(page, "Accuracy").locator("svg")).to_be_visible()
        expect(card(page, "Curves")).to_have_count(0)
        expect(card(page, "Cost by model")).to_have_count(0)
