"""The array types that the package passes around: their names, checks and segments."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]


def numbers(name: str, values: Any) -> Floats:
    """`values` as floats, which may share the caller's memory."""
    try:
        if not np.iscomplexobj(values):
            return np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"{name} must be a rectangular array of real numbers")


def indices(name: str, values: Any) -> Ints:
    """`values` as integers, which may share the caller's memory."""
    if isinstance(values, np.ndarray) and values.dtype.kind == "i":
        return values
    found = numbers(name, values)
    if not (np.all(np.abs(found) < 2**53) and np.all(found == np.rint(found))):
        raise ValueError(f"{name} must hold whole numbers")
    return found.astype(np.int64)


def flags(name: str, values: Any, shape: tuple[int, ...]) -> Bools:
    found = values if getattr(values, "dtype", None) == np.bool_ else numbers(name, values)
    if found.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {found.shape}")
    if found.dtype != bool and not np.all((found == 0) | (found == 1)):
        raise ValueError(f"{name} must hold only True and False")
    return found.astype(bool)


def spans(offsets: Ints, chosen: Ints) -> Ints:
    """The positions `offsets[i]:offsets[i + 1]` of each chosen i, one after another."""
    sizes = offsets[chosen + 1] - offsets[chosen]
    return np.repeat(offsets[chosen + 1] - np.cumsum(sizes), sizes) + np.arange(sizes.sum())


def offsets_of(sizes: Ints) -> Ints:
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def sums_over(offsets: Ints, values: Array) -> Floats:
    """The sum of each `values[offsets[i]:offsets[i + 1]]`, which is 0 where that is empty."""
    filled = offsets[1:] > offsets[:-1]
    if filled.all():
        return np.add.reduceat(values, offsets[:-1], dtype=np.float64)
    sums = np.zeros(len(filled))
    sums[filled] = np.add.reduceat(values, offsets[:-1][filled], dtype=np.float64)
    return sums


def apart(array: Array) -> Array:
    """A copy that shares no cache line with another array, if it is small enough to risk that.

    NumPy hands out small arrays from one pool, so two threads' learners can end up side by side,
    and each then runs at half its speed.
    """
    if not 0 < array.nbytes < 1024:
        return array
    copy = np.ndarray(array.shape, array.dtype, np.empty(array.nbytes + 1024, np.uint8), 512)
    copy[...] = array
    return copy


def sort_stably(keys: Ints) -> tuple[Ints, Ints]:
    """The stable order of non-negative int64 keys, and the sorted keys. `keys` is used up.

    Sorting each key with its position in the low bits is several times faster than `argsort`.
    """
    bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + bits > 63:
        order = np.argsort(keys, kind="stable")
        return order.astype(np.int32), keys[order]
    keys <<= bits
    keys |= np.arange(len(keys), dtype=np.int32)
    keys.sort()
    positions = keys.astype(np.int32) & ((1 << bits) - 1)
    keys >>= bits
    return positions, keys


@contextmanager
def _limited_blas() -> Iterator[None]:
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):
        yield


one_blas_thread = _limited_blas()
"""A decorator. BLAS's threads spin while they wait, which is very slow on a busy machine."""
