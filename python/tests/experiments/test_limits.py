"""Input past a limit is refused, a hook that hangs is given up, and nothing of the user's is written over."""

import asyncio
import json

import branchwise as bw
import pytest

HORIZON = {"task": {"kind": "horizon", "steps": [3], "trials": 4}, "arm": [{}]}


@pytest.mark.parametrize("key", ["samples", "width", "parallel_leaves"])
def test_a_count_past_its_limit_is_refused(key, tmp_path):
    arm = {"algorithm": "beam" if key == "width" else "mcts", "iterations": 10**10, key: 10**10}
    with pytest.raises(bw.InputError, match=f"{key} is 10000000000, and the limit is"):
        bw.run(HORIZON | {"arm": [arm]}, out=tmp_path)


@pytest.mark.slow
def test_a_request_past_its_limit_is_refused():
    with bw.Engine("smollm2-135m", kv_cache="256 tokens") as engine:
        with pytest.raises(bw.RequestError, match="the limit is 65536"):
            engine.generate("a", n=10**9, temperature=1)
        with pytest.raises(bw.RequestError, match="the limit is 4 MiB"):
            engine.generate("ab cd " * 10**6)


@pytest.mark.slow
def test_a_hook_that_hangs_is_given_up_and_named(capfd):
    class Hanging(bw.Problem):
        def initial(self):
            return 0

        def actions(self, state, ctx):
            return [1]

        async def step(self, state, action, ctx):
            await asyncio.sleep(1000 * state)
            return bw.Step(state + action)

    [result] = bw.search(Hanging(), bw.MCTS(seconds=0.5))
    assert (result.stop, result.plan) == ("seconds", [1])
    assert "the hook `step` had not returned" in capfd.readouterr().err


@pytest.mark.parametrize("model", [{"url": "http://me:made-up@localhost/v1"}, {"name": "a", "api_key": "made-up"}])
def test_no_credential_reaches_a_run_folder_or_a_message(model, tmp_path):
    with pytest.raises(bw.InputError, match=r"models\.unused\.") as refusal:
        bw.run(HORIZON | {"models": {"unused": model}}, out=tmp_path / "out")
    assert "made-up" not in str(refusal.value)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_no_command_writes_over_another_kind_of_file(command, tmp_path):
    bw.run(HORIZON, out=tmp_path / "run")
    rows = (tmp_path / "run/results.jsonl").read_text()
    for arguments in (["report", "run"], ["bench"]):
        assert "is left alone" in command(*arguments, "--out", "run/results.jsonl", status=2).stderr
    assert (tmp_path / "run/results.jsonl").read_text() == rows
    command("report", "run")


@pytest.mark.slow
def test_a_merge_that_was_cut_short_can_be_made_again(command, tmp_path):
    for shard in (0, 1):
        command("run", "horizon", "--set", "task.trials=2", "--shard", f"{shard}/2", "--out", f"part-{shard}")
    command("merge", "part-0", "part-1", "--out", "whole")
    whole = (rows := tmp_path / "whole/results.jsonl").read_text()
    rows.write_text(whole[: len(whole) // 2])
    (tmp_path / "whole/summary.json").unlink()
    command("merge", "part-0", "part-1", "--out", "whole")
    assert rows.read_text() == whole

    rows.write_text(whole + json.dumps(json.loads(whole.splitlines()[0]) | {"seed": 99}) + "\n")
    assert "already holds a run" in command("merge", "part-0", "part-1", "--out", "whole", status=2).stderr


def test_a_deep_tree_is_shown_in_short_lines(command, tmp_path):
    deep = {
        "task": {"kind": "horizon", "steps": [3000], "trials": 1, "accuracy": 1},
        "arm": [{"algorithm": "greedy", "depth": 3000}],
    }
    [row] = bw.run(deep, out=tmp_path / "run").rows
    lines = command("show", "run", row["problem"]).stdout.splitlines()
    assert len(lines) > 3000
    assert max(map(len, lines)) < 300
