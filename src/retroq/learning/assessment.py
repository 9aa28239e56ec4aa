"""What a run's policy is worth. Each figure is worked out when it is first asked for."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from retroq.arrays import Array, Bools, Floats
from retroq.evaluation.certificate import Certificate, CertificateRequest, NoCertificate
from retroq.evaluation.episodes import estimate_by_playing
from retroq.evaluation.estimate import Estimate
from retroq.evaluation.evidence import evidence, thin_evidence
from retroq.evaluation.ranges import Ranges
from retroq.exact.evaluate import evaluate, largest_errors, where_reachable
from retroq.exact.solve import Solution, solve, start_value
from retroq.functions.learned import Learned
from retroq.learning.representations import is_continuous
from retroq.learning.trainer import Trainer
from retroq.problems.counts import Counts
from retroq.problems.log import LogData
from retroq.problems.mdp import MDP
from retroq.reports.text import sentence
from retroq.run import Checkpoint, ProblemInfo, choose


def certificate_of(trainer: Trainer, promise: CertificateRequest, learned: Learned) -> Certificate:
    sampler, gamma = trainer.learner.sampler, trainer.problem.gamma
    if is_continuous(trainer.problem):
        raise NoCertificate("no certificate: it needs finite states")
    if sampler.offers():
        raise NoCertificate("no certificate: it needs the action mask of a state to stay the same")
    Ranges.declared(gamma, promise.reward_range, promise.return_range)  # Names what is missing.
    counts = sampler.counts()
    assert counts is not None  # Finite states are counted wherever a range is declared.
    return promise.certify(counts, learned.policy, gamma)


class Assessment:
    def __init__(
        self,
        trainer: Trainer,
        learned: Learned,
        promise: CertificateRequest,
        earlier: Mapping[str, Array],
    ) -> None:
        """`earlier` is the curve of the run that this one resumes."""
        self.trainer, self.problem, self.learned = trainer, trainer.problem, learned
        self.promise, self.earlier = promise, earlier
        self._reasons: dict[str, str] = {}

    @cached_property
    def solution(self) -> Solution | None:
        try:
            if not isinstance(self.problem, MDP):
                return None
            scale = float(np.abs(self.problem.expected_rewards).max())
            return solve(self.problem, 1e-8 * (min(scale, 1.0) or 1.0))
        except ValueError as error:
            self._reasons["solution"] = f"no optimal value: {error}"
            return None

    @property
    def optimal_value(self) -> float | None:
        return self.solution.value if self.solution else None

    @cached_property
    def value(self) -> float | None:
        return self._value_of(self.learned) if isinstance(self.problem, MDP) else None

    def _value_of(self, learned: Learned) -> float | None:
        assert isinstance(self.problem, MDP)
        try:
            return start_value(self.problem, evaluate(self.problem, learned.policy))
        except ValueError as error:
            if learned is self.learned:
                self._reasons["value"] = f"no exact value: {error}"
            return None

    @cached_property
    def counts(self) -> Counts | None:
        return self.trainer.learner.sampler.counts()

    @cached_property
    def certificate(self) -> Certificate | None:
        try:
            return certificate_of(self.trainer, self.promise, self.learned)
        except ValueError as error:  # Data outside a declared range must not cost the policy.
            prefix = "" if isinstance(error, NoCertificate) else "no certificate: "
            self._reasons["certificate"] = f"{prefix}{error}"
            return None

    @cached_property
    def estimate(self) -> Estimate | None:
        problem, seed = self.problem, self.trainer.seed
        if isinstance(problem, LogData):
            from retroq.evaluation.off_policy import estimate_learned  # SciPy is slow to import.

            return estimate_learned(problem, self._refit, self.learned.policy, seed)
        if isinstance(problem, MDP):
            return None
        _ = self.checkpoint  # Playing moves the env on.
        try:
            act = partial(choose, ProblemInfo.of(problem), self.learned)
            return estimate_by_playing(problem, act, seed)
        except Exception as error:  # Whatever the env does now must not cost the policy.
            return Estimate(
                reason=f"Playing fresh episodes failed: {type(error).__name__}: {error}"
            )

    def _refit(self, rows: Bools) -> Any:
        """The policy that the same method learns from part of the log."""
        trainer, log = self.trainer, self.problem
        assert isinstance(log, LogData)
        if trainer.learner.one_pass:
            return trainer.learner.conclude(log.counts(rows)).policy  # type: ignore[attr-defined]
        names = ("state", "action", "reward", "next_state", "terminated")
        last = (log.last | ~np.append(rows[1:], False))[rows]
        part = replace(log, last=last, **{name: getattr(log, name)[rows] for name in names})
        again = Trainer(part, trainer.learner.method, trainer.seed, trainer.settings.given, False)
        for _ in again.advance_to(trainer.steps):
            pass
        return again.learner.snapshot()().policy

    @cached_property
    def evidence(self) -> Mapping[str, Array]:
        if not isinstance(self.problem, LogData) or is_continuous(self.problem):
            return {}
        assert self.counts is not None
        return evidence(self.counts, self.learned.policy, self.problem.gamma)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        _ = self.value, self.solution, self.certificate
        said = [*getattr(self.problem, "notes", ()), *self.trainer.learner.sampler.notes]
        if self.evidence and self.counts:
            said += thin_evidence(self.counts, self.learned.policy, self.problem.actions)
        return *said, *map(sentence, self._reasons.values())

    @cached_property
    def curve(self) -> Mapping[str, Array]:
        """`mean_return` is that of the episodes since the last point, exploration included."""
        points = self.trainer.points
        if not points:
            return self.earlier
        names = ("steps", "seconds", "episodes")
        curve = {name: np.array([getattr(point, name) for point in points]) for name in names}
        before = self.trainer.origin
        ended = np.diff(curve["episodes"], prepend=before.episodes)
        gained = np.diff([point.total_return for point in points], prepend=before.total_return)
        curve["mean_return"] = np.where(ended > 0, gained / np.maximum(ended, 1), np.nan)
        if isinstance(self.problem, MDP):
            snapshots = (point.learned for point in points[:-1])
            scores = [self._score(snapshot and snapshot()) for snapshot in snapshots]
            curve["value"], curve["error"] = np.array([*scores, self._score(self.learned)], float).T
        return {
            name: np.append(self.earlier.get(name, column[:0]), column)
            for name, column in curve.items()
        }

    def _score(self, learned: Learned | None) -> tuple[float | None, float | None]:
        """The policy's exact value, and Q's largest error in the states that can be reached."""
        if learned is None or learned.q is None:
            return None, None
        value = self.value if learned is self.learned else self._value_of(learned)
        if self._best_q is None:
            return value, None
        return value, float(largest_errors(learned.q[None].copy(), self._best_q)[0])

    @cached_property
    def _best_q(self) -> Floats | None:
        assert isinstance(self.problem, MDP)
        return where_reachable(self.problem, self.solution.q) if self.solution else None

    @cached_property
    def checkpoint(self) -> Checkpoint | None:
        return None if self.trainer.learner.one_pass else self.trainer.checkpoint()

    @cached_property
    def log(self) -> LogData | None:
        problem, recorder = self.problem, self.trainer.learner.sampler.recorder
        if recorder is None or not self.trainer.steps:
            return None
        return recorder.log(problem.states, problem.actions, problem.gamma, problem.name)
