"""A log with its folds and its regressions, which the learner and the estimator share."""

from functools import cached_property

import numpy as np
from threadpoolctl import threadpool_limits

from retroq.arrays import Array, Bools, Floats, Ints
from retroq.evaluation.assumptions import check_state
from retroq.evaluation.folds import unit_sizes
from retroq.evaluation.gain import Check
from retroq.evaluation.propensities import propensities
from retroq.functions.fitted_q import FittedQ, QIteration, fit_behaviour
from retroq.functions.regression import chunks
from retroq.functions.terms import Term, features
from retroq.memo import once_each
from retroq.problems.log import LogData

FOLDS = 3
_MOST_FEATURES, _MOST_CELLS, _ROWS_A_FEATURE, _ONE_HOT = 120, 60_000_000, 60, 64


class FittedLog:
    """The folds depend on the log alone, so any two policies on it can be paired."""

    def __init__(self, log: LogData) -> None:
        self.log, sizes = log, unit_sizes(log)
        self.unit = np.repeat(np.arange(len(sizes)), sizes)
        self.fold_of_unit = np.random.default_rng(0).permutation(len(sizes)) % FOLDS
        self.fold = self.fold_of_unit[self.unit]
        self.behaviour = fit_behaviour(log)
        self.chances = self.behaviour(log.columns).T
        self.propensities = propensities(log, self.chances)

    @staticmethod
    @once_each
    def of(log: LogData) -> "FittedLog":
        return FittedLog(log)

    def fit(self, rows: Bools) -> tuple[FittedQ, FittedQ]:
        """Q without interactions between columns, and with them."""
        weights = self.propensities.weights
        weights = np.minimum(weights, max(np.quantile(weights, 0.995), 10))
        iteration = QIteration(self.log, np.flatnonzero(rows), weights, self.behaviour)
        return iteration.fit(interactions=False), iteration.fit()

    def states_of(self, fold: int) -> Ints:
        met, rows = np.zeros(self.log.n_states, bool), self.fold == fold
        met[self.log.state[rows]] = met[self.log.next_state[rows]] = True
        return np.flatnonzero(met)

    @cached_property
    def whole(self) -> tuple[FittedQ, FittedQ]:
        return self.fit(np.ones(len(self.log), bool))

    @cached_property
    def q(self) -> Floats:
        """(S, A), from all rows."""
        return self.whole[1](self.log.columns).T

    @cached_property
    def features(self) -> Array:
        """(S, d): a constant, and the terms that outcomes or choices were found to depend on."""
        log = self.log
        if log.n_states <= min(_ONE_HOT, len(log) // _ROWS_A_FEATURE):
            found = np.eye(log.n_states, dtype=np.float32)
            found[:, 0] = 1
            return found
        most = min(_MOST_FEATURES, _MOST_CELLS // log.n_states, len(log) // _ROWS_A_FEATURE)
        terms: list[Term] = [*dict.fromkeys([*self.whole[1].terms, *self.behaviour.odds.terms])]
        terms = terms[: max(most, 2)]
        found = np.empty((log.n_states, len(terms)), np.float32)
        for span in chunks(log.n_states):
            found[span] = features(terms, log.columns_of(span), np.float32).T
        return found

    @cached_property
    def checks(self) -> tuple[Check, ...]:
        v = self.q.max(axis=1, where=self.chances >= self.behaviour.floor, initial=-np.inf)
        weights = self.propensities.weights
        found = check_state(
            self.log, v, self.chances, self._predicted, weights, self._boosted, self._rewards
        )
        return *found, *self.propensities.checks

    def _predicted(self, rows: Ints, known: Bools, values: Floats) -> Floats:
        """Least squares on the features, the action, and the fitted Q of the pair."""
        log, weights = self.log, self.propensities.weights[rows[known]]
        states, actions = log.state[rows], log.action[rows]
        q, common = self.q[states, actions], np.argsort(-np.bincount(actions))[:12]
        own = [(q - q.mean()) / (q.std() or 1), *(actions == common[:, None])]
        if (reward := self._rewards[rows]).std() > 0:
            own.append((reward - reward.mean()) / reward.std())
        x = np.column_stack([self.features[states], np.array(own, np.float32).T])
        seen = x[known].astype(np.float64)
        gram = (seen.T * weights) @ seen + 1e-2 * np.eye(x.shape[1])
        solved = np.linalg.solve(gram, (seen.T * weights) @ values[:, known].T)
        return (x @ solved.astype(np.float32)).T

    def _boosted(self, rows: Ints, known: Bools, values: Floats) -> Floats:
        """Gradient boosting on the columns that matter, the action and the fitted values."""
        from sklearn.ensemble import HistGradientBoostingRegressor

        log, terms = self.log, self.whole[1].terms
        states, actions = log.state[rows], log.action[rows]
        used = {factor.column for term in terms for factor in term}
        own = [actions, self.q[states, actions], self._rewards[rows]]
        x = np.column_stack([*own, *(log.columns[i].values[states] for i in sorted(used))])
        model = HistGradientBoostingRegressor(
            learning_rate=0.12,
            max_iter=30,
            max_leaf_nodes=10,
            min_samples_leaf=40,
            max_bins=63,
            early_stopping=False,
        )
        weights = self.propensities.weights[rows[known]]
        uneven = weights if np.ptp(weights) else None
        with threadpool_limits(1, "openmp"):
            return np.array([model.fit(x[known], y[known], uneven).predict(x) for y in values])

    @cached_property
    def _rewards(self) -> Floats:
        return self.whole[1].reward(self.log.columns)[self.log.action, self.log.state]
