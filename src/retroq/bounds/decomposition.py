"""Lemma 4 of Jiang, Li and Xue on real data: the error of reverse replay is bias plus variance."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from retroq.arrays import Floats, Ints, numbers
from retroq.bounds.matrices import features_of, moves_of
from retroq.checks import count, number
from retroq.problems.log import LogData
from retroq.problems.mdp import MDP
from retroq.problems.policies import best_values


@dataclass(frozen=True)
class Decomposition:
    """The weights after the last window, as three terms. A table's weights are Q, flattened."""

    solution: Floats
    """w*: the weights that fit the backup of the last period's frozen target."""
    bias: Floats
    """What is left of the distance from w* at which that period began."""
    variance: Floats
    """What the targets' deviations from φ·w* have added since."""
    bias_norms: Floats
    """‖bias‖ after each window of the whole run."""
    variance_norms: Floats

    @property
    def weights(self) -> Floats:
        return self.solution + self.bias + self.variance


def decompose(
    mdp: MDP,
    log: LogData,
    *,
    step_size: float,
    window: int,
    gap: int = 0,
    period: int | None = None,
    features: Any = None,
    initial: Any = None,
) -> Decomposition:
    """Split the error of a run of "rer" that had `reuse=False`, `record=True` and these settings.

    Such a run replays each `window` rows of its log once, and then skips `gap`. `period` is a
    whole number of windows, counted in updates; without it the target stays at `initial`.
    """
    eta, window = number("step_size", step_size, 0, strict=True), count("window", window)
    stride = window + count("gap", gap, 0)
    if period is not None and count("period", period) % window:
        raise ValueError(f"period must be a multiple of the window, {window}, not {period}")
    if len(log) < window:
        raise ValueError(f"the log has {len(log)} rows, which is less than one window")
    phi, (pair, after) = features_of(mdp, features), _indices(mdp, log)
    weights, backup = _initial(mdp, phi, initial), _fitted_backup(mdp, phi)
    firsts = range(0, len(log) - window + 1, stride)
    norms, per_period = np.zeros((2, len(firsts))), int(period or window * len(firsts)) // window
    for done, first in enumerate(firsts):
        if done % per_period == 0:
            values = best_values(_q(phi, weights), mdp.available)
            solution = backup(values, weights)
            fitted, terms = _q(phi, solution), np.stack((weights - solution, 0 * weights))
        for row in reversed(range(first, first + window)):
            onward = 0 if log.terminated[row] else mdp.gamma * values[after[row]]
            _update(terms, phi, pair[row], eta, log.reward[row] + onward - fitted[pair[row]])
        weights, norms[:, done] = solution + terms.sum(axis=0), np.linalg.norm(terms, axis=1)
    return Decomposition(solution, terms[0], terms[1], norms[0], norms[1])


def _update(terms: Floats, phi: Floats | None, pair: int, eta: float, deviation: float) -> None:
    """Both terms are multiplied by I − ηφφᵀ, and the variance gains ηεφ."""
    if phi is None:
        terms[:, pair] += eta * ((0, deviation) - terms[:, pair])
    else:
        terms += np.outer(eta * ((0, deviation) - terms @ phi[pair]), phi[pair])


def _q(phi: Floats | None, weights: Floats) -> Floats:
    return weights if phi is None else phi @ weights


def _fitted_backup(mdp: MDP, phi: Floats | None) -> Callable[[Floats, Floats], Floats]:
    """Least squares, which leaves alone the directions of the weights that change no value."""
    moves, available = moves_of(mdp), mdp.available.ravel()
    inverse: Any = None if phi is None else np.linalg.pinv(phi * available[:, None])

    def backup(values: Floats, weights: Floats) -> Floats:
        miss = mdp.expected_rewards.ravel() + mdp.gamma * (moves @ values) - _q(phi, weights)
        return np.add(weights, _q(inverse, miss * available))

    return backup


def _indices(mdp: MDP, log: LogData) -> tuple[Ints, Ints]:
    """Each row's pair and next state in the model, whose labels may be in another order."""
    states = np.array([mdp.states.index(label) for label in log.states])
    actions = np.array([mdp.actions.index(label) for label in log.actions])
    return states[log.state] * mdp.n_actions + actions[log.action], states[log.next_state]


def _initial(mdp: MDP, phi: Floats | None, initial: Any) -> Floats:
    size = mdp.available.size if phi is None else phi.shape[1]
    if initial is None:
        is_own = phi is not None and np.shares_memory(phi, getattr(mdp, "features", ()))
        initial = getattr(mdp, "initial_weights", 0.0) if is_own else 0.0
    weights = numbers("initial", initial).ravel()
    if weights.size not in (1, size):
        raise ValueError(f"initial must be one number or {size}, not {weights.size}")
    return np.full(size, np.where(np.isneginf(weights), 0.0, weights))
