"""A policy's value by importance-weighted least-squares temporal differences (LSTD).

The estimate is doubly robust: it is consistent if the features hold either the policy's values or
the ratio of its visits to the log's. With one decision a row it is the augmented inverse-propensity
estimator. Each episode has an influence on it, and differences of influences pair two estimates.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from retroq.arrays import Array, Floats, Ints
from retroq.evaluation.fitted_log import FOLDS, FittedLog
from retroq.evaluation.influences import Value
from retroq.functions.regression import chunks

_FEWEST_ROWS = 25
_MOST_UNSUPPORTED = 0.03
_IMBALANCED = 1.5
_SHOWN_ACTIONS, _GROUPS, _ROUNDING = 4, 8, 1e-12
_SMALL = 50_000
"""Below so many rows, residuals are corrected for their leverage."""


def chances_in(table: Array, states: Ints, n_actions: int) -> Floats:
    """(states, actions), of a table of action indices or of probabilities."""
    return table[states] if table.ndim == 2 else 1.0 * (table[states, None] == np.arange(n_actions))


def evaluate(data: FittedLog, tables: Sequence[Array] | None, is_strict: bool = False) -> Value:
    """Of the policy that follows one table in each fold, or of the logged behaviour.

    With `is_strict`, a policy that drifts past the logged states gets no second try.
    """
    log = data.log
    now, after, ratios, lacking = _following(data, tables or [data.chances] * FOLDS)
    reason = _without_overlap(ratios, lacking) if tables else None
    if reason := reason or (_ENDLESS if log.gamma == 1 and not log.terminated.any() else None):
        return Value(math.nan, np.zeros(len(data.fold_of_unit)), reason=reason)
    equations = _Equations(data, now, after, ratios if tables else np.ones(len(log)))
    # Over a long horizon few episodes end, and many features make the equations nearly singular.
    everything, own = np.arange(equations.size), np.r_[0, data.features.shape[1] : equations.size]
    for features in everything, own:
        if not (solution := equations.solve(features)).is_stable:
            continue
        found, imbalance = equations.value(solution, needs_rows=bool(tables))
        if not tables or found.reason or imbalance <= _IMBALANCED:
            return found
        # A column that only grows, such as tenure, takes any policy a little past the log.
        if is_strict or features is own or imbalance > 2 * _IMBALANCED:
            return replace(found, reason=_EXTRAPOLATED)
    return Value(math.nan, np.zeros(len(data.fold_of_unit)), reason=_ENDLESS)


_ENDLESS = "The log does not show how long the policy's episodes last. Try a lower gamma."
_EXTRAPOLATED = (
    "The policy leads to states that the log seldom came to, so its value could only be "
    "extrapolated. Try it in a small experiment."
)


class _Solution(NamedTuple):
    weights: Floats
    dual: Floats
    """The weights of the ratio of the policy's visits to the log's."""
    spread: Floats
    """The inverse Gram matrix, for leverages."""
    bias: float
    is_stable: bool


class _Equations:
    """Σ ρ·φ(s)·(r + γ·φ(s′)·w − φ(s)·w) = 0, summed for each of some groups of episodes."""

    def __init__(self, data: FittedLog, now: Array, after: Array, ratios: Floats) -> None:
        log = self.log = data.log
        self.data, self.now, self.after, self.ratios = data, now, after, ratios
        self.used, self.starts = np.flatnonzero(ratios), np.flatnonzero(log.starts)
        size = self.size = data.features.shape[1] + now.shape[1]
        self.cross, self.paid = np.zeros((_GROUPS, size, size)), np.zeros((_GROUPS, size))
        self.gram, groups = np.zeros((size, size)), data.unit[self.used] % _GROUPS
        for group in range(_GROUPS):
            for rows in _chunks(self.used[groups == group]):
                weighted = (here := self.at(rows)).T * ratios[rows]
                self.cross[group] += weighted @ self.drops(rows, here)
                self.paid[group] += weighted @ log.reward[rows]
                self.gram += weighted @ here if len(log) < _SMALL else 0
        self.first = np.sum([self.at(rows).sum(axis=0) for rows in _chunks(self.starts)], axis=0)
        self.first /= len(self.starts)

    def at(self, rows: Ints, following: bool = False) -> Floats:
        states, own = (self.log.next_state, self.after) if following else (self.log.state, self.now)
        shared = self.data.features[states[rows]]
        return np.concatenate([shared, own[rows]], axis=1, dtype=np.float64)

    def drops(self, rows: Ints, here: Floats) -> Floats:
        discounts = self.log.gamma * ~self.log.terminated[rows, None]
        return here - discounts * self.at(rows, following=True) if discounts.any() else here

    def solve(self, features: Ints) -> _Solution:
        """With some of the features. Leaving each group out gives the bias, as in the jackknife."""
        sample = self.at(np.arange(0, len(self.log), len(self.log) // 20_000 + 1))
        within, kurtoses = _orthonormal(sample[:, features])
        basis = np.eye(self.size)[:, features] @ within
        # A quarter of a row's worth of shrinkage settles directions that few rows show.
        ridge = np.diag(0.25 * kurtoses * np.sum(self.ratios**2) / self.ratios.sum())
        cross, paid = basis.T @ self.cross @ basis + ridge / _GROUPS, self.paid @ basis
        first, inverse = self.first @ basis, np.linalg.pinv(cross.sum(axis=0), 1e-13)
        weights, dual = inverse @ paid.sum(axis=0), first @ inverse
        left = paid - cross @ weights
        linear = left @ dual * _GROUPS / (_GROUPS - 1)
        exact = np.einsum(
            "gi,gi->g", first @ np.linalg.pinv(cross.sum(axis=0) - cross, 1e-13), left
        )
        bias, rounding = (1 - _GROUPS) * float(exact.mean()), _ROUNDING * abs(first @ weights)
        errors = [float(np.linalg.norm(x)) for x in (linear, exact)]
        is_stable = abs(bias) <= errors[0] + rounding and errors[1] <= 1.5 * errors[0] + rounding
        spread = basis @ np.linalg.pinv(basis.T @ self.gram @ basis + ridge, hermitian=True)
        # A second pass undoes the shrinkage wherever the rows do show a direction.
        weights, dual = weights + inverse @ ridge @ weights, dual + dual @ ridge @ inverse
        return _Solution(basis @ weights, basis @ dual, spread @ basis.T, bias, bool(is_stable))

    def value(self, solution: _Solution, needs_rows: bool) -> tuple[Value, float]:
        """With the sum of the visit ratios' sizes over their sum. True ratios are never below 0."""
        log, ratios, weights = self.log, self.ratios, solution.weights
        effects, sums = np.zeros(len(log)), np.zeros(3)
        for rows in _chunks(self.used):
            visits = (here := self.at(rows)) @ solution.dual * ratios[rows]
            effects[rows] = visits * (log.reward[rows] - self.drops(rows, here) @ weights)
            if len(log) < _SMALL:
                leverage = np.einsum("ij,ij->i", here @ solution.spread, here) * ratios[rows]
                effects[rows] /= np.sqrt(1 - leverage.clip(0, 0.75))
            sums += visits.sum(), np.abs(visits).sum(), visits @ visits
        horizon, magnitude, squares = sums.tolist()
        values = np.concatenate([self.at(rows) @ weights for rows in _chunks(self.starts)])
        effects[self.starts] += (values - values.mean()) / len(values)
        influences, value = np.bincount(self.data.unit, effects), float(values.mean())
        longest = 1.2 / (1 - log.gamma) if log.gamma < 1 else len(log) / 10
        reason = None if 0.5 < horizon <= max(longest, 1.2) else _ENDLESS
        if needs_rows and not reason and horizon**2 / squares < _FEWEST_ROWS:
            reason = (
                f"The policy's value rests on the equivalent of under {_FEWEST_ROWS} rows, as the "
                "log seldom took its actions or came to its states. Record more of them."
            )
        slack = abs(solution.bias) + _ROUNDING * abs(value)
        found = Value(value - solution.bias, influences - influences.mean(), horizon, reason, slack)
        return found, magnitude / max(horizon, 0.5)


def _chunks(rows: Ints) -> Iterator[Ints]:
    return (rows[span] for span in chunks(len(rows)))


def _following(data: FittedLog, tables: Sequence[Array]) -> tuple[Array, Array, Floats, float]:
    """The policy's own features of each row's state and next state, and its importance ratios.

    Last comes the share of its actions that the log all but never took in such states.
    """
    log, centre, scale = data.log, float(data.q.mean()), float(data.q.std()) or 1.0
    shown = np.argsort(-np.bincount(log.action))[:_SHOWN_ACTIONS]
    own = np.zeros((2, len(log), 2 + len(shown)), np.float32)
    ratios, lacking, least = np.zeros(len(log)), 0.0, min(3 / len(log), 0.1 / log.n_actions)
    for fold, table in enumerate(tables):
        for rows in _chunks(np.flatnonzero(data.fold == fold)):
            for side, states in (1, log.next_state[rows]), (0, log.state[rows]):
                chances, q = chances_in(table, states, log.n_actions), data.q[states]
                q = (q - centre) / scale
                values = np.einsum("sa,sa->s", chances, q), q.max(axis=1)
                own[side, rows] = np.column_stack([*values, chances[:, shown]])
            ratios[rows] = chances[np.arange(len(rows)), log.action[rows]]
            lacking += len(rows) - float(np.sum(chances * (data.chances[states] >= least)))
    return own[0], own[1], ratios / data.propensities.chances, lacking / len(log)


def _without_overlap(ratios: Floats, lacking: float) -> str | None:
    """Importance ratios average 1, less the share of the policy that the log never tried."""
    short = 1 - ratios.mean()
    if short > max(0.1, 4 * ratios.std() / math.sqrt(len(ratios))):
        lacking = max(lacking, short)
    if lacking > _MOST_UNSUPPORTED:
        return (
            f"In {lacking:.0%} of the logged states the policy takes no action, or one that the "
            "log all but never took in states like them. Try those actions in a small experiment."
        )
    return None


def _orthonormal(x: Floats) -> tuple[Floats, Floats]:
    """Columns that turn features into the constant and uncorrelated ones of unit variance.

    They are turned so that what varies in only a few rows stands apart, with a high kurtosis.
    """
    means = x.mean(axis=0)
    x = x - means
    sizes, directions = np.linalg.eigh(x.T @ x / len(x))
    basis = directions[:, sizes > 1e-7] / np.sqrt(sizes[sizes > 1e-7])
    white = x @ basis
    turn = np.linalg.eigh((white.T * np.sum(white**2, axis=1)) @ white)[1]
    basis, kurtoses = basis @ turn, np.mean(((white @ turn) ** 2) ** 2, axis=0)
    basis[0] -= means @ basis
    return np.column_stack([np.eye(len(means))[0], basis]), np.append(0, kurtoses)
