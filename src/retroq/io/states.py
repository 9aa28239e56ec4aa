"""New rows as the columns of a log's state, and back. Polars is imported only once it is needed."""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from retroq.io.columns import listing, position_of
from retroq.problems.columns import Column, day_number
from retroq.problems.labels import amount, leaves

if TYPE_CHECKING:
    import polars as pl


def read_states(rows: Any, like: Sequence[Column]) -> tuple[list[Column], "pl.DataFrame"]:
    """Each row's state, under the names and kinds of `like`, and all of the rows' own columns.

    `rows` is a path, a frame or a dict of columns, which are matched by name, or an array or a
    list of tuples, which are matched by position. The frame of a text file holds its cells as text.
    """
    from retroq.io.new_rows import read_rows

    return read_rows(rows, like)


def columns_of(observation: Any, like: Sequence[Column]) -> list[Column]:
    """One state, from a tuple, an array, a single value or a dict by name."""
    if hasattr(observation, "columns"):
        if len(observation) != 1:
            raise ValueError(f"an observation is one row, not {len(observation):,}")
        return read_states(observation, like)[0]
    if hasattr(observation, "to_dict"):  # A row of a pandas frame.
        observation = observation.to_dict()
    if isinstance(observation, Mapping):
        cells = [_named(observation, column.name) for column in like]
    elif len(cells := [cell for _, cell in leaves(observation)]) != len(like):
        raise ValueError(
            f"a state has {amount(len(like), 'value')} ({listing([c.name for c in like], 12)}), "
            f"but this one has {len(cells)}"
        )
    return [
        _plain(cell, column) or read_states([cell], [column])[0][0]
        for cell, column in zip(cells, like, strict=True)
    ]


def _named(observation: Mapping[Any, Any], name: str) -> Any:
    """The value under a column's name, or under the path of a part, as for obs['x'] or obs[0]."""
    if name in observation:
        return observation[name]
    nested = [pair for key, value in observation.items() for pair in leaves(value, str(key))]
    inner = [(name.partition("[")[0] + path, cell) for path, cell in leaves(observation)]
    if name in (cells := dict(nested + inner)):
        return cells[name]
    return nested[position_of(name, [path for path, _ in nested], "the observation")][1]


def _plain(cell: Any, like: Column) -> Column | None:
    """The column of one cell that needs no parsing."""
    missing = cell is None or (isinstance(cell, float) and cell != cell)
    if like.kind == "text":
        if not missing and type(cell) not in (str, int):
            return None
        levels = () if missing or cell == "" else (str(cell),)
        return replace(like, values=np.array([len(levels) - 1], np.int32), levels=levels)
    if like.kind == "date" and type(cell) is datetime.date:
        cell = day_number(*np.array([cell.year, cell.month, cell.day]))
    elif not missing and (
        like.kind == "date" or not isinstance(cell, int | float) or abs(cell) > 1e300
    ):
        return None
    return replace(like, values=np.array([cell], np.float64))


def frame_of(columns: Sequence[Column]) -> "pl.DataFrame":
    """The states in their natural types, with null where a cell is missing."""
    import polars as pl

    return pl.DataFrame([_series(column).alias(column.name) for column in columns])


def _series(column: Column) -> "pl.Series":
    import polars as pl

    if column.kind == "text":
        return pl.Series([*column.levels, None], dtype=pl.String).gather(column.values)
    values = pl.Series(column.values, dtype=pl.Float64, nan_to_null=True)
    if column.kind == "date":
        days = pl.lit(values).cast(pl.Int32)
        return pl.select(pl.date(days // 372, days % 372 // 31 + 1, days % 31 + 1)).to_series()
    # New rows may hold a fraction where the log had only whole numbers.
    natural = values.cast(pl.Boolean if column.dtype == "bool" else pl.Int64, strict=False)
    fits = column.dtype != "float" and natural.cast(pl.Float64).equals(values)
    return natural if fits else values
