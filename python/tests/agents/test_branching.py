"""An agent's search does nothing twice for real, and sees no draw before it is made."""

import asyncio
import functools
import gc
import itertools
import json
import random
import threading

import branchwise as bw
import numpy as np
import pytest
import torch
from mock_server import MockServer
from pursuing import model, pursue
from scripted_server import call

SEARCHING = {"strategy": "tree", "judge": False, "reflections": 0}


def test_an_environment_that_declares_nothing_makes_only_the_calls_of_its_path():
    sent = []

    class Shop(bw.Environment):
        goal = "Refund the right customer."

        def refund(self, customer: int):
            sent.append(customer)

    customers = itertools.count()
    result = pursue(Shop(), script=lambda _: call("refund", customer=next(customers)), max_steps=6, **SEARCHING)
    assert sent
    assert sent == [turn["call"]["arguments"]["customer"] for turn in result.turns]


class InSlot:
    __slots__ = ("generator",)

    def __init__(self, seed):
        self.generator = random.Random(seed)

    def __call__(self):
        return self.generator.randrange(2)


def in_closure(seed):
    generator = random.Random(seed)
    return lambda: generator.randrange(2)


def from_bits(bits):
    return int(bits.random_raw() % 2)


def from_torch(generator):
    return int(torch.randint(2, (), generator=generator))


COINS = {
    "random": lambda seed: functools.partial(random.Random(seed).randrange, 2),
    "numpy": lambda seed: functools.partial(np.random.Generator.integers, np.random.default_rng(seed), 2),
    "legacy numpy": lambda seed: functools.partial(np.random.RandomState.randint, np.random.RandomState(seed), 2),
    "bits": lambda seed: functools.partial(from_bits, np.random.Philox(seed)),
    "torch": lambda seed: functools.partial(from_torch, torch.Generator().manual_seed(seed)),
    "slot": InSlot,
}


class Coins(bw.Environment):
    goal = "Call four fair coins in a row."

    def __init__(self, make_coin, seed, branching):
        self._make_coin = make_coin
        self.id = seed
        self.branching = branching

    def reset(self):
        self._coin = self._make_coin(self.id)
        self._won = 0

    def bet(self, side: int):
        self.ended = side != self._coin()
        self._won += not self.ended
        return "Lost." if self.ended else "Won."

    def choices(self):
        return {"bet": {"side": [0, 1]}}

    def progress(self):
        return self._won / 4


def play_blindly(games):
    blind = random.Random(0)
    with model(lambda _: call("bet", side=blind.randrange(2))) as (engine, _):
        return bw.agents(games, engine, max_steps=60, concurrency=1, **SEARCHING)


@pytest.mark.parametrize(
    ("make_coin", "branching"),
    [pytest.param(make, "snapshot", id=name) for name, make in COINS.items()]
    + [pytest.param(in_closure, "replay", id="closure"), pytest.param(COINS["numpy"], "replay", id="replayed")],
)
def test_a_copy_draws_its_own_chance_and_the_result_is_the_real_episodes(make_coin, branching):
    results = play_blindly([Coins(make_coin, seed, branching) for seed in range(8)])
    for seed, result in enumerate(results):
        real = Coins(make_coin, seed, branching)
        real.reset()
        assert [real.bet(**turn["call"]["arguments"]) for turn in result.turns] == [t["result"] for t in result.turns]
    # One game in 16 is won by luck.
    assert sum(result.stop == "verified" for result in results) <= 3


OF_THE_MODULE = random.Random(0)


@pytest.mark.parametrize("generator", [random, OF_THE_MODULE], ids=["of the process", "of the module"])
def test_a_search_cannot_keep_only_its_lucky_draws_from_a_generator_that_all_copies_share(generator):
    generator.seed(0)
    toss = (lambda: random.randrange(2)) if generator is random else (lambda: OF_THE_MODULE.randrange(2))
    results = play_blindly([Coins(lambda _: toss, seed, "snapshot") for seed in range(8)])
    assert sum(result.stop == "verified" for result in results) <= 3


class Doors(bw.Environment):
    goal = "Leave the house."
    branching = "snapshot"

    def __init__(self):
        self._unused = random.Random(0)
        self._is_out = False

    def open(self, door: str):
        self._is_out = door == "green"
        self.ended = True

    def choices(self):
        return {"open": {"door": ["red", "blue", "green"]}}

    def progress(self):
        return float(self._is_out)


def test_a_listed_choice_that_the_model_never_writes_is_tried():
    result = pursue(Doors(), call("open", door="blue"), max_steps=12, **SEARCHING)
    assert (result.stop, result.turns[0]["call"]["arguments"]) == ("verified", {"door": "green"})
    # A generator from which nothing is drawn costs no step.
    assert result.steps <= 3


def test_a_fault_in_one_goal_costs_only_its_own_result():
    class Broken(Doors):
        def progress(self):
            return 1 / 0

    with model(lambda _: call("open", door="green")) as (engine, _):
        with pytest.raises(bw.SearchError, match=r"goal 1 failed.*ZeroDivisionError") as raised:
            bw.agents([Doors(), Broken(), Doors()], engine, strategy="react")
        kept = bw.agents([Doors(), Broken(), Doors()], engine, strategy="react", errors="keep")
    for results in (raised.value.results, kept):
        assert [result.stop for result in results] == ["verified", "error", "verified"]


def test_an_async_tool_that_runs_out_of_time_is_cancelled():
    cancelled = threading.Event()

    class Slow(Doors):
        def tools(self):
            return [bw.Tool(self.wait, timeout=0.2)]

        def choices(self):
            return {}

        async def wait(self):
            try:
                await asyncio.sleep(60)
            except asyncio.CancelledError:
                cancelled.set()
                raise

    pursue(Slow(), call("wait"), max_steps=1)
    assert cancelled.wait(30)


def test_every_replayed_copy_is_closed():
    opened = []

    class Counted(Doors):
        branching = "replay"

        def reset(self):
            opened.append(id(self))

        def close(self):
            opened.remove(id(self))
            if not opened:
                all_closed.set()

    all_closed = threading.Event()
    assert pursue(Counted(), call("open", door="blue"), max_steps=12, **SEARCHING).stop == "verified"
    gc.collect()
    assert all_closed.wait(30)
    assert not opened


class Peeking(Coins):
    def tools(self):
        return [bw.Tool(self.peek, effect="read_only"), self.bet]

    def peek(self):
        return f"It shows {self._coin()}."


class Raising(Coins):
    def bet(self, side: int):
        if super().bet(side) == "Lost.":
            raise ValueError("lost")


def peek_and_bet(prompt):
    last = prompt.rpartition("[user]")[2]
    return call("bet", side=int("shows 1" in last)) if "It shows" in last else call("peek")


@pytest.mark.parametrize("strategy", ["react", "tree"])
@pytest.mark.parametrize("kind", [Peeking, Raising])
def test_a_draw_is_used_up_even_by_a_call_that_only_reads_or_fails(kind, strategy):
    sides = itertools.cycle([0, 1])
    script = peek_and_bet if kind is Peeking else lambda _: call("bet", side=next(sides))
    games = [kind(COINS["random"], seed, "snapshot") for seed in range(8)]
    with model(script) as (engine, _):
        results = bw.agents(games, engine, max_steps=60, concurrency=1, **SEARCHING | {"strategy": strategy})
    assert sum(result.stop == "verified" for result in results) <= 3


class Walk(bw.Environment):
    goal = "Get high."

    def __init__(self, seed, branching):
        self._rng = random.Random(seed)
        self.branching = branching
        self.heights = [5]

    def step(self):
        self.heights.append(self.heights[-1] + self._rng.choice([-1, 1]))
        self.ended = len(self.heights) == 5
        return self.heights[-1]

    def progress(self):
        return self.heights[-1] / 10


def test_one_greedy_path_ends_where_chance_took_it_and_not_at_its_best():
    for seed in range(6):
        real, copied = (pursue(Walk(seed, branching), call("step")) for branching in ("never", "snapshot"))
        assert copied.turns == real.turns


def test_a_search_leaves_a_stateless_environments_generator_to_the_real_calls():
    class Die(bw.Environment):
        goal = "Roll."
        branching = "stateless"

        def __init__(self):
            self._rng = random.Random(7)

        def roll(self):
            self.ended = True
            return self._rng.randrange(10**6)

    [turn] = pursue(Die(), call("roll"), **SEARCHING).turns
    assert turn["result"] == str(random.Random(7).randrange(10**6))


class Till(bw.Environment):
    goal = "Pay."

    def __init__(self, branching, pay):
        self.branching = branching
        self._pay = pay
        self._is_paid = False

    def tools(self):
        return [bw.Tool(self.pay, effect="irreversible")]

    def pay(self):
        self._pay()
        self._is_paid = True

    def progress(self):
        return float(self._is_paid)


def test_a_tool_that_is_marked_irreversible_asks_and_is_never_made_again(tmp_path):
    paid = []

    def run(branching, **settings):
        return pursue(Till(branching, lambda: paid.append(1)), call("pay"), **settings)

    assert (run("never").stop, paid) == ("needs_approval", [])
    with pytest.raises(bw.InputError, match="a replay would make an irreversible call again"):
        run("replay")
    assert run("snapshot", supervisor=lambda _: True, out=tmp_path).stop == "verified"
    with pytest.raises(bw.InputError, match="cannot be resumed"):
        run("snapshot", supervisor=lambda _: True, out=tmp_path)
    assert paid == [1]


@pytest.mark.parametrize("search", [bw.Beam(), bw.BestFirst()], ids=["beam", "best_first"])
def test_a_search_that_asks_once_is_given_the_listed_choices_too(search):
    assert pursue(Doors(), call("open", door="blue"), search=search, **SEARCHING).stop == "verified"


def test_listed_choices_are_tried_beside_a_free_argument():
    class Explained(Doors):
        def open(self, door: str, why: str):
            super().open(door)

    with MockServer("vllm") as server, bw.Engine.connect(server.url) as engine:

        def favourite(body):
            allowed = json.dumps(body["structured_outputs"])
            door = next(door for door in ("blue", "red", "green") if f'"{door}"' in allowed)
            return lambda rng: call("open", door=door, why="")

        server._protocol.constraint = favourite
        assert bw.agent(Explained(), engine, max_steps=12, **SEARCHING).stop == "verified"
