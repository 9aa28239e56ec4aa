"""Tables from typed columns: frames, arrays, and Parquet files or folders of them."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl

from retroq.io import limits
from retroq.io.cells import fill, split
from retroq.io.columns import Layout, listing
from retroq.io.table import FLAGS, RawTable

_Source = tuple[Sequence[str], int, Callable[[int], Any]]
"""A header, the number of rows, and the values at each position of the header."""


def read_frame(frame: Any, layout: Layout) -> RawTable:
    return _table("the frame", *_opened(frame), layout)


def _opened(frame: Any) -> _Source:
    """A Polars or pandas frame. The named levels of a pandas index count as columns."""
    if isinstance(frame, pl.LazyFrame):
        frame = frame.collect()
    if isinstance(frame, pl.DataFrame):
        return frame.columns, len(frame), frame.to_series
    if not hasattr(frame, "iloc") or frame.ndim != 2:
        raise ValueError(f"expected a pandas or Polars frame, not {type(frame).__name__}")
    if levels := [name for name in frame.index.names if name not in (None, *frame.columns)]:
        frame = frame.reset_index(levels)
    return list(map(str, frame.columns)), len(frame), lambda i: frame.iloc[:, i]


def as_frame(rows: Any) -> pl.DataFrame:
    """Any frame, or a dict of columns, as a Polars frame."""
    if isinstance(rows, Mapping):
        _same_length("a dict of columns", rows)
        return frame_from(list(map(str, rows)), map(_series, rows.values()))
    header, _, column = _opened(rows)
    return frame_from(header, (_series(column(i)) for i in range(len(header))))


def _series(values: Any) -> pl.Series:
    """A column in Polars' own type, or as Python objects if a row holds several values."""
    if isinstance(values, pl.Series):
        return values
    with suppress(ValueError):
        if len(parts := split("", values)) == 1 and not parts[0].name:
            return parts[0]
    return pl.Series(list(values), dtype=pl.Object)


def frame_from(header: Sequence[str], columns: Iterable[pl.Series]) -> pl.DataFrame:
    """The columns under these names. One that repeats gets the suffix that Polars gives it."""
    named: dict[str, pl.Series] = {}
    for i, (name, column) in enumerate(zip(header, columns, strict=True)):
        named[f"{name}_duplicated_{header[:i].count(name) - 1}" if name in named else name] = column
    return pl.DataFrame(named)


def read_arrays(arrays: Mapping[str, Any], name: str = "the log") -> RawTable:
    """One array or list for each role; None for a role that is absent."""
    layout = Layout.of_problem()
    given = {role: x for role, x in arrays.items() if x is not None or role in layout.required}
    size = _same_length(name, given)
    names = [list(getattr(given.get(role), "columns", ())) for role in ("state", "next_state")]
    if names[0] != names[1] and set(names[0]) == set(names[1]):
        given["next_state"] = given["next_state"][names[0]]
    columns = list(given.values())
    table = _table(name, list(given), size, columns.__getitem__, layout)
    if len(names[0]) == len(parts := table.cells["state"]):  # A frame's columns keep their names.
        own = dict(zip((part.name for part in parts), map(str, names[0]), strict=True))
        table.cells["state"] = [part.alias(own[part.name]) for part in parts]
        table.dtypes = {own.get(name, name): dtype for name, dtype in table.dtypes.items()}
    return table


def _same_length(name: str, arrays: Mapping[str, Any]) -> int:
    sizes = {role: _length(role, values) for role, values in arrays.items()}
    if len(set(sizes.values())) > 1:
        found = ", ".join(f"{role} has {size:,}" for role, size in sizes.items())
        raise ValueError(f"{name} needs one entry a row in every array, but {found}")
    return max(sizes.values(), default=0)


def read_parquet(path: Path, layout: Layout) -> RawTable:
    """A file, or a folder of parts whose subfolders, such as year=2024, give further columns."""
    scans, names, size, keys = _scans(path)
    with _explaining(path.name):
        table = _table(path.name, names, size, lambda i: _column(scans, names[i]), layout)
    _check_order(table, keys)
    return table


def whole_parquet(path: Path, layout: Layout, head: bool) -> tuple[pl.DataFrame, RawTable]:
    scans, names, size, _ = _scans(path)
    limits.check_rows(path.name, 0 if head else size, len(names))
    scans = [scan.head(100_000 // len(scans) + 1) for scan in scans] if head else scans
    with _explaining(path.name):
        return pl.DataFrame([_column(scans, name) for name in names]), RawTable(path.name, {})


def _scans(path: Path) -> tuple[list[pl.LazyFrame], list[str], int, set[str]]:
    """Each part, the columns' names, the number of rows, and the columns that are partitions."""
    files = dict(_parts(path, {})) if path.is_dir() else {path: {}}
    if not files:
        raise ValueError(f"{path} is a folder, and holds no Parquet files or Minari data set")
    scans, size, header = [], 0, list[str]()
    for file, keys in files.items():
        with _explaining(name := file.relative_to(path.parent).as_posix()):
            scan = _scan(file).with_columns(pl.lit(x, pl.String).alias(k) for k, x in keys.items())
            columns = scan.collect_schema().names()
            size += _rows(file)
        header = header or columns
        if odd := sorted(set(header) ^ set(columns)):
            raise ValueError(f"{name} and the parts before it differ in {listing(odd)}")
        scans.append(scan)
    with _explaining(path.name):
        if (summary := path / "_metadata").is_file() and (stated := _rows(summary)) != size:
            raise ValueError(
                f"{path.name} holds {size:,} rows, but its _metadata says {stated:,}. A part is "
                "missing, or left over from an earlier write"
            )
    return scans, header, size, {key for keys in files.values() for key in keys}


@contextmanager
def _explaining(name: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise ValueError(f"{name} cannot be read as Parquet: {error}") from None


def _scan(file: Path) -> pl.LazyFrame:
    # An absolute path and no patterns, or Polars would take some names for web addresses or globs.
    return pl.scan_parquet(file.absolute(), glob=False, hive_partitioning=False)


def _rows(file: Path) -> int:
    return int(_scan(file).select(pl.len()).collect().item())


def _column(scans: list[pl.LazyFrame], name: str) -> pl.Series:
    """Parts may differ in type, as where one has only empty cells."""
    parts = [scan.select(pl.selectors.by_name(name)) for scan in scans]
    return pl.concat(parts, how="vertical_relaxed").collect().to_series()


def _parts(
    folder: Path, keys: dict[str, str | None]
) -> Iterator[tuple[Path, dict[str, str | None]]]:
    """Each data file with its partition's values. part.2 comes before part.10."""
    for marker, problem in (
        ("_delta_log", "is a Delta table, which keeps deleted rows. Load it into a frame first"),
        ("_temporary", "has a _temporary folder, so the job that writes it has not finished"),
    ):
        if (folder / marker).is_dir() and any((folder / marker).iterdir()):
            raise ValueError(f"{folder} {problem}")

    def natural(entry: Path) -> list[Any]:
        return [int(x) if i % 2 else x for i, x in enumerate(re.split(r"(\d+)", entry.name))]

    for entry in sorted(folder.iterdir(), key=natural):
        key, partitioned, value = map(unquote, entry.name.partition("="))
        if entry.is_dir() and partitioned:
            cell = None if value == "__HIVE_DEFAULT_PARTITION__" else value
            yield from _parts(entry, keys | {key: cell})
        elif entry.is_file() and not entry.name.startswith(("_", ".")):
            with open(entry, "rb") as file:
                if file.read(4) == b"PAR1" or entry.suffix.lower() in (".parquet", ".pq"):
                    yield entry, keys


def _check_order(table: RawTable, keys: set[str]) -> None:
    """Partitions by state or outcome take a log's rows out of their order."""
    roles = ("state", "action", "reward", "next_state", *FLAGS)
    mixed = [c.name for role in roles for c in table.cells.get(role, ()) if c.name in keys]
    single_steps = table.flags("terminated" if "terminated" in table else "done").all
    if not mixed or any(role in table for role in ("step", "probability")) or single_steps():
        return
    problem = f"{table.name} is partitioned by {mixed[0]!r}, which loses the order of its rows"
    if "next_state" in table and "episode" not in table:
        table.notes.append(f"{problem}.")
    elif "reward" in table:
        raise ValueError(f"{problem}. Name a column that restores it with --column step=NAME")


def _length(role: str, values: Any) -> int:
    with suppress(TypeError):
        if not isinstance(values, str | Mapping | set):
            return len(values)
    raise ValueError(f"{role} must be an array or a list, not {type(values).__name__}")


def _table(
    name: str, header: Sequence[str], size: int, column: Callable[[int], Any], layout: Layout
) -> RawTable:
    roles = layout.match(header, name)
    if not size:
        raise ValueError(f"{name} has no rows")
    limits.check_rows(name, size, sum(map(len, roles.values())))
    return fill(RawTable(name, {}), layout, header, roles, column)
