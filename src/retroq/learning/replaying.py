"""The replay settings, as the buffer and the order that carry them out."""

import math
from collections.abc import Callable
from typing import Any

from retroq.arrays import Array
from retroq.learning.configuration import Configuration
from retroq.learning.methods import METHODS, Method
from retroq.learning.parts.draws import Random
from retroq.learning.parts.orders import Uniform
from retroq.learning.parts.replay import Memory, new_buffer, new_memory


def add_order(name: str, order: Callable[[int], Any]) -> None:
    """Give a name to a replay order that is built from the window's length, for use as `method`."""
    if name in ("auto", *METHODS):
        raise ValueError(f"there is already a method called {name!r}")
    METHODS[name] = Method(name, order=lambda window: order(window), frozen_target=True)


def lifetime_of(c: Configuration) -> int:
    """For how many steps a transition can still be replayed."""
    capacity, gap = c["capacity"] or 1, c["gap"] or 0
    return capacity + gap * (1 + math.ceil(capacity / (c["learn_every"] or 1)))


def memory_of(c: Configuration, rng: Array) -> Memory:
    """A method with no replay order gets a buffer that hands each transition back once."""
    if c.method.order is None:
        return new_memory(new_buffer(1), Uniform(1), 1, 1, 0, 1.0, False, rng)
    order, window = c.build(c.method.order, rng=rng, random=Random(rng)), c["window"]
    if c["replays"]:
        pace = 0, 0, float(c["replays"]), True
    else:
        pace = c["learn_every"], c["gap"], c["replay_ratio"] * c["learn_every"] / window, c["reuse"]
    return new_memory(new_buffer(c["capacity"]), order, window, *pace, rng)
