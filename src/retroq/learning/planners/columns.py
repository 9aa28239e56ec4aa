"""The default for a table with columns: several policies, and a choice by held-out gain."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from multiprocessing.pool import ThreadPool
from typing import Any

import numpy as np

from retroq.arrays import Array, Bools, Ints, one_blas_thread
from retroq.evaluation import lstd
from retroq.evaluation.column_estimates import behaviour_value, interval
from retroq.evaluation.fitted_log import FOLDS, FittedLog
from retroq.evaluation.gain import Baseline
from retroq.evaluation.generalising import is_tabular
from retroq.evaluation.influences import Value
from retroq.evaluation.off_policy import too_little
from retroq.functions.column_policy import ColumnPolicy
from retroq.functions.fitted_q import FittedQ, evenly
from retroq.functions.learned import Learned
from retroq.functions.policy_tree import fit_tree
from retroq.learning.configuration import Configuration
from retroq.learning.learner import Learner
from retroq.learning.planners.pessimism import cautious_plan
from retroq.learning.samplers.choice import LogSampler
from retroq.problems.labels import brief
from retroq.problems.log import LogData

Candidate = ColumnPolicy | Learned
_USUAL, _TABLE = "the usual action", "a table of states"
_CONSTANTS, _TREE_ROWS, _SIDE_BY_SIDE = 8, 40_000, 200_000
_CLEARLY = 2.0
"""Standard errors by which another policy must beat the first to replace it."""
_NOISIER = 4.0
"""A lead that is so many times less certain than the first's own gain may be a wild estimate."""


class ColumnLearner(Learner):
    problem: LogData

    def __init__(self, c: Configuration, seed: int) -> None:
        super().__init__(c, seed)
        self.sampler = LogSampler(c, np.zeros(4, np.uint64), generalises=True)

    def snapshot(self) -> Callable[[], Learned]:
        return lambda: self._outcome[0]

    def cross_fitted(self) -> dict[str, Any]:
        return self._outcome[1]

    @cached_property
    @one_blas_thread
    def _outcome(self) -> tuple[Learned, dict[str, Any]]:
        log = self.problem
        data = self.data = FittedLog.of(log)
        if too_little(log):
            chosen, *_ = self._candidates(None).values()
            return self._learned(chosen), {"table": self._table(chosen, slice(None))}
        with ThreadPool(2 if len(log) < _SIDE_BY_SIDE else 1) as pool:
            whole, *parts = pool.map(self._candidates, [None, *range(FOLDS)], 1)
        tables: dict[str, list[Array]] = {name: [] for name in whole}
        for fold, part in enumerate(parts):
            states = data.states_of(fold)
            for name, candidate in part.items():
                tables[name].append(np.full(log.n_states, -1, np.int32))
                tables[name][fold][states] = self._table(candidate, states)
        logged = behaviour_value(data)
        gains = {
            name: lstd.evaluate(data, each, is_strict=place > 0) - logged
            for place, (name, each) in enumerate(tables.items())
        }
        name = _best(gains, np.ones(len(data.fold_of_unit), bool))
        # The choice is cross-fitted too, so that it cannot flatter the winner.
        held_out = [tables[_best(gains, data.fold_of_unit != k)][k] for k in range(FOLDS)]
        table = self._table(whole[name], slice(None))
        baselines = tuple(
            Baseline(other, *((None, None, None) if gain.reason else interval(gain)))
            for other, gain in sorted(gains.items(), key=lambda item: item[0] != name)
        )
        facts = {"table": table, "held_out": held_out, "baselines": baselines}
        return self._learned(whole[name]), facts

    def _candidates(self, without: int | None) -> dict[str, Candidate]:
        """From the rows outside one fold. The first is taken unless another is clearly better."""
        log, data = self.problem, self.data
        rows = data.fold != without
        additive, q = data.whole if without is None else data.fit(rows)
        schema = [column.emptied() for column in log.columns]
        greedy = ColumnPolicy(schema, q, data.behaviour)
        found: dict[str, Candidate] = {}
        if depth := self.configuration["depth"]:
            found[f"a tree of depth {depth}"] = replace(greedy, tree=self._tree(q, rows, depth))
        else:
            found["fitted Q"] = greedy
            found["fitted Q without interactions"] = replace(greedy, q=additive)
            found[_USUAL] = replace(greedy, is_usual=True)
            if is_tabular(log):
                plan = cautious_plan(log.counts(None if without is None else rows), log.gamma)
                found[_TABLE] = Learned(plan.q, plan.policy)
        for action in np.argsort(-np.bincount(log.action), kind="stable")[:_CONSTANTS].tolist():
            found[f"always {brief(log.actions[action])}"] = replace(greedy, tree=action)
        return found

    def _tree(self, q: FittedQ, rows: Bools, depth: int) -> Any:
        data = self.data
        columns = self.problem.columns_of(
            self.problem.state[evenly(np.flatnonzero(rows), _TREE_ROWS)]
        )
        values, supported = q(columns), data.behaviour.supports(columns)
        used = {factor.column for term in q.terms for factor in term}
        if not supported.all():  # An action that the log seldom took there counts as a clear loss.
            used |= {factor.column for term in data.behaviour.odds.terms for factor in term}
            worst = values.min(axis=0, where=supported, initial=np.inf)
            values = np.where(supported, values, worst - 2 * np.ptp(values, axis=0).mean())
        return fit_tree(columns, used, values, depth)

    def _table(self, candidate: Candidate, states: Ints | slice) -> Ints:
        if isinstance(candidate, ColumnPolicy):
            return candidate.choose(self.problem.columns_of(states))
        assert candidate.policy is not None
        own = candidate.policy[states]
        return np.where(own < 0, self.data.chances[states].argmax(axis=1), own)

    def _learned(self, chosen: Candidate) -> Learned:
        if isinstance(chosen, Learned):
            return chosen
        if not is_tabular(self.problem):
            return Learned(function=chosen)
        columns = self.problem.columns
        q, policy = chosen.values(columns).T.copy(), chosen.choose(columns)
        taken = np.arange(len(q)), policy
        q[taken] = chosen.q(columns).T[taken]
        return Learned(q, policy, chosen)


def _best(gains: dict[str, Value], units: Bools) -> str:
    """The candidate to take, judged on some of the episodes."""

    def judged(gain: Value) -> tuple[float, float]:
        own = gain.influences[units] / units.mean()
        return gain.value + float(own.sum()), float(np.sqrt(np.sum(own * own) + gain.slack**2))

    first = next(iter(gains))
    if gains[first].reason:
        return first
    leads = {name: judged(gain - gains[first]) for name, gain in gains.items() if not gain.reason}
    gained, noise = judged(gains[first])
    better = [
        name
        for name, (lead, error) in leads.items()
        if error <= _NOISIER * noise
        if lead > _CLEARLY * error or (gained < 0 and name == _USUAL and lead > 0)
    ]
    return max(better, key=lambda name: leads[name][0] - leads[name][1], default=first)
