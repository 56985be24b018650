"""Every algorithm, and the hooks that only some of them use, from Python."""

import asyncio
import math

import branchwise as bw
import pytest

ALGORITHMS = [bw.BestOfN, bw.SelfConsistency, bw.Beam, bw.DiverseBeam, bw.DepthFirst, bw.BestFirst]
ALGORITHMS += [bw.RAP, bw.MCTS, bw.PUCT, bw.Gumbel]


class Bits(bw.Problem):
    """Three bits, whose answer is their sum. Only 111 is right, and it pays most, but the sums 1 and 2 are commoner."""

    def initial(self):
        return ()

    def actions(self, state, ctx):
        assert ctx.steps_left == 5 - len(state)
        return [0, 1]

    def step(self, state, action, ctx):
        return bw.Step((*state, action), reward={"ones": action, "tenth": action / 10}, terminal=len(state) == 2)

    def answer(self, state):
        return sum(state)

    def grade(self, plan, state):
        return plan == [1, 1, 1]


def problems():
    return [Bits()]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_each_algorithm_selects_among_graded_candidates(algorithm):
    [best], [voted] = (
        bw.search(Bits(), algorithm(iterations=60, depth=5, select=select)) for select in ("best_reward", "majority")
    )
    assert (best.solved, best.answer, best.reward) == (True, "3", pytest.approx(3.3))
    assert all(
        candidate.right == (candidate.answer == "3") == (candidate.plan == list(candidate.state) == [1, 1, 1])
        for candidate in best.candidates
    )
    tally = {
        answer: sum(candidate.votes for candidate in voted.candidates if candidate.answer == answer)
        for answer in "0123"
    }
    assert tally[voted.answer] == max(tally.values())


def test_an_arm_weighs_the_parts_of_a_python_reward(tmp_path):
    task = {"kind": "python", "entry": "test_algorithms:problems"}
    rows = bw.run({"task": task, "arm": [{"depth": 5, "reward": {"ones": [2, -1]}}]}, out=tmp_path).rows
    summary = {row["arm"]: (row["answer"], row["reward"], row["candidates"], row["candidates_right"]) for row in rows}
    assert summary == {"mcts[reward.ones=2]": ("3", pytest.approx(6.3), 8, 1), "mcts[reward.ones=-1]": ("0", 0, 8, 1)}


def test_a_misspelt_weight_is_an_error(tmp_path):
    task = {"kind": "python", "entry": "test_algorithms:problems"}
    [row] = bw.run({"task": task, "arm": [{"depth": 5, "reward": {"one": 2}}]}, out=tmp_path).rows
    assert row["error"] == "unknown key `reward.one`: did you mean `ones`? If both exist, weigh both"


def test_experiments_in_two_folders_each_get_their_own_module(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "same.py").write_text(f"from test_algorithms import Bits\nbits = Bits()\nbits.id = {name!r}")
        (tmp_path / name / "e.toml").write_text("task = {kind = 'python', entry = 'same:bits'}\narm = [{depth = 5}]")
        assert bw.run(tmp_path / name / "e.toml", out=tmp_path / name / "out").rows[0]["problem"] == name


class Dice(bw.Problem):
    """Sampled bets on a die. The payment for the bet `n` is the throw, less `n`."""

    sampled_actions = random_steps = True

    def initial(self):
        return None

    def actions(self, state, ctx):
        return [ctx.rng.randrange(100) for _ in range(ctx.samples)]

    def step(self, state, action, ctx):
        throw = ctx.rng.randint(1, 6)
        return bw.Step(throw, reward=throw - action, terminal=True)

    def key(self, state):
        return state


def test_widening_and_random_steps():
    [result] = bw.search(Dice(), bw.MCTS(iterations=300, samples=1, widening=0.3, exploration=0.3))
    bets = [node for node in result.tree.children if node.outcome_of is None]
    assert len(bets) == int(299**0.3)
    assert result.plan == [min(node.action for node in bets)]
    assert sorted(node.state for node in result.tree.children if node.action == result.plan[0]) == [1, 2, 3, 4, 5, 6]


def test_acting_goes_through_the_real_environment():
    class Windy(bw.Problem):
        gusts = (-2,)

        def initial(self):
            return 0

        def actions(self, state, ctx):
            return [-1, 1]

        def step(self, state, action, ctx):
            return bw.Step(state + action, reward=action, goal=state + action == 2)

        async def act(self, state, action, ctx):
            gust = sum(self.gusts)
            self.gusts = ()
            return self.step(state + gust, action, ctx)

        def key(self, state):
            return state

    [result] = bw.search(Windy(), bw.MCTS(lookahead=2))
    assert [(node.state, node.outcome_of is None) for node in result.path] == [
        (-1, False),
        (0, True),
        (1, True),
        (2, True),
    ]


class Trap(bw.Problem):
    """An endless line. Stepping aside leads nowhere, as the value says."""

    def initial(self):
        return 0

    def actions(self, state, ctx):
        return [bw.Action(-100, 1), bw.Action(1)]

    def step(self, state, action, ctx):
        return bw.Step(state + action, reward=-1)


@pytest.mark.parametrize("algorithm", [bw.RAP, bw.MCTS, bw.PUCT, bw.Gumbel])
def test_a_hopeless_state_is_left_alone(algorithm):
    problem = Trap()
    problem.value = lambda state, ctx: -math.inf if state < 0 else -5
    [result] = bw.search(problem, algorithm(iterations=12, select="most_visits"))
    assert set(result.plan) == {1}
    assert all(node.visits == 0 for node in result.tree.walk() if node.value == -math.inf)


@pytest.mark.parametrize("algorithm", [bw.MCTS, bw.BestOfN])
def test_a_budget_ends_a_path_that_no_depth_limits(algorithm):
    assert bw.search(Trap(), algorithm(depth=None, seconds=0.05))[0].stop == "seconds"


def test_reward_helpers(tiny):
    raw = [score.logprob for score in tiny.score("The block", [" good", " bad"])]
    share = math.exp(raw[0]) / sum(map(math.exp, raw))
    assert asyncio.run(bw.rewards.likelihood(tiny.aio, "The block", [" good", " bad"])) == pytest.approx(raw)
    assert asyncio.run(bw.rewards.self_evaluation(tiny.aio, "The block")) == pytest.approx(share)
    assert bw.rewards.confidence([None, "a", "b", "b", None]) == ("b", 0.4)


def test_a_beam_ranks_a_merged_state_by_the_best_way_to_it():
    moves = {"": {"slow x": 0, "y": 1, "fast x": 2}, "x": {"end": 0}, "y": {"end": 0}}

    class Ways(Bits):
        def initial(self):
            return ""

        def actions(self, state, ctx):
            return moves[state]

        def step(self, state, action, ctx):
            return bw.Step(action.split()[-1], reward=moves[state][action], terminal=action == "end")

        def key(self, state):
            return state

        answer = None

    assert bw.search(Ways(), bw.Beam(width=1))[0].plan == ["fast x", "end"]


def test_a_reply_that_several_beams_sample_is_one_candidate():
    class Parrot(Bits):
        sampled_actions = True

        def actions(self, state, ctx):
            return [1]

        def step(self, state, action, ctx):
            return bw.Step((action,), terminal=True)

        def key(self, state):
            return state

    assert [candidate.votes for candidate in bw.search(Parrot(), bw.Beam(width=3))[0].candidates] == [1]
