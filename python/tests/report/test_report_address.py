"""A report's address keeps the reader's place: over a reload, through the history, and after the run is made again."""

import re

import pytest
from browser import card, go_to, node, open_tree, opened, page_data, panel, run_into
from playwright.sync_api import expect

pytestmark = pytest.mark.slow

BLOCKS = """
task = { kind = "pddl", generate = { count = 60, steps = 4, blocks = 4 } }
arm = [
    { name = "greedy", algorithm = "greedy", depth = 4, policy = "uniform" },
    { name = "mcts & co?", algorithm = "mcts", depth = 4, policy = "uniform", iterations = 30 },
]
"""
MCTS = "mcts & co?"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return run_into(tmp_path_factory.mktemp("address") / "run", BLOCKS)


def picked(page, label):
    return page.get_by_label(label, exact=True).locator("option:checked")


def test_a_link_opens_the_same_search_whatever_the_order_of_finishing(browser, tmp_path):
    report = run_into(tmp_path / "run", BLOCKS)
    with opened(browser, report) as page:
        open_tree(page, MCTS, "blocks-4-37")
        address = "#" + page.url.partition("#")[2]
        state = panel(page).locator(".state").text_content()
    with page_data(report) as data:
        [run] = data["runs"]
        run["rows"].reverse()
        run["trees"] = {len(run["rows"]) - 1 - int(index): tree for index, tree in run["trees"].items()}
    with opened(browser, report, address=address) as page:
        expect(picked(page, "Problem")).to_have_text("blocks-4-37")
        expect(picked(page, "Arm")).to_have_text(MCTS)
        expect(panel(page).locator(".state")).to_have_text(state)
        expect(page.locator(".notice:visible")).to_have_count(0)


@pytest.mark.parametrize("address", ["#tree/0/37", "#tree?problem=gone", "#tree?problem=blocks-4-1&arm=gone"])
def test_a_link_to_an_unknown_search_says_so(browser, report, address):
    with opened(browser, report, address=address) as page:
        expect(page.locator(".notice:visible")).to_contain_text("not in this report")
        expect(node(page, 0)).to_be_visible()


def test_nonsense_in_the_address_is_passed_over(browser, report):
    address = "#tree?problem=blocks-4-2&node=99999&iteration=-1&problems.page=7&outcome=constructor&x=%&theme=a"
    with opened(browser, report, address=address) as page:
        expect(panel(page)).to_contain_text("Node 0")
        expect(page.locator(".replay output")).to_have_text("Result")
        go_to(page, "Problems")
        expect(page.locator(".pager")).to_contain_text("51 to 60 of 60")
        go_to(page, "Overview")
        expect(card(page, "Accuracy").locator("svg")).to_be_visible()


def test_the_filter_the_node_and_the_iteration_outlast_a_reload_and_the_way_back(browser, report):
    with opened(browser, report) as page:
        go_to(page, "Problems")
        page.get_by_label("Name").fill("4-1")
        page.get_by_label("Solved by", exact=True).select_option(MCTS)
        for _ in range(2):
            card(page, "Problems").locator("th button").first.click()
        names = card(page, "Problems").locator("tbody td:first-child")
        listed = names.all_text_contents()
        assert 1 < len(listed) < 12

        page.get_by_role("button", name=f"{MCTS} on {listed[0]}:").click()
        page.get_by_role("application").press("End")
        end = page.locator(".node.selected").get_attribute("data-node")
        page.get_by_role("slider", name="Iteration").fill("2")
        expect(page).to_have_url(re.compile(f"node={end}&iteration=2"))

        def expect_the_place():
            expect(picked(page, "Problem")).to_have_text(listed[0])
            expect(panel(page)).to_contain_text(f"Node {end} ")
            expect(page.locator(".replay output")).to_contain_text("Iteration 2 of")

        page.reload()
        expect_the_place()
        page.go_back()
        expect(page.get_by_label("Name")).to_have_value("4-1")
        expect(picked(page, "Solved by")).to_have_text(MCTS)
        expect(names).to_have_text(listed)
        page.go_forward()
        expect_the_place()
        go_to(page, "Problems")
        expect(names).to_have_text(listed)


def test_the_way_back_leaves_the_theme_alone(browser, report):
    with opened(browser, report) as page:
        go_to(page, "Problems")
        page.get_by_role("button", name="Light / dark").click()
        page.go_back()
        expect(card(page, "Arms")).to_be_visible()
        expect(page.locator("html")).to_have_css("color-scheme", "dark")
        expect(page).to_have_url(re.compile("theme=dark"))
        page.reload()
        page.get_by_role("button", name="Light / dark").click()
        page.go_forward()
        expect(card(page, "Problems")).to_be_visible()
        expect(page.locator("html")).to_have_css("color-scheme", "light")


@pytest.mark.parametrize(
    ("choices", "said"),
    [
        ("solved-by=greedy&hide=greedy", "“Solved by: greedy” is not applied, because the overview hides that arm"),
        ("not-solved-by=gone", "“Not solved by: gone” is not applied, because this report has no results of that arm"),
        ("outcome=odd", "“Outcome: odd” is not applied"),
    ],
)
def test_a_filter_that_cannot_be_applied_says_so(browser, report, choices, said):
    with opened(browser, report, address=f"#problems?{choices}") as page:
        notice = page.locator(".notice", has_text="The filter")
        expect(notice).to_contain_text(said)
        notice.get_by_role("button", name="Remove it").click()
        expect(notice).to_have_count(0)


def test_the_filter_of_the_arms_outlasts_a_visit_to_another_view(browser, report):
    with opened(browser, report, address="#overview?chooser=on") as page:
        page.get_by_label("Arms whose name has").fill("mcts")
        go_to(page, "Problems")
        go_to(page, "Overview")
        expect(page.get_by_label("Arms whose name has")).to_have_value("mcts")


def test_a_tree_opens_at_the_top_and_the_list_comes_back_where_it_was(browser, report):
    with opened(browser, report) as page:
        page.set_viewport_size({"width": 1280, "height": 500})
        open_tree(page, MCTS, "blocks-4-1")
        go_to(page, "Problems")
        button = page.get_by_role("button", name=f"{MCTS} on blocks-4-48:")
        button.click()
        expect(node(page, 0)).to_be_visible()
        assert page.evaluate("scrollY") == 0
        page.go_back()
        expect(button).to_be_in_viewport()


def test_another_node_opens_at_the_top_of_the_panel(browser, report):
    with opened(browser, report) as page:
        open_tree(page, MCTS, "blocks-4-1")
        page.add_style_tag(content=".panel { max-height: 120px }")
        assert panel(page).evaluate("panel => (panel.scrollTop = 60, panel.scrollTop)") == 60
        node(page, 1).click()
        expect(panel(page)).to_contain_text("Node 1")
        assert panel(page).evaluate("panel => panel.scrollTop") == 0


def test_a_held_key_does_not_flood_the_history(browser, report):
    with opened(browser, report) as page:
        open_tree(page, MCTS, "blocks-4-1")
        page.get_by_role("slider", name="Iteration").evaluate("""slider => {
            for (let step = 0; step <= 301; step++) {
                slider.value = step % 2;
                slider.dispatchEvent(new Event("input"));
            }
        }""")
        expect(page).to_have_url(re.compile("iteration=1"))
