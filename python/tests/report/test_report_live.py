"""A live report, against a server on loopback that answers as `branchwise watch` does."""

import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from browser import card, go_to, node, open_tree, opened, page_data, run_into
from playwright.sync_api import expect

pytestmark = pytest.mark.slow

BLOCKS = """
task = { kind = "pddl", generate = { count = 4, steps = 4, blocks = 4 } }
arm = [{ algorithm = "mcts", depth = 4, policy = "uniform", iterations = [4, 30] }]
"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return run_into(tmp_path_factory.mktemp("live") / "run", BLOCKS)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        version = self.server.version
        body = (version or "").encode() if self.path == "/version" else self.server.file.read_bytes()
        self.send_response(200 if version else 503)
        self.send_header("Content-Type", "text/plain" if self.path == "/version" else "text/html")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def watcher(report, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.file = shutil.copy(report, tmp_path / "live.html")
        server.url = f"http://127.0.0.1:{server.server_port}/"
        publish(server, "1")
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def page(browser, watcher):
    errors = []
    with browser.new_context(viewport={"width": 1280, "height": 600}) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.goto(watcher.url)
        yield page
    assert errors == []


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
    # By the next poll the reader's last input is old, so only what is under way can hold the reload back.
    with page.expect_response("**/version"):
        pass
    page.wait_for_timeout(300)
    assert page.title() == before


def test_new_results_reload_the_page_where_it_was(page, watcher):
    expect(status(page)).to_have_text("Live")
    card(page, "Curves").get_by_label("Bands").uncheck()
    card(page, "Arms").scroll_into_view_if_needed()
    top = card(page, "Arms").bounding_box()["y"]
    assert page.evaluate("scrollY") > 600
    publish(watcher, "2")
    expect(page).to_have_title("version 2")
    expect(card(page, "Accuracy against time").locator("svg")).to_be_visible()
    assert card(page, "Arms").bounding_box()["y"] == pytest.approx(top, abs=2)
    expect(card(page, "Curves").get_by_label("Bands")).not_to_be_checked()


def test_a_page_that_was_not_told_its_version_takes_the_first_answer(page, watcher):
    with page_data(watcher.file) as data:
        del data["version"]
    with page.expect_response("**/version"):
        page.reload()
    with page.expect_response("**/version"):
        pass
    publish(watcher, "2")
    expect(page).to_have_title("version 2")


def test_it_waits_while_the_reader_types(page, watcher):
    go_to(page, "Problems")
    page.get_by_label("Name").press_sequentially("4-2")
    expect_to_wait(page, watcher, "2")
    page.get_by_label("Name").blur()
    expect(page).to_have_title("version 2")
    expect(page.get_by_label("Name")).to_have_value("4-2")


def test_it_waits_for_a_replay_and_for_a_tree_that_was_moved(page, watcher):
    open_tree(page, "mcts[iterations=30]", "blocks-4-1")
    node(page, 1).click()
    page.get_by_role("slider", name="Iteration").fill("1")
    expect_to_wait(page, watcher, "2")
    page.get_by_role("slider", name="Iteration").press("End")
    expect(page).to_have_title("version 2")
    expect(node(page, 1)).to_have_class(re.compile("selected"))

    page.get_by_role("button", name="Zoom in").click()
    expect_to_wait(page, watcher, "3")
    page.get_by_role("button", name="Update now").click()
    expect(page).to_have_title("version 3")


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
        data["runs"][0].update(rows=[], trees={}, finished=False, summary={"arms": [], "differences": []})
    page.reload()
    expect(page.locator(".notice").last).to_have_text("No search has finished yet.")
    expect(status(page)).to_have_text("Live")


def test_a_page_that_is_not_live_may_not_even_ask_its_own_server(browser, report, page, watcher):
    with opened(browser, report) as still:
        expect(status(still)).to_have_count(0)
    ask = "fetch('/version').then(() => 'answered', () => 'refused')"
    assert page.evaluate(ask) == "answered"
    publish(watcher, "1", live=False)
    page.reload()
    assert page.evaluate(ask) == "refused"
