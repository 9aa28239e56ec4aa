"""Running jobs. This is all that a thread, a process or a cluster's worker does."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from retroq.arrays import Floats
from retroq.experiments.batched import BatchedRuns
from retroq.experiments.design import Design
from retroq.experiments.results import SECONDS, UPDATES, Batch, Finished, Trouble, blank
from retroq.experiments.scoring import Interrupted, Scorer
from retroq.experiments.variants import Variant
from retroq.functions.learned import Learned
from retroq.learning.divergence import Diverged
from retroq.learning.trainer import Trainer
from retroq.problems.env import LiveEnv
from retroq.problems.problem import Problem

if TYPE_CHECKING:
    from retroq.experiments.env_copies import EnvCopies

_LONGEST_MESSAGE = 300
_NETWORK_WARM_UP = 2000
"""JAX compiles at the first update, which waits for the buffer to fill."""


@dataclass(frozen=True)
class Workload:
    """What is sent to each worker, once."""

    problem: Problem
    design: Design
    best_q: Floats | None
    envs: "EnvCopies | None" = None
    """Of a live env, which `problem` then lacks."""

    @classmethod
    def of(cls, problem: Problem, design: Design, best_q: Floats | None) -> "Workload":
        if not isinstance(problem, LiveEnv):
            return cls(problem, design, best_q)
        from retroq.experiments.env_copies import EnvCopies

        envs = EnvCopies(problem.env, is_ours=design.source["problem"] is not None)
        return cls(replace(problem, env=None), design, best_q, envs)

    @property
    def obstacle(self) -> str:
        """Why the env cannot be copied, so that jobs must take turns on it. Empty if it can."""
        return self.envs.obstacle if self.envs else ""

    @contextmanager
    def fresh(self) -> Iterator[Problem]:
        """A problem that no other job has touched. Wrappers may keep state across resets."""
        if self.envs and isinstance(self.problem, LiveEnv):
            with self.envs.fresh() as env:
                yield replace(self.problem, env=env)
        else:
            yield self.problem


class Worker:
    """Threads may share one."""

    def __init__(self, workload: Workload) -> None:
        self.workload, self.marks = workload, workload.design.marks
        self.stop = threading.Event()
        self.scorer = Scorer(workload.problem, workload.best_q, workload.design.episodes, self.stop)
        self._batched: dict[int, BatchedRuns | None] = {}

    def run(self, batch: Batch) -> Finished:
        """The jobs of the batch, or those that were finished when `stop` was set."""
        variant = self.workload.design.variants[batch.variant]
        if batch.variant not in self._batched:
            self._batched[batch.variant] = self._prepare(variant)
        seeds, batched, began = batch.seeds, self._batched[batch.variant], time.perf_counter()
        rows, troubles, done = blank(len(seeds), len(self.marks)), {}, 0
        with suppress(Interrupted):
            while done < len(seeds):
                group = slice(done, min(done + (batched.at_once if batched else 1), len(seeds)))
                if batched and batched.run(seeds[group], self.scorer, rows[group], self.stop):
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
            if held and not self.scorer.waits:
                self.scorer.along(trainer, [held.pop()], rows[index - 1 : index])
            try:
                learned, rows[index, SECONDS] = self._reach(trainer, self.marks[index])
            except Diverged as error:
                self.scorer.along(trainer, held, rows[index - len(held) : index])
                return Trouble("diverged", str(error))
            held.append(learned)
        updates = 0 if variant.plans else trainer.learner.updates()
        rows[-1, UPDATES] = trainer.steps if updates is None else updates
        reason = self.scorer.to_the_end(trainer, held, rows[-len(held) :])
        return Trouble("unscored", reason) if reason else None

    def _reach(self, trainer: Trainer, mark: int) -> tuple[Learned, float]:
        """What is learned by a mark, and the seconds that a run which ended there would take."""
        for _ in [0] if trainer.learner.one_pass else trainer.advance_to(mark):
            if self.stop.is_set():
                raise Interrupted
        trainer.check()
        began = time.perf_counter()
        learned = trainer.learner.snapshot()()
        return learned, trainer.seconds + time.perf_counter() - began
