"""A record of every transition of a run, for exporting as a log."""

from typing import NamedTuple

import numpy as np

from retroq.arrays import Array, Ints
from retroq.compiled import part
from retroq.learning.parts.transition import CUT_OFF, STORED, TERMINATED, Transition, pack
from retroq.problems.labels import Labels
from retroq.problems.log import LogData

RECORDED = np.dtype([*STORED.descr, ("sub_env", "i8")])
MOST_ROWS = 50_000_000
MOST_BYTES = 2**32


@part
class RecordBuffer(NamedTuple):
    """Holds a stretch of transitions, with copies of their observations, until it is flushed."""

    records: Array
    seen: Array
    """(length, 2, size): the observation before and after; size is 0 where states are finite."""
    observations: Array
    used: Ints
    cursor: Ints
    """Its first entry is the sub-env that the transition came from."""

    def note(self, step: Transition) -> None:
        at = self.used[0]
        pack(self.records[at], step)
        self.records[at]["sub_env"] = self.cursor[0]
        for i in range(self.seen.shape[2]):
            self.seen[at, 0, i] = self.observations[step.state, i]
            self.seen[at, 1, i] = self.observations[step.next_state, i]
        self.used[0] += 1


class Recorder:
    def __init__(self, observations: Array, cursor: Ints) -> None:
        size = observations.shape[1]
        length = max(16, 2**16 // max(size, 1))
        seen = np.zeros((length, 2, size), observations.dtype)
        self.buffer = RecordBuffer(
            np.zeros(length, RECORDED), seen, observations, np.zeros(1, np.int64), cursor
        )
        self.records, self.seen = [self.buffer.records[:0]], [seen[:0]]

    @property
    def most_steps(self) -> int:
        """A log is held in memory, and must be small enough to be read again."""
        return min(MOST_ROWS, MOST_BYTES // (RECORDED.itemsize + self.buffer.seen[0].nbytes))

    def flush(self) -> None:
        used = self.buffer.used[0]
        self.records.append(self.buffer.records[:used].copy())
        self.seen.append(self.buffer.seen[:used].copy())
        self.buffer.used[0] = 0

    def log(self, states: Labels | None, actions: Labels, gamma: float, name: str) -> LogData:
        records, seen = np.concatenate(self.records), np.concatenate(self.seen)
        order = np.argsort(records["sub_env"], kind="stable")
        records, seen = records[order], seen[order]
        state, next_state, observations = records["state"], records["next_state"], None
        if states is None:
            flat = seen.reshape(-1, seen.shape[2]).astype(np.float64)
            observations, index = np.unique(flat, axis=0, return_inverse=True)
            state, next_state = index.reshape(-1, 2).T
            states = Labels(observations if flat.shape[1] > 1 else observations[:, 0], "state")
        last = np.isin(records["ending"], (TERMINATED, CUT_OFF))
        last[:-1] |= (next_state[:-1] != state[1:]) | (np.diff(records["sub_env"]) != 0)
        last[-1] = True
        return LogData(
            state=state.astype(np.int32),
            action=records["action"].astype(np.int32),
            reward=records["reward"].copy(),
            next_state=next_state.astype(np.int32),
            terminated=records["ending"] == TERMINATED,
            last=last,
            states=states,
            actions=actions,
            gamma=gamma,
            observations=observations,
            name=name,
        )
