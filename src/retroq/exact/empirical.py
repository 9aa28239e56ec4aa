"""The empirical model of some counts, and its optimum."""

from dataclasses import dataclass, replace

import numpy as np

from retroq.arrays import Bools, Floats, Ints, offsets_of
from retroq.checks import discount
from retroq.exact.solve import solve
from retroq.exact.system import System
from retroq.problems.counts import Counts
from retroq.problems.labels import Labels
from retroq.problems.mdp import MDP


@dataclass(frozen=True, eq=False)
class EmpiricalSolution:
    q: Floats
    """(S, A), with -inf for a pair that was never tried."""
    v: Floats
    policy: Ints
    """(S,) action indices, with -1 where no action was tried."""


def empirical_plan(counts: Counts, gamma: float) -> EmpiricalSolution:
    """The best policy if outcomes are exactly as frequent as they were seen to be."""
    gamma = discount(gamma)
    return solve_empirical(counts, empirical_model(counts, gamma))


def dead_end_value(counts: Counts, gamma: float) -> float:
    """The value of a state that was reached but never acted in.

    It is below the worst future that was seen, so that leaving the data never wins a tie.
    """
    gamma = discount(gamma)
    rewards = counts.reward_sums / counts.times
    endings = counts.times[counts.terminated].sum() or counts.start_counts.sum()
    terms = counts.terminated, gamma, long_episode(counts.visits, int(endings))
    worst, best = worst_return(rewards, *terms), -worst_return(-rewards, *terms)
    scale = best - worst if best - worst > 1e-3 * abs(worst) else abs(worst) or 1.0
    return worst - scale / 10


def long_episode(visits: Ints, endings: int) -> float:
    """A length that few episodes exceed: a step for each state that acts, and ten mean lengths."""
    return float(np.count_nonzero(visits.sum(axis=1)) + 10 * visits.sum() / max(endings, 1))


def worst_return(rewards: Floats, terminated: Bools, gamma: float, length: float) -> float:
    """The lowest return that these rewards can make; at γ = 1, in `length` steps and an ending."""
    step = float(rewards.min(where=~terminated, initial=np.inf))
    end = float(rewards.min(where=terminated, initial=np.inf))
    if gamma == 1:
        return min(step, 0.0) * length + (end if terminated.any() else 0.0)
    return min(step / (1 - gamma), end) if len(rewards) else 0.0


def empirical_model(counts: Counts, gamma: float) -> MDP:
    """The tried pairs alone. A step into a dead end terminates, and collects that state's value."""
    tried = counts.visits > 0
    visits = np.maximum(counts.visits, 1)
    stuck = (counts.visits.sum(axis=1) == 0)[counts.successors] & ~counts.terminated
    paid = counts.per_pair(counts.reward_sums)
    if stuck.any():
        values = _idle_values(counts, gamma)[counts.successors]
        paid += gamma * counts.per_pair(stuck * counts.times * values)
    return MDP(
        offsets=counts.offsets.astype(np.int64),
        successors=counts.successors.astype(np.int32),
        probabilities=counts.times / np.repeat(visits.ravel(), np.diff(counts.offsets)),
        terminated=counts.terminated | stuck,
        outcome_rewards=None,
        expected_rewards=paid / visits,
        available=tried,
        start=np.full(counts.n_states, 1 / counts.n_states),
        states=Labels(range(counts.n_states), "state"),
        actions=Labels(range(counts.n_actions), "action"),
        gamma=gamma,
    )


def _idle_values(counts: Counts, gamma: float) -> Floats:
    """0, except in the states that were reached, could have acted and never did."""
    dead = np.zeros(counts.n_states, bool)
    dead[counts.successors[~counts.terminated]] = True
    dead &= counts.available.any(axis=1) & ~counts.visits.any(axis=1)
    return dead * (dead_end_value(counts, gamma) if dead.any() else 0.0) + 0.0


def solve_empirical(counts: Counts, model: MDP) -> EmpiricalSolution:
    acting = model.available.any(axis=1)
    idle = np.zeros(counts.n_states) if acting.all() else _idle_values(counts, model.gamma)
    if not acting.any():
        return EmpiricalSolution(
            np.full(model.available.shape, -np.inf), idle, np.full(counts.n_states, -1)
        )
    tolerance = 1e-9 * (float(np.abs(model.expected_rewards).max()) or 1.0)
    try:
        best = solve(model, tolerance)
    except ValueError:
        if model.gamma < 1:
            raise
        best = solve(_with_exits(counts, model), tolerance)
    return EmpiricalSolution(best.q, np.where(acting, best.v, idle), best.policy)


def _with_exits(counts: Counts, model: MDP) -> MDP:
    """Open the loops whose total is infinite at γ = 1, which thin data show where there are none.

    A pair on such a loop, seen n times, leads to a dead end with probability 1 / (n + 1).
    """
    from retroq.exact.graph import Graph  # SciPy is slow to import.

    system = System.of(model)
    graph = Graph(system)
    trapped = graph.depths(graph.having(system.endings > 0))[system.owners] < 0
    endless = graph.loops(model.available.ravel())[0]
    endless &= (system.rewards > 0) | (trapped & (system.rewards < 0))
    share = endless.reshape(model.available.shape) / (counts.visits + 1)
    ones = np.ones(counts.n_states)
    return diverted(model, share, dead_end_value(counts, 1) * ones, 0 * ones, ones > 0)


def diverted(
    model: MDP, share: Floats, reward: Floats, successor: Floats | Ints, ends: Bools
) -> MDP:
    """The model in which a share of each pair's outcomes gives way to one outcome per state."""
    sizes, added = np.diff(model.offsets), share.ravel() > 0
    places, states = model.offsets[1:][added], np.flatnonzero(added) // model.n_actions
    kept = np.repeat(1 - share.ravel(), sizes) * model.probabilities
    kept = np.insert(kept, places, share.ravel()[added])
    return replace(
        model,
        offsets=offsets_of(sizes + added),
        successors=np.insert(model.successors, places, successor[states]),
        probabilities=kept,
        terminated=np.insert(model.terminated, places, ends[states]),
        expected_rewards=(1 - share) * model.expected_rewards + share * reward[:, None],
    )
