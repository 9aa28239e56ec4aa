"""Sorting the rows of each episode by time, so that each step has one row."""

from dataclasses import replace

import numpy as np
import polars as pl

from retroq.arrays import Bools, Ints, sort_stably
from retroq.io.columns import TIME_NAMES, TIME_NAMES_EXACT, key, listing
from retroq.io.rows import Rows
from retroq.io.table import seldom_repeats
from retroq.io.times import DAY, Times, readings
from retroq.reports.commands import shell_join

KEEP_ORDER = "If the rows are in order as they are, say --column step="


def sort_by_time(rows: Rows) -> list[Times]:
    """The columns that now rise within every episode. The first is the one that counts steps."""
    table = rows.table
    if "step" in table:
        step = read_times(rows, table.cells["step"][0])
        if step is None or not _sort_by_step(rows, step):
            table.notes.append(
                f"{table.cells['step'][0].name!r} does not put each episode in order, so the rows "
                "keep theirs."
            )
            return []
        clocks = _clocks(rows, strict=False)
        return [step, *(times for times in clocks if _is_time(times) and _rises(rows, times))]
    if "clock" not in table or _needs_no_clock(rows):
        return []
    clocks = _clocks(rows, strict=True)
    candidates = [times for times in _combined(clocks) if _is_time(times)]
    if rising := [times for times in candidates if _rises(rows, times)]:
        return rising
    for times in candidates:
        if _sort_by_clock(rows, times):
            table.notes.append(f"{times.name!r} is taken as the step.")
            return [times]
    refuse_disorder(rows, clocks)
    return []


def calendar(rows: Rows) -> list[Times]:
    """The column that dates every row in only one way, if any, where the order needs none."""
    table = rows.table
    clocks = (column for column in table.cells.get("clock", []) if not seldom_repeats(column))
    columns = table.cells.get("step") or clocks
    found = [ways[0] for ways in map(readings, columns) if len(ways) == 1]
    found = found if "step" in table else list(filter(_is_time, _combined(found)))
    return [times for times in found if times.rank.min() >= 0][:1]


def _needs_no_clock(rows: Rows) -> bool:
    """Whether next states and flags already prove the order, so that no date need be parsed."""
    table = rows.table
    if "next_state" not in table or not ("terminated" in table or "done" in table):
        return False
    moves = np.count_nonzero((rows.state != rows.next_state) & ~rows.last)
    faults = rows.jumps() | np.where(rows.terminated, ~rows.last, rows.next_state < 0)
    return bool(4 * moves > len(rows) and not faults.any())


def refuse_disorder(rows: Rows, clocks: list[Times]) -> None:
    """Where the next row gives the next state, time must not run backwards or at random."""
    if "next_state" in rows.table:
        return
    counted = [(times, *_rises_and_falls(rows, times)) for times in clocks]
    if any(times.dated and rises and not falls for times, rises, falls in counted):
        return
    for times, rises, falls in counted:
        if falls > 9 * rises or (times.dated and falls > rises / 9):
            how = "runs backwards" if falls > 9 * rises else "is out of order"
            flag = shell_join([f"step={times.name}"])
            raise ValueError(
                f"{rows.table.name}: {times.name!r} {how} within episodes, but the next row gives "
                f"the next state. Sort the rows with --column {flag}, "
                f"which needs --episode and a time of its own for each row. {KEEP_ORDER}"
            )


def read_times(rows: Rows, column: pl.Series, strict: bool = True) -> Times | None:
    """The column as times. If its order is unknown and `strict`, a refusal where that matters."""
    found = readings(column)
    if len(found) > 1:
        forward = [times for times in found if not _rises_and_falls(rows, times)[1]]
        backward = [times for times in found if not _rises_and_falls(rows, times)[0]]
        if agreed := forward or backward or found * all(_agree(t, found[0]) for t in found):
            return min(agreed, key=_unevenness)
        problem = "can be read with the day or the month first, and the order differs"
    elif found and (times := _unwrapped(rows, found[0], _is_numeric(column))):
        return times
    elif found:
        problem = "starts again each day or year, and the rows are in no order that shows when"
    else:
        cells = column.head(1000).cast(pl.String)
        varies = cells.n_unique() > 1 and cells.str.contains(r"\d.*\d").all()
        strict &= varies and "next_state" not in rows.table
        problem = f"holds {listing(cells.drop_nulls()[:2].to_list())}, which are no known dates"
    if strict:
        raise ValueError(
            f"{rows.table.name}: the date column {column.name!r} {problem}. Write its dates as in "
            f"2024-12-31 or 2024-12-31T23:59:00+01:00. {KEEP_ORDER}"
        )
    return None


def _is_numeric(column: pl.Series) -> bool:
    return bool(column.head(1).cast(pl.String).str.contains(r"^[\d.\s]+$").all())


def _agree(times: Times, other: Times) -> bool:
    return np.array_equal(times.rank, other.rank)


def _unevenness(times: Times) -> float:
    intervals = np.diff(times.values)
    return float(intervals.max() / intervals.min()) if len(intervals) else 1.0


def _plain_name(name: str) -> bool:
    return all(key(part) in TIME_NAMES + TIME_NAMES_EXACT for part in name.split(" and "))


def _is_time(times: Times) -> bool:
    """Whether the column may date its row. One such as wait_time holds durations."""
    return times.dated or _plain_name(times.name) or key(times.name).endswith(TIME_NAMES[:5])


def _clocks(rows: Rows, strict: bool) -> list[Times]:
    columns = rows.table.cells.get("clock", [])
    found = []
    # Beside a year or a date, months and times of day need no order of their own.
    anchored = any(key(column.name) in ("year", "date") for column in columns)
    for column in columns:
        if anchored and key(column.name) in ("quarter", "month", "week", "hour", "time"):
            found += readings(column)[:1]
        elif times := read_times(rows, column, strict and column is columns[0]):
            found.append(times)
    return found


def _combined(clocks: list[Times]) -> list[Times]:
    """Dates first, then columns such as year and month together, then the others."""
    parts = [times for times in clocks if key(times.name) in TIME_NAMES and times.rank.min() >= 0]
    parts.sort(key=lambda times: TIME_NAMES.index(key(times.name)))
    joint = []
    if len(parts) > 1 and (key(parts[0].name) == "year" or parts[0].dated):
        keys = np.zeros(len(parts[0].rank), np.int64)
        for times in parts[:3]:
            keys = keys * len(times.values) + times.rank
        rank = np.unique(keys, return_inverse=True)[1].astype(np.int32)
        name = " and ".join(times.name for times in parts[:3])
        joint = [Times(name, rank, np.arange(rank.max() + 1.0))]
    others = [times for times in clocks if not times.dated and not (joint and times.cycle)]
    return [times for times in clocks if times.dated] + joint + others


def _changes(rows: Rows, times: Times) -> Ints:
    """How many distinct times lie from each row to the next. It is 1 where an episode ends."""
    changes = np.diff(rows.gather(times.rank))
    changes[rows.last[:-1]] = 1
    return changes


def _rises(rows: Rows, times: Times) -> bool:
    return bool(times.rank.min() >= 0 and _changes(rows, times).min(initial=1) > 0)


def _rises_and_falls(rows: Rows, times: Times) -> tuple[int, int]:
    intervals = times.intervals(rows.origin, rows.last)
    return int(np.count_nonzero(intervals > 0)), int(np.count_nonzero(intervals < 0))


def _unwrapped(rows: Rows, times: Times, numeric: bool) -> Times | None:
    """Months with no year, or times with no day, counted on past the turn of their cycle."""
    if not (cycle := times.cycle) or not all(_rises_and_falls(rows, times)):
        return times
    intervals = np.nan_to_num(times.intervals(rows.origin, rows.last))
    shortest = (intervals + cycle / 2) % cycle - cycle / 2
    ahead, back = np.count_nonzero(shortest > 0), np.count_nonzero(shortest < 0)
    if min(ahead, back) > 0.02 * (ahead + back) or times.rank.min() < 0:
        spacing = np.diff(times.values)
        around = times.values[0] + cycle - times.values[-1]
        counts_from_one = cycle < DAY and numeric and spacing.max() == 1
        return times if around > spacing.max() or counts_from_one else None
    turns = np.cumsum(np.round((shortest - intervals) / cycle))
    turns = np.concatenate(([0], turns[:-1]))
    turns -= turns[rows.first][rows.episode]
    at = np.zeros(len(times.rank))
    at[rows.origin] = times.values[rows.gather(times.rank)] + turns * cycle
    values, rank = np.unique(at, return_inverse=True)
    aligned = np.ptp(at[rows.origin[rows.first]]) == 0
    return replace(times, rank=rank.astype(np.int32), values=values, common_origin=bool(aligned))


def order_by_time(rows: Rows, times: Times) -> tuple[Ints, Bools]:
    """The rows by episode and time, and whether each then has the time of the one before."""
    keys = rows.episode.astype(np.int64) * len(times.values) + rows.gather(times.rank)
    order, ordered = sort_stably(keys)
    return order, np.concatenate(([False], ordered[1:] == ordered[:-1]))


def _conflicts(rows: Rows, order: Ints, tied: Bools) -> Bools:
    conflicts, ties = np.zeros(len(rows), bool), np.flatnonzero(tied)
    conflicts[order[ties]] = ~rows.same(order[ties], order[ties - 1])
    return conflicts


def _apply(rows: Rows, times: Times, order: Ints, tied: Bools) -> None:
    if (np.diff(order[~tied]) < 0).any():
        rows.table.notes.append(f"Each episode's rows were sorted by {times.name!r}.")
    rows.sort(order)
    if tied.any():
        rows.table.notes.append(
            f"Left out {rows.describe(tied)}: each is a copy of another row with the same episode "
            f"and {times.name!r}."
        )
        rows.drop(tied)


def _only_clocks_go_back(rows: Rows, times: Times) -> bool:
    """Whether local time stands or falls only where summer time ends, early on a Sunday."""
    if not times.dated:
        return False
    intervals = times.intervals(rows.origin, rows.last)
    back = np.flatnonzero(intervals <= 0)
    after = times.values[times.rank[rows.origin[back]]]
    hour_of_week = (after - 3 * DAY) % (7 * DAY) / 3600
    month = after.astype("datetime64[s]").astype("datetime64[M]").astype(int) % 12 + 1
    autumn = np.isin(month, (3, 4, 10, 11)) & (hour_of_week >= 1) & (hour_of_week < 4)
    possible = autumn & (intervals[back] > -3600)
    return bool(possible.all() and len(np.unique(rows.episode[back])) == len(back))


def _sort_by_step(rows: Rows, step: Times) -> bool:
    if _rises(rows, step):
        return True
    if (empty := rows.gather(step.rank) < 0).any():
        if _rises_and_falls(rows, step)[1]:
            rows.refuse(
                empty, "step", f"the step is missing, so the row has no place. {KEEP_ORDER}"
            )
        return False
    if _only_clocks_go_back(rows, step):
        return False
    order, tied = order_by_time(rows, step)
    if (conflicts := _conflicts(rows, order, tied)).any():
        # An id may serve one episode after another, each counted from the same first step.
        back = np.flatnonzero(_changes(rows, step) <= 0)
        restarts = (rows.terminated | rows.truncated)[back] & (
            step.rank[rows.origin[back + 1]] == 0
        )
        if restarts.all():
            return True
        rows.refuse(
            conflicts,
            "step",
            "its episode has another, different row for the step {}. Keep one row a step. If "
            f"several columns tell episodes apart, say --column episode=A,B. {KEEP_ORDER}",
        )
    _apply(rows, step, order, tied)
    return True


def _sort_by_clock(rows: Rows, times: Times) -> bool:
    """Sort by a column that nobody named as the step, if it is clearly that."""
    rises, falls = _rises_and_falls(rows, times)
    if times.rank.min() < 0 or not rises + falls or _only_clocks_go_back(rows, times):
        return False
    if falls and "next_state" in rows.table:
        if (
            np.ptp(rows.state)
            and not rows.jumps().any()
            and not (rows.terminated > rows.last).any()
        ):
            return False
    elif falls and not _plain_name(times.name):
        return False
    order, tied = order_by_time(rows, times)
    regular = times.period(times.intervals(rows.origin[order], rows.last)) is not None
    if (conflicts := _conflicts(rows, order, tied)).any():
        # A date may hold several steps. If most hold one, at even intervals, the rest conflict.
        chained = "next_state" in rows.table and not rows.jumps().any()
        if regular and not chained and 3 * np.count_nonzero(tied) < np.count_nonzero(~rows.last):
            raise ValueError(
                f"{rows.table.name}: for {rows.describe(conflicts)}, the episode has another, "
                f"different row with the same {times.name!r}. Keep one row a step. {KEEP_ORDER}"
            )
        return False
    if not (regular or times.dated or times.cycle or not rises):
        return False
    _apply(rows, times, order, tied)
    return True
