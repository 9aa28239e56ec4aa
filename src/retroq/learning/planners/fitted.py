"""Fitted Q-iteration (Ernst, Geurts and Wehenkel, 2005), with least squares as the regression."""

from collections.abc import Callable
from multiprocessing.pool import ThreadPool
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from retroq.arrays import Floats, Ints
from retroq.checks import Diverged
from retroq.functions.learned import Learned
from retroq.functions.linear import Linear, as_matrix
from retroq.learning.configuration import Configuration
from retroq.learning.endings import heading_for_the_end
from retroq.learning.planners.planner import Planner
from retroq.learning.samplers.bridge import ChangingMasks
from retroq.learning.settings import effective_horizon
from retroq.problems.counts import Counts

_TOLERANCE = 1e-9


class Fitted(Planner):
    """Each round fits Q to r + γ·max Q over all the data.

    A table fits exactly, so its rounds are value iteration on the empirical model, and their
    limit is computed directly.
    """

    def __init__(self, c: Configuration, seed: int) -> None:
        super().__init__(c, seed)
        self.representation = c.representation
        if not self.representation.is_table:
            self.q = self.representation.build(self.sampler.available, None, ranked=False)

    def conclude(self, counts: Counts, changing: ChangingMasks | None = None) -> Learned:
        if self.representation.is_table:
            return super().conclude(counts, changing)
        if changing:
            raise ValueError("fitted features need one action mask for each state: use rer")
        assert isinstance(self.q, Linear)
        approximates = self.representation.conditioning is None
        with ThreadPool(1) as thread:  # SuperLU is deaf to Ctrl-C, so the main thread only waits.
            weights = self._iterate(self.q, counts, approximates, thread.apply)
        learned = self.representation.snapshot(self.q, weights, self.sampler.allowed)()
        return heading_for_the_end(learned, counts) if self.problem.gamma == 1 else learned

    def _iterate(self, q: Linear, counts: Counts, approximates: bool, wait_for: Any) -> Floats:
        gamma, visits = self.problem.gamma, counts.visits.ravel()
        features = as_matrix(q.rows, np.arange(q.available.size), counts.n_actions, len(q.weights))
        tried = np.flatnonzero(visits)
        ridge = (0.03 if approximates else 1e-10) * q.largest_norm()
        fit = wait_for(_least_squares, (features[tried], visits[tried], ridge))
        chances = counts.times * ~counts.terminated / visits[counts.pairs]
        shape = len(visits), counts.n_states
        moves = sparse.csr_array((chances, counts.successors, counts.offsets), shape)[tried]
        rewards = counts.mean_rewards.ravel()[tried]
        horizon = effective_horizon(gamma)
        # Features extrapolate, and the maximum feeds on it. No true value is beyond these.
        reach = horizon if gamma < 1 else len(tried)
        low, high = min(rewards.min(), 0) * reach, max(rewards.max(), 0) * reach
        barred, weights, last = np.where(q.available, 0, -np.inf), q.weights, np.inf
        for _ in range(round((5 if approximates else 30) * horizon)):
            values = ((features @ weights).reshape(barred.shape) + barred).max(axis=1)
            targets = rewards + gamma * (moves @ np.clip(values, low, high))
            weights = fit(targets)
            if np.abs(targets - last).max() <= _TOLERANCE * (high - low) / horizon:
                break
            last = targets
        if not np.abs(features @ weights).max() <= Diverged.FACTOR * (high - low) + 1e-300:
            raise Diverged("fitted Q-iteration diverged: use other features, or a smaller gamma")
        return weights


def _least_squares(
    features: sparse.csr_array, counts: Ints, ridge: float
) -> Callable[[Floats], Floats]:
    """Factors the normal equations once, for the features that occur."""
    size, used = features.shape[1], np.unique(features.indices)
    features = features[:, used]
    weighted = (features.T * counts).tocsr()
    gram = weighted @ features + ridge * sparse.eye_array(len(used))
    factors = splu(gram.tocsc(), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})

    def fit(targets: Floats) -> Floats:
        weights = np.zeros(size)
        weights[used] = factors.solve(weighted @ targets)
        return weights

    return fit
