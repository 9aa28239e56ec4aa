"""A set of models that holds the true one at all times, with probability 1 - δ.

docs/certificates.md derives the three bounds. Each takes `level`, the log of 1 over its share of δ.
"""

import math
from typing import NamedTuple

import numpy as np

from retroq.arrays import Floats, Ints, offsets_of, sums_over
from retroq.evaluation.ranges import Range
from retroq.problems.counts import Counts

# The stakes λ of the bets on a mean reward, and their shares of δ. The boldest settles steady
# rewards; noisy ones need stakes near 1/√n.
_STAKES = 0.9 * 0.5 ** np.arange(20)
_SHARES = np.array([0.5] + [0.5 / 19] * 19)
_CHUNK = 1 << 16
"""Outcomes handled at once, which keeps the temporary arrays small."""


class AmbiguitySet(NamedTuple):
    """Bounds on the probability of each successor, for each of several rows.

    Successor S is the episode's end. Successor S + 1, last in every row, is all that was not seen.
    """

    offsets: Ints
    successors: Ints
    seen: Floats
    """The share of the row's samples."""
    least: Floats
    most: Floats


def level_of(counts: Counts, delta: float, all_states: bool) -> float:
    """Split δ over three bounds on each pair and on the start."""
    if all_states:
        return math.log(3 * (int(counts.available.sum()) + 1) / delta)
    # Nobody knows how many pairs there are, so the j-th to appear gets a share that falls with j.
    rows = np.count_nonzero(counts.visits) + 1
    return math.log(3 / delta / (1 / math.log2(rows + 1) - 1 / math.log2(rows + 2)))


def ambiguity_set(counts: Counts, level: float) -> AmbiguitySet:
    """One row for each pair, and a last one for the start."""
    offsets, successors, times = _by_successor(counts)
    kinds, totals, ends = np.diff(offsets), sums_over(offsets, times), offsets[1:]
    times, samples = np.insert(times, ends, 0), np.repeat(totals, kinds + 1)
    least, most = np.empty((2, len(times)))
    for begin in range(0, len(times), _CHUNK):
        part = slice(begin, begin + _CHUNK)
        some = np.maximum(times[part], 1), np.maximum(samples[part], 1)
        least[part], most[part] = probability_bounds(*some, level)
    offsets = offsets_of(kinds + 1)
    least[offsets[1:] - 1], most[offsets[1:] - 1] = 0, unseen_mass(kinds, totals, level)
    times /= np.maximum(samples, 1, out=samples)
    return AmbiguitySet(
        offsets, np.insert(successors, ends, counts.n_states + 1), times, least, most
    )


def _by_successor(counts: Counts) -> tuple[Ints, Ints, Floats]:
    """The rows' offsets, successors and counts, with outcomes that differ only in reward merged."""
    width, starts = counts.n_states + 1, np.flatnonzero(counts.start_counts)
    keys = counts.pairs * width + np.where(counts.terminated, counts.n_states, counts.successors)
    keys = np.append(keys, counts.available.size * width + starts)
    times = np.append(counts.times, counts.start_counts[starts]).astype(np.float64)
    if not np.all(keys[1:] > keys[:-1]):
        keys, places = np.unique(keys, return_inverse=True)
        times = np.bincount(places, times).astype(np.float64)
    offsets = np.searchsorted(keys, np.arange(counts.available.size + 2) * width)
    return offsets, (keys % width).astype(np.int32), times


def probability_bounds(count: Floats, samples: Floats, level: float) -> tuple[Floats, Floats]:
    """Bounds on the probability of a successor that was seen `count` times in `samples`."""
    rest = np.maximum(samples - 1, 1e-9)
    share = (count - 1) / rest
    radius = 2 * (level + 1 + np.log(2 * samples**1.5 / count)) / rest

    def above(share: Floats) -> Floats:
        slope = radius * (2 / 3 - share)
        root = slope + np.sqrt(slope**2 + (1 + radius) * radius * share * (1 - share))
        return np.minimum(share + root / (1 + radius), 1)

    return 1 - above(1 - share), above(share)


def unseen_mass(kinds: Ints, samples: Floats, level: float) -> Floats:
    """A bound on the total probability of the successors that were never seen."""
    return np.minimum((2 * kinds + level) / np.maximum(-math.expm1(-2) * samples, 1e-9), 1)


def reward_bounds(counts: Counts, rewards: Range, level: float) -> tuple[Floats, Floats]:
    """Bounds on the mean reward of each pair, as flat arrays."""
    low, high = rewards
    tried = np.flatnonzero(counts.visits)
    samples = counts.visits.ravel()[tried]
    means = counts.mean_rewards
    mean = means.ravel()[tried]
    variance = counts.squares_about(means, counts.reward_means).ravel()[tried] / samples
    least, most = np.full(counts.available.size, low), np.full(counts.available.size, high)
    level += math.log(2)
    least[tried] = -mean_bound(-mean, variance, samples, -low, level)
    most[tried] = mean_bound(mean, variance, samples, high, level)
    return least, most


def mean_bound(mean: Floats, variance: Floats, samples: Ints, top: float, level: float) -> Floats:
    """An upper bound on the mean of a variable that never exceeds `top`."""
    room = np.maximum(top - mean, 0)
    best = np.ones_like(room)
    with np.errstate(all="ignore"):  # A bet that settles nothing has no root, which fmin skips.
        spread = variance / room**2
        for stake, share in zip(_STAKES, _SHARES, strict=True):
            cost = -math.log1p(-stake) - stake
            slope = stake / 2 - cost * spread
            needed = cost * spread + (level - math.log(share)) / samples
            root = needed / (slope + np.sqrt(slope**2 - cost * (1 + spread) * needed))
            best = np.fmin(best, np.where(slope > 0, root / (1 + root), 1))
    return top - room * (1 - best)
