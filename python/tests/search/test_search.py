"""Python problems on the Rust search."""

import asyncio
import dataclasses
import os
import random
import signal
import subprocess
import sys
import threading
import traceback

import branchwise as bw
import gymnasium
import pytest


class Reach(bw.Problem):
    """From 1 to a target, by adding one or doubling."""

    def __init__(self, target):
        self.id = self.target = target

    def initial(self):
        return {"n": 1}

    def actions(self, state, ctx):
        return ["+1", bw.Action("*2", prior=ctx.rng.random() - 0.5)]

    def step(self, state, action, ctx):
        n = state["n"] + 1 if action == "+1" else state["n"] * 2
        return bw.Step({"n": n}, reward={"cost": -1, "near": n / 100}, goal=n == self.target, dead_end=n > self.target)

    def key(self, state):
        return state["n"]


class AsyncReach(Reach):
    async def initial(self):
        return super().initial()

    async def actions(self, state, ctx):
        await asyncio.sleep(random.random() / 1000)
        return super().actions(state, ctx)

    def step(self, state, action, ctx):
        return asyncio.sleep(random.random() / 1000, super().step(state, action, ctx))


def shape(result):
    return [(node.action, node.state, node.status, node.visits, node.q) for node in result.tree.walk()]


@pytest.mark.parametrize(
    "algorithm", [bw.MCTS(iterations=99, parallel_leaves=3), bw.RAP(), bw.BestFirst(), bw.Greedy()]
)
def test_plain_and_async_hooks_build_the_same_trees_at_any_concurrency(algorithm):
    plain = bw.search([Reach(n) for n in range(5, 15)], algorithm, concurrency=1)
    awaited = bw.search((AsyncReach(n) for n in range(5, 15)), algorithm, debug=True)
    assert list(map(shape, plain)) == list(map(shape, awaited))
    assert list(map(shape, plain)) != list(map(shape, bw.search([Reach(n) for n in range(5, 15)], algorithm, seed=1)))


def test_a_result_has_the_plan_the_reward_the_cost_and_the_tree():
    [result] = bw.search(Reach(6), bw.MCTS(depth=3))
    assert (result.id, result.solved, result.stop, result.state) == ("6", True, "goal", {"n": 6})
    assert result.plan[1:] == ["+1", "*2"]
    assert result.reward == pytest.approx(-3 + (2 + 3 + 6) / 100) == sum(node.reward for node in result.path)
    assert result.cost.expansions == sum(bool(node.children) for node in result.tree.walk())
    assert all(child.parent is node for node in result.tree.walk() for child in node.children)


def test_the_grader_has_the_last_word_and_a_value_replaces_the_rollout():
    class Strict(Reach):
        async def value(self, state, ctx):
            return state["n"]

        async def grade(self, plan, state):
            return len(plan) < 2

    [result] = bw.search(Strict(4))
    assert (result.goal, result.solved) == (True, False)
    assert {node.value for node in result.tree.children} == {2, None}


def test_all_trees_share_batches_and_each_pays_for_its_own_tokens(tiny):
    class Asking(Reach):
        async def actions(self, state, ctx):
            scores = await ctx.lm.score([0, 5, 6, self.target, state["n"]], [[7], [8]])
            await ctx.models["model"].generate([0], max_tokens=1, temperature=1)
            return [bw.Action(move, score.logprob) for move, score in zip(["+1", "*2"], scores, strict=True)]

    runs = [bw.search([Asking(n) for n in range(100, 132)], bw.Greedy(depth=3), tiny) for _ in range(2)]
    assert tiny.stats()["steps"] < 32 * 3 / 2
    for first, second in zip(*runs, strict=True):
        assert (first.cost.tokens_requested, first.cost.tokens_generated) == (3 * (2 * 6 + 2), 3)
        assert 4 + 3 * 3 < first.cost.tokens_distinct == second.cost.tokens_distinct <= 4 + 3 * 3 + 3
    assert bw.search(Asking(200), bw.MCTS(tokens=5, depth=3), tiny)[0].stop == "tokens"


def test_slow_plain_hooks_do_not_stall_the_other_trees():
    released = threading.Event()

    class Slow(Reach):
        def actions(self, state, ctx):
            assert released.wait(60)
            return super().actions(state, ctx)

    class Quick(Reach):
        def grade(self, plan, state):
            released.set()
            return True

    assert all(result.solved for result in bw.search([*(Slow(2) for _ in range(50)), Quick(9)]))


def test_a_hook_may_await_a_subprocess_inside_a_running_loop():
    class Shell(Reach):
        async def step(self, state, action, ctx):
            process = await asyncio.create_subprocess_exec("echo", "2", stdout=subprocess.PIPE)
            return bw.Step({"n": int((await process.communicate())[0])}, goal=True)

    async def notebook_cell():
        return bw.search(Shell(2)) + await bw.search_async(Shell(2))

    assert [result.state for result in asyncio.run(notebook_cell())] == [{"n": 2}] * 2


@pytest.mark.parametrize("base", [Reach, AsyncReach])
def test_an_exception_keeps_its_traceback_and_the_other_results(base):
    class Faulty(base):
        def key(self, state):
            return 1 / (self.target - 7)

    with pytest.raises(bw.SearchError, match="problem '7' failed with ZeroDivisionError") as caught:
        bw.search([base(6), Faulty(7), base(8)], bw.MCTS(iterations=99))
    assert traceback.extract_tb(caught.value.__cause__.__traceback__)[-1].name == "key"
    assert [result.stop for result in caught.value.results] == ["goal", "error", "goal"]
    assert isinstance(bw.search(Faulty(7), errors="keep")[0].error, ZeroDivisionError)


async def _exit(*_):
    sys.exit()


async def _cancel(*_):
    raise asyncio.CancelledError


async def _nest(*_):
    bw.search(Reach(2))


@pytest.mark.parametrize(
    ("hook", "code", "message"),
    [
        ("step", lambda *_: 3, "must return a branchwise.Step"),
        ("step", lambda *_: bw.Step({"n": 2}, reward=float("nan")), "is NaN"),
        ("step", lambda self, state, *_: state.update(n=2) or bw.Step(state), r"changed while Bad.step\(\) ran"),
        ("actions", lambda *_: None, "must return a list"),
        ("actions", lambda *_: [bw.Action(1, prior="high")], "a prior must be a number"),
        ("actions", lambda self, state, ctx: ctx.lm, "needs a model"),
        ("key", lambda self, state: state, "hashable"),
        ("grade", lambda *_: None, "True or False"),
        ("actions", _exit, "tried to exit"),
        ("actions", _cancel, "Cancelled"),
        ("actions", _nest, "await search_async"),
    ],
)
def test_a_wrong_hook_is_explained(hook, code, message):
    with pytest.raises(bw.SearchError, match=message):
        bw.search(type("Bad", (Reach,), {hook: code})(5), debug=True)


def test_wrong_arguments_are_explained():
    with pytest.raises(bw.InputError, match="iterations must be at least 1"):
        bw.MCTS(iterations=0)
    with pytest.raises(bw.InputError, match=r"subclass of branchwise\.Problem"):
        bw.search([Reach])


@pytest.mark.parametrize("where", ["model", "hook", "awaitable from a plain hook"])
def test_ctrl_c_stops_a_search_and_leaves_the_engine_usable(tiny, where):
    cancelled = threading.Event()
    running = threading.Event()

    class Endless(Reach):
        async def actions(self, state, ctx):
            running.set()
            try:
                await ctx.lm.generate("a", max_tokens=4000 if where == "model" else 1, ignore_eos=True)
                await asyncio.sleep(600)
            except asyncio.CancelledError:
                cancelled.set()
                raise

    class Wrapped(Endless):
        def actions(self, state, ctx):
            return super().actions(state, ctx)

    threading.Thread(target=lambda: running.wait() and os.kill(os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        bw.search((Wrapped if "plain" in where else Endless)(5), engine=tiny)
    assert cancelled.wait(30)
    assert len(tiny.generate("b", max_tokens=200, ignore_eos=True)[0].token_ids) == 200
    assert tiny.stats()["in_flight"] == 0


@pytest.mark.parametrize("mode", ["snapshot", "replay"])
def test_a_gymnasium_environment_is_searched_without_being_disturbed(mode):
    class Lake(bw.EnvProblem):
        def key(self, state):
            return state.observation

    def make():
        return gymnasium.make("FrozenLake-v1", is_slippery=False)

    [result] = bw.search(Lake(make, mode=mode), bw.MCTS(iterations=99, depth=6, parallel_leaves=4), debug=True)
    env = make()
    env.reset(seed=0)
    assert result.solved
    assert [env.step(action)[1] for action in result.plan] == [0] * 5 + [1]


def test_replay_notices_an_environment_that_does_not_repeat():
    class Drifting:
        action_space = gymnasium.spaces.Discrete(2)

        def reset(self, seed):
            return random.random(), {}

    with pytest.raises(bw.SearchError, match="the reset gave other results when replayed"):
        bw.search(bw.EnvProblem(Drifting, mode="replay"))


def test_a_fall_that_earns_as_much_as_any_step_is_no_goal():
    [result] = bw.search(bw.EnvProblem(lambda: gymnasium.make("CartPole-v1")), bw.DepthFirst(iterations=99, depth=99))
    assert "terminal" in {node.status for node in result.tree.walk()}
    assert not result.solved


def test_data_may_have_the_name_of_an_optional_hook():
    problem = Reach(6)
    problem.answer = "six"
    problem.value = 6
    problem.grade = 3
    assert bw.search(problem, bw.MCTS(depth=3))[0].solved


def test_a_problem_may_be_a_dataclass():
    @dataclasses.dataclass
    class Named(Reach):
        id: str
        target: int

    [result] = bw.search(Named("six", 6), bw.MCTS(depth=3))
    assert (result.id, result.solved) == ("six", True)


def test_python_may_exit_while_searches_run():
    code = """if True:
        import threading, branchwise as bw

        class Endless(bw.Problem):
            def initial(self):
                return 0
            async def actions(self, state, ctx):
                busy.set()
                return [1, 2]
            async def step(self, state, action, ctx):
                return bw.Step(state + action)

        busy, arguments = threading.Event(), ([Endless() for _ in range(32)], bw.MCTS(iterations=10**6))
        threading.Thread(target=bw.search, args=arguments, daemon=True).start()
        busy.wait()
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("mode", ["snapshot", "replay"])
def test_a_search_does_not_see_a_random_environments_future(mode):
    class Coins:
        """Call four tosses in a row."""

        action_space = gymnasium.spaces.Discrete(2)

        def reset(self, seed):
            self.rng = random.Random(seed)
            self.called = 0
            return 0, {}

        def step(self, call):
            is_right = call == self.rng.randrange(2)
            self.called += is_right
            return self.called, float(self.called == 4), not is_right or self.called == 4, False, {}

    problems = [bw.EnvProblem(Coins, mode=mode, seed=seed, id=seed) for seed in range(48)]
    for algorithm in (bw.BestOfN(iterations=30), bw.Beam(lookahead=4)):
        results = bw.search(problems, algorithm)
        for result in results:
            rng = random.Random(int(result.id))
            assert result.solved == (result.plan == [rng.randrange(2) for _ in range(4)])
        assert sum(result.solved for result in results) < 12
