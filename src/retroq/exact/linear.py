"""The linear equations of one policy's chain: its values, its visits and its closed loops.

A small chain is solved by elimination. A large one is iterated if it mixes fast, and otherwise
left to `sparse`.
"""

import numpy as np

from retroq.arrays import Bools, Floats, Ints
from retroq.exact import kernels
from retroq.exact.graph import Graph
from retroq.exact.sparse import krylov_cycle, sparse_values
from retroq.exact.system import STOP, System

DENSE = 800
"""The most states that are solved by dense elimination."""
_CANCELLED = 1e-12
"""A round trip's reward counts as 0 below this share of the rewards on the way."""


def chain_values(chain: System, guess: Floats, accuracy: float) -> tuple[Floats, float]:
    """Values with a residual near `accuracy` or rounding, and the work done, in outcomes read.

    At γ = 1 every state must be able to reach an end.
    """
    size = chain.size
    if size <= DENSE:
        kernels.eliminate(chain.packed, factors := kernels.new_factors(size))
        return factors[1][3], 2.0 * size**2
    values = guess.copy()
    if chain.is_deterministic:
        order = chain.downstream(np.arange(size))
        kernels.unwind(chain.packed, order, np.zeros(size, bool), values)
        return values, 10 * chain.reads
    if mix(chain, values, accuracy):
        return values, 10.0 * len(chain.weights)
    return sparse_values(chain, guess, accuracy)


def mix(chain: System, values: Floats, accuracy: float) -> bool:
    """Iterate in place while the chain mixes fast, and say whether that reached the accuracy."""
    arguments = chain.packed, values, float(chain.leaks.sum())
    step, before = kernels.step.specialised(*arguments), np.inf
    residual = step(*arguments)
    while residual < 0.7 * before:
        before, enough = residual, max(accuracy, chain.noise(values))
        for _ in range(6):
            if (residual := step(*arguments)) <= enough:
                return True
    return residual <= accuracy


def discounted_visits(chain: System, start: Floats) -> Floats:
    """The discounted number of visits to each state, which solves the transposed equations."""
    moves, visits = chain.matrix().T, np.zeros(chain.size)
    if chain.size > DENSE:  # `mix` would need rows that sum to 1 or less.

        def apply(vector: Floats) -> Floats:
            return vector - chain.gamma * (moves @ vector)

        residual, before, accuracy = start, np.inf, 1e-10 * float(start.max())
        while (size := float(np.abs(residual).max())) < before / 100:
            if size <= accuracy:
                return visits
            visits += krylov_cycle(apply, residual, accuracy, [])
            residual, before = start - apply(visits), size
    backwards = System.chain(moves.tocsr(), 1 - moves.sum(axis=1), start, chain.gamma)
    method = chain_values if chain.size <= DENSE else sparse_values
    return method(backwards, visits, 1e-10 * float(start.max()))[0]


def stationary(chain: System) -> Floats:
    """The share of time in each state of a small chain at γ = 1, where all states communicate."""
    matrix, *_ = factors = kernels.new_factors(chain.size)
    matrix[:] = 0
    kernels.eliminate(chain.packed, factors)
    shares = np.ones(chain.size)
    for state in reversed(range(chain.size - 1)):
        shares[state] = shares[state + 1 :] @ matrix[state + 1 :, state] / matrix[state, state]
        shares[state:] /= shares[state:].sum()
    return shares


def loop_totals(graph: Graph) -> tuple[Bools, Floats]:
    """The states on closed loops at γ = 1, and their totals: 0, ±inf, or NaN if rewards cancel."""
    chain = graph.system
    closed, labels = graph.loops(np.ones(chain.size, bool))
    pays, costs = (
        closed & (np.bincount(labels, side)[labels] > 0)
        for side in (chain.rewards > 0, chain.rewards < 0)
    )
    totals = np.where(pays, np.inf, np.where(costs, -np.inf, 0.0))
    if (mixed := pays & costs).any():
        totals[mixed] = _round_trips(chain, mixed, labels)
    return closed, totals


def _round_trips(chain: System, mixed: Bools, labels: Ints) -> Floats:
    """The total has the sign of the reward from a state until the chain first returns to it."""
    _, firsts, loop = np.unique(labels[mixed], return_index=True, return_inverse=True)
    homes = np.flatnonzero(mixed)[firsts]
    inside = chain.take(np.where(mixed, np.arange(chain.size), STOP))
    trips = inside.ending_at(np.isin(inside.successors, homes))
    net, gross = (
        chain_values(trips.paying(rewards), np.zeros(chain.size), 0.0)[0][homes]
        for rewards in (trips.rewards, np.abs(trips.rewards))
    )
    return np.where(np.abs(net) > _CANCELLED * gross, np.copysign(np.inf, net), np.nan)[loop]
