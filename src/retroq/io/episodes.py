"""Which rows form an episode: those with one id, or those that follow on from each other."""

import numpy as np
import polars as pl

from retroq.arrays import Bools, Ints, sort_stably
from retroq.io.columns import UNIT_ID
from retroq.io.labels import encode
from retroq.io.ordering import (
    KEEP_ORDER,
    calendar,
    order_by_time,
    read_times,
    refuse_disorder,
    sort_by_time,
)
from retroq.io.rows import Rows
from retroq.io.table import factor
from retroq.io.times import Times
from retroq.reports.commands import shell_join

_EVIDENCE = 20
"""So many cases show a pattern that chance would not."""


def group(rows: Rows) -> list[Times]:
    """Put each episode's rows together and in order. Returns the columns that count its steps."""
    table = rows.table
    if "episode" not in table:
        rows.last[-1] = True
        if not any(role in table for role in ("next_state", "terminated", "truncated", "done")):
            raise ValueError(
                f"{table.name} has no next_state column. Name it with --column next_state=NAME, or "
                "name the episode column with --episode NAME to take next states from the next row"
            )
        return _split_by_step(rows)
    _group_by_id(rows)
    times = sort_by_time(rows)
    if not times and "next_state" in table:
        _reverse_if_newest_first(rows)
    return times


def _group_by_id(rows: Rows) -> None:
    table = rows.table
    coded = encode(table, "episode")
    table.refuse(coded.codes[0] < 0, table.cells["episode"][0], "the episode is missing")
    order, last = _by_id(coded.codes[0], len(coded))
    if order is not None:
        rows.take(order)
    rows.last = last


def group_decisions(rows: Rows) -> list[Times]:
    """At γ = 0 no row depends on the next. Each is an episode, unless its unit is named."""
    table, times = rows.table, calendar(rows)
    if "episode" in table:
        _group_by_id(rows)
        if times:
            rows.sort(order_by_time(rows, times[0])[0])
    else:
        rows.last[:] = True
        table.notes.append("With gamma 0 and no next state, each row is one decision.")
        for column in table.cells.get("unit", []):
            if UNIT_ID.match(column.name) and 1 < column.n_unique() < len(column):
                table.notes.append(
                    f"Rows count as independent. If those with one {column.name!r} are not, say "
                    f"--episode {shell_join([column.name])}."
                )
    rows.terminated, rows.truncated = np.zeros((2, len(rows)), bool)
    rows.next_state = np.where(rows.last, np.int32(-1), np.roll(rows.state, -1))
    return times


def _by_id(ids: Ints, n_ids: int) -> tuple[Ints | None, Bools]:
    """The order that groups the ids as they first appear (None if they are), and each one's end."""
    order = None
    if np.count_nonzero(ids[1:] != ids[:-1]) >= n_ids:
        first = np.full(n_ids, len(ids), np.int32)
        np.minimum.at(first, ids, np.arange(len(ids), dtype=np.int32))
        order, ids = sort_stably(first[ids].astype(np.int64))
    return order, np.append(ids[1:] != ids[:-1], True)


def _reverse_if_newest_first(rows: Rows) -> None:
    if np.count_nonzero(rows.jumps()) < _EVIDENCE:
        return
    if ((rows.state[:-1] == rows.next_state[1:]) | rows.last[:-1]).all():
        rows.sort(np.flatnonzero(rows.last)[rows.episode] - rows.position)
        rows.table.notes.append("Each episode's rows were reversed: its newest came first.")


def _split_by_step(rows: Rows) -> list[Times]:
    """With no episode column, an episode also ends where the step count starts again."""
    table, flagged = rows.table, rows.terminated | rows.truncated
    columns = table.cells.get("step") or table.cells.get("clock", [])
    ends, rows.last = rows.last, rows.last | flagged
    clocks = [times for column in columns if (times := read_times(rows, column, strict=False))]
    step = clocks[0] if clocks and "step" in table and clocks[0].rank.min() >= 0 else None
    if step is None:
        refuse_disorder(rows, clocks)
    rows.last = ends
    if step is None:
        return []
    changes = np.diff(step.rank)
    if len(step.values) == len(rows):  # One count runs through the whole log.
        if "next_state" not in table:
            return sort_by_time(rows)
        if (changes < 0).any() and rows.jumps().any():
            sort_by_time(rows)
        return []
    inside = changes[~flagged[:-1]]
    if np.count_nonzero(inside == 1) >= max(len(inside) / 2, 0.75 * np.count_nonzero(inside > 0)):
        rows.last[:-1] |= changes <= 0
        return [step]
    if "next_state" not in table:
        raise ValueError(
            f"{table.name}: {step.name!r} does not count up from row to row, but the next row "
            f"gives the next state. Name the episode column with --episode NAME. {KEEP_ORDER}"
        )
    return []


def mark_ends(rows: Rows, times: list[Times]) -> None:
    """End episodes at flagged rows too, and give each row its next state where that is known."""
    table, flagged = rows.table, rows.terminated | rows.truncated
    # A flagged row may still be followed by a row that gives its episode's final state.
    goes_on = flagged & ~rows.last & (rows.action >= 0) & np.roll(rows.action < 0, -1)
    flagged = (flagged & ~goes_on) | np.roll(goes_on, 1)
    if "episode" in table:
        _refuse_misplaced_flags(rows, flagged)
    rows.last |= flagged
    if "next_state" not in table:
        if times:
            rows.gap = times[0].gaps(rows.origin, rows.last) & ~goes_on
        rows.next_state = np.where(rows.last | rows.gap, np.int32(-1), np.roll(rows.state, -1))
        return
    jumps = rows.jumps() & ~goes_on
    if "episode" not in table:
        rows.last |= jumps
    elif jumps.any():
        if times:
            rows.gap = times[0].gaps(rows.origin, rows.last)
        table.notes.append(
            f"In {rows.describe(jumps)}, the next state is not the state of the episode's next "
            "row. Rows may be missing or out of order."
        )


def _refuse_misplaced_flags(rows: Rows, flagged: Bools) -> None:
    """An id may serve several episodes, but these patterns are not that."""
    inside = flagged & ~rows.last
    if np.count_nonzero(inside) < _EVIDENCE or flagged.all():
        return
    first, name = rows.first, rows.table.name
    if flagged[np.roll(inside, 1)].all():
        raise ValueError(
            f"{name}: the flag that ends an episode stays on after {rows.describe(inside)}. Set it "
            "only in the row where the episode ends, and remove any copies and later rows"
        )
    once = np.diff(rows.episode[flagged]).all() and (
        "next_state" not in rows.table or first[flagged].all()
    )
    if once and np.count_nonzero(inside) > np.count_nonzero(flagged & rows.last & ~first) / 2:
        raise ValueError(
            f"{name}: episodes go on after their end in {rows.describe(inside)}, so the rows seem "
            "to be out of order. Sort them oldest first, or name their time with --column step=NAME"
        )


def form_episodes(rows: Rows, times: list[Times]) -> bool:
    """Whether the first rows show where the task starts. Loose transitions do not."""
    named, inside = "episode" in rows.table, np.count_nonzero(~rows.last)
    if not inside:
        return bool(rows.terminated.all()) or len(rows) == 1
    if times and np.ptp(times[0].rank[rows.origin[rows.first]]) == 0:
        return True
    if np.count_nonzero(rows.gap) > 0.01 * inside:
        return False  # Where rows are missing, an episode that begins late may lack its first.
    if "next_state" not in rows.table or (named and times):
        return True
    if named:
        return bool(np.count_nonzero(rows.jumps()) <= 0.05 * inside)
    going_on = ~(rows.terminated | rows.truncated)
    going_on[-1] = False
    breaks = rows.last & going_on
    if not breaks.any():
        return True
    if np.gcd.reduce(rows.position[breaks] + 1) > 1:
        return True
    if np.count_nonzero(np.diff(rows.state)) <= rows.state.max() < len(rows) / _EVIDENCE:
        return False  # Sorted by state.
    # Compare with how often rows that have nothing to do with each other would fail to chain.
    sample = np.flatnonzero(going_on)[:: len(rows) // 100_000 + 1]
    others = np.random.default_rng(0).permutation(sample)
    by_chance = np.mean(rows.next_state[sample] != rows.state[others + 1])
    return bool(np.count_nonzero(breaks) <= 0.25 * by_chance * np.count_nonzero(going_on))


def refuse_unnamed_episodes(rows: Rows, ends_unknown: bool = False) -> None:
    """For a log with no episode column, in which another column tells other episodes apart.

    With `ends_unknown`, it also matters whether those episodes differ in length.
    """
    for column in rows.table.cells.get("unit", []):
        if _changes_the_answer(rows, column, ends_unknown):
            flag = shell_join([column.name])
            raise ValueError(
                f"{rows.table.name}: the column {column.name!r} seems to tell episodes apart, and "
                f"without it they start, go on or end elsewhere. Say --episode {flag}, or "
                "--column episode= if the log has no episode column"
            )


def _changes_the_answer(rows: Rows, column: pl.Series, ends_unknown: bool) -> bool:
    codes, values = factor(column)
    if codes.min() < 0 or not 1 < len(values) < len(codes):
        return False
    order, last = _by_id(rows.gather(codes), len(values))
    order = np.arange(len(rows)) if order is None else order
    ended = (rows.terminated | rows.truncated)[order]
    going_on = ~last & ~ended
    if not going_on.any():
        return False
    ends = np.bincount(codes[rows.origin[order][ended]], minlength=1)
    like_an_id = bool(UNIT_ID.match(column.name))
    ends_once = ends.max() == 1 and ends.sum() >= _EVIDENCE and len(values) < 0.8 * len(codes)
    if "next_state" not in rows.table:
        crosses = (np.diff(rows.gather(codes)) != 0) & ~rows.last[:-1]
        ends_last = last[ended].all() and (ended.any() or like_an_id)
        return bool(crosses.any() and (ends_once or ends_last))
    state, following = rows.state[order], rows.next_state[order]
    forward = (following == np.roll(state, -1))[going_on].mean()
    backward = (state == np.roll(following, -1))[~last].mean()
    if max(forward, backward) < 0.98 and not (ends_once and "step" in rows.table):
        return False
    if ends_unknown and like_an_id and np.ptp(np.diff(np.flatnonzero(last), prepend=-1)[:-1]):
        return True
    starts = ~np.roll(going_on, 1) if forward >= backward else last
    size = int(state.max()) + 1
    named, found = (np.bincount(s, minlength=size) for s in (state[starts], rows.state[rows.first]))
    return bool(np.abs(named / named.sum() - found / found.sum()).sum() > 0.02)
