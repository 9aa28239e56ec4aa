"""Fitted Q-iteration on a table's columns: periodic Q-learning with each regression solved exactly.

The TD target has three parts, which differ greatly in noise and in shape, so each has its own
regression:  Q(s, a) = reward(s, a) + γ · (1 − chance to terminate(s, a)) · next value(s, a).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit

from retroq.arrays import Bools, Floats, Ints
from retroq.functions.regression import Form, Regression, Sample, chunks
from retroq.functions.terms import features
from retroq.problems.columns import Column
from retroq.problems.log import LogData

MOST_ROWS = 150_000
"""A fit uses so many rows at most, drawn evenly from those that it is given."""
_SUPPORT_ROWS = 50
_SELECTIONS, _POLICIES = 2, 8


@dataclass(frozen=True, eq=False)
class Behaviour:
    """How likely the log was to take each action: the log-odds of each against the rest."""

    odds: Form
    floor: float
    """An action that is less likely than this in a state is not recommended there."""

    def __call__(self, columns: Sequence[Column]) -> Floats:
        """(actions, states)."""
        chances = expit(self.odds(columns))
        return chances / chances.sum(axis=0)

    def supports(self, columns: Sequence[Column]) -> Bools:
        return self(columns) >= self.floor


@dataclass(frozen=True, eq=False)
class FittedQ:
    reward: Form
    ending: Form | None
    """The log-odds of terminating. None where that never happens, or `onward` is None."""
    onward: Form | None
    """The value of the next state, given that there is one. None where there never is."""
    gamma: float

    def __call__(self, columns: Sequence[Column]) -> Floats:
        """(actions, states), whether supported or not."""
        q = self.reward(columns)
        if self.onward:
            q += _discounts(self.ending, self.gamma, columns) * self.onward(columns)
        return q

    @property
    def terms(self) -> list[Any]:
        forms = filter(None, (self.reward, self.ending, self.onward))
        return list(dict.fromkeys(term for form in forms for term in form.terms))


def _discounts(ending: Form | None, gamma: float, columns: Sequence[Column]) -> Any:
    return gamma * expit(-ending(columns)) if ending else gamma


def evenly(rows: Ints, most: int) -> Ints:
    if len(rows) <= most:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def fit_behaviour(log: LogData) -> Behaviour:
    rows, n_actions = evenly(np.arange(len(log)), MOST_ROWS // 2), log.n_actions
    sample = Sample(log.columns_of(log.state[rows]), np.zeros(len(rows), int), 1)
    forms = [
        Regression(sample, np.ones(len(rows)), logistic=True).fit(1.0 * (log.action[rows] == a))
        for a in range(1 if n_actions == 2 else n_actions)
    ]
    forms += [Form(forms[0].terms, -forms[0].weights)] * (n_actions == 2)
    terms = list(dict.fromkeys(term for form in forms for term in form.terms))
    weights = np.zeros((n_actions, len(terms)))
    for row, form in zip(weights, forms, strict=True):
        row[list(map(terms.index, form.terms))] = form.weights[0]
    floor = min(max(_SUPPORT_ROWS / len(log), 0.02 / n_actions), 0.25 / n_actions)
    return Behaviour(Form(terms, weights), floor)


class QIteration:
    """Fits Q to some rows of a log. `weights` has one for each row of the whole log."""

    def __init__(self, log: LogData, rows: Ints, weights: Floats, behaviour: Behaviour) -> None:
        rows = evenly(rows, MOST_ROWS)
        rows = rows[np.argsort(log.action[rows], kind="stable")]
        self.log, self.rows, self.behaviour = log, rows, behaviour
        columns = log.columns_of(log.state[rows])
        self.sample = sample = Sample(columns, log.action[rows], log.n_actions)
        self.ended, weights = log.terminated[rows], weights[rows]
        self.goes_on = log.gamma > 0 and not self.ended.all()
        self._reward = Regression(sample, weights)
        self._ending = Regression(sample, weights, logistic=True)
        self._onward = Regression(sample, weights * ~self.ended)
        self._last: Form | None = None

    @cached_property
    def _after(self) -> list[Column]:
        return self.log.columns_of(self.log.next_state[self.rows])

    @cached_property
    def _barred(self) -> Floats:
        return np.where(self.behaviour.supports(self._after), 0.0, -np.inf)

    def fit(self, interactions: bool = True) -> FittedQ:
        """Goes on from any earlier fit, so a fit with interactions extends one without."""
        gamma = self.log.gamma
        reward = self._reward.fit(self.log.reward[self.rows], interactions)
        if not self.goes_on:
            return FittedQ(reward, None, None, gamma)
        ending = (
            self._ending.fit(self.ended.astype(float), interactions) if self.ended.any() else None
        )
        paid = reward(self._after) + self._barred
        discounts = np.broadcast_to(_discounts(ending, gamma, self._after), paid.shape)
        if self._last is None:  # A first guess: as if each state were followed by an average one.
            later = paid.max(axis=0).mean() / max(1 - discounts.mean(), 1e-4)
        else:
            later = self._last(self._after)
        self._values = (paid + discounts * later).max(axis=0)
        for _ in range(_SELECTIONS):  # Which columns matter depends on the values, and back.
            self._onward.fit(self._values, interactions)
            onward = self._last = self._fixed_point(paid, discounts)
        return FittedQ(reward, ending, onward, gamma)

    def _fixed_point(self, paid: Floats, discounts: Floats) -> Form:
        """The limit of regressing on greedy next values, found by policy iteration.

        Under a fixed policy the regression is an affine map of its own coefficients.
        """
        fit, index = self._onward, np.arange(len(self.rows))
        after = features(fit.terms, self._after)
        centred, onward, policy = after - fit.means[:, None], fit.form(fit.coefficients), None
        for turn in range(_POLICIES + 1):
            q = paid + discounts * (onward.weights @ after)
            best, self._values = q.argmax(axis=0), q.max(axis=0)
            if turn == _POLICIES or (policy is not None and np.mean(best != policy) < 0.005):
                break
            policy, discount = best, discounts[best, index]
            known = (paid[best, index] - (1 - discount) * fit.centre) / fit.unit
            cross, moment = np.zeros_like(fit.inverse), np.zeros(len(fit.inverse))
            for rows in chunks(len(self.rows)):
                now = (
                    fit.design(fit.centred[:, rows], self.sample.actions[rows]) * fit.weights[rows]
                )
                cross += now @ (fit.design(centred[:, rows], best[rows]) * discount[rows]).T
                moment += now @ known[rows]
            step = fit.inverse @ cross
            # Features that extrapolate, or a loop at γ = 1, would make the iteration diverge.
            most = min(self.log.gamma, 1 - 1e-4)
            step *= min(1.0, most * (1 + 1e-9) / max(np.abs(np.linalg.eigvals(step)).max(), 1e-9))
            onward = fit.form(np.linalg.solve(np.eye(len(step)) - step, fit.inverse @ moment))
        return onward
