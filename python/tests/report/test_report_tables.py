"""A report's tables on the page and as LaTeX, and what saved files say of their data."""

import re
from xml.etree import ElementTree

import pytest
from browser import card, go_to, node, opened, page_data, run_into, saved, saved_figure, saved_rows, texts
from playwright.sync_api import expect

pytestmark = pytest.mark.slow

WIDE = """
seeds = [0, 1]
task = { kind = "pddl", generate = { count = 30, steps = 4, blocks = 4 } }
arm = [{ algorithm = "mcts", depth = 4, policy = "uniform", iterations = [1, 2, 4, 8], backup = ["mean", "max"] }]
"""
SAMPLE = """
task = { kind = "game24", limit = 3 }
arm = [{ algorithm = "mcts", depth = 3, policy = "uniform", iterations = [2, 4] }]
"""
WARNING = "a bundled sample, not a public benchmark"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return run_into(tmp_path_factory.mktemp("tables") / "run", WIDE)


def latex_head(page, title):
    latex = saved(card(page, title), "Save LaTeX")
    return re.search(r"\\toprule\n(.*) \\\\", latex)[1].split(" & ")


def test_the_latex_has_a_few_columns_until_the_reader_chooses_others(browser, report):
    with opened(browser, report) as page:
        arms = card(page, "Arms")
        assert latex_head(page, "Arms") == ["arm", "accuracy", r"95\% interval", "mean expansions"]
        assert "resizebox" not in saved(arms, "Save LaTeX")
        arms.get_by_text("Columns in LaTeX: 4 of").click()
        arms.get_by_label("mean expansions").uncheck()
        arms.get_by_label("pass@2").check()
        expect(page).to_have_url(re.compile("latex=pass"))
        page.reload()
        assert latex_head(page, "Arms") == ["arm", "accuracy", r"95\% interval", "pass@2"]
        assert "mean expansions" in saved_rows(page, "Arms")[0]

        for box in arms.get_by_role("checkbox").all():
            box.check()
        assert len(latex_head(page, "Arms")) == arms.locator("th").count()
        assert r"\resizebox{\linewidth}" in saved(arms, "Save LaTeX")


def test_another_table_gives_latex_the_first_columns_that_fit(browser, report):
    with opened(browser, report, address="#problems") as page:
        head = latex_head(page, "Problems")
        assert head[:2] == ["problem", "seed"]
        assert len(head) < 8
        expect(card(page, "Problems")).to_contain_text(f"Columns in LaTeX: {len(head)} of 20")


def test_a_wide_table_keeps_its_head_and_its_first_column_in_sight(browser, report):
    with opened(browser, report, 800, "#problems") as page:
        table = card(page, "Problems")
        row = table.locator("tbody tr").nth(45)
        row.locator("td").last.scroll_into_view_if_needed()
        assert page.evaluate("scrollY") > 500
        assert table.locator(".scroll").evaluate("box => box.scrollLeft") > 500
        for cell in (table.locator("th").first, table.locator("th").last, row.locator("td").first):
            expect(cell).to_be_in_viewport(ratio=0.9)


def test_whatever_is_saved_of_a_sample_says_so(browser, tmp_path):
    with opened(browser, run_into(tmp_path / "run", SAMPLE)) as page:
        expect(page.locator(".notice")).to_contain_text("bundled sample")
        for title in ("Curves", "Accuracy", "Why searches stopped"):
            assert f"On {WARNING}." in texts(saved_figure(page, title))
        for title in ("Curves", "Arms"):
            assert {row["note"] for row in saved_rows(page, title)} == {f"On {WARNING}"}
        latex = saved(card(page, "Arms"), "Save LaTeX")
        assert rf"\multicolumn{{4}}{{l}}{{\footnotesize On {WARNING}.}}" in latex
        go_to(page, "Tree")
        expect(node(page, 0)).to_be_visible()
        assert f"On {WARNING}." in texts(ElementTree.fromstring(saved(page.locator(".stage"), "Save SVG")))


def test_only_the_runs_on_a_sample_are_said_to_be(browser, command, report, tmp_path):
    run_into(tmp_path / "small", SAMPLE)
    command("report", "small", report.parent, "--out", "both.html")
    with opened(browser, tmp_path / "both.html") as page:
        assert saved_rows(page, "Arms")[0]["note"] == f"small: on {WARNING}"
    with opened(browser, report) as page:
        assert "note" not in saved_rows(page, "Arms")[0]
        assert "sample" not in saved(card(page, "Arms"), "Save LaTeX") + "".join(texts(saved_figure(page, "Accuracy")))


def test_a_runs_commit_is_among_its_facts(browser, tmp_path):
    report = run_into(tmp_path / "run", SAMPLE)
    with page_data(report) as data:
        data["runs"][0]["info"]["commit"] = "0123abc"
    with opened(browser, report) as page:
        expect(page.locator('dt:text-is("commit") + dd')).to_have_text("0123abc")
