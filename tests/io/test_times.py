"""Steps and dates in their usual spellings put each episode in order."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest

import retroq as rq

DAYS = [datetime(2023, 12, 20) + timedelta(i) for i in range(30)]
MONTHS = [datetime(2023 + i // 12, i % 12 + 1, 1) for i in range(7, 24)]
HOURS = [datetime(2023, 12, 31, 5) + timedelta(hours=i) for i in range(16)]
SUMMER_ENDS = [
    (datetime(2024, 10, 26, 23, tzinfo=UTC) + timedelta(minutes=25 * i)).astimezone(
        ZoneInfo("Europe/Berlin")
    )
    for i in range(12)
]
SPELLINGS = [
    (DAYS, "%Y-%m-%d|%Y/%m/%d|%Y%m%d|%d/%m/%Y|%m/%d/%Y|%d.%m.%Y|%d-%b-%y|%d%b%Y|%a, %d %b %Y"),
    (DAYS, "%B %d, %Y|%m/%d/%y|%d/%m/%y"),
    (MONTHS, "%Y-%m|%Y%m|%m/%Y|%b %Y|%B %Y|%b-%y|%YM%m|%d/%m/%Y"),
    (MONTHS[2::3], "%Y-Q{quarter}|Q{quarter} %Y|%YQ{quarter}"),
    (DAYS[::7], "%G-W%V"),
    (HOURS, "%H:%M|%I:%M %p|%d/%m/%Y %H:%M:%S|%m/%d/%Y %I:%M:%S %p|%Y-%m-%dT%H:%M:%S.%fZ"),
    (SUMMER_ENDS, "%Y-%m-%d %H:%M:%S%z|%Y-%m-%dT%H:%M%z|%d.%m.%Y %H:%M %Z"),
]


def log_of(times, order, name="date", **options):
    """Two episodes whose rewards count their steps, with their rows in this order."""
    size = len(times)
    columns = {"state": range(size), "action": 0, "reward": range(size)}
    frame = pl.DataFrame(columns | (times if isinstance(times, dict) else {name: times}))[order]
    frame = pl.concat(frame.with_columns(episode=i) for i in range(2))
    return rq.load(frame, 0.9, ends="terminal", **options)


def in_order(log, size):
    return log.reward.tolist() == 2 * list(range(size))


@pytest.mark.parametrize(
    ("times", "spelling"), [(times, one) for times, all_ in SPELLINGS for one in all_.split("|")]
)
def test_spellings(times, spelling):
    text = [time.strftime(spelling).format(quarter=(time.month + 2) // 3) for time in times]
    shuffled = np.random.default_rng(0).permutation(len(text))
    assert in_order(log_of(text, slice(None, None, -1)), len(text))
    # Two digits of a year could be the day, and only an order in the file tells which.
    if not spelling.endswith("/%y"):
        assert in_order(log_of(text, shuffled, "step"), len(text))


@pytest.mark.parametrize(
    "times", [[day.date() for day in DAYS], HOURS, [hour.time() for hour in HOURS], SUMMER_ENDS]
)
def test_typed_times(times):
    assert in_order(log_of(times, np.random.default_rng(0).permutation(len(times))), len(times))


def test_an_ambiguous_spelling_is_refused_unless_the_order_settles_it():
    text = ["11/01/2024", "12/01/2024", "01/02/2024", "02/02/2024"]
    assert in_order(log_of(text, [0, 1, 2, 3]), 4) and in_order(log_of(text, [3, 2, 1, 0]), 4)
    with pytest.raises(ValueError, match=r"date column 'date'.*day or the month first"):
        log_of(text, [1, 3, 0, 2])


def test_unknown_dates_are_refused_until_the_order_is_vouched_for():
    text = ["28 févr. 2024", "29 févr. 2024", "1 mars 2024"]
    with pytest.raises(ValueError, match="date column 'date'"):
        log_of(text, [2, 1, 0])
    assert in_order(log_of(text, [0, 1, 2], columns={"step": None}), 3)


@pytest.mark.parametrize(
    ("name", "times"),
    [("month", [10, 11, 12, 1, 2]), ("time", ["22:00", "23:00", "00:00", "01:00", "02:00"])],
)
def test_times_that_start_again(name, times):
    for order in (slice(None), slice(None, None, -1)):
        assert in_order(log_of(times, order, name), 5)
    with pytest.raises(ValueError, match="starts again"):
        log_of(times, [3, 0, 2, 4, 1], name)


def test_local_time_may_go_back_when_summer_ends():
    text = [time.strftime("%Y-%m-%d %H:%M") for time in SUMMER_ENDS]
    assert in_order(log_of(text, slice(None), "step"), len(text))


def test_a_year_and_a_month_make_a_date():
    columns = {"month": [12, 1], "year": [2023, 2024]}
    assert in_order(log_of(columns, [1, 0]), 2)


def test_weekends_are_no_gaps_but_a_missing_month_is():
    weekdays = [day.date() for day in DAYS if day.weekday() < 5]
    assert in_order(log_of(weekdays, slice(None)), len(weekdays))
    log = log_of([month.date() for month in MONTHS], np.delete(np.arange(len(MONTHS)), 4))
    assert set(log.reward) == set(range(len(MONTHS))) - {3, 4}


def test_another_date_that_runs_backwards_is_not_taken_on_trust():
    text = [day.strftime("%d %b %Y") for day in DAYS]
    with pytest.raises(ValueError, match="--column step=due_date"):
        log_of(text, slice(None, None, -1), "due_date")


def test_a_duration_orders_nothing():
    seconds = np.random.default_rng(0).exponential(size=40)
    assert in_order(log_of(seconds, slice(None), "time"), 40)
