"""Algorithms written in Python, under `search` and as arms."""

import asyncio
import dataclasses
import importlib.util

import branchwise as bw
import pytest

WALKS = """
import dataclasses
import branchwise as bw

@dataclasses.dataclass(frozen=True, kw_only=True)
class RandomWalks(bw.Algorithm):
    walks: int = 8

    async def run(self, tree):
        nodes = [tree.root] * self.walks
        while nodes:
            offers = await tree.expand(nodes)
            nodes = await tree.take([tree.rng.choice(children) for children in offers if children])

@dataclasses.dataclass(frozen=True, kw_only=True)
class Broken(bw.Algorithm):
    async def run(self, tree):
        raise KeyError("made up")
"""
BLOCKS = {"kind": "pddl", "generate": {"count": 4, "steps": 2, "blocks": 3}}


class Digits(bw.Problem):
    """Every path of three digits is an answer, and the larger digits pay more."""

    def initial(self):
        return ()

    def actions(self, state, ctx):
        return [bw.Action(digit, ctx.rng.random()) for digit in (1, 2, 3)]

    def step(self, state, digit, ctx):
        return bw.Step((*state, digit), reward=digit + ctx.rng.random() / 10, terminal=len(state) == 2)

    def answer(self, state):
        return sum(state)


@pytest.fixture
def walks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "walks.py").write_text(WALKS)
    spec = importlib.util.spec_from_file_location("walks_by_path", tmp_path / "walks.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.RandomWalks


def own(run, **settings):
    return type("Own", (bw.Algorithm,), {"run": run})(**settings)


def shapes(run):
    return {
        (tree.arm, tree.problem): [(node.parent, node.action, node.status) for node in tree.nodes]
        for tree in run.trees()
    }


@pytest.mark.parametrize("kind", ["pddl", "gsm8k"])
def test_random_walks_repeat_at_any_concurrency(kind, walks, tiny_llama):
    arm = {"algorithm": "walks:RandomWalks", "walks": [2, 6], "depth": 3}
    task, keys = (
        (BLOCKS, {"policy": "uniform"}) if kind == "pddl" else ({"kind": kind, "limit": 3}, {"reply_tokens": 6})
    )
    experiment = {
        "model": {"name": tiny_llama.folder},
        "task": task,
        "arm": [arm | keys, {"algorithm": "greedy"} | keys],
    }
    first, second = (bw.run(experiment | {"concurrency": count}, out=f"run{count}") for count in (1, 16))
    assert [row["error"] for row in first.rows if row["error"]] == []
    assert shapes(first) == shapes(second)
    assert [arm["name"] for arm in first.summary["arms"]][:2] == [f"walks:RandomWalks[walks={n}]" for n in (2, 6)]
    assert len(first.summary["differences"]) == 3


def test_an_arm_and_search_build_the_same_tree(walks):
    arm = {"algorithm": "walks:RandomWalks", "depth": 4, "policy": "uniform"}
    rows = {row["problem"]: row for row in bw.run({"task": BLOCKS, "arm": [arm]}).rows}
    results = bw.search(bw.tasks.load(**BLOCKS, arm={"policy": "uniform"}), walks(depth=4))
    assert {result.id: (result.plan, result.solved) for result in results} == {
        k: (row["plan"], row["solved"]) for k, row in rows.items()
    }
    assert any(result.solved and result.goal for result in results)


def test_an_edited_algorithm_cannot_resume_and_its_mistakes_are_named(walks, tmp_path):
    experiment = {"task": BLOCKS, "arm": [{"algorithm": "walks:RandomWalks", "policy": "uniform"}]}
    rows = bw.run(experiment, out="run").rows
    assert bw.run(experiment, out="run").rows == rows
    (tmp_path / "walks.py").write_text(WALKS.replace("* self.walks", "* 2 * self.walks"))
    with pytest.raises(bw.InputError, match=r"walks\.py was"):
        bw.run(experiment, out="run")
    with pytest.raises(bw.InputError, match="unknown key `wlaks`"):
        bw.run(experiment, overrides={"arm.wlaks": 2})
    failed = bw.run(experiment, overrides={"arm.algorithm": "walks:Broken"}).rows[0]
    assert "KeyError: 'made up'" in failed["error"]
    assert "walks.py" in failed["error"]


def test_a_budget_ends_a_run_that_never_would():
    async def forever(self, tree):
        while True:
            await tree.take((await tree.expand([tree.root]))[0])
            await tree.expand(tree.root.children)

    [result] = bw.search(Digits(), own(forever, expansions=3))
    assert (result.stop, result.cost.expansions) == ("expansions", 3)


def test_a_beam_in_python_builds_the_tree_of_the_built_in_one():
    async def beam(self, tree):
        kept = [tree.root]
        while kept:
            level = await tree.take([child for children in await tree.expand(kept) for child in children])
            tree.back_up([node for node in level if node.status == "terminal"])
            kept = [node for node in sorted(level, key=lambda node: -node.promise)[:2] if node.status == "open"]

    ours, theirs = (
        [(node.state, node.visits, node.q) for node in bw.search(Digits(), algorithm)[0].tree.walk()]
        for algorithm in (own(beam), bw.Beam(width=2))
    )
    assert ours == theirs


def test_recommendations_and_votes_choose_the_answer():
    async def finish(tree):
        nodes = [tree.root]
        for _ in range(3):
            nodes = await tree.take([child for children in await tree.expand(nodes) for child in children])
        return nodes

    async def recommend(self, tree):
        await tree.recommend(min(await finish(tree), key=lambda node: node.promise))

    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Voting(bw.Algorithm):
        select: str = "weighted_vote"

        async def run(self, tree):
            ends = await finish(tree)
            tree.vote(ends, [float(node.answer == "4") for node in ends])

    assert bw.search(Digits(), own(recommend))[0].plan == [1, 1, 1]
    assert bw.search(Digits(), Voting())[0].answer == "4"


def test_a_rule_of_selection_is_one_method():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Signed(bw.RAP):
        sign: int = 1

        def choose(self, parent, children):
            assert parent.visits >= sum(child.visits for child in children) >= len(children)
            return max(children, key=lambda child: self.sign * child.q)

    def favourite(sign):
        [result] = bw.search(Digits(), Signed(iterations=30, sign=sign))
        return max(result.tree.children, key=lambda child: child.visits)

    highest = favourite(1)
    lowest = favourite(-1)
    assert min(highest.visits, lowest.visits) >= 25
    assert highest.q > lowest.q + 4


def test_misuse_is_an_error_of_that_search():
    async def together(self, tree):
        await asyncio.gather(tree.expand([tree.root]), tree.expand([tree.root]))

    async def stranger(self, tree):
        await tree.take([0])

    for run, cause in [(together, "one thing at a time"), (stranger, "nodes of this tree")]:
        assert cause in str(bw.search(Digits(), own(run), errors="keep")[0].error)
    with pytest.raises(TypeError, match="async def run"):
        bw.Algorithm()


@pytest.mark.parametrize("algorithm", ["smc", "ab_mcts", "deepconf"])
def test_the_newer_algorithms_run_on_a_model(algorithm, tiny):
    problems = bw.tasks.load("gsm8k", limit=2, arm={"reply_tokens": 12})
    search = {
        "smc": bw.SMC(particles=4),
        "ab_mcts": bw.ABMCTS(iterations=6, models=["model", "other"]),
        "deepconf": bw.DeepConf(iterations=12, warmup=4, window=4, keep=0.3, consensus=1),
    }[algorithm]
    results = bw.search(problems, search, tiny, models={"other": tiny})
    assert all(len(result.candidates) >= 4 for result in results)
    if algorithm == "deepconf":
        assert sum(result.cost.tokens_generated for result in results) < 2 * 12 * 11
