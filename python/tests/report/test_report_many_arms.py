"""A report of more arms than a figure can tell apart, and what it saves for a paper."""

import json
import re

import pytest
from browser import card, go_to, legend, opened, run_into, saved, saved_figure, saved_rows, texts, ticks
from playwright.sync_api import expect

pytestmark = pytest.mark.slow

STEM = "a search with a long name that every arm of the sweep has"
MANY = f"""
trees = "none"
task = {{ kind = "pddl", generate = {{ count = 8, steps = 4, blocks = 4 }} }}

[[arm]]
algorithm = "greedy"
policy = "uniform"
depth = 4

[[arm]]
name = "{STEM}"
policy = "uniform"
exploration = [0.5, 1.0, 2.0]
depth = [4, 6, 8]
iterations = [1, 2, 4, 8, 16, 32]
"""
ARMS = 55
BEST = "The best against the rest"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return run_into(tmp_path_factory.mktemp("many") / "run", MANY)


@pytest.fixture(scope="module")
def accuracies(report):
    return {arm["name"]: arm["accuracy"] for arm in json.loads(report.with_name("summary.json").read_text())["arms"]}


def chooser(page):
    card(page, "Shown arms").locator("summary").click()
    return card(page, "Shown arms")


@pytest.mark.parametrize("width", [380, 1280])
def test_short_labels_keep_the_part_that_differs(browser, report, accuracies, width):
    with opened(browser, report, width) as page:
        expect(ticks(page, "Accuracy", "y")).to_have_count(ARMS)
        in_figure = ticks(page, "Accuracy", "y").all_text_contents()
        in_table = card(page, "Arms").locator("tbody td:first-child").all_text_contents()
        values = [re.findall(r"\d[\d.]*", name) for name in accuracies]
        for labels in (in_figure, in_table):
            assert not any(STEM in label for label in labels)
            assert [re.findall(r"\d[\d.]*", label) for label in labels] == values[: len(labels)]
        chooser(page)
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_arms_are_hidden_and_picked_out(browser, report, accuracies):
    kept = [name for name in accuracies if "depth=4" in name or name == "greedy"]
    with opened(browser, report) as page:
        arms = chooser(page)
        for text in ("depth=6", "depth=8"):
            arms.get_by_label("Arms whose name has").fill(text)
            arms.get_by_role("button", name="Hide these").click()
        arms.get_by_label("Arms whose name has").fill("")
        arms.get_by_label("Pick out greedy").check()
        expect(page).to_have_url(re.compile("pick=greedy"))
        page.reload()
        expect(arms).to_contain_text(f"{len(kept)} of {ARMS} shown, 1 picked out")
        assert [row["arm"] for row in saved_rows(page, "Arms")] == kept
        dots = card(page, "Accuracy").locator('[aria-label="dot"] > *')
        expect(dots).to_have_count(len(kept))
        opacities = dots.evaluate_all("dots => dots.map(dot => Number(getComputedStyle(dot).opacity))")
        assert opacities[0] == 1 > max(opacities[1:])
        go_to(page, "Problems")
        expect(card(page, "Problems").locator(".verdict")).to_have_count(8 * len(kept))

        go_to(page, "Overview")
        arms.get_by_role("button", name="Only the best of each method").click()
        assert [row["arm"] for row in saved_rows(page, "Arms")] == ["greedy", max(accuracies, key=accuracies.get)]
        arms.get_by_role("button", name="Hide these").click()
        expect(page.locator(".notice")).to_have_text("All arms are hidden.")
        arms.get_by_role("button", name="Reset").click()
        expect(dots).to_have_count(ARMS)


def test_the_best_is_set_against_the_rest_even_when_hidden(browser, report, accuracies):
    best = max(accuracies, key=accuracies.get)
    gaps = sorted(
        (100 * (accuracy - accuracies[best]) for name, accuracy in accuracies.items() if name != best), reverse=True
    )
    with opened(browser, report) as page:
        for _ in ("shown", "hidden"):
            assert f"best: {best}" in texts(saved_figure(page, BEST))
            shown = card(page, BEST).locator('[aria-label="text"] text').all_text_contents()
            assert [float(text.replace("\N{MINUS SIGN}", "-")) for text in shown] == pytest.approx(gaps, abs=0.06)
            page.get_by_label(f"Show {best}").dispatch_event("click")


def test_an_enlarged_figure_is_wider_and_has_its_whole_key(browser, report):
    title = "Accuracy against time"
    with opened(browser, report, 1280) as page:
        expect(legend(page, title).last).to_contain_text("43 more")
        card(page, title).get_by_role("button", name="Enlarge").click()
        expect(legend(page, title)).to_have_count(ARMS)
        assert card(page, title).locator("svg").bounding_box()["width"] > 1100
        card(page, title).get_by_role("button", name="Shrink").click()
        expect(legend(page, title)).to_have_count(13)


@pytest.mark.parametrize(
    ("title", "words"),
    [
        ("Accuracy", {"Searches solved", "95% interval"}),
        ("Why searches stopped", {"Share of searches", "goal"}),
        ("Accuracy against time", {"Mean seconds per search", "Solved"}),
    ],
)
def test_a_figure_saved_on_a_phone_has_full_names_axis_titles_and_a_key(browser, report, accuracies, title, words):
    with opened(browser, report, 380) as page:
        written = {text.removesuffix(" (control)") for text in texts(saved_figure(page, title))}
        assert written >= words | set(accuracies)


def test_a_table_is_saved_and_copied_as_latex(browser, tmp_path):
    name = r"*[a_b] 5% & $x^2$ #1 {~} \input <|> --y"
    experiment = f"""
        task = {{ kind = "horizon", steps = [1], trials = 4, accuracy = 1.0 }}
        arm = [{{ name = '{name}', algorithm = "greedy", depth = 1 }}]
    """
    escaped = (
        r"{*}{[}a\_b{]} 5\% \& \$x\textasciicircum{}2\$ \#1 \{\textasciitilde{}\} \textbackslash{}input "
        r"\textless{}\textbar{}\textgreater{} -{}-y"
    )
    with opened(browser, run_into(tmp_path / "run", experiment)) as page:
        latex = saved(card(page, "Arms"), "Save LaTeX")
        _, begin, top, head, middle, row, bottom, end = latex.splitlines()
        assert (top, middle, bottom, end) == (r"\toprule", r"\midrule", r"\bottomrule", r"\end{tabular}")
        assert head.startswith(r"arm & accuracy & 95\% interval & ")
        assert row.startswith(escaped + r" & 100.0\% & ")
        [alignments] = re.fullmatch(r"\\begin\{tabular\}\{([lr]+)\}", begin).groups()
        assert len(alignments) == len(head.split(" & ")) == len(row.split(" & "))
        assert latex.isascii()

        card(page, "Arms").get_by_role("button", name="Copy LaTeX").click()
        page.evaluate("document.body.append(document.createElement('textarea'))")
        page.locator("textarea").press("ControlOrMeta+v")
        expect(page.locator("textarea")).to_have_value(latex)
