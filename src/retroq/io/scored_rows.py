"""Writing a user's rows back with an action each."""

from pathlib import Path
from typing import IO

import polars as pl

from retroq.arrays import Ints
from retroq.io.columns import Layout
from retroq.io.label_parsing import as_text
from retroq.io.read import read_whole
from retroq.io.table import RawTable
from retroq.io.writing import escape, replacing, write_frame
from retroq.problems.labels import Labels

_PARQUET = (".parquet", ".pq")


def check_suffix(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".tsv", *_PARQUET):
        raise ValueError(f"cannot write {path.name}: its name must end in .csv, .tsv or .parquet")


def source_of(path: Path, names: list[str]) -> RawTable:
    """Whether a file with these columns is text, and its separator."""
    return read_whole(path, Layout(("state",), (), {"state": names}), True)[1]


def make_room(frame: pl.DataFrame) -> tuple[pl.DataFrame, str | None]:
    """The frame with another name for its own column `action`, and that name."""
    name = "action"
    while name in frame.columns:
        name = f"original_{name}"
    return (frame, None) if name == "action" else (frame.rename({"action": name}), name)


def write(
    frame: pl.DataFrame, source: RawTable, labels: Labels, actions: Ints, out: Path | IO[bytes]
) -> None:
    from_text, names = bool(source.separator), _series(labels)
    suffix = out.suffix.lower() if isinstance(out, Path) else ""
    if suffix in _PARQUET and from_text:
        frame = frame.with_columns(_typed(column) for column in frame)
    elif from_text and names.dtype == pl.String:
        names = pl.Series(list(map(escape, names)))
    frame = frame.with_columns(action=names.gather(actions))
    # Cells with a decimal comma are read as such only between semicolons.
    separator = "\t" if suffix == ".tsv" else ";" if source.separator == ";" else ","
    if not isinstance(out, Path):
        write_frame(frame, out, separator, from_text)
        return
    with replacing(out) as draft, open(draft, "wb") as file:
        if suffix in _PARQUET:
            frame.write_parquet(file)
        else:
            write_frame(frame, file, separator, from_text)


def _series(labels: Labels) -> pl.Series:
    kinds = set(map(type, labels))
    if kinds in ({int}, {bool}, {float}):
        return pl.Series(list(labels), strict=False)
    return pl.Series(labels.texts())


def _typed(text: pl.Series) -> pl.Series:
    """Numbers, where they spell the same text again, so that 007 and 1.10 stay as they are."""
    cells = text.cast(pl.String).replace("", None)
    for kind in (pl.Int64, pl.Float64):
        numbers = cells.cast(kind, strict=False)
        same = as_text(numbers).eq_missing(cells) | numbers.cast(pl.String).eq_missing(cells)
        if cells.count() and same.all():
            return numbers
    return cells
