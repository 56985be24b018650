"""A task that a tiny model can learn, and an experiment that does."""

TASK = '''
import branchwise as bw


class Doors(bw.Problem):
    """Two doors in a row. A red one opens to "yes", and a blue one to "no"."""

    def __init__(self, number):
        self.id = self.number = number

    def initial(self):
        return 0

    def colour(self, door):
        return ["red", "blue"][self.number >> door & 1]

    async def actions(self, door, ctx):
        if ctx.uniform:
            return [" yes", " no"]
        scores = await ctx.lm.score(f"{self.number} {door} {self.colour(door)}", [" yes", " no"])
        return [bw.Action(word, it.logprob) for word, it in zip([" yes", " no"], scores)]

    def step(self, door, word, ctx):
        opens = (word == " yes") == (self.colour(door) == "red")
        return bw.Step(door + 1, reward=float(opens), goal=opens and door == 1, terminal=not opens)


def problems(first, count):
    return [Doors(number) for number in range(first, first + count)]
'''
EXPERIMENT = """
model = {{ name = "{model}", device = "cpu", kv_cache = "32MiB" }}
task = {{ kind = "python", entry = "doors:problems", options = {{ first = 60, count = 8 }} }}
arm = [
    {{ algorithm = "greedy" }},
    {{ name = "valued", algorithm = "mcts", value = "model", iterations = [1, 2] }},
    {{ name = "uniform", algorithm = "greedy", policy = "uniform" }},
]

[learn]
rounds = 2
train = {{ options = {{ first = 0, count = 40 }} }}
search = {{ algorithm = "beam", value = "model" }}
value = "best"
learning_rate = 0.04
epochs = 2
batch_tokens = 40
dtype = "f32"
"""


def write_experiment(folder, model):
    (folder / "doors.py").write_text(TASK)
    (folder / "doors.toml").write_text(EXPERIMENT.format(model=model))
    return folder / "doors.toml"
