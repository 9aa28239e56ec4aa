"""Samples from a finite problem, compressed to counts."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from retroq.arrays import Bools, Floats, Ints, sums_over


@dataclass(frozen=True, eq=False)
class Counts:
    """How often each outcome of each state-action pair was seen.

    The outcomes of pair `s * n_actions + a` lie at `offsets[pair]:offsets[pair + 1]`, each with a
    count of at least 1. A successor may be listed more than once in a pair, with other rewards.
    The successor of a terminated outcome is a valid index that means nothing.
    """

    offsets: Ints  # int64
    successors: Ints  # int32
    terminated: Bools
    times: Ints  # int64
    reward_sums: Floats
    reward_squares: Floats
    available: Bools
    """(S, A): the actions that may be taken, tried or not. A state with none is worth 0."""
    start: Floats | None
    """(S,): the start distribution, if the problem declares it."""
    start_counts: Ints
    """(S,): how many episodes began in each state."""
    extremes: tuple[float, ...] = ()
    """The lowest and the highest single reward, where the sums could hide them."""

    @property
    def n_states(self) -> int:
        return int(self.available.shape[0])

    @property
    def n_actions(self) -> int:
        return int(self.available.shape[1])

    @cached_property
    def pairs(self) -> Ints:
        """The pair of each outcome."""
        return np.repeat(np.arange(self.available.size), np.diff(self.offsets))

    @cached_property
    def visits(self) -> Ints:
        """(S, A): the number of samples of each pair."""
        return self.per_pair(self.times).astype(np.int64)

    @property
    def mean_rewards(self) -> Floats:
        """(S, A), with 0 for a pair that was never tried."""
        return self.per_pair(self.reward_sums) / np.maximum(self.visits, 1)

    def per_pair(self, values: Floats | Ints) -> Floats:
        """(S, A): the sum over each pair's outcomes of one value per outcome."""
        return sums_over(self.offsets, values).reshape(self.available.shape)
