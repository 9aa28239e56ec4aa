"""From cells to labels and their indices."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from retroq.arrays import Array, Bools, Floats, Ints
from retroq.io import column_kinds, numerals
from retroq.io.columns import listing
from retroq.io.label_parsing import as_text, check_case, interpret
from retroq.io.table import RawTable, distinct, factor, path_of
from retroq.io.times import dates
from retroq.problems.columns import Column
from retroq.problems.labels import Labels, Tuples

_LISTED = 10_000
"""More tuples than this are made only when they are read."""


@dataclass(frozen=True)
class Part:
    """One column of some labels."""

    name: str
    values: pl.Series
    """The distinct ones, in order."""
    index: Ints
    """Each label's index among them, or -1 where it lacks this part."""
    levels: pl.Series | None = None
    """How each was spelled, if the column's type is categorical."""
    is_boolean: bool = False

    def column(self) -> Column:
        values, levels = self.values, self.levels
        if levels is None and values.dtype == pl.String:
            if dates(values.head(1)).count() and not (days := dates(values)).has_nulls():
                return Column(self.name, "date", self._each(column_kinds.day_numbers(days)))
        elif levels is None and (values.dtype != pl.Int64 or (values.abs() <= 2**53).all()):
            dtype = "bool" if self.is_boolean else "int" if values.dtype == pl.Int64 else "float"
            return Column(self.name, "number", self._each(values.to_numpy()), dtype=dtype)
        used, codes = distinct(np.append(self.index, -1))
        spelled = as_text(values if levels is None else levels).gather(used[1:])
        return Column(self.name, "text", codes[:-1] - 1, tuple(spelled))

    def cells(self) -> Array:
        """Each label's value, exactly. A missing one is NaN among floats, and otherwise None."""
        values = self.values.to_numpy()
        if values.dtype.kind == "f":
            return self._each(values)
        return self._each(values.astype(object), None) if self.has_holes else values[self.index]

    @property
    def has_holes(self) -> bool:
        return bool(self.index.min(initial=0) < 0)

    def _each(self, values: Array, missing: Any = np.nan) -> Array:
        return np.append(values, missing)[self.index]


@dataclass(frozen=True)
class Coded:
    codes: list[Ints]
    """For each role, each row's index among the labels, or -1 where it has none."""
    parts: list[Part]
    paths: tuple[str, ...] = ()
    """The names of those, where they are the parts of a struct or dict."""

    def __len__(self) -> int:
        return len(self.parts[0].index)

    def labels(self, kind: str, columns: tuple[Column, ...] = ()) -> Labels:
        """Fractions share their memory with the `columns` that were made of these parts."""
        labels = Labels((), kind)
        labels.paths = self.paths
        if len(self.parts) > 1:
            floats = {i: c.values for i, c in enumerate(columns) if c.kind == "number"}
            tuples = Tuples(
                [
                    floats[i] if i in floats and part.values.dtype.is_float() else part.cells()
                    for i, part in enumerate(self.parts)
                ]
            )
            labels.values = tuples if len(tuples) > _LISTED else list(tuples)
            return labels
        first = self.parts[0].values.gather(self.parts[0].index)
        is_range = first.dtype == pl.Int64 and len(first) and first[-1] - first[0] == len(first) - 1
        labels.values = range(first[0], first[-1] + 1) if is_range else first.to_list()
        return labels

    def observations(self) -> Floats | None:
        if any(part.values.dtype == pl.String or part.has_holes for part in self.parts):
            return None
        points = np.empty((len(self), len(self.parts)))
        for place, part in enumerate(self.parts):
            points[:, place] = part.cells()
        return points

    def take(self, chosen: Ints | Bools) -> "Coded":
        """Some of the labels, with no rows."""
        return Coded([], [replace(p, index=p.index[chosen]) for p in self.parts], self.paths)

    def compacted(self, codes: list[Ints]) -> "Coded":
        """These codes instead, with only the labels that they use."""
        used = np.zeros(len(self), bool)
        for column in codes:
            used[column] = True
        if used.all():
            return replace(self, codes=codes)
        index = np.cumsum(used, dtype=np.int32) - 1
        return replace(self.take(used), codes=[index[column] for column in codes])


def encode(table: RawTable, *roles: str, unused: Bools | None = None, holes: bool = False) -> Coded:
    """Index the labels of roles that share them, in numeric or natural order.

    In the `unused` rows the last role's cell means nothing, so it may lack some of its parts.
    With `holes`, so may any label of several parts.
    """
    columns = [table.cells[role] for role in roles]
    if len(columns[0]) != len(columns[-1]):
        raise ValueError(
            f"{table.name}: the state is {listing([c.name for c in columns[0]])} but the next "
            f"state is {listing([c.name for c in columns[-1]])}. They need as many columns, "
            "as in --column state=x,y --column next_state=x2,y2"
        )
    groups = zip(*columns, strict=True)
    parts = [_encode_part(table, roles[0], group, holes) for group in groups]
    paths = tuple(map(path_of, columns[0]))
    paths = paths if all(paths) and len(set(paths)) == len(paths) else ()
    if len(parts) == 1:
        return replace(parts[0], paths=paths)
    present = []
    for index, group in enumerate(columns):
        empty = [part.codes[index] < 0 for part in parts]
        absent = np.logical_and.reduce(empty) & (index > 0 or not holes)
        if index and unused is not None:
            absent |= unused & np.logical_or.reduce(empty)
        for column, lacking in () if holes else zip(group, empty, strict=True):
            table.refuse(lacking & ~absent, column, f"a part of the {roles[0]} is missing")
        present.append(~absent)
    return replace(_combine(parts, np.concatenate(present)), paths=paths)


def _combine(parts: list[Coded], present: Bools) -> Coded:
    """The tuples that occur, in lexicographic order. A missing part comes first."""
    keys, size = np.zeros(len(present), np.int64), 1
    for part in parts:
        if size * (len(part) + 1) >= 2**62:
            values, ranks = distinct(keys)
            keys, size = ranks.astype(np.int64), len(values)
            if size == len(keys):  # Each row has its own label already.
                break
        keys *= len(part) + 1
        keys += np.concatenate(part.codes) + 1
        size *= len(part) + 1
    values, ranks = distinct(keys[present])
    example, index = np.empty(len(values), np.int64), np.full(len(keys), -1, np.int32)
    example[ranks], index[present] = np.flatnonzero(present), ranks
    return Coded(
        np.split(index, len(parts[0].codes)),
        [replace(part.parts[0], index=np.concatenate(part.codes)[example]) for part in parts],
    )


def _encode_part(table: RawTable, role: str, columns: tuple[pl.Series, ...], holes: bool) -> Coded:
    """Everything here but the last step works on distinct values, of which most logs have few."""
    codes, spelled = zip(*map(factor, columns), strict=True)
    values, name = list(spelled), columns[0].name
    is_category = table.dtypes.get(name) == "category"

    def refuse(bad: list[pl.Series], problem: str) -> None:
        for column, among_values, code in zip(columns, bad, codes, strict=True):
            if among_values.any():
                rows = np.append(among_values.fill_null(False), False)[code]
                table.refuse(rows, column, problem)

    if any(column.dtype == pl.String for column in values):
        values = [as_text(v).alias(c.name) for v, c in zip(values, columns, strict=True)]
        if holes and len(table.cells[role]) > 1 and not is_category:
            values = column_kinds.typed(table, values, codes, refuse)
        if values[0].dtype == pl.String:
            values = interpret(table, role, values)
    if values[0].dtype == pl.String or any(column.dtype.is_float() for column in values):
        refuse(_rounded_ids(values), _ROUNDED)
    if values[0].dtype == pl.String and role != "step":
        check_case(table, columns, codes, values)
    if any(column.dtype.is_float() for column in values):
        values = _one_precision(numerals.widened(values))
        refuse([column.is_infinite() for column in values], "{} is not finite")
        if all(((c == c.floor()) & (c.abs() < 2**53)).all() for c in values):
            values = [column.cast(pl.Int64) for column in values]
    ranks, labels = _ranked(pl.concat(values))
    lookups = np.split(ranks, np.cumsum([len(column) for column in values[:-1]], dtype=int))
    indices = [np.append(to, np.int32(-1))[code] for to, code in zip(lookups, codes, strict=True)]
    levels = None
    if is_category:
        example = np.zeros(len(labels) + 1, np.int64)
        example[ranks] = np.arange(len(ranks))
        as_typed = pl.concat(map(as_text, spelled)).gather(example[:-1])
        levels = labels if labels.dtype == pl.String else as_typed
    every = np.arange(len(labels), dtype=np.int32)
    return Coded(indices, [Part(name, labels, every, levels, table.dtypes.get(name) == "bool")])


_ROUNDED = (
    "{} is a long id that was rounded to a float, so it cannot be matched with the others. "
    "Keep the column as text or as integers (in pandas: the type Int64)"
)


def _rounded_ids(values: list[pl.Series]) -> list[pl.Series]:
    """Which values are floats too large to be exact, beside ids that are as large and whole."""
    none = [pl.Series([False])] * len(values)
    if values[0].dtype == pl.String:
        rounded = [c.str.contains(r"^-?\d(\.\d+)?[eE]\+(1[5-9]|[2-9]\d)$") for c in values]
        whole = (column.str.contains(r"^-?[1-9]\d{15,}$").any() for column in values)
        return rounded if any(column.any() for column in rounded) and any(whole) else none
    integers = [column.cast(pl.Float64) for column in values if column.dtype.is_integer()]
    if not integers:
        return none
    exact = [2 ** (24 if column.dtype == pl.Float32 else 53) for column in values]
    return [
        (column.cast(pl.Float64).abs() >= limit)
        & (column.dtype.is_float() and any((c.abs() >= limit).any() for c in integers))
        for column, limit in zip(values, exact, strict=True)
    ]


def _one_precision(values: list[pl.Series]) -> list[pl.Series]:
    """Where the state or the next state went through float32, its values become the other's."""
    if len(values) == 1:
        return values
    samples = [
        column.drop_nulls().gather_every(len(column) // 100 + 1).to_numpy() for column in values
    ]
    with np.errstate(over="ignore"):
        exact = [bool((x == x.astype(np.float32)).all()) for x in samples]
        printed = [(x == x.astype(np.float32).astype(str).astype(float)).all() for x in samples]
    for narrow in (exact, printed):
        if narrow[0] != narrow[1] and not all(exact):
            index = int(narrow[1])
            own, other = values[index], values[1 - index].drop_nulls().unique()
            other = other.filter(other.cast(pl.Float32).is_unique())
            if own.cast(pl.Float32).n_unique() == own.n_unique():
                matched = own.cast(pl.Float32).replace_strict(
                    other.cast(pl.Float32), other, default=own, return_dtype=pl.Float64
                )
                return [matched if i == index else column for i, column in enumerate(values)]
    return values


def _ranked(pool: pl.Series) -> tuple[Ints, pl.Series]:
    """Each value's index among the sorted distinct ones. s2 comes before s10."""
    codes, values = factor(pool)
    if values.dtype != pl.String:
        return codes, values
    stem = values.str.strip_chars_end("0123456789")
    keys = pl.DataFrame({"stem": stem, "length": values.str.len_bytes(), "text": values})
    order = keys.select(pl.arg_sort_by(keys.columns)).to_series().to_numpy()
    ranks = np.full(len(order) + 1, -1, np.int32)
    ranks[order] = np.arange(len(order))
    return ranks[codes], values.gather(order)
