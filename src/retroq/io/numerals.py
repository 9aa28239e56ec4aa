"""Numbers as people type them."""

import numpy as np
import polars as pl

from retroq.arrays import Bools, Floats
from retroq.io.table import RawTable

ROLES = ("reward", "probability")
MISSING = ["na", "n/a", "#n/a", "nan", "null", "none", "<na>", "\\n"]
_UNGROUPED = r"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)?({point}\d*)?([eE][+-]?\d+)?"
_POINT = "^[+-]?" + _UNGROUPED.format(group=",", point=r"\.") + "$"
_COMMA = "^[+-]?" + _UNGROUPED.format(group=r"\.", point=",") + "$"


def numbers(table: RawTable, role: str, optional: Bools | None = None) -> Floats:
    """A column of finite numbers. An empty cell is refused, or is NaN in an `optional` row."""
    column = table.cells[role][0]
    values = _plain(table, column)
    if values is None:
        values = _typed(table, column)
    if (bad := ~np.isfinite(values)).any():
        if optional is not None:
            words = column.cast(pl.String).str.strip_chars().str.to_lowercase().fill_null("")
            bad &= ~(optional & words.is_in(["", *MISSING]).to_numpy())
        table.refuse(bad, column, f"the {role} must be a finite number, not {{}}")
    return 0.0 - values if role == "reward" and table.negated else values


def decimal_mark(table: RawTable) -> str | None:
    """The mark that the file's numbers show to be its decimal one; None if they do not."""
    columns = [table.cells[role][0] for role in ROLES if role in table]
    point = comma = False
    for column in columns:
        if column.dtype == pl.String:
            bare = _bare(column.unique())
            as_point, as_comma = bare.str.contains(_POINT), bare.str.contains(_COMMA)
            point |= (as_point & ~as_comma).any()
            comma |= (as_comma & ~as_point).any()
    return None if point == comma else "." if point else ","


def _plain(table: RawTable, column: pl.Series) -> Floats | None:
    """The quick way, for columns that hold nothing but ordinary numbers and empty cells."""
    values = column.cast(pl.Float64, strict=False)
    if values.null_count() > column.null_count():
        return None
    if table.separator == ";" and column.str.contains(r"^[+-]?[1-9]\d{0,2}\.\d{3}$").any():
        return None
    return values.to_numpy(writable=True)


def _typed(table: RawTable, column: pl.Series) -> Floats:
    bare = _bare(column)
    as_point = _value(bare, _POINT, ",", ".")
    as_comma = _value(bare, _COMMA, ".", ",")
    mark = decimal_mark(table)
    values = as_comma if mark == "," else as_point
    if mark is None:
        unsure = np.isfinite(as_point) & np.isfinite(as_comma) & (as_point != as_comma)
        if table.separator != ";":
            unsure &= bare.str.contains(",", literal=True).fill_null(False).to_numpy()
        advice = "Save the numbers without thousands separators, and with a decimal point"
        table.refuse(unsure, column, f"{{}} could have decimals or thousands. {advice}")
        commas = np.isnan(as_point) & np.isfinite(as_comma)
        table.refuse(commas, column, "{} has a decimal comma, but other numbers have a point")
    percent = column.str.contains(r"%\s*$").fill_null(False).to_numpy()
    return np.where(percent, values / 100, values)


def _bare(column: pl.Series) -> pl.Series:
    """Without currency signs and spacing, and with an ASCII minus for (5), 5- and −5."""
    bare = column.str.replace_all(r"^\s*'|\p{Sc}|%\s*$", "").str.strip_chars()
    bare = bare.str.replace_all("[−–]", "-").str.replace(r"^([+-])\s+", "$1")
    bare = bare.str.replace(r"^\(\s*(.*?)\s*\)$|^(.*\d)-$", "-$1$2")
    spaced = bare.str.contains(r"^[+-]?\d{1,3}([\s'’]\d{3})+([.,]\d*)?$").fill_null(False)
    return bare.str.replace_all(r"[\s'’]", "").zip_with(spaced, bare)


def _value(bare: pl.Series, pattern: str, group: str, point: str) -> Floats:
    digits = bare.str.replace_all(group, "", literal=True).str.replace(point, ".", literal=True)
    fits = bare.str.contains(pattern).fill_null(False).to_numpy()
    return np.where(fits, digits.cast(pl.Float64, strict=False).to_numpy(), np.nan)
