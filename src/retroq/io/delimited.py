"""CSV and its relatives, read a block at a time so that unused columns take no memory."""

import csv
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from retroq.arrays import Ints
from retroq.io import limits, numerals
from retroq.io.columns import Layout, Roles
from retroq.io.table import RawTable, categorical
from retroq.problems.labels import amount

_SEPARATORS = ",;\t| "
_HEADER_WITHIN = 100
_BLOCK = 2**23
# With this many decimals a state is a measurement, and no code whose spelling could matter.
_MEASURED = r"^-?[0-9]{1,6}\.[0-9]{6}"


@dataclass(frozen=True)
class _Header:
    names: list[str]
    separator: str
    line: int
    """The header's last line."""


def read_delimited(path: Path, layout: Layout) -> RawTable:
    name = path.name
    try:
        n_lines = _measure(path)
        # Plain numbers are parsed block by block, so that their text is never held. One that is
        # written in another way has to be judged beside all the others.
        with suppress(pl.exceptions.InvalidOperationError), _open_text(path) as file:
            return _read(file, name, layout, n_lines, plain=True)
        with _open_text(path) as file:
            return _read(file, name, layout, n_lines, plain=False)
    except UnicodeDecodeError:
        raise ValueError(
            f"{name} is not UTF-8 text. Save it as UTF-8 (in Excel: CSV UTF-8)"
        ) from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{name} is a damaged gzip file: {error}") from None


def _open_text(path: Path) -> IO[str]:
    return io.TextIOWrapper(_open(path), encoding="utf-8-sig", newline="")


def _open(path: Path) -> IO[bytes] | gzip.GzipFile:
    with open(path, "rb") as file:
        packed = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if packed else open(path, "rb")


def _measure(path: Path) -> int:
    """The number of lines. Counting them first refuses a huge file before any is parsed."""
    limits.check_bytes(path.name, path.stat().st_size)
    size = lines = 0
    with _open(path) as file:
        while block := file.read(limits.MAX_LINE):
            ends = _newlines(block) or block.count(b"\r")
            if not ends and len(block) == limits.MAX_LINE:
                raise ValueError(f"{path.name}, line {lines + 1}: longer than the limit of 1 MiB")
            size, lines = size + len(block), lines + ends
            limits.check_bytes(path.name, size)
            limits.check_rows(path.name, lines - 1)
    return lines - 1


def _newlines(data: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))


def _read(file: IO[str], name: str, layout: Layout, n_lines: int, plain: bool) -> RawTable:
    top = [file.readline() for _ in range(_HEADER_WITHIN)]
    header = _find_header(top, layout, name)
    roles = layout.match(header.names, name)
    limits.check_rows(name, n_lines, sum(map(len, roles.values())))
    types: dict[str, pl.DataType] = {}
    frames, lines, line = [], [], header.line + 1
    for block in _blocks(file, "".join(top[header.line :])):
        if len(block) * len(header.names) > 16 * _BLOCK:
            _check_fullness(block, header, name, line)
        frame, offsets, size = _parse_quickly(block, header) or _parse(block, header, name, line)
        filled = _filled(frame, str(roles["state"][0]))
        types = types or _types(frame, roles, plain and header.separator != ";")
        frames.append(frame.filter(filled).select(pl.col(i).cast(to) for i, to in types.items()))
        lines.append((line + offsets[filled.to_numpy()]).astype(np.int32))
        line += size
    if not sum(map(len, frames)):
        raise ValueError(f"{name} has a header but no rows")
    whole = pl.concat(frames, rechunk=False)
    cells = {
        role: [whole[str(i)].alias(header.names[i]) for i in positions]
        for role, positions in roles.items()
    }
    table = RawTable(name, cells, np.concatenate(lines), header.separator)
    if above := sum(any(map(str.isalnum, text)) for text in top[: header.line - 1]):
        table.notes.append(f"Skipped {amount(above, 'line')} above the header.")
    table.note_layout(layout, header.names, roles)
    return table


def _types(first: pl.DataFrame, roles: Roles, plain: bool) -> dict[str, pl.DataType]:
    """How to store each column in use, judged by the first block."""
    types: dict[str, pl.DataType] = {}
    for role, positions in roles.items():
        for name in map(str, positions):
            if role in numerals.ROLES:
                types[name] = pl.Float64() if plain else pl.String()
            elif plain and "state" in role and first[name][:100].str.contains(_MEASURED).any():
                types[name] = pl.Float64()
            else:
                types[name] = categorical()
    return types


def _find_header(top: list[str], layout: Layout, name: str) -> _Header:
    """The first line that names every required column, or else the one that comes closest."""
    best, best_rank = None, (-1, False)
    for start in (i for i, text in enumerate(top) if text.strip()):
        for separator in _SEPARATORS:
            reader = csv.reader(top[start:], delimiter=separator, skipinitialspace=True)
            try:
                names = [cell.strip() for cell in next(reader)]
            except csv.Error:
                continue
            if len(names) > limits.MAX_COLUMNS and separator != " ":
                raise ValueError(
                    f"{name} has more than the limit of {limits.MAX_COLUMNS:,} columns"
                )
            # A title may well say "state, action and reward": a header has rows like it below.
            below = next((text for text in top[start + reader.line_num :] if text.strip()), None)
            fits = len(names) > 1 and (below is None or separator in below)
            if separator == " " and (not fits or any(map(top[start].count, _SEPARATORS[:-1]))):
                continue
            if (rank := (layout.score(names), fits)) > best_rank:
                best, best_rank = _Header(names, separator, start + reader.line_num), rank
        if best and best_rank == (len(layout.required), True) and best.separator != " ":
            break
    if best is None:
        raise ValueError(f"{name} is empty, or has no header in its first {_HEADER_WITHIN} lines")
    return best


def _blocks(file: IO[str], start: str) -> Iterator[str]:
    """Runs of whole lines that do not end inside quotes."""
    while block := start + file.read(_BLOCK) + file.readline():
        rest, quotes, start = [block], block.count('"'), ""
        while quotes % 2 and len(rest) < 10_000 and (line := file.readline()):
            rest.append(line)
            quotes += line.count('"')
        block = "".join(rest)
        yield block if block.endswith(("\n", "\r")) else block + "\n"


def _check_fullness(block: str, header: _Header, name: str, line: int) -> None:
    """Short rows are padded to the header's width, which must not blow a small file up."""
    if max(block.count("\n"), block.count("\r")) * len(header.names) > 8 * _BLOCK:
        raise ValueError(f"{name}: the rows from line {line} on are far shorter than the header")


def _parse_quickly(block: str, header: _Header) -> tuple[pl.DataFrame, Ints, int] | None:
    """With Polars, if each line is one well-formed row."""
    separator = header.separator
    if separator == " " or ('"' in block and f'{separator} "' in block):
        return None
    names = separator.join(map(str, range(len(header.names))))
    data = f"{names}\n{block}".encode()
    size = _newlines(data) - 1
    try:
        frame = pl.read_csv(data, separator=separator, infer_schema=False)
    except pl.exceptions.PolarsError:
        return None
    lone_returns = "\r" in block and block.count("\r") != block.count("\r\n")
    return None if len(frame) != size or lone_returns else (frame, np.arange(size), size)


def _parse(block: str, header: _Header, name: str, line: int) -> tuple[pl.DataFrame, Ints, int]:
    """Row by row, which copes with cells of several lines and can name a malformed one."""
    width, lines = len(header.names), io.StringIO(block, newline="").readlines()
    # An unclosed quote swallows this extra line, where it would otherwise go unnoticed.
    reader = csv.reader([*lines, "\n"], delimiter=header.separator, skipinitialspace=True)
    rows, offsets, offset = [], [], 0
    unclosed = "a quote opens and is never closed"
    try:
        for row in reader:
            if row and reader.line_num > len(lines):
                raise csv.Error(unclosed)
            if any(cell.strip() for cell in row[width:]):
                raise csv.Error(
                    f"{len(row)} cells, but the header has {width}. "
                    f"A cell that holds {header.separator!r} must be in quotes"
                )
            rows.append(row if len(row) == width else (row + [""] * width)[:width])
            offsets.append(offset)
            offset = reader.line_num
    except csv.Error as error:
        cause = str(error)
        if "field limit" in cause:
            cause = f"a cell is too long, or {unclosed}"
        raise ValueError(f"{name}, line {line + offset}: {cause}") from None
    columns = {str(i): pl.Series(cells) for i, cells in enumerate(zip(*rows, strict=True))}
    return pl.DataFrame(columns).select(pl.all().replace("", None)), np.array(offsets), len(lines)


def _filled(frame: pl.DataFrame, state: str) -> pl.Series:
    """Which rows hold anything. Nearly always the state's column alone settles it."""
    filled = pl.all().str.strip_chars(" \t\r\n\xa0\x1a").fill_null("") != ""
    found = frame.select(state).select(filled).to_series()
    return found if found.all() else frame.select(pl.any_horizontal(filled)).to_series()
