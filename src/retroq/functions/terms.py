"""Features of a table's columns. Each is a product of simple factors, which SQL can compute."""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from retroq.arrays import Array, Floats
from retroq.problems.columns import Column

_PIECES = 8
_MOST_LEVELS = 60
_FEWEST_ROWS = 5
"""A level or a missing cell that is rarer than this gets no feature."""


class Factor(NamedTuple):
    """A number from 0 to 1 that depends on one column."""

    column: int
    kind: str
    """ramp (from 0 at `low` to 1 at `high`), above, at most, is, is not, missing or present."""
    low: Any = None
    """The threshold or the level, for the kinds that have one."""
    high: Any = None
    fill: float = 0.0
    """What stands in for a missing number."""

    def of(self, columns: Sequence[Column]) -> Array:
        column = columns[self.column]
        if self.kind in ("missing", "present"):
            return column.missing == (self.kind == "missing")
        if self.kind in ("is", "is not"):
            code = column.levels.index(self.low) if self.low in column.levels else -2
            return (column.values == code) == (self.kind == "is")
        if self.kind == "ramp":
            share = ((column.values - self.low) / (self.high - self.low)).clip(0, 1)
            usual = min(max((self.fill - self.low) / (self.high - self.low), 0.0), 1.0)
            np.copyto(share, usual, where=np.isnan(share))
            return share
        above = ~(column.values <= self.low) if self.fill > self.low else column.values > self.low
        return above == (self.kind == "above")

    def negated(self) -> "Factor":
        pairs = {"above": "at most", "is": "is not", "missing": "present"}
        return self._replace(kind=(pairs | {b: a for a, b in pairs.items()})[self.kind])


Term = tuple[Factor, ...]


def features(terms: Sequence[Term], columns: Sequence[Column], dtype: Any = np.float64) -> Array:
    """(terms, states)."""
    found = np.ones((len(terms), len(columns[0].values)), dtype)
    for row, term in zip(found, terms, strict=True):
        if term:
            row[:] = reduce(np.multiply, (factor.of(columns) for factor in term))
    return found


def additive_groups(columns: Sequence[Column]) -> list[list[Term]]:
    """For each column: a line and a piecewise-linear curve, or its levels; a flag if missing."""
    groups: list[list[Factor]] = []
    for index, column in enumerate(columns):
        missing = column.missing
        known = column.values[~missing]
        if column.kind == "text":
            times = np.bincount(known, minlength=1)
            common = np.argsort(-times, kind="stable")[:_MOST_LEVELS]
            common = common[(times[common] >= _FEWEST_ROWS) & (times[common] < len(missing))]
            groups.append([Factor(index, "is", column.levels[code]) for code in common.tolist()])
        elif len(known):
            groups += _ramps(index, known)
        if _FEWEST_ROWS <= np.count_nonzero(missing) < len(missing):
            groups.append([Factor(index, "missing")])
    return [[(factor,) for factor in group] for group in groups if group]


def _ramps(index: int, known: Floats) -> list[list[Factor]]:
    """Every ramp is flat beyond the data, so no outlier or new value has more than its share."""
    ordered = np.sort(known)
    fill, distinct = float(ordered[len(ordered) // 2]), np.unique(ordered)
    shares = np.array([0.0005, 0.03, *np.arange(1, _PIECES) / _PIECES, 0.97, 0.9995])
    knots = np.unique(ordered[(shares * len(ordered)).astype(np.int64)])
    if len(distinct) <= 2 * _PIECES:
        knots = distinct
    elif len(knots) < 2:
        knots = distinct[[0, -1]]
    ends = knots.tolist()
    line = [Factor(index, "ramp", ends[0], ends[-1], fill)] * (len(ends) > 1)
    curve = [Factor(index, "ramp", a, b, fill) for a, b in pairwise(ends)]
    return [line, curve * (len(curve) > 1)]


def _round_cuts(values: Floats) -> Floats:
    """Quantiles, each with no more digits than it takes to stay below the next."""
    cuts = np.unique(np.quantile(values, np.linspace(0, 1, 129), method="lower")).tolist()
    for i, (cut, following) in enumerate(pairwise(cuts.copy())):
        digits = -math.floor(math.log10((following - cut) / 2))
        rounded = round(round(cut, digits) + 10.0**-digits * (round(cut, digits) < cut), digits)
        cuts[i] = rounded if cut <= rounded < following else cut
    return np.array(cuts)


class Splitter:
    """Some columns as the matrix that scikit-learn's trees take, and their splits as factors."""

    def __init__(self, factors: Sequence[Factor], columns: Sequence[Column]) -> None:
        """A ramp stands for its column's numbers, and any other factor for itself."""
        keys = {f.column if f.kind == "ramp" else f: f for f in factors}
        self.factors, self._values = list(keys.values()), list[Any]()
        self.matrix = np.empty((len(columns[0].values), len(keys)), np.float32, order="F")
        for place, factor in enumerate(self.factors):
            if factor.kind == "ramp":  # Trees round to single precision, which ranks survive.
                values = np.nan_to_num(columns[factor.column].values, nan=factor.fill)
                cuts = _round_cuts(values[:: len(values) // 20_000 + 1])
                self.matrix[:, place] = np.searchsorted(cuts, values)
            else:
                cuts, self.matrix[:, place] = None, factor.of(columns)
            self._values.append(cuts)

    def condition(self, tree: Any, node: int) -> Factor:
        """What holds in the right branch of a node of a fitted `tree_`."""
        factor, cuts = self.factors[tree.feature[node]], self._values[tree.feature[node]]
        if cuts is None:
            return factor
        threshold = float(cuts[min(int(tree.threshold[node]), len(cuts) - 1)])
        return Factor(factor.column, "above", threshold, None, factor.fill)

    def rules(self, tree: Any, node: int = 0, path: Term = ()) -> list[Term]:
        """The conditions that lead to each node below this one."""
        if tree.children_left[node] < 0:
            return []
        right = self.condition(tree, node)
        branches = (tree.children_left[node], right.negated()), (tree.children_right[node], right)
        return [
            term
            for child, factor in branches
            for term in [(*path, factor), *self.rules(tree, child, (*path, factor))]
        ]
