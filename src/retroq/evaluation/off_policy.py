"""Off-policy evaluation: a policy's value from a log, with a 95% interval. This is no guarantee."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np

from retroq.arrays import Bools, Floats
from retroq.checks import count
from retroq.evaluation.estimate import Estimate
from retroq.evaluation.evidence import THIN
from retroq.evaluation.intervals import behaviour_half_widths, policy_half_widths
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
_PIECES = 64
"""A log is split by episodes, after cutting any that hold more than one row in so many."""
_LARGE = 300_000
"""A log with more rows is split once, and a smaller one twice."""
_UNSEEN = "; it assumes that the policy was not chosen from this log."


def estimate_policy(log: LogData, policy: Any, seen: float = 0.0) -> Estimate:
    """The value of a policy that may have been chosen from a share `seen` of this log.

    The interval covers both cases: its lower end allows for the selection bias of the policy that
    is greedy in that share.
    """
    estimate = _estimate(log, policy, None)
    if not seen or estimate.low is None:
        return estimate
    data, halves = LogModel(log), _halves(log, np.random.default_rng(0))
    greedy = ((half, empirical_plan(log.counts(half), log.gamma).policy) for half in halves)
    trained, held_out = _scores(data, greedy).T
    # The bias on m rows falls as 1/√m, and they are m/n of the log.
    bias = max(float(np.mean(trained - held_out)), 0.0) * math.sqrt(seen / 2)
    low, value = _possible(data, estimate.low - bias, cast(float, estimate.value) - bias)
    if seen == 1:
        said = "; the policy was learned from this log, so it is lowered by the selection bias."
        estimate = replace(estimate, value=value)
    else:
        said = (
            "; the log may hold the rows that the policy was learned from, so the lower end allows "
            "for selection bias."
        )
    return replace(estimate, low=low, method=estimate.method.replace(_UNSEEN, said))


def estimate_learned(
    log: LogData, fit: Callable[[Bools], Any], policy: Any, seed: int = 0
) -> Estimate:
    """The value of a policy learned from this log, corrected for selection bias.

    `fit(rows)` learns in the same way from a mask of rows. It is called on two or four halves.
    """
    rng = np.random.default_rng(count("seed", seed, 0, 2**128))
    return _estimate(log, policy, ((half, fit(half)) for half in _halves(log, rng)))


def _estimate(log: LogData, policy: Any, refits: Iterator[tuple[Bools, Any]] | None) -> Estimate:
    chances = as_probabilities(policy, log.n_states, log.n_actions)
    if reason := _too_little(log):
        return Estimate(reason=reason, behaviour_reason=reason)
    data = LogModel(log)
    found = data.evaluate(chances)
    result = replace(
        _with_behaviour(data), method=_method(data, refits), unsupported=found.unsupported
    )
    reason = _unanswered(data, found, chances) or _unsupported(data, found, "the policy")
    if reason := reason or _thinly_supported(data, found, chances):
        return replace(result, reason=reason)
    value, (down, up) = found.value, policy_half_widths(data, found, chances)
    if refits is not None:
        value, down, up = _debiased(value, down, up, _scores(data, refits))
    low, high = _possible(data, value - down, value + up)
    return replace(result, value=min(max(value, low), high), low=low, high=high)


def _with_behaviour(data: LogModel) -> Estimate:
    found = data.evaluate(data.behaviour)
    if reason := _unsupported(data, found, "the logged behaviour"):
        return Estimate(behaviour_reason=reason)
    down, up = behaviour_half_widths(data, found)
    low, high = _possible(data, found.value - down, found.value + up)
    return Estimate(behaviour_value=found.value, behaviour_low=low, behaviour_high=high)


def _scores(data: LogModel, refits: Iterator[tuple[Bools, Any]]) -> Floats:
    """(halves, 2): what a policy learned from each half is worth on it, and on the rest."""
    scores = []
    for half, policy in refits:
        chances = _completed(data, policy)
        scores.append((data.evaluate(chances, half).value, data.evaluate(chances, ~half).value))
    return np.array(scores)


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
    firsts, longest = np.flatnonzero(log.first), max(len(log) // _PIECES, 1)
    lengths = np.diff(firsts, append=len(log))
    cuts = [
        np.arange(first + longest, first + length, longest)
        for first, length in zip(firsts[lengths > longest], lengths[lengths > longest], strict=True)
    ]
    sizes = np.diff(np.sort(np.concatenate((firsts, *cuts))), append=len(log))
    for _ in range(1 if len(log) > _LARGE else 2):
        half = np.repeat(rng.permutation(len(sizes)) % 2 == 0, sizes)
        yield from (half, ~half)


def _too_little(log: LogData) -> str | None:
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


def _method(data: LogModel, refits: object) -> str:
    episodes = len(data.firsts)
    starts = f"states of the log's {episodes:,} episodes" if episodes > 1 else "state of the log"
    where = f"from the first {starts}"
    if not data.log.has_episodes:
        where = f"for the value averaged over the states of the {len(data.log):,} logged rows"
    text = f"A 95% interval, {where}, by chaining the logged transitions"
    if refits is None:
        return text + _UNSEEN
    return f"{text}, corrected by learning again on half of the log and testing on the other half."
