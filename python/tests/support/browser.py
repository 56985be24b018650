"""Opens reports in headless Chromium, and fails a test whose page asks the network for anything or logs an error."""

import csv
import io
import json
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=30_000)

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
DATA = re.compile(r'(?<=<script id="data" type="application/json">).*?(?=</script>)', re.S)


@contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=QUIET) as browser:
        yield browser


@contextmanager
def opened(browser, file, width=1400, address=""):
    requests = []
    complaints = []
    with browser.new_context(viewport={"width": width, "height": 900}, offline=True) as context:
        page = context.new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error.stack))
        page.goto(file.as_uri() + address)
        try:
            yield page
        finally:
            assert complaints == []
    assert {url.partition("#")[0] for url in requests} == {file.as_uri()}


def run_into(folder, experiment, *arguments):
    """Runs an experiment, given by its name or as TOML, and gives the path of its report."""
    if "\n" in experiment:
        folder.with_suffix(".toml").write_text(experiment)
        experiment = folder.with_suffix(".toml")
    program = Path(sys.executable).with_name("branchwise")
    done = subprocess.run([program, "run", experiment, "--out", folder, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return folder / "report.html"


def go_to(page, view):
    page.get_by_role("navigation").get_by_role("button", name=view).click()


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def saved(part, button):
    """The text of the file that a button within a part of the page saves."""
    with part.page.expect_download() as download:
        part.get_by_role("button", name=button).click()
    return download.value.path().read_text(encoding="utf-8")


def saved_rows(page, title):
    return list(csv.DictReader(io.StringIO(saved(card(page, title), "Save CSV"))))


def saved_figure(page, title):
    expect(card(page, title).locator("svg")).to_be_visible()
    return ElementTree.fromstring(saved(card(page, title), "Save SVG"))


def texts(drawing):
    """What a saved drawing shows in writing, without its tooltips."""
    return ["".join(text.itertext()) for text in drawing.iterfind(".//{*}text")]


def legend(page, title):
    return card(page, title).locator('[aria-label="legend"] text')


def ticks(page, title, axis):
    return card(page, title).locator(f'[aria-label="{axis}-axis tick label"] text')


def open_tree(page, arm, problem):
    go_to(page, "Problems")
    page.get_by_role("button", name=f"{arm} on {problem}:").click()
    expect(node(page, 0)).to_be_visible()


def node(page, index):
    return page.locator(f'.tree [data-node="{index}"]')


def panel(page):
    return page.get_by_role("complementary", name="Node")


@contextmanager
def page_data(file):
    """A page's data, to change in place: for what only a model, or an older release, would have written."""
    html = file.read_text(encoding="utf-8")
    data = json.loads(DATA.search(html)[0])
    yield data
    file.write_text(DATA.sub(lambda _: json.dumps(data).replace("<", "\\u003c"), html, count=1), encoding="utf-8")
