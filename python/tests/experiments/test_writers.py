"""Writers that are killed, or work at once, lose nothing and leave nothing behind."""

import errno
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import branchwise as bw
import pytest
from branchwise._experiment.files import replacing
from pursuing import model
from scripted_server import call

KILLED = """
import os, pathlib, sys
from branchwise._experiment.files import replacing
with replacing(pathlib.Path(sys.argv[1])) as new:
    new.write_text("half")
    os.kill(os.getpid(), 9)
"""


def test_what_a_killed_writer_left_goes_with_the_next(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED, tmp_path / "rows.jsonl"])
    assert list(tmp_path.iterdir())
    with replacing(tmp_path / "rows.jsonl") as new:
        new.write_text("whole")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("rows.jsonl", "whole")]


def test_a_full_disk_is_named_with_the_file(tmp_path):
    with pytest.raises(bw.InputError, match=r"checkpoint\.pt: No space"), replacing(tmp_path / "checkpoint.pt"):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_commands_that_teach_one_index_at_once_keep_all_examples(command, tmp_path):
    bw.DocIndex.build([{"name": "a", "text": "Apples."}, {"name": "b", "text": "Boats."}], out=tmp_path / "index")
    for name in "abc":
        rows = [{"question": f"{name} {number}", "name": "ab"[number % 2]} for number in range(150)]
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with ThreadPoolExecutor() as threads:
        told = list(threads.map(lambda name: command("docs", "learn", "index", f"{name}.jsonl").stdout, "abc"))
    assert any("from 450 examples" in text for text in told), told
    assert not list(tmp_path.glob(".*"))


@pytest.mark.slow
def test_agents_that_end_together_all_leave_their_notes(tmp_path):
    def look() -> str:
        """Look."""
        return "Nothing."

    settings = {"functions": [bw.Tool(look, effect="read_only")], "strategy": "react", "memory": tmp_path / "memory"}
    with model(lambda prompt: call("finish", answer="Done.")) as (engine, _):
        bw.agents([f"goal {number}" for number in range(8)], engine, **settings)
    assert len(bw.DocIndex.open(tmp_path / "memory")) == 8
    assert [path.name for path in tmp_path.iterdir()] == ["memory"]
