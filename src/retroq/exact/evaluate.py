"""The exact value of a given policy."""

from typing import Any

import numpy as np

from retroq.arrays import Bools, Floats, Ints, indices, numbers, offsets_of, sums_over
from retroq.compiled import kernel
from retroq.exact.linear import DENSE, chain_values
from retroq.exact.refinement import answer
from retroq.exact.system import STOP, System
from retroq.problems.mdp import MDP
from retroq.problems.outcomes import SUM_TOLERANCE

_TOLERANCE = 1e-9
_WORST = 1e-6
"""Values that cannot be proved this close, relative to the largest, are refused."""


def evaluate(mdp: MDP, policy: Any) -> Floats:
    """(S,): the expected return of (S,) action indices or names, or of (S, A) probabilities.

    At γ = 1 a loop that is never left is worth 0 if it pays nothing, and otherwise ±inf. A total
    that is undefined, as where rewards cancel around such a loop, raises ValueError.
    """
    if isinstance(policy, list | tuple) and all(isinstance(action, str) for action in policy):
        policy = [mdp.actions.index(action) for action in policy]
    system, given = System.of(mdp), numbers("policy", policy)
    if given.shape == (mdp.n_states,):
        chain = _chain_of_actions(mdp, system, given)
    elif given.shape == mdp.available.shape:
        chain = _chain_of_probabilities(mdp, system, given)
    else:
        raise ValueError(
            f"policy must be {mdp.n_states} action indices, or probabilities of shape "
            f"{mdp.available.shape}, but has shape {given.shape}"
        )
    return _finite_values(chain) if mdp.gamma < 1 else _totals(mdp, chain)


def moot_states(mdp: MDP, system: System) -> Bools:
    """Where every action ends the episode for nothing, so that a policy need not name one."""
    matters = (np.diff(system.offsets) > 0) | (mdp.expected_rewards.ravel() != 0)
    return np.asarray(~matters.reshape(mdp.available.shape).any(axis=1))


def _chain_of_actions(mdp: MDP, system: System, given: Floats) -> System:
    if (silent := given == -1).any():
        rows = system.argbest(system.rewards)
        given = np.where(silent & moot_states(mdp, system), rows - system.first[:-1], given)
    actions = indices("policy", np.where(mdp.available.any(axis=1), given, 0))
    if (outside := (actions < 0) | (actions >= mdp.n_actions)).any():
        state = int(outside.argmax())
        raise ValueError(
            f"state {mdp.states[state]!r}: the policy's action index must be 0 to "
            f"{mdp.n_actions - 1}, not {actions[state]}"
        )
    rows = system.first[:-1] + actions
    _check_available(mdp, system, rows)
    return system.take(rows)


def _chain_of_probabilities(mdp: MDP, system: System, given: Floats) -> System:
    moot = moot_states(mdp, system) & ~given.any(axis=1)
    chances = given.copy()
    if (moot := moot | ~mdp.available.any(axis=1)).any():
        chances[moot] = 0
        chances.flat[system.argbest(system.rewards)[moot]] = 1
    sums = chances.sum(axis=1)
    if not (valid := (chances >= 0).all(axis=1) & (np.abs(sums - 1) <= SUM_TOLERANCE)).all():
        state = int(valid.argmin())
        raise ValueError(
            f"state {mdp.states[state]!r}: the policy's probabilities must be at least 0 and sum "
            f"to 1, not {np.array2string(chances[state], threshold=8)}"
        )
    rows = np.flatnonzero(chances)
    _check_available(mdp, system, rows)
    first = offsets_of(np.count_nonzero(chances, axis=1))
    used, shares = system.take(rows, first), (chances / sums[:, None]).ravel()[rows]
    rewards = sums_over(first, shares * used.rewards)
    if mdp.gamma == 1:  # Rounding must not turn a fair gamble into a rewarding loop.
        rewards[np.abs(rewards) <= 1e-15 * sums_over(first, shares * np.abs(used.rewards))] = 0
    return System(
        np.arange(mdp.n_states + 1),
        used.offsets[first],
        used.successors,
        used.weights * np.repeat(shares, np.diff(used.offsets)),
        sums_over(first, shares * used.endings),
        rewards,
        mdp.gamma,
    )


def _check_available(mdp: MDP, system: System, pairs: Ints) -> None:
    if not (allowed := np.isfinite(system.rewards[pairs])).all():
        state, action = divmod(int(pairs[allowed.argmin()]), mdp.n_actions)
        raise ValueError(
            f"state {mdp.states[state]!r}: the policy takes action {mdp.actions[action]!r}, "
            "which is not available there"
        )


def _finite_values(chain: System) -> Floats:
    if chain.size <= DENSE:  # Elimination is accurate whatever the chain, and needs no proof.
        values, bound = chain_values(chain, np.zeros(chain.size), 0.0)[0], 0.0
    else:
        tolerance = _TOLERANCE * min(1.0, float(np.abs(chain.rewards).max()))
        found = answer(chain, np.arange(chain.size), np.zeros(chain.size), tolerance)
        values, bound = found.values, found.bound
    if not bound <= _WORST * max(np.abs(values).max(), np.abs(chain.rewards).max()) < np.inf:
        raise ValueError(
            "this policy's episodes last too long to evaluate in floating point: use a lower gamma"
        )
    return values


def _totals(mdp: MDP, chain: System) -> Floats:
    from retroq.exact.endless import loop_totals  # SciPy is slow to import.
    from retroq.exact.graph import Graph

    graph = Graph(chain)
    if graph.depths(chain.endings > 0).min() >= 0:
        return _finite_values(chain)
    closed, totals = loop_totals(graph)
    gains, loses = (graph.depths(side) >= 0 for side in (totals > 0, totals < 0))
    if (undefined := np.isnan(totals) | (gains & loses)).any():
        raise ValueError(
            f"at gamma=1 the policy's total from state {mdp.states[int(undefined.argmax())]!r} is "
            "undefined: it may loop for ever, and its gains and costs do not settle"
        )
    values = _finite_values(chain.take(np.where(closed | gains | loses, STOP, chain.owners)))
    values[gains], values[loses] = np.inf, -np.inf
    return values


def reachable(mdp: MDP) -> Bools:
    """(S,): whether some policy reaches the state from the start."""
    reached = mdp.start > 0
    stack = np.resize(np.flatnonzero(reached), mdp.n_states)
    firsts = mdp.offsets[:: mdp.n_actions].copy()
    _spread(firsts, mdp.successors, mdp.terminated, reached, stack, int(reached.sum()))
    return reached


def where_reachable(mdp: MDP, q: Floats) -> Floats:
    """Q, with NaN in the states of which no trajectory can tell."""
    return np.where(reachable(mdp)[:, None], q, np.nan)


def largest_errors(tables: Floats, best: Floats) -> Floats:
    """Each table's distance from `best` over the pairs where both are finite. Uses `tables` up."""
    with np.errstate(invalid="ignore"):  # Both are -inf for an unavailable action.
        tables -= best
    errors = np.abs(tables, out=tables).reshape(len(tables), -1)
    errors[~np.isfinite(errors)] = 0
    return errors.max(axis=1)


@kernel
def _spread(
    firsts: Ints, successors: Ints, terminated: Bools, reached: Bools, stack: Ints, size: int
) -> None:
    while size:
        size -= 1
        state = stack[size]
        for outcome in range(firsts[state], firsts[state + 1]):
            if not (terminated[outcome] or reached[successors[outcome]]):
                reached[successors[outcome]] = True
                stack[size] = successors[outcome]
                size += 1
