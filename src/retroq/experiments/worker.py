"""Running jobs. This is all that a thread, a process or a cluster's worker does."""

import copy
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property

from retroq.arrays import Floats
from retroq.experiments.batched import BatchedRuns
from retroq.experiments.design import Design
from retroq.experiments.results import SECONDS, Batch, Finished, Trouble, blank
from retroq.experiments.scoring import Judge
from retroq.experiments.variants import Variant
from retroq.functions.learned import Learned
from retroq.learning.divergence import Diverged
from retroq.learning.trainer import Trainer
from retroq.problems.env import LiveEnv
from retroq.problems.problem import Problem

_LONGEST_MESSAGE = 300
_NETWORK_WARM_UP = 2000
"""JAX compiles at the first update, which waits for the buffer to fill."""


class _Stopped(BaseException):
    """Leaves a job between two chunks."""


@dataclass(frozen=True)
class Workload:
    """What is sent to each worker, once."""

    problem: Problem
    design: Design
    best_q: Floats | None

    @cached_property
    def shares_env(self) -> bool:
        """Whether jobs must take turns at one env, because it cannot be copied."""
        if not isinstance(self.problem, LiveEnv):
            return False
        from gymnasium.vector import AsyncVectorEnv

        if isinstance(self.problem.env.unwrapped, AsyncVectorEnv):
            return True  # A copy would close the pipes of the original.
        try:
            with _copied(self.problem):
                return False
        except Exception:
            return True

    def fresh(self) -> AbstractContextManager[Problem]:
        """A problem that no other job has touched. Wrappers may keep state across resets."""
        if isinstance(self.problem, LiveEnv) and not self.shares_env:
            return _copied(self.problem)
        return nullcontext(self.problem)


@contextmanager
def _copied(problem: LiveEnv) -> Iterator[Problem]:
    env = copy.deepcopy(problem.env)
    try:
        yield replace(problem, env=env)
    finally:
        with suppress(Exception):
            env.close()


class Worker:
    """Threads may share one."""

    def __init__(self, workload: Workload) -> None:
        self.workload, self.marks = workload, workload.design.marks
        self.judge = Judge(workload.problem, workload.best_q, workload.design.episodes)
        self.stop = threading.Event()
        self._sprints: dict[int, BatchedRuns | None] = {}

    def run(self, batch: Batch) -> Finished:
        """The jobs of the batch, or those that were finished when `stop` was set."""
        variant = self.workload.design.variants[batch.variant]
        if batch.variant not in self._sprints:
            self._sprints[batch.variant] = self._prepare(variant)
        seeds, sprint, began = batch.seeds, self._sprints[batch.variant], time.perf_counter()
        rows, troubles, done = blank(len(seeds), len(self.marks)), {}, 0
        with suppress(_Stopped):
            while done < len(seeds):
                group = slice(done, min(done + (sprint.at_once if sprint else 1), len(seeds)))
                if sprint and sprint.run(seeds[group], self.judge, rows[group], self.stop):
                    done = group.stop
                for seed in seeds[done : group.stop]:
                    if trouble := self._attempt(variant, seed, rows[done]):
                        troubles[seed] = trouble
                    done += 1
        seconds = time.perf_counter() - began
        return Finished(batch.variant, seeds[:done], rows[:done], troubles, seconds)

    def _prepare(self, variant: Variant) -> BatchedRuns | None:
        """Takes steps that are thrown away, so that compiling counts in no job's seconds."""
        with suppress(Exception), self.workload.fresh() as problem:
            sample = Trainer(problem, variant.method, 0, variant.settings, False)
            if BatchedRuns.suits(sample, self.marks):
                return BatchedRuns(sample, variant, self.marks)
            if not sample.learner.one_pass:
                steps = _NETWORK_WARM_UP if "network" in variant.taken else 1
                sample.learner.advance(min(steps, self.marks[-1]))
                sample.learner.snapshot()()
        return None

    def _attempt(self, variant: Variant, seed: int, rows: Floats) -> Trouble | None:
        try:
            with self.workload.fresh() as problem:
                return self._job(problem, variant, seed, rows)
        except (Exception, SystemExit) as error:
            rows[:] = float("nan")
            message = " ".join(f"{type(error).__name__}: {error}".split())
            return Trouble("failed", message[:_LONGEST_MESSAGE])

    def _job(self, problem: Problem, variant: Variant, seed: int, rows: Floats) -> Trouble | None:
        trainer = Trainer(problem, variant.method, seed, variant.settings, False)
        trainer.learner.sampler.expect(self.marks[-1])
        held: list[Learned] = []
        rows[:] = float("nan")
        for index in range(len(self.marks) - 1 if variant.one_pass else 0, len(self.marks)):
            if held and not self.judge.waits:
                self.judge.along(trainer, [held.pop()], rows[index - 1 : index])
            try:
                learned, rows[index, SECONDS] = self._reach(trainer, self.marks[index])
            except Diverged as error:
                self.judge.along(trainer, held, rows[index - len(held) : index])
                return Trouble("diverged", str(error))
            held.append(learned)
        reason = self.judge.to_the_end(trainer, held, rows[-len(held) :])
        return Trouble("unscored", reason) if reason else None

    def _reach(self, trainer: Trainer, mark: int) -> tuple[Learned, float]:
        """What is learned by a mark, and the seconds that a run which ended there would take."""
        for _ in [0] if trainer.learner.one_pass else trainer.advance_to(mark):
            if self.stop.is_set():
                raise _Stopped
        trainer.check()
        began = time.perf_counter()
        learned = trainer.learner.snapshot()()
        return learned, trainer.seconds + time.perf_counter() - began
