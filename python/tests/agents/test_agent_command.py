"""`branchwise agent`, with a scripted model."""

import json
import pty
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from agent_project import BUG, FIX, FIXED, VERIFY
from scripted_server import call, in_order, scripted

PROGRAM = Path(sys.executable).with_name("branchwise")


@pytest.fixture
def arguments(project):
    return lambda server: ["agent", "Fix area.", "--workspace", project, "--verify", VERIFY, "--model", server.url]


@pytest.mark.slow
def test_the_diff_is_printed_and_only_apply_writes_it(command, arguments, project, tmp_path):
    with scripted(in_order(FIX)) as server:
        shown = command(*arguments(server), input="y\n")
        assert "-    return w + h\n+    return w * h\n" in shown.stdout
        assert ((project / "shapes.py").read_text(), "--apply" in shown.stderr) == (BUG, True)
        server.prompts.clear()
        outcome = json.loads(command(*arguments(server), "--apply", "--json").stdout)
        assert (outcome["stop"], outcome["applied"], outcome["diff"]) == ("verified", True, shown.stdout)
        assert (project / "shapes.py").read_text() == FIXED
        assert Path(outcome["folder"]).is_relative_to(tmp_path / "state")
        again = json.loads(command(*arguments(server), "--apply", "--json", status=1).stdout)
        assert (again["stop"], again["steps"], again["diff"], server.prompts) == ("already_passing", 0, "", [])
        assert Path(outcome["folder"], "changes-1.diff").read_text() == shown.stdout


@pytest.mark.slow
def test_apply_never_writes_another_diff_than_the_one_that_was_shown(command, arguments, project):
    with scripted(in_order(FIX)) as server:
        (project / "fix.diff").write_text(command(*arguments(server)).stdout)
    with scripted(in_order(call("edit", path="shapes.py", old="w + h", new="12"))) as server:
        subprocess.run([PROGRAM, *arguments(server), "--apply"], capture_output=True)
    assert (project / "shapes.py").read_text() in (BUG, FIXED)


def test_a_failed_run_has_status_1_and_is_not_applied(command, arguments, project):
    with scripted(in_order(call("edit", path="shapes.py", old="+", new="-"))) as server:
        outcome = json.loads(command(*arguments(server), "--max-steps", 1, "--apply", "--json", status=1).stdout)
    assert (outcome["stop"], outcome["applied"], (project / "shapes.py").read_text()) == ("steps", False, BUG)


@pytest.mark.parametrize(
    ("flag", "value", "message"),
    [("--strategy", "luck", "reflexion"), ("--tools", "veiw", "view"), ("--command-timeout", "nan", "above zero")],
)
def test_bad_input_has_status_2_before_any_model_call(flag, value, message, command, arguments):
    with scripted(in_order(FIX)) as server:
        assert message in command(*arguments(server), flag, value, status=2).stderr
    assert server.prompts == []


@pytest.mark.parametrize(("answer", "text"), [(b"y\n", FIXED), (b"\n", BUG)], ids=["yes", "default"])
def test_a_terminal_is_asked_before_anything_is_written(answer, text, arguments, project):
    keyboard, terminal = pty.openpty()
    with open(keyboard, "r+b", buffering=0) as user, open(terminal) as tty, scripted(in_order(FIX)) as server:
        user.write(answer)
        subprocess.run([PROGRAM, *arguments(server)], stdin=tty, stdout=tty, stderr=tty, check=True, timeout=120)
        screen = b""
        while b"Apply these changes? [y/N]" not in screen:
            assert b"untouched" not in screen
            screen += user.read(4096)
    assert b"+    return w * h" in screen
    assert (project / "shapes.py").read_text() == text


@pytest.mark.slow
def test_a_plan_waits_for_review_and_a_rejected_one_is_made_again(command, arguments):
    def script(prompt):
        step = "Multiply." if "The user rejected" in prompt else "Guess."
        return json.dumps([{"goal": step, "after": []}]) if "Split the goal" in prompt else FIX

    with scripted(script) as server:
        review = [*arguments(server), "--strategy", "plan", "--review", "--json"]
        waiting = json.loads(command(*review, input="", status=1).stdout)
        assert (waiting["stop"], waiting["steps"]) == ("needs_approval", 0)
        assert waiting["question"] == {"kind": "plan", "preview": "1. Guess."}
        done = command(*review, input="n\ny\n")
    assert "1. Multiply.\nGo ahead? [y/N]" in done.stderr
    assert not any("Your step of the plan: Guess." in prompt for prompt in server.prompts)


@pytest.mark.slow
def test_without_confinement_it_refuses_unless_told_by_name(arguments):
    forbid = 'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"'
    inside = ["unshare", "--user", "--map-root-user", "sh", "-c", forbid, "sh"]
    if not shutil.which("unshare") or subprocess.run([*inside, "true"], capture_output=True).returncode:
        pytest.skip("cannot make a user namespace with a limit of its own")
    with scripted(in_order(FIX)) as server:
        refused = subprocess.run([*inside, PROGRAM, *arguments(server)], capture_output=True, text=True)
        assert (refused.returncode, server.prompts) == (2, [])
        assert "cannot be confined" in refused.stderr
        assert "unconfined" in refused.stderr
        subprocess.run([*inside, PROGRAM, *arguments(server), "--unconfined"], check=True)


def test_the_help_of_apply_says_that_it_may_write_unchecked_changes(command):
    assert "unchecked" in command("agent", "--help").stdout.partition("--apply")[2].partition("--json")[0]
