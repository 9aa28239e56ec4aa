"""Rows to which a policy is applied. Their columns' kinds are known, and are not inferred."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from retroq.io import cells, column_kinds, numerals
from retroq.io.columns import Layout, key, listing, position_of
from retroq.io.frames import as_frame, frame_from
from retroq.io.label_parsing import as_text, trimmed
from retroq.io.read import read_whole
from retroq.io.table import RawTable, factor
from retroq.io.times import dates
from retroq.problems.columns import Column
from retroq.problems.labels import amount


def read_rows(rows: Any, like: Sequence[Column]) -> tuple[list[Column], pl.DataFrame]:
    names = [column.name for column in like]
    if isinstance(rows, str | os.PathLike):
        wanted = [*names, *(name.partition("[")[0] for name in names)]
        frame, table = read_whole(
            Path(rows).expanduser(), Layout(("state",), (), {"state": wanted})
        )
    else:
        named = isinstance(rows, Mapping) or hasattr(rows, "columns")
        frame = as_frame(rows) if named else _by_position(rows, names)
        table = RawTable("the rows", {})
    table.cells["state"] = parts = _parts(frame, table, names)
    return [_column(table, part, column) for part, column in zip(parts, like, strict=True)], frame


def _by_position(rows: Any, names: list[str]) -> pl.DataFrame:
    if not hasattr(rows, "__len__") or getattr(rows, "ndim", 1) == 0:
        raise ValueError(
            f"rows are a path, a frame, a dict of columns, an array or a list, not {rows!r}"
        )
    if not len(rows):
        return pl.DataFrame(schema=names)
    if isinstance(rows, list | tuple) and isinstance(rows[0], Mapping):
        keys = dict.fromkeys(name for row in rows for name in row)
        return as_frame({name: [row.get(name) for row in rows] for name in keys})
    if len(parts := cells.split("the rows", rows)) != len(names):
        raise ValueError(
            f"a state has {amount(len(names), 'value')} ({listing(names, 12)}), but each of these "
            f"rows has {len(parts)}"
        )
    return frame_from(names, parts)


def _parts(frame: pl.DataFrame, table: RawTable, names: list[str]) -> list[pl.Series]:
    """The columns with these names. One such as obs[0] may be a part of the column obs."""
    header, found = frame.columns, dict[str, pl.Series]()
    keys = set(map(key, header))
    for name in names:
        whole = name if key(name) in keys else name.partition("[")[0]
        if name not in found:
            column = frame.to_series(position_of(whole, header, table.name))
            parts = cells.split(whole, column)
            if whole != name:
                cells.read_vectors(table, "state", [parts])
            found |= {part.name: part for part in parts}
        if name not in found and frame.height:
            raise ValueError(f"{table.name}: the column {whole!r} does not hold a value {name!r}")
    return [found.get(name, pl.Series(name, [])) for name in names]


def _column(table: RawTable, part: pl.Series, like: Column) -> Column:
    as_words = like.kind == "text" and part.dtype == pl.Boolean
    part = part.cast(pl.String) if as_words else cells.simple(part, "state", False)
    if like.kind == "number":
        if part.dtype == pl.String:
            plain = part.cast(pl.Float64, strict=False).count() == part.count()
            text = part if plain and table.separator != ";" else column_kinds.without_strays(part)
            numbers = column_kinds.to_numbers(table, text)
            odd = numbers.is_null() & text.is_not_null()
            table.refuse(odd.to_numpy(), part, "{} is not a number, as this column was in the log")
        else:
            (numbers,) = numerals.widened([part])
        values = numbers.to_numpy(writable=True)
        table.refuse(np.isinf(values), part, "{} is not finite")
        return replace(like, values=values)
    codes, distinct = factor(part)
    text = as_text(distinct).alias(part.name)
    if like.kind == "date":
        days = dates(text := column_kinds.without_strays(text))
        odd = days.is_null() & text.is_not_null()
        table.refuse(np.append(odd, False)[codes], part, column_kinds.NOT_A_DATE)
        return replace(like, values=np.append(column_kinds.day_numbers(days), np.nan)[codes])
    ranks, levels = factor(trimmed(table, [text])[0])
    return replace(like, values=np.append(ranks, np.int32(-1))[codes], levels=tuple(levels))
