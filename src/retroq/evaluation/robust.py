"""Value iteration against the most extreme model in an ambiguity set.

It starts from the highest value possible and comes down, so every iterate is a valid bound. A
lower bound is an upper bound on the negated rewards.
"""

from typing import NamedTuple

import numpy as np

from retroq.arrays import Array, Floats, Ints
from retroq.compiled import inlined, kernel
from retroq.evaluation.ambiguity import AmbiguitySet
from retroq.evaluation.ranges import Ranges


class UpperBound(NamedTuple):
    """An upper bound on the values of a policy or, where `greedy`, of the best policy."""

    rewards: Floats
    """The most that each pair can pay on average."""
    weights: Floats
    """(S, A): the policy's probabilities or, where `greedy`, 1 for each available action."""
    v: Floats
    """Each state's bound, then 0 for the episode's end, then the bound on what was not seen."""
    q: Floats
    pivots: Ints
    """For each row, the entry at which probability stopped being moved upwards."""
    gamma: float
    greedy: bool
    all_states: bool
    ending: float
    """What an unseen ending adds after its reward: 0, or -inf where there can be none."""

    @classmethod
    def at(
        cls,
        top: float,
        ambiguity: AmbiguitySet,
        rewards: Floats,
        weights: Floats,
        available: Array,
        gamma: float,
        greedy: bool,
        all_states: bool,
        ranges: Ranges,
    ) -> "UpperBound":
        ending = 0.0 if ranges.can_end else -np.inf
        unseen = max(top, ending) if ranges.can_continue else 0.0
        v = np.concatenate((np.where(available.any(axis=1), top, 0.0), [0.0, unseen]))
        q = np.where(weights > 0, top, -np.inf)
        pivots, all_states = ambiguity.offsets[:-1].copy(), all_states and ranges.can_continue
        return cls(rewards, weights, v, q, pivots, gamma, greedy, all_states, ending)


def extreme(ambiguity: AmbiguitySet, values: Floats) -> Floats:
    """The probabilities within the set that give each row its highest mean of `values`."""
    begins, sizes = ambiguity.offsets[:-1], np.diff(ambiguity.offsets)
    rows = np.repeat(np.arange(len(sizes)), sizes)
    order = np.lexsort((-values[ambiguity.successors], rows))
    room = (ambiguity.most - ambiguity.least)[order]
    before = np.cumsum(room) - room
    spare = 1 - np.add.reduceat(ambiguity.least, begins) + before[begins]
    chances = ambiguity.least.copy()
    chances[order] += np.clip(spare[rows] - before, 0, room)
    return chances


@kernel
def descend(ambiguity: AmbiguitySet, upper: UpperBound, sweeps: int) -> float:
    """Lower the bound in place, and return the largest fall in the last sweep."""
    v, q, weights = upper.v, upper.q, upper.weights
    n_states, n_actions = q.shape
    fall = 0.0
    for _ in range(sweeps):
        fall, highest = 0.0, upper.ending
        for state in range(n_states):
            value, fresh = 0.0, -1
            for step in range(n_actions):
                # A stale Q is still a bound, so only the one that leads needs renewing.
                action = _leader(q, state) if upper.greedy else step
                if action != fresh and weights[state, action] > 0:
                    pair, fresh = state * n_actions + action, action
                    onward = _highest_onward(ambiguity, v, upper.pivots, pair)
                    backup = upper.rewards[pair] + upper.gamma * onward
                    q[state, action] = min(q[state, action], backup)
                    value += weights[state, action] * q[state, action]
                elif upper.greedy:
                    break
            if fresh >= 0:
                value = q[state, _leader(q, state)] if upper.greedy else value
                fall = max(fall, v[state] - value)
                v[state] = value
            highest = max(highest, v[state])
        if upper.all_states:
            fall = max(fall, v[n_states + 1] - highest)
            v[n_states + 1] = highest
        if fall == 0:
            break
    return fall


@inlined
def _leader(q: Floats, state: int) -> int:
    best = 0
    for action in range(1, q.shape[1]):
        if q[state, action] > q[state, best]:
            best = action
    return best


@inlined
def _highest_onward(ambiguity: AmbiguitySet, v: Floats, pivots: Ints, row: int) -> float:
    """The mean under `extreme`, by its dual: bisect for the value at which spare mass runs out.

    Any pivot gives an upper bound, and the last sweep's pivot is nearly always the best.
    """
    begin, end = ambiguity.offsets[row], ambiguity.offsets[row + 1]
    below, above, bound = -np.inf, np.inf, np.inf
    entry = pivots[row]
    while entry >= 0:
        pivot = total = v[ambiguity.successors[entry]]
        mass = tied = 0.0
        for i in range(begin, end):
            excess = v[ambiguity.successors[i]] - pivot
            chance = ambiguity.most[i] if excess > 0 else ambiguity.least[i]
            total += chance * excess
            mass += chance
            tied += ambiguity.most[i] - chance if excess == 0 else 0.0
        if total < bound:
            bound, pivots[row] = total, entry
        if mass > 1:
            below = pivot
        elif mass + tied < 1:
            above = pivot
        else:
            break
        entry = _middle(ambiguity, v, row, below, above)
    return bound


@inlined
def _middle(ambiguity: AmbiguitySet, v: Floats, row: int, below: float, above: float) -> int:
    """The middle one of the row's entries with a value between the two, or -1 if there is none."""
    left = 0
    for i in range(ambiguity.offsets[row], ambiguity.offsets[row + 1]):
        left += below < v[ambiguity.successors[i]] < above
    for i in range(ambiguity.offsets[row], ambiguity.offsets[row + 1]):
        if below < v[ambiguity.successors[i]] < above:
            left -= 2
            if left <= 0:
                return i
    return -1
