"""Where a system can go, whatever the probabilities. Sets of rows and of states are masks.

SciPy is slow to import, so only the methods that use it do so. `reached` needs none.
"""

from functools import cached_property
from typing import Any

import numpy as np

from retroq.arrays import Bools, Ints
from retroq.exact import kernels
from retroq.exact.system import System


def reached(system: System, origins: Bools) -> Bools:
    """The states to which some path leads from the origins."""
    size, successors = system.size, system.successors
    edges = system.offsets[system.first], successors, np.arange(size)
    return _search(edges, origins, np.ones(size, bool), np.ones(size, np.int64)) >= 0


def _search(edges: tuple[Ints, Ints, Ints], seeds: Bools, usable: Bools, needed: Ints) -> Ints:
    """Each state's depth in `kernels.search`, or -1 if it is never found."""
    queue, depths = np.empty(len(seeds), np.int64), seeds - np.int64(1)
    end = int(np.count_nonzero(seeds))
    queue[:end], needed[seeds] = np.flatnonzero(seeds), 0
    listed = edges[1].view()
    listed.setflags(write=False)  # As a model's arrays are, so that one compiled version serves.
    kernels.search((edges[0], listed, edges[2]), usable, needed, queue, depths, end)
    return depths


class Graph:
    def __init__(self, system: System) -> None:
        self.system = system

    @cached_property
    def _entries(self) -> tuple[Ints, Ints, Ints]:
        """For each state the rows that enter it, and each row's owner."""
        from scipy.sparse import csr_array

        system = self.system
        marks = np.ones(len(system.successors), bool)
        shape = len(system.rewards), system.size
        entering = csr_array((marks, system.successors, system.offsets), shape).tocsc()
        return entering.indptr.astype(np.int64), entering.indices.astype(np.int32), system.owners

    @cached_property
    def _origins(self) -> Ints:
        """The state that each outcome leaves."""
        system = self.system
        return np.repeat(
            np.arange(system.size, dtype=np.int32), np.diff(system.offsets[system.first])
        )

    def having(self, rows: Bools) -> Bools:
        """The states that own one of these rows."""
        return self._count(rows) > 0

    def _count(self, rows: Bools) -> Ints:
        return np.bincount(self.system.owners[rows], minlength=self.system.size)

    def depths(self, targets: Bools, rows: Bools | None = None) -> Ints:
        """The fewest steps, by these rows and with luck, to a target; -1 if there is no way."""
        if targets.all() or not targets.any():
            return targets - np.int64(1)
        rows = np.isfinite(self.system.rewards) if rows is None else rows.copy()
        return _search(self._entries, targets, rows, np.ones(len(targets), np.int64))

    def avoiding(self, states: Bools, rows: Bools) -> Bools:
        """Those of the rows that can keep clear of these states for ever."""
        rows = rows & ~states[self.system.owners]
        _search(self._entries, states, rows, self._count(rows))
        return rows

    def towards(self, exits: Bools, rows: Bools) -> tuple[Ints, Bools]:
        """A policy among the rows that is sure to finish, and the rows that keep that possible.

        An exit is a row that finishes with some chance. The policy means nothing in a state that
        has no row left.
        """
        lost = np.zeros(self.system.size, bool)
        while np.any((depths := self.depths(self.having(exits & rows), rows))[~lost] < 0):
            rows = self.avoiding(depths < 0, rows)
            lost = ~self.having(rows)
        return self.downhill(depths, exits, rows), rows

    def downhill(self, depths: Ints, exits: Bools, rows: Bools) -> Ints:
        """Of the rows that can exit or lower the depth, those that get lowest on average.

        Merely having a chance to get closer is not enough: the rest may drift away for an age.
        """
        system = self.system
        after = np.where(depths < 0, system.size, depths)[system.successors]
        closer = exits | (system.per_row(after < depths[self._origins]) > 0)
        distance = system.per_row(system.weights * (after + 1))
        # Rounded, two equal distances stay equal in whatever order they were summed.
        return system.argbest(np.where(rows & closer, -distance.round(6), -np.inf))

    def components(self, rows: Bools | None = None) -> Ints:
        """A label for each state, shared by those that can reach each other by these rows."""
        from scipy.sparse.csgraph import connected_components

        return connected_components(self.links(rows), connection="strong")[1]

    def links(self, rows: Bools | None = None) -> Any:
        """The (S, S) pattern of the moves to other states."""
        from scipy.sparse import csr_array

        system = self.system
        keep = self._origins != system.successors
        if rows is not None:
            keep &= np.repeat(rows, np.diff(system.offsets))
        ends = self._origins[keep], system.successors[keep]
        return csr_array((np.ones(len(ends[0])), ends), (system.size, system.size))

    def loops(self, rows: Bools) -> tuple[Bools, Ints]:
        """Those of the rows that can be taken again and again for ever, and `components` of them.

        These are the maximal end components.
        """
        system = self.system
        rows = rows & (system.endings == 0)
        # Set aside, self-loops cannot hold up the pruning, which would peel one state a round.
        still = rows & (system.per_row(system.successors != self._origins) == 0)
        rows = rows & ~still
        while (rows := self.avoiding(~self.having(rows), rows)).any():
            labels = self.components(rows)
            leaving = rows & (
                system.per_row(labels[system.successors] != labels[self._origins]) > 0
            )
            if not leaving.any():
                return rows | still, labels
            rows &= ~leaving
        return still, np.arange(system.size)
