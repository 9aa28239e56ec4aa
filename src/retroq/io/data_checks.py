"""Exports that read without a fault and still mislead: newest first, or with repeated rows."""

import shlex

import numpy as np
import polars as pl

from retroq.arrays import Bools, Floats, Ints
from retroq.io.table import RawTable, factor
from retroq.problems.log import LogData

_SAMPLE = 100_000
_MANY = 30
"""So many distinct rewards show a pattern that chance would not."""


def refuse_backwards(table: RawTable, order: Ints, last: Bools) -> None:
    """For rows whose order gives their next states. `last` marks where episodes end."""
    for column in table.cells.get("step") or table.cells.get("clock", []):
        changes = np.diff(_moments(column)[order])[~last[:-1]]
        if np.count_nonzero(changes < 0) > 9 * np.count_nonzero(changes > 0):
            raise ValueError(
                f"{table.name}: {column.name!r} runs backwards within episodes, but the next row "
                f"gives the next state. Sort the rows with --column "
                f"{shlex.quote(f'step={column.name}')}, which needs an episode column and distinct "
                "numbers or ISO dates. If the rows are in order as they are, say --column step="
            )


def _moments(column: pl.Series) -> Floats:
    """Numbers, dates or times of day, as numbers in the same order. Anything else is NaN."""
    codes, values = factor(column)
    found = values.cast(pl.Float64, strict=False)
    if found.is_null().all():
        text = values.cast(pl.String).str.strip_chars()
        found = text.rank().set(~text.str.contains(r"^(\d{4}[-/]\d\d|\d\d:\d\d)"), None)
    return np.append(found.cast(pl.Float64).to_numpy(), np.nan)[codes]


def repeated_rows(log: LogData) -> list[str]:
    """A note if rewards vary freely, so that no two rows should be alike, and yet rows repeat."""
    rows = _sample(log).group_by("state", "action", "next_state", "reward").len()
    variety = rows.group_by("state", "action", "next_state").len()["len"].to_numpy()
    copies, rewards = rows["len"].to_numpy(), rows["reward"].n_unique()
    if rewards < _MANY or variety.max() < 2:
        return []
    # Rewards that repeated by chance would also do so from one outcome to another.
    continuous = len(variety) > 1 and variety.max() >= _MANY and rewards >= 0.99 * len(rows)
    if np.gcd.reduce(copies) == 1 and not (continuous and np.mean(copies > 1) > 0.25):
        return []
    return [
        f"Rows repeat exactly, {copies.mean():.2g} times on average, although rewards vary. If an "
        "export or a join copied them, remove the copies: they count as evidence, so the estimate "
        "is flattered, its interval is too narrow and a certificate does not hold."
    ]


def _sample(log: LogData) -> pl.DataFrame:
    """Rows chosen by a hash of their reward, so that copies are chosen together."""
    chosen = pl.Series(log.reward).hash() <= (2**64 - 1) // (len(log) // _SAMPLE + 1)
    rows, names = chosen.arg_true().to_numpy(), ("state", "action", "next_state", "reward")
    return pl.DataFrame({name: getattr(log, name)[rows] for name in names})
