"""The 95% confidence interval of an off-policy estimate, for a policy fixed in advance."""

import math
from typing import NamedTuple

import numpy as np

from retroq.arrays import Floats, Ints
from retroq.evaluation.log_model import Evaluation, LogModel, dot

_NORMAL = 1.96
_TAIL = 0.025


class Margins(NamedTuple):
    down: float
    up: float
    effects: Floats
    """Each unit's influence on the value."""
    observed: float
    """The part of the margins that those influences stand for. The rest allows for the unseen."""


def policy_margins(data: LogModel, found: Evaluation, chances: Floats) -> Margins:
    """How far the interval reaches below and above the value of a policy."""
    flow = (found.reached[:, None] * chances).ravel()
    return _Residuals(data, found, data.pair, data.visits.ravel(), flow).margins()


def behaviour_margins(data: LogModel, found: Evaluation) -> Margins:
    """The same for the logged behaviour, whose choice of action is one more source of noise."""
    return _Residuals(data, found, data.log.state, data.state_visits, found.reached).margins()


class _Residuals:
    """Each row's TD target r + γ·V(s′), less the mean of its group: a pair, or a state.

    To first order, a row moves the value by its residual times its group's leverage, which is the
    group's discounted visits under the policy (its flow) over its number of rows.
    """

    def __init__(
        self, data: LogModel, found: Evaluation, group: Ints, visits: Ints, flow: Floats
    ) -> None:
        log = data.log
        self.data, self.found, self.group, self.samples = data, found, group, np.maximum(visits, 1)
        self.flow = flow * (visits > 0)
        self.leverage = self.flow / self.samples
        self.rows = found.v[log.next_state] * ~log.terminated * log.gamma + log.reward
        lowest, highest = float(self.rows.min()), float(self.rows.max())
        self.rows -= lowest  # Sums of many rows would lose digits to a common offset.
        self.span = self.highest = highest - lowest
        # Equal targets leave their size as the only scale there is.
        if self.span <= 1e-9 * (np.ptp(log.reward) or abs(highest)):
            self.span = abs(highest)
        self.means = np.bincount(group, self.rows, len(visits)) / self.samples
        self.rows -= self.means[group]

    def margins(self) -> Margins:
        data, found = self.data, self.found
        (variance, imagined), effects = self._variance(), self._effects()
        # Where the recorded state is not the whole story, an episode's residuals go together.
        by_episode = np.add.reduceat(effects, data.firsts)
        variance = max(variance + imagined, dot(by_episode, by_episode))
        noise = _NORMAL * math.sqrt(variance)
        down = math.hypot(noise, self._unseen(self.means, -self.rows.min()))
        up = math.hypot(noise, self._unseen(self.highest - self.means, self.rows.max()))
        down, up = (down * self._skew(), up) if found.value < 0 else (down, up * self._skew())
        return Margins(
            down + found.unsupported * (found.imputed - data.worst),
            up + found.unsupported * (data.best - found.imputed),
            np.add.reduceat(effects, data.unit_firsts),
            _NORMAL * math.sqrt(max(variance - imagined, 0)),
        )

    def _variance(self) -> tuple[float, float]:
        """With an imagined start among the logged states; and what a row more a group adds."""
        data, used = self.data, self.flow > 0
        squares = np.bincount(self.group, self.rows**2, len(self.flow))
        imagined = data.randomness * self.span**2 / 4
        pooled = (squares[used].sum() + imagined) / ((self.samples[used] - 1).sum() + 1)
        draws, apart = len(data.starts), (self.found.v - self.found.value) ** 2
        starts = draws * dot(data.start, apart) + dot(apart, data.state_visits) / len(data.log)
        return dot(self.leverage**2, squares) + starts / draws**2, pooled * dot(
            self.leverage, self.leverage
        )

    def _effects(self) -> Floats:
        data, found, starts = self.data, self.found, self.data.starts
        effects = self.leverage[self.group] * self.rows
        effects[starts] += (found.v[data.log.state[starts]] - found.value) / len(starts)
        return effects

    def _unseen(self, room: Floats, largest: float) -> float:
        """The effect of the log's largest residual, had it been missed where it matters most."""
        missed = 1 - _TAIL ** (1 / self.samples)
        imagined = self.span / (1 + np.count_nonzero(self.samples > 1))
        return float(np.max(self.flow * missed * np.maximum(np.minimum(room, largest), imagined)))

    def _skew(self) -> float:
        """A value grows as 1 over the rate of endings, which skews its error away from 0."""
        endings = np.bincount(self.group[self.data.log.terminated], minlength=len(self.flow))
        error = math.sqrt(dot(self.leverage**2, endings * (1 - endings / self.samples)))
        return 1 / (1 - min(_NORMAL * error, 0.5))
