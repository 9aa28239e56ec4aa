"""Which episodes terminated, and which rows count where the recording stopped first.

A row that terminates its episode is complete, but one that does not needs a next state. Leaving out
only the rows that lack one would select by outcome, and make termination look likelier than it is.
So a row's chance of being left out must not depend on how it turned out.
"""

import re

import numpy as np

from retroq.arrays import Bools, Floats, Ints
from retroq.io.columns import listing
from retroq.io.episodes import form_episodes, refuse_unnamed_episodes
from retroq.io.labels import Coded
from retroq.io.ordering import KEEP_ORDER
from retroq.io.rows import Rows
from retroq.io.table import distinct
from retroq.io.times import Times
from retroq.problems.labels import amount

ENDS = ("terminal", "cut-off", "early")
_SAY_WHICH = (
    "Say --ends terminal if the task ended there, --ends cut-off if only the recording did, or "
    "--ends early if the episodes that stop before the log's last step ended and the rest were "
    "cut off"
)
_ENTRY = re.compile(r"(?i)sign|start|join|cohort|entry|enrol|regist|creat|first|open|acqui|admi")
_PRIOR_ROWS = 5
"""The weight of the pooled rate of censoring in that of one state and action."""


def decide_ends(rows: Rows, states: Coded, times: list[Times], ends: str | None) -> None:
    """With no column to say so, only the user knows whether a stop ended the task."""
    if ends == "cut-off":
        return
    table, named = rows.table, "episode" in rows.table or bool(times)
    acts = np.zeros(len(states) + 1, bool)
    acts[rows.state] = True
    dead_end = ~acts[rows.next_state] & ~rows.truncated & ~rows.gap
    if "episode" in table and len(states.parts) > 1 and 2 * len(states) > len(rows):
        dead_end &= rows.last  # Where few states occur twice, one with no row shows nothing.
    if ends == "early":
        if not named:
            raise ValueError(f"{table.name}: --ends early needs episodes. Say --episode NAME")
        _end_early(rows, dead_end, times)
        return
    if ends is None and dead_end.any():
        raise ValueError(
            f"{table.name} has no terminated column, and "
            f"{_dead_ends(rows, states, dead_end)}. {_SAY_WHICH}"
        )
    if not dead_end.any() and not (ends and "episode" in table):
        refuse_unnamed_episodes(rows, ends_unknown=True)
        if _stop_unevenly(rows, times, named):
            raise ValueError(
                f"{table.name} has no terminated column, and its episodes stop at different times. "
                f"{_SAY_WHICH}{'' if 'episode' in table else '. Ending them needs --episode NAME'}"
            )
    if ends is None:
        return
    rows.terminated |= dead_end & ((rows.next_state >= 0) | rows.last)
    rows.last |= rows.terminated
    others = rows.last & ~rows.terminated & ~rows.truncated
    if "episode" not in table:
        if count := np.count_nonzero(others):
            table.notes.append(
                f"{amount(count, 'episode')} stopped in a state that has rows of its own, and so "
                "counted as cut off. With --episode, every episode ends."
            )
        return
    rows.terminated |= others
    at_end = np.count_nonzero(rows.terminated & np.logical_or.reduce(_last_steps(rows, times)))
    if max(10, 0.05 * np.count_nonzero(rows.last)) < at_end < np.count_nonzero(rows.terminated):
        table.notes.append(
            f"{amount(at_end, 'episode')} reach the log's last step, and count as terminated. If "
            "only the recording stopped there, say --ends early."
        )


def _dead_ends(rows: Rows, states: Coded, dead_end: Bools) -> str:
    found = np.unique(rows.next_state[dead_end])
    if found[0] < 0:
        return f"nothing says what followed {rows.describe(dead_end & (rows.next_state < 0))}"
    few = states.take(found[:4])
    verb, labels = "has" if len(found) == 1 else "have", list(few.labels("state"))
    return f"{amount(len(found), 'next state')} {verb} no logged action ({listing(labels)})"


def _last_steps(rows: Rows, times: list[Times]) -> list[Bools]:
    """The rows at the log's last step, by each column of times and by counting rows."""
    counts = [rows.gather(t.rank) for t in times if t.common_origin] + [rows.position]
    return [count == count.max() for count in counts]


def _stop_unevenly(rows: Rows, times: list[Times], named: bool) -> bool:
    """Whether no one date or time limit explains the stops. The file's own end needs neither."""
    stops = rows.last & ~rows.truncated
    stops[-1] = False
    if not stops.any():
        return False
    if not named:
        # An episode that stops in the next one's first state is joined to it.
        many = np.count_nonzero(stops) >= 10 and form_episodes(rows, [])
        return bool(many and np.gcd.reduce(rows.position[stops] + 1) == 1)
    if not times and np.ptp(np.diff(np.flatnonzero(rows.last[:-1]), prepend=-1)) == 0:
        # All but the last are equally long, which a limit explains unless the last is longer.
        return bool(np.argmax(rows.last) + 1 < len(rows) - np.flatnonzero(rows.last)[-2] - 1)
    explained = np.zeros(len(rows), bool)
    for at_end in _last_steps(rows, times):
        if not (stops & ~(explained := explained | at_end)).any():
            return False
    return bool((stops & ~explained & ~_final_period(rows, times)).any())


def _final_period(rows: Rows, times: list[Times]) -> Bools:
    """The rows so late that the episode's next row would have come after the log's end."""
    if not times:
        return _last_steps(rows, [])[0]
    final = np.zeros(len(rows), bool)
    for column in times:
        rank, going_on = rows.gather(column.rank), ~rows.last
        adjacent = np.count_nonzero(np.diff(rank)[going_on[:-1]] == 1)
        if adjacent >= 0.6 * np.count_nonzero(going_on):  # Episodes share their times.
            final |= rank == rank.max()
            continue
        intervals = column.intervals(rows.origin, rows.last | column.gaps(rows.origin, rows.last))
        final |= column.values[rank] > column.values[rank.max()] - np.nanmax(intervals, initial=0)
    # Where many episodes of the greatest length stop sooner, there is a time limit as well.
    longest = _last_steps(rows, [])[0]
    return final | longest if np.count_nonzero(longest & ~final) >= 20 else final


def _refuse_unknown_dates(rows: Rows, times: list[Times]) -> None:
    """The log's last step has to be the same moment for every episode."""
    name, first = rows.table.name, rows.origin[rows.first]
    if times and not times[0].common_origin:
        raise ValueError(
            f"{name}: --ends early needs the log's last date, but {times[0].name!r} starts again "
            "each day or year. Give whole dates"
        )
    if any(column.dated or np.ptp(column.rank[first]) for column in times):
        return
    for column in rows.table.cells.get("clock", []):
        if _ENTRY.search(column.name) and column.gather(first).n_unique() > 1:
            raise ValueError(
                f"{name}: {column.name!r} shows that episodes began at different times, so a short "
                "one may have been cut off. --ends early needs a column with each row's date"
            )


def _end_early(rows: Rows, dead_end: Bools, times: list[Times]) -> None:
    table = rows.table
    _refuse_unknown_dates(rows, times)
    final, stops = _final_period(rows, times), rows.last & ~rows.truncated
    early = stops & ~final
    # Where all that stop early do so with no next state, or in a state that has no action, the
    # next state shows the outcome in the last step too.
    shown = early.any() and dead_end[early].all() and (rows.next_state[final & stops] >= 0).any()
    gaps = times[0].gaps(rows.origin, rows.last) if times else rows.gap
    if np.count_nonzero(gaps) > 0.01 * len(rows) and not shown:
        raise ValueError(
            f"{table.name}: steps of {times[0].name!r} are missing after {rows.describe(gaps)}, so "
            "an episode that stops early may only lack its last rows. Add a terminated column"
        )
    rows.terminated |= early
    ended = np.isin(rows.next_state, rows.next_state[early & dead_end])
    if shown and 2 * len(np.unique(rows.next_state[early])) <= np.count_nonzero(early) + 1:
        rows.terminated |= stops & ended
    else:
        _leave_out(rows, final, "it is not known which episodes ended in the log's last step")
    by = " and ".join(repr(column.name) for column in times)
    table.notes.append(
        f"{amount(np.count_nonzero(early), 'episode')} stopped before the log's last step, and so "
        + (f"ended, judged by {by}." if by else "ended. All are taken to have begun together.")
    )


def drop_censored(rows: Rows, times: list[Times]) -> None:
    """Leave out the rows with no next state, and terminated rows in equal measure."""
    if not (empty := rows.next_state < 0).any():
        return
    table = rows.table
    rows.next_state = np.where(empty & rows.terminated, rows.state, rows.next_state)
    if not (censored := empty & ~rows.terminated).any():
        return
    if "next_state" in table:
        marked = ("terminated" in table or "done" in table) and "episode" not in table
        allowed = rows.truncated if marked else rows.last | rows.gap
        problem = "the next state is missing, and the episode does not end here"
        rows.refuse(censored & ~allowed, "next_state", problem)
    unwanted = np.zeros(len(rows), bool)
    if rows.gap.any():
        _refuse_long_actions(rows, times[0])
        # Without its first row, an episode would seem to start where it did not.
        unwanted = (censored & rows.gap)[rows.first][rows.episode] & ~rows.first
    if not rows.terminated.any():
        _leave_out(rows, censored | unwanted, "the next state was not recorded")
        return
    for at_end in _last_steps(rows, times):
        if censored[at_end].any() and (censored | rows.terminated)[at_end].all():
            unwanted |= at_end
    reason = "no next state was recorded. So that outcomes do not decide which rows count, "
    if (censored & ~unwanted).any():
        unwanted |= censored | _matching_terminations(rows, censored, ~unwanted)
        reason += "terminated rows are left out at the same rate as others"
    else:
        reason += "the last step is left out of terminated episodes too"
    _leave_out(rows, unwanted, reason)


def _refuse_long_actions(rows: Rows, times: Times) -> None:
    """An action that is always followed by a gap takes longer, and no row is missing."""
    going_on = np.bincount(rows.action[~rows.last])
    gaps = np.bincount(rows.action[rows.gap], minlength=len(going_on))[: len(going_on)]
    if ((gaps >= 20) & (gaps > 0.9 * going_on)).any():
        raise ValueError(
            f"{rows.table.name}: {times.name!r} skips steps whenever a certain action is taken, so "
            f"its next states are not known. Add a next_state column. {KEEP_ORDER}"
        )


def _matching_terminations(rows: Rows, censored: Bools, counted: Bools) -> Bools:
    """The terminated rows that would have been censored, had their episodes gone on.

    The log does not say which those are, but rows that did go on show the rate for each state and
    action. A rare pair borrows the rate of all rows as far into their episodes.
    """
    ended, going_on = np.flatnonzero(rows.terminated & counted), ~rows.terminated & counted
    lost, position = censored & counted, rows.position

    def rate(groups: Ints, prior: Floats | float) -> Floats:
        size = int(groups.max()) + 1
        some, every = (np.bincount(groups[x], minlength=size) for x in (lost, going_on))
        return (some[groups[ended]] + _PRIOR_ROWS * prior) / (every[groups[ended]] + _PRIOR_ROWS)

    # First rows are kept apart, since they also give the start distribution.
    pairs = rows.state.astype(np.int64) * (rows.action.max() + 1) + rows.action
    groups = distinct(pairs * 2 + (position == 0))[1]
    rates = rate(groups, rate(position, np.count_nonzero(lost) / np.count_nonzero(going_on)))
    # Systematic sampling meets each rate closely, and does not depend on the file's order.
    order = np.lexsort((position[ended], rows.reward[ended], groups[ended]))
    chosen = np.zeros(len(rows), bool)
    chosen[ended[order]] = np.diff(np.floor(np.cumsum(rates[order]) + 0.5), prepend=0) > 0
    return chosen


def _leave_out(rows: Rows, unwanted: Bools, reason: str) -> None:
    if unwanted.all():
        raise ValueError(
            f"{rows.table.name}: no row has a next state that can be used, since {reason}. Add a "
            "next_state column, or more steps"
        )
    rows.table.notes.append(
        f"Left out the action and reward of {rows.describe(unwanted)}: {reason}."
    )
    rows.drop(unwanted)
