"""What the families share: writing a log, and the true gain of a policy over current practice.

A simulator's `units` are a dict of arrays with one entry for each customer, patient or machine.
They hold what is logged, what is hidden, and `t`, the periods since the episode began.
"""

from functools import cached_property
from importlib import import_module
from typing import NamedTuple

import numpy as np
import polars as pl

HALVES = ("tuning", "held_out")
BATCHES = 40  # For the standard error of the truth.
LEAST_DISCOUNT = 0.003  # A rollout stops where γ^t falls below this.


class Truth(NamedTuple):
    value: float
    error: float  # The Monte Carlo standard error.


class Family:
    """A simulator. Subclasses define `start`, `practice`, `reward`, `move` and `reference`.

    Their actions are indices into `actions`. What they draw from `rng` must not depend on the
    actions, so that two policies meet the same random numbers.
    """

    name: str
    state: tuple[str, ...]
    actions: tuple
    gamma: float
    episodes: int
    periods: int  # The most rows that the log has for one episode.
    finite = False  # Whether episodes end after `periods`, or are only cut off there.
    step = "period"
    costs = False  # Whether the log has a cost in place of a reward.
    propensity = False  # Whether the log has the chance of each action taken.
    holds = True  # Whether the state is Markov and the rewards are stationary.
    spread = 1.0  # The standard deviation of a reward about its mean.
    rollouts = 16_000

    def start(self, n, rng):
        """The units at the start of their episodes."""
        raise NotImplementedError

    def practice(self, units):
        """(n, actions): the chances under current practice."""
        raise NotImplementedError

    def reward(self, units, action):
        """The expected reward."""
        raise NotImplementedError

    def move(self, units, action, rng):
        """The entries of `units` that change, as they are in the next period."""
        return {}

    def reference(self, units):
        """The actions of a good policy that uses only the logged state."""
        raise NotImplementedError

    def hazard(self, units, action):
        """The chance that the episode ends with this period."""
        return 0.0

    def outcome(self, units, action, rng):
        """A logged reward, whose mean is `reward`."""
        return self.reward(units, action) + rng.normal(0, self.spread, len(action))

    def clock(self, units):
        """The step column."""
        return units["t"]

    def deployed(self, units):
        """The first units of a rollout, given those that would begin a log."""
        return units

    def observe(self, units):
        """The state columns and the step. NaN and empty text are missing cells."""
        columns = {name: units[name] for name in self.state} | {self.step: self.clock(units)}
        frame = pl.DataFrame(columns, nan_to_null=True)
        return frame.with_columns(pl.col(pl.String).replace("", None))

    @property
    def one_decision(self):
        return self.periods == 1

    @property
    def arguments(self):
        """For `rq.load(frame, **arguments)`."""
        columns = {
            "state": list(self.state),
            "action": "action",
            "reward": "-cost" if self.costs else "reward",
        }
        if self.propensity:
            columns["propensity"] = "chance"
        if self.one_decision:
            return {"gamma": 0, "columns": columns}
        columns |= {"step": self.step, "terminated": "ended"}
        return {"gamma": self.gamma, "episode": "unit", "columns": columns}

    def log(self, seed):
        """A table of current practice, with a row for each unit and period."""
        rng, n = np.random.default_rng([0, seed]), self.episodes
        units, alive, parts = self._begin(n, rng), np.ones(n, bool), []
        for t in range(self.periods):
            chances = self.practice(units)
            action = draw(chances, rng)
            reward = self.outcome(units, action, rng)
            last = self.finite and t == self.periods - 1
            ended = (rng.random(n) < self.hazard(units, action)) | last
            events = {"unit": np.arange(n), "action": pl.Series(self.actions).gather(action)}
            events |= {"cost": -reward} if self.costs else {"reward": reward}
            if self.propensity:
                events["chance"] = chances[np.arange(n), action]
            parts.append(self.observe(units).with_columns(**events, ended=ended).filter(alive))
            units, alive = self._advance(units, action, rng), alive & ~ended
        frame = pl.concat(parts).sort("unit", self.step)
        return frame.drop("unit", self.step, "ended") if self.one_decision else frame

    def gain(self, policy):
        """The true gain of a function from a frame of states to action labels.

        The frame also has the step column. A value is the discounted return from the distribution
        of first states, carried on past the log's cut-off. A fall in cost is a positive gain.
        """

        def choose(units):
            labels = pl.Series(policy(self.observe(units)))
            return labels.replace_strict(self.actions, range(len(self.actions))).to_numpy()

        return self._gain(choose)

    @cached_property
    def reference_gain(self):
        return self._gain(lambda units: np.asarray(self.reference(units), int))

    @cached_property
    def _practice_returns(self):
        return self._returns(None)

    def _gain(self, choose):
        gains = self._returns(choose) - self._practice_returns
        # Rounding errors must not turn no effect into a gain, nor into −0.
        return Truth(round(gains.mean(), 10) + 0.0, gains.std(ddof=1) / BATCHES**0.5)

    def _returns(self, choose):
        """The mean return in each batch of rollouts, under current practice if `choose` is None.

        Rewards are replaced by their means, and endings by the chance of having lasted. Later
        periods count for less, so over an open horizon fewer rollouts are carried on to them.
        """
        rng, picks = np.random.default_rng([1, 0]), np.random.default_rng([1, 1])
        units = self.deployed(self._begin(self.rollouts, rng))
        lasted, total = np.ones(self.rollouts), np.zeros(BATCHES)
        bounded = self.finite or self.one_decision
        for t in range(self.periods if bounded else int(np.emath.logn(self.gamma, LEAST_DISCOUNT))):
            share = 1 if bounded else self.gamma ** (0.7 * t)
            n = int(share * self.rollouts / BATCHES) * BATCHES
            units, lasted = {name: column[:n] for name, column in units.items()}, lasted[:n]
            if choose is None:
                chances = self.practice(units)
                action = draw(chances, picks)
                reward = sum(p * self.reward(units, np.full(n, a)) for a, p in enumerate(chances.T))
            else:
                action = choose(units)
                reward = self.reward(units, action)
            total += self.gamma**t * (lasted * reward).reshape(-1, BATCHES).mean(axis=0)
            lasted = lasted * (1 - self.hazard(units, action))
            units = self._advance(units, action, rng)
        return total

    def _begin(self, n, rng):
        return self.start(n, rng) | {"t": np.zeros(n, int)}

    def _advance(self, units, action, rng):
        return units | self.move(units, action, rng) | {"t": units["t"] + 1}


def draw(chances, rng):
    return (rng.random((len(chances), 1)) > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)


def either(chance):
    """The chances of two actions, from that of the second."""
    return np.column_stack([1 - chance, chance])


def softmax(*scores):
    weights = np.exp(np.column_stack(np.broadcast_arrays(*scores)))
    return weights / weights.sum(axis=1, keepdims=True)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def persist(x, correlation, rng):
    """The next value of an AR(1) process whose stationary law is the standard normal."""
    return correlation * x + rng.normal(0, (1 - correlation**2) ** 0.5, x.shape)


def labels(names, n, rng, p=None):
    return pl.Series(names).gather(rng.choice(len(names), n, p=p))


def among(column, *names):
    return column.is_in(names).to_numpy()


def select(names):
    """The families with these names, or in these halves. Halves are imported only as needed."""
    chosen = []
    for name in names:
        for half in HALVES:
            if name in HALVES and name != half:
                continue
            families = import_module(f"{__package__}.{half}").FAMILIES
            if found := [family for family in families if name in (half, family.name)]:
                chosen += found
                break
        else:
            raise SystemExit(f"{name!r} is not a family, nor one of {', '.join(HALVES)}")
    return chosen
