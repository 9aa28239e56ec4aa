"""A log's columns while the reader sorts them and leaves rows out."""

from dataclasses import dataclass, fields

import numpy as np
import polars as pl

from retroq.arrays import Array, Bools, Floats, Ints
from retroq.io.table import RawTable
from retroq.problems.labels import amount


@dataclass
class Rows:
    """States and actions are indices, and -1 is an empty cell."""

    table: RawTable
    origin: Ints
    """The row's place in the table."""
    state: Ints
    action: Ints
    reward: Floats
    next_state: Ints
    terminated: Bools
    truncated: Bools
    last: Bools
    """Whether the row is its episode's last."""
    gap: Bools
    """Whether steps are missing between this row and the next."""
    moved: bool = False

    def __len__(self) -> int:
        return len(self.origin)

    @property
    def first(self) -> Bools:
        return np.concatenate(([True], self.last[:-1]))

    @property
    def episode(self) -> Ints:
        return np.cumsum(self.first, dtype=np.int32) - 1

    @property
    def position(self) -> Ints:
        """How many rows of its episode come before each."""
        index = np.arange(len(self), dtype=np.int32)
        return index - np.maximum.accumulate(index * self.first)

    def gather(self, column: Array) -> Array:
        """A column of the table, in the order of these rows."""
        return column[self.origin] if self.moved else column

    def jumps(self) -> Bools:
        """Where the episode goes on, but not from this row's next state."""
        jumps = np.zeros(len(self), bool)
        np.not_equal(self.next_state[:-1], self.state[1:], out=jumps[:-1])
        jumps &= ~(self.last | self.terminated)
        return jumps

    def same(self, these: Ints, those: Ints) -> Bools:
        """Whether the rows of each pair record the same transition."""
        columns = self.state, self.action, self.next_state, self.terminated, self.truncated
        equal = np.logical_and.reduce([column[these] == column[those] for column in columns])
        return equal & ((self.reward[these] == self.reward[those]) | (self.action[these] < 0))

    def frame(self, chosen: Ints | slice) -> pl.DataFrame:
        names = "state", "action", "next_state", "terminated", "reward"
        return pl.DataFrame({name: getattr(self, name)[chosen] for name in names})

    def take(self, chosen: Ints | Bools) -> None:
        origin = self.origin[chosen]
        for field in fields(self)[2:-1]:
            column = getattr(self, field.name)
            unset = column.dtype == bool and not column.any()
            setattr(self, field.name, np.zeros(len(origin), bool) if unset else column[chosen])
        self.origin, self.moved = origin, True

    def sort(self, order: Ints) -> None:
        """Put the rows of each episode in another order."""
        last = self.last
        self.take(order)
        self.last = last

    def drop(self, unwanted: Bools) -> None:
        """Leave rows out. Each episode's last remaining row becomes its last."""
        ends = np.flatnonzero(self.last)
        dropped = np.searchsorted(np.flatnonzero(unwanted), ends, side="right")
        self.take(~unwanted)
        ends -= dropped
        self.last[ends[ends >= 0]] = True

    def describe(self, chosen: Bools) -> str:
        """Such as "2 rows, first at line 4"."""
        place = self.table.place(int(self.origin[chosen].min()))
        return f"{amount(np.count_nonzero(chosen), 'row')}, first at {place}"

    def refuse(self, bad: Bools, role: str, problem: str) -> None:
        if bad.any():
            in_table = np.zeros(len(self.table), bool)
            in_table[self.origin[bad]] = True
            self.table.refuse(in_table, self.table.cells[role][0], problem)
