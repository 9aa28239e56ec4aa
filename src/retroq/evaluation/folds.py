"""Dividing a log's rows into parts that share no episode."""

import numpy as np

from retroq.arrays import Ints
from retroq.problems.log import LogData

_PIECES = 64


def unit_sizes(log: LogData) -> Ints:
    """The rows of each episode, after cutting any that hold more than one row in 64."""
    firsts, longest = np.flatnonzero(log.first), max(len(log) // _PIECES, 1)
    lengths = np.diff(firsts, append=len(log))
    cuts = [
        np.arange(first + longest, first + length, longest)
        for first, length in zip(firsts[lengths > longest], lengths[lengths > longest], strict=True)
    ]
    return np.diff(np.sort(np.concatenate((firsts, *cuts))), append=len(log))


def some_units(log: LogData, most_rows: int) -> tuple[Ints, Ints]:
    """The rows of units drawn at random, about `most_rows` at most, and each row's unit."""
    sizes = np.minimum(whole := unit_sizes(log), max(most_rows // _PIECES, 1))
    starts = np.cumsum(whole) - whole
    drawn = np.random.default_rng(0).random(len(sizes)) * sizes.sum() <= most_rows
    sizes, starts = sizes[drawn], starts[drawn]
    units = np.repeat(np.arange(len(sizes)), sizes)
    return np.arange(len(units)) + (starts - np.cumsum(sizes) + sizes)[units], units
