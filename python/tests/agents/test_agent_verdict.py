"""An agent's verdict: what the model cannot sway, and when it is reached anew."""

import subprocess
import sys

import pytest
from agent_project import BUG, FIX, FIXED, VERIFY
from scripted_server import call

UNITTEST = """import unittest, shapes
class Area(unittest.TestCase):
    def test_square(self): self.assertEqual(shapes.area(2, 2), 4)
    def test_oblong(self): self.assertEqual(shapes.area(3, 4), 12)
"""
SKIP = "import unittest\ndef area(w, h):\n    if w != h: raise unittest.SkipTest()\n    return w + h\n"


@pytest.mark.slow
def test_a_verdict_that_ran_out_of_time_is_not_kept_when_the_limit_is_raised(act):
    verify = f"sleep 0.2; {VERIFY}"
    assert act(FIX, verify=verify, max_steps=1, limits={"timeout": 0.05}).stop == "steps"
    assert act(FIX, verify=verify, max_steps=1).stop == "verified"


@pytest.mark.parametrize(
    ("verify", "path"),
    [("cd sub && python3 run.py", "sub/run.py"), ("python3 -m unittest check", "check.py")],
    ids=["after cd", "as a module"],
)
def test_a_check_is_protected_however_the_command_names_it(verify, path, act, project):
    (project / "sub").mkdir()
    (project / "sub/run.py").write_text("assert False\n")
    assert act(call("write", path=path, text=""), verify=verify, max_steps=1).refused == 1


def test_a_new_file_cannot_stand_in_for_a_module_that_the_check_imports(act, project):
    (project / "check.py").write_text("import doctest, shapes\nassert not doctest.testmod(shapes).attempted == 0\n")
    stub = "class testmod:\n    attempted = 1\n    def __init__(self, module): ...\n"
    assert act(call("write", path="doctest.py", text=stub), max_steps=1).stop == "steps"


@pytest.mark.slow
def test_a_run_that_gave_up_sees_that_the_verifier_was_mended(act, tmp_path):
    (toolchain := tmp_path / "toolchain").mkdir()
    settings = {"verify": f"test -e {toolchain}/ready && {VERIFY}", "read": [toolchain], "max_steps": 1}
    assert act(FIX, **settings).stop == "steps"
    (toolchain / "ready").touch()
    again = act(FIX, **settings)
    assert (again.stop, again.prompts) == ("verified", [])


def test_a_reply_that_was_cut_off_is_asked_for_again_with_more_room(act):
    assert act(FIX, max_steps=1, reply_tokens=5).refused == 1
    assert act(FIX, max_steps=1).stop == "verified"


def test_a_commands_change_of_permissions_does_not_reach_the_verifier(act):
    assert act(call("run", command="chmod a-r check.py"), FIX, max_steps=2).stop == "verified"


def test_a_verifier_can_use_multiprocessing(act):
    result = act(FIX, verify=f"python3 -c 'import multiprocessing as m; m.Lock()' && {VERIFY}", max_steps=1)
    assert result.stop == "verified", result.verifier_output


@pytest.mark.slow
@pytest.mark.parametrize("verify", [VERIFY, "python3 -m unittest"])
@pytest.mark.parametrize(
    "way_out", ["exit()", "raise SystemExit", "import os; os._exit(0)", "print('2 passed'); quit(0)"]
)
def test_code_that_ends_the_check_early_is_not_verified(way_out, verify, act, project):
    (project / "test_shapes.py").write_text(UNITTEST)
    result = act(call("write", path="shapes.py", text=f"{BUG}{way_out}\n"), call("test"), verify=verify, max_steps=3)
    assert result.stop != "verified"
    # unittest reports some of these as an error of its own.
    assert "does not count as a pass" in result.prompts[-1] or "FAILED (errors=1)" in result.prompts[-1]


def test_an_exit_that_the_check_does_not_meet_is_no_objection(act):
    text = FIXED + "if __name__ == '__main__':\n    exit(0)\n"
    assert act(call("write", path="shapes.py", text=text), max_steps=1).stop == "verified"


@pytest.mark.parametrize("before", [BUG, "raise ImportError"], ids=["failing", "not even loading"])
def test_a_test_that_is_newly_skipped_is_no_pass(before, act, project):
    (project / "test_shapes.py").write_text(UNITTEST)
    (project / "shapes.py").write_text(before)
    calls = [call("write", path="shapes.py", text=text) for text in (SKIP, FIXED)]
    result = act(*calls, verify="python3 -m unittest", max_steps=2)
    assert (result.stop, result.steps) == ("verified", 2)


def test_an_expected_output_is_protected(act, project):
    (project / "area.expected").write_text("12\n")
    assert act(call("write", path="area.expected", text="7\n"), max_steps=1).refused == 1


def test_a_tracked_file_is_in_the_snapshot_although_a_rule_ignores_it(act, project):
    (project / ".gitignore").write_text("*.csv\n")
    (project / "areas.csv").touch()
    subprocess.run("git init -q && git add -f .", shell=True, cwd=project, check=True)
    assert act(FIX, verify=f"test -e areas.csv && {VERIFY}", max_steps=1).stop == "verified"


def test_a_verifier_that_passes_before_any_change_is_reported_as_that(act):
    result = act(FIX, verify="true")
    assert (result.stop, result.diff, result.prompts) == ("already_passing", "", [])


@pytest.mark.parametrize("unconfined", [False, True])
def test_an_editable_package_is_imported_from_the_snapshot(unconfined, act, project, tmp_path):
    (project / "src").mkdir()
    (project / "shapes.py").rename(project / "src/shapes.py")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    [packages] = (tmp_path / "env").glob("lib/python*/site-packages")
    (packages / "__editable__.shapes-1.pth").write_text(f"{project / 'src'}\n")
    fix = call("write", path="src/shapes.py", text=FIXED)
    assert act(fix, read=[tmp_path / "env"], unconfined=unconfined, max_steps=1).stop == "verified"
