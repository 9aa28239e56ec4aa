"""A table of action values."""

from typing import Any, NamedTuple

import numpy as np

from retroq.arrays import Array, Bools, Floats, apart
from retroq.compiled import kernel, part, unsigned
from retroq.intrinsics import either, seldom

TIED = 2**32 - 1
RANK = np.dtype([("top", "f8"), ("runner_up", "f8"), ("leader", "i8"), ("greedy", "i8")])


@part
class Table(NamedTuple):
    """One weight for each pair.

    Scanning a row for its maximum would put a chain of comparisons between each step and the next.
    So each state remembers its `top` value, the `leader` that has it (or TIED), and a `runner_up`
    that no other action exceeds. The row is scanned only when those two meet.
    """

    weights: Floats
    visits: Floats
    available: Bools
    ranks: Array
    """Empty where nothing reads the online maximum, as with i.i.d. samples and a frozen target."""

    def value(self, state: int, action: int) -> float:
        return self.dot(self.weights, state, action)

    def allows(self, state: int, action: int) -> bool:
        return self.available[state, action]

    def n_actions(self) -> int:
        return self.available.shape[1]

    def dot(self, weights: Floats, state: int, action: int) -> float:
        return weights[unsigned(state * self.available.shape[1] + action)]

    def spread(self, weights: Floats, state: int, action: int, amount: float) -> None:
        weights[unsigned(state * self.available.shape[1] + action)] += amount

    def change(self, state: int, action: int, amount: float) -> None:
        before = self.dot(self.weights, state, action)
        value = before + amount
        self.weights[unsigned(state * self.available.shape[1] + action)] = value
        if len(self.ranks):
            rank = self.ranks[state]
            leads = action == rank["leader"]
            rank["top"] = either(leads, value, rank["top"])
            rank["runner_up"] = either(leads, rank["runner_up"], max(rank["runner_up"], value))
            if seldom((rank["top"] <= rank["runner_up"]) & (value != before)):
                self.admit(state)

    def admit(self, state: int) -> None:
        """Rank a state's actions afresh, as after a change in which are available."""
        top, runner_up, leader = -np.inf, -np.inf, TIED
        for action in range(self.available.shape[1]):
            value = self.dot(self.weights, state, action)
            value = either(self.available[state, action], value, -np.inf)
            leader = either(value > top, action, leader)
            runner_up = max(runner_up, min(top, value))
            top = max(top, value)
        if len(self.ranks):
            rank = self.ranks[state]
            rank["top"], rank["runner_up"] = top, runner_up
            rank["leader"] = rank["greedy"] = leader if top > runner_up else TIED
            if top == runner_up > -np.inf:
                ties, other = 0, 0
                for action in range(leader + 1, self.available.shape[1]):
                    if (
                        self.available[state, action]
                        and self.dot(self.weights, state, action) == top
                    ):
                        ties, other = ties + 1, action
                rank["greedy"] = leader | (leader ^ other) << 32 if ties == 1 else TIED

    def best(self, state: int) -> float:
        return self.ranks[state]["top"]

    def favourite(self, state: int) -> int:
        """The greedy action or TIED. If just two tie, the upper 32 bits flip one to the other."""
        return self.ranks[state]["greedy"]

    def visit(self, state: int, action: int, weight: float) -> float:
        """Count a visit, and return the count before it."""
        before = self.dot(self.visits, state, action)
        self.spread(self.visits, state, action, weight)
        return before

    def largest_norm(self) -> float:
        return 1.0

    def settle(self, target: Any, state: int, action: int) -> None:
        """Bring the frozen copy of a pair up to date. A table does so a state at a time."""
        width = self.available.shape[1]
        if target.sync(self, state, width):
            top = -np.inf
            for other in range(width):
                if self.available[state, other]:
                    top = max(top, self.dot(target.frozen, state, other))
            target.groups[state]["top"] = top

    def frozen_best(self, target: Any, state: int) -> float:
        self.settle(target, state, 0)
        return target.groups[state]["top"]


def new_table(initial: Floats, available: Bools, ranked: bool = True) -> Table:
    """A table that starts from (S, A) values."""
    ranks = apart(np.zeros(len(available) if ranked else 0, RANK))
    table = Table(
        apart(initial.astype(np.float64).ravel()), apart(np.zeros(available.size)), available, ranks
    )
    _rank_all(table)
    return table


@kernel
def _rank_all(table: Table) -> None:
    for state in range(len(table.ranks)):
        table.admit(state)
