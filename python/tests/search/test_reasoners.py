"""Against the real llm-reasoners: our adapter under its MCTS, and our `rap` beside it."""

import random

import branchwise as bw
import numpy as np
import pytest
import reasoners
from checkpoints import from_hub
from conftest import SMOL
from reasoners.algorithm import MCTS


class World(reasoners.WorldModel):
    def __init__(self, step, is_terminal):
        super().__init__()
        self._step = step
        self._is_terminal = is_terminal

    def init_state(self):
        return ""

    def step(self, state, action):
        return self._step(state, action), {}

    def is_terminal(self, state):
        return self._is_terminal(state)


class Config(reasoners.SearchConfig):
    def __init__(self, actions, prior, reward):
        super().__init__()
        self._actions = actions
        self._prior = prior
        self._reward = reward

    def get_actions(self, state):
        return self._actions(state)

    def fast_reward(self, state, action):
        return self._prior(state, action), {}

    def reward(self, state, action):
        return self._reward(state, action), {}


@pytest.mark.slow
def test_the_adapter_under_their_mcts(smol):
    model = bw.ReasonersModel(smol, max_new_tokens=6)
    reference = from_hub(SMOL)
    assert isinstance(model, reasoners.LanguageModel)
    prompt = "The days of the week:\nMonday, first\nTuesday, second\n"
    days = ["Wednesday,", "Thursday,", "Sunday,"]

    def step(state, action):
        return state + action + model.generate([prompt + state + action], eos_token_id="\n").text[0]

    def likelihood(state, action):
        return model.get_loglikelihood(prompt + state, [prompt + state + action])[0]

    world = World(step, lambda state: state.count("\n") == 2)
    config = Config(lambda _: days, likelihood, likelihood)
    before = smol.stats()
    result = reasoners.Reasoner(world, config, MCTS(n_iters=4, depth_limit=2))(None)
    assert result.terminal_state == "Wednesday, third\nThursday, fourth\n"
    wanted = reference.score(prompt, days[0]) + reference.score(prompt + "Wednesday, third\n", days[1])
    assert result.cum_reward == pytest.approx(wanted, abs=1e-3)
    grown = {key: value - before[key] for key, value in smol.stats().items()}
    assert grown["tokens_computed"] < grown["tokens_requested"] / 3

    [chances] = model.get_next_token_logits(prompt, ["Wednesday", "Sunday"], postprocess="softmax")
    ids = [smol.encode(day)[0] for day in ["Wednesday", "Sunday"]]
    assert chances == pytest.approx(reference.logprobs(smol.encode(prompt))[-1, ids].softmax(0).numpy(), abs=1e-3)


def test_the_adapters_samples_follow_numpys_seed(smol):
    def sample():
        np.random.seed(0)
        return bw.ReasonersModel(smol).generate(["A"], max_new_tokens=5, do_sample=True, num_return_sequences=3).text

    assert sample() == sample()
    assert len(set(sample())) == 3


@pytest.mark.parametrize("seed", range(12))
def test_rap_builds_their_tree_node_for_node(seed):
    backup = ["mean", "max"][seed % 2]
    exploration = [0.3, 1.0, 3.0][seed % 3]

    def number(*place):
        # Quarters, so that ties are common and sums are exact.
        return random.Random(f"{seed}{place}").randint(-4, 4) / 4

    def actions(state):
        return list("abcd"[: 2 + len(state) % 3])

    def ends(state):
        return len(state) == 5 or (len(state) > 1 and number(state) > 0.5)

    config = Config(actions, lambda *it: number("prior", *it), lambda *it: number("reward", *it))
    algorithm = MCTS(n_iters=40, depth_limit=5, w_exp=exploration, calc_q={"mean": np.mean, "max": max}[backup])
    theirs = reasoners.Reasoner(World(str.__add__, ends), config, algorithm)(None)

    class Toy(bw.Problem):
        def initial(self):
            return ""

        def actions(self, state, ctx):
            return [bw.Action(action, number("prior", state, action)) for action in actions(state)]

        def step(self, state, action, ctx):
            return bw.Step(state + action, reward=number("reward", state, action), terminal=ends(state + action))

    def flatten(node):
        own = (node.state, len(node.cum_rewards), node.Q if node.cum_rewards else None)
        return [own, *(entry for child in node.children or () for entry in flatten(child))]

    [ours] = bw.search(Toy(), bw.RAP(iterations=40, depth=5, exploration=exploration, backup=backup))
    assert [(node.state, node.visits, node.q) for node in ours.tree.walk()] == flatten(theirs.tree_state)
    assert (ours.plan, ours.reward) == (theirs.trace[1], theirs.cum_reward)
