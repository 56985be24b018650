"""SWE-bench's verdicts, on small repositories."""

import json
import subprocess
import sys

import branchwise as bw
import pytest
from scripted_server import call, in_order, scripted

pytestmark = pytest.mark.slow

BROKEN = {"parts.py": "def half(text):\n    return text\n"}
FIXED = {"parts.py": "def half(text):\n    return text[: len(text) // 2]\n"}
FIX = call("edit", path="parts.py", old="return text", new="return text[: len(text) // 2]")
TEST = """import pytest
from parts import half

@pytest.mark.parametrize("text", ["a ba b"])
def test_half(text): assert half(text) * 2 == text
def test_log(): print("PASSED [100%]")
def test_plot(): import a_package_that_is_missing
"""
HALF = "test_parts.py::test_half[a ba b]"


@pytest.fixture
def grade(tmp_path):
    """The row of an agent that makes these calls. In `hidden`, None deletes a file."""
    clone = tmp_path / "clone"

    def git(*arguments):
        who = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        return subprocess.run(["git", *who, *arguments], cwd=clone, check=True, capture_output=True, text=True).stdout

    def commit(files):
        for name, text in files.items():
            (clone / name).unlink() if text is None else (clone / name).write_text(text)
        git("add", "-A")
        patch = git("diff", "--cached", "-M")
        git("commit", "-m", "More")
        return patch

    def grade(*calls, files=None, hidden=None, repo="own/parts", must_pass=(HALF,), must_stay=()):
        clone.mkdir()
        git("init")
        commit(BROKEN | (files or {}))
        instance = {"instance_id": "parts-1", "repo": repo, "base_commit": git("rev-parse", "HEAD").strip()}
        instance |= {"test_patch": commit({"test_parts.py": TEST} | (hidden or {})), "patch": commit(FIXED)}
        instance |= {"problem_statement": "Too much.", "FAIL_TO_PASS": must_pass, "PASS_TO_PASS": json.dumps(must_stay)}
        (tmp_path / "p.jsonl").write_text(json.dumps(instance))
        task = {"kind": "swebench", "problems": tmp_path / "p.jsonl", "repository": clone, "python": sys.prefix}
        with scripted(in_order(*calls, call("finish", answer=""))) as server:
            experiment = {"model": {"url": server.url}, "task": task, "arm": [{"strategy": "react"}]}
            [row] = bw.run(experiment, out=tmp_path / "run").rows
        return row

    return grade


def test_colours_and_spaces_in_names_spoil_nothing(grade):
    assert grade(FIX, files={"pytest.ini": "[pytest]\naddopts = --color=yes\n"})["solved"]


def test_a_known_repositorys_lists_are_read_by_its_own_rules(grade):
    assert grade(FIX, repo="pytest-dev/pytest", must_pass=["test_parts.py::test_half[a"], must_stay=["[100%]"])[
        "solved"
    ]


def test_files_that_the_hidden_tests_delete_or_rename_are_put_back(grade):
    old = "def test_old():\n    pass\n"
    files = {"test_gone.py": "# Nothing.\n", "test_é.py": old}
    edits = [call("write", path=name, text="def test_mine():\n    pass\n") for name in files]
    assert grade(FIX, *edits, files=files, hidden=dict.fromkeys(files) | {"test_new.py": old})["solved"]


def test_a_row_names_the_tests_that_failed(grade):
    row = grade(must_stay=["test_parts.py::test_log"])
    assert (row["solved"], row["error"], row["failed_tests"]) == (False, None, [HALF])


def test_an_instance_whose_reference_fails_here_is_an_error(grade):
    error = grade(FIX, must_stay=["test_parts.py::test_plot"])["error"]
    assert "reference patch fails" in error
    assert "test_plot" in error
