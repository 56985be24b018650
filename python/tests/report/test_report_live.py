"""A live report, from `branchwise watch` and from a server on loopback that answers as it does."""

import re
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from browser import DATA, card, go_to, node, open_tree, opened, page_data, run_into, saved_rows
from playwright.sync_api import expect

pytestmark = pytest.mark.slow

BLOCKS = """
task = { kind = "pddl", generate = { count = 4, steps = 4, blocks = 4 } }
arm = [{ algorithm = "mcts", depth = 4, policy = "uniform", iterations = [4, 30] }]
"""
BUSY = """
task = { kind = "pddl", generate = { count = 260, steps = 4, blocks = 5 } }
arm = [{ algorithm = "greedy", depth = 4, policy = "uniform" }]
"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return run_into(tmp_path_factory.mktemp("live") / "run", BLOCKS)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        version = self.server.version
        html = self.server.file.read_text(encoding="utf-8")
        data = DATA.search(html)[0]
        body = {"/version": version or "", "/data": data}.get(self.path, html)
        fault = self.server.fault if self.path == "/data" else None
        self.send_response(503 if version is None or fault == "refused" else 200)
        self.send_header("Content-Type", "text/html" if self.path == "/" else "text/plain")
        self.end_headers()
        self.wfile.write((body[: len(body) // 2] if fault == "cut off" else body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def watcher(report, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.file = shutil.copy(report, tmp_path / "live.html")
        server.url = f"http://127.0.0.1:{server.server_port}/"
        server.fault = None
        publish(server, "1")
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


@contextmanager
def visited(browser, url):
    errors = []
    with browser.new_context(viewport={"width": 1280, "height": 600}) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.goto(url)
        yield page
    assert errors == []


@pytest.fixture
def page(browser, watcher):
    with visited(browser, watcher.url) as page:
        yield page


@contextmanager
def watched(folder):
    """The address at which `branchwise watch` serves a run."""
    arguments = [Path(sys.executable).with_name("branchwise"), "watch", folder]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


def loads_of(page):
    """A list that grows whenever the page is loaded again."""
    loads = []
    page.on("load", loads.append)
    return loads


def publish(server, version, **fields):
    """The page's title tells which version it shows."""
    with page_data(server.file) as data:
        data.update({"live": True, "title": f"version {version}", "version": version} | fields)
    server.version = version


def status(page):
    return page.get_by_role("status", name="Live")


def expect_to_wait(page, watcher, version):
    before = page.title()
    publish(watcher, version)
    expect(status(page)).to_contain_text("new results wait")
    with page.expect_response("**/version"):
        pass
    page.wait_for_timeout(300)
    assert page.title() == before


def test_the_reader_scrolls_types_and_clicks_while_200_rows_arrive(browser, tmp_path):
    folder = run_into(tmp_path / "run", BUSY).parent
    results = folder / "results.jsonl"
    rows = results.read_text().splitlines(keepends=True)
    (folder / "summary.json").unlink()

    def write_up_to(count):
        """And half of the next row."""
        text = "".join(rows[:count]) + "".join(rows[count : count + 1])[:40]
        with results.open("a") as file:
            file.write(text[results.stat().st_size :])

    def expect_rows(count):
        expect(page.locator("main").get_by_role("status")).to_have_text(f"{count} of {count} match")

    results.write_text("")
    write_up_to(60)
    with watched(folder) as url, visited(browser, url + "#problems") as page:
        loads = loads_of(page)
        name = page.get_by_label("Name")
        name.click()
        page.mouse.wheel(0, 40)
        page.wait_for_function("() => scrollY === 40")
        for count, keys in [(85, "bl"), (110, "oc"), (135, "ks"), (160, ["-", "ArrowLeft"])]:
            write_up_to(count)
            for key in keys:
                page.keyboard.press(key, delay=100)
            expect_rows(count)
        assert name.evaluate("input => input.selectionStart") == len("blocks")
        expect(name).to_have_value("blocks-")
        expect(name).to_be_focused()
        assert page.evaluate("scrollY") == 40

        head = card(page, "Problems").locator("th").first
        head.get_by_role("button").hover()
        page.mouse.down()
        write_up_to(210)
        expect(status(page)).to_contain_text("new results wait")
        page.mouse.up()
        expect_rows(210)
        expect(head).to_have_attribute("aria-sort", "ascending")

        page.mouse.wheel(0, 600)
        page.wait_for_function("() => scrollY === 640")
        write_up_to(260)
        expect_rows(260)
        assert page.evaluate("scrollY") == 640
        expect(head.get_by_role("button")).to_be_focused()
        assert [row["problem"] for row in saved_rows(page, "Problems")] == [f"blocks-4-{n}" for n in range(1, 261)]
        assert loads == []


@pytest.mark.parametrize("fault", ["refused", "cut off"])
def test_a_failed_read_leaves_the_page_and_is_tried_again(page, watcher, fault):
    watcher.fault = fault
    publish(watcher, "2")
    expect(status(page)).to_contain_text("Trying again")
    expect(page).to_have_title("version 1")
    expect(card(page, "Arms")).to_be_visible()
    watcher.fault = None
    expect(page).to_have_title("version 2")
    expect(status(page)).to_have_text("Live")


def test_new_results_leave_the_page_where_it_was(page, watcher):
    loads = loads_of(page)
    expect(status(page)).to_have_text("Live")
    card(page, "Curves").get_by_label("Bands").uncheck()
    card(page, "Arms").scroll_into_view_if_needed()
    top = card(page, "Arms").bounding_box()["y"]
    assert page.evaluate("scrollY") > 600
    with page_data(watcher.file) as data:
        data["runs"][0]["finished"] = False  # Its notice makes the page above the reader taller.
    publish(watcher, "2")
    expect(page).to_have_title("version 2")
    expect(card(page, "Accuracy against time").locator("svg")).to_be_visible()
    assert card(page, "Arms").bounding_box()["y"] == pytest.approx(top, abs=2)
    expect(card(page, "Curves").get_by_label("Bands")).not_to_be_checked()
    assert loads == []


def test_a_page_that_was_not_told_its_version_takes_the_first_answer(page, watcher):
    with page_data(watcher.file) as data:
        del data["version"]
    with page.expect_response("**/version"):
        page.reload()
    with page.expect_response("**/version"):
        pass
    publish(watcher, "2")
    expect(page).to_have_title("version 2")


def test_what_the_reader_types_and_a_table_scrolled_sideways_stay(page, watcher):
    page.set_viewport_size({"width": 600, "height": 600})
    go_to(page, "Problems")
    page.get_by_label("A row for each").select_option("search")
    page.get_by_label("Name").press_sequentially("4-2")
    table = card(page, "Problems").locator(".scroll")
    table.evaluate("table => table.scrollTo(200, 0)")
    publish(watcher, "2")
    expect(page).to_have_title("version 2")
    expect(page.get_by_label("Name")).to_have_value("4-2")
    expect(page.get_by_label("Name")).to_be_focused()
    assert table.evaluate("table => table.scrollLeft") == 200


def test_it_waits_while_text_is_selected(page, watcher):
    card(page, "Arms").get_by_role("heading").select_text()
    expect_to_wait(page, watcher, "2")
    page.get_by_role("button", name="Update now").click()
    expect(page).to_have_title("version 2")


def test_a_replay_and_a_tree_that_was_moved_stay_as_they_are(page, watcher):
    open_tree(page, "mcts[iterations=30]", "blocks-4-1")
    node(page, 1).click()
    page.get_by_role("slider", name="Iteration").fill("1")
    page.get_by_role("button", name="Zoom in").click()
    drawing = page.locator(".tree").element_handle()
    publish(watcher, "2")
    expect(page).to_have_title("version 2")
    assert drawing.evaluate("tree => tree.isConnected")
    expect(node(page, 1)).to_have_class(re.compile("selected"))
    expect(page.locator(".replay output")).to_contain_text("Iteration 1 of")
    page.get_by_label("Arm", exact=True).select_option("mcts[iterations=4]")
    expect(page).to_have_url(re.compile("iterations%3D4"))


def test_it_can_be_paused_and_says_when_the_server_is_gone(page, watcher):
    page.get_by_label("Pause").check()
    expect_to_wait(page, watcher, "2")
    watcher.version = None
    expect(status(page)).to_contain_text("Not live")
    page.get_by_label("Pause").uncheck()
    publish(watcher, "3")
    expect(page).to_have_title("version 3")


def test_a_run_without_rows_yet_can_be_watched(page, watcher):
    with page_data(watcher.file) as data:
        run = dict(data["runs"][0])
        data["runs"][0].update(rows=[], trees={}, finished=False, summary={"arms": [], "differences": []})
    page.reload()
    expect(page.locator(".notice").last).to_have_text("No search has finished yet.")
    expect(status(page)).to_have_text("Live")
    expect(page.get_by_role("navigation").get_by_role("button")).to_have_text(["Overview"])
    publish(watcher, "2", runs=[run])
    open_tree(page, "mcts[iterations=30]", "blocks-4-1")


def test_a_page_that_is_not_live_may_not_even_ask_its_own_server(browser, report, page, watcher):
    with opened(browser, report) as still:
        expect(status(still)).to_have_count(0)
    ask = "fetch('/version').then(() => 'answered', () => 'refused')"
    assert page.evaluate(ask) == "answered"
    publish(watcher, "1", live=False)
    page.reload()
    assert page.evaluate(ask) == "refused"
