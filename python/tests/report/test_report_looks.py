"""Many curves in one figure can be told apart, and an arm looks the same in all figures."""

import pytest
from browser import card, legend, opened, page_data, run_into, saved_figure, texts
from playwright.sync_api import expect

pytestmark = pytest.mark.slow

MANY_LINES = """
trees = "none"
task = { kind = "pddl", generate = { count = 8, steps = 4, blocks = 4 } }

[[arm]]
algorithm = "mcts"
policy = "uniform"
exploration = [0.5, 1.0, 1.5, 2.0]
depth = [4, 5, 6, 7]
iterations = [1, 2, 4, 8, 16]
"""
LINES = 16
METHODS = """
task = { kind = "pddl", generate = { count = 8, steps = 4, blocks = 4 } }
arm = [
    { algorithm = "beam", depth = 4, policy = "uniform", width = [1, 2, 4] },
    { name = "vote", algorithm = "self_consistency", depth = 4, policy = "uniform", iterations = 4 },
    { algorithm = "mcts", depth = 4, policy = "uniform", iterations = [2, 8, 32], backup = ["mean", "max"] },
]
"""


@pytest.fixture(scope="module")
def many_lines(tmp_path_factory):
    return run_into(tmp_path_factory.mktemp("looks") / "run", MANY_LINES)


def looks(page, title):
    """The colour and the shape of each entry in the key of a saved figure."""
    [key] = saved_figure(page, title).iterfind(".//*[@aria-label='legend']")
    marks = {texts(entry)[0]: entry.find("{*}path") for entry in key}
    return {label: (mark.get("stroke"), mark.get("d")) for label, mark in marks.items() if mark is not None}


def test_the_key_has_every_line_each_with_a_look_of_its_own(browser, many_lines):
    with opened(browser, many_lines, address="#overview?x=arm.iterations") as page:
        expect(card(page, "Curves").locator(".curve")).to_have_count(LINES)
        expect(legend(page, "Curves")).to_have_count(LINES)
        assert len(set(legend(page, "Curves").all_text_contents())) == LINES
        assert len(set(looks(page, "Curves").values())) == LINES


def test_many_intervals_are_bars_and_those_picked_out_are_bands(browser, many_lines):
    with opened(browser, many_lines, address="#overview?x=arm.iterations&bands=on&chooser=on") as page:
        figure = card(page, "Curves")
        expect(figure.locator(".band > line")).to_have_count(5 * LINES)
        expect(figure.locator(".band > path")).to_have_count(0)
        page.get_by_label("Arms whose name has").fill("depth=4")
        page.get_by_role("button", name="Pick out these").click()
        expect(figure.locator(".band > path")).to_have_count(4)
        expect(figure.locator(".band > line")).to_have_count(0)


def test_lines_that_coincide_are_drawn_apart(browser, tmp_path):
    report = run_into(tmp_path / "run", METHODS)
    with page_data(report) as data:
        for arm in data["runs"][0]["summary"]["arms"]:
            arm["accuracy"] = 0.5
    with opened(browser, report, address="#overview?x=arm.iterations") as page:
        lines = card(page, "Curves").locator(".curve")
        expect(lines).to_have_count(2)
        first, second = (line.bounding_box()["y"] for line in lines.all())
        assert 3 <= abs(first - second) <= 8
        expect(card(page, "Curves")).to_contain_text("Lines that coincide")
        assert "Lines that coincide are drawn a few pixels apart." in texts(saved_figure(page, "Curves"))


def test_an_arm_has_the_colour_of_its_curve_in_every_figure(browser, tmp_path):
    with opened(browser, run_into(tmp_path / "run", METHODS)) as page:
        for over, arm, line in [
            ("expansions", "beam[width=4]", "beam"),
            ("iterations (swept)", "mcts[iterations=32,backup=max]", "mcts[backup=max]"),
            ("backup (swept)", "mcts[iterations=32,backup=max]", "mcts[iterations=32]"),
            ("sampled paths", "vote", "vote: best of k"),
        ]:
            card(page, "Curves").get_by_label("Over").select_option(over)
            colour, _ = looks(page, "Curves")[line]
            for title in ("Accuracy against time", "Accuracy by difficulty"):
                arms = looks(page, title)
                assert arms[arm][0] == colour
                assert len(set(arms.values())) == len(arms)
            mark = card(page, "Arms").get_by_title(arm, exact=True).locator("span")
            expect(mark).to_have_css("color", colour)
