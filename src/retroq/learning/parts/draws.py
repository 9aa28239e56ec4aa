"""Random draws inside kernels, from NumPy's SFC64 generator with its state in an array."""

from typing import Any, NamedTuple

import numpy as np

from retroq.arrays import Array, Floats, Ints, apart
from retroq.compiled import inlined, kernel, part, signed, unsigned
from retroq.intrinsics import high_word

ONE = 2.0**53
"""Fractions are whole numbers below this, which compare faster than floats do."""
COLUMN = np.dtype([("threshold", "i8"), ("own", "u4"), ("alias", "u4")])


def streams(seed: int, count: int) -> Array:
    """The states of `count` independent generators."""
    return apart(first_words(seed, 4 * count)).reshape(count, 4)


def first_words(seed: int, size: int) -> Array:
    return np.random.SeedSequence(seed).generate_state(size, np.uint64)


@inlined
def bits(rng: Array) -> Any:
    a, b, c, counter = rng[0], rng[1], rng[2], rng[3]
    result = a + b + counter
    rng[0] = b ^ (b >> unsigned(11))
    rng[1] = c + (c << unsigned(3))
    rng[2] = ((c << unsigned(24)) | (c >> unsigned(40))) + result
    rng[3] = counter + unsigned(1)
    return result


@inlined
def split(rng: Array, n: int) -> tuple[int, int]:
    """From one draw, a whole number below n < 2³² and an independent fraction of ONE."""
    word = bits(rng)
    fraction = (word * unsigned(n)) >> unsigned(11)
    return signed(high_word(word, np.uint32(n))), signed(fraction)


@inlined
def below(rng: Array, n: int) -> int:
    return split(rng, n)[0]


@inlined
def uniform(rng: Array) -> float:
    return split(rng, 1)[1] / ONE


@part
class Random(NamedTuple):
    """A generator for a user's parts."""

    state: Array

    def uniform(self) -> float:
        return uniform(self.state)

    def below(self, n: int) -> int:
        return below(self.state, n)


@inlined
def pick(columns: Array, first: int, n: int, rng: Array) -> int:
    """Draw from the alias table at `columns[first:first + n]`, in constant time."""
    offset, fraction = split(rng, n)
    column = columns[first + offset]
    own, alias = column["own"], column["alias"]
    return signed(own if fraction < column["threshold"] else alias)


def alias_tables(offsets: Ints, probabilities: Floats) -> Array:
    """Walker's alias table of each distribution `probabilities[offsets[i]:offsets[i + 1]]`."""
    columns = np.empty(len(probabilities), COLUMN)
    longest = int(np.diff(offsets).max())
    _fill(offsets, probabilities, columns, np.empty(longest), np.empty(longest, np.int64))
    columns.flags.writeable = False
    return columns


def alias_table(weights: Floats) -> Array:
    """A table that draws an index in proportion to its weight, and never one that has none."""
    support = np.flatnonzero(weights)
    offsets, chances = np.array([0, len(support)]), weights[support] / weights.sum()
    offsets.flags.writeable = chances.flags.writeable = False  # The types that models have.
    columns = alias_tables(offsets, chances).copy()
    columns["own"], columns["alias"] = support, support[columns["alias"]]
    columns.flags.writeable = False
    return columns


@kernel
def _fill(offsets: Ints, probabilities: Floats, columns: Array, mass: Floats, stack: Ints) -> None:
    """Vose's method. Light columns stack up from the start of `stack`, heavy ones from its end."""
    for row in range(len(offsets) - 1):
        first, n = offsets[row], offsets[row + 1] - offsets[row]
        light, heavy = 0, n
        for i in range(n):
            columns[first + i]["own"] = columns[first + i]["alias"] = first + i
            columns[first + i]["threshold"] = 0
            mass[i] = probabilities[first + i] * n
            if mass[i] < 1:
                stack[light] = i
                light += 1
            else:
                heavy -= 1
                stack[heavy] = i
        while light > 0 and heavy < n:
            small, large = stack[light - 1], stack[heavy]
            columns[first + small]["threshold"] = signed(mass[small] * ONE)
            columns[first + small]["alias"] = first + large
            mass[large] -= 1 - mass[small]
            if mass[large] < 1:
                stack[light - 1] = large
                heavy += 1
            else:
                light -= 1
