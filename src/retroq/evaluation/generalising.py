"""Whether a log is better served by regression on its columns than by a table of its states."""

from typing import Any

import numpy as np

from retroq.arrays import Bools, Floats, Ints, one_blas_thread
from retroq.evaluation.folds import some_units
from retroq.evaluation.propensities import varies_within_pairs
from retroq.memo import once_each
from retroq.problems.log import LogData
from retroq.problems.problem import is_continuous

_FEW_STATES, _FEW_LEVELS, _MOST_BINS = 24, 60, 300
_AMPLE = 30, 200
"""Samples of a state's second action that make a table enough: for one column, and for several."""
_ROWS, _FEW_DIMENSIONS = 30_000, 4


def states_recur(log: LogData) -> bool:
    return log.n_states <= len(log) / 2


def is_tabular(log: LogData) -> bool:
    """Whether there is sense in listing the log's states."""
    return not is_continuous(log) and (states_recur(log) or not generalises(log))


@once_each
def generalises(log: LogData) -> bool:
    if not log.columns:
        return False
    several = len(log.columns) > 1
    if is_continuous(log) or (several and not states_recur(log) and log.n_states > _FEW_STATES):
        return True
    if (several or log.n_states <= _FEW_LEVELS) and varies_within_pairs(log):
        return True
    if log.n_states <= _FEW_STATES or log.n_actions < 2 or not (several or _may_be_amount(log)):
        return False
    second = np.sort(log.counts().visits, axis=1)[:, -2]
    return bool(np.mean(second[log.state] < _AMPLE[several]) > 0.2) and _predicts_better(log)


def _may_be_amount(log: LogData) -> bool:
    """Whether a state of one column could be a quantity, and not the id of a state."""
    (column,) = log.columns
    values, moves = column.values, np.flatnonzero(~log.terminated[:_ROWS])
    if column.kind == "text" or (log.n_states > _MOST_BINS and "state" in column.name.lower()):
        return False
    steps = np.abs(values[log.next_state[moves]] - values[log.state[moves]])
    return not len(moves) or bool(np.mean(steps) < 0.3 * np.nanstd(values))


@one_blas_thread
def _predicts_better(log: LogData) -> bool:
    """Whether it beats a table on held-out rewards, endings or moves, and loses on none."""
    from retroq.functions.regression import Regression, Sample

    rows, units = some_units(log, _ROWS)
    held, fitting = rows[units % 4 == 0], rows[units % 4 > 0]
    fitting = fitting[np.argsort(log.action[fitting], kind="stable")]
    others = np.setdiff1d(some_units(log, 10 * _ROWS)[0], held, assume_unique=True)
    columns = log.columns_of(log.state[fitting])
    sample, ratios = Sample(columns, log.action[fitting], log.n_actions), []
    new = log.columns_of(log.state[held])
    for outcome, counted in _outcomes(log):
        if not (counted[held].any() and counted[fitting].any()) or np.ptp(outcome[counted]) == 0:
            continue
        form = Regression(sample, counted[fitting].astype(float)).fit(outcome[fitting], trees=False)
        guesses = form(new)[log.action[held], np.arange(len(held))]
        table = _table_means(log, outcome, others[counted[others]], held)
        losses = [np.sum((outcome[held] - x) ** 2 * counted[held]) for x in (guesses, table)]
        floor = 1e-6 * len(held) * outcome[counted].var()
        ratios.append((losses[0] + floor) / (losses[1] + floor))
    return bool(ratios) and max(ratios) < 1.03 and min(ratios) < 0.995


@once_each
@one_blas_thread
def is_noiseless_motion(log: LogData) -> bool:
    """Whether a few numbers move by a smooth law, and rewards follow from them, as in control.

    Values there have sharp edges and there is no noise to fit, which suits tiles.
    """
    from retroq.functions.regression import Regression, Sample

    if not is_continuous(log) or len(log.columns) > _FEW_DIMENSIONS:
        return False
    rows = some_units(log, _ROWS // 5)[0]
    rows = rows[~log.terminated[rows]]
    if len(rows) < 100:
        return False
    rows = rows[np.argsort(log.action[rows], kind="stable")]
    columns, actions = log.columns_of(log.state[rows]), log.action[rows]
    sample = Sample(columns, actions, log.n_actions)

    def is_explained(outcome: Floats) -> bool:
        form = Regression(sample, np.ones(len(rows))).fit(outcome, trees=False)
        return bool(
            (outcome - form(columns)[actions, np.arange(len(rows))]).var() < 0.05 * outcome.var()
        )

    moves = (c.values[log.next_state[rows]] - c.values[log.state[rows]] for c in log.columns)
    rewards = log.reward[rows]
    return all(map(is_explained, moves)) and (not np.ptp(rewards) or is_explained(rewards))


def _outcomes(log: LogData) -> list[tuple[Floats, Bools]]:
    """Each with the rows to which it applies."""
    every = np.ones(len(log), bool)
    found: list[tuple[Any, Bools]] = [(log.reward, every), (1.0 * log.terminated, every)]
    for column in log.columns[:3] if log.gamma > 0 else ():
        after, before = column.values[log.next_state], column.values[log.state]
        move = after != before if column.kind == "text" else np.nan_to_num(after - before)
        found.append((1.0 * move, ~log.terminated))
    return found


def _table_means(log: LogData, outcome: Floats, rows: Ints, at: Ints) -> Floats:
    """Each pair's mean, or its action's where the pair is not among `rows`."""
    pairs, size = log.pairs(), log.n_states * log.n_actions
    times, sums = (np.bincount(pairs[rows], x, size) for x in (None, outcome[rows]))
    by_action = [x.reshape(-1, log.n_actions).sum(axis=0) for x in (sums, times)]
    usual = (by_action[0] / np.maximum(by_action[1], 1))[log.action[at]]
    return np.where(times[pairs[at]] > 0, sums[pairs[at]] / np.maximum(times[pairs[at]], 1), usual)
