"""Off-policy evaluation: a policy's value from a log, with a 95% interval. This is no guarantee."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from retroq.arrays import Bools, Floats, Ints
from retroq.checks import count
from retroq.evaluation.assumptions import check_state
from retroq.evaluation.estimate import Estimate
from retroq.evaluation.evidence import THIN
from retroq.evaluation.folds import unit_sizes
from retroq.evaluation.gain import Check, Gain, first_failure, overlap_check
from retroq.evaluation.influences import Value
from retroq.evaluation.intervals import Margins, behaviour_margins, policy_margins
from retroq.evaluation.log_model import Evaluation, LogModel
from retroq.exact.empirical import empirical_plan
from retroq.problems.labels import amount, brief, some
from retroq.problems.log import LogData
from retroq.problems.policies import as_probabilities

_FEWEST_ROWS = 10
_MOST_UNSUPPORTED = 0.25
_MOSTLY = 2 / 3
_RARE = 25
"""Samples are too few only beside a pair with so many times more."""
_LARGE, _MANY_STATES = 300_000, 20_000
"""A log with more rows or states is split once, and a smaller one twice."""


class TableEstimate:
    """`refit(rows)` learns in the same way from a mask of rows, if the policy came from this log.

    It is called on two or four halves, to correct for selection bias. Without it, the policy may
    have been chosen from a share `seen` of the log.
    """

    def __init__(
        self,
        log: LogData,
        policy: Any,
        refit: Callable[[Bools], Any] | None = None,
        seed: int = 0,
        seen: float = 0.0,
    ) -> None:
        self.log, self.chances = log, as_probabilities(policy, log.n_states, log.n_actions)
        self.refit, self.seen = refit, seen
        self._rng = np.random.default_rng(count("seed", seed, 0, 2**128))
        self._margins: dict[str, Margins] = {}

    @cached_property
    def data(self) -> LogModel:
        return LogModel(self.log)

    @cached_property
    def estimate(self) -> Estimate:
        if reason := too_little(self.log):
            return Estimate(reason=reason, behaviour_reason=reason)
        data, chances = self.data, self.chances
        found = data.evaluate(chances)
        result = replace(self._with_behaviour(), unsupported=found.unsupported)
        result = replace(result, method=f"A 95% interval, {self._method()}")
        reason = _unanswered(data, found, chances) or _unsupported(data, found, "the policy")
        if reason := reason or _thinly_supported(data, found, chances):
            return replace(result, reason=reason)
        margins = self._margins[""] = policy_margins(data, found, chances)
        value, down, up = found.value, margins.down, margins.up
        if self.refit:
            value, down, up = _debiased(value, down, up, self._scores(self.refit))
        elif self.seen:  # The bias on m rows falls as 1/√m, and they are m/n of the log.
            trained, held_out = self._scores(self._greedy).T
            bias = max(float(np.mean(trained - held_out)), 0.0) * math.sqrt(self.seen / 2)
            is_sure = self.seen == 1
            value, down, up = (
                (value - bias, down, up + bias) if is_sure else (value, down + bias, up)
            )
        low, high = _possible(data, value - down, value + up)
        return replace(result, value=min(max(value, low), high), low=low, high=high)

    def gain(self, other: "TableEstimate | None" = None) -> Gain:
        """Errors that the two values share cancel. What allows for the unseen does not."""
        own, rival = self.estimate, other.estimate if other else self.estimate
        if too_little(self.log):
            return Gain(reason=own.reason)
        lacking = own.reason or (rival.reason if other else rival.behaviour_reason)
        checks = *self._checks(), overlap_check(lacking)
        if failed := first_failure(checks):
            return Gain(reason=failed, checks=checks)
        prefix = "" if other else "behaviour_"
        mine, theirs = self._margins[""], (other or self)._margins[prefix]
        value, down, up = _beyond(own, "", mine)
        less, their_down, their_up = _beyond(rival, prefix, theirs)
        effects = mine.effects - theirs.effects
        below, above = Value(0.0, effects - effects.mean()).margins()
        value, method = value - less, f"A paired 95% interval, {self._method()}"
        low, high = (
            value - math.hypot(below, down, their_up),
            value + math.hypot(above, up, their_down),
        )
        return Gain(value, low, high, method=method, checks=checks)

    def _checks(self) -> list[Check]:
        data, log = self.data, self.log

        def means(rows: Ints, known: Bools, values: Floats) -> Floats:
            pairs = np.unique(data.pair[rows], return_inverse=True)[1]
            size = int(pairs.max()) + 1
            times = np.bincount(pairs[known], minlength=size)
            sums = np.array([np.bincount(pairs[known], x[known], size) for x in values])
            return (sums / np.where(times >= 3, times, np.nan))[:, pairs]

        v = empirical_plan(data.counts, log.gamma).v
        return check_state(log, np.nan_to_num(v, posinf=0, neginf=0), data.behaviour, means)

    def _with_behaviour(self) -> Estimate:
        data = self.data
        found = data.evaluate(data.behaviour)
        if reason := _unsupported(data, found, "the logged behaviour"):
            return Estimate(behaviour_reason=reason)
        margins = self._margins["behaviour_"] = behaviour_margins(data, found)
        low, high = _possible(data, found.value - margins.down, found.value + margins.up)
        return Estimate(behaviour_value=found.value, behaviour_low=low, behaviour_high=high)

    def _greedy(self, rows: Bools) -> Any:
        return empirical_plan(self.log.counts(rows), self.log.gamma).policy

    def _scores(self, fit: Callable[[Bools], Any]) -> Floats:
        """(halves, 2): what a policy learned from each half is worth on it, and on the rest."""
        data, scores = self.data, []
        for half in _halves(self.log, self._rng):
            chances = _completed(data, fit(half))
            scores.append((data.evaluate(chances, half).value, data.evaluate(chances, ~half).value))
        return np.array(scores)

    def _method(self) -> str:
        episodes = len(self.data.firsts)
        starts = (
            f"states of the log's {episodes:,} episodes" if episodes > 1 else "state of the log"
        )
        where = f"from the first {starts}"
        if not self.log.has_episodes:
            where = f"for the value averaged over the states of the {len(self.log):,} logged rows"
        text = f"{where}, by chaining the logged transitions"
        if self.refit:
            return (
                f"{text}, corrected by learning again on half of the log and testing on the rest."
            )
        if self.seen == 1:
            return (
                f"{text}; the policy was learned from them, so it is lowered by the selection bias."
            )
        if self.seen:
            return (
                f"{text}; they may include those that the policy was learned from, so the lower "
                "end allows for selection bias."
            )
        return f"{text}; it assumes that the policy was not chosen from this log."


def _beyond(estimate: Estimate, prefix: str, margins: Margins) -> tuple[float, float, float]:
    """A value, and what its margins hold beyond the noise that was observed."""
    value, low, high = (getattr(estimate, prefix + name) for name in ("value", "low", "high"))
    down, up = (math.sqrt(max(x**2 - margins.observed**2, 0)) for x in (value - low, high - value))
    return value, down, up


def _debiased(own: float, down: float, up: float, scores: Floats) -> tuple[float, float, float]:
    """The value less its selection bias, and half-widths that allow for that correction.

    A policy learned from half the log tends to be both worse and more biased than one learned
    from all of it. So its held-out value, and the policy's own value less the half's bias, both
    err low, and the higher of them is taken. Above, there is room for the bias to shrink as 1/√n.
    """
    trained, held_out = scores.T
    bias = max(float(np.mean(trained - held_out)), 0.0)
    value = min(max(float(held_out.mean()), own - bias), own)
    room = max(own - bias / math.sqrt(2) - value, 0.0)
    # The bias is itself estimated, and no better than the value or than the halves agree.
    disagreement = 2 * float(np.std(trained - held_out, ddof=1)) / math.sqrt(2)
    noise = min(bias, max(min(down, up), disagreement))
    return value, math.hypot(down, noise), math.hypot(up, noise, room)


def _completed(data: LogModel, policy: Any) -> Floats:
    """The policy, acting as the log did in the states that its half never showed it."""
    chances = as_probabilities(policy, *data.shape)
    return np.where(chances.any(axis=1, keepdims=True), chances, data.behaviour)


def _halves(log: LogData, rng: np.random.Generator) -> Iterator[Bools]:
    sizes = unit_sizes(log)
    for _ in range(1 if len(log) > _LARGE or log.n_states > _MANY_STATES else 2):
        half = np.repeat(rng.permutation(len(sizes)) % 2 == 0, sizes)
        yield from (half, ~half)


def too_little(log: LogData) -> str | None:
    if len(log) < _FEWEST_ROWS:
        return (
            f"The log has {amount(len(log), 'row')}, and an estimate needs at least {_FEWEST_ROWS}."
        )
    if not log.reward.any():
        return "Every reward in the log is 0, so it does not show what a reward could be."
    return None


def _unsupported(data: LogModel, found: Evaluation, who: str) -> str | None:
    if data.visits.max() < 2:
        return "No action was taken twice in one state, so nothing shows how much outcomes vary."
    if not math.isfinite(found.value):
        return f"In the log, {who} takes too long to end to evaluate: use a lower gamma."
    if found.unsupported <= _MOST_UNSUPPORTED:
        return None
    if found.looping > found.unsupported / 2:
        return (
            f"In the log, {who} never ends the episode in {found.looping:.0%} of cases, so at "
            "gamma=1 its total is unknown. A gamma below 1 gives it one."
        )
    return (
        f"{found.unsupported:.0%} of the time, weighted by the discount, {who} comes to a state "
        "or action that the log never continues from, so what it earns after that is unknown."
    )


def _unanswered(data: LogModel, found: Evaluation, chances: Floats) -> str | None:
    """The case in which it is the policy that falls short, and not the log."""
    met = found.reached * (data.state_visits > 0) * ~chances.any(axis=1)
    if met.sum() <= _MOST_UNSUPPORTED:
        return None
    names = some(data.log.states[s] for s in np.argsort(-met)[: np.count_nonzero(met > 1e-9)])
    return (
        f"{min(met.sum(), 1):.0%} of the time, weighted by the discount, the policy comes to a "
        f"state in which it names no action: {names}."
    )


def _thinly_supported(data: LogModel, found: Evaluation, chances: Floats) -> str | None:
    """A few samples can all miss an outcome that is unlike any in the rest of the log."""
    log, visits = data.log, data.visits.ravel()
    flow = (found.reached[:, None] * chances).ravel() * (visits > 0)
    enough, samples = min(THIN - 0.5, visits.max() / _RARE), np.maximum(visits, 1)
    counts, ends = data.counts, data.counts.terminated
    means = counts.mean_rewards
    varied = (
        counts.squares_about(means, counts.reward_means).ravel()
        > samples * (1e-5 * data.scale) ** 2
    )
    # Where no step ends the episode, or every step does, only differences of rewards count.
    origin = counts.reward_sums.sum() / len(log) if ends.all() or not ends.any() else 0.0
    earned = flow * np.abs(means.ravel() - origin)
    suspect = earned * (visits < enough) * ~varied
    # By the time that it spends on each pair, and by what it earns from rare, steady rewards.
    for weights in (flow, suspect * (suspect.sum() > _MOSTLY * earned.sum())):
        variance = weights**2 / samples
        if weights.sum() ** 2 < enough * variance.sum():  # Kish's effective number of samples.
            state, action = divmod(int(variance.argmax()), log.n_actions)
            return (
                "The policy rests on too few samples to show what can go wrong: action "
                f"{brief(log.actions[action])} in state {brief(log.states[state])} has only "
                f"{data.visits[state, action]}. Record more of it."
            )
    return None


def _possible(data: LogModel, low: float, high: float) -> tuple[float, float]:
    """The interval, within the returns that rewards like the logged ones can make."""
    log, least, most = data.log, data.worst, data.best
    if most - least <= 1e-12 * abs(most):  # Equal returns show no range, so it extends to 0.
        least, most = min(least, 0.0), max(most, 0.0)
    if log.gamma == 1:  # No length limits an episode, so nothing limits what its steps add up to.
        least = -math.inf if np.any((log.reward < 0) & ~log.terminated) else least
        most = math.inf if np.any((log.reward > 0) & ~log.terminated) else most
    return float(np.clip(low, least, most)), float(np.clip(high, least, most))
