"""From cells to labels and their indices."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from retroq.arrays import Bools, Floats, Ints
from retroq.io import numerals
from retroq.io.columns import listing
from retroq.io.label_parsing import check_case, interpret
from retroq.io.table import RawTable, distinct, factor, path_of
from retroq.problems.labels import Labels


@dataclass(frozen=True)
class Coded:
    codes: list[Ints]
    """For each role, each row's index among the labels, or -1 where it has none."""
    parts: list[pl.Series]
    """The labels in index order, as one series for each of their columns."""
    paths: tuple[str, ...] = ()
    """The names of those, where they are the parts of a struct or dict."""

    def __len__(self) -> int:
        return len(self.parts[0])

    def labels(self, kind: str) -> Labels:
        first, labels = self.parts[0], Labels((), kind)
        if len(self.parts) > 1:
            labels.values = list(zip(*(part.to_list() for part in self.parts), strict=True))
        elif first.dtype == pl.Int64 and len(first) and first[-1] - first[0] == len(first) - 1:
            labels.values = range(first[0], first[-1] + 1)
        else:
            labels.values = first.to_list()
        labels.paths = self.paths
        return labels

    def observations(self) -> Floats | None:
        if any(part.dtype == pl.String for part in self.parts):
            return None
        return np.stack([part.to_numpy() for part in self.parts], axis=1, dtype=np.float64)

    def compacted(self, codes: list[Ints]) -> "Coded":
        """These codes instead, with only the labels that they use."""
        used = np.zeros(len(self), bool)
        for column in codes:
            used[column] = True
        if used.all():
            return Coded(codes, self.parts, self.paths)
        index = np.cumsum(used, dtype=np.int32) - 1
        parts = [part.filter(used) for part in self.parts]
        return Coded([index[column] for column in codes], parts, self.paths)


def encode(table: RawTable, *roles: str, unused: Bools | None = None) -> Coded:
    """Index the labels of roles that share them, in numeric or natural order.

    In the `unused` rows the last role's cell means nothing, so it may lack some of its parts.
    """
    columns = [table.cells[role] for role in roles]
    if len(columns[0]) != len(columns[-1]):
        raise ValueError(
            f"{table.name}: the state is {listing([c.name for c in columns[0]])} but the next "
            f"state is {listing([c.name for c in columns[-1]])}. They need as many columns, "
            "as in --column state=x,y --column next_state=x2,y2"
        )
    parts = [_encode_part(table, roles[0], group) for group in zip(*columns, strict=True)]
    paths = tuple(map(path_of, columns[0]))
    paths = paths if all(paths) and len(set(paths)) == len(paths) else ()
    if len(parts) == 1:
        return replace(parts[0], paths=paths)
    for index, group in enumerate(columns):
        empty = [part.codes[index] < 0 for part in parts]
        excused = np.logical_and.reduce(empty)
        if index and unused is not None:
            excused |= unused
        for column, holes in zip(group, empty, strict=True):
            table.refuse(holes & ~excused, column, f"a part of the {roles[0]} is missing")
    return replace(_combine(parts), paths=paths)


def _combine(parts: list[Coded]) -> Coded:
    """The tuples that occur, in lexicographic order."""
    stacked = [np.concatenate(part.codes) for part in parts]
    present = np.logical_and.reduce([codes >= 0 for codes in stacked])
    keys, size = np.zeros(len(present), np.int64), 1
    for part, codes in zip(parts, stacked, strict=True):
        if size * len(part) >= 2**62:
            values, ranks = distinct(keys)
            keys, size = ranks.astype(np.int64), len(values)
        keys, size = keys * len(part) + codes, size * len(part)
    values, ranks = distinct(keys[present])
    example, index = np.empty(len(values), np.int64), np.full(len(keys), -1, np.int32)
    example[ranks], index[present] = np.flatnonzero(present), ranks
    return Coded(
        np.split(index, len(parts[0].codes)),
        [part.parts[0].gather(codes[example]) for part, codes in zip(parts, stacked, strict=True)],
    )


def _encode_part(table: RawTable, role: str, columns: tuple[pl.Series, ...]) -> Coded:
    """Everything here but the last step works on distinct values, of which most logs have few."""
    codes, spelled = zip(*map(factor, columns), strict=True)
    values = list(spelled)

    def refuse(bad: list[pl.Series], problem: str) -> None:
        for column, among_values, code in zip(columns, bad, codes, strict=True):
            if among_values.any():
                rows = np.append(among_values.fill_null(False), False)[code]
                table.refuse(rows, column, problem)

    if any(column.dtype == pl.String for column in values):
        named = [_as_text(v).alias(c.name) for v, c in zip(values, columns, strict=True)]
        values = interpret(table, role, named)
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
    return Coded(indices, [labels])


def _as_text(values: pl.Series) -> pl.Series:
    """Beside text, the float 3.0 is the label 3."""
    text = values.cast(pl.String)
    return text.str.replace(r"\.0$", "") if values.dtype.is_float() else text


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
