"""Writing files all at once or not at all, and CSVs in which users' text stays text."""

import math
import os
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from retroq.arrays import Array
from retroq.problems.labels import Labels, plain, text

if TYPE_CHECKING:
    import polars as pl

Column = Sequence[Any] | Array | Labels

_FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?([eE][+-]?\d+)?\Z)'*[=+\-@＝＋－＠]")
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


def _cell(value: Any) -> str:
    if isinstance(value, str):
        if not _NEEDS_CARE.search(value):
            return value
        cell = escape(value)
        return '"' + cell.replace('"', '""') + '"' if _NEEDS_QUOTES.search(cell) else cell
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
