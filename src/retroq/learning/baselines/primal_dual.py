"""Stochastic primal-dual Q-learning (Lee and He, ACC 2019; arXiv:1810.08298).

Q* solves a linear programme: minimise ΣV subject to Q = r + γPV and Q ≤ V. The method descends in
Q and V, and ascends in the multipliers μ and λ ≥ 0 of the two constraints, on sampled gradients.
"""

import math
from typing import NamedTuple

import numpy as np

from retroq.arrays import Array, Floats
from retroq.compiled import inlined, part
from retroq.functions.table import Table
from retroq.learning.baselines.tabular import Synchronous, onward, pair_of
from retroq.learning.configuration import Configuration
from retroq.learning.parts.targets import Periods
from retroq.learning.parts.transition import TERMINATED, Transition
from retroq.problems.policies import best_values

GAME = np.dtype(
    [(name, "i8") for name in ("descends", "moves", "earlier")]
    + [(name, "f8") for name in ("reward", "primal", "dual", "lift", "leaks")]
)
"""`primal` and `dual` are step sizes. `lift` is the gradient of raising all of Q and V at once."""
Q, V, MU, LAMBDA = range(4)
_FIRST_STEP = 0.2


@part
class Saddle(NamedTuple):
    """The two players take a sweep each, so that no sample is used by both.

    Plain descent and ascent circle a saddle point for ever, and only their average converges.
    Three standard remedies damp that: the primal step looks at extrapolated multipliers, each round
    restarts from the average of the last, and the common level of Q and V, whose gradient is 1−γ
    times weaker than the rest, has its own step size.
    """

    q: Table
    iterate: Floats
    """(4, S*A), with the rows Q, V, MU and LAMBDA. V fills only the first S places of its row."""
    ahead: Floats
    sums: Floats
    shares: Floats
    """For each state, the part of its weight in ΣV that each of its pairs carries."""
    game: Array
    periods: Periods
    gamma: float

    def learn(self, step: Transition) -> None:
        self.game[0]["reward"] = max(self.game[0]["reward"], abs(step.reward))
        if self.game[0]["descends"]:
            _descend(self, step)
        else:
            _ascend(self, step)

    def end_sweep(self) -> None:
        game = self.game[0]
        game["descends"] = 1 - game["descends"]
        if not game["descends"]:
            _project(self)
            _average(self)
            _set_step_sizes(self)


@inlined
def _ascend(saddle: Saddle, step: Transition) -> None:
    x, size, pair = saddle.iterate, saddle.game[0]["dual"], pair_of(saddle.q, step)
    mu = size * (step.reward + saddle.gamma * onward(x[V], step) - x[Q, pair])
    lam = max(size * (x[Q, pair] - x[V, step.state]), -x[LAMBDA, pair])
    x[MU, pair] += mu
    x[LAMBDA, pair] += lam
    saddle.ahead[MU, pair], saddle.ahead[LAMBDA, pair] = x[MU, pair] + mu, x[LAMBDA, pair] + lam


@inlined
def _descend(saddle: Saddle, step: Transition) -> None:
    x, game, pair = saddle.iterate, saddle.game[0], pair_of(saddle.q, step)
    mu, lam, share = saddle.ahead[MU, pair], saddle.ahead[LAMBDA, pair], saddle.shares[step.state]
    x[Q, pair] += game["primal"] * (mu - lam)
    x[V, step.state] += game["primal"] * (lam - share)
    leak = 1.0
    if step.ending != TERMINATED:
        x[V, step.next_state] -= game["primal"] * saddle.gamma * mu
        leak -= saddle.gamma
    game["lift"] += leak * mu - share
    game["leaks"] += leak * leak


@inlined
def _project(saddle: Saddle) -> None:
    """Move the common level, and keep values to what the rewards seen could add up to."""
    x, game = saddle.iterate, saddle.game[0]
    shift, reach = (
        game["primal"] * game["lift"] / game["leaks"],
        game["reward"] / (1 - saddle.gamma),
    )
    game["lift"] = game["leaks"] = 0.0
    for row in (Q, V):
        for at in range(x.shape[1]):
            x[row, at] = min(max(x[row, at] + shift, -reach), reach)


@inlined
def _average(saddle: Saddle) -> None:
    x, sums, game = saddle.iterate, saddle.sums, saddle.game[0]
    game["moves"] += 1
    restarts = saddle.periods.count_update()
    for row in range(4):
        for at in range(x.shape[1]):
            sums[row, at] += x[row, at]
            if restarts:
                x[row, at], sums[row, at] = sums[row, at] / game["moves"], 0.0
                saddle.q.weights[at] = x[Q, at]
    if restarts:
        game["earlier"] += game["moves"]
        game["moves"] = 0


@inlined
def _set_step_sizes(saddle: Saddle) -> None:
    """They fall as 1/√t. Their ratio makes the result the same in any unit of reward."""
    game, leak = saddle.game[0], 1 - saddle.gamma
    if game["reward"] > 0:
        size = _FIRST_STEP / math.sqrt(1 + game["earlier"] * leak / 10)
        balance = 2 * game["reward"] * leak
        game["primal"], game["dual"] = size * balance, size / balance


class PrimalDual(Synchronous):
    """`period` is each player's samples in a round. The answer is the last round's average Q."""

    def __init__(self, c: Configuration, seed: int) -> None:
        if c.problem.gamma == 1:
            raise ValueError("method 'primal-dual' needs gamma below 1, which bounds the values")
        super().__init__(c, seed)
        table, gamma = self.table, c.problem.gamma
        periods = self.rounds(math.ceil(1 / (1 - gamma)))
        iterate, ahead, sums = (np.zeros((4, len(table.weights))) for _ in range(3))
        iterate[Q], iterate[V, : len(table.available)] = (
            table.weights,
            best_values(table.weights, table.available),
        )
        shares, game = 1 / np.maximum(table.available.sum(axis=1), 1), np.zeros(1, GAME)
        self.drive(Saddle(table, iterate, ahead, sums, shares, game, periods, gamma))
