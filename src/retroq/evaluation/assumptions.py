"""Tests of whether a log's state holds all that its outcomes depend on.

If it does, nothing that was known beforehand predicts a row's Bellman residual: not earlier
actions or outcomes, the step, or the date. Each test is a covariance with errors clustered by
episode, after both sides are cleared of what the state and the action predict.
"""

import math
from collections.abc import Callable

import numpy as np

from retroq.arrays import Bools, Floats, Ints
from retroq.evaluation.folds import some_units
from retroq.evaluation.gain import Check
from retroq.problems.log import LogData

Predictor = Callable[[Ints, Bools, Floats], Floats]
"""From rows, those to learn from, and (variables, rows): predictions, or NaN if there is none."""

_MOST_ROWS = 150_000
_Z = 3.9
"""There are up to 90 tests, so a sound log fails one in under 1% of cases."""
_NEGLIGIBLE, _APPROXIMATION, _PLAIN = 0.012, 0.05, 0.2
"""Effects, in residual standard deviations: too small to matter, as large as a regression's own
errors often make, and too large to be those."""
_LAGS, _DECAY, _ACTIONS = 6, 0.7, 3


def check_state(
    log: LogData,
    v: Floats,
    behaviour: Floats,
    predictor: Predictor,
    weights: Floats | None = None,
    finer: Predictor | None = None,
    expected: Floats | None = None,
) -> list[Check]:
    """`v` is any fair guess at the values of the states, and `behaviour` is (S, A) chances.

    `weights` undo a logged propensity. Without them, it is tested like the rest. If `predictor`
    only approximates, what it misses looks like history, so an alarm must outlast `finer` too.
    `expected` is a fit to each row's reward.
    """
    rows, units = some_units(log, _MOST_ROWS)
    reward, weight = log.reward[rows], 1.0 if weights is None else weights[rows]
    target = reward + log.gamma * v[log.next_state[rows]] * ~log.terminated[rows]
    is_sequential, group = log.gamma > 0 and not log.terminated.all(), units % 3

    def cleared(values: Floats, offset: int, predict: Predictor = predictor) -> Floats:
        """Each side is predicted from other episodes, or fitting would itself relate the two."""
        values, left = values - values.mean(axis=1, keepdims=True), np.zeros_like(values)
        for k in range(3):
            predicted = predict(rows, group == (k + offset) % 3, values)
            np.copyto(left, values - predicted, where=(group == k) & ~np.isnan(predicted))
        return left

    residuals = cleared(np.array([target, reward][: 1 + is_sequential]), 1)
    common = np.argsort(-np.bincount(log.action[rows]), kind="stable")[:_ACTIONS]
    taken = log.action[rows] == common[:, None]
    surprise = reward if expected is None else reward - expected[rows]
    suspects = _history(log, rows, units, taken, v, surprise) if is_sequential else {}
    if log.time is not None:
        suspects["drift"] = _trends(np.unique(log.time[rows], return_inverse=True)[1])
    if log.propensity is not None and weights is None:
        suspects["propensity"] = [np.log(log.propensity[rows])]
    if not suspects:
        return []
    names = np.array([name for name, found in suspects.items() for _ in found])
    covariates = cleared(np.array([x for found in suspects.values() for x in found], float), 2)
    # With one decision a row, a trend that all actions share cancels in their comparison.
    contrasts = [np.ones(len(rows))] * (is_sequential or "propensity" in suspects)
    contrasts += list(taken - behaviour[log.state[rows]][:, common].T)[: log.n_actions - 1]
    noise = float(residuals[0].std()) + 1e-4 * float(target.std())
    least = np.full((len(residuals), len(names)), max(_NEGLIGIBLE, 1.5 / math.sqrt(len(rows))))
    if finer:
        least[0, names == "earlier outcomes"] = _APPROXIMATION
    z, sizes = _covariances(covariates, contrasts, residuals * weight, units, least * noise)
    if finer and z.max() > _Z and sizes.max() < _PLAIN * noise:
        alarms = np.argsort(-z)[: min(np.count_nonzero(z > _Z), 4)]
        covariates[alarms] = cleared(covariates[alarms], 2, finer)
        residuals = cleared(residuals, 1, finer)
        z = np.minimum(
            z, _covariances(covariates, contrasts, residuals * weight, units, least * noise)[0]
        )
    worst = {name: float(z[names == name].max()) for name in suspects}
    return [_verdict(log, name, worst[name]) for name in sorted(worst, key=lambda x: -worst[x])]


def _covariances(
    covariates: Floats, contrasts: list[Floats], residuals: Floats, units: Ints, least: Floats
) -> tuple[Floats, Floats]:
    """For each covariate: its largest z-score among effects above `least`, and its largest effect."""
    starts = np.flatnonzero(np.diff(units, prepend=-1))
    scores, effects = np.zeros((2, len(covariates)))
    for contrast in contrasts:
        x = covariates * contrast
        spreads = np.sqrt(np.mean(x * x, axis=1))
        for residual, bar in zip(residuals, least, strict=True):
            sums = np.add.reduceat(x * residual, starts, axis=1)
            totals = np.abs(sums.sum(axis=1))
            sizes = totals / len(units) / np.where(spreads > 1e-6, spreads, np.inf)
            z = totals / np.sqrt(np.sum(sums * sums, axis=1) + 1e-300)
            scores, effects = np.maximum(scores, z * (sizes > bar)), np.maximum(effects, sizes)
    return scores, effects


def _history(
    log: LogData, rows: Ints, units: Ints, taken: Bools, v: Floats, rewards: Floats
) -> dict[str, list[Floats]]:
    if not log.has_episodes or log.last[rows].all():
        return {}
    firsts = np.flatnonzero(log.first)
    step = rows - firsts[np.searchsorted(firsts, rows, side="right") - 1]
    known = np.minimum(step, np.arange(len(rows)) - np.searchsorted(units, units))

    def lagged(values: Floats, lags: int) -> Floats:
        centred = (values - values.mean()) / (values.std() or 1.0)
        past = range(1, lags + 1)
        return np.sum([_DECAY**k * np.roll(centred, k) * (known >= k) for k in past], axis=0)

    actions = 1.0 * taken[: max(log.n_actions - 1, 1)]
    return {
        "earlier actions": [lagged(x, lags) for x in actions for lags in (1, _LAGS)],
        "earlier outcomes": [
            lagged(v[log.state[rows]], 1),
            lagged(rewards, 1),
            lagged(rewards, _LAGS),
        ],
        "clock": [*_trends(step), step == step.max()],
    }


def _trends(ranks: Ints) -> list[Floats]:
    centred = (ranks - ranks.mean()) / (ranks.std() or 1.0)
    return [centred, centred**2]


def _verdict(log: LogData, name: str, z: float) -> Check:
    words = log.naming
    cause, remedy = {
        "earlier actions": (
            f"the {words.action} in earlier rows",
            f"Add the previous {words.action}, or a recent count of each, to the state",
        ),
        "earlier outcomes": (
            "earlier states and outcomes",
            f"Add what the state leaves out, such as the recent mean of {words.reward}, or the "
            "exact number behind a binned one",
        ),
        "clock": (
            "how long the episode has lasted",
            "Add the step to the state. If episodes only stopped being recorded, do not mark them "
            "as terminated",
        ),
        "drift": (
            f"the date ({words.time})",
            "Add whatever changed over time to the state, or keep only the recent rows",
        ),
        "propensity": (
            "the logged propensity",
            "Add what the logged choices were based on to the state",
        ),
    }[name]
    if z <= _Z:
        return Check(name, True, f"Given the state, outcomes show no sign of depending on {cause}.")
    found = f"Given the state, outcomes still depend on {cause} ({z:.0f} standard errors)"
    return Check(name, False, f"{found}. {remedy}.")
