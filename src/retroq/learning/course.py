"""A request to learn, from its start or its checkpoint to its run."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from retroq.api.run import Run
from retroq.checks import count, number
from retroq.evaluation.certificate import CertificateRequest
from retroq.io.records import Unsaved
from retroq.learning.assessment import Assessment
from retroq.learning.trainer import Trainer
from retroq.problems.log import LogData
from retroq.problems.problem import Problem
from retroq.run import Known, ProblemInfo

_GOALS = ("steps", "epsilon", "delta", "reward_range", "return_range")
"""What may change when a run is resumed."""
_BUDGET = 100  # With `epsilon`, the default budget is so many times the usual number of steps.


class Course:
    def __init__(
        self,
        problem: Problem,
        request: Mapping[str, Any],
        source: Mapping[str, Any],
        earlier: Run | None = None,
    ) -> None:
        if earlier:
            request = _continued(earlier, problem, request)
        self.request, self.source, self.earlier = request, source, earlier
        self.promise = CertificateRequest.of(problem, request)
        self.epsilon = request.get("epsilon")
        if self.epsilon is not None:
            self.epsilon = number("epsilon", self.epsilon, 0, strict=True)
        settings = {
            name: request[name] for name in request if name not in ("method", "seed", *_GOALS)
        }
        method = earlier.method if earlier else request.get("method", "auto")
        if method == "directed" and self.epsilon is None:
            raise ValueError("method 'directed' samples until it is certified, so give epsilon")
        self.trainer = Trainer(
            problem, method, request.get("seed", 0), settings, certifying=self.epsilon is not None
        )
        usual = self.trainer.learner.default_steps() * (1 if self.epsilon is None else _BUDGET)
        self.total = count("steps", request.get("steps", usual))
        self.stopped = "unfinished"
        if earlier and (checkpoint := earlier.findings.checkpoint):
            if self.total < earlier.steps:
                raise ValueError(f"steps counts the whole run, which has taken {earlier.steps:,}")
            self.trainer.restore(checkpoint, earlier.steps, earlier.seconds)
        if self.promise.reward_range is not None or self.promise.return_range is not None:
            self.trainer.learner.sampler.keep_counts()

    def follow(self, tick: Callable[[], None]) -> None:
        """Learn to the end. `tick` is called between chunks, and may raise to stop."""
        if self.epsilon is not None:
            from retroq.learning.certified import pursue

            proven = pursue(self.trainer, self.promise, self.epsilon, self.total, tick)
            self.stopped = "certified" if proven else "budget"
            return
        if not self.trainer.learner.one_pass:
            for _ in self.trainer.run_to(self.total):
                tick()
        self.stopped = "finished"

    def result(self) -> Run:
        trainer, learner, problem = self.trainer, self.trainer.learner, self.trainer.problem
        began = time.perf_counter()
        trainer.check()
        learner.sampler.pause()
        learned = learner.snapshot()()
        earlier = self.earlier.curve if self.earlier else {}
        return Run(
            problem=ProblemInfo.of(problem),
            learned=learned,
            findings=Assessment(trainer, learned, self.promise, earlier),
            method=learner.method,
            settings=dict(trainer.settings.taken),
            request=self.request,
            source=self.source,
            seed=trainer.seed,
            steps=len(problem)
            if isinstance(problem, LogData) and learner.one_pass
            else trainer.steps,
            updates=learner.updates(),
            seconds=trainer.seconds + time.perf_counter() - began,
            stopped=self.stopped,
        )


def unassessed(run: Run) -> Run:
    """The run with only what resuming needs."""
    return replace(run, findings=Known(curve=run.curve, checkpoint=run.findings.checkpoint))


def _continued(earlier: Run, problem: Problem, request: Mapping[str, Any]) -> dict[str, Any]:
    """The earlier request, with any new goal. Everything else must be as it was."""
    if problem.gamma != earlier.gamma:
        raise ValueError(f"the run to resume has gamma={earlier.gamma}, not {problem.gamma}")
    before = {**earlier.settings, "method": "auto", "seed": 0, **earlier.request}
    merged = dict(earlier.request)
    if "epsilon" in request and "epsilon" not in merged:
        merged.pop("steps", None)  # It was a length, and would now be a budget that is used up.
    for name, value in request.items():
        if name in _GOALS or (callable(value) and name in before):
            merged[name] = value
        elif not _same(value, before.get(name)) and (name, value) != ("method", earlier.method):
            raise ValueError(f"the run to resume has {name}={before.get(name)!r}: leave it so")
    for name, value in merged.items():
        if isinstance(value, Unsaved):
            raise ValueError(f"the run to resume used your own {name}: give it again")
    return merged


def _same(a: Any, b: Any) -> bool:
    if hasattr(a, "tocsr"):
        return hasattr(b, "tocsr") and a.shape == b.shape and (a != b).nnz == 0
    return np.array_equal(a, b)
