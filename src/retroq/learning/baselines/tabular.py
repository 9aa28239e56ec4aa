"""What the rival methods share: a table, a supply, and sweeps over a generative model."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from retroq.arrays import Floats, Ints
from retroq.compiled import inlined, part
from retroq.functions.learned import Learned
from retroq.functions.table import Table
from retroq.learning import loop
from retroq.learning.learner import Learner
from retroq.learning.parts.behaviour import new_behaviour
from retroq.learning.parts.draws import streams
from retroq.learning.parts.targets import Periods, new_periods
from retroq.learning.parts.transition import TERMINATED, Transition
from retroq.learning.representations import Representation, is_continuous
from retroq.learning.samplers.choice import new_sampler
from retroq.learning.schedules import read_periods
from retroq.learning.settings import Settings
from retroq.problems.mdp import MDP
from retroq.problems.problem import Problem
from retroq.problems.simulator import Simulator


def is_generative(problem: Problem) -> bool:
    """Whether it can be asked about any pair."""
    return isinstance(problem, MDP | Simulator) and problem.states is not None


class TabularLearner(Learner):
    """A subclass sets `parts` to an actor and a learner, which keeps its answer in `table`."""

    patience = 1
    """Its default run is so many times the usual, where steps are cheap."""

    def __init__(self, method: str, problem: Problem, settings: Settings, seed: int) -> None:
        features = settings.given.setdefault("features", "table")
        if not isinstance(features, str) or features != "table":
            raise ValueError(f"method {method!r} learns a table: leave features out")
        if is_continuous(problem):
            raise ValueError(
                f"method {method!r} learns a table, and {problem.name} has too many states for "
                "one. Use auto, q, periodic or a replay method, with features or a network"
            )
        data_rng, self.acting_rng, self.own_rng = streams(seed, 3)
        self.sampler = new_sampler(problem, settings, data_rng)
        self.representation = Representation(problem, settings)
        table = self.representation.build(self.sampler.available, None, True)
        assert isinstance(table, Table)
        self.table = table

    def draw(self, source: Any, steps: int) -> int:
        actor, learner = self.parts
        return loop.run(source, actor, learner, steps)

    def snapshot(self) -> Callable[[], Learned]:
        return self.ending(
            self.representation.snapshot(self.table, self.table.weights.copy(), self.sampler)
        )

    def magnitude(self) -> float:
        return float(np.abs(self.table.weights).max())

    def default_steps(self) -> int:
        steps = super().default_steps()
        return min(steps * self.patience, max(steps, 10**9)) if self.sampler.compiled else steps


class Sweeper(TabularLearner):
    """A method that asks a generative model about every available pair in turn."""

    def __init__(self, method: str, problem: Problem, settings: Settings, seed: int) -> None:
        if not is_generative(problem) or settings.given.setdefault("sampling", "iid") != "iid":
            raise ValueError(
                f"method {method!r} asks for a sample of every pair in turn, so it needs "
                "sampling='iid' and a model, or a simulator with finite states"
            )
        if "distribution" in settings.given:
            raise ValueError(f"method {method!r} samples all pairs alike: leave distribution out")
        super().__init__(method, problem, settings, seed)
        settings.taken.pop("distribution", None)
        self.pairs = np.argwhere(self.sampler.available).astype(np.int64, order="C")
        self.pairs.flags.writeable = False
        self.cursor = np.zeros(1, np.int64)

    def drive(self, learner: Any) -> None:
        """`learner` also needs `end_sweep()`, which is called after the last pair."""
        actor = new_behaviour(self.table, 1.0, 1.0, 1, self.acting_rng)
        self.parts = actor, Swept(learner, self.cursor, len(self.pairs))

    def draw(self, source: Any, steps: int) -> int:
        return super().draw(InTurn(source, self.pairs, self.cursor), steps)

    def rounds(self, settings: Settings, first: int, growth: float) -> Periods:
        """`period` and `period_growth` in whole sweeps. By default they grow from `first`."""
        if settings.given.get("period", "growing") == "growing":
            settings.given.setdefault("period_growth", growth)
        n_pairs, gamma = len(self.pairs), self.sampler.problem.gamma
        periods = read_periods(settings, "growing", first * n_pairs, gamma) or new_periods([1])
        return new_periods((-(-periods.lengths // n_pairs)).tolist(), periods.growth)


@part
class InTurn(NamedTuple):
    stream: Any
    pairs: Ints
    cursor: Ints

    def draw(self, actor: Any) -> Transition:
        at = self.cursor[0]
        return self.stream.sample(self.pairs[at, 0], self.pairs[at, 1], actor)


@part
class Swept(NamedTuple):
    pupil: Any
    cursor: Ints
    n_pairs: int

    def learn(self, step: Transition) -> None:
        self.pupil.learn(step)
        self.cursor[0] += 1
        if self.cursor[0] == self.n_pairs:
            self.cursor[0] = 0
            self.pupil.end_sweep()


@inlined
def pair_of(table: Table, step: Transition) -> int:
    return step.state * table.available.shape[1] + step.action


@inlined
def onward(values: Floats, step: Transition) -> float:
    """The value of the next state, or 0 where the episode ended."""
    return 0.0 if step.ending == TERMINATED else values[step.next_state]


@inlined
def maximise(table: Table, values: Floats) -> None:
    """Fill `values` with each state's highest Q, after its weights were written directly."""
    for state in range(len(values)):
        table.admit(state)
        values[state] = table.best(state)
