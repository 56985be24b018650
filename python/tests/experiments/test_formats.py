"""What format 1 stored must open in every later version. The files in formats/1 are never made again."""

import gzip
import json
import math
import shutil

import branchwise as bw
import pytest
from conftest import TESTS
from mock_server import MockServer
from scripted_server import scripted


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(TESTS / "formats" / "1", tmp_path / "stored")


def holds(read, written):
    """Whether all that was written is read. Later versions may add fields."""
    if isinstance(written, dict):
        return all(holds(read[key], value) for key, value in written.items())
    if isinstance(written, list):
        return all(holds(*pair) for pair in zip(read, written, strict=True))
    return read == written


def test_a_run_folder_is_read_shown_and_given_a_new_arm(stored, command):
    old = bw.load_run(stored / "run")
    assert old.rows == [json.loads(line) for line in (stored / "run/results.jsonl").read_text().splitlines()]
    assert holds(old.summary, json.loads((stored / "run/summary.json").read_text()))
    assert "└─ " in command("show", stored / "run", old.rows[0]["problem"]).stdout
    assert '"trees":{"0":' in bw.report(old).html
    with MockServer("vllm") as server:
        more = {"model.url": server.url, "task.limit": 3}
        with pytest.raises(bw.InputError, match="before a fix that changes its results: replies are continued"):
            bw.run(stored / "experiment.toml", out=stored / "run", overrides=more)
        rows = bw.run(stored / "experiment.toml", out=stored / "run", overrides=more | {"arm.name": "new"}).rows
    assert (rows[:2], len(rows)) == (old.rows, 5)


def test_indexes_are_searched(stored, command):
    [hit] = json.loads(command("docs", "search", stored / "docs.index", "forecast", "--ranking=bm25", "--json").stdout)
    assert (hit["name"], list(hit["api"]["parameters"]["properties"])) == ("get_weather", ["city"])
    (stored / "graph.index").write_bytes(gzip.decompress((stored / "graph.index.gz").read_bytes()))
    positions, _ = bw.DocIndex.open(stored / "graph.index").nearest([math.cos(700 / 175), math.sin(700 / 175)], 3)
    assert sorted(positions[0]) == [699, 700, 701]


def test_a_journal_is_resumed_without_the_model(stored):
    task = {"workspace": stored / "project", "verify": "grep -r red .", "strategy": "react"}
    (stored / "out").mkdir()
    shutil.copy(stored / "journal.jsonl", stored / "out")
    with scripted(lambda prompt: "") as server:
        result = bw.agent("Make it red.", bw.Engine.connect(server.url), **task, out=stored / "out")
    assert (result.stop, result.steps, server.prompts) == ("verified", 2, [])
    assert result.diff.endswith("-colour = blue\n+colour = red\n")
