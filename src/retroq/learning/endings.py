"""At γ = 1, breaking ties so that the episode ends.

Without a discount, an action that goes nowhere for free is worth as much as the best one. A
policy that takes it is greedy, and earns nothing. Worse, noise that lifts such an action's value is
never corrected, since the action is its own TD target.
"""

from dataclasses import replace

import numpy as np

from retroq.functions.learned import Learned
from retroq.problems.counts import Counts

_TIE = 0.01
"""Learned values this close to the best, relative to it, count as equal."""


def heading_for_the_end(learned: Learned, counts: Counts | None) -> Learned:
    """The greedy policy, except where by the outcomes seen it could never end the episode.

    There it takes the way out that gives up the least Q, if that is worth more than a free loop.
    """
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import dijkstra

    if counts is None or learned.q is None or learned.policy is None:
        return learned
    end = counts.n_states
    state, action = np.divmod(counts.pairs, counts.n_actions)
    best = learned.q.max(axis=1)[state]
    value = learned.q[state, action]
    usable = np.isfinite(value) & (value >= np.minimum(best - _TIE * np.abs(best), 0))
    after = np.where(counts.terminated, end, counts.successors)[usable]
    state, action = state[usable], action[usable]
    regret = (best[usable] - value[usable]) / (np.abs(best[usable]).max(initial=0) or 1)
    cost = np.where(action == learned.policy[state], 1e-6 / (end + 1), 1e-6 + regret)
    order = np.argsort(cost, kind="stable")
    cheapest = order[np.unique((after * (end + 1) + state)[order], return_index=True)[1]]
    backwards = csr_array((cost[cheapest], (after[cheapest], state[cheapest])), (end + 1, end + 1))
    towards = dijkstra(backwards, indices=end, return_predecessors=True)[1]
    chosen = cheapest[towards[state[cheapest]] == after[cheapest]]
    policy = learned.policy.copy()
    policy[state[chosen]] = action[chosen]
    return replace(learned, policy=policy)
