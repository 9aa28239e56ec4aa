"""Sampling a generative model wherever a certificate asks for more."""

from typing import Any, NamedTuple

import numpy as np

from retroq.arrays import Ints
from retroq.compiled import kernel, part
from retroq.learning.configuration import Configuration
from retroq.learning.loop import iterate
from retroq.learning.parts.transition import Transition
from retroq.learning.planners.allocation import plan_round
from retroq.learning.planners.planner import Planner
from retroq.problems.counts import Counts


class Directed(Planner):
    """Draws the samples in `wanted`, an (S, A) table of counts for each round."""

    wanted: Ints

    def __init__(self, c: Configuration, seed: int) -> None:
        super().__init__(c, seed)
        self.wanted = np.zeros(self.sampler.available.shape, np.int64)
        self.parts = *self.parts, self.wanted, np.zeros(1, np.int64)

    def allocate(self, counts: Counts, request: Any, epsilon: float, left: int) -> bool:
        wanted = plan_round(counts, self.problem.gamma, request, epsilon, left)
        if wanted is not None and left:
            self.wanted[:] = wanted
        return wanted is None

    def run(self, stream: Any, steps: int) -> int:
        actor, idle, wanted, cursor = self.parts
        return _draw_wanted(stream, actor, idle, wanted, cursor, steps)


@part
class OnePair(NamedTuple):
    stream: Any
    state: int
    action: int

    def draw(self, actor: Any) -> Transition:
        return self.stream.sample(self.state, self.action, actor)


@kernel
def _draw_wanted(stream: Any, actor: Any, idle: Any, wanted: Ints, cursor: Ints, steps: int) -> int:
    done = 0
    while done < steps:
        state, action = divmod(cursor[0], wanted.shape[1])
        batch = min(wanted[state, action], steps - done)
        drawn = iterate(OnePair(stream, state, action), actor, idle, batch)
        wanted[state, action] -= ~drawn if drawn < 0 else drawn
        if drawn < 0:
            return drawn - done
        done += drawn
        if wanted[state, action] == 0:
            cursor[0] = (cursor[0] + 1) % wanted.size
    return steps
