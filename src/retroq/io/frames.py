"""Tables from typed columns: Parquet files, frames and arrays."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from retroq.io import limits, numerals
from retroq.io.columns import IN_PARTS, Layout
from retroq.io.table import RawTable
from retroq.problems.labels import plain


def read_parquet(path: Path, layout: Layout) -> RawTable:
    try:
        # An open file, because Polars would take some paths for patterns or web addresses.
        with open(path, "rb") as file:
            scan = pl.scan_parquet(file)
            header, size = scan.collect_schema().names(), scan.select(pl.len()).collect().item()
            return _table(
                path.name, header, size, layout, lambda i: scan.select(pl.nth(i)).collect()[:, 0]
            )
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise ValueError(f"{path.name} cannot be read as Parquet: {error}") from None


def read_frame(frame: Any, layout: Layout) -> RawTable:
    """A Polars or pandas frame. The named levels of a pandas index count as columns."""
    if isinstance(frame, pl.LazyFrame):
        frame = frame.collect()
    if isinstance(frame, pl.DataFrame):
        return _table("the frame", frame.columns, len(frame), layout, frame.to_series)
    if not hasattr(frame, "iloc") or frame.ndim != 2:
        raise ValueError(f"expected a pandas or Polars frame, not {type(frame).__name__}")
    if levels := [name for name in frame.index.names if name not in (None, *frame.columns)]:
        frame = frame.reset_index(levels)
    header = list(map(str, frame.columns))
    return _table("the frame", header, len(frame), layout, lambda i: frame.iloc[:, i])


def read_arrays(arrays: Mapping[str, Any], name: str = "the log") -> RawTable:
    """One array or list for each role; None for a role that is absent."""
    layout = Layout.of_problem()
    given = {role: x for role, x in arrays.items() if x is not None or role in layout.required}
    sizes = {role: _length(role, values) for role, values in given.items()}
    if len(set(sizes.values())) > 1:
        found = ", ".join(f"{role} has {size:,}" for role, size in sizes.items())
        raise ValueError(f"{name} needs one entry a row in every array, but {found}")
    columns = list(given.values())
    return _table(name, list(given), sizes["state"], layout, columns.__getitem__)


def _length(role: str, values: Any) -> int:
    with suppress(TypeError):
        if not isinstance(values, str | Mapping | set):
            return len(values)
    raise ValueError(f"{role} must be an array or a list, not {type(values).__name__}")


def _table(
    name: str, header: Sequence[str], size: int, layout: Layout, column: Callable[[int], Any]
) -> RawTable:
    roles = layout.match(header, name)
    if not size:
        raise ValueError(f"{name} has no rows")
    limits.check_rows(name, size, sum(map(len, roles.values())))
    table = RawTable(name, {})
    for role, positions in roles.items():
        parts = [part for i in positions for part in split(header[i], column(i))]
        if not parts or (len(parts) > 1 and role not in (*IN_PARTS, "clock")):
            raise ValueError(f"{name}: the {role} needs one value a row, not {len(parts)}")
        table.cells[role] = [_simple(part, role) for part in parts]
    table.note_layout(layout, header, roles)
    return table


def split(name: str, values: Any) -> list[pl.Series]:
    """One series for each number or word in a row's value."""
    if isinstance(values, pl.Series) and values.dtype != pl.Object:
        return _nested_parts(values.alias(name))
    if isinstance(values, list | tuple | pl.Series):
        return _object_parts(name, list(values))
    array = np.asarray(values)
    if array.ndim > 1:
        array = array.reshape(len(array), -1)
        _check_width(name, *array.shape)
        return [s for i in range(array.shape[1]) for s in split(f"{name}[{i}]", array[:, i])]
    if array.dtype.kind in "biuf":
        return [pl.Series(name, array.astype(np.float64) if array.dtype.kind == "f" else array)]
    if hasattr(values, "isna"):
        array = values.to_numpy(dtype=object, na_value=None)
    return _object_parts(name, (array.astype(str) if array.dtype.kind in "SM" else array).tolist())


def _nested_parts(column: pl.Series) -> list[pl.Series]:
    if isinstance(column.dtype, pl.Struct):
        parts = column.struct.unnest().get_columns()
    elif isinstance(column.dtype, pl.List | pl.Array):
        lists = column.arr.to_list() if isinstance(column.dtype, pl.Array) else column
        width = _width(column.name, len(column), set(lists.list.len().drop_nulls().unique()))
        parts = [lists.list.get(i, null_on_oob=True) for i in range(width)]
    else:
        return [column]
    named = (part.alias(f"{column.name}[{i}]") for i, part in enumerate(parts))
    return [series for part in named for series in _nested_parts(part)]


def _object_parts(name: str, values: list[Any]) -> list[pl.Series]:
    kinds = set(map(type, values)) - {type(None)}
    if any(issubclass(kind, np.generic | np.ndarray | list) for kind in kinds):
        values = list(map(plain, values))
        kinds = set(map(type, values)) - {type(None)}
    if any(issubclass(kind, tuple) for kind in kinds):
        sizes = {len(row) if isinstance(row, tuple) else 1 for row in values if row is not None}
        width = _width(name, len(values), sizes)
        rows = [row if isinstance(row, tuple) else (row,) * width for row in values]
        columns = enumerate(zip(*rows, strict=True))
        return [part for i, cells in columns for part in _object_parts(f"{name}[{i}]", list(cells))]
    if kinds in ({str}, {bool}, {float}) or (kinds == {int} and _fit_64_bits(values)):
        return [pl.Series(name, values)]
    return [pl.Series(name, list(map(_as_text, values)), pl.String)]


def _as_text(value: Any) -> str | None:
    if isinstance(value, str):
        return value
    return None if (text := str(value)) in ("None", "nan", "<NA>", "NaT") else text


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


def _simple(column: pl.Series, role: str) -> pl.Series:
    """The column as Int64, Float64 or String; flags may stay Boolean."""
    kind = column.dtype
    if kind == pl.Boolean:
        return column.cast(pl.Int64) if role in (*IN_PARTS, *numerals.ROLES) else column
    if kind.is_float() or kind.is_decimal():
        floats = column.cast(pl.Float64)
        return floats if role in numerals.ROLES else floats.fill_nan(None)
    if kind.is_integer() or (role in ("step", "clock") and kind.is_temporal()):
        whole = column.to_physical().cast(pl.Int64, strict=False)
        if whole.null_count() == column.null_count():
            return whole
    try:
        return column.cast(pl.String)
    except pl.exceptions.PolarsError:
        raise ValueError(f"the column {column.name!r} holds {kind}, not text or numbers") from None
