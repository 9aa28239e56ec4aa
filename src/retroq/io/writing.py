"""Writing files all at once or not at all, and CSVs in which users' text stays text."""

import math
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from retroq.arrays import Array
from retroq.problems.labels import Labels, plain, text

if TYPE_CHECKING:
    import polars as pl

Column = Sequence[Any] | Array | Labels

_FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?([eE][+-]?\d+)?\Z)'*[=+\-@＝＋－＠]")
_SIGNED = re.compile(r"[+-][$€£]?[\d.,]*([eE][+-]?\d+)? ?[%€]?")
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')
_NEEDS_CARE = re.compile(r"""\A[\s'=+\-@＝＋－＠]|[",;\t\r\n]|\s\Z|\A\Z""")


def write_csv(path: str | os.PathLike[str], columns: Mapping[str, Column]) -> None:
    """Write columns of equal length as UTF-8, all at once or not at all. None and NaN are empty."""
    lengths = {len(column) for column in columns.values()}
    if len(lengths) != 1:
        raise ValueError(f"a table needs columns of one length, not {sorted(lengths)}")
    import polars as pl

    frame = pl.DataFrame({_cell(name): _series(column) for name, column in columns.items()})
    with replacing(path) as draft, open(draft, "wb") as file:
        # `_cell` has quoted the text, also for the ; and tab on which spreadsheets may split.
        frame.write_csv(file, quote_style="never")


def write_frame(frame: "pl.DataFrame", file: IO[bytes], separator: str, from_text: bool) -> None:
    """A frame as CSV. Cells that came `from_text` keep their spelling, unless they are formulas."""
    import polars as pl

    def finished(column: pl.Series) -> pl.Series:
        if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Date, pl.Datetime, pl.Time):
            return column
        if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
            return pl.Series(column.name, list(map(_cell, column.to_list())), pl.String)
        column = column.cast(pl.String)
        pattern = _NEEDS_CARE.pattern.replace(r"\Z", r"\z")
        care = column.str.contains(pattern) & ~column.str.contains(r"\A-[0-9]+(\.[0-9]+)?\z")
        odd = column.filter(care).unique()
        return column.replace(odd, list(map(_copied_cell if from_text else _cell, odd)))

    cells = frame.with_columns(finished(column) for column in frame)
    header = map(_copied_cell if from_text else _cell, frame.columns)
    file.write(f"{separator.join(header)}\n".encode())
    for some in cells.iter_slices(50_000):  # Python writes, so that a closed pipe is known as such.
        lines = some.write_csv(include_header=False, separator=separator, quote_style="never")
        file.write(lines.encode())


def check_target(path: Path, overwrite: bool, inputs: Iterable[str | os.PathLike[str]]) -> None:
    """Refuse to write over or into an input, or over any other file unless `overwrite` is set."""
    places = [place for place in (path, *path.resolve().parents) if place.exists()]
    for source in (Path(name).expanduser() for name in inputs):
        if source.exists() and any(map(source.samefile, places)):
            raise ValueError(f"{source} is an input, and writing {path} would change it")
    if path.is_dir():
        raise ValueError(f"{path} is a folder: name a file")
    if not path.parent.is_dir():
        raise ValueError(f"cannot write {path}: there is no folder {path.parent}")
    if os.path.lexists(path) and not overwrite:
        raise ValueError(
            f"{path} already exists: choose another name, or replace it with --overwrite"
        )


def move_in(drafts: Sequence[Path], targets: Sequence[Path]) -> None:
    """Put drafts in their targets' places, in order: all of them or, on any error, none."""
    moves = list(zip(drafts, targets, strict=True))
    backups = {target: draft.with_name(f".{uuid.uuid4().hex}.old") for draft, target in moves[:-1]}
    try:
        for draft, target in moves:
            with _naming(target), open(draft, "rb+") as file:
                os.fsync(file.fileno())
        for target in filter(os.path.lexists, backups):
            with _naming(target):  # A copy, so that the file is never missing.
                shutil.copy2(target, backups[target], follow_symlinks=False)
        _replace_or_restore(moves, backups)
    finally:
        for backup in backups.values():
            backup.unlink(missing_ok=True)


def _replace_or_restore(moves: list[tuple[Path, Path]], backups: Mapping[Path, Path]) -> None:
    """The last move completes the change, so its target needs no backup."""
    try:
        for draft, target in moves:
            with _naming(target):
                draft.replace(target)
    except BaseException:
        moved = [target for draft, target in moves if not draft.exists()]
        for target in moved if len(moved) < len(moves) else ():
            if os.path.lexists(backups[target]):
                backups[target].replace(target)
            else:
                target.unlink()
        raise


@contextmanager
def _naming(target: Path) -> Iterator[None]:
    """Errors name the user's file, and not its draft."""
    try:
        yield
    except OSError as error:
        reason = error.strerror or str(error)
        if isinstance(error, PermissionError) and os.path.isfile(target):
            reason += " (if another program, such as Excel, has the file open, close it)"
        raise OSError(error.errno, reason, str(target)) from error


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A draft file that takes the place of `path` once it is complete."""
    target = Path(path)
    draft = target.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with _naming(target):
            yield draft
        move_in([draft], [target])
    finally:
        draft.unlink(missing_ok=True)


def escape(label: str) -> str:
    """Text that no spreadsheet runs: a formula gets a leading apostrophe.

    Readers trim cells, so text that is empty or has spaces at an end gets a closing one too.
    """
    if _needs_enclosing(label):
        return f"'{label}'"
    return f"'{label}" if _FORMULA.match(label) else label


def unescape(cell: str) -> str:
    """The inverse of `escape`. Other apostrophes are part of the label."""
    if len(cell) < 2 or cell[0] != "'":
        return cell
    if cell[-1] == "'":
        return cell[1:-1] if _needs_enclosing(cell[1:-1]) else cell
    return cell[1:] if _FORMULA.match(cell[1:]) else cell


def _needs_enclosing(label: str) -> bool:
    if not label or label != label.strip():
        return True
    return label[-1] == "'" and (label[0] == "'" or bool(_FORMULA.match(label)))


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"' if _NEEDS_QUOTES.search(cell) else cell


def _copied_cell(cell: str) -> str:
    """A cell of a text file, which may be escaped already, or a number such as -1,5."""
    bare = cell.strip()
    runs = bare[:1] != "'" and _FORMULA.match(bare) and not _SIGNED.fullmatch(bare)
    return _quoted(escape(cell) if runs else cell)


def _cell(value: Any) -> str:
    if isinstance(value, str):
        if not _NEEDS_CARE.search(value):
            return value
        return _quoted(escape(value))
    if type(value) not in (int, float):
        value = plain(value)
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    return repr(value) if isinstance(value, int | float) else _cell(text(value))


def _are_vectors(values: list[Any]) -> bool:
    """Whether these tuples hold several numbers each, so that `repr` gives their text."""
    several = all(value and len(value) > 1 for value in values)
    return several and set(map(type, chain.from_iterable(values))) <= {int, float}


def _series(column: Column) -> "pl.Series":
    """Numbers as they are and everything else as finished cells."""
    import polars as pl

    if isinstance(column, np.ndarray) and column.ndim == 1 and column.dtype.kind in "biuf":
        wide = column.astype(np.float64, copy=False) if column.dtype.kind == "f" else column
        return pl.Series(wide, nan_to_null=True)
    values = column.tolist() if isinstance(column, np.ndarray) else list(column)
    kinds = set(map(type, values)) - {type(None)}
    if kinds and kinds <= {float, np.float64}:
        return pl.Series(values, dtype=pl.Float64).fill_nan(None)
    if kinds == {int} and max(map(abs, filter(None, values)), default=0) < 2**63:
        return pl.Series(values, dtype=pl.Int64)
    if kinds == {str}:
        cells = {value: _cell(value) for value in set(values)}
        return pl.Series([cells[value] for value in values], dtype=pl.String)
    if kinds == {tuple} and _are_vectors(values):
        return '"' + pl.Series(list(map(repr, values))) + '"'
    return pl.Series(list(map(_cell, values)), dtype=pl.String)
