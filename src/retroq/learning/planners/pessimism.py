"""Pessimism: the default on a log, which discounts the actions whose evidence is thin."""

import numpy as np

from retroq.checks import discount
from retroq.evaluation.standard_errors import StandardErrors
from retroq.exact.empirical import (
    EmpiricalSolution,
    diverted,
    empirical_model,
    remembered_plan,
    solve_empirical,
)
from retroq.problems.counts import Counts

_PASSES = 2
"""The errors depend on the values, so they are found again from the first cautious ones."""


def cautious_plan(counts: Counts, gamma: float) -> EmpiricalSolution:
    """The best policy once each pair's value is lowered by √log(N/n) standard errors.

    Here n counts the pair's samples and N its state's. The lowering moves probability to the
    worst outcome seen from the same state. Unlike a penalty on rewards, that does not add up along
    a path until ending badly looks attractive. The values are no estimate of the policy's worth.
    """
    gamma = discount(gamma)
    model = empirical_model(counts, gamma)
    plan = remembered_plan(counts, gamma, lambda: model)
    for _ in range(_PASSES if len(counts.times) else 0):
        share, outcome, reward = StandardErrors(counts, plan.v, gamma).penalties()
        ends = model.terminated[outcome]
        reward += np.where(
            ends & ~counts.terminated[outcome], gamma * plan.v[counts.successors[outcome]], 0
        )
        plan = solve_empirical(
            counts, diverted(model, share, reward, model.successors[outcome], ends), plan.v
        )
    return plan
