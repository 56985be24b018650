"""An agent loses nothing of the user's, and gives nothing away."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import branchwise as bw
import pytest
from agent_project import BUG, FIX, VERIFY, told
from scripted_server import call, in_order, scripted

SECRET = "made-up-hunter2"


def contents(folder):
    return {path: (path.stat().st_mode, path.read_bytes()) for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
@pytest.mark.parametrize("way_back", ["method", "command", "git"])
def test_applied_changes_can_be_taken_back(way_back, act, project, command):
    (project / "data").mkdir()
    (project / "data/measurements.bin").write_bytes(bytes(range(256)))
    (project / "data/measurements.bin").chmod(0o644 if way_back == "git" else 0o600)
    before = contents(project)
    result = act(call("run", command="rm -r data; echo 1 > data"), FIX)
    result.apply()
    assert (result.deleted, (project / "data").read_text()) == (["data/measurements.bin"], "1\n")
    if way_back == "method":
        result.undo()
    elif way_back == "command":
        command("undo", result.folder)
    else:
        subprocess.run(["git", "apply", "-R", result.folder / "changes.diff"], cwd=project, check=True)
    assert contents(project) == before


def test_nothing_is_applied_if_one_file_cannot_be(act, project):
    result = act(call("run", command="echo 1 > a.txt; echo 1 > z"), FIX)
    (project / "z/inner").mkdir(parents=True)
    before = contents(project)
    with pytest.raises(bw.InputError, match="nothing was applied"):
        result.apply()
    assert contents(project) == before


def test_undo_leaves_later_work_alone(act, project):
    result = act(FIX)
    result.apply()
    (project / "shapes.py").write_text("mine")
    with pytest.raises(bw.InputError, match="nothing was applied"):
        result.undo()
    assert (project / "shapes.py").read_text() == "mine"


@pytest.mark.parametrize("tracked", [False, True])
def test_secrets_reach_neither_the_model_nor_the_journal(tracked, act, project):
    (project / ".env").write_text(f"PASSWORD={SECRET}\n")
    if tracked:
        subprocess.run("git init -q && git add .", shell=True, cwd=project, check=True)
    looks = [call("view", path=".env"), call("search", text="pass"), call("run", command="cat .env; cp .env copy.txt")]
    result = act(*looks, FIX, verify=f"cat .env; {VERIFY}")
    assert result.stop == "verified"
    assert ("PASSWORD=[secret]" in told(result)[2]) == tracked
    assert not any(SECRET in prompt for prompt in result.prompts)
    for mode, written in contents(result.folder).values():
        assert SECRET.encode() not in written
        assert mode & 0o077 == 0 or not written


def test_a_file_with_secrets_can_be_asked_for(act, project):
    (project / ".gitignore").write_text(".env*\n")
    (project / ".env.test").write_text(f"PASSWORD={SECRET}\n")
    assert SECRET in told(act(call("view", path=".env.test"), FIX, with_secrets=[".env.test"]))[0]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_copies_of_the_workspace_are_private_and_do_not_stay(ending, act, project, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    with scripted(in_order(call("run", command="touch started; sleep 20"))) as server:
        arguments = ["agent", "Wait.", "--workspace", project, "--verify", VERIFY, "--model", server.url]
        process = subprocess.Popen([Path(sys.executable).with_name("branchwise"), *arguments])
        while not list(scratch.glob("*/started")) and process.poll() is None:
            time.sleep(0.05)
        assert {folder.stat().st_mode & 0o777 for folder in scratch.iterdir()} == {0o700}
        process.send_signal(ending)
        assert process.wait() == -ending
    if ending == signal.SIGKILL:
        act(FIX)
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize(
    "writing",
    [
        "for i in 1 2 3; do head -c 9000000 /dev/zero > $HOME/$i; done",
        "python3 -c 'import os, time; os.write(os.memfd_create(\"a\"), bytes(30 << 20)); time.sleep(20)'",
    ],
    ids=["to disk", "to memory"],
)
def test_what_a_command_writes_is_capped(writing, act):
    assert "limit on files" in told(act(call("run", command=writing), FIX, limits={"files_mib": 20}))[0]


@pytest.mark.slow
def test_a_large_file_is_in_the_journal_once(act, project):
    result = act(call("run", command="head -c 300000 /dev/urandom > out.bin"), FIX)
    again = act(FIX)
    again.apply()
    assert (again.prompts, os.path.getsize(project / "out.bin")) == ([], 300_000)
    assert os.path.getsize(result.folder / "journal.jsonl") < 450_000


def test_an_edit_keeps_each_lines_ending(act, project):
    (project / "shapes.py").write_bytes(b"# pasted\r\n" + BUG.encode() + b"# too\r\n")
    act(
        call(
            "edit",
            path="shapes.py",
            old="pasted\ndef area(w, h):\n    return w + h",
            new="mine\ndef area(w, h):\n    return w * h",
        )
    ).apply()
    assert (project / "shapes.py").read_bytes() == b"# mine\r\ndef area(w, h):\n    return w * h\n# too\r\n"
