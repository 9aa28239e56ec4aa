"""From a table to a `LogData`: parse the cells, form episodes, and settle how each one ends."""

import numpy as np

from retroq.checks import choice
from retroq.io import censoring, data_checks, episodes, numerals
from retroq.io.columns import listing
from retroq.io.labels import Coded, encode
from retroq.io.rows import Rows
from retroq.io.table import RawTable
from retroq.problems.log import LogData


def build_log(table: RawTable, gamma: float, ends: str | None, name: str = "log") -> LogData:
    ends = _checked(ends)
    _set_aside_unused(table)
    rows, states, actions = _parse(table)
    times = episodes.group(rows)
    data_checks.check_copies(rows, timed=bool(times))
    episodes.mark_ends(rows, times)
    episodes.refuse_unnamed_episodes(rows)
    if "next_state" not in table:
        names = listing([column.name for column in table.cells["state"]])
        table.notes.append(f"There is no next_state column, so the next row's {names} gives it.")
        if "episode" not in table and not times:
            table.notes.append("With no episode column, only a flag ends an episode.")
    _fold_final_states(rows)
    if "terminated" not in table and "done" not in table:
        censoring.decide_ends(rows, states, times, ends)
    elif ends is not None:
        table.notes.append("--ends is not used: the log has a column that marks terminations.")
    has_episodes = episodes.form_episodes(rows, times)
    censoring.drop_censored(rows, times)
    states = states.compacted([rows.state, rows.next_state])
    actions = actions.compacted([rows.action])
    return LogData(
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
        notes=tuple(table.notes),
        has_episodes=has_episodes,
    )


def _checked(ends: str | None) -> str | None:
    if isinstance(ends, str):
        ends = {"cutoff": "cut-off", "cut_off": "cut-off"}.get(ends.lower(), ends.lower())
    return None if ends is None else choice("value of ends", ends, censoring.ENDS)


def _set_aside_unused(table: RawTable) -> None:
    """An empty column of flags says nothing, and must not pass for "no episode terminates"."""
    for role in ("terminated", "truncated", "done"):
        if role in table and (column := table.cells[role][0]).null_count() == len(table):
            table.notes.append(f"The column {column.name!r} is empty, and is not used.")
            del table.cells[role]
    for column in table.cells.pop("probability", []):
        table.notes.append(f"This is read as a log, so the column {column.name!r} is not used.")


def _parse(table: RawTable) -> tuple[Rows, Coded, Coded]:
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
    data_checks.check_actions(table, len(states), actions)
    rows = Rows(
        table,
        origin=np.arange(len(table), dtype=np.int32),
        state=states.codes[0],
        action=actions.codes[0],
        reward=reward,
        next_state=states.codes[-1],
        terminated=terminated,
        truncated=truncated,
        last=np.zeros(len(table), bool),
        gap=np.zeros(len(table), bool),
    )
    return rows, states, actions


def _fold_final_states(rows: Rows) -> None:
    """A last row with no action and no reward only gives the state where its episode stopped."""
    if not (idle := rows.action < 0).any():
        return
    follows = np.concatenate(([False], ~rows.last[:-1] & ~idle[:-1]))
    final = idle & rows.last & follows & (rows.next_state < 0) & ~(np.abs(rows.reward) > 0)
    rows.refuse(idle & ~final, "action", "the action is missing")
    before = np.roll(final, -1) & ~rows.gap
    rows.next_state = np.where(
        before & (rows.next_state < 0), np.roll(rows.state, -1), rows.next_state
    )
    rows.terminated |= before & np.roll(rows.terminated, -1)
    rows.truncated |= before & np.roll(rows.truncated, -1)
    rows.table.notes.append(
        f"With no action, {rows.describe(final)}, only gave the state where an episode stopped."
    )
    rows.drop(final)
