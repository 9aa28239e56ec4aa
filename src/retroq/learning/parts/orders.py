"""Replay orders: which stored transitions are learned from next.

An order is a part with two methods. `arrange(buffer, span, rng, picks)` fills `picks` with
positions among the newest `span` transitions, in the order of their updates, and returns how many
it chose. `revise(position, error)` is told each TD error, and an infinite one for a new transition.
"""

from typing import NamedTuple

import numpy as np

from retroq.arrays import Array, Floats
from retroq.compiled import part
from retroq.learning.parts.draws import below, uniform
from retroq.learning.parts.replay import Buffer


@part
class Reverse(NamedTuple):
    """A window of consecutive transitions, last to first (Jiang, Li and Xue, Algorithm 1)."""

    window: int

    def arrange(self, buffer: Buffer, span: int, rng: Array, picks: Array) -> int:
        newest, length = buffer.stretch(self.window, span, rng)
        for i in range(length):
            picks[i]["position"] = buffer.position_of(newest + i)
        return length

    def revise(self, position: int, error: float) -> None:
        pass


@part
class Forward(NamedTuple):
    """A window of consecutive transitions, first to last."""

    window: int

    def arrange(self, buffer: Buffer, span: int, rng: Array, picks: Array) -> int:
        newest, length = buffer.stretch(self.window, span, rng)
        for i in range(length):
            picks[i]["position"] = buffer.position_of(newest + length - 1 - i)
        return length

    def revise(self, position: int, error: float) -> None:
        pass


@part
class Uniform(NamedTuple):
    """Independent uniform draws (Lin, 1992)."""

    window: int

    def arrange(self, buffer: Buffer, span: int, rng: Array, picks: Array) -> int:
        for i in range(self.window):
            picks[i]["position"] = buffer.position_of(below(rng, span))
        return self.window

    def revise(self, position: int, error: float) -> None:
        pass


_EVEN = 0.25
"""This share of draws ignores priority, so that no transition starves and weights stay bounded."""


@part
class Prioritized(NamedTuple):
    """Draws in proportion to the last TD error (Schaul, Quan, Antonoglou and Silver, 2016).

    Importance weights undo the favour in full, or random outcomes would bias Q. Their mean is 1,
    so a step size means the same as in the other orders.
    """

    window: int
    tree: Floats
    """Sums of priorities, with the root at 1. Entry 0, for new transitions, is a recent high."""
    exponent: float

    def arrange(self, buffer: Buffer, span: int, rng: Array, picks: Array) -> int:
        leaves, held, total = len(self.tree) // 2, buffer.held(), self.tree[1]
        for i in range(self.window):
            position = below(rng, held)
            if total > 0 and uniform(rng) >= _EVEN:
                node, mass = 1, uniform(rng) * total
                while node < leaves:
                    left = self.tree[2 * node]
                    right = mass >= left
                    node, mass = 2 * node + right, mass - left * right
                position = min(node - leaves, held - 1)
            favour = held * self.tree[leaves + position] / total if total > 0 else 1.0
            picks[i]["position"] = position
            picks[i]["weight"] = 1 / (_EVEN + (1 - _EVEN) * favour)
        return self.window

    def revise(self, position: int, error: float) -> None:
        if abs(error) < np.inf:
            priority = abs(error) ** self.exponent
            self.tree[0] = max(priority, 0.999 * self.tree[0])
        else:
            priority = self.tree[0]
        node = len(self.tree) // 2 + position
        self.tree[node] = priority
        while node > 1:
            priority += self.tree[node ^ 1]
            node //= 2
            self.tree[node] = priority


def prioritized(window: int, capacity: int, priority: float) -> Prioritized:
    tree = np.zeros(2 << (capacity - 1).bit_length())
    tree[0] = 0.0**priority  # With no priority all transitions are alike, from the first.
    return Prioritized(window, tree, priority)
