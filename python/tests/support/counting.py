"""The engine's counts against those of the stand-in card."""

import contextlib

import stand_in


@contextlib.contextmanager
def counted(engine, card=0):
    """Checks that both count the same launches and waits, and leaves those and the steps in the dictionary."""
    found = {}
    ours = engine.stats()
    theirs = stand_in.counts(card)
    yield found
    found |= {name: engine.stats()[name] - ours[name] for name in ("kernel_launches", "device_waits", "steps")}
    now = stand_in.counts(card)
    assert found["kernel_launches"] == now.launches - theirs.launches > 0
    assert found["device_waits"] == now.waits - theirs.waits > 0
    assert now.kernels_compiled == theirs.kernels_compiled
