"""What labels in text mean: numbers, truth values or words, however they are spelled."""

import re

import numpy as np
import polars as pl

from retroq.arrays import Ints
from retroq.io import numerals
from retroq.io.column_kinds import is_boolean
from retroq.io.columns import listing
from retroq.io.table import RawTable
from retroq.io.writing import unescape

# No leading zero and no plus sign: 007 and +44 are names.
_NUMBER = r"^-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?$"
# What a failed calculation leaves: inf, or a spreadsheet's #DIV/0! and #NAME?.
_FAILED = r"(?i)^(-?inf(inity)?|#[a-z0-9/]+[!?])$"
_FRACTION = r"\.0*[1-9]"


def interpret(table: RawTable, role: str, values: list[pl.Series]) -> list[pl.Series]:
    """The labels for the distinct cells of one column, or of a state's and its next state's."""
    values = trimmed(table, values)
    if all(is_boolean(column).all() for column in values):
        if any(column.count() for column in values):
            table.dtypes.setdefault(values[0].name, "bool")
        return [column.str.contains("(?i)true").cast(pl.Int64) for column in values]
    # Where decimals have a comma, 1.200 has thousands.
    grouped = table.separator == ";" and numerals.decimal_mark(table) == ","
    if grouped and (numbers := _as_formatted_numbers(table, values)) is not None:
        return numbers
    if (numbers := _as_numbers(values)) is not None:
        return numbers
    digits = [_ascii(table, role, column) for column in values]
    # NA is how R leaves a next state empty, and a hole among measurements or counters. Among the
    # ids of states that act, it may be a name.
    if len(digits) > 1 and table.lines is not None:
        digits[-1] = digits[-1].set(_is_marker(digits[-1]), None)
    if role in ("episode", "step") or any(
        column.str.contains(_FRACTION).any() for column in digits
    ):
        digits = [column.set(_is_hole(column), None) for column in digits]
    if (numbers := _as_numbers(digits)) is not None:
        return numbers
    if role != "step" and (numbers := _as_formatted_numbers(table, digits)) is not None:
        return numbers
    labels = pl.concat(values).drop_nulls().unique()
    odd = labels.filter(~labels.str.contains(r"^-?[0-9.]+([eE][+-]?[0-9]+)?$"))
    if role != "step" and 0 < 2 * len(odd) < len(labels):
        few = listing(odd.sort()[:4].to_list())
        table.notes.append(f"The labels in {values[0].name!r} are read as text, because of {few}.")
    return _one_normal_form(values, labels)


def _as_formatted_numbers(table: RawTable, values: list[pl.Series]) -> list[pl.Series] | None:
    """Labels such as 1,200.75 and (1.25) as numbers, where they stand among ordinary ones."""
    comma = numerals.decimal_mark(table) == ","
    group, point = (r"\.", ",") if comma else (",", r"\.")
    plain = rf"(0|[1-9]\d*)({point}\d+)?"
    size = rf"(0|[1-9]\d*|[1-9]\d{{0,2}}({group}\d{{3}})+)({point}\d+)?"
    cells = pl.concat(values).drop_nulls()
    ordinary = cells.str.contains(rf"^-?{plain}$")
    if ordinary.all() or not ordinary.any():
        return None
    # Among whole numbers, (3) and 3- may be names.
    negative = rf"|\({size}\)|{size}-" if cells.str.contains(rf"{point}\d").any() else ""
    if not cells.str.contains(rf"^(-?{size}{negative})$").all():
        return None
    bare = [numerals.bare(column).str.replace_all(group, "") for column in values]
    return _as_numbers([column.str.replace(point, ".") for column in bare])


def _one_normal_form(values: list[pl.Series], labels: pl.Series) -> list[pl.Series]:
    """A label that occurs in several Unicode normal forms takes the composed one."""
    if _are_ascii(labels):
        return values
    composed = labels.str.normalize("NFC")
    several = composed.is_duplicated()
    return [column.replace(labels.filter(several), composed.filter(several)) for column in values]


def _are_ascii(labels: pl.Series) -> bool:
    return labels.str.len_bytes().sum() == labels.str.len_chars().sum()


def as_text(values: pl.Series) -> pl.Series:
    """Beside text, the float 3.0 is the label 3."""
    text = values.cast(pl.String)
    return text.str.replace(r"\.0$", "") if values.dtype.is_float() else text


def trimmed(table: RawTable, values: list[pl.Series]) -> list[pl.Series]:
    """Distinct cells as labels, with null for an empty one."""
    values = values if table.lines is None else _unpadded(table, values)
    return [column.replace("", None) for column in values]


def _unpadded(table: RawTable, values: list[pl.Series]) -> list[pl.Series]:
    """A text file's cells without padding and escapes."""
    bare = [column.str.strip_chars() for column in values]
    before, after = pl.concat(values), pl.concat(bare)
    padded = before != after
    if padded.any() and (
        after.n_unique() < before.n_unique() or (after.filter(padded) == "").any()
    ):
        if before.filter(before != "").str.len_chars().n_unique() == 1:
            return values  # Labels of one width, such as game boards: spaces are part of them.
        table.notes.append(f"Spaces around the labels in {values[0].name!r} are ignored.")
    return [_unescaped(column) for column in bare]


def _unescaped(column: pl.Series) -> pl.Series:
    escaped = column.str.starts_with("'").arg_true()
    if escaped.is_empty():
        return column
    return column.clone().scatter(escaped, list(map(unescape, column.gather(escaped))))


def _is_marker(values: pl.Series) -> pl.Series:
    return values.str.to_lowercase().is_in(numerals.MISSING).fill_null(False)


def _is_hole(values: pl.Series) -> pl.Series:
    return _is_marker(values) | values.str.contains(_FAILED).fill_null(False)


def _ascii(table: RawTable, role: str, column: pl.Series) -> pl.Series:
    """The cells with the minus signs, thousands spaces and decimal commas of plain numbers."""
    column = column.str.replace_many(["−", "\xa0", "\u202f"], ["-", "", ""])
    paired = column.str.contains(r"^-?\d+,\d+")
    if not paired.any():
        return column
    # In a column of its own, 1,2 may as well be a cell of a grid.
    unlike_cells = len(table.cells[role]) > 1 or not paired.all()
    mark = numerals.decimal_mark(table) or ("," if table.separator == ";" and unlike_cells else "")
    return column.str.replace(",", ".", literal=True) if mark == "," else column


def _as_numbers(values: list[pl.Series]) -> list[pl.Series] | None:
    """The labels as numbers, if all are numbers and that makes no two of them one."""
    if not all(column.str.contains(_NUMBER).all() for column in values):
        return None
    short = [column.str.replace(r"\.0+$", "").replace("-0", "0") for column in values]
    whole = [column.cast(pl.Int64, strict=False) for column in short]
    if all(a.null_count() == b.null_count() for a, b in zip(whole, short, strict=True)):
        return whole
    floats = [column.cast(pl.Float64) for column in short]
    for number, spelled in zip(floats, short, strict=True):
        # 1.1 and 1.10 are two codes, and a float cannot hold a long id or 1E999.
        too_long = spelled.filter(number.abs() >= 2**53).str.contains(r"^-?\d+([eE]\d+)?$").any()
        decimal = ~spelled.str.contains("[eE]")
        if too_long or number.filter(decimal).n_unique() < spelled.filter(decimal).n_unique():
            return None
    return floats


_WORDS = re.compile(r"[^\W\d_]{2,}([ _-][^\W\d_]+)*[ _-]?\d*")


def check_case(
    table: RawTable,
    columns: tuple[pl.Series, ...],
    codes: tuple[Ints, ...],
    values: list[pl.Series],
) -> None:
    """Refuse a word that is typed in two letter cases. Codes that differ so only get a note."""
    labels = pl.concat(values).drop_nulls().unique()
    folded = labels.str.to_lowercase()
    if (folded == labels).all() or not (alike := folded.is_duplicated()).any():
        if _are_ascii(labels) and not labels.str.ends_with(".").any():
            return
        loose = folded.str.normalize("NFKC").str.replace(r"(\pL{2})\.$", "$1")
        if (alike := loose.is_duplicated()).any():
            pair = labels.filter(loose == loose.filter(alike).min()).sort().to_list()
            table.notes.append(f"Labels that look alike are kept apart: {listing(pair)}.")
        return
    groups: dict[str, list[str]] = {}
    for label in labels.filter(alike).sort()[:10_000]:
        groups.setdefault(label.lower(), []).append(label)
    pairs = [group for group in groups.values() if len(group) > 1] or list(groups.values())
    # Case carries meaning in boards and ids, which have one width, and wherever it is irregular.
    coded = labels.str.len_chars().n_unique() == 1 and folded.n_unique() > 8
    # Among the many categories of one column, a few such pairs are to be expected.
    coded |= len(labels) > 100 and len(table.cells["state"]) > 1
    coded |= not all(_usual_case(label) for group in pairs for label in group)
    typed = [group for group in pairs if _is_word(group[0].lower())]
    if coded or not typed or any(column.name in table.declared for column in columns):
        table.notes.append(f"Labels that differ only in case are kept apart: {listing(pairs[0])}.")
        return
    rows = {
        label: [
            np.append((v == label).fill_null(False), False)[c]
            for v, c in zip(values, codes, strict=True)
        ]
        for label in typed[0]
    }
    rare, *_, usual = sorted(rows, key=lambda label: sum(map(np.count_nonzero, rows[label])))
    for column, bad in zip(columns, rows[rare], strict=True):
        table.refuse(
            bad,
            column,
            f"{{}} and {usual!r} differ only in letter case. If they are one label, spell it one "
            "way. If they are two, rename one, or give the column Polars' type Enum",
        )


def _usual_case(label: str) -> bool:
    """Whether each word is in lower case, in capitals or capitalised, unlike aB or xXo."""
    words = re.findall(r"[^\W\d_]+", label)
    return all(word in (word.lower(), word.upper(), word.capitalize()) for word in words)


def _is_word(label: str) -> bool:
    """Unlike a, the genotype aa or the chess move bxc3."""
    letters = re.sub(r"[\W\d_]", "", label)
    spoken = not letters.isascii() or re.search("[aeiouy]", letters)
    return bool(_WORDS.fullmatch(label) and len(set(letters)) > 1 and spoken)
