"""Putting the rows of named episodes together, and in order."""

import numpy as np
import polars as pl

from retroq.arrays import Bools, Ints, sort_stably
from retroq.io.labels import encode
from retroq.io.table import RawTable


def arrange(table: RawTable) -> tuple[Ints | None, Bools]:
    """The order to take the rows in (None if they are in it), and which then end an episode.

    Episodes come in the order in which they first appear.
    """
    coded = encode(table, "episode")
    episode, order = coded.codes[0], None
    table.refuse(episode < 0, table.cells["episode"][0], "the episode is missing")
    if np.count_nonzero(episode[1:] != episode[:-1]) >= len(coded):
        first = np.full(len(coded), len(episode), np.int32)
        np.minimum.at(first, episode, np.arange(len(episode), dtype=np.int32))
        order, episode = sort_stably(first[episode].astype(np.int64))
    boundaries = np.append(episode[1:] != episode[:-1], True)
    if "step" in table:
        order = _by_step(table, order, boundaries)
    return order, boundaries


def _by_step(table: RawTable, order: Ints | None, boundaries: Bools) -> Ints | None:
    """Sort each episode by its step column, if that gives every row a place of its own."""
    coded, name = encode(table, "step"), table.cells["step"][0].name
    step = coded.codes[0] if order is None else coded.codes[0][order]
    if not np.any((step[1:] < step[:-1]) & ~boundaries[:-1]):
        return order
    keys = np.concatenate(([0], np.cumsum(boundaries[:-1]))) * (len(coded) + 1) + step + 1
    again, keys = sort_stably(keys)
    labels = coded.parts[0]
    sortable = labels.dtype != pl.String or labels.str.contains(r"^\d{4}-\d\d-\d\d").all()
    if not sortable or step.min() < 0 or not np.diff(keys).all():
        table.notes.append(f"{name!r} does not put each episode in order, so the rows keep theirs.")
        return order
    table.notes.append(f"Each episode's rows were sorted by {name!r}.")
    return again if order is None else order[again]
