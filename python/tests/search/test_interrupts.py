"""Ctrl-C stops the work, at whichever moment it comes."""

import _thread
import asyncio
import inspect
import itertools
import sys
import threading
import time
from types import SimpleNamespace

import branchwise as bw
import pytest
from branchwise._core import futures

pytestmark = pytest.mark.slow

PATIENCE_SECONDS = 30


@pytest.fixture
def one_long_wait(monkeypatch):
    """Each waking of a wait would be more points to interrupt."""
    monkeypatch.setattr(futures, "_WAKE_SECONDS", 4 * PATIENCE_SECONDS)
    futures.hook_loop()


class Interrupter:
    """Raises KeyboardInterrupt at one of the points where Python looks for signals: as a function starts, and after
    a compiled one returns. That includes those within the standard library."""

    def __init__(self, point):
        self.points_left = point
        self.has_raised = False

    def __call__(self, frame, event, _):
        # A generator may be entered only to be closed, and an exception is then ignored.
        if event in ("call", "c_return") and not frame.f_code.co_flags & inspect.CO_GENERATOR:
            self.points_left -= 1
            if self.points_left < 0:
                self.has_raised = True
                raise KeyboardInterrupt


def interrupt_everywhere(call):
    """Interrupts `call(work)` at each point up to its wait. `work()` is a coroutine that must then be cancelled."""
    running = set()
    waited = threading.Event()

    def attempt(interrupter):
        async def work():
            running.add(task := asyncio.current_task())
            try:
                await asyncio.sleep(1)
                if interrupter.has_raised:
                    await asyncio.sleep(2 * PATIENCE_SECONDS)
                waited.set()
            finally:
                running.remove(task)

        try:
            sys.setprofile(interrupter)
            call(work)
        except KeyboardInterrupt:
            # Work that was left behind gets the time to start.
            time.sleep(0.002)
        finally:
            sys.setprofile(None)

    for point in itertools.takewhile(lambda _: not waited.is_set(), itertools.count()):
        attempt(Interrupter(point))
    deadline = time.monotonic() + PATIENCE_SECONDS
    while running and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not running


class Waiting(bw.Problem):
    def __init__(self, work):
        self.work = work

    def initial(self):
        return 0

    async def actions(self, state, ctx):
        await self.work()
        return []

    def step(self, state, action, ctx): ...


def test_a_search_never_goes_on(one_long_wait):
    interrupt_everywhere(lambda work: bw.search([Waiting(work), Waiting(work)], bw.Greedy()))


@pytest.mark.parametrize(
    "ask",
    [
        lambda engine: engine.generate("a"),
        lambda engine: bw.ReasonersModel(engine, max_new_tokens=1).generate(["a", "b"]),
    ],
    ids=["one", "several"],
)
def test_a_request_never_goes_on(ask, one_long_wait):
    def call(work):
        def generate(future, *_):
            async def reply():
                await work()
                return []

            # As compiled code, this is not interrupted within, but at its return.
            interrupter = sys.getprofile()
            sys.setprofile(None)
            futures.on_hook_loop(future, reply)
            sys.setprofile(interrupter)

        engine = bw.Engine.__new__(bw.Engine)
        engine._model = SimpleNamespace(generate=generate)
        ask(engine)

    interrupt_everywhere(call)


def test_a_signal_that_wakes_no_thread_is_noticed():
    cancelled = threading.Event()

    async def work():
        try:
            await asyncio.sleep(0.3)
            _thread.interrupt_main()
            await asyncio.sleep(PATIENCE_SECONDS)
        except asyncio.CancelledError:
            cancelled.set()
            raise

    with pytest.raises(KeyboardInterrupt):
        bw.search(Waiting(work), bw.Greedy())
    assert cancelled.wait(PATIENCE_SECONDS)
