"""A run in progress."""

import itertools
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from retroq.checks import count
from retroq.functions.learned import Learned
from retroq.learning import checkpoints, divergence
from retroq.learning.methods import new_learner
from retroq.learning.settings import Settings
from retroq.problems.problem import Problem, identity
from retroq.run import Checkpoint

_CHUNK_SECONDS = 0.05
_LARGEST_SNAPSHOT = 250_000
_MARKS = (100, 125, 160, 200, 250, 320, 400, 500, 640, 800)


@dataclass(frozen=True)
class Point:
    """The state of a run at one place on its learning curve."""

    steps: int
    seconds: float
    episodes: int
    total_return: float
    learned: Callable[[], Learned] | None


def marks(after: int, total: int) -> Iterator[int]:
    """Ten steps in each decade, which do not depend on the budget, and then the budget."""
    grid = (mark * 10**power for power in itertools.count() for mark in _MARKS)
    yield from (mark for mark in itertools.takewhile(total.__gt__, grid) if mark > after)
    if total > after:
        yield total


class Trainer:
    """A learner, with its step count and clock. `strict` refuses settings that it would ignore."""

    def __init__(
        self,
        problem: Problem,
        method: str,
        seed: int,
        settings: Mapping[str, Any],
        strict: bool = True,
        certifying: bool = False,
    ) -> None:
        self.problem, self.seed = problem, count("seed", seed, 0, 2**64)
        self.settings = Settings(settings)
        self.learner = new_learner(method, problem, self.settings, self.seed, certifying)
        if strict and (unused := self.settings.unused()):
            raise ValueError(
                f"{' and '.join(unused)} would have no effect on method {self.learner.method!r} "
                "with this problem and these settings"
            )
        self.steps, self.seconds = 0, 0.0
        self.points: list[Point] = []
        self.origin = Point(0, 0.0, 0, 0.0, None)
        """Where this sitting began."""
        self._compiled = False
        self._initial = self.learner.magnitude()
        self._chunk = 4096 if self.learner.sampler.compiled else 1

    def advance_to(self, total: int) -> Iterator[int]:
        """Learn until `total` steps, and yield the count some twenty times a second."""
        if not self._compiled:
            self.learner.advance(0)  # Compiling stays off the clock.
            self._compiled = True
        while self.steps < total:
            steps = min(self._chunk, total - self.steps)
            began = time.perf_counter()
            self.learner.advance(steps)
            taken = time.perf_counter() - began
            self.steps, self.seconds = self.steps + steps, self.seconds + taken
            if steps == self._chunk or taken > _CHUNK_SECONDS:
                self._chunk = max(1, int(steps * min(16, _CHUNK_SECONDS / max(taken, 1e-9))))
            yield self.steps

    def run_to(self, total: int) -> Iterator[int]:
        """`advance_to`, with a point on the curve at each mark."""
        self.learner.sampler.expect(total - self.steps)
        # A mark reads every weight, which is too dear to do often between cheap steps.
        size = self.learner.size() if self.learner.sampler.compiled else 0
        for mark in marks(self.steps, total):
            if size <= _LARGEST_SNAPSHOT or mark >= size or mark == total:
                yield from self.advance_to(mark)
                self.mark()

    def mark(self) -> None:
        self.check()
        self.points.append(self._point(keep=self.learner.size() <= _LARGEST_SNAPSHOT))

    def _point(self, keep: bool) -> Point:
        walks = self.learner.sampler.walks
        episodes, total = sum(walks["episodes"].tolist()), sum(walks["total"].tolist())
        snapshot = self.learner.snapshot() if keep else None
        return Point(self.steps, self.seconds, episodes, total, snapshot)

    def check(self) -> None:
        """Raise `Diverged` if the values have blown up."""
        reward = self.learner.sampler.largest_reward()
        magnitude = self.learner.magnitude()
        divergence.check(magnitude, self._initial, reward, self.problem.gamma, self.steps)

    def checkpoint(self) -> Checkpoint:
        described, arrays = self.learner.sampler.saved()
        layout, state = checkpoints.capture((arrays, self.learner.parts))
        return Checkpoint({"supply": described, "layout": layout, "problem": self._identity}, state)

    @cached_property
    def _identity(self) -> str:
        return identity(self.problem)

    def restore(self, checkpoint: Checkpoint, steps: int, seconds: float) -> None:
        described, sampler = checkpoint.described, self.learner.sampler
        if described["problem"] != self._identity:
            raise ValueError(f"this run was made on another problem than {self.problem.name}")
        sampler.prepare(described["supply"])
        tree = sampler.saved()[1], self.learner.parts
        checkpoints.restore(tree, described["layout"], checkpoint.arrays)
        sampler.resume(described["supply"])
        self.steps, self.seconds = steps, seconds
        self.origin = self._point(keep=False)
