"""Questions with a checker of the user's own, data as it is published, and reasoning-gym."""

import json
import os
import re

import branchwise as bw
import pyarrow
import pyarrow.parquet
import pytest
import reasoning_gym
from plain_server import plain_server, saying

ROWS = [{"id": f"q{number}", "question": f"Say {number}.", "answer": str(number)} for number in range(12)]
CHECKERS = """
def length(reply, row):
    return {"score": len(reply) / row["limits"]["most"], "solved": reply.endswith(row["word"])}


async def doubled(reply, row):
    return 2 * len(reply)


def fragile(reply, row):
    return 1 / (row["word"] == "cat")
"""


@pytest.fixture
def ask(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(CHECKERS)

    def run(task, reply, out="out"):
        with plain_server(lambda path, body: saying(reply(body["messages"][-1]["content"]))(path, body)) as server:
            arm = {"algorithm": "greedy", "reward": {"likelihood": 0}}
            run = bw.run({"model": {"url": server.url}, "task": {"chat": True} | task, "arm": [arm]}, out=out)
        return {row["problem"]: row for row in run.rows}

    return run


def write_parquet(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path, compression="zstd", row_group_size=2)
    return path


@pytest.fixture
def words(tmp_path):
    rows = [
        {"id": word, "question": "?", "word": word, "limits": {"most": 10}, "picture": b"\xff"}
        for word in ("cat", "dog")
    ]
    return {"kind": "questions", "problems": str(write_parquet(tmp_path / "words.PARQUET", rows))}


def test_a_checker_gets_what_was_said_and_the_whole_row_and_can_be_changed_afterwards(ask, words, tmp_path):
    rows = ask(words | {"grader": "mine:length"}, lambda prompt: "<think>a dog?</think>A cat")
    assert [(rows[name]["score"], rows[name]["solved"]) for name in ("cat", "dog")] == [(0.5, True), (0.5, False)]
    assert (tmp_path / "out/source/mine.py").read_text() == CHECKERS
    again = bw.regrade("out", out="again", overrides={"task.grader": "mine:doubled"})
    assert ([row["score"] for row in again.rows], again.summary["arms"][0]["score"]) == ([10, 10], 10)


def test_a_checker_that_raises_costs_one_row_its_grade(ask, words):
    rows = ask(words | {"grader": "mine:fragile"}, lambda prompt: "x")
    assert (rows["cat"]["score"], rows["cat"]["solved"], "score" in rows["dog"]) == (1, True, False)
    assert re.search(r"ZeroDivisionError.*mine.py", rows["dog"]["error"], re.S)


def names(**keys):
    return [problem.id for problem in bw.tasks.load("questions", **keys)]


def test_a_bad_parquet_file_is_named_with_its_row(tmp_path):
    (tmp_path / "a.parquet").write_text("question,answer")
    with pytest.raises(bw.InputError, match=r"cannot read .*a.parquet: .*Parquet"):
        names(problems=tmp_path / "a.parquet")
    with pytest.raises(bw.InputError, match=r"b.parquet:3: there is no `answer`"):
        names(problems=write_parquet(tmp_path / "b.parquet", [*ROWS[:2], {"question": "?"}]))


def test_shuffling_goes_before_the_limit(ask, tmp_path):
    keys = {"problems": str(write_parquet(tmp_path / "a.parquet", ROWS))}
    order = names(**keys, shuffle=1)
    assert sorted(order) == sorted(names(**keys))
    assert order not in (names(**keys), names(**keys, shuffle=2))
    rows = ask(keys | {"kind": "questions", "shuffle": 1, "limit": 4}, lambda prompt: re.search(r"\d+", prompt)[0])
    assert {name: row["solved"] for name, row in rows.items()} == dict.fromkeys(order[:4], True)


@pytest.fixture
def from_hub(command, tmp_path):
    """What `--dry-run` says of an address, with a data set in the Hub's cache and no network."""
    cached = tmp_path / "hub/datasets--someone--sums"
    snapshot = cached / "snapshots" / ("a" * 40)
    for shard in (0, 1):
        write_parquet(snapshot / f"main/test-0000{shard}-of-00002.parquet", ROWS[5 * shard : 5 * shard + 5])
    write_parquet(snapshot / "main/train-00001-of-00002.parquet", ROWS)
    write_parquet(snapshot / "data/validation-00000-of-00001-9f.parquet", ROWS[:3])
    (snapshot / "extra.jsonl").write_text(json.dumps(ROWS[0]))
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text("a" * 40)
    variables = os.environ | {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}

    def preview(address, status=0):
        done = command(
            "run", "questions", "--dry-run", "--set", f"task.problems={address}", env=variables, status=status
        )
        return done.stdout + done.stderr

    return preview


@pytest.mark.parametrize(
    ("address", "count"),
    [("someone/sums/main/test", 10), ("someone/sums/validation", 3), ("datasets/someone/sums/extra.jsonl", 1)],
)
def test_a_split_on_the_hub_is_all_its_shards(from_hub, address, count):
    assert f"problems: {count} (q0" in from_hub(f"hf://{address}")


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("someone/sums/main/train", "1 of its 2 files"),
        ("someone/sums/dev", "no data for `dev`"),
        ("someone/other/test", "does not give"),
    ],
)
def test_what_the_hub_lacks_is_named(from_hub, address, cause):
    assert cause in from_hub(f"hf://{address}", status=2)


def test_reasoning_gym_scores_its_own_problems(ask):
    dataset = reasoning_gym.create_dataset("word_sorting", size=3, seed=0, min_words=4)
    answers = [dataset[0]["answer"], ", ".join(reversed(dataset[1]["answer"].split(", "))), "none"]

    def reply(prompt):
        [answer] = [answer for answer, entry in zip(answers, dataset, strict=True) if entry["question"] in prompt]
        return f"So: <answer>{answer}</answer>"

    rows = ask({"kind": "reasoning_gym", "dataset": "word_sorting", "size": 3, "config": {"min_words": 4}}, reply)
    expected = [dataset.score_answer(answer, entry) for answer, entry in zip(answers, dataset, strict=True)]
    assert expected[0] == 1 > expected[1] > expected[2]
    assert [(rows[name]["score"], rows[name]["solved"]) for name in "123"] == [
        (score, score == 1) for score in expected
    ]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [({"dataset": "word_sort"}, "word_sorting"), ({"dataset": "gcd", "config": {"n": 1}}, "config: ")],
)
def test_a_wrong_key_of_reasoning_gyms_is_named(keys, cause):
    with pytest.raises(bw.InputError, match=cause):
        bw.tasks.load("reasoning_gym", **keys)
