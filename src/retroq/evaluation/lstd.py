"""A policy's value by importance-weighted least-squares temporal differences (LSTD).

The estimate is doubly robust: it is consistent if the features hold either the policy's values or
the ratio of its visits to the log's. With one decision a row it is the augmented inverse-propensity
estimator. Each episode has an influence on it, and differences of influences pair two estimates.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from retroq.arrays import Array, Floats, Ints
from retroq.evaluation.fitted_log import CHUNK, FOLDS, FittedLog
from retroq.evaluation.influences import Value

_FEWEST_ROWS = 25
_MOST_UNSUPPORTED = 0.03
_SHOWN_ACTIONS = 4
_SMALL = 50_000
"""Below so many rows, residuals are corrected for their leverage."""


def chances_in(table: Array, states: Ints, n_actions: int) -> Floats:
    """(states, actions), of a table of action indices or of probabilities."""
    return table[states] if table.ndim == 2 else 1.0 * (table[states, None] == np.arange(n_actions))


def evaluate(data: FittedLog, tables: Sequence[Array] | None) -> Value:
    """Of the policy that follows one table in each fold, or of the logged behaviour."""
    log = data.log
    now, after, ratios, lacking = _following(data, tables or [data.chances] * FOLDS)
    ratios = ratios if tables else np.ones(len(log))
    if tables and (reason := _without_overlap(ratios, lacking)):
        return Value(math.nan, np.zeros(len(data.fold_of_unit)), reason=reason)
    used, starts = np.flatnonzero(ratios), np.flatnonzero(log.starts)
    # Where an offset cannot change the choice of episodes' length, its digits are kept out.
    offset = float(log.reward.mean()) if log.terminated.all() or log.gamma == 0 else 0.0

    def at(rows: Ints, following: bool = False) -> Floats:
        states, own = (log.next_state, after) if following else (log.state, now)
        return np.concatenate([data.features[states[rows]], own[rows]], axis=1, dtype=np.float64)

    def drops(rows: Ints, here: Floats) -> Floats:
        discounts = log.gamma * ~log.terminated[rows, None]
        return here - discounts * at(rows, following=True) if discounts.any() else here

    basis, kurtoses = _orthonormal(at(np.arange(0, len(log), len(log) // 20_000 + 1)))
    size = len(basis)
    cross, gram, paid = np.zeros((size, size)), np.zeros((size, size)), np.zeros(size)
    for rows in _chunks(used):
        weighted = (here := at(rows)).T * ratios[rows]
        cross += weighted @ drops(rows, here)
        paid += weighted @ (log.reward[rows] - offset)
        gram += weighted @ here if len(log) < _SMALL else 0
    first = basis.T @ sum(at(rows).sum(axis=0) for rows in _chunks(starts)) / len(starts)
    # A quarter of a row's worth of shrinkage settles directions that few rows show.
    ridge = np.diag(0.25 * kurtoses * np.sum(ratios**2) / ratios.sum())
    inverse = np.linalg.pinv(basis.T @ cross @ basis + ridge, 1e-13)
    weights, dual = basis @ inverse @ (basis.T @ paid), basis @ inverse.T @ first
    spread = basis @ np.linalg.pinv(basis.T @ gram @ basis + ridge, hermitian=True) @ basis.T
    effects, horizon, squares = np.zeros(len(log)), 0.0, 0.0
    for rows in _chunks(used):
        visits = (here := at(rows)) @ dual * ratios[rows]
        effects[rows] = visits * (log.reward[rows] - offset - drops(rows, here) @ weights)
        if len(log) < _SMALL:
            leverage = np.einsum("ij,ij->i", here @ spread, here) * ratios[rows]
            effects[rows] /= np.sqrt(1 - leverage.clip(0, 0.75))
        horizon, squares = horizon + float(visits.sum()), squares + float(visits @ visits)
    values = np.concatenate([at(rows) @ weights for rows in _chunks(starts)])
    effects[starts] += (values - values.mean()) / len(starts)
    influences = np.bincount(data.unit, effects)
    longest = 1.2 / (1 - log.gamma) if log.gamma < 1 else len(log) / 10
    reason = None if 0.5 < horizon <= max(longest, 1.2) else _ENDLESS
    if tables and not reason and horizon**2 / squares < _FEWEST_ROWS:
        reason = (
            f"The policy's value rests on the equivalent of under {_FEWEST_ROWS} rows, as the log "
            "seldom took its actions or came to its states. Record more of them."
        )
    return Value(offset + float(values.mean()), influences - influences.mean(), horizon, reason)


_ENDLESS = "The log does not show how long the policy's episodes last. Try a lower gamma."


def _chunks(rows: Ints) -> Iterator[Ints]:
    return (rows[first : first + CHUNK] for first in range(0, len(rows), CHUNK))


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
