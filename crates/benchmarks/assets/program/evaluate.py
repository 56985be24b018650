"""Scores a rule for choosing bins by how full it makes them, on twenty seeded lists of items."""

import functools
import random
import runpy

CAPACITY = 150


def evaluate(path: str) -> dict[str, float]:
    priority = functools.cache(runpy.run_path(path)["priority"])
    rng = random.Random(0)
    size = 0
    count = 0
    for _ in range(20):
        rooms: list[int] = []
        for item in [rng.randint(20, 100) for _ in range(120)]:
            fitting = [room for room in rooms if room >= item]
            if fitting:
                rooms[rooms.index(max(fitting, key=lambda room: float(priority(item, room))))] -= item
            else:
                rooms.append(CAPACITY - item)
            size += item
        count += len(rooms)
    return {"combined_score": size / (count * CAPACITY), "bins": count / 20}
