"""The long run of a finite Markov chain, given as a dense matrix."""

import numpy as np
from scipy import sparse

from retroq.arrays import Floats
from retroq.exact import linear
from retroq.exact.graph import Graph, reached
from retroq.exact.system import System

_LONGEST_GAP = 2**24


class NoLongRun(ValueError):
    """Which states the chain keeps visiting depends on chance."""


def stationary(matrix: Floats, start: Floats) -> Floats:
    """The share of time that the chain spends in each state, which is exactly 0 in some."""
    chain = _chain(matrix)
    recurrent, classes = Graph(chain).loops(np.ones(chain.size, bool))
    closed = np.unique(classes[recurrent & reached(chain, start > 0)])
    if len(closed) > 1:
        raise NoLongRun(
            f"the behaviour can be trapped in {len(closed)} separate parts of the problem, so it "
            "has no one long run: give restart, the chance that a step is followed by a new episode"
        )
    shares, kept = np.zeros(len(matrix)), np.flatnonzero(classes == closed[0])[::-1]
    shares[kept] = linear.stationary(_chain(matrix[np.ix_(kept, kept)]))
    return shares


def _chain(matrix: Floats) -> System:
    nothing = np.zeros(len(matrix))
    return System.chain(sparse.csr_array(matrix), nothing, nothing, 1.0)


def mixing_time(matrix: Floats, shares: Floats, distance: float) -> int:
    """The fewest steps after which a typical start is this close to the long run.

    The measure is total variation, averaged over stationary starts: the β-mixing coefficient.
    """
    kept = shares > 0
    matrix, shares = matrix[np.ix_(kept, kept)], shares[kept]

    def is_mixed(power: Floats) -> bool:
        return bool(shares @ np.abs(power - shares).sum(axis=1) <= 2 * distance)

    reached, steps, powers = np.eye(len(shares)), 0, [matrix]
    if is_mixed(reached):
        return 0
    while not is_mixed(powers[-1]):
        if 2 ** len(powers) > _LONGEST_GAP:
            raise ValueError(
                f"the behaviour has not mixed after {_LONGEST_GAP:,} steps, as happens where it "
                "goes round in a cycle: give gap or restart"
            )
        powers.append(powers[-1] @ powers[-1])
    for exponent in reversed(range(len(powers) - 1)):
        if not is_mixed(further := reached @ powers[exponent]):
            reached, steps = further, steps + 2**exponent
    return steps + 1
