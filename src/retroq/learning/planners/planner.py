"""Solving the model that the counts describe."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from retroq.compiled import part
from retroq.exact.empirical import EmpiricalSolution, empirical_plan
from retroq.functions.learned import Learned
from retroq.functions.table import new_table
from retroq.learning import loop
from retroq.learning.learner import Learner
from retroq.learning.parts.behaviour import new_behaviour
from retroq.learning.parts.draws import streams
from retroq.learning.parts.transition import Transition
from retroq.learning.planners.masks import with_offers
from retroq.learning.planners.pessimism import cautious_plan
from retroq.learning.samplers.bridge import Offers
from retroq.learning.samplers.choice import new_sampler
from retroq.learning.settings import Settings
from retroq.problems.counts import Counts
from retroq.problems.log import LogData
from retroq.problems.problem import Problem


@part
class Idle(NamedTuple):
    """Learns nothing on the way: the supply keeps the counts."""

    unused: int = 0

    def learn(self, step: Transition) -> None:
        pass


class Planner(Learner):
    """Takes a whole log, or samples with random actions, and solves the empirical model."""

    def __init__(self, method: str, problem: Problem, settings: Settings, seed: int) -> None:
        data_rng, self.acting_rng = streams(seed, 2)
        self.one_pass = isinstance(problem, LogData)
        self.sampler = new_sampler(problem, settings, data_rng, generalises=self.one_pass)
        self.sampler.keep_counts()
        self.plan = cautious_plan if method == "cautious" else empirical_plan
        if self.one_pass:
            del settings.taken["sampling"]
        else:
            self.parts = self.collectors(settings)

    def collectors(self, settings: Settings) -> Any:
        available = self.sampler.available
        table = new_table(np.zeros(available.shape), available)
        return new_behaviour(table, 1.0, 1.0, 1, self.acting_rng), Idle()

    def draw(self, source: Any, steps: int) -> int:
        actor, learner = self.parts
        return loop.run(source, actor, learner, steps)

    def snapshot(self) -> Callable[[], Learned]:
        frozen, offers = self.sampler.frozen_counts(), self.sampler.offers()
        return lambda: self.conclude(frozen(), offers)  # type: ignore[arg-type]

    def conclude(self, counts: Counts, offers: Offers | None = None) -> Learned:
        plan = self.plan(counts, self.sampler.problem.gamma)
        if offers:
            plan = with_offers(plan, counts, offers, self.sampler.problem.gamma)
        return Learned(plan.q, plan.policy) if self.one_pass else _completed(plan, counts)

    def size(self) -> int:
        return self.sampler.counts_size()


def _completed(plan: EmpiricalSolution, counts: Counts) -> Learned:
    """The plan, with a policy for every state and a finite Q for every available action.

    An untried action ranks just below the tried ones. A state that never acted is given 0.
    """
    tried = np.isfinite(plan.q)
    lowest = np.nextafter(plan.q.min(axis=1, where=tried, initial=np.inf), -np.inf)
    unknown = np.where(plan.policy < 0, 0.0, lowest)
    q = np.where(counts.available & ~tried, unknown[:, None], plan.q)
    idle = (plan.policy < 0) & counts.available.any(axis=1)
    return Learned(q, np.where(idle, counts.available.argmax(axis=1), plan.policy))
