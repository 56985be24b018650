"""The docs' examples run, and their links lead somewhere."""

import collections
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT

pytestmark = pytest.mark.slow

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    """Each fenced block as (language, title, text)."""
    return re.findall(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', page.read_text(), re.M | re.S)


def is_runnable(language, text):
    """Shell examples that install, benchmark, or need the public data or a larger model are only parsed."""
    return language == "python" or (language == "sh" and not re.search(r"make |pip |bench |STEP6=| agent ", text))


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_examples(page, tmp_path):
    """Blocks with a title are saved as that file. The other blocks of each language run as one program."""
    programs = {"sh": [], "python": []}
    for language, title, text in blocks(page):
        if title:
            (tmp_path / title).parent.mkdir(exist_ok=True)
            (tmp_path / title).write_text(text)
        elif is_runnable(language, text):
            programs[language].append(text)
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for interpreter, program in zip([["sh", "-e"], [sys.executable]], programs.values(), strict=True):
        arguments = [*interpreter, "-c", "\n".join(program)]
        done = subprocess.run(arguments, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


def test_every_flag_in_a_command_exists(command):
    text = "\n".join(page.read_text() for page in PAGES).replace("\\\n", " ")
    flags = collections.defaultdict(set)
    for name, rest in re.findall(r"(?:^|`)branchwise ((?:docs |ray )?[a-z]+)([^`#\n]*)", text, re.M):
        flags[name] |= set(re.findall(r" (--[a-z-]+)", rest))
    # `ray start` and `ray bench` pass on the flags that they do not know.
    for name in flags.keys() - {"ray start", "ray bench"}:
        assert flags[name] <= set(re.findall(r"--[a-z-]+", command(*name.split(), "--help").stdout)), name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
