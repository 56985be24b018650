"""Runs an experiment on one Ray node that finds its own cards, and on the CPU: `ray_cards.py FOLDER MODEL`.

Like ray_cluster.py, it must be the first process of its own namespaces.
"""

import subprocess
import sys
from pathlib import Path

from isolating import enter_isolation
from ray_cluster import ADDRESS, BRANCHWISE, HEAD, PORT

EXPERIMENT = """
concurrency = 1
model = {{ name = "{model}", dtype = "f32", kv_cache = "256 tokens" }}
task = {{ kind = "python", entry = "letters:problems", options = {{ notes = "{notes}" }} }}
arm = [{{ algorithm = "greedy", depth = 1 }}]
"""
TASK = """
import os, time
from pathlib import Path

import branchwise as bw
import stand_in


class Letters(bw.Problem):
    def __init__(self, number, notes):
        self.id, self.notes = number, Path(notes)

    def initial(self):
        return ""

    async def actions(self, state, ctx):
        scores = await ctx.lm.score(f"{self.id}:", [" yes", " no"])
        if ctx.lm.info["device"] != "cpu":
            (self.notes / os.environ["CUDA_VISIBLE_DEVICES"]).write_text(str(stand_in.counts().own_launches))
            # Otherwise one worker may do everything before the other has loaded.
            while len(list(self.notes.iterdir())) < 2:
                time.sleep(0.05)
        return [bw.Action(it.logprob, it.logprob) for it in scores]

    def step(self, state, action, ctx):
        return bw.Step("done", reward=action, terminal=True)


def problems(notes):
    return [Letters(number, notes) for number in range(8)]
"""

if __name__ == "__main__":
    enter_isolation()
    folder = Path(sys.argv[1])
    (folder / "notes").mkdir()
    (folder / "letters.py").write_text(TASK)
    (folder / "letters.toml").write_text(EXPERIMENT.format(model=sys.argv[2], notes=folder / "notes"))
    node = [f"--node-ip-address={HEAD}", "--head", f"--port={PORT}", "--num-cpus=2", "--object-store-memory=80000000"]
    for arguments in (
        ["run", "letters.toml", "--set", "model.device=cpu", "--out", "cpu"],
        ["ray", "start", *node],
        ["ray", "run", "letters.toml", "--address", ADDRESS, "--out", "cards"],
    ):
        subprocess.run([BRANCHWISE, *arguments], cwd=folder, check=True)
