"""Cutting a text file into blocks of whole rows, in the standard form of CSV."""

import gzip
import re
from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np

from retroq.arrays import Array, Ints
from retroq.io import limits

_BLOCK = 2**23
_QUOTE, _LF, _CR, _SPACE = b'"\n\r '


class Block(NamedTuple):
    """Whole rows as RFC 4180 writes them, which is the form that Polars reads."""

    text: bytes
    lines: Ints
    """The line on which each row starts, counted from 0, and then the number of lines."""
    quotes: Ints
    """Where each quote is."""

    @property
    def n_rows(self) -> int:
        return len(self.lines) - 1

    def ends(self) -> Ints:
        """Where each row's line feed is."""
        return _outside(_find(self.text, _LF), self.quotes)

    def row(self, index: int) -> bytes:
        ends = self.ends()
        return self.text[ends[index - 1] + 1 if index else 0 : ends[index]]

    def cell_counts(self, separator: str) -> Ints:
        separators = _outside(_find(self.text, ord(separator)), self.quotes)
        return np.diff(np.searchsorted(separators, self.ends()), prepend=0) + 1

    def rows_of_several_lines(self) -> Iterator[tuple[int, bytes]]:
        """Each such row's first line, and its text."""
        if not len(self.quotes):
            return
        breaks = np.concatenate([_find(self.text, mark) for mark in (_LF, _CR)])
        if len(quoted := breaks[np.searchsorted(self.quotes, breaks) % 2 == 1]):
            ends = self.ends()
            for row in np.unique(np.searchsorted(ends, quoted)).tolist():
                yield self.lines[row], self.text[ends[row - 1] + 1 if row else 0 : ends[row]]


class Malformed(ValueError):
    """Its arguments are a line, counted from the block's first, and what is wrong there."""


def blocks(file: IO[bytes] | gzip.GzipFile, separator: str) -> Iterator[Block]:
    rest, more = b"", True
    while more and len(rest) <= limits.MAX_LINE * 2:
        # Reading to the end of a line nearly always leaves no rest to be copied.
        more = bool(text := file.read(_BLOCK) + file.readline(_BLOCK // 64))
        if more or rest:
            block, rest = whole_rows(rest + (text or b"\n"), separator)
            if not block.text.isascii():
                block.text.decode()
            if block.text:
                yield block
    if rest:
        raise Malformed(0, "a quote opens and is never closed")


def whole_rows(text: bytes, separator: str) -> tuple[Block, bytes]:
    """The rows that end in this text, and what follows them."""
    # A carriage return at the very end may be half of a line ending.
    cut = max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1)) + 1
    text, rest = text[:cut], text[cut:]
    if not _quotes_are_standard(text, quotes := _find(text, _QUOTE), separator):
        text = _standard_quotes(text, separator)
        quotes = _find(text, _QUOTE)
    data = np.frombuffer(text, np.uint8)
    returns = _find(text, _CR)
    lone = _outside(returns[data.take(returns + 1, mode="clip") != _LF], quotes)
    if len(lone):
        data = data.copy()
        data[lone] = _LF
        text = data.tobytes()
    if separator == " ":
        spaces = _outside(_find(text, _SPACE), quotes)
        text = np.delete(data, spaces[np.isin(data[spaces - 1], (_SPACE, _LF))]).tobytes()
        quotes = _find(text, _QUOTE)
    if not len(quotes):
        return Block(text, np.arange(count(text, _LF) + 1), quotes), rest
    feeds = _find(text, _LF)
    ends = _outside(feeds, quotes)
    lines = np.arange(len(ends) + 1)
    if len(ends) < len(feeds):
        lines[1:] = np.searchsorted(feeds, ends) + 1
    cut = ends[-1] + 1 if len(ends) else 0
    return Block(text[:cut], lines, quotes[quotes < cut]), text[cut:] + rest


def _quotes_are_standard(text: bytes, quotes: Ints, separator: str) -> bool:
    """Whether each quote opens a cell, closes one or is doubled. The text ends a line."""
    data, edge = np.frombuffer(text, np.uint8), np.zeros(256, bool)
    edge[[ord(separator), _LF, _CR, _QUOTE]] = True
    return bool(edge[data[quotes[::2] - 1]].all() and edge[data[quotes[1::2] + 1]].all())


def _standard_quotes(text: bytes, separator: str) -> bytes:
    """Without padding around quoted cells, and with quotes around a cell such as 5" pipe."""
    edge, pad = re.escape(separator.encode()) + rb"\r\n", b"" if separator == " " else b" *+"
    quoted = rb'%b"((?:[^"]++|"")*+)(?:(")([^%b]*+))?' % (pad, edge)
    cells = re.compile(rb'(?<![^%b])(?:%b|[^%b"]++"[^%b]*+)' % (edge, quoted, edge, edge))

    def standard(cell: re.Match[bytes]) -> bytes:
        inside, closed, after = cell.groups()
        if inside is None:
            inside, closed, after = b"", b'"', cell[0]
        elif not closed:  # It may close in the next block.
            return b'"' + inside
        elif after.strip() and re.search(rb"[\r\n]", inside):
            line = len(text[: cell.start() + 1].splitlines()) - 1
            raise Malformed(line, "a quote opens and is never closed")
        return b'"%b%b"' % (inside, after.rstrip().replace(b'"', b'""'))

    return cells.sub(standard, text)


def count(text: bytes, byte: int) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == byte))


def _find(text: bytes, byte: int) -> Ints:
    data: Array = np.frombuffer(text if byte in text else b"", np.uint8)
    return np.flatnonzero(data == byte)


def _outside(places: Ints, quotes: Ints) -> Ints:
    """Those of the places that are in no quoted cell."""
    return places[np.searchsorted(quotes, places) % 2 == 0] if len(quotes) else places
