"""From a column of any container to the few types of a `RawTable`, one series for each part."""

import datetime
import re
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl

from retroq.io import limits, numerals
from retroq.io.columns import IN_PARTS, Layout, Roles, listing
from retroq.io.table import RawTable, factor, path_of, seldom_repeats
from retroq.io.times import instants
from retroq.problems.labels import VECTOR_START, parse

_TIMES = ("step", "clock")
_NUMBER = r"[+-]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?|nan|NaN|inf|Infinity)"
_ROW = rf"\s*{_NUMBER}(?:(?:\s*,\s*|\s+){_NUMBER})*"
_FLAT_VECTOR = rf"^\s*(?:\[{_ROW}\s*\]|\(\s*{_NUMBER}\s*,(?:{_ROW})?\s*\))\s*$"


def fill(
    table: RawTable,
    layout: Layout,
    header: Sequence[str],
    roles: Roles,
    column: Callable[[int], Any],
) -> RawTable:
    """Give the table its cells. `column` gives the values at a position of the header."""

    def parts_at(role: str, position: int) -> list[pl.Series]:
        values = column(position)
        if table.lines is None and hasattr(getattr(values, "dtype", None), "categories"):
            table.dtypes[header[position]] = "category"
        return split(header[position], _as_time(values) if role in _TIMES else values)

    is_text = table.lines is not None
    named = (*layout.required, *layout.optional, *layout.given)
    found = {role: [parts_at(role, i) for i in roles[role]] for role in roles if role in named}
    pairs = list(zip(found["state"], found.get("next_state", ()), strict=False))
    if "reward" in layout.required:  # A policy's cells are looked up among known labels instead.
        for role, columns in found.items():
            alone = [] if role == "next_state" else [[parts] for parts in columns]
            for group in pairs if pairs and role == "state" else alone:
                read_vectors(table, role, group)
    for state, following in pairs:
        following[:] = _aligned(table, state, following)
    for role, columns in found.items():
        parts = [part for parts in columns for part in parts]
        if not parts or (len(parts) > 1 and role not in IN_PARTS):
            raise ValueError(f"{table.name}: the {role} needs one value a row, not {len(parts)}")
        table.declared |= {part.name for part in parts if part.dtype == pl.Enum}
        table.dtypes |= {part.name: "bool" for part in parts if part.dtype == pl.Boolean}
        table.cells[role] = [simple(part, role, is_text) for part in parts]
    # Other columns, such as a clock, only help to check the log. An odd one is passed over.
    for role in (role for role in roles if role not in named):
        for position in roles[role]:
            with suppress(ValueError):
                (part,) = parts_at(role, position)
                table.cells[role] = [*table.cells.get(role, ()), simple(part, role, is_text)]
    table.note_layout(layout, header, roles)
    return table


def split(name: str, values: Any) -> list[pl.Series]:
    """One series for each number or word in a row's value, named by its path: state['x'][0]."""
    if isinstance(values, pl.Series) and values.dtype != pl.Object:
        return _nested_parts(values.alias(name))
    if isinstance(values, list | tuple | pl.Series):
        return _object_parts(name, list(values))
    if isinstance(values, pl.DataFrame) or (hasattr(values, "iloc") and values.ndim == 2):
        _check_width(name, *values.shape)
        by_position = getattr(values, "iloc", values)
        columns = {f"{name}[{i}]": by_position[:, i] for i in range(values.shape[1])}
        return [part for path, column in columns.items() for part in split(path, column)]
    if isinstance(values, np.ma.MaskedArray):
        return _object_parts(name, values.tolist())
    if hasattr(values, "isna") and not isinstance(
        getattr(values, "dtype", np.dtype(int)), np.dtype
    ):
        return _pandas_parts(name, getattr(values, "array", values))
    array = np.asarray(values)
    if array.dtype.names:
        return [part for key in array.dtype.names for part in split(f"{name}[{key!r}]", array[key])]
    if array.ndim > 1:
        _check_width(name, len(array), int(np.prod(array.shape[1:])))
        return [part for i in range(array.shape[1]) for part in split(f"{name}[{i}]", array[:, i])]
    if array.dtype.kind in "Mm":
        unit = "ns" if np.datetime_data(array.dtype)[0] == "ns" else "us"
        return [pl.Series(name, array.astype(f"{array.dtype.kind}8[{unit}]"))]
    if array.dtype.kind in "biuf":
        kind = np.float64 if array.dtype == np.longdouble else array.dtype.newbyteorder("=")
        return [pl.Series(name, array.astype(kind, copy=False))]
    if hasattr(values, "isna"):
        array = values.to_numpy(dtype=object, na_value=None)
    return _object_parts(name, array.tolist())


def _as_time(values: Any) -> Any:
    """pandas' periods, such as months, as the times at which they start."""
    return values.dt.start_time if hasattr(getattr(values, "dtype", None), "freq") else values


def _pandas_parts(name: str, values: Any) -> list[pl.Series]:
    """pandas' own types. NumPy would round nullable integers to floats, and drop time zones."""
    kind = values.dtype
    if hasattr(kind, "categories") and len(kind.categories):
        codes = pl.Series(values.codes).cast(pl.Int32).replace(-1, None)
        return [part.gather(codes) for part in split(name, kind.categories)]
    if getattr(kind, "tz", None):
        (utc,) = split(name, values.tz_convert(None).to_numpy())
        return [utc.dt.replace_time_zone("UTC")]
    if kind.kind in "iuf" and hasattr(kind, "numpy_dtype"):
        (part,) = split(name, values.to_numpy(dtype=kind.numpy_dtype, na_value=0))
        return [part.set(pl.Series(np.asarray(values.isna())), None)]
    cells = np.array(values, object)
    cells[np.asarray(values.isna())] = None
    return _object_parts(name, cells.tolist())


def _nested_parts(column: pl.Series) -> list[pl.Series]:
    if isinstance(column.dtype, pl.BaseExtension):
        return _nested_parts(column.ext.storage())
    if isinstance(column.dtype, pl.Struct):
        parts = {repr(part.name): part for part in column.struct.unnest()}
    elif isinstance(column.dtype, pl.List | pl.Array):
        lists = column.arr.to_list() if isinstance(column.dtype, pl.Array) else column
        width = _width(column.name, len(column), set(lists.list.len().drop_nulls().unique()))
        parts = {str(i): lists.list.get(i, null_on_oob=True) for i in range(width)}
    elif column.dtype == pl.Binary:
        return _object_parts(column.name, column.to_list())
    else:
        return [column]
    named = (part.alias(f"{column.name}[{key}]") for key, part in parts.items())
    return [series for part in named for series in _nested_parts(part)]


def _object_parts(name: str, values: list[Any]) -> list[pl.Series]:
    kinds = set(map(type, values)) - {type(None)}
    if kinds in ({str}, {bool}, {float}) or (kinds == {int} and _fit_64_bits(values)):
        return [pl.Series(name, values)]
    if kinds == {np.float32}:
        return [pl.Series(name, values, pl.Float32)]
    if kinds == {np.ndarray} and (stacked := _stacked(name, values)) is not None:
        return stacked
    if any(issubclass(kind, np.generic | np.ndarray) for kind in kinds):
        return _object_parts(name, list(map(_unwrapped, values)))
    if any(issubclass(kind, Mapping) for kind in kinds):
        rows = [
            row if isinstance(row, Mapping) else {} if _is_empty(row) else {"": row}
            for row in values
        ]
        keys = dict.fromkeys(key for row in rows for key in row)
        _check_width(name, len(rows), len(keys))
        cells = {f"{name}[{str(key)!r}]": [row.get(key) for row in rows] for key in keys}
    elif any(issubclass(kind, tuple | list) for kind in kinds):
        lists = [
            row if isinstance(row, tuple | list) else () if _is_empty(row) else (row,)
            for row in values
        ]
        width = _width(name, len(lists), set(map(len, lists)) - {0})
        cells = {f"{name}[{i}]": [row[i] if row else None for row in lists] for i in range(width)}
    else:
        return [_scalars(name, [None if _is_empty(value) else value for value in values])]
    return [part for path, column in cells.items() for part in _object_parts(path, column)]


def _stacked(name: str, values: list[Any]) -> list[pl.Series] | None:
    """The quick way for arrays of numbers of one shape and type."""
    rows = [row for row in values if row is not None]
    if len({(row.shape, row.dtype) for row in rows}) > 1 or rows[0].dtype.kind not in "biuf":
        return None
    _check_width(name, len(values), rows[0].size)
    present = np.array([row is not None for row in values])
    index = pl.Series(np.cumsum(present) - 1).set(pl.Series(~present), None)
    return [part.gather(index) for part in split(name, np.array(rows))]


def _unwrapped(value: Any) -> Any:
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = value.astype(f"{value.dtype.kind}8[us]")
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def _is_empty(value: Any) -> bool:
    """None, NaN, and pandas' NA and NaT."""
    if isinstance(value, float | Decimal):
        return value != value
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def _scalars(name: str, values: list[Any]) -> pl.Series:
    """Times as times, and anything else as text, which is then read as a file's text is."""
    present = [value for value in values if value is not None]
    if present and all(isinstance(value, datetime.datetime) for value in present):
        if len(zoned := {value.tzinfo is not None for value in present}) > 1:
            raise ValueError(f"some times in {name!r} have a time zone, and some have none")
        if zoned.pop():
            values = [value and value.astimezone(datetime.UTC) for value in values]
        return pl.Series(name, values)
    for kind in (datetime.date, datetime.time, datetime.timedelta):
        if present and all(type(value) is kind for value in present):
            return pl.Series(name, values)
    return pl.Series(name, list(map(_as_text, values)), pl.String)


def _as_text(value: Any) -> str | None:
    if isinstance(value, bytes):
        word = value.decode(errors="replace")
        if word.isprintable() and "\ufffd" not in word:
            return word
        return str(uuid.UUID(bytes=value)) if len(value) == 16 else value.hex()
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    return value if value is None or isinstance(value, str) else str(value)


def _fit_64_bits(values: list[int | None]) -> bool:
    return max(map(abs, filter(None, values)), default=0) < 2**63


def _width(name: str, rows: int, sizes: set[int]) -> int:
    if len(sizes) > 1:
        raise ValueError(f"the rows of {name} differ in length: {min(sizes)} to {max(sizes)}")
    width = max(sizes, default=1)
    _check_width(name, rows, width)
    return width


def _check_width(name: str, rows: int, width: int) -> None:
    limits.check_parts(name, width)
    limits.check_rows(name, rows, width)


def read_vectors(table: RawTable, role: str, group: Sequence[list[pl.Series]]) -> None:
    """Replace text such as "[0.1 0.2]" by its parts, in all of the group's columns or in none."""
    texts = [
        parts
        for parts in group
        if len(parts) == 1 and parts[0].dtype.base_type() in (pl.String, pl.Categorical)
    ]
    firsts = [next(iter(parts[0].head(1000).drop_nulls()), "") for parts in texts]
    # Outside labels, (1,250) is a negative amount.
    if not any(re.match(VECTOR_START if role in IN_PARTS else r"\s*\[", cell) for cell in firsts):
        return
    found = [_vectors(table, parts[0]) for parts in texts]
    if all(found):
        for parts, vector in zip(texts, found, strict=True):
            parts[:] = vector


def _vectors(table: RawTable, column: pl.Series) -> list[pl.Series]:
    """The parts of a column of vectors in text, or none if it holds other text."""
    codes, cells = factor(column if table.lines is not None else column.cast(pl.String))
    cells = cells.set(
        cells.str.strip_chars().str.to_lowercase().is_in(["", *numerals.MISSING]), None
    )

    def refuse(bad: pl.Series, problem: str) -> None:
        table.refuse(np.append(bad.fill_null(False), False)[codes], column, problem)

    flat = cells.str.contains(_FLAT_VECTOR)
    shortened = cells.str.contains(r"^\s*\[.*\d\.?,?\s+\.\.\.,?\s+-?\d")
    refuse(shortened, "NumPy shortened {} as it printed it. Save the table as Parquet")
    if cells.str.contains(r"\d\.\d").any() and 2 * flat.sum() > len(flat.drop_nulls()):
        # Measurements as text labels would never be met again, so a damaged one is refused.
        refuse(~flat, "{} is not a vector of numbers, as the other cells are")
        sizes = cells.str.count_matches(_NUMBER)
        refuse(sizes != sizes.mode().drop_nulls().max(), "{} differs in length from the others")
    if flat.all():
        lists = cells.str.extract_all(_NUMBER).alias(column.name)
        if lists.list.len().drop_nulls().n_unique() > 1:
            return []
        parts = [_numbers(part) for part in _nested_parts(lists)]
    else:
        values = [cell and parse(cell.strip()) for cell in cells.to_list()]
        if any(isinstance(value, str) for value in values):
            return []
        if len({len(value) for value in values if value is not None}) > 1:
            return []
        try:
            parts = _object_parts(column.name, values)
        except ValueError:  # Such as hands of cards, whose text makes a good label.
            return []
    limits.check_rows(table.name, len(column), len(parts))
    index = pl.Series(codes).replace(-1, None)
    return [part.gather(index) for part in parts]


def _numbers(text: pl.Series) -> pl.Series:
    if not text.str.contains(r"^-?\d+$").all():
        return text.cast(pl.Float64)
    whole = text.cast(pl.Int64, strict=False)
    return whole if whole.null_count() == text.null_count() else text


def _aligned(
    table: RawTable, state: list[pl.Series], following: list[pl.Series]
) -> list[pl.Series]:
    """The next state's parts in the order of the state's, where both have names."""
    if len(following) == 1 and following[0].null_count() == len(following[0]):
        return following * len(state)
    paths, by_path = [path_of(part) for part in state], {path_of(part): part for part in following}
    if not all(paths) or not all(by_path):
        return following
    if set(paths) != by_path.keys():
        raise ValueError(
            f"{table.name}: the state has the parts {listing([p.name for p in state], 6)}, but "
            f"the next state has {listing([p.name for p in following], 6)}"
        )
    return [by_path[path] for path in paths]


def simple(column: pl.Series, role: str, from_text: bool) -> pl.Series:
    """The column as integers, floats or text. Flags may stay Boolean."""
    if role == "clock" and seldom_repeats(column) and (times := instants(column)) is not None:
        column = times
    kind = column.dtype
    if from_text and (isinstance(kind, pl.Categorical) or kind == pl.Int32):
        return column
    if kind == pl.Boolean:
        return column.cast(pl.Int64) if role in (*IN_PARTS, *numerals.ROLES) else column
    if kind.is_float():
        floats = column if kind == pl.Float32 else column.cast(pl.Float64)
        return floats if role in numerals.ROLES else floats.fill_nan(None)
    if kind == pl.Date and role in _TIMES:
        column = column.cast(pl.Datetime("us"))
    if kind == pl.Duration and role not in _TIMES:  # Containers differ in their unit.
        column = column.dt.cast_time_unit("us")
    if kind.is_integer() or kind == pl.Duration or (role in _TIMES and kind.is_temporal()):
        whole = column.to_physical().cast(pl.Int64, strict=False)  # A time counts from UTC's epoch.
        if whole.null_count() == column.null_count():
            return whole
    if isinstance(kind, pl.Datetime):
        utc = column.dt.convert_time_zone("UTC") if kind.time_zone else column
        return utc.dt.to_string("%Y-%m-%d %H:%M:%S%.f" + "%:z" * bool(kind.time_zone))
    try:
        return column.cast(pl.String)
    except pl.exceptions.PolarsError:
        raise ValueError(f"the column {column.name!r} holds {kind}, not text or numbers") from None
