"""The value of a policy on a log, by chaining rows of any episodes wherever their states match."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from scipy.sparse import csr_array

from retroq.arrays import Bools, Floats, Ints
from retroq.evaluation.standard_errors import varying_share
from retroq.exact.empirical import long_episode, worst_return
from retroq.exact.graph import Graph
from retroq.exact.linear import DENSE, chain_values
from retroq.exact.system import STOP, System
from retroq.problems.log import LogData

Rows: TypeAlias = Ints | slice

_RESTING_VISITS = 10
"""At γ = 1, an unpaid loop with this many rows and no way out is believed to be worth 0."""


@dataclass(frozen=True, eq=False)
class Walk:
    """Where weighted rows lead from the episodes' first states, and what they collect."""

    value: float
    v: Floats
    reached: Floats
    """(S,): the discounted number of visits."""
    lost: float
    """The discounted chance of meeting something that the log does not continue."""
    looping: float
    """The part of `lost` that is due to loops with no way out."""
    guess: float
    """The value put on being lost."""


class LogModel:
    def __init__(self, log: LogData) -> None:
        self.log, self.shape = log, (log.n_states, log.n_actions)
        self.pair: Ints = log.state.astype(np.int64)
        self.pair *= log.n_actions
        self.pair += log.action
        self.visits = self.count(self.pair)
        self.state_visits = self.visits.sum(axis=1)
        self.behaviour = self.visits / np.maximum(self.state_visits, 1)[:, None]
        self.firsts = np.flatnonzero(log.first)
        self.start = np.bincount(log.state[self.firsts], minlength=log.n_states) / len(self.firsts)
        endings = np.count_nonzero(log.terminated) or len(self.firsts)
        length = long_episode(self.visits, int(endings))
        self.worst = worst_return(log.reward, log.terminated, log.gamma, length)
        self.best = -worst_return(-log.reward, log.terminated, log.gamma, length)

    def count(self, pairs: Ints) -> Ints:
        return np.bincount(pairs, minlength=math.prod(self.shape)).reshape(self.shape)

    @cached_property
    def randomness(self) -> float:
        """The share of pairs whose outcome varies."""
        log, differs = self.log, np.zeros(len(self.log), bool)
        for column in (log.reward, np.where(log.terminated, -1, log.next_state)):
            example = np.zeros(self.visits.size, column.dtype)
            example[self.pair] = column
            differs |= column != example[self.pair]
        return varying_share(self.count(self.pair[differs]) > 0, self.visits)

    def walk(self, chances: Floats, part: Bools | None = None) -> Walk:
        """Follow a policy through all rows, or through one part of them.

        A pair that the part lacks falls back on the other rows. Those may have got it chosen, so
        as far as outcomes are random it is valued as the logged behaviour in its state is.
        """
        each = chances / np.maximum(self.visits, 1)
        if part is None:
            used = (each > 0).ravel()[self.pair]
            rows: Rows = slice(None) if used.all() else np.flatnonzero(used)
            return self._walk(rows, each.ravel()[self.pair[rows]])
        inside = self.count(self.pair[part])
        missing = (inside == 0) & (self.visits > 0)
        moved = (chances * missing).sum(axis=1) / np.maximum(self.state_visits, 1)
        spare = (1 - self.randomness) * each * missing + self.randomness * moved[:, None]
        own = chances / np.maximum(inside, 1)
        rows = np.flatnonzero(
            (spare > 0).ravel()[self.pair] | (part & (own > 0).ravel()[self.pair])
        )
        pairs = self.pair[rows]
        return self._walk(rows, spare.ravel()[pairs] + part[rows] * own.ravel()[pairs])

    def _walk(self, rows: Rows, weights: Floats) -> Walk:
        chain, unknown = self._chain(rows, weights)
        endless = np.zeros(chain.size, bool)
        if chain.gamma == 1:
            chain, endless = self._without_loops(chain, rows)
        reached = np.maximum(_visits(chain, self.start), 0)
        unknown = np.where(endless, 1, unknown)
        lost = min(float(reached @ unknown), 1.0)
        # Being lost is valued like starting afresh, which is neither a free exit nor a disaster.
        guess = float(
            np.clip(reached @ chain.rewards / max(1 - lost, 1e-12), self.worst, self.best)
        )
        v = _values(chain.paying(chain.rewards + guess * unknown))
        return Walk(float(self.start @ v), v, reached, lost, float(reached @ endless), guess)

    def _chain(self, rows: Rows, weights: Floats) -> tuple[System, Floats]:
        """The chain of these rows, and what each state's weights lack of 1. That share ends."""
        log, size = self.log, self.log.n_states
        states, ends = log.state[rows], log.terminated[rows]
        rewards = np.bincount(states, weights * log.reward[rows], size).astype(np.float64)
        unknown = np.ones(size) - np.bincount(states, weights, size)
        unknown[unknown < 1e-7] = 0
        endings = unknown + np.bincount(states[ends], weights[ends], size)
        weights[ends] = 0
        moves = csr_array((weights, (states, log.next_state[rows])), (size, size))
        moves.eliminate_zeros()
        return _system(moves, endings, rewards, log.gamma), unknown

    def _without_loops(self, chain: System, rows: Rows) -> tuple[System, Bools]:
        """End the chain in its closed loops, and mark those whose total the log cannot tell."""
        graph = Graph(chain)
        if graph.depths(chain.endings > 0).min() >= 0:
            return chain, np.zeros(chain.size, bool)
        closed, labels = graph.loops(np.ones(chain.size, bool))
        paid = np.bincount(labels, chain.rewards != 0) > 0
        thin = np.bincount(labels[self.log.state[rows]], minlength=len(paid)) < _RESTING_VISITS
        return chain.take(np.where(closed, STOP, chain.owners)), closed & (paid | thin)[labels]


def _system(moves: csr_array, endings: Floats, rewards: Floats, gamma: float) -> System:
    offsets, successors = moves.indptr.astype(np.int64), moves.indices.astype(np.int32, copy=False)
    return System(np.arange(len(offsets)), offsets, successors, moves.data, endings, rewards, gamma)


def _visits(chain: System, start: Floats) -> Floats:
    """The discounted visits to each state, which solve the transposed equations."""
    shape = chain.size, chain.size
    moves = csr_array((chain.weights, chain.successors, chain.offsets), shape).T
    if chain.size <= DENSE:
        return _values(_system(moves.tocsr(), 1 - moves.sum(axis=1), start, chain.gamma))
    # `chain_values` would speed up its iteration in a way that needs rows that sum to 1 or less.
    from scipy.sparse.linalg import LinearOperator, gmres

    from retroq.exact.sparse import sparse_values

    operator = LinearOperator(shape, lambda x: x - chain.gamma * (moves @ x), dtype=np.float64)
    visits, failed = gmres(operator, start, rtol=1e-9, restart=40, maxiter=2)
    if not failed:
        return visits
    backwards = _system(moves.tocsr(), 1 - moves.sum(axis=1), start, chain.gamma)
    return sparse_values(backwards, np.zeros(chain.size), 1e-10 * start.max())[0]


def _values(chain: System) -> Floats:
    goal = 1e-10 * float(np.abs(chain.rewards).max())
    return chain_values(chain, np.zeros(chain.size), goal)[0]
