"""The value of a policy on a log's empirical model, which chains rows wherever states match."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from retroq.arrays import Array, Bools, Floats, Ints
from retroq.evaluation.folds import unit_sizes
from retroq.evaluation.standard_errors import varying_share
from retroq.exact.empirical import extreme_returns, observed_model
from retroq.exact.graph import Graph
from retroq.exact.linear import chain_values, discounted_visits
from retroq.exact.system import STOP, System, reward_scale
from retroq.problems.log import LogData

_RESTING_VISITS = 10
"""At γ = 1, an unpaid loop with this many rows and no way out is believed to be worth 0."""


def dot(a: Floats, b: Array) -> float:
    """`a @ b` without BLAS, whose threads cost more to wake than such a product takes."""
    return float(np.sum(a * b))


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Where a policy leads from the log's start states, and what it collects."""

    value: float
    reached: Floats
    """(S,): the discounted number of visits."""
    unsupported: float
    """The discounted chance of meeting something that the log does not continue."""
    looping: float
    """The part of `unsupported` that is due to loops with no way out."""
    imputed: float
    """The value put on what is unsupported."""
    chain: System
    """The policy's chain, whose rewards include that value."""
    scale: float
    """Of the logged rewards."""

    @cached_property
    def v(self) -> Floats:
        return chain_values(self.chain, np.zeros(self.chain.size), 1e-8 * self.scale)[0]


class LogModel:
    def __init__(self, log: LogData) -> None:
        self.log, self.counts, self.shape = log, log.counts(), (log.n_states, log.n_actions)
        self.system = System.of(observed_model(self.counts, log.gamma))
        self.visits = self.counts.visits
        self.state_visits = self.visits.sum(axis=1)
        self.behaviour = self.visits / np.maximum(self.state_visits, 1)[:, None]
        self.firsts, self.starts = np.flatnonzero(log.first), np.flatnonzero(log.starts)
        self.start = np.bincount(log.state[self.starts], minlength=log.n_states) / len(self.starts)
        self.worst, self.best = extreme_returns(self.counts, log.reward, log.terminated, log.gamma)
        self.scale = reward_scale(log.reward)
        self.randomness = varying_share(self.counts)

    @cached_property
    def pair(self) -> Ints:
        """The pair of each row."""
        return self.log.pairs()

    @cached_property
    def unit_firsts(self) -> Ints:
        sizes = unit_sizes(self.log)
        return np.cumsum(sizes) - sizes

    def evaluate(self, chances: Floats, part: Bools | None = None) -> Evaluation:
        """Follow a policy through the model of all rows, or of one part of them.

        A pair that the part lacks falls back on the other rows. Those may have got it chosen, so
        as far as outcomes are random it is valued as the logged behaviour in its state is.
        """
        chances = chances * (self.visits > 0)
        if part is None:
            return self._solve([(self.system, chances)], (chances > 0) * self.visits)
        counts = self.log.counts(part)
        own = chances * (counts.visits > 0)
        missing = chances - own
        as_logged = missing.sum(axis=1, keepdims=True) * self.behaviour
        spare = (1 - self.randomness) * missing + self.randomness * as_logged
        inside = System.of(observed_model(counts, self.log.gamma))
        rows = np.where(spare > 0, self.visits, (own > 0) * counts.visits)
        fallback = [(self.system, spare)] if spare.any() else []
        return self._solve([(inside, own), *fallback], rows)

    def _solve(self, mixture: list[tuple[System, Floats]], rows: Ints) -> Evaluation:
        """`mixture` holds models with (S, A) shares of their pairs, and `rows` the rows in use."""
        chain, unknown = _chain(mixture)
        endless = np.zeros(chain.size, bool)
        if chain.gamma == 1:
            chain, endless = _without_loops(chain, rows.sum(axis=1))
        reached = np.maximum(discounted_visits(chain, self.start), 0)
        unknown = np.where(endless, 1, unknown)
        unsupported = min(dot(reached, unknown), 1.0)
        # What is unsupported is valued like starting afresh, which is neither a free exit nor a
        # disaster. The divisor is 1 - unsupported, in a form whose errors cancel in any offset.
        supported = (1 - chain.gamma) * (1 - unknown) + chain.gamma * (chain.endings - unknown)
        afresh = dot(reached, chain.rewards) / max(dot(reached, supported), 1e-12)
        imputed = float(np.clip(afresh, self.worst, self.best))
        value = afresh + unsupported * (imputed - afresh)
        chain = chain.paying(chain.rewards + imputed * unknown)
        return Evaluation(
            value, reached, unsupported, dot(reached, endless), imputed, chain, self.scale
        )


def _chain(mixture: list[tuple[System, Floats]]) -> tuple[System, Floats]:
    """The mixture as one chain, and what each state's shares lack of 1. That share ends."""
    chains = [system.mixed(shares.ravel()) for system, shares in mixture]
    unknown = 1 - np.sum([shares.sum(axis=1) for _, shares in mixture], axis=0)
    unknown[unknown < 1e-7] = 0
    moves = sum((chain.matrix() for chain in chains[1:]), chains[0].matrix())
    moves.sum_duplicates()
    endings = unknown + np.sum([chain.endings for chain in chains], axis=0)
    rewards = np.sum([chain.rewards for chain in chains], axis=0)
    return System.chain(moves, endings, rewards, chains[0].gamma), unknown


def _without_loops(chain: System, rows: Ints) -> tuple[System, Bools]:
    """End the chain in its closed loops, and mark those whose total the log cannot tell."""
    graph = Graph(chain)
    if graph.depths(chain.endings > 0).min() >= 0:
        return chain, np.zeros(chain.size, bool)
    closed, labels = graph.loops(np.ones(chain.size, bool))
    paid = np.bincount(labels, chain.rewards != 0) > 0
    thin = np.bincount(labels, rows) < _RESTING_VISITS
    return chain.take(np.where(closed, STOP, chain.owners)), closed & (paid | thin)[labels]
