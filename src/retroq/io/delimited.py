"""CSV and its relatives. Polars parses a block at a time, so that the text is never held whole."""

import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from retroq.arrays import Ints
from retroq.io import column_kinds, limits, numerals
from retroq.io.cells import fill
from retroq.io.columns import Layout, Roles
from retroq.io.csv_blocks import Block, Malformed, blocks, count, whole_rows
from retroq.io.frames import frame_from
from retroq.io.table import FLAGS, RawTable, categorical, seldom_repeats
from retroq.problems.labels import amount

_SEPARATORS = ",;\t| "
_HEADER_WITHIN = 100
_BLANK = " \t\r\n\xa0\x1a"
# With this many decimals a state is a measurement, and no code whose spelling could matter.
_MEASURED = r"^-?[0-9]{1,6}\.[0-9]{6}"


@dataclass(frozen=True)
class _Header:
    names: list[str]
    separator: str
    above: list[bytes]
    """The lines above it."""
    lines: list[bytes]


def read_delimited(path: Path, layout: Layout) -> RawTable:
    with _explaining(path):
        n_lines = _count_lines(path)
        # Numbers are parsed as they come. One such as "1,500" can only be read beside all the
        # others of its file, which are then kept as text.
        with suppress(pl.exceptions.ComputeError):
            return _read(path, layout, n_lines, plain=True)
        return _read(path, layout, n_lines, plain=False)


def whole_delimited(path: Path, layout: Layout, head: bool) -> tuple[pl.DataFrame, RawTable]:
    """Every cell as text, or with `head` those of the first block."""
    with _explaining(path), _open(path) as file:
        n_lines = 0 if head else _count_lines(path)
        header = _find_header(file, layout, path.name)
        limits.check_rows(path.name, n_lines, width := len(header.names))
        found = list(islice(_frames(file, path.name, header, {}, False), 1 if head else None))
        none = _parse(b"", header.separator, width, [])
    cells = pl.concat([none, *(frame[:, :width] for frame, _ in found)])
    lines = np.concatenate([np.zeros(0, np.int32), *(starts for _, starts in found)])
    return frame_from(header.names, cells), RawTable(path.name, {}, lines, header.separator)


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise ValueError(
            f"{path.name} is not UTF-8 text. Save it as UTF-8 (in Excel: CSV UTF-8)"
        ) from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{path.name} is a damaged gzip file: {error}") from None
    except pl.exceptions.PolarsError as error:
        raise ValueError(f"{path.name} cannot be read as CSV: {error}") from None


def _open(path: Path) -> IO[bytes] | gzip.GzipFile:
    with open(path, "rb") as file:
        packed = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if packed else open(path, "rb")


def _count_lines(path: Path) -> int:
    """Counting them first refuses a huge file before any of it is parsed."""
    limits.check_bytes(path.name, stored := path.stat().st_size)
    size = lines = 0
    with _open(path) as file:
        while block := file.read(limits.MAX_LINE):
            ends = count(block, ord("\n")) or count(block, ord("\r"))
            if not ends and len(block) == limits.MAX_LINE:
                raise ValueError(f"{path.name}, line {lines + 1}: longer than the limit of 1 MiB")
            size, lines = size + len(block), lines + ends
            limits.check_unpacked(path.name, size, stored, "unpack it first")
            limits.check_rows(path.name, lines - 1)
    return lines - 1


def _read(path: Path, layout: Layout, n_lines: int, plain: bool) -> RawTable:
    name = path.name
    with _open(path) as file:
        header = _find_header(file, layout, name)
        roles = layout.match(header.names, name)
        limits.check_rows(name, n_lines, sum(map(len, roles.values())))
        pieces, lines = _read_rows(file, name, header, roles, plain)
    if not sum(map(len, lines)):
        raise ValueError(f"{name} has a header but no rows")
    table = RawTable(name, {}, np.concatenate(lines), header.separator)
    if above := sum(any(map(str.isalnum, line.decode())) for line in header.above):
        table.notes.append(f"Skipped {amount(above, 'line')} above the header.")
    cells = {i: _joined(pieces.pop(i)) for i in list(pieces)}
    return fill(table, layout, header.names, roles, cells.__getitem__)


def _read_rows(
    file: IO[bytes] | gzip.GzipFile, name: str, header: _Header, roles: Roles, plain: bool
) -> tuple[dict[int, list[pl.Series]], list[Ints]]:
    """For each block: the columns in use, and the line of each row."""
    role_at = {i: role for role, positions in roles.items() for i in positions}
    pieces: dict[int, list[pl.Series]] = {i: [] for i in role_at}
    lines: list[Ints] = []
    text_type = {i: categorical() for i in pieces}
    several = len(roles["state"]) > 1 and "reward" in roles and header.separator != ";"
    measured = {*roles["state"], *roles.get("next_state", ())} if several else set()
    for frame, starts in _frames(file, name, header, roles, plain):
        for i, role in role_at.items() if len(frame) else ():
            cells = frame.to_series(i)
            if i in measured and cells.dtype == pl.String:
                if (numbers := column_kinds.measurements(cells)) is not None:
                    cells = numbers
                elif len(cells) > 1000 and not pieces[i]:
                    measured.remove(i)
            pieces[i].append(_compact(cells, role, text_type[i]))
        lines.append(starts)
    return pieces, lines


def _frames(
    file: IO[bytes] | gzip.GzipFile, name: str, header: _Header, roles: Roles, plain: bool
) -> Iterator[tuple[pl.DataFrame, Ints]]:
    """Each block's rows that hold anything, and their lines."""
    file.seek(sum(map(len, header.above + header.lines)))
    line, floats = len(header.above + header.lines) + 1, None
    try:
        for block in blocks(file, header.separator):
            _refuse_stray_quotes(block, header, roles)
            width = _width(block, header, exact=not plain)
            if floats is None:
                floats = _float_columns(block, header, roles, width) if plain else []
            frame = _parse(block.text, header.separator, width, floats)
            _refuse_extra_cells(frame, block, header)
            if len(block.quotes) and frame[:, len(header.names) - 1].has_nulls():
                _refuse_joined_cells(block, header)
            starts = (line + block.lines[:-1]).astype(np.int32)
            if (filled := _filled(frame)) is not None:
                frame, starts = frame.filter(filled), starts[filled.to_numpy()]
            yield frame, starts
            line += block.lines[-1]
    except Malformed as error:
        raise ValueError(f"{name}, line {line + error.args[0]}: {error.args[1]}") from None


def _parse(
    text: bytes, separator: str, width: int, floats: list[int], rows: int | None = None
) -> pl.DataFrame:
    schema = {str(i): pl.Float64() if i in floats else pl.String() for i in range(width)}
    names = f"{separator.join(schema)}\n".encode()
    return pl.read_csv(names + text, separator=separator, schema=schema, n_rows=rows)


def _find_header(file: IO[bytes] | gzip.GzipFile, layout: Layout, name: str) -> _Header:
    """The first line that names every required column, or else the one that comes closest."""
    top = file.read(2 * limits.MAX_LINE).splitlines(keepends=True)[: _HEADER_WITHIN + 1]
    best, best_rank = None, (-1, False, False)
    for start, line in enumerate(top[:_HEADER_WITHIN]):
        if not (text := line.decode("utf-8-sig").strip("\r\n")).strip():
            continue
        present = [mark for mark in _SEPARATORS[:-1] if mark in text]
        for separator in present or (", " if " " in text else ","):
            if separator != " " and text.count(separator) >= limits.MAX_COLUMNS:
                raise ValueError(
                    f"{name} has more than the limit of {limits.MAX_COLUMNS:,} columns"
                )
            if (header := _header_at(top, start, separator)) is None:
                continue
            # A title may well say "state, action and reward": a header has rows like it below.
            below = next((row for row in top[start + len(header.lines) :] if row.strip()), None)
            fits = len(header.names) > 1 and (below is None or separator.encode() in below)
            width = top[max(len(top) - 2, 0)].count(separator.encode()) + 1
            score, full = layout.rank(header.names, width)
            if (rank := (score, fits, full and separator != " ")) > best_rank and (
                fits or separator != " "
            ):
                best, best_rank = header, rank
        if best and best_rank[:2] == (len(layout.required), True) and best.separator != " ":
            break
    if best is None:
        raise ValueError(f"{name} is empty, or has no header in its first {_HEADER_WITHIN} lines")
    return best


def _header_at(top: list[bytes], start: int, separator: str) -> _Header | None:
    """The row that starts on a line, whose names may be wrapped over several."""
    text = top[start].removeprefix(b"\xef\xbb\xbf")
    for end in range(start + 1, len(top) + 1):
        width = text.count(separator.encode()) + 1
        try:
            block = whole_rows(text.rstrip(b"\r\n") + b"\n", separator)[0]
        except Malformed:
            return None
        if block.text and width <= limits.MAX_COLUMNS:
            cells = _parse(block.text, separator, width, []).row(0)[
                : block.cell_counts(separator)[0]
            ]
            names = [(cell or "").strip() for cell in cells]
            return _Header(names, separator, top[:start], top[start:end])
        text += b"".join(top[end : end + 1])
    return None


def _refuse_stray_quotes(block: Block, header: _Header, roles: Roles) -> None:
    """Two stray quotes make one cell of all between them, whose lines still look like rows."""
    separator, width = header.separator.encode(), len(header.names)
    amounts = [i for role in numerals.ROLES for i in roles.get(role, ())]
    for first, text in block.rows_of_several_lines():
        cells = [line.split(separator) for line in text.splitlines() if line.strip()]
        alike = [
            len(line) >= width and all(re.search(rb"\d", line[i]) for i in amounts)
            for line in cells
        ]
        if sum(alike) > max(1, len(cells) / 2) and (amounts or text.count(b'"') == 2):
            raise Malformed(
                first,
                f"a quote opens, and takes the next {amount(len(cells) - 1, 'row')} into one cell. "
                "Remove the stray quotes or, if the cell is meant, save the table as Parquet",
            )


def _width(block: Block, header: _Header, exact: bool) -> int:
    """How many columns to parse. Unless `exact`, a block with the header's mean width has it."""
    rows, width = block.n_rows, len(header.names)
    if exact or count(block.text, ord(header.separator)) != rows * (width - 1):
        width = max(width, int(block.cell_counts(header.separator).max()))
    if rows * width > 8 * max(len(block.text), 2**20):  # Short rows are padded.
        longest = "the header" if width == len(header.names) else "the longest"
        raise Malformed(0, f"the rows from here on are far shorter than {longest}")
    return width


def _refuse_extra_cells(frame: pl.DataFrame, block: Block, header: _Header) -> None:
    width = len(header.names)
    if frame.width > width and (extra := _holds_anything(frame[:, width:])).any():
        row = int(extra.arg_true()[0])
        raise Malformed(
            block.lines[row],
            f"{block.cell_counts(header.separator)[row]} cells, but the header has {width}. "
            f"A cell that holds {header.separator!r} must be in quotes",
        )


def _refuse_joined_cells(block: Block, header: _Header) -> None:
    """Two stray quotes on one line leave it the only short row, though it has every separator."""
    width = len(header.names)
    counts = block.cell_counts(header.separator)
    short = np.flatnonzero((counts > 1) & (counts < width))
    if len(short) == 1 and block.row(short[0]).count(header.separator.encode()) == width - 1:
        raise Malformed(
            block.lines[short[0]],
            f"quotes join its cells into {counts[short[0]]}, but the header has {width}",
        )


def _float_columns(block: Block, header: _Header, roles: Roles, width: int) -> list[int]:
    """The columns to parse as floats, judged by the first rows."""
    if header.separator == ";":  # Then 1.500 may be fifteen hundred.
        return []
    first = _parse(block.text[: block.ends()[:1000][-1] + 1], header.separator, width, [])
    return [
        i
        for role, positions in roles.items()
        for i in positions
        if role in numerals.ROLES or (role in ("state", "next_state") and _is_measured(first[:, i]))
    ]


def _is_measured(cells: pl.Series) -> bool:
    plain = cells.cast(pl.Float64, strict=False).null_count() == cells.null_count()
    return plain and cells.head(100).str.contains(_MEASURED).any()


def _filled(frame: pl.DataFrame) -> pl.Series | None:
    """Which rows hold anything, or None if all do. Nearly always one column settles it."""
    likeliest = min(frame, key=lambda cells: (cells.null_count(), cells.dtype != pl.Float64))
    if _holds_anything(likeliest.to_frame()).all():
        return None
    return _holds_anything(frame)


def _holds_anything(frame: pl.DataFrame) -> pl.Series:
    words = pl.col(pl.String).str.strip_chars(_BLANK).fill_null("") != ""
    return frame.select(pl.any_horizontal(words, pl.col(pl.Float64).is_not_null())).to_series()


def _compact(cells: pl.Series, role: str, text_type: pl.Categorical) -> pl.Series:
    """A block's cells in little memory, and in a type from which their text can be had again."""
    if role in numerals.ROLES or cells.dtype != pl.String:
        return cells
    first = cells[0] or "0"
    if role in FLAGS and first.lower() in ("true", "false"):
        spell = str.lower if first.islower() else str.upper if first.isupper() else str.title
        if ((yes := cells == spell("true")) | (cells == spell("false"))).all():
            return yes
    elif re.fullmatch(r"-?\d{1,9}", first) and (whole := _plain_integers(cells)) is not None:
        return whole
    elif role in ("clock", "unit") and seldom_repeats(cells):
        return cells
    return cells.cast(text_type)


def _plain_integers(cells: pl.Series) -> pl.Series | None:
    """The cells as Int32, if they fit and none has a character to spare, as 007 and +44 do."""
    whole = cells.cast(pl.Int32, strict=False).rechunk()
    if whole.null_count() > cells.null_count():
        return None
    values = (whole.drop_nulls() if whole.has_nulls() else whole).to_numpy()
    needed, sizes = len(values) + np.count_nonzero(values < 0), np.abs(values)
    for power in range(1, len(str(sizes.max(initial=0)))):
        needed += np.count_nonzero(sizes >= 10**power)
    return whole if needed == cells.str.len_bytes().sum() else None


def _joined(pieces: list[pl.Series]) -> pl.Series:
    """One column of its blocks, which is text unless they agree on numbers or flags."""
    kinds = {piece.dtype for piece in pieces}
    if kinds == {pl.Float64, pl.Int32}:
        pieces = [piece.cast(pl.Float64) for piece in pieces]
    elif pl.String in kinds:
        pieces = [piece.cast(pl.String) for piece in pieces]
    elif len(kinds) > 1:
        kind = next((kind for kind in kinds if isinstance(kind, pl.Categorical)), categorical())
        pieces = [p if p.dtype == kind else p.cast(pl.String).cast(kind) for p in pieces]
    return pl.concat(pieces, rechunk=False)
