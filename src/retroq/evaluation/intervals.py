"""How far a value stitched from a log may be from the truth, for a policy fixed in advance."""

import math

import numpy as np

from retroq.arrays import Floats, Ints
from retroq.evaluation.log_model import LogModel, Walk

_NORMAL = 1.96
_TAIL = 0.025


def policy_margins(data: LogModel, walk: Walk, chances: Floats) -> tuple[float, float]:
    """The 95% margins below and above the value of a policy."""
    flow = (walk.reached[:, None] * chances).ravel()
    return _Residuals(data, walk, data.pair, data.visits.ravel(), flow).margins()


def behaviour_margins(data: LogModel, walk: Walk) -> tuple[float, float]:
    """The same for the logged behaviour, whose choice of action is one more source of noise."""
    return _Residuals(data, walk, data.log.state, data.state_visits, walk.reached).margins()


class _Residuals:
    """Each row's target r + γ·V(s′), less the mean of its group: a pair, or a state.

    To first order, a row moves the value by its residual times its group's leverage, which is the
    group's discounted visits under the policy (its flow) over its number of rows.
    """

    def __init__(self, data: LogModel, walk: Walk, group: Ints, visits: Ints, flow: Floats) -> None:
        log = data.log
        self.data, self.walk, self.group, self.samples = data, walk, group, np.maximum(visits, 1)
        self.flow = flow * (visits > 0)
        self.leverage = self.flow / self.samples
        self.rows = walk.v[log.next_state] * ~log.terminated * log.gamma + log.reward
        self.lowest, self.highest = float(self.rows.min()), float(self.rows.max())
        self.span = self.highest - self.lowest
        if self.span <= 1e-9 * abs(self.highest):  # Then their size is the only scale there is.
            self.span = abs(self.highest)
        self.means = np.bincount(group, self.rows, len(visits)) / self.samples
        self.rows -= self.means[group]

    def margins(self) -> tuple[float, float]:
        data, walk = self.data, self.walk
        noise = _NORMAL * math.sqrt(max(self._variance(), self._variance_by_episode()))
        down = math.hypot(noise, self._surprise(self.means - self.lowest, -self.rows.min()))
        up = math.hypot(noise, self._surprise(self.highest - self.means, self.rows.max()))
        down, up = (down * self._stretch(), up) if walk.value < 0 else (down, up * self._stretch())
        return (
            down + walk.lost * (walk.guess - data.worst),
            up + walk.lost * (data.best - walk.guess),
        )

    def _variance(self) -> float:
        """With one imagined row in each group, and one imagined start among the logged states."""
        data, used = self.data, self.flow > 0
        squares = np.bincount(self.group, self.rows**2, len(self.flow))
        imagined = data.randomness * self.span**2 / 4
        pooled = (squares[used].sum() + imagined) / ((self.samples[used] - 1).sum() + 1)
        episodes, apart = len(data.firsts), (self.walk.v - self.walk.value) ** 2
        starts = episodes * data.start @ apart + data.state_visits @ apart / len(data.log)
        return float(self.leverage**2 @ (squares + pooled) + starts / episodes**2)

    def _variance_by_episode(self) -> float:
        """Where the recorded state is not the whole story, an episode's residuals go together."""
        firsts, walk = self.data.firsts, self.walk
        effects = np.add.reduceat(self.leverage[self.group] * self.rows, firsts)
        effects += (walk.v[self.data.log.state[firsts]] - walk.value) / len(firsts)
        return float(effects @ effects)

    def _surprise(self, room: Floats, largest: float) -> float:
        """The effect of the log's largest residual, had it been missed where it matters most."""
        missed = 1 - _TAIL ** (1 / self.samples)
        imagined = self.span / (1 + np.count_nonzero(self.samples > 1))
        return float(np.max(self.flow * missed * np.maximum(np.minimum(room, largest), imagined)))

    def _stretch(self) -> float:
        """A value grows as 1 over the rate of endings, which skews its error away from 0."""
        endings = np.bincount(self.group[self.data.log.terminated], minlength=len(self.flow))
        error = math.sqrt(self.leverage**2 @ (endings * (1 - endings / self.samples)))
        return 1 / (1 - min(_NORMAL * error, 0.5))
