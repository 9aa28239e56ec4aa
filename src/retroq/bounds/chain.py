"""The features that a behaviour policy meets in the long run."""

import itertools
import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from retroq.arrays import Floats, Ints, sums_over
from retroq.bounds import markov
from retroq.bounds.contraction import bias_decay
from retroq.bounds.matrices import features_of, moves_of, policy_of
from retroq.checks import count, number
from retroq.exact.evaluate import reachable
from retroq.problems.mdp import MDP

MOST_STATES = 2000
MOST_NUMBERS = 3 * 10**7
MOST_WORK = 2 * 10**10
_OVERHEAD = 300_000  # What a step of the recursion costs in Python, counted in operations.


class Chain:
    """The Markov chain of pairs that `policy` follows in a model, with the features of each.

    `features` is "table" or (S, A, d), and `policy` is (S,) actions or (S, A) probabilities. They
    are the model's own features and the uniform policy by default. A new episode begins when one
    ends, and otherwise with chance `restart` after each step; time limits are left out.

    Only the `pairs` that some policy could reach count, and only the directions of the weights
    that change their values. So neither an unreachable state nor a redundant feature makes κ
    infinite, but a pair that this policy neglects does.
    """

    def __init__(
        self, mdp: MDP, features: Any = None, policy: Any = None, restart: float = 0.0
    ) -> None:
        if not isinstance(mdp, MDP):
            raise ValueError(f"the bounds on replay need an MDP, not a {type(mdp).__name__}")
        if mdp.n_states > MOST_STATES:
            raise ValueError(
                f"the long run of a behaviour is found for up to {MOST_STATES:,} states, and "
                f"{mdp.name} has {mdp.n_states:,}"
            )
        start, restart = mdp.start * mdp.available.any(axis=1), number("restart", restart, 0, 1)
        if not start.any():
            raise ValueError("no action is available in any start state")
        self.mdp, self._start = mdp, start / start.sum()
        moves, owners = moves_of(mdp), np.arange(mdp.available.size) // mdp.n_actions
        self.pairs = np.flatnonzero(reachable(mdp)[owners] & mdp.available.ravel())
        """Those that count, each as s*A + a."""
        ends = sums_over(mdp.offsets, mdp.probabilities * mdp.terminated)[self.pairs]
        self._moves, self._ends = (1 - restart) * moves[self.pairs], restart + (1 - restart) * ends
        self._chooses = _choosing(policy_of(mdp, policy))[:, self.pairs]
        self._matrix = (self._chooses @ self._moves).toarray()
        self._matrix += np.outer(self._chooses @ self._ends, self._start)
        self._shares = markov.stationary(self._matrix, self._start)
        self.shares: Floats = self._shares @ self._chooses
        """μ: the share of time spent on each of `pairs`."""
        rows = features_of(mdp, features)
        self.features = None if rows is None else rows[self.pairs]
        """The features of `pairs`, or None for a table."""
        if self.features is not None and not self.features.any():
            raise ValueError("the features are all 0")

    @cached_property
    def span(self) -> Floats:
        """(d, r): an orthonormal basis of the features."""
        assert self.features is not None
        _, sizes, directions = np.linalg.svd(self.features, full_matrices=False)
        return directions[sizes > 1e-10 * sizes[0]].T

    @cached_property
    def scale(self) -> float:
        """The largest ‖φ‖², if it is above 1. The bounds apply to η and κ multiplied by it."""
        return 1.0 if self.features is None else max(1.0, (self.features**2).sum(axis=1).max())

    @cached_property
    def kappa(self) -> float:
        """The least κ with E[φφᵀ] ⪰ I/κ. For a table, 1 over the rarest pair's share."""
        if self.features is None:
            least = float(self.shares.min())
        else:
            weighted = np.sqrt(self.shares)[:, None] * (self.features @ self.span)
            sizes = np.linalg.svd(weighted, compute_uv=False)
            least = float(sizes[-1]) ** 2 if sizes[-1] > 1e-13 * sizes[0] else 0.0
        return 1 / least if least else math.inf

    def mixing_time(self, distance: float = 0.05) -> int:
        """The `gap` after which a window is independent of the last, but for this chance."""
        distance = number("distance", distance, 1e-9, 1)
        return markov.mixing_time(self._matrix, self._shares, distance)

    def bound(self, step_size: float, window: int, windows: int = 1) -> float:
        """`bias_decay` for this chain. One window's is at least `contraction`."""
        eta = self._checked(step_size) * self.scale
        return bias_decay(eta, window, max(1.0, self.kappa * self.scale), windows)

    def expected_square(self, step_size: float, window: int) -> Floats:
        """E[Γ_LᵀΓ_L] over a stationary window, exactly. For a table, its diagonal over `pairs`."""
        loss = self._loss(step_size, window)
        return 1 - loss if loss.ndim == 1 else np.eye(len(loss)) - loss

    def contraction(self, step_size: float, window: int) -> float:
        """The share of E‖bias‖² that one window leaves, exactly, in the slowest direction."""
        return 1 - self._least(self._loss(step_size, window))

    def progress(self, step_size: float, rarest: int | None = None) -> Iterator[float]:
        """1 − `contraction` for the windows 1, 2, …, accurate even where it is tiny.

        For a table, `rarest` follows only so many pairs. That is an estimate, and may be too high.
        """
        return map(self._least, self._losses(step_size, rarest))

    @property
    def longest_exact(self) -> int:
        """The longest window whose exact contraction is within the limits on time and memory."""
        width = len(self.pairs) if self.features is None else self.features.shape[1] ** 2
        held = self.mdp.n_states if self.features is None else len(self.pairs)
        if held * width > MOST_NUMBERS:
            return 0
        return int(MOST_WORK // ((self._moves.nnz + 10 * held) * width + _OVERHEAD))

    def _checked(self, step_size: float) -> float:
        return number("step_size", step_size, 0, 2 / self.scale, strict=True)

    def _least(self, loss: Floats) -> float:
        least = (
            loss.min() if loss.ndim == 1 else np.linalg.eigvalsh(self.span.T @ loss @ self.span)[0]
        )
        return min(max(float(least), 0.0), 1.0)

    def _loss(self, step_size: float, window: int) -> Floats:
        if count("window", window) > self.longest_exact:
            raise ValueError(
                f"for this problem the exact contraction is limited to windows of up to "
                f"{self.longest_exact:,}: use the bound"
            )
        return next(itertools.islice(self._losses(step_size), int(window) - 1, None))

    def _losses(self, step_size: float, rarest: int | None = None) -> Iterator[Floats]:
        """I − E[Γ_LᵀΓ_L] for L = 1, 2, … Following the difference keeps its small entries exact."""
        eta = self._checked(step_size)
        if self.features is not None:
            return self._linear_losses(eta)
        return self._table_losses(eta, np.sort(np.argsort(self.shares)[:rarest]))

    def _table_losses(self, eta: float, followed: Ints) -> Iterator[Floats]:
        """Each visit takes η(2−η) of what is left of a pair's own entry, and no other.

        `lost[s, p]` is what pair p has lost, over the paths that have now arrived in state s.
        """
        taken, chosen = eta * (2 - eta), self._chooses[:, followed].tocoo()
        state, pair = chosen.row, chosen.col
        onward, ending = (self._chooses @ self._moves).T.tocsr(), self._chooses @ self._ends
        moves, starts = self._moves[followed].tocoo(), np.flatnonzero(self._start)
        lost, fresh = np.zeros((len(self._shares), len(followed))), np.zeros(len(followed))
        while True:
            fresh[pair] = taken * chosen.data * (self._shares[state] - lost[state, pair])
            restarting = ending @ lost + self._ends[followed] * fresh
            lost = onward @ lost
            lost[moves.col, moves.row] += moves.data * fresh[moves.row]
            lost[starts] += np.outer(self._start[starts], restarting)
            yield lost.sum(axis=0)

    def _linear_losses(self, eta: float) -> Iterator[Floats]:
        """M_j ← A_j·(Σ_i T_ij·M_i)·A_j with A = I − ηφφᵀ, written for `lost` = μ_j·I − M_j."""
        phi = self.features
        assert phi is not None
        lost = np.zeros((*phi.shape, phi.shape[1]))
        while True:
            left = self.shares[:, None] * phi - np.einsum("pij,pj->pi", lost, phi)
            half = eta * left - eta**2 / 2 * (left * phi).sum(axis=1, keepdims=True) * phi
            change = half[:, :, None] * phi[:, None, :]
            lost += change + change.transpose(0, 2, 1)
            yield lost.sum(axis=0)
            flat = lost.reshape(len(phi), -1)
            arrived = self._moves.T @ flat + np.outer(self._start, self._ends @ flat)
            lost = (self._chooses.T @ arrived).reshape(lost.shape)


def _choosing(policy: Floats) -> sparse.csr_array:
    """(S, S*A): the chance of each pair in each state."""
    state, action = np.nonzero(policy)
    pair = state * policy.shape[1] + action
    return sparse.csr_array((policy[state, action], (state, pair)), (len(policy), policy.size))


def kappa(mdp: MDP, features: Any = None, policy: Any = None, restart: float = 0.0) -> float:
    """κ of Assumption 2: how many steps it takes to see the weakest direction of the features."""
    return Chain(mdp, features, policy, restart).kappa
