"""Excel and OpenDocument workbooks, which fastexcel parses."""

import logging
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from retroq.io import limits
from retroq.io.cells import fill
from retroq.io.columns import Layout, listing
from retroq.io.frames import frame_from
from retroq.io.table import RawTable
from retroq.problems.labels import amount

logging.getLogger("fastexcel").addHandler(logging.NullHandler())  # It warns of each empty column.


def read_workbook(path: Path, layout: Layout) -> RawTable:
    frame, table = whole_workbook(path, layout, False)
    roles = layout.match(frame.columns, table.name)
    if frame.is_empty():
        raise ValueError(f"{table.name} has a header but no rows")
    return fill(table, layout, frame.columns, roles, frame.to_series)


def whole_workbook(path: Path, layout: Layout, head: bool) -> tuple[pl.DataFrame, RawTable]:
    """The one sheet that has the layout's columns, from its header down."""
    import fastexcel

    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                size = sum(member.file_size for member in archive.infolist())
            limits.check_unpacked(path.name, size, path.stat().st_size, "save it as CSV")
        book = fastexcel.read_excel(path)
        sheet, above, header = _find_header(book, layout, path.name)
        cells = _typed_cells(book, sheet, above + 1, 20_000 if head else None)
    except (fastexcel.FastExcelError, zipfile.BadZipFile) as error:
        reason = str(error).splitlines()[0]
        raise ValueError(f"{path.name} cannot be read as a workbook: {reason}") from None
    columns = [*cells, *[pl.Series([None] * len(cells))] * (len(header) - cells.width)]
    kept = [i for i, column in enumerate(columns) if header[i] or column.count()]
    frame = frame_from([header[i] for i in kept], (columns[i] for i in kept))
    filled = frame.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    several = len(book.sheet_names) > 1
    table = RawTable(path.name + f", sheet {sheet!r}" * several, {})
    table.lines = np.flatnonzero(filled) + above + 2
    if several:
        table.notes.append(f"Of {amount(len(book.sheet_names), 'sheet')}, {sheet!r} is read.")
    return frame.filter(filled), table


def _find_header(book: Any, layout: Layout, name: str) -> tuple[str, int, list[str]]:
    """The sheet, the number of rows above its header, and the header."""
    found = {}
    for sheet in book.sheet_names:
        top = book.load_sheet(sheet, header_row=None, skip_rows=0, n_rows=100, dtypes="string")
        rows = [[(cell or "").strip() for cell in row] for row in top.to_polars().rows()]
        if width := max((sum(map(bool, row)) for row in rows), default=0):
            ranks = [layout.rank(row, width) for row in rows]
            above = ranks.index(max(ranks))
            found[sheet] = above, rows[above]
    if not found:
        raise ValueError(f"{name} is empty, or has no header in its first 100 rows")
    scores = {sheet: layout.named(header) for sheet, (_, header) in found.items()}
    best = [sheet for sheet, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and layout.score(found[best[0]][1]) == len(layout.required):
        raise ValueError(
            f"{name}: the sheets {listing(best, 8)} all have the columns. Keep one, or load it as "
            "a frame: polars.read_excel(path, sheet_name=NAME)"
        )
    if len(best) > 1:
        headers = "; ".join(f"{s!r} has {listing([*filter(None, found[s][1])], 12)}" for s in best)
        raise ValueError(
            f"{name}: no sheet has columns for the {' and '.join(layout.required)}: {headers}. "
            "Name them with --column ROLE=NAME"
        )
    return best[0], *found[best[0]]


def _typed_cells(book: Any, sheet: str, skipped: int, rows: int | None) -> pl.DataFrame:
    def load(**options: Any) -> Any:
        return book.load_sheet(
            sheet, header_row=None, skip_rows=skipped, n_rows=rows, **options
        ).to_polars()

    cells = load(schema_sample_rows=None)
    # Where a column also holds text, fastexcel rounds its numbers to nine decimals.
    rounded = [c.name for c in cells if c.dtype == pl.String and c.str.contains(r"\.\d{8}").any()]
    for exact in load(dtypes="float").select(rounded) if rounded else ():
        text = cells[exact.name]
        is_fraction = (exact != exact.floor()).fill_null(False)
        cells = cells.with_columns(exact.cast(pl.String).zip_with(is_fraction, text))
    return pl.DataFrame([_narrowed(column) for column in cells])


def _narrowed(column: pl.Series) -> pl.Series:
    """A workbook stores whole numbers as floats, and dates as times."""
    if column.dtype in (pl.Float64, pl.Datetime):
        with suppress(pl.exceptions.InvalidOperationError):
            narrow = column.cast(pl.Int64 if column.dtype == pl.Float64 else pl.Date)
            return narrow if narrow.cast(column.dtype).equals(column) else column
    return column
