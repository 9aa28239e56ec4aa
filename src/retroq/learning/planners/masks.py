"""Planning where a state's action mask is not the same at every visit."""

import math

import numpy as np

from retroq.arrays import sums_over
from retroq.exact.empirical import EmpiricalSolution, empirical_model
from retroq.learning.samplers.bridge import ChangingMasks
from retroq.learning.settings import effective_horizon
from retroq.problems.counts import Counts
from retroq.problems.policies import best_values


def with_offers(
    plan: EmpiricalSolution, counts: Counts, changing: ChangingMasks, gamma: float
) -> EmpiricalSolution:
    """Value iteration from `plan`, where a state is worth the mean of its best offered action."""
    model, q = empirical_model(counts, gamma), plan.q
    going = model.probabilities * ~model.terminated
    offered = changing.masks & model.available[changing.states]
    for _ in range(math.ceil(100 * effective_horizon(gamma))):
        values = best_values(q, model.available)
        values[changing.states] = 0
        np.add.at(
            values, changing.states, changing.shares * best_values(q[changing.states], offered)
        )
        future = sums_over(model.offsets, going * values[model.successors]).reshape(q.shape)
        q, last = np.where(model.available, model.expected_rewards + gamma * future, -np.inf), q
        if np.allclose(q, last, rtol=1e-12, atol=0):
            break
    return EmpiricalSolution(q, values, np.where(plan.policy < 0, -1, q.argmax(axis=1)))
