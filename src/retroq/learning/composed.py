"""The methods that are the one loop: q, periodic and the replay orders."""

from collections.abc import Callable
from typing import Any

import numpy as np

from retroq.functions.learned import Learned
from retroq.functions.table import Table
from retroq.learning import loop
from retroq.learning.defaults import defaults_for
from retroq.learning.learner import Learner
from retroq.learning.parts import targets
from retroq.learning.parts.backward import FADING, Diffused
from retroq.learning.parts.draws import streams
from retroq.learning.parts.replay import Replay
from retroq.learning.replaying import ORDERS, Pace
from retroq.learning.representations import Representation, values_of
from retroq.learning.samplers.choice import new_sampler
from retroq.learning.schedules import read_behaviour, read_periods, read_step_size
from retroq.learning.settings import Settings
from retroq.problems.problem import Problem


class LoopLearner(Learner):
    def __init__(self, method: str, problem: Problem, settings: Settings, seed: int) -> None:
        data_rng, acting_rng, replay_rng = self.generators = streams(seed, 3)
        self.representation = representation = Representation(problem, settings)
        defaults = defaults_for(method, representation)
        pace = None
        if method in ORDERS:
            pace = Pace.read(settings, defaults.window, defaults.capacity, defaults.replay_ratio)
        self.sampler = sampler = new_sampler(
            problem,
            settings,
            data_rng,
            generalises=not representation.is_table,
            features=representation.map,
            lifetime=pace.lifetime if pace else 1,
            stretch=pace.window if pace else 1,
        )
        periods = None
        if method != "q":
            periods = read_periods(settings, defaults.period, defaults.first_period, problem.gamma)
        self.q = representation.build(
            sampler.available, sampler.features, sampler.acts or periods is None
        )
        step_size = read_step_size(
            settings,
            sampler,
            defaults.step_size,
            representation.conditioning or 1.0,
            periods is not None,
        )
        self.target = self._target(periods, settings)
        learner: Any = loop.Regression(self.q, self.target, step_size, problem.gamma)
        if method == "ebu":
            diffusion = settings.take("diffusion")
            learner = Diffused(learner, FADING if diffusion is None else diffusion, np.zeros(4))
        if pace:
            learner = Replay(pace.memory(method, settings, replay_rng), learner)
        actor = read_behaviour(settings, sampler, self.q, defaults.exploration, acting_rng)
        self.parts = actor, learner
        self._at_first = 0.0
        if problem.states is None and representation.map:  # No Q can be read before a step.
            self._at_first = float(np.abs(self.q.weights).max()) * representation.map.width**0.5

    def _target(self, periods: targets.Periods | None, settings: Settings) -> Any:
        if periods is None:
            return targets.new_online()
        n_weights = len(self.q.weights)
        n_groups = len(self.q.available) if isinstance(self.q, Table) else n_weights
        restarts = settings.taken["step_size"] == "visits"
        return targets.new_frozen(
            periods, n_weights, n_groups, settings.take("average", False), restarts
        )

    def draw(self, source: Any, steps: int) -> int:
        actor, learner = self.parts
        return loop.run(source, actor, learner, steps)

    def snapshot(self) -> Callable[[], Learned]:
        weights = targets.answer_of(self.target, self.q.weights)
        return self.ending(self.representation.snapshot(self.q, weights, self.sampler))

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

    def default_steps(self) -> int:
        steps = super().default_steps()
        features = self.representation.features
        if features is None or not self.sampler.compiled:
            return steps
        return max(10**6, steps // max(features.widest, 1))
