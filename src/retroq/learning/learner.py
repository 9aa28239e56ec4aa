"""What every method offers to the code that runs it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from retroq.functions.learned import Learned
from retroq.learning.endings import heading_for_the_end
from retroq.learning.samplers.sampler import Sampler
from retroq.problems.log import LogData


class Learner:
    """Its result depends on the seed and the number of steps, never on how they are divided."""

    sampler: Sampler
    parts: Any = ()
    """A tree of tuples, whose writeable arrays are all the state that a checkpoint needs."""
    method: str
    one_pass = False
    """Whether it reads a whole log at once, and so takes no steps."""

    def draw(self, source: Any, steps: int) -> int:
        """Learn from so many transitions, and return how many the source gave."""
        raise NotImplementedError

    def snapshot(self) -> Callable[[], Learned]:
        """Copies what has been learned. Costly work on the copy waits until it is called."""
        raise NotImplementedError

    def ending(self, learned: Callable[[], Learned]) -> Callable[[], Learned]:
        """A snapshot of a greedy policy, which at γ = 1 must also head for the episode's end."""
        if self.sampler.problem.gamma < 1:
            return learned
        counts = self.sampler.frozen_counts()
        return lambda: heading_for_the_end(learned(), counts())

    def advance(self, steps: int) -> None:
        self.sampler.pump(self.draw, steps)

    def updates(self) -> int | None:
        return None

    def size(self) -> int:
        """Roughly how many numbers a snapshot copies."""
        return self.sampler.available.size

    def magnitude(self) -> float:
        """The largest |Q|, or something like it, for noticing divergence."""
        return 0.0

    def default_steps(self) -> int:
        if not self.sampler.compiled:
            return 200_000
        if isinstance(self.sampler.problem, LogData):
            return int(np.clip(5 * len(self.sampler.problem), 10**7, 10**9))
        finite = self.sampler.problem.states is not None
        return int(np.clip(100 * self.sampler.available.size, 10**7, 10**9)) if finite else 10**6
