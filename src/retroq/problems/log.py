"""A log of transitions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from retroq.arrays import Bools, Floats, Ints, sort_stably
from retroq.problems.counts import Counts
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
    """(S, k): the numbers behind each state, where the state columns are numeric."""
    name: str = "log"
    notes: tuple[str, ...] = ()
    """What the reader assumed or left out, as sentences for the user."""
    has_episodes: bool = True
    """If not, the rows are loose transitions, and `first` does not show where the task starts."""
    space: Space | None = None
    """That of the env's own observations, where the source says so. A label is their flat form."""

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

    def counts(self, rows: Bools | None = None) -> Counts:
        """The counts of all rows, or of those chosen. A log rules no action out."""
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
        return Counts(
            offsets=np.searchsorted(
                keys, np.arange(n_states * self.n_actions + 1) * (n_states + 1)
            ),
            successors=successor,
            terminated=terminated,
            times=counts,
            reward_sums=np.add.reduceat(reward, edges),
            reward_squares=np.add.reduceat(np.square(reward, out=reward), edges),
            available=np.ones((n_states, self.n_actions), dtype=bool),
            start=None,
            start_counts=np.bincount(self.state[starts], minlength=n_states),
        )

    @cached_property
    def _by_outcome(self) -> tuple[Ints, Ints]:
        """The rows in the order of their outcomes, and each one's outcome. Tallies share this."""
        keys = self.state.astype(np.int64)
        keys *= self.n_actions
        keys += self.action
        keys *= self.n_states + 1
        keys += np.where(self.terminated, self.n_states, self.next_state)
        return sort_stably(keys)
