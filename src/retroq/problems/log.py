"""A log of transitions."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from retroq.arrays import Bools, Floats, Ints, sort_stably
from retroq.problems.columns import Column, Naming
from retroq.problems.counts import Counts, centred
from retroq.problems.labels import Labels, amount
from retroq.problems.spaces import Space


@dataclass(frozen=True, eq=False, repr=False)
class LogData:
    """Transitions as indices into `states` and `actions`, each episode's rows together."""

    state: Ints  # int32
    action: Ints  # int32
    reward: Floats
    next_state: Ints  # int32
    terminated: Bools
    last: Bools
    """Whether the row is its episode's last, be it terminated or cut off."""
    states: Labels
    actions: Labels
    gamma: float
    observations: Floats | None = None
    """(S, k): the numbers behind each state, where its labels are numbers and none is missing."""
    name: str = "log"
    notes: tuple[str, ...] = ()
    """What the reader assumed or left out, as sentences for the user."""
    has_episodes: bool = True
    """If not, the rows are loose transitions, and `first` does not show where the task starts."""
    space: Space | None = None
    """That of the env's own observations, where the source says so. A label is their flat form."""
    path: str | None = None
    """The file that it was read from, which no output may replace."""
    columns: tuple[Column, ...] = ()
    """The parts of each state, under the user's names."""
    propensity: Floats | None = None
    """Each row's logged chance of the action that was taken."""
    time: Floats | None = None
    """When each row happened, on a calendar that all episodes share."""
    naming: Naming = field(default_factory=Naming)
    is_one_step: bool = False
    """Whether it was read at γ = 0 without settling what follows each row, as any other γ needs."""

    def __repr__(self) -> str:
        counts = len(self), int(self.last.sum()), self.n_states, self.n_actions
        sizes = ", ".join(map(amount, counts, ("row", "episode", "state", "action")))
        return f"Log({self.name!r}, {sizes}, gamma={self.gamma})"

    def __len__(self) -> int:
        return len(self.state)

    @property
    def n_states(self) -> int:
        return len(self.states)

    @property
    def n_actions(self) -> int:
        return len(self.actions)

    @property
    def first(self) -> Bools:
        """Whether the row is its episode's first."""
        return np.concatenate(([True], self.last[:-1]))

    @property
    def starts(self) -> Bools:
        """The rows over whose states a value is averaged: episodes' first, or else all."""
        return (
            self.first if self.has_episodes and not self.is_one_step else np.ones(len(self), bool)
        )

    def pairs(self) -> Ints:
        """Each row's state and action as one index, in a new array."""
        pairs = self.state.astype(np.int64)
        pairs *= self.n_actions
        pairs += self.action
        return pairs

    def columns_of(self, states: Ints | slice) -> list[Column]:
        return [column.take(states) for column in self.columns]

    def counts(self, rows: Bools | None = None) -> Counts:
        """The counts of all rows, or of those chosen. A log rules no action out.

        The whole and the last two parts are kept, since cross-fitting asks for each several times.
        """
        if rows is None:
            return self._all_counts
        key, recent = np.packbits(rows).tobytes(), vars(self).get("_recent", {})
        if key not in recent:
            recent = vars(self)["_recent"] = dict([*recent.items()][-1:]) | {key: self._count(rows)}
        return recent[key]

    @cached_property
    def _all_counts(self) -> Counts:
        return self._count(None)

    def _count(self, rows: Bools | None) -> Counts:
        order, keys = self._by_outcome
        n_states, starts = self.n_states, self.first
        if rows is not None:
            chosen = rows[order]
            order, keys, starts = order[chosen], keys[chosen], starts & rows
        edges = np.flatnonzero(np.concatenate(([True], keys[1:] != keys[:-1]))[: len(keys)])
        counts, keys = np.diff(edges, append=len(keys)), keys[edges]
        successor = (keys % (n_states + 1)).astype(np.int32)
        terminated = successor == n_states
        successor[terminated] = 0
        reward = self.reward.take(order)
        first = reward[edges]
        reward -= np.repeat(first, counts)
        sums = np.add.reduceat(reward, edges)
        squares = np.add.reduceat(np.square(reward, out=reward), edges)
        means, squares = centred(counts, first, sums, squares)
        start = None
        if not self.has_episodes:
            start = np.bincount(self.state, minlength=n_states) / len(self)
        return Counts(
            offsets=np.searchsorted(
                keys, np.arange(n_states * self.n_actions + 1) * (n_states + 1)
            ),
            successors=successor,
            terminated=terminated,
            times=counts,
            reward_means=means,
            centred_squares=squares,
            available=np.ones((n_states, self.n_actions), dtype=bool),
            start=start,
            start_counts=np.bincount(self.state[starts], minlength=n_states),
            has_episodes=self.has_episodes,
        )

    @cached_property
    def _by_outcome(self) -> tuple[Ints, Ints]:
        """The rows in the order of their outcomes, and each one's outcome, for all counts."""
        keys = self.pairs()
        keys *= self.n_states + 1
        keys += np.where(self.terminated, self.n_states, self.next_state)
        return sort_stably(keys)
