"""Experience replay: the buffer, and when its windows are due."""

from typing import Any, NamedTuple

import numpy as np

from retroq.arrays import Array, Ints, apart
from retroq.compiled import inlined, kernel, part, signed
from retroq.learning.parts.draws import below
from retroq.learning.parts.transition import (
    CONTINUES,
    CUT_OFF,
    PAUSED,
    STORED,
    Transition,
    pack,
    unpack,
)


@part
class Buffer(NamedTuple):
    """A ring of the newest transitions. One's age is the number stored after it."""

    records: Array
    ring: Ints
    """The position of the newest, and how many are held."""

    def store(self, step: Transition) -> int:
        position = self.ring[0] + 1 if self.ring[0] + 1 < len(self.records) else 0
        pack(self.records[position], step)
        self.ring[0], self.ring[1] = position, min(self.ring[1] + 1, len(self.records))
        return position

    def held(self) -> int:
        return self.ring[1]

    def position_of(self, age: int) -> int:
        position = self.ring[0] - age
        return position + len(self.records) if position < 0 else position

    def stretch(self, length: int, span: int, rng: Array) -> tuple[int, int]:
        """The age of the newest of `length` consecutive transitions, and how many there are.

        They lie among the newest `span`, so they never cross the write head. Where they hold an
        episode's end they are two windows, one on each side. Sliding a window to fit inside an
        episode would replay its ending less often than its middle, and bias Q.
        """
        length = min(length, span)
        return below(rng, span - length + 1), length


def new_buffer(capacity: int) -> Buffer:
    return Buffer(np.zeros(capacity, STORED), apart(np.array([-1, 0])))


PICK = np.dtype([("position", "u4"), ("weight", "f8")], align=True)
PACE = np.dtype([(name, "i8") for name in ("phase", "due", "turn", "budget")] + [("credit", "f8")])


@part
class Memory(NamedTuple):
    """Stores transitions, and says when windows are due and which they are.

    Windows fall due `rate` at a time: at each episode's end if `every` is 0, and otherwise each
    time that so many transitions have been stored, after which `gap` more are discarded.
    """

    buffer: Buffer
    order: Any
    picks: Array
    every: int
    gap: int
    rate: float
    reuse: bool
    pace: Array
    rng: Array

    def remember(self, step: Transition) -> int:
        """Take in a transition, and return the number of windows now due."""
        pace = self.pace[0]
        pace["phase"] += 1
        if pace["phase"] <= 0:
            return 0
        position = self.buffer.store(step)
        self.order.revise(position, np.inf)
        if (pace["phase"] < self.every) if self.every else (step.ending in (CONTINUES, PAUSED)):
            return 0
        if self.gap and step.ending == CONTINUES:
            self.buffer.records[position]["ending"] = CUT_OFF
        pace["phase"] = -self.gap
        pace["credit"] += self.rate
        due = int(min(pace["credit"], 2.0**61))
        pace["credit"] -= due
        pace["due"] += due
        return due

    def recall(self, turn: int) -> int:
        """Fill `picks` with the next window that is due, and return its length.

        The first of a round is the newest data, so that exploration sees what it has just done.
        """
        span = self.buffer.held()
        if self.every and (turn == 0 or not self.reuse):
            span = min(span, max(self.every, len(self.picks)))
        return self.order.arrange(self.buffer, span, self.rng, self.picks)


def new_memory(
    buffer: Buffer,
    order: Any,
    window: int,
    every: int,
    gap: int,
    rate: float,
    reuse: bool,
    rng: Array,
) -> Memory:
    picks = apart(np.zeros(window, PICK))
    picks["weight"] = 1
    pace = apart(np.zeros(1, PACE))
    pace["budget"] = 2**62
    return Memory(buffer, order, picks, every, gap, rate, reuse, pace, rng)


@part
class Replay(NamedTuple):
    memory: Memory
    learner: Any

    def learn(self, step: Transition) -> bool:
        return self.memory.remember(step) > 0 and catch_up(self)

    def replay(self, turn: int) -> int:
        """Learn from one window, and return its number of updates."""
        memory = self.memory
        length = memory.recall(turn)
        for i in range(length):
            position = signed(memory.picks[i]["position"])
            old = unpack(memory.buffer.records[position])
            error = self.learner.relearn(old, memory.picks[i]["weight"], i > 0)
            memory.order.revise(position, error)
        return length


@inlined
def catch_up(replayer: Any) -> bool:
    """Replay the windows that are due, and say whether the budget of updates ran out first."""
    pace = replayer.memory.pace[0]
    for turn in range(pace["turn"], pace["due"]):
        if pace["budget"] <= 0:
            pace["turn"] = turn
            return True
        pace["budget"] -= max(replayer.replay(turn), 1)
    pace["turn"] = pace["due"] = 0
    return False


_catch_up = kernel(catch_up)


def is_behind(replayer: Any) -> bool:
    return bool(replayer.memory.pace[0]["due"])


def resume(replayer: Any, budget: int) -> bool:
    """Allow so many more updates, spend them on any replay that was paused, and say if one was."""
    replayer.memory.pace[0]["budget"] = budget
    if behind := is_behind(replayer):
        _catch_up(replayer)
    return behind
