"""How the policies along a job are measured, on each kind of problem."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from retroq.arrays import Floats, Ints
from retroq.evaluation.certificate import CertificateRequest
from retroq.evaluation.episodes import estimate_by_playing
from retroq.evaluation.estimate import Estimate
from retroq.exact.evaluate import largest_errors
from retroq.exact.policy_values import PolicyValues
from retroq.experiments.results import ERROR, HIGH, LOW, VALUE
from retroq.functions.learned import Learned
from retroq.learning.assessment import Assessment
from retroq.learning.trainer import Trainer
from retroq.problems.env import LiveEnv
from retroq.problems.log import LogData
from retroq.problems.mdp import MDP
from retroq.problems.problem import Problem
from retroq.problems.simulator import Simulator
from retroq.run import ProblemInfo, choose

_EPISODES_ON_THE_WAY = 10
_MOST_HELD = 10_000


class Interrupted(BaseException):
    """Leaves a job once `stop` is set."""


class Scorer:
    """`best_q` is the Q against which errors are measured."""

    def __init__(
        self, problem: Problem, best_q: Floats | None, episodes: int | None, stop: threading.Event
    ) -> None:
        self.best_q, self.episodes, self.stop = best_q, episodes, stop
        self.values = PolicyValues(problem) if isinstance(problem, MDP) else None
        self.plays = not isinstance(problem, MDP | LogData)
        self.waits = self.plays or len(problem.states or ()) * len(problem.actions) <= _MOST_HELD
        """Whether snapshots are kept for the job's end. Playing earlier would move the env on."""

    def along(self, trainer: Trainer, snapshots: Sequence[Learned], rows: Floats) -> None:
        """Fill a row for each snapshot before the last of a job."""
        if isinstance(problem := trainer.problem, LiveEnv | Simulator):
            for learned, row in zip(snapshots, rows, strict=True):
                episodes = self.episodes or _EPISODES_ON_THE_WAY
                _note(self._played(problem, learned, trainer.seed, episodes), row)
        elif snapshots:
            self._exactly(snapshots, rows)

    def to_the_end(self, trainer: Trainer, snapshots: Sequence[Learned], rows: Floats) -> str:
        """`along`, with the last policy scored as `learn` scores it. Returns why it was not."""
        problem, last = trainer.problem, snapshots[-1]
        if isinstance(problem, LiveEnv | Simulator):
            _note(self._played(problem, last, trainer.seed, self.episodes), rows[-1])
            self.along(trainer, snapshots[:-1], rows[:-1])
            return ""
        self._exactly(snapshots, rows)
        if isinstance(problem, MDP):
            return "The policy's total is undefined." if np.isnan(rows[-1, VALUE]) else ""
        estimate = Assessment(trainer, last, CertificateRequest.of(problem, {}), {}).estimate
        assert estimate is not None
        _note(estimate, rows[-1])
        return estimate.reason or ""

    def _exactly(self, snapshots: Sequence[Learned], rows: Floats) -> None:
        if self.values or self.best_q is not None:
            q = np.array([learned.q for learned in snapshots])
            self.exactly(q, np.array([learned.policy for learned in snapshots]), rows)

    def exactly(self, q: Floats, policies: Ints, rows: Floats) -> None:
        """Fill a row for each table and its policy. `q` is used up."""
        if self.values:
            rows[:, VALUE] = self.values(policies)
        if self.best_q is not None:
            rows[:, ERROR] = largest_errors(q, self.best_q)

    def _played(
        self, problem: LiveEnv | Simulator, learned: Learned, seed: int, episodes: int | None
    ) -> Estimate:
        info = ProblemInfo.of(problem)

        def act(*seen: Any) -> Any:
            if self.stop.is_set():
                raise Interrupted
            return choose(info, learned, *seen)

        return estimate_by_playing(problem, act, seed, episodes)


def _note(estimate: Estimate, row: Floats) -> None:
    row[[VALUE, LOW, HIGH]] = np.array([estimate.value, estimate.low, estimate.high], float)
