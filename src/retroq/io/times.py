"""Steps, dates and times of day, as numbers in the order in which they happened."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from retroq.arrays import Bools, Floats, Ints
from retroq.io.columns import key
from retroq.io.table import factor

DAY = 86_400.0
_EMPTY = ["", "na", "n/a", "nan", "nat", "null", "none", "<na>"]
_CYCLES = {"quarter": 4, "month": 12, "week": 52, "hour": 24}
_WEEKDAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
_MONTH_NAME = (
    r"(jan|feb|mar|apr|jun|jul|aug|sep|oct|nov|dec)(?:uary|ruary|ch|il|e|y|ust|t|t?ember|ober)\b"
)
_ISO = ("%Y-%m-%d", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f%#z")
# Dates, once their parts are joined by single spaces. %Y would also take two digits.
_DAYS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%Y%m%d")
_MONTHS = ("%d %Y %m", "%d %m %Y", "%d %b %Y", "%d %Y %b")
_SHORT_YEAR = ("%d %m %y", "%m %d %y", "%y %m %d", "%d %b %y", "%b %d %y")
_CLOCK = (
    r"^(?<date>.*?)[t,\s]*(?<time>\d\d?:\d\d(?::\d\d(?:\.\d+)?)?)\s*(?<half>[ap]m)?\s*"
    r"(?<zone>[a-z]{1,4})?\s*(?:(?<sign>[+-])(?<hours>\d\d):?(?<minutes>\d\d)?)?$"
)
_WHOLE_DATE = (
    r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|(\d\d?[-/. ]+(\d\d?|[A-Za-z]{3,9})|[A-Za-z]{3,9} \d\d?)[-/., ]+"
    r"\d{4})($|[T, ]+\d\d?:)"
)
_ZONES = {"z": 0, "utc": 0, "gmt": 0, "bst": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3}
_ZONES |= {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}


@dataclass(frozen=True)
class Times:
    """One reading of a column that says when each row happened."""

    name: str
    rank: Ints
    """Each table row's index into `values`, or -1 for an empty cell."""
    values: Floats
    """The distinct times in order. Dates are seconds since 1970, or days if they came so."""
    cycle: float = 0
    """The length after which the times start again, as months do without a year."""
    common_origin: bool = True
    """Whether the times of different episodes can be compared."""

    @classmethod
    def of(cls, name: str, codes: Ints, found: pl.Series, cycle: float = 0) -> "Times":
        """From each row's index among the times `found`, which may repeat or be null."""
        ranks, distinct = factor(found)
        values = distinct.cast(pl.Float64).to_numpy()
        if len(values) and values[0] > 1e11 and not cycle:  # In ms, µs or ns.
            values = values / 1000.0 ** ((np.log10(values[0]) - 8) // 3)
        if not np.array_equal(ranks, np.arange(len(ranks))):
            codes = np.append(ranks, np.int32(-1))[codes]
        return cls(name, codes, values, cycle)

    @property
    def dated(self) -> bool:
        """Whether these are points on the calendar, and so no durations."""
        if self.cycle or not len(self.values):
            return False
        name = key(self.name)
        days = self.values[0] > 7000 and not name.endswith("time")
        return bool(days or self.values[0] > 1e8 or name == "date")

    def intervals(self, rows: Ints, last: Bools) -> Floats:
        """The time from each of these rows to the next; NaN after an episode's last."""
        at = np.append(self.values, np.nan)[self.rank[rows]]
        return np.where(last, np.nan, np.diff(at, append=np.nan))

    def period(self, intervals: Floats) -> float | None:
        """The time that one step takes, unless the rows come at irregular times."""
        seen = intervals[intervals > 0]
        if not len(seen):
            return None
        seen = seen[:: len(seen) // 100_000 + 1]
        period = float(np.quantile(seen, 0.05, method="lower"))
        regular = np.count_nonzero((seen >= 0.85 * period) & (seen <= 1.15 * period))
        if period == 1 and self.values[0] < 7000:
            return period if 4 * regular >= len(seen) else None
        return period if regular >= max(len(seen) / 2, 10) else None

    def gaps(self, rows: Ints, last: Bools) -> Bools:
        """Whether steps are missing between each of these rows and the next."""
        intervals = self.intervals(rows, last)
        if (period := self.period(intervals)) is None:
            return np.zeros(len(rows), bool)
        gaps = intervals > 1.5 * period
        # Nights, weekends and holidays are no gaps: no episode has a row then. Since 1970, a step
        # shorter than 1/4,000 of the date is shorter than a week, whatever the unit.
        if self.values[0] > 7000 and period < self.values[-1] / 4000:
            gaps[:-1] &= np.diff(self.rank[rows]) > 1
        return gaps


def readings(column: pl.Series) -> list[Times]:
    """Every way to read the column as times: two for 01/02/2024, none for other text."""
    codes, values = factor(column)
    cycle: float = _CYCLES.get(key(column.name), 0)
    if values.dtype == pl.String:
        text = values.str.strip_chars().str.to_lowercase()
        text = text.set(text.is_in(_EMPTY), None)
        if (numbers := _numbers(text)) is None:
            return [Times.of(column.name, codes, *found) for found in _calendar(text)]
        values = numbers
    if not values.count():
        return []
    low, high = (f(values.drop_nulls().to_numpy()) for f in (np.min, np.max))
    if 190001 <= low <= high <= 210012 or 19000101 <= low <= high <= 21001231:
        digits = values.cast(pl.String).str.replace(r"\.0$", "")
        for dates in _parsed(digits.str.replace(r"^(\d{6})$", "${1}01"), ("%Y%m%d",)):
            return [Times.of(column.name, codes, dates)]
    if 1e9 <= high < DAY * 1e9 and (values % 10**9 == 0).all():  # Polars' times of day.
        return [Times.of(column.name, codes, values / 1e9, DAY)]
    return [Times.of(column.name, codes, values, cycle if 0 <= low <= high <= cycle else 0)]


def dates(text: pl.Series) -> pl.Series:
    """The day in UTC of each cell that is a whole date with only one reading, and else null."""
    iso = text.str.extract(r"^(\d{4}-\d\d-\d\d)(?:$|[T ]\d\d?:[\d:.]+Z?$)")
    days = iso.str.to_date("%Y-%m-%d", strict=False)
    pending = iso.is_null() & text.str.contains(_WHOLE_DATE)
    year_first = text.str.contains(r"^\d{4}")
    for others in (pending & year_first).arg_true(), (pending & ~year_first).arg_true():
        found = _calendar(text.gather(others).str.to_lowercase()) if len(others) else []
        if found and all(times.equals(found[0][0]) for times, _ in found):
            days.scatter(others, found[0][0].cast(pl.Datetime("us")).dt.date())
    return days


def instants(text: pl.Series) -> pl.Series | None:
    """The cells as times in UTC, if all are ISO text of one form."""
    found = _parsed(text, _ISO) if text.str.contains(r"^\d{4}-").all() else []
    return found[0].cast(pl.Datetime("us")) if found else None


def _whole(found: pl.Series, text: pl.Series) -> bool:
    return found.null_count() == text.null_count()


def _numbers(text: pl.Series) -> pl.Series | None:
    """Numbers, which may all follow the same word, as in week 3."""
    for kind in (pl.Int64, pl.Float64):
        if _whole(found := text.cast(kind, strict=False), text):
            return found
    if not text.head(1).str.contains(r"^\D+\d+$|^\d+(,\d+)?$").all():
        return None
    digits = text
    if text.str.extract(r"^(\D*)").drop_nulls().n_unique() == 1:
        digits = text.str.replace(r"^[^\d-]\D*", "")
    found = digits.str.replace(",", ".").cast(pl.Float64, strict=False)
    return found if _whole(found, text) else None


def _parsed(text: pl.Series, formats: tuple[str, ...]) -> list[pl.Series]:
    """Microseconds since 1970, by each format that fits every cell."""

    def parse(cells: pl.Series, form: str) -> pl.Series:
        return cells.str.to_datetime(form, time_unit="us", strict=False, cache=False).to_physical()

    few = text.drop_nulls().head(20)
    found = (parse(text, form) for form in formats if _whole(parse(few, form), few))
    return [times for times in found if _whole(times, text)]


def _calendar(text: pl.Series) -> list[tuple[pl.Series, float]]:
    """Each reading of dates and times, with its cycle."""
    if (iso := instants(text.str.to_uppercase())) is not None:
        return [(iso.to_physical(), 0)]
    parts = text.str.extract_groups(_CLOCK).struct.unnest()
    if (clock := _time_of_day(parts)) is None:
        return []
    date = parts["date"].fill_null(text)
    if (date == "").all():
        return [(clock.set(text.is_null(), None) / 1e6, DAY)]
    if _whole(day := date.str.head(3).replace_strict(_WEEKDAYS, range(7), default=None), text):
        if not date.str.contains(r"\d").any():
            return [(day + clock / 1e6 / DAY, 7)]
        date = date.str.replace(r"^[a-z]+\W*", "")
    date = date.str.replace(r"(\d)(st|nd|rd|th)\b", "$1").str.replace(_MONTH_NAME, "$1")
    date = date.str.replace(r"(\d)([a-z])", "$1 $2").str.replace(r"([a-z])(\d)", "$1 $2")
    date = date.str.replace_all(r"[\W_]+", " ").str.strip_chars().str.replace(" m ", " ")
    for quarter, month in enumerate(("jan", "apr", "jul", "oct"), 1):
        date = date.str.replace(rf"\bq {quarter}\b", month)
    if date.str.contains(r"^\d{4} w \d+$").all():
        found = _parsed(date + " 1", ("%G w %V %u",))
    elif date.str.contains(r"\d{4}").all():
        found = _parsed(date, _DAYS) or _parsed("1 " + date, _MONTHS)
    elif text.str.contains(r"^[a-z]+ ?[-'/]\d\d$").all():  # A spreadsheet's Dec-24.
        found = _parsed("1 " + date, ("%d %b %y",))
    elif not (found := _parsed(date, _SHORT_YEAR)):
        for months in _parsed("2000 1 " + date, ("%Y %d %b",)):
            return [(months.cast(pl.Datetime("us")).dt.month(), 12)]
        for days in _parsed("2000 " + date, ("%Y %d %b", "%Y %b %d")):
            return [(days.cast(pl.Datetime("us")).dt.ordinal_day() + clock / 1e6 / DAY, 366)]
    return [(times + clock, 0) for times in found]


def _time_of_day(parts: pl.DataFrame) -> pl.Series | None:
    """Microseconds after midnight UTC. A cell with no time is at midnight."""
    text = parts["time"].str.replace(r"^(\d+:\d+)$", "$1:00")
    time = text.str.to_time("%H:%M:%S%.f", strict=False).to_physical() // 1000
    zone = parts["zone"].replace_strict(_ZONES, default=None, return_dtype=pl.Int64)
    if not _whole(time, text) or (parts["zone"].n_unique() > 1 and not _whole(zone, parts["zone"])):
        return None
    half_day, hours, minutes = 12 * 3600 * 10**6, pl.col("hours"), pl.col("minutes")
    offset = hours.cast(pl.Int64) * 60 + minutes.cast(pl.Int64).fill_null(0)
    offset = pl.when(pl.col("sign") == "-").then(-offset).otherwise(offset).fill_null(zone * 60)
    afternoon = (pl.col("half") == "pm").cast(pl.Int64)
    local = (pl.lit(time) % half_day + afternoon * half_day).fill_null(time)
    return parts.select(local.fill_null(0) - offset.fill_null(0) * 60 * 10**6).to_series()
