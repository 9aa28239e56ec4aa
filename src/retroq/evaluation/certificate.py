"""How far a policy can be from optimal, proven from samples alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from retroq.arrays import Floats
from retroq.checks import discount, number
from retroq.evaluation.ambiguity import AmbiguitySet, ambiguity_set, level_of, reward_bounds
from retroq.evaluation.ranges import NoCertificate, Range, Ranges, check_log, slack, span
from retroq.evaluation.robust import UpperBound, descend, extreme
from retroq.problems.counts import Counts
from retroq.problems.labels import amount
from retroq.problems.log import LogData
from retroq.problems.mdp import MDP
from retroq.problems.policies import as_probabilities
from retroq.problems.problem import Problem
from retroq.problems.simulator import Simulator

__all__ = ["Certificate", "NoCertificate", "certify"]

_SWEEPS_AT_ONCE = 16
_SWEEP_LIMIT = 2_000
_SMALL_WORK = 50_000_000
"""A small problem may go past the sweep limit, up to this many visits to outcomes."""


@dataclass(frozen=True, eq=False)
class Certificate:
    """Bounds that all hold together with probability at least 1 - `delta`."""

    gap: float
    """The most by which the optimal value exceeds the policy's, from the start distribution."""
    delta: float
    lower: float
    """The least that the policy is worth, from the start distribution."""
    upper: float
    """The most that any policy is worth, from the start distribution."""
    state_lower: Floats
    state_upper: Floats
    assumptions: tuple[str, ...]

    @property
    def state_gaps(self) -> Floats:
        return np.maximum(self.state_upper - self.state_lower, 0)


@dataclass(frozen=True, eq=False)
class Proof:
    """A certificate with its working, which shows where the gap comes from."""

    certificate: Certificate
    ambiguity: AmbiguitySet
    best: UpperBound
    loss: UpperBound
    """Bounds the policy's negated values."""


def certify(
    counts: Counts,
    policy: Any,
    gamma: float,
    *,
    delta: float = 0.05,
    reward_range: Range | None = None,
    return_range: Range | None = None,
    all_states: bool = False,
) -> Certificate:
    """Bound the gap of any policy, even one chosen from these counts, whenever sampling stopped.

    `all_states` says that the counts list every state there is, as a model's do. Otherwise an
    outcome that was never seen may lead to a new state, of any value that the ranges allow.
    """
    gamma, delta = discount(gamma), number("delta", delta, 0, 1, strict=True)
    ranges = Ranges.declared(gamma, reward_range, return_range)
    return prove(counts, policy, gamma, delta, ranges, bool(all_states)).certificate


def prove(
    counts: Counts, policy: Any, gamma: float, delta: float, ranges: Ranges, all_states: bool
) -> Proof:
    if not counts.can_end:
        ranges = ranges.without_endings(gamma)
    ranges.check(counts)
    available = counts.available
    chances = as_probabilities(policy, *available.shape)
    if (barred := np.argwhere((chances > 0) & ~available)).size:
        raise ValueError(
            f"the policy takes unavailable action {barred[0, 1]} in state {barred[0, 0]}"
        )
    level = level_of(counts, delta, all_states)
    ambiguity = ambiguity_set(counts, level)
    least, most = reward_bounds(counts, ranges.rewards, level)
    bottom, top = ranges.returns
    allowed = np.ascontiguousarray(available, dtype=np.float64)
    common = all_states, ranges
    best = UpperBound.at(top, ambiguity, most, allowed, available, gamma, True, *common)
    loss = UpperBound.at(-bottom, ambiguity, -least, chances, available, gamma, False, *common)
    settled = _tighten(ambiguity, best, loss)
    if (best.v + loss.v).min() < -slack(ranges.returns):
        raise ValueError(
            f"the data contradict returns from {span(ranges.returns)}: widen return_range "
            "(--return-range)"
        )
    # A start that was never seen is in a state, and so is no ending.
    highest, losses = (
        np.append(bound.v[:-1], bound.v[:-2].max() if all_states else limit)
        for bound, limit in ((best, top), (loss, -bottom))
    )
    certificate = Certificate(
        gap=max(_from_start(counts, ambiguity, highest + losses), 0.0),
        delta=delta,
        lower=0.0 - _from_start(counts, ambiguity, losses),
        upper=_from_start(counts, ambiguity, highest),
        state_lower=0.0 - loss.v[:-2],
        state_upper=best.v[:-2],
        assumptions=_assumptions(counts, chances, ranges, all_states, settled),
    )
    return Proof(certificate, ambiguity, best, loss)


def _tighten(ambiguity: AmbiguitySet, best: UpperBound, loss: UpperBound) -> bool:
    """Sweep until the rest could narrow the gaps by about 0.1%; say whether that was reached."""
    acting = best.weights.any(axis=1)
    horizon = 1 / max(1 - best.gamma, 1e-4)
    for _ in range(0, max(_SWEEP_LIMIT, _SMALL_WORK // len(ambiguity.successors)), _SWEEPS_AT_ONCE):
        fall = descend(ambiguity, best, _SWEEPS_AT_ONCE) + descend(ambiguity, loss, _SWEEPS_AT_ONCE)
        narrowest = (best.v + loss.v)[:-2].min(where=acting, initial=np.inf)
        if fall * horizon <= 1e-3 * narrowest or narrowest < 0:
            return True
    return False


def _from_start(counts: Counts, ambiguity: AmbiguitySet, bounds: Floats) -> float:
    if counts.start is not None:
        return float(counts.start @ bounds[:-2])
    begin = ambiguity.offsets[-2]
    columns: list[Any] = [column[begin:] for column in ambiguity[1:]]
    row = AmbiguitySet(ambiguity.offsets[-2:] - begin, *columns)
    return float(extreme(row, bounds) @ bounds[row.successors])


def _assumptions(
    counts: Counts, chances: Floats, ranges: Ranges, all_states: bool, settled: bool
) -> tuple[str, ...]:
    said = [
        "The reward and the next state depend only on the recorded state and action, by a law "
        "that does not change, and no step was left out because of its outcome.",
        *ranges.assumptions,
        "The listed states are all that there are."
        if all_states
        else "An outcome that was never seen may lead to a state that is not in the data.",
        f"The optimum is over the {amount(counts.n_actions, 'known action')}, tried or not, "
        "wherever the problem does not rule them out.",
    ]
    has_offset = not ranges.rewards[0] <= 0 <= ranges.rewards[1]
    if has_offset and ranges.can_end and not counts.terminated.any():
        said.append(
            "No episode ended in the data, but an outcome that was never seen may end one. If "
            "none can, return_range (--return-range) says so and narrows the gap."
        )
    if not counts.has_episodes:
        said.append(
            "The rows do not form episodes, so the bounds are for the value averaged over the "
            "states of the logged rows."
        )
    elif counts.start is None:
        episodes = amount(counts.start_counts.sum(), "episode")
        said.append(
            "Each episode's first state is an independent draw from the start distribution, and "
            f"the gap includes the sampling error of {episodes}."
        )
    if (counts.available.any(axis=1) & ~chances.any(axis=1)).any():
        said.append("Where the policy recommends nothing, the worst possible return is assumed.")
    if not settled:
        said.append("The bounds hold, but were still narrowing when their computation was stopped.")
    return tuple(said)


@dataclass(frozen=True)
class CertificateRequest:
    """A certificate's chance of failing, and what is declared of the rewards."""

    delta: float
    reward_range: Any
    return_range: Any
    all_states: bool

    @classmethod
    def of(cls, problem: Problem, request: Mapping[str, Any]) -> "CertificateRequest":
        delta = number("delta", request.get("delta", 0.05), 0, 1, strict=True)
        rewards = request.get("reward_range", getattr(problem, "reward_range", None))
        asked = cls(
            delta, rewards, request.get("return_range"), isinstance(problem, MDP | Simulator)
        )
        try:
            Ranges.declared(problem.gamma, asked.reward_range, asked.return_range)
            if problem.states is None:
                raise NoCertificate("no certificate: it needs finite states")
        except NoCertificate:
            if "epsilon" in request:
                raise
        if isinstance(problem, LogData):
            check_log(problem, asked.reward_range, asked.return_range)
        return asked

    def certify(self, counts: Counts, policy: Any, gamma: float) -> Certificate:
        return certify(counts, policy, gamma, **vars(self))
