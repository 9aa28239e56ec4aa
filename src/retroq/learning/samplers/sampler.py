"""A stream of transitions, with the Python objects that keep it going."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from retroq.arrays import Array, Bools, Floats, numbers
from retroq.functions.features import Features
from retroq.learning.parts.draws import alias_table
from retroq.learning.samplers import counter
from retroq.learning.samplers.recorder import Recorder
from retroq.learning.samplers.streams import (
    Independent,
    Recorded,
    Rollouts,
    Trajectories,
    new_walks,
)
from retroq.learning.settings import Settings
from retroq.problems.counts import Counts
from retroq.problems.log import LogData
from retroq.problems.problem import Problem

NO_OBSERVATIONS = np.zeros((0, 0))


class Sampler:
    """A subclass for each kind of problem sets `stream` and `available`."""

    stream: Any
    available: Bools
    """(S, A), or (slots, A) where states are not finite."""
    observations: Array = NO_OBSERVATIONS
    """(slots, size) where states are not finite."""
    features: Features | None = None
    """Of the observations in the slots."""
    walks: Array = new_walks(0)
    distribution: Floats | None = None
    """d, for i.i.d. samples."""
    compiled = True
    """Whether a step stays out of Python."""

    def __init__(self, problem: Problem, settings: Settings, rng: Array) -> None:
        self.problem, self.settings, self.rng = problem, settings, rng
        self.iid = settings.take("sampling", getattr(problem, "sampling", "trajectory")) == "iid"
        self.counter: counter.Counter | None = None
        self.notes: list[str] = []

    @property
    def acts(self) -> bool:
        """Whether the learner chooses the actions."""
        return not self.iid and not isinstance(self.problem, LogData)

    @cached_property
    def recorder(self) -> Recorder | None:
        if not self.settings.take("record"):
            return None
        is_vector = isinstance(self.stream, Rollouts)
        return Recorder(
            self.observations, self.stream.cursor if is_vector else np.zeros(1, np.int64)
        )

    def _can_act(self) -> Bools:
        return np.asarray(self.available.any(axis=1))

    def allowed(self) -> Bools:
        """A copy of the actions that were available in each state at any time."""
        return self.available.copy()

    def offers(self) -> Any:
        """The `Offers` of the states whose mask changes from visit to visit; None if none does."""
        return None

    def keep_counts(self) -> None:
        """From now on, have a tally. Models and logs always do, for no extra memory."""

    def pause(self) -> None:
        """Note where an env stands, since its owner may now use it."""

    def count_outcomes(self) -> None:
        self.counter = self.counter or counter.new_counter(self.available.shape)

    def pump(self, kernel: Callable[[Any, int], int], steps: int) -> None:
        """Have `kernel(source, n)` draw `steps` in all. It returns how many of the n it drew."""
        while True:
            source, n = self.stream, steps
            if self.recorder:
                source = Recorded(source, self.recorder.tape)
                n = min(n, len(self.recorder.tape.records))
            if self.counter:
                if counter.room_in(self.counter) < min(n, len(self.counter.entries) // 4):
                    self.counter = counter.grown(self.counter)
                source = Recorded(source, self.counter)
                n = min(n, counter.room_in(self.counter))
            if kernel(source, n) < n:
                self.explain()
            if self.recorder:
                self.recorder.wind()
            if not (steps := steps - n):
                return

    def expect(self, steps: int) -> None:
        """Told how many steps the run has left, so that no more are drawn ahead."""

    def explain(self) -> None:
        """Raise what made the stream break."""
        raise NotImplementedError

    def largest_reward(self) -> float:
        raise NotImplementedError

    def counts(self) -> Counts | None:
        """The counts of what was drawn, where states are finite."""
        return self.frozen_counts()()

    def counts_size(self) -> int:
        """Roughly how many numbers `frozen_counts` copies."""
        return self.available.size + (4 * int(self.counter.used[0]) if self.counter else 0)

    def frozen_counts(self) -> Callable[[], Counts | None]:
        """Copies the counts now, and builds their tally when called."""
        raise NotImplementedError

    def saved(self) -> tuple[dict[str, Any], Any]:
        """The state of the stream: as JSON, and as a tree of arrays that `restore` fills."""
        described = {"counter": self.counter and len(self.counter.entries)}
        if not self.recorder:
            return described, (self.stream, self.available, self.counter)
        recorder = self.recorder
        recorder.records = [np.concatenate(recorder.records)]
        recorder.seen = [np.concatenate(recorder.seen)]
        described["recorded"] = len(recorder.records[0])
        return described, (
            self.stream,
            self.available,
            self.counter,
            *recorder.records,
            *recorder.seen,
        )

    def prepare(self, described: dict[str, Any]) -> None:
        """Give the arrays the shapes that they had when saved."""
        if described["counter"]:
            self.counter = counter.new_counter(self.available.shape, described["counter"])
        if recorder := self.recorder:
            records, seen, length = recorder.records[0], recorder.seen[0], described["recorded"]
            recorder.records = [np.zeros(length, records.dtype)]
            recorder.seen = [np.zeros((length, *seen.shape[1:]), seen.dtype)]

    def resume(self, described: dict[str, Any]) -> None:
        """Called once the arrays are filled."""

    def sample_from(self, dynamics: Any, horizon: int, distribution: Floats | None = None) -> None:
        """Set the stream of a world that takes one step at a time."""
        if not self.iid:
            self.walks = new_walks(1)
            horizon = self.settings.take("horizon", horizon)
            self.stream = Trajectories(dynamics, self.walks, horizon, self.rng)
            return
        self.distribution = _checked(
            self.settings.take("distribution", distribution), self.available
        )
        pairs = np.argwhere(self.distribution).astype(np.uint32, order="C")
        pairs.flags.writeable = False
        columns = alias_table(self.distribution[self.distribution > 0])
        self.stream = Independent(dynamics, columns, pairs, self.rng)


def default_horizon(gamma: float, n_states: int) -> int:
    """Long enough to reach any state, and for the discount to leave nothing of what follows."""
    return max(2 * n_states, 1000 if gamma == 1 else max(100, round(10 / (1 - gamma))))


def _checked(given: Any, available: Bools) -> Floats:
    weights = numbers("distribution", available if given is None else given)
    if weights.shape not in (available.shape, (available.size,)):
        raise ValueError(f"distribution must have shape {available.shape}, not {weights.shape}")
    weights = weights.reshape(available.shape)
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
        raise ValueError("distribution must be finite and not negative, with some weight above 0")
    if weights[~available].any():
        state, action = np.argwhere((weights > 0) & ~available)[0]
        raise ValueError(
            f"distribution[{state}, {action}] is above 0, but that pair is unavailable"
        )
    return weights / weights.sum()
