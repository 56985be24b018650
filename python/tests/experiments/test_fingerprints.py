"""A run never mixes rows that were computed from unlike things."""

import json
import shutil

import branchwise as bw
import pytest
from plain_server import plain_server

ARM = {"algorithm": "greedy", "reply_tokens": 2, "reward": {"likelihood": 0}}
TASK = """
import branchwise as bw
from pathlib import Path

HERE = Path(__file__).parent
(HERE / "on_import.txt").read_text()

class Lookup(bw.Problem):
    def initial(self): return 0
    def actions(self, state, ctx): return [(HERE / "in_hook.txt").read_text()]
    def step(self, state, action, ctx):
        with open(HERE / "log.txt", "a") as log:
            log.write("step")
        return bw.Step((HERE / "log.txt").read_text(), terminal=True)

def problems(folder):
    (folder / "on_load.txt").read_text()
    return [Lookup(), Lookup(), Lookup()]
"""


def run(model, out, limit):
    return bw.run({"model": model, "task": {"kind": "questions", "limit": limit}, "arm": [ARM]}, out=out)


def test_the_dtype_in_use_counts_whether_or_not_it_is_spelt_out(tiny_llama, tmp_path):
    run({"name": tiny_llama.folder}, tmp_path, 1)
    assert len(run({"name": tiny_llama.folder, "dtype": "float32"}, tmp_path, 2).rows) == 2
    (tmp_path / "run.json").write_text((tmp_path / "run.json").read_text().replace('"f32"', '"bf16"'))
    with pytest.raises(bw.InputError, match='dtype was "bf16" and is now "f32"'):
        run({"name": tiny_llama.folder}, tmp_path, 3)


def test_every_byte_of_a_checkpoint_counts(tiny_llama, tmp_path):
    folder = shutil.copytree(tiny_llama.folder, tmp_path / "model")
    extra = bytearray(20 << 20)
    (folder / "unused.safetensors").write_bytes(extra)
    run({"name": folder}, tmp_path / "out", 1)
    extra[50_000] = 1
    (folder / "unused.safetensors").write_bytes(extra)
    with pytest.raises(bw.InputError, match="revision was"):
        run({"name": folder}, tmp_path / "out", 2)


def test_what_a_server_says_of_its_weights_counts(tmp_path):
    def serving(root):
        pages = {"/v1/models": {"data": [{"id": "mock", "root": root}]}}
        return plain_server(lambda *_: {"choices": [{"text": "a", "finish_reason": "stop"}]}, pages)

    with serving("/step-100") as server:
        run({"url": server.url}, tmp_path, 1)
    with serving("/step-9000") as server, pytest.raises(bw.InputError, match="step-9000"):
        run({"url": server.url}, tmp_path, 2)


@pytest.mark.parametrize("file", ["on_import.txt", "on_load.txt", "in_hook.txt"])
def test_the_files_that_a_python_task_reads_count(file, tmp_path):
    for name in ("on_import.txt", "on_load.txt", "in_hook.txt"):
        (tmp_path / name).write_text("a")
    (tmp_path / "lookup.py").write_text(TASK)
    (tmp_path / "e.toml").write_text('task = { kind = "python", entry = "lookup:problems" }\n[[arm]]')
    for limit in (1, 2):
        assert len(bw.run(tmp_path / "e.toml", out=tmp_path / "out", overrides={"task.limit": limit}).rows) == limit
    (tmp_path / file).write_text("b")
    with pytest.raises(bw.InputError, match=file):
        bw.run(tmp_path / "e.toml", out=tmp_path / "out")


@pytest.mark.parametrize(("algorithm", "is_changed"), [("rap", False), ("mcts", True)])
def test_only_an_arm_that_a_fix_changes_is_closed_to_new_rows(algorithm, is_changed, tmp_path):
    experiment = {"task": {"kind": "game24"}, "arm": [{"algorithm": algorithm, "policy": "uniform"}]}
    bw.run(experiment, out=tmp_path, overrides={"task.limit": 1})
    info = json.loads((tmp_path / "run.json").read_text())
    info["arms"][0].pop("fixes", None)
    (tmp_path / "run.json").write_text(json.dumps(info))
    if is_changed:
        with pytest.raises(bw.InputError, match="before a fix that changes its results: merging"):
            bw.run(experiment, out=tmp_path, overrides={"task.limit": 2})
    else:
        assert len(bw.run(experiment, out=tmp_path, overrides={"task.limit": 2}).rows) == 2
