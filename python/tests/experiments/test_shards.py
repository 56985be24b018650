"""One experiment as a single run, in shards and on replicas."""

import os
import shutil

import branchwise as bw
import pytest
from mock_server import MockServer
from small_runs import SCORED, blocks, contents, cut, key, lines, questions


@pytest.fixture
def experiment(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return questions(tmp_path, server.url, count=5)


@pytest.mark.parametrize("count", [3, 7])
def test_merged_shards_equal_a_single_run(count, experiment, command, tmp_path):
    single = bw.run(experiment, out="single")
    shards = [bw.run(experiment, shard=f"{index}/{count}") for index in range(count)]
    assert str(shards[1].folder) == f"runs/e-shard-1-of-{count}"
    assert max(len(shard.rows) for shard in shards) == (8 if count == 3 else 4)
    command("merge", *(shard.folder for shard in reversed(shards)), "--out", "merged")
    merged = bw.load_run(tmp_path / "merged")
    assert contents(merged.folder) == contents(single.folder)
    prompts = [sorted(map(str, lines(run.folder / "prompts.jsonl"))) for run in (merged, single)]
    assert prompts[0] == prompts[1]
    for field in ("name", "problems", "solved", "interval", "tokens_distinct"):
        assert [arm[field] for arm in merged.summary["arms"]] == [arm[field] for arm in single.summary["arms"]]
    assert bw.run(experiment, out=merged.folder).rows == merged.rows


@pytest.mark.slow
def test_a_job_array_gives_the_shards(experiment, command, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)
    with pytest.raises(bw.InputError, match="sbatch --array"):
        bw.run(experiment, shard="slurm")
    for task in (1, 2):
        array = {"ID": task, "MIN": 1, "MAX": 2, "COUNT": 2}
        variables = {f"SLURM_ARRAY_TASK_{name}": str(value) for name, value in array.items()}
        command("run", experiment, "--shard", "slurm", env=os.environ | variables)
    command("merge", "runs/e-shard-0-of-2", "runs/e-shard-1-of-2", "--out", "merged")
    assert contents(tmp_path / "merged") == contents(bw.run(experiment).folder)


@pytest.mark.slow
def test_merge_names_what_is_wrong(experiment, command, tmp_path):
    def faults(*folders):
        done = command("merge", *folders, "--out", "merged", status=2)
        assert not (tmp_path / "merged").exists()
        return [line.strip() for line in done.stderr.splitlines()]

    for out, shard in {"a": "0/3", "b": "1/3", "half": "1/2", "whole": None}.items():
        bw.run(experiment, out=out, shard=shard)
    bw.run(experiment, out="seeds", shard="2/3", overrides={"seeds": [0, 2]})
    bw.run(experiment, out="other", shard="2/3", overrides={"arm.greedy.reply_tokens": 5})
    shutil.copytree("a", "copy")
    cut(tmp_path / "b", results=7, trees=7)
    assert faults("a", "copy", "b", "half", "whole")[1:] == [
        "b, shard 1/3, is unfinished: resume it",
        "half is shard 1/2, not one of 3",
        "whole is not a shard",
        "shard 0/3 is doubled: a, copy",
        "shard 2/3 is missing",
    ]
    assert faults("a", "seeds")[1:] == ["seeds has other arms, seeds or problems than a", "shard 1/3 is missing"]
    assert faults("a", "other") == [
        "error: other does not belong with a:",
        "arm.greedy.reply_tokens was 6 and is now 5",
    ]
    assert faults("whole", "half")[1:] == ["whole is not a shard", "shard 0/2 is missing"]


def test_a_shard_keeps_to_its_own_folder(experiment):
    bw.run(experiment, out="out", shard="0/2")
    for shard in ("1/2", None):
        with pytest.raises(bw.InputError, match="out holds shard 0/2"):
            bw.run(experiment, out="out", shard=shard)
    with pytest.raises(bw.InputError, match="I from 0 to N-1"):
        bw.run(experiment, shard="2/2")


def test_two_servers_share_the_problems_and_give_the_same_rows(experiment):
    with MockServer("vllm") as first, MockServer("vllm") as second:
        single = bw.run(experiment, overrides={"model.url": first.url})
        requests = len(first.requests)
        first.requests.clear()
        both = bw.run(experiment, overrides={"model.url": [first.url, second.url]})
    assert contents(both.folder) == contents(single.folder)
    asked = [
        {request.body["prompt"] for request in server.requests if request.path == "/tokenize"}
        for server in (first, second)
    ]
    assert all(asked)
    assert not asked[0] & asked[1]
    assert len(first.requests) + len(second.requests) == requests + 1


def test_two_engines_give_the_same_rows(tiny_llama, tmp_path):
    def rows(device):
        model = {"name": str(tiny_llama.folder), "device": device, "kv_cache": "16MiB"}
        experiment = blocks(None) | {"model": model, "arm": [SCORED], "seeds": [0, 1]}
        run = bw.run(experiment, out=tmp_path / str(len(device)))
        return [row | {"seconds": None} for row in sorted(run.rows, key=key)]

    single = rows("cpu")
    assert [row["error"] for row in single] == [None] * 6
    assert rows(["cpu", "cpu"]) == [row | {"reward": pytest.approx(row["reward"], abs=1e-3)} for row in single]
