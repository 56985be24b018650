"""Opens reports in headless Chromium, and fails a test whose page asks the network for anything or logs an error."""

import csv
import io
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=QUIET) as browser:
        yield browser


@contextmanager
def opened(browser, file, width=1400):
    requests, complaints = [], []
    with browser.new_context(viewport={"width": width, "height": 900}, offline=True) as context:
        page = context.new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error.stack))
        page.goto(file.as_uri())
        try:
            yield page
        finally:
            assert complaints == []
    assert requests == [file.as_uri()]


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
