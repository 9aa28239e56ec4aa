"""Whether the text in a state's column is numbers, dates or categories, and its values as such."""

from collections.abc import Callable

import numpy as np
import polars as pl

from retroq.arrays import Floats, Ints
from retroq.io import numerals
from retroq.io.table import RawTable
from retroq.io.times import dates
from retroq.problems.columns import day_number

Refusal = Callable[[list[pl.Series], str], None]
"""Refuses the rows that hold the chosen distinct values, with this problem."""

NOT_A_DATE = "{} is not a date, or could be read in two ways. Write it as in 2024-12-31"
FEW = 20
"""Up to so many distinct numbers may be categories, beside others such as 5+."""
_STRAYS = [*numerals.MISSING, "", "-", "--", "---", "–", "—", "?", ".", "n.a.", "nat"]
_STRAYS += ["unknown", "missing", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"]
_CODE = r"^(0\d|\+\d+$)"


def without_strays(text: pl.Series) -> pl.Series:
    """Trimmed cells, and null for such as n/a and -, which are no number or date."""
    text = text.str.strip_chars()
    return text.set(text.str.to_lowercase().is_in(_STRAYS).fill_null(False), None)


def is_boolean(text: pl.Series) -> pl.Series:
    return text.str.contains("(?i)^(true|false)$")


def measurements(text: pl.Series) -> pl.Series | None:
    """The quick way for a column of many plain fractions, and strays. None for any other."""
    first = text.head(1000)
    fractions = first.filter(first.str.contains(r"^-?\d+\.\d*[1-9]"))
    if fractions.n_unique() <= FEW or first.str.contains(_CODE).any():
        return None
    numbers = text.cast(pl.Float64, strict=False)
    return None if without_strays(text.filter(numbers.is_null())).count() else numbers


def to_numbers(table: RawTable, text: pl.Series) -> pl.Series:
    """Cells as floats, however they are formatted, with 1 and 0 for true and false. Else null."""
    plain = text.cast(pl.Float64, strict=False)
    if plain.null_count() == text.null_count() and table.separator != ";":
        return plain
    heads = [
        column.head(1000).cast(pl.String)
        for role in ("state", *numerals.ROLES)
        for column in table.cells.get(role, ())
        if not column.dtype.is_numeric()
    ]
    mark = numerals.mark_of([text.head(1000)]) or numerals.mark_of(heads)
    if mark is None and table.separator == ";" and text.str.contains(",").any():
        mark = ","
    numbers = pl.Series(text.name, numerals.formatted(text, mark or "."), nan_to_null=True)
    truths = text.str.contains("(?i)^true$").cast(pl.Float64)
    return truths.zip_with(is_boolean(text).fill_null(False), numbers)


def day_numbers(days: pl.Series) -> Floats:
    parts = days.dt.year(), days.dt.month(), days.dt.day()
    return day_number(*(part.cast(pl.Float64).to_numpy() for part in parts))


def typed(
    table: RawTable, values: list[pl.Series], codes: tuple[Ints, ...], refuse: Refusal
) -> list[pl.Series]:
    """The distinct cells of a state's column, and of the next state's, as numbers where they are.

    Among numbers, dates or Booleans a stray is missing, and a typing error is refused.
    """
    cells = [without_strays(column) for column in values]
    pool = pl.concat(cells).drop_nulls()
    if pool.is_empty():
        return values
    if is_boolean(pool).all():
        return cells
    sample = pool.gather_every(len(pool) // 500 + 1)
    if 2 * dates(sample).count() > len(sample):
        odd = [dates(column).is_null() & column.is_not_null() for column in cells]
        if _are_rare(odd, codes):
            refuse(odd, NOT_A_DATE)
        return values if any(column.any() for column in odd) else cells
    if 2 * to_numbers(table, sample).count() <= len(sample) or pool.str.contains(_CODE).any():
        return values
    numbers = [to_numbers(table, column) for column in cells]
    odd = [number.is_null() & c.is_not_null() for number, c in zip(numbers, cells, strict=True)]
    many = numbers[0].drop_nulls().n_unique() > FEW
    if not any(column.any() for column in odd):
        whole = pool.str.contains(r"^-?\d+$|^-?\d{16}").all()  # A float cannot hold a long id.
        return numbers if not whole and (many or pool.str.contains(r"[\p{Sc}%]").any()) else cells
    fractional = (numbers[0] != numbers[0].floor()).any()
    if many and (_are_rare(odd, codes) or (fractional and odd[0].any())):
        refuse(
            odd,
            "{} is not a number, as the column's other cells are. Correct it or leave it empty. If "
            "the column holds categories, load a frame in which its type is categorical",
        )
    return values


def _are_rare(odd: list[pl.Series], codes: tuple[Ints, ...]) -> bool:
    rows = sum(np.append(o, False)[code].sum() for o, code in zip(odd, codes, strict=True))
    return bool(rows <= max(2, 0.01 * len(codes[0])))
