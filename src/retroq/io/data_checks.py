"""Logs that can be read but would mislead: continuous actions, and copies of rows."""

import numpy as np
import polars as pl

from retroq.arrays import Ints
from retroq.io.labels import Coded
from retroq.io.rows import Rows
from retroq.io.table import RawTable
from retroq.problems.outcomes import check_size

_SAMPLE = 100_000
_HEAD = 20_000
"""How many rows are searched for patterns that would run through the whole log."""
_MANY = 30
"""So many cases show a pattern that chance would not."""
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_OUTCOME = ("state", "action", "next_state", "terminated")


def check_actions(table: RawTable, n_states: int, actions: Coded) -> None:
    """Refuse a measurement in the action's column, before any table has a cell for each value."""
    size, kinds = len(actions), [part.values.dtype for part in actions.parts]
    fractional, seldom_repeated = pl.Float64 in kinds, 3 * size > len(table)
    if (fractional and size > 100 and seldom_repeated) or (
        size > 1000
        and pl.String not in kinds
        and (seldom_repeated or (fractional and n_states * size > 10 * len(table)))
    ):
        raise ValueError(
            f"{table.name}: the action {table.cells['action'][0].name!r} has {size:,} distinct "
            f"values in {len(table):,} rows. Actions must be discrete: round them to a few levels"
        )
    if 2 * n_states > len(table) and size <= 1000 and len(table.cells["state"]) > 1:
        return  # Few states occur twice, so they are learned from by their columns, with no table.
    try:
        check_size(n_states, max(size, 1))
    except ValueError as error:
        raise ValueError(f"{table.name}: {error}. Are the actions discrete?") from None


def check_copies(rows: Rows, timed: bool) -> None:
    """Unless each row has an episode and a step, a copy cannot be told from a true repeat."""
    named = "episode" in rows.table
    if named and timed:
        if sign := _repeated_kinds(rows):
            rows.table.notes.append(
                f"Episodes may be copies of each other: {sign}. If so, remove the copies, or "
                "intervals are too narrow and a certificate does not hold."
            )
    elif sign := (
        _repeated_kinds(rows)
        or _repeated_runs(rows)
        or (named and (_impossible_repeats(rows) or _repeated_episodes(rows)))
        or _repeated_file(rows)
    ):
        raise ValueError(
            f"{rows.table.name} seems to hold copies of its rows, as after a join: {sign}. Copies "
            "are not evidence. Remove them, or name each row's episode and step with --episode "
            "NAME --column step=NAME, so that each step counts once"
        )


def _is_random(frame: pl.DataFrame) -> bool:
    """Whether a state and action has several outcomes. If none has, all rows repeat by nature."""
    return frame.n_unique([*_OUTCOME, "reward"]) > frame.n_unique(["state", "action"])


def _sample(rows: Rows) -> Ints:
    """Rows chosen by a hash of their reward, so that copies are chosen together."""
    bits, limit = rows.reward.view(np.uint64), (2**64 - 1) // (len(rows) // _SAMPLE + 1)
    blocks = range(0, len(rows), _HEAD)  # Small enough to stay in the processor's cache.
    return np.concatenate(
        [i + np.flatnonzero(~bits[i : i + _HEAD] * _MULTIPLIER <= limit) for i in blocks]
    )


def _repeated_kinds(rows: Rows) -> str | None:
    sample = rows.frame(_sample(rows))
    if sample["reward"].n_unique() == len(sample):
        return None
    kinds = sample.group_by(*_OUTCOME, "reward").len()
    variety = kinds.group_by(_OUTCOME).len()["len"].to_numpy()
    copies, rewards = kinds["len"].to_numpy(), kinds["reward"].n_unique()
    if len(np.unique(copies)) >= 12 and (times := np.gcd.reduce(copies)) > 1 and _is_random(kinds):
        # A log that was written out from counts has one run for each kind of row.
        index = np.arange(min(len(rows), _HEAD) - 1)
        runs = rows.frame(np.flatnonzero(~rows.same(index, index + 1)))
        if len(runs) > 2 * runs.n_unique():
            return f"every row comes a multiple of {times} times"
    if rewards < _MANY or variety.max() < 2:
        return None
    # Rewards that repeated by chance would also do so from one outcome to another.
    continuous = len(variety) > 1 and variety.max() >= _MANY and rewards >= 0.99 * len(kinds)
    if np.gcd.reduce(copies) == 1 and not (continuous and np.mean(copies > 1) > 0.25):
        return None
    return f"rows repeat exactly, {copies.mean():.2g} times on average, although rewards vary"


def _repeated_runs(rows: Rows) -> str | None:
    index = np.arange(min(len(rows), _HEAD) - 1)
    changes = np.flatnonzero(~rows.same(index, index + 1))
    if len(changes) < _MANY or (times := np.gcd.reduce(changes + 1)) == 1:
        return None
    runs = rows.frame(changes)
    # A log that was written out from counts has one run for each kind of row. One whose episodes
    # each repeat a single row has one for each episode.
    if 2 * runs.n_unique() > len(runs) or rows.last[changes].all() or not _is_random(runs):
        return None
    return f"each row comes {times} times in a row"


def _impossible_repeats(rows: Rows) -> str | None:
    """A row that leaves its state cannot be followed by itself."""
    if "next_state" not in rows.table:
        return None
    jumps = np.flatnonzero(rows.jumps())[:_HEAD]
    if (copies := np.count_nonzero(rows.same(jumps, jumps + 1))) < max(10, 0.9 * len(jumps)):
        return None
    return f"{copies:,} rows lead to another state, and yet the next row is the same"


def _repeated_episodes(rows: Rows) -> str | None:
    """A join on the episode's id repeats all of its rows equally often."""
    episode: Ints = np.cumsum(rows.last[:_HEAD]) - rows.last[:_HEAD]
    frame = rows.frame(slice(_HEAD))
    kinds = frame.with_columns(episode=episode).group_by(pl.all()).len().sort("episode")
    edges = np.flatnonzero(np.diff(kinds["episode"].to_numpy(), prepend=-1))
    variety = np.diff(edges, append=len(kinds))
    times = np.gcd.reduceat(kinds["len"].to_numpy(), edges)
    for least, share in ((2, 0.97), (4, 0.4)):
        varied = times[variety >= least]
        if len(varied) >= _MANY and np.mean(varied > 1) > share and _is_random(frame):
            return f"whole episodes repeat, {varied.mean():.2g} times on average"
    return None


def _repeated_file(rows: Rows) -> str | None:
    for times in (2, 3, 5, 7):
        size, rest = divmod(len(rows), times)
        index = np.arange(min(size, _HEAD))
        if not rest and size >= _MANY and rows.same(index, index + size).all():
            # Find the shortest block that repeats: a short one is a design, and no export.
            shifts = np.flatnonzero(size % np.arange(1, len(index) + 1) == 0) + 1
            shortest = next((k for k in shifts if rows.same(index, index + k).all()), len(index))
            block = rows.frame(slice(shortest))
            runs = np.count_nonzero(~rows.same(index[:shortest], index[:shortest] + 1))
            if runs >= max(_MANY, 2 * block.n_unique()) and _is_random(block):
                return f"its first {size:,} rows come {times} times"
    return None
