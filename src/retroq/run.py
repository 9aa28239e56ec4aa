"""What `learn` returns."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from retroq.arrays import Array, Floats, Ints
from retroq.evaluation.certificate import Certificate
from retroq.evaluation.estimate import Estimate
from retroq.functions.learned import Learned
from retroq.problems.env import LiveEnv
from retroq.problems.grid import Grid
from retroq.problems.labels import Labels
from retroq.problems.log import LogData
from retroq.problems.mdp import MDP
from retroq.problems.problem import Problem
from retroq.problems.simulator import Simulator
from retroq.problems.spaces import Space

_KINDS = {MDP: "model", LogData: "log", Simulator: "simulator", LiveEnv: "env"}


class Checkpoint(NamedTuple):
    """All that a run needs in order to go on, as JSON and as arrays."""

    described: dict[str, Any]
    arrays: dict[str, Array]


@dataclass(frozen=True, eq=False)
class ProblemInfo:
    """What a run keeps of its problem."""

    name: str
    kind: str
    """model, log, simulator or env."""
    gamma: float
    states: Labels | None
    actions: Labels
    space: Space | None = None
    grid: Grid | None = None
    data: str | None = None
    """A hash of a log's rewards and visits, by which to know the log again in any order of rows."""

    @classmethod
    def of(cls, problem: Problem) -> "ProblemInfo":
        kind = next(name for type_, name in _KINDS.items() if isinstance(problem, type_))
        space, grid = getattr(problem, "space", None), getattr(problem, "grid", None)
        data = None
        if isinstance(problem, LogData):
            visits = np.bincount(problem.state)
            ordered = np.sort(problem.reward), np.sort(visits[visits > 0])
            data = hashlib.sha256(np.concatenate(ordered).data).hexdigest()[:16]
        labels = problem.states, problem.actions
        return cls(problem.name, kind, problem.gamma, *labels, space, grid, data)


class Findings(Protocol):
    """What is known about a policy. A fresh run works each out when it is first asked for."""

    @property
    def value(self) -> float | None: ...
    @property
    def optimal_value(self) -> float | None: ...
    @property
    def estimate(self) -> Estimate | None: ...
    @property
    def certificate(self) -> Certificate | None: ...
    @property
    def curve(self) -> Mapping[str, Array]: ...
    @property
    def evidence(self) -> Mapping[str, Array]: ...
    @property
    def notes(self) -> tuple[str, ...]: ...
    @property
    def checkpoint(self) -> Checkpoint | None: ...
    @property
    def log(self) -> LogData | None: ...


@dataclass(frozen=True)
class Known:
    """Findings that are already worked out."""

    value: float | None = None
    optimal_value: float | None = None
    estimate: Estimate | None = None
    certificate: Certificate | None = None
    curve: Mapping[str, Array] = field(default_factory=dict)
    evidence: Mapping[str, Array] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    checkpoint: Checkpoint | None = None
    log: LogData | None = None


@dataclass(frozen=True, eq=False, repr=False)
class RunData:
    """A policy, how it was learned, and what is known of its worth."""

    problem: ProblemInfo
    learned: Learned
    findings: Findings
    method: str
    """The method that ran. For `auto`, the one that it chose."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Every setting that the method used, defaults included."""
    request: Mapping[str, Any] = field(default_factory=dict)
    """The arguments of `learn` that were given, apart from the problem."""
    source: Mapping[str, Any] = field(default_factory=dict)
    """The problem's name or path, if it had one, and the arguments that loaded it."""
    seed: int | None = None
    steps: int = 0
    updates: int | None = None
    seconds: float = 0.0
    stopped: str = "finished"
    """finished, certified, budget (it ended before `epsilon` was proven) or unfinished."""

    @property
    def gamma(self) -> float:
        return self.problem.gamma

    @property
    def states(self) -> Labels | None:
        return self.problem.states

    @property
    def actions(self) -> Labels:
        return self.problem.actions

    @property
    def q(self) -> Floats | None:
        """(S, A), with -inf for an action that is unavailable, or that a log never tried."""
        return self.learned.q

    @property
    def policy(self) -> Ints | None:
        """(S,) indices into `actions`, with -1 where there is no action to recommend."""
        return self.learned.policy

    @property
    def weights(self) -> Any:
        """w of a linear Q-function, or a network's parameters."""
        return self.learned.weights

    @property
    def value(self) -> float | None:
        """The policy's exact value from the start distribution, where there is a model."""
        return self.findings.value

    @property
    def optimal_value(self) -> float | None:
        return self.findings.optimal_value

    @property
    def gap(self) -> float | None:
        if self.value is None or self.optimal_value is None:
            return None
        return max(self.optimal_value - self.value, 0.0)

    @property
    def estimate(self) -> Estimate | None:
        """Without a model: the worth of the policy from a log or from fresh episodes."""
        return self.findings.estimate

    @property
    def certificate(self) -> Certificate | None:
        """A guarantee from the samples alone. Where there is none, `notes` say why."""
        return self.findings.certificate

    @property
    def curve(self) -> Mapping[str, Array]:
        """The learning curve, as columns of one length."""
        return self.findings.curve

    @property
    def evidence(self) -> Mapping[str, Array]:
        """From a log: (S,) columns that show what each recommendation rests on."""
        return self.findings.evidence

    @property
    def notes(self) -> tuple[str, ...]:
        return self.findings.notes

    def act(self, observation: Any, mask: Any = None) -> Any:
        """The greedy action, in the problem's own labels, among those that `mask` allows."""
        return self.actions[choose(self.problem, self.learned, observation, mask)]


def choose(problem: ProblemInfo, learned: Learned, observation: Any, mask: Any = None) -> int:
    """The index of the greedy action."""
    state = None
    if problem.states is not None:
        label = problem.space.label(observation) if problem.space else observation
        state = problem.states.find(label) if learned.function else problem.states.index(label)
    if state is None:
        assert learned.function is not None
        values = learned.function(label if problem.kind == "log" else observation)
    else:
        assert learned.policy is not None and learned.q is not None
        action, values = int(learned.policy[state]), learned.q[state]
        if action < 0:
            raise ValueError(f"there is no action to recommend in state {observation!r}")
        if mask is None or (np.shape(mask) == values.shape and mask[action]):
            return action
    if mask is None:
        return int(values.argmax())
    if np.shape(mask) != values.shape or not len(allowed := np.flatnonzero(mask)):
        raise ValueError(f"mask must allow one of the {len(values)} actions, not be {mask!r}")
    return int(allowed[values[allowed].argmax()])
