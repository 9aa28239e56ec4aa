"""Sampling a generative model wherever a certificate asks for more."""

from typing import Any

import numpy as np

from retroq.arrays import Ints
from retroq.compiled import kernel
from retroq.learning.parts.transition import BROKEN
from retroq.learning.planners.planner import Planner
from retroq.learning.settings import Settings
from retroq.problems.log import LogData
from retroq.problems.problem import Problem


class Directed(Planner):
    """Draws the samples in `wanted`, an (S, A) table of counts that its caller fills."""

    def __init__(self, method: str, problem: Problem, settings: Settings, seed: int) -> None:
        if settings.given.setdefault("sampling", "iid") != "iid" or isinstance(problem, LogData):
            raise ValueError(
                "method 'directed' asks for the pairs it needs: "
                "it takes a model or a simulator, and sampling='iid'"
            )
        super().__init__(method, problem, settings, seed)
        self.wanted = np.zeros(self.sampler.available.shape, np.int64)
        self.parts = self.parts[0], self.wanted, np.zeros(1, np.int64)

    def draw(self, source: Any, steps: int) -> int:
        actor, wanted, cursor = self.parts
        return _draw_wanted(source, actor, wanted, cursor, steps)


@kernel
def _draw_wanted(source: Any, actor: Any, wanted: Ints, cursor: Ints, steps: int) -> int:
    done = 0
    while done < steps:
        state, action = divmod(cursor[0], wanted.shape[1])
        batch = min(wanted[state, action], steps - done)
        for drawn in range(batch):
            if source.sample(state, action, actor).ending == BROKEN:
                return done + drawn
        wanted[state, action] -= batch
        done += batch
        if wanted[state, action] == 0:
            cursor[0] = (cursor[0] + 1) % wanted.size
    return steps
