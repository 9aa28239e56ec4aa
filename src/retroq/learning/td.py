"""TD learning on a table or linear features, put together from a method's parts."""

from collections.abc import Callable
from typing import Any

import numpy as np

from retroq.functions.learned import Learned
from retroq.functions.table import Table
from retroq.learning.configuration import Configuration
from retroq.learning.learner import Learner
from retroq.learning.parts import replay, targets, updates
from retroq.learning.parts.draws import streams
from retroq.learning.replaying import lifetime_of, memory_of
from retroq.learning.representations import values_of
from retroq.learning.samplers.choice import new_sampler

_WEIGHTS_A_CALL = 2**23
"""A call of the loop returns once replay has updated about so many weights."""


class TDLearner(Learner):
    def __init__(self, c: Configuration, seed: int) -> None:
        super().__init__(c, seed)
        data_rng, acting_rng, replay_rng = self.generators = streams(seed, 3)
        representation = c.representation
        self.sampler = sampler = new_sampler(
            c, data_rng, not representation.is_table, representation.map, lifetime_of(c)
        )
        periods = self.new_periods(c.first_period)
        self.q = representation.build(sampler.available, sampler.features, c.acts or not periods)
        self.target = self._new_target(periods)
        step_size = self.new_step_size(representation.conditioning or 1.0, periods is not None)
        actor = self.new_actor(self.q, acting_rng)

        learner: Any = updates.TemporalDifference(
            c.build(c.method.update), self.q, self.target, step_size, c.problem.gamma
        )
        self.replay = None
        if c.method.order:
            if "diffusion" in c.method.settings:
                diffusion = c.settings.get("diffusion", updates.FADING)
                learner = updates.Backward(learner, diffusion, np.zeros(4))
            learner = self.replay = replay.Replay(memory_of(c, replay_rng), learner)
            self._budget = max(1, _WEIGHTS_A_CALL // representation.width)
        if c.method.on_policy:
            learner = updates.on_policy(learner, actor, len(sampler.episodes), sampler.cursor)
        self.parts = actor, learner

        self._at_first = 0.0
        if c.problem.states is None:  # No Q can be read before a step.
            self._at_first = float(np.abs(self.q.weights).max()) * representation.width**0.5

    def _new_target(self, periods: targets.Periods | None) -> Any:
        if periods is None:
            return targets.new_online()
        c, n_weights = self.configuration, len(self.q.weights)
        n_groups = len(self.q.available) if isinstance(self.q, Table) else n_weights
        restarts = c["step_size"] == "visits"
        return targets.new_frozen(periods, n_weights, n_groups, bool(c["average"]), restarts)

    def run(self, stream: Any, steps: int) -> int:
        if self.replay and replay.resume(self.replay, self._budget):
            return 0
        return super().run(stream, steps)

    def is_behind(self) -> bool:
        return self.replay is not None and replay.is_behind(self.replay)

    def snapshot(self) -> Callable[[], Learned]:
        weights = targets.answer_of(self.target, self.q.weights)
        representation = self.configuration.representation
        return self.ending(representation.snapshot(self.q, weights, self.sampler.allowed))

    def updates(self) -> int:
        return targets.updates_of(self.target)

    def size(self) -> int:
        return len(self.q.weights)

    def magnitude(self) -> float:
        weights = self.q.weights
        largest = max(weights.max(), -weights.min())
        if isinstance(self.q, Table) or not np.isfinite(largest):
            return float(largest)
        values = values_of(self.q, min(len(self.q.available), 256))
        return float(np.abs(values).max(initial=self._at_first))
