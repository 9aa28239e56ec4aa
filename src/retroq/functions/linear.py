"""Action values that are linear in sparse features: Q(s, a) = φ(s, a)·w."""

from typing import Any, NamedTuple

import numpy as np

from retroq.arrays import Bools, Floats, Ints, offsets_of, spans
from retroq.compiled import kernel, part, unsigned
from retroq.functions.table import TIED

MAX_ENTRIES = 500_000_000


@part
class FeatureRows(NamedTuple):
    """The non-zero features of every state, or of every pair.

    Features of a state alone are `shared`: each action has its own weight for each of them, and
    `indices` point at action 0's.
    """

    starts: Ints
    stops: Ints
    indices: Ints  # uint32
    values: Floats
    shared: int
    norm: Floats
    """(1,): the largest ‖φ‖² so far."""

    def extent(self, state: int, action: int, n_actions: int) -> tuple[int, int, int]:
        """Where a pair's features lie, and what to add to their indices."""
        row = state if self.shared else state * n_actions + action
        return unsigned(self.starts[row]), unsigned(self.stops[row]), action * self.shared


def empty_rows(count: int, width: int, shared: bool) -> FeatureRows:
    """Room for `count` rows of up to `width` features, which takes memory only once it is used."""
    if count * width > MAX_ENTRIES:
        raise ValueError(
            f"{count:,} rows of {width:,} features are more than the limit of {MAX_ENTRIES:,} "
            "numbers: use fewer features or a smaller capacity"
        )
    starts = np.arange(count, dtype=np.int64) * width
    indices, values = np.zeros(count * width, np.uint32), np.zeros(count * width)
    return FeatureRows(starts, starts.copy(), indices, values, int(shared), np.zeros(1))


@part
class Linear(NamedTuple):
    """The same methods as `Table`. Each costs by a row's non-zeros, whatever d is."""

    weights: Floats
    visits: Floats
    """For each weight, the sum of its squared feature: the visit count, for one-hot features."""
    available: Bools
    rows: FeatureRows

    def value(self, state: int, action: int) -> float:
        return self.dot(self.weights, state, action)

    def allows(self, state: int, action: int) -> bool:
        return self.available[state, action]

    def n_actions(self) -> int:
        return self.available.shape[1]

    def dot(self, weights: Floats, state: int, action: int) -> float:
        start, stop, shift = self.rows.extent(state, action, self.available.shape[1])
        total = 0.0
        for at in range(start, stop):
            total += self.rows.values[at] * weights[unsigned(self.rows.indices[at] + shift)]
        return total

    def spread(self, weights: Floats, state: int, action: int, amount: float) -> None:
        start, stop, shift = self.rows.extent(state, action, self.available.shape[1])
        for at in range(start, stop):
            weights[unsigned(self.rows.indices[at] + shift)] += amount * self.rows.values[at]

    def change(self, state: int, action: int, amount: float) -> None:
        self.spread(self.weights, state, action, amount)

    def admit(self, state: int) -> None:
        pass

    def best(self, state: int) -> float:
        top = -np.inf
        for action in range(self.available.shape[1]):
            if self.available[state, action]:
                top = max(top, self.dot(self.weights, state, action))
        return top

    def favourite(self, state: int) -> int:
        return TIED  # Nothing is remembered, so the caller compares the actions.

    def visit(self, state: int, action: int, weight: float) -> float:
        """Count a visit, and return the count of the least visited feature before it."""
        start, stop, shift = self.rows.extent(state, action, self.available.shape[1])
        least, unit = np.inf, weight / self.largest_norm()
        for at in range(start, stop):
            index = unsigned(self.rows.indices[at] + shift)
            least = min(least, self.visits[index])
            self.visits[index] += unit * self.rows.values[at] ** 2
        return least

    def largest_norm(self) -> float:
        return self.rows.norm[0] if self.rows.norm[0] > 0 else 1.0

    def settle(self, target: Any, state: int, action: int) -> None:
        start, stop, shift = self.rows.extent(state, action, self.available.shape[1])
        for at in range(start, stop):
            target.sync(self, self.rows.indices[at] + shift, 1)

    def frozen_best(self, target: Any, state: int) -> float:
        top = -np.inf
        for action in range(self.available.shape[1]):
            if self.available[state, action]:
                self.settle(target, state, action)
                top = max(top, self.dot(target.frozen, state, action))
        return top


@kernel
def tabulate(q: Linear, table: Floats) -> None:
    """Fill `table` with the values of the first states."""
    for state in range(table.shape[0]):
        for action in range(table.shape[1]):
            table[state, action] = q.dot(q.weights, state, action)


def as_matrix(rows: FeatureRows, pairs: Ints, n_actions: int, n_weights: int) -> Any:
    """The features of these pairs, as the rows of a SciPy sparse matrix."""
    from scipy.sparse import csr_array

    chosen, actions = np.divmod(pairs, n_actions if rows.shared else 1)
    bounds = np.column_stack((rows.starts[chosen], rows.stops[chosen]))
    at, lengths = spans(bounds.ravel(), 2 * np.arange(len(pairs))), bounds[:, 1] - bounds[:, 0]
    columns = rows.indices[at] + np.repeat(actions, lengths)
    return csr_array((rows.values[at], columns, offsets_of(lengths)), (len(pairs), n_weights))
