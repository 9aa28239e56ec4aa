"""From a table to a `LogData`: the one place that decides where episodes end, and how."""

from dataclasses import dataclass, fields, replace

import numpy as np
import polars as pl

from retroq.arrays import Bools, Floats, Ints
from retroq.checks import choice
from retroq.io import numerals
from retroq.io.columns import listing
from retroq.io.data_checks import refuse_backwards, repeated_rows
from retroq.io.episodes import arrange
from retroq.io.labels import Coded, encode
from retroq.io.table import RawTable
from retroq.problems.labels import amount
from retroq.problems.log import LogData
from retroq.problems.outcomes import check_size

_SAY_WHICH = (
    "Say --ends terminal if the task ended there, or --ends cut-off if only the recording did"
)


@dataclass
class _Rows:
    """The log's columns while they take shape. An index of -1 is an empty cell."""

    origin: Ints
    """The row's place in the table."""
    state: Ints
    action: Ints
    reward: Floats
    next_state: Ints
    terminated: Bools
    truncated: Bools
    last: Bools

    def take(self, chosen: Ints | Bools) -> None:
        for field in fields(self):
            setattr(self, field.name, getattr(self, field.name)[chosen])

    def drop(self, ends: Bools) -> None:
        """Leave out rows that end an episode. The row before each takes over as the last."""
        self.last[:-1] |= ends[1:]
        self.take(~ends)


def _checked(ends: str | None) -> str | None:
    if isinstance(ends, str):
        ends = {"cutoff": "cut-off", "cut_off": "cut-off"}.get(ends.lower(), ends.lower())
    return None if ends is None else choice("value of ends", ends, ("terminal", "cut-off"))


def build_log(table: RawTable, gamma: float, ends: str | None, name: str = "log") -> LogData:
    ends = _checked(ends)
    _set_aside_unused(table)
    rows, states, actions = _parse(table)
    _mark_episodes(table, rows)
    if "next_state" not in table:
        refuse_backwards(table, rows.origin, rows.last)
        rows.next_state = np.where(rows.last, np.int32(-1), np.roll(rows.state, -1))
        names = listing([column.name for column in table.cells["state"]])
        table.notes.append(f"There is no next_state column, so the next row's {names} gives it.")
    _fold_final_states(table, rows)
    if "terminated" not in table and "done" not in table:
        _decide_ends(table, rows, states, ends)
    elif ends is not None:
        table.notes.append("--ends is not used: the log has a column that marks terminations.")
    _settle_open_rows(table, rows)
    states = states.compacted([rows.state, rows.next_state])
    actions = actions.compacted([rows.action])
    log = LogData(
        state=states.codes[0],
        action=actions.codes[0],
        reward=rows.reward,
        next_state=states.codes[1],
        terminated=rows.terminated,
        last=rows.last,
        states=states.labels("state"),
        actions=actions.labels("action"),
        gamma=gamma,
        observations=states.observations(),
        name=name,
    )
    return replace(log, notes=(*table.notes, *repeated_rows(log)))


def _set_aside_unused(table: RawTable) -> None:
    """An empty column of flags says nothing, and must not pass for "no episode terminates"."""
    for role in ("terminated", "truncated", "done"):
        if role in table and (column := table.cells[role][0]).null_count() == len(table):
            table.notes.append(f"The column {column.name!r} is empty, and is not used.")
            del table.cells[role]
    for column in table.cells.pop("probability", []):
        table.notes.append(f"This is read as a log, so the column {column.name!r} is not used.")


def _parse(table: RawTable) -> tuple[_Rows, Coded, Coded]:
    terminated, truncated, done = map(table.flags, ("terminated", "truncated", "done"))
    # Gym's old `done` is also set at a time limit, so a more exact column has the last word.
    if "terminated" in table:
        truncated |= done & ~terminated
    else:
        terminated = done & ~truncated
    actions = encode(table, "action")
    reward = numerals.numbers(table, "reward", optional=actions.codes[0] < 0)
    roles = [role for role in ("state", "next_state") if role in table]
    states = encode(table, *roles, unused=terminated)
    table.refuse(states.codes[0] < 0, table.cells["state"][0], "the state is missing")
    try:
        check_size(len(states), max(len(actions), 1))
    except ValueError as error:
        raise ValueError(f"{table.name}: {error}. Are the actions discrete?") from None
    state, following = states.codes[0], states.codes[-1]
    origin, last = np.arange(len(table), dtype=np.int32), terminated | truncated
    rows = _Rows(origin, state, actions.codes[0], reward, following, terminated, truncated, last)
    return rows, states, actions


def _mark_episodes(table: RawTable, rows: _Rows) -> None:
    boundaries = np.zeros(len(table), bool)
    if "episode" in table:
        order, boundaries = arrange(table)
        if order is not None:
            rows.take(order)
    elif not any(role in table for role in ("next_state", "terminated", "truncated", "done")):
        raise ValueError(
            f"{table.name} has no next_state column. Name it with --column next_state=NAME, or "
            "name the episode column with --episode NAME to take next states from the next row"
        )
    boundaries[-1] = True
    # A flagged row may still be followed by a row that gives its episode's final state.
    goes_on = rows.last & ~boundaries & (rows.action >= 0) & np.roll(rows.action < 0, -1)
    rows.last = (rows.last & ~goes_on) | np.roll(goes_on, 1) | boundaries
    if "next_state" not in table:
        return
    jumps = (rows.next_state != np.roll(rows.state, -1)) & ~rows.last & ~goes_on
    if "episode" not in table:
        rows.last |= jumps
    elif jumps.any():
        table.notes.append(
            f"In {amount(np.count_nonzero(jumps), 'row')}, first at {_place(table, rows, jumps)}, "
            "the next state is not the state of the episode's next row. Rows may be missing."
        )


def _fold_final_states(table: RawTable, rows: _Rows) -> None:
    """A last row with no action and no reward only gives the state where its episode stopped."""
    if not (idle := rows.action < 0).any():
        return
    follows = np.concatenate(([False], ~rows.last[:-1] & ~idle[:-1]))
    final = idle & rows.last & follows & (rows.next_state < 0) & ~(np.abs(rows.reward) > 0)
    _refuse(table, rows, idle & ~final, "action", "the action is missing")
    before = np.roll(final, -1)
    rows.next_state = np.where(
        before & (rows.next_state < 0), np.roll(rows.state, -1), rows.next_state
    )
    rows.terminated[before] |= rows.terminated[final]
    rows.truncated[before] |= rows.truncated[final]
    table.notes.append(
        f"{amount(np.count_nonzero(final), 'row')} without an action, first at "
        f"{_place(table, rows, final)}, only gave the state where an episode stopped."
    )
    rows.drop(final)


def _decide_ends(table: RawTable, rows: _Rows, states: Coded, ends: str | None) -> None:
    """With no column to say so, only the user knows whether a dead end ended the task."""
    acts = np.zeros(len(states) + 1, bool)
    acts[rows.state] = True
    unsure = ~acts[rows.next_state] & ~rows.truncated
    if ends is None and unsure.any():
        raise ValueError(
            f"{table.name} has no terminated column, and "
            f"{_dead_ends(table, rows, states, unsure)}. {_SAY_WHICH}"
        )
    if ends == "terminal":
        rows.terminated |= unsure & ((rows.next_state >= 0) | rows.last)
        rows.last |= rows.terminated
        if count := np.count_nonzero(rows.last & ~rows.terminated & ~rows.truncated):
            table.notes.append(
                f"{amount(count, 'episode')} stopped in a state that acts elsewhere in the log, "
                "and so counted as cut off. A terminated column can say otherwise."
            )


def _dead_ends(table: RawTable, rows: _Rows, states: Coded, unsure: Bools) -> str:
    found = np.unique(rows.next_state[unsure])
    if found[0] < 0:
        empty = unsure & (rows.next_state < 0)
        return (
            f"nothing says what followed {amount(np.count_nonzero(empty), 'row')} that end an "
            f"episode, first at {_place(table, rows, empty)}"
        )
    few = Coded([], [part.gather(pl.Series(found[:4])) for part in states.parts])
    verb = "acts" if len(found) == 1 else "act"
    return f"{amount(len(found), 'state')} never {verb} ({listing(list(few.labels('state')))})"


def _settle_open_rows(table: RawTable, rows: _Rows) -> None:
    """A terminated row needs no next state. One that was cut off is of no use without it."""
    if not (empty := rows.next_state < 0).any():
        return
    rows.next_state = np.where(empty & rows.terminated, rows.state, rows.next_state)
    if not (lost := empty & ~rows.terminated).any():
        return
    if "next_state" in table:
        marked = ("terminated" in table or "done" in table) and "episode" not in table
        allowed = rows.truncated if marked else rows.last
        problem = "the next state is missing, and the episode does not end here"
        _refuse(table, rows, lost & ~allowed, "next_state", problem)
    if lost.all():
        raise ValueError(f"{table.name}: no row has a next state, or terminates its episode")
    table.notes.append(
        f"Left out the action and reward of {amount(np.count_nonzero(lost), 'row')}, first at "
        f"{_place(table, rows, lost)}: the episode was cut off before the next state was seen."
    )
    rows.drop(lost)


def _place(table: RawTable, rows: _Rows, chosen: Bools) -> str:
    return table.place(int(rows.origin[chosen].min()))


def _refuse(table: RawTable, rows: _Rows, bad: Bools, role: str, problem: str) -> None:
    in_table = np.zeros(len(table), bool)
    in_table[rows.origin[bad]] = True
    table.refuse(in_table, table.cells[role][0], problem)
