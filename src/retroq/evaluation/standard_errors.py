"""How uncertain each pair's value is, given the values of the states that it leads to."""

import numpy as np

from retroq.arrays import Floats, Ints
from retroq.problems.counts import Counts


def varying_share(counts: Counts) -> float:
    """The chance that a pair's outcome is random, by Laplace's rule from the repeated pairs."""
    random, repeated = int(counts.varied.sum()), int(np.count_nonzero(counts.visits > 1))
    # If none has varied, the problem may well be deterministic: even 1 pair in 20 would show.
    return (random + 1 if random else 0.95**repeated) / (repeated + 2)


class StandardErrors:
    """The mean and standard error, for each pair, of the target r + γ·V(s′).

    A few equal outcomes do not prove that there are no others. So each pair's spread includes one
    imagined sample from the outcomes of all actions in its state, weighted by how many pairs have
    shown any randomness. A state with few repeats also borrows the spread of the whole data. In
    a deterministic problem both vanish.
    """

    def __init__(self, counts: Counts, values: Floats, gamma: float) -> None:
        self.counts = counts
        times, visits = counts.times, np.maximum(counts.visits, 1)
        self.noise = counts.centred_squares / times
        """The variance of the reward within each outcome."""
        self.targets = counts.reward_means + values[counts.successors] * ~counts.terminated * gamma
        self.mean = counts.per_pair(times * self.targets) / visits
        squares, weight = counts.squares_about(self.mean, self.targets), varying_share(counts)
        repeats = (visits - 1).sum(axis=1, keepdims=True)
        typical = squares.sum() / max(repeats.sum(), 1) / (1 + repeats)
        self.error = np.sqrt(squares + weight * self._distances(squares) + typical) / visits

    def _distances(self, squares: Floats) -> Floats:
        """The mean squared distance from each pair's mean to the targets of its whole state."""
        visits = self.counts.visits
        total = np.maximum(visits.sum(axis=1, keepdims=True), 1)
        apart = (self.mean - (visits * self.mean).sum(axis=1, keepdims=True) / total) ** 2
        return apart + (squares + visits * apart).sum(axis=1, keepdims=True) / total

    def penalties(self) -> tuple[Floats, Ints, Floats]:
        """Each pair's share to move to its state's worst outcome, that outcome and its reward."""
        counts, visits = self.counts, np.maximum(self.counts.visits, 1)
        outcome = self._worst_outcomes()
        # A state's N samples would do for N/n actions like this one, and luck grows with the field.
        field = np.maximum(counts.visits.sum(axis=1, keepdims=True), 1) / visits
        penalty = np.sqrt(np.log(field)) * self.error * (counts.visits > 0)
        # The fewer the samples, the likelier that something worse has not been seen yet.
        beyond = np.sqrt(self.noise[outcome]) + (penalty / visits).max(axis=1)
        room = self.mean - (self.targets[outcome] - beyond)[:, None]
        ratio = np.divide(penalty, room, out=np.zeros_like(room), where=room > 0)
        # Past a half the share bends away from 1, so uncertain actions still keep their order.
        share = np.where(ratio <= 0.5, ratio, 1 - 0.25 / np.maximum(ratio, 0.5))
        reward = counts.reward_means[outcome] - beyond
        return np.where(share > 1e-9, share, 0), outcome, reward

    def _worst_outcomes(self) -> Ints:
        """For each state, the index of its worst outcome; any index if it has none."""
        bounds = self.counts.offsets[:: self.counts.n_actions]
        sizes = np.diff(bounds)
        begins, scores = bounds[:-1][sizes > 0], self.targets - np.sqrt(self.noise)
        lowest = np.repeat(np.minimum.reduceat(scores, begins), sizes[sizes > 0])
        hits, worst = np.flatnonzero(scores == lowest), np.zeros(len(sizes), np.int64)
        worst[sizes > 0] = hits[np.searchsorted(hits, begins)]
        return worst
