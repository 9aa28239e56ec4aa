"""A policy's value and gain from a log whose states have columns, cross-fitted by episode."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from retroq.arrays import Array, Bools, one_blas_thread
from retroq.evaluation import lstd
from retroq.evaluation.estimate import Estimate
from retroq.evaluation.fitted_log import FOLDS, FittedLog
from retroq.evaluation.gain import Gain, first_failure, overlap_check
from retroq.evaluation.influences import Value
from retroq.evaluation.off_policy import too_little
from retroq.memo import once_each
from retroq.problems.labels import amount
from retroq.problems.log import LogData


class ColumnEstimate:
    """`held_out` has, for each fold, the policy as it would be had it not seen that fold.

    Without it, `refit(rows)` gives those. Without either, the policy may have seen the share
    `seen` of the log.
    """

    def __init__(
        self,
        log: LogData,
        table: Any,
        held_out: Sequence[Array] | None = None,
        refit: Callable[[Bools], Any] | None = None,
        seen: float = 0.0,
    ) -> None:
        self.log, self.table, self.refit, self.seen = log, table, refit, seen
        self._held_out = held_out

    @cached_property
    def held_out(self) -> Sequence[Array] | None:
        if self._held_out or not self.refit:
            return self._held_out
        usual = self.data.chances.argmax(axis=1)
        tables = (self.refit(self.data.fold != fold) for fold in range(FOLDS))
        return [np.where(table < 0, usual, table) for table in tables]

    @property
    def data(self) -> FittedLog:
        return FittedLog.of(self.log)

    @cached_property
    def value(self) -> Value:
        found = lstd.evaluate(self.data, self.held_out or [self.table] * FOLDS)
        if not self.held_out:
            return replace(found, reason=_SEEN) if self.seen > _LITTLE else found
        # The log flatters the policy that was learned from all of it. If it still scores clearly
        # below the held-out ones, then that fit went worse than theirs.
        own = lstd.evaluate(self.data, [self.table] * FOLDS)
        if not (lead := found - own).reason and lead.value > lead.margins()[0]:
            return own
        return replace(found, reason=lead.reason)

    @cached_property
    @one_blas_thread
    def estimate(self) -> Estimate:
        if reason := too_little(self.log):
            return Estimate(reason=reason, behaviour_reason=reason)
        logged = behaviour_value(self.data)
        failed = first_failure(self.data.checks)
        reasons = failed or self.value.reason, failed or logged.reason
        found = Estimate(method=self._method(), reason=reasons[0], behaviour_reason=reasons[1])
        if not found.reason:
            value, low, high = interval(self.value, *self._instability)
            found = replace(found, value=value, low=low, high=high)
        if not found.behaviour_reason:
            value, low, high = interval(logged)
            found = replace(found, behaviour_value=value, behaviour_low=low, behaviour_high=high)
        return found

    @one_blas_thread
    def gain(self, other: "ColumnEstimate | None" = None) -> Gain:
        if reason := too_little(self.log):
            return Gain(reason=reason)
        if failed := first_failure(self.data.checks):
            return Gain(reason=failed, checks=self.data.checks)
        gained = self.value - (other.value if other else behaviour_value(self.data))
        checks = *self.data.checks, overlap_check(gained.reason)
        if gained.reason:
            return Gain(reason=gained.reason, checks=checks)
        changed, more = self._instability
        others_changed, less = other._instability if other else (0.0, 0.0)
        found = interval(gained, max(changed, others_changed), more, less)
        return Gain(*found, method=self._method(paired=True), checks=checks)

    @cached_property
    def _instability(self) -> tuple[float, float]:
        """The share of actions that change without a fold, and what Q says that this loses."""
        log, data, changed, lost = self.log, self.data, 0.0, 0.0
        for fold, table in enumerate(self.held_out or ()):
            states = log.state[data.fold == fold]
            states = states[:: len(states) // 30_000 + 1]
            own, held = (lstd.chances_in(x, states, log.n_actions) for x in (self.table, table))
            changed += float(np.abs(own - held).sum(axis=1).mean()) / 2 / FOLDS
            lost += float(np.sum((own - held) * data.q[states], axis=1).mean()) / FOLDS
        return changed, max(lost, 0.0) * self.value.horizon

    def _method(self, paired: bool = False) -> str:
        units = amount(
            int(self.log.starts.sum()),
            "episode" if self.log.starts.sum() < len(self.log) else "row",
        )
        chances = "estimated" if self.log.propensity is None else "logged"
        kind = "paired, doubly robust" if paired else "doubly robust"
        text = f"A {kind} 95% interval over {units}, with {chances} propensities"
        if self.held_out:
            return f"{text}. Each third of them scores a policy learned from the other two."
        return f"{text}; it assumes that the policy was not chosen from this log."


_LITTLE = 0.05
_SEEN = (
    "The policy was learned from rows of this log, which would overstate its value. Use the "
    "gain that `learn` gave, or assess it on other rows."
)


@once_each
def behaviour_value(data: FittedLog) -> Value:
    return lstd.evaluate(data, None)


def interval(
    found: Value, changed: float = 0.0, more: float = 0.0, less: float = 0.0
) -> tuple[float, float, float]:
    """A value and its ends, for a policy that differs from the held-out ones that were scored.

    Each fold helps to choose the others' policies, so where noise decides the actions the folds'
    errors are correlated: that multiplies the variance by 1.7 when a fifth of actions change.
    The policy from all rows may be worth up to `more` above theirs, or its rival `less`.
    """
    down, up = (math.sqrt(1 + 3.5 * min(changed, 0.3)) * margin for margin in found.margins())
    down, up = math.hypot(down, less, more / 2), math.hypot(up, more, less / 2)
    return found.value, found.value - down, found.value + up
