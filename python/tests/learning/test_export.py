"""Trees as training rows, and the advantages of their steps."""

import json
import subprocess
import sys

import branchwise as bw
import pytest
from conftest import TESTS

FORMAT_1 = TESTS / "formats" / "1" / "run"
TASKS = '''
import branchwise as bw


class Reply(bw.Problem):
    """Two sampled steps of one reply. It is right if its text has an even number of bytes."""

    sampled_actions = True

    def __init__(self, chat):
        self.id = "reply"
        self.prompt = [{"role": "user", "content": "Stop?"}] if chat else "Step 1:"

    def initial(self):
        return ()

    async def actions(self, steps, ctx):
        prompt = bw.Continued(self.prompt, steps)
        return await ctx.lm.generate(prompt, n=ctx.samples, temperature=1, max_tokens=3, ignore_eos=True)

    def step(self, steps, step, ctx):
        return bw.Step((*steps, step), reward=len(step.text), terminal=len(steps) == 1)

    def grade(self, plan, steps):
        return len("".join(step.text for step in steps).encode()) % 2 == 0


def replies(chat):
    return [Reply(chat)]


class Maze(bw.Problem):
    """Listed actions. `near` and `also` meet in one state, `back` is a cycle, and `pit` is a dead end."""

    id = "maze"
    WAYS = {
        "start": {"near": "hall", "also": "hall", "pit": "pit"},
        "hall": {"back": "start", "out": "goal"},
        "pit": {},
    }

    def initial(self):
        return "start"

    def key(self, place):
        return place

    async def actions(self, place, ctx):
        moves = list(self.WAYS[place])
        if moves:
            await ctx.lm.score(f"In the {place}:", [f" {move}" for move in moves])
        return moves

    def step(self, place, move, ctx):
        after = self.WAYS[place][move]
        return bw.Step(after, reward=float(after == "goal"), goal=after == "goal")


MAZES = [Maze()]
'''


@pytest.fixture(scope="module")
def runs(tiny_llama, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    (folder / "exported_tasks.py").write_text(TASKS)
    tree = 'algorithm = "beam", width = 16, samples = 2'
    tasks = {
        "text": ('entry = "exported_tasks:replies", options = { chat = false }', tree),
        "chat": ('entry = "exported_tasks:replies", options = { chat = true }', tree),
        "maze": ('entry = "exported_tasks:MAZES"', 'algorithm = ["mcts", "greedy"], stop_at_goal = false'),
    }
    model = f'model = {{ name = "{tiny_llama.folder}", device = "cpu", kv_cache = "32MiB" }}'
    for name, (task, arm) in tasks.items():
        (folder / f"{name}.toml").write_text(f'{model}\ntask = {{ kind = "python", {task} }}\narm = [{{ {arm} }}]')
    return {name: bw.run(folder / f"{name}.toml", out=folder / name) for name in tasks}


@pytest.fixture
def rows(tmp_path):
    def exported(run, format, **options):
        count = bw.export(run, format, tmp_path / "rows.jsonl", **options)
        read = [json.loads(line) for line in (tmp_path / "rows.jsonl").read_text().splitlines()]
        assert len(read) == count
        return read

    return exported


def test_listed_actions_in_each_format(runs, rows, tiny):
    pairs = rows(runs["maze"], "preference", arm="mcts")
    assert {(pair["prompt"], pair["chosen"], pair["rejected"]) for pair in pairs} == {
        ("In the start:", " near", " pit"),
        ("In the start:", " also", " pit"),
        ("In the hall:", " out", " back"),
    }
    for pair in pairs:
        assert pair["prompt_ids"] + pair["rejected_ids"] == tiny.encode(pair["prompt"] + pair["rejected"])
    labels = {row["completion"]: row["label"] for row in rows(runs["maze"], "unpaired", arm="mcts")}
    assert labels == {" near": True, " also": True, " pit": False, " out": True, " back": False}
    first, second = rows(runs["maze"], "sft", arm="mcts")
    assert (first["prompt"], second["prompt"], second["completion"]) == ("In the start:", "In the hall:", " out")
    start, hall = rows(runs["maze"], "value", arm="mcts")
    assert (hall["prompt"], hall["value"], hall["visits"]) == ("In the hall:", 1.0, 1)
    assert 0 < start["value"] < 1


@pytest.mark.parametrize("kind", ["text", "chat"])
def test_a_right_reply_is_one_row_with_the_tokens_that_were_written(kind, runs, rows, tiny):
    [tree] = runs[kind].trees()
    right = [[tree.nodes[at].made_by[1] for at in candidate.path] for candidate in tree.candidates if candidate.right]
    exported = rows(runs[kind], "sft")
    prompt = [{"role": "user", "content": "Stop?"}] if kind == "chat" else "Step 1:"
    assert len(exported) == len(right) > 1
    for row in exported:
        ids = row["input_ids"]
        first, second = next(
            candidate
            for candidate in right
            if ids == tiny.encode(prompt) + candidate[0].token_ids + candidate[1].token_ids
        )
        text = first.text + first.ending + second.text + second.ending
        assert row["prompt"] == prompt
        assert row["completion"] == ([{"role": "assistant", "content": text}] if kind == "chat" else text)
        assert row["completion_mask"] == [0] * (len(ids) - 6) + [1] * 6


def test_a_later_step_of_a_chat_stays_in_the_assistants_one_turn(runs, rows):
    pairs = rows(runs["chat"], "preference")
    assert len({len(pair["prompt_ids"]) for pair in pairs}) == 2
    for pair in pairs:
        assert [message["role"] for message in pair["prompt"] + pair["chosen"]] == ["user", "assistant"]


def test_a_built_in_task_has_no_pair_that_prefers_a_step_that_failed(tiny_llama, rows, tmp_path):
    experiment = {
        "model": {"name": str(tiny_llama.folder), "kv_cache": "32MiB"},
        "task": {"kind": "pddl", "shots": 0, "generate": {"count": 3, "steps": 2, "blocks": 3}},
        "arm": [{"depth": 2, "stop_at_goal": False, "likelihood": "contrast"}],
    }
    run = bw.run(experiment, out=tmp_path / "run")
    plans = {tree.problem: [tree.nodes[at].label + "\n" for at in tree.path] for tree in run.trees()}
    assert sorted(row["completion"] for row in rows(run, "sft")) == sorted(
        step for plan in plans.values() for step in plan
    )
    for pair in rows(run, "preference"):
        assert pair["chosen"] in plans[pair["problem"]]
        assert "unknown" not in pair["prompt"]


def test_a_run_of_format_1_has_text_without_tokens(rows):
    exported = rows(FORMAT_1, "unpaired")
    assert [(row["completion"], row["label"]) for row in exported[:2]] == [("t 21", False), ("9gbe", False)]
    assert "capital of France" in exported[0]["prompt"]
    assert "prompt_ids" not in exported[0]
    assert [row["visits"] for row in rows(FORMAT_1, "value")] == [2, 2]


@pytest.mark.slow
def test_the_command_replaces_only_an_export(runs, command, tmp_path):
    export = ("export", runs["maze"].folder, "--format", "sft", "--out")
    assert "rows in a.jsonl" in command(*export, "a.jsonl").stdout
    command("export", runs["maze"].folder, "--format", "value", "--out", "a.jsonl")
    assert "visits" in (tmp_path / "a.jsonl").read_text()

    (tmp_path / "mine.jsonl").write_text('{"prompt": "a", "completion": "b"}\n')
    for file in (tmp_path / "mine.jsonl", runs["maze"].folder / "trees.jsonl"):
        before = file.read_bytes()
        assert "is no export" in command(*export, file, status=2).stderr
        assert file.read_bytes() == before
    assert "Its arms are mcts, greedy" in command(*export, "b.jsonl", "--arm", "beam", status=2).stderr
    assert "Traceback" not in command("export", "nowhere", "--format", "sft", "--out", "b.jsonl", status=2).stderr
    assert "no search found" in command("export", FORMAT_1, "--format", "sft", "--out", "b.jsonl", status=1).stderr
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["a.jsonl", "mine.jsonl"]


def test_exporting_does_not_import_torch(tmp_path):
    program = f"import sys, branchwise as bw; bw.export({str(FORMAT_1)!r}, 'value', 'a'); exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode == 0


def test_advantages_compare_a_step_with_its_siblings(runs):
    class Pick(bw.Problem):
        def initial(self):
            return ""

        def actions(self, text, ctx):
            return "ab"

        def step(self, text, letter, ctx):
            return bw.Step(text + letter, reward=float(letter == "b"), terminal=len(text) == 1)

        def grade(self, plan, text):
            return text == "aa"

    [result] = bw.search(Pick(), bw.Beam(width=4))
    by_right, by_return = (bw.learn.advantages(result, by=by) for by in ("right", "return"))
    of_state = {node.state: (by_right[node.id], by_return[node.id]) for node in result.tree.walk()}
    assert of_state == {
        "": (None, None),
        "a": (0.25, -0.5),
        "b": (-0.25, 0.5),
        "aa": (0.5, -0.5),
        "ab": (-0.5, 0.5),
        "ba": (0, -0.5),
        "bb": (0, 0.5),
    }
    [stored] = runs["text"].trees()
    assert len(bw.learn.advantages(stored)) == len(stored.nodes)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["text", "chat"])
@pytest.mark.parametrize(("name", "format"), [("SFT", "sft"), ("DPO", "preference"), ("KTO", "unpaired")])
def test_trls_trainers_take_a_step_on_the_files_as_they_are(name, format, kind, runs, rows, tiny_llama, tmp_path):
    import datasets
    import trl

    exported = rows(runs[kind], format)
    dataset = datasets.Dataset.from_json(str(tmp_path / "rows.jsonl"), cache_dir=str(tmp_path))
    keys = {"max_steps": 1, "per_device_train_batch_size": 2, "use_cpu": True, "bf16": False, "save_strategy": "no"}
    config = getattr(trl, f"{name}Config")(str(tmp_path), learning_rate=1e-2, **keys)
    trainer = getattr(trl, f"{name}Trainer")(str(tiny_llama.folder), args=config, train_dataset=dataset)
    before = trainer.model.get_input_embeddings().weight.clone()
    assert 0 < trainer.train().training_loss < 100
    assert not trainer.model.get_input_embeddings().weight.equal(before)
    if name == "SFT":
        assert trainer.train_dataset[0]["labels"][-7:] == [-100, *exported[0]["input_ids"][-6:]]
