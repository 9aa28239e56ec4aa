"""A run's table of states, keyed by the columns that a user's rows have."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from retroq.arrays import Ints
from retroq.io.states import frame_of
from retroq.io.table import factor
from retroq.problems.columns import Column
from retroq.problems.problem import ProblemInfo


def key_columns(problem: ProblemInfo) -> list[Column]:
    """A log's columns. Where only the time of day tells states apart, the times are text."""
    columns = list(problem.columns)
    dated = [place for place, column in enumerate(columns) if column.kind == "date"]
    if problem.states is not None and dated and frame_of(columns).is_duplicated().any():
        for place in dated:
            cells = [state[place] if len(columns) > 1 else state for state in problem.states]
            codes, levels = factor(pl.Series(cells, dtype=pl.String))
            columns[place] = replace(columns[place], kind="text", values=codes, levels=[*levels])
    return columns


def find_states(rows: Sequence[Column], listed: Sequence[Column]) -> Ints:
    """Each row's index among the listed states, or -1.

    As in `Labels.find`, an exact match comes first, and then one in float32 or in Unicode's NFC.
    """
    found = _joined(rows, listed, False)
    if len(missed := np.flatnonzero(found < 0)):
        found[missed] = _joined([column.take(missed) for column in rows], listed, True)
    return found


def _joined(rows: Sequence[Column], listed: Sequence[Column], loosely: bool) -> Ints:
    left, right = (
        pl.DataFrame({str(place): _key(column, loosely) for place, column in enumerate(columns)})
        for columns in (rows, listed)
    )
    states = right.with_row_index().unique(right.columns, keep="none")
    joined = left.join(states, left.columns, "left", nulls_equal=True, maintain_order="left")
    return joined["index"].cast(pl.Int64).fill_null(-1).to_numpy(writable=True)


def _key(column: Column, loosely: bool) -> pl.Series:
    if column.kind == "text":
        levels = pl.Series([*column.levels, None], dtype=pl.String)
        return (levels.str.normalize("NFC") if loosely else levels).gather(column.values)
    values = pl.Series(column.values, dtype=pl.Float64, nan_to_null=True)
    if not loosely:
        return values
    return values.cast(pl.Float32).cast(pl.Float64).zip_with(values.abs() <= 2**24, values)
