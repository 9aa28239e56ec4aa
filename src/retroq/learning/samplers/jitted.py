"""A simulator that was compiled with Numba, as a callee of the loop."""

import ctypes
from functools import cache
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, is_jitted

from retroq.arrays import Array, Floats, Ints
from retroq.compiled import FAILED
from retroq.intrinsics import CALLEE as SIGNATURE
from retroq.learning.parts.transition import BROKEN
from retroq.learning.samplers.external import ENDING, REWARD
from retroq.problems.adapters import SIMULATOR_CONTRACT
from retroq.problems.simulator import Simulator

_MAILBOX, _OBSERVATIONS, _SIZE = range(4, 7)
"""Places in the context, after the generator's four addresses."""
_NOT_A_STATE = -3


def runs_compiled(simulator: Simulator) -> bool:
    """Whether `step` is compiled and deals in the loop's own indices, or in plain vectors."""
    if not is_jitted(simulator.step) or simulator.actions.values != range(len(simulator.actions)):
        return False
    if simulator.states is not None:
        return simulator.states.values == range(len(simulator.states))
    assert simulator.space is not None
    leaf = simulator.space.leaves[0]
    return not leaf.path and len(leaf.shape) == 1 and leaf.dtype == "float64"


def context_for(rng: np.random.Generator, mailbox: Floats, observations: Array) -> Ints:
    """The addresses that the callee needs, whose owners the caller keeps, and room for a state."""
    arrays = [mailbox.ctypes.data, observations.ctypes.data, observations.shape[1]]
    scratch = [0] * observations.shape[1]
    return np.array([*generator_addresses(rng), *arrays, *scratch], np.int64)


@cache
def callee(step: Any, finite: bool) -> Any:
    """A C function that takes one step. It is compiled once for each `step`."""

    def take(state: int, action: int, slot: int, address: int) -> int:
        context = numba.carray(pointer_at(address), _SIZE + 1, np.int64)
        rng = generator_at(context[0], context[1], context[2], context[3])
        mailbox = numba.carray(pointer_at(context[_MAILBOX]), ENDING + 1, np.float64)
        arrival, reward, terminated = advance(state, action, slot, context, rng)
        mailbox[REWARD], mailbox[ENDING] = reward, terminated != 0
        if terminated != 0 and terminated != 1:
            mailbox[ENDING] = BROKEN
            return FAILED
        return arrival

    def by_index(state: int, action: int, slot: int, context: Ints, rng: Any) -> Any:
        arrival, reward, terminated = step(state, action, rng)
        is_index = arrival >= 0 and arrival == int(arrival)
        return int(arrival) if is_index else _NOT_A_STATE, reward, terminated

    def by_vector(state: int, action: int, slot: int, context: Ints, rng: Any) -> Any:
        shape = (max(state, slot) + 1, context[_SIZE])
        observations = numba.carray(pointer_at(context[_OBSERVATIONS]), shape, np.float64)
        copy = numba.carray(pointer_at(context.ctypes.data + 8 * (_SIZE + 1)), shape[1], np.float64)
        for i in range(shape[1]):  # The step may change it in place, or return a view of it.
            copy[i] = observations[state, i]
        arrival, reward, terminated = step(copy, action, rng)
        if len(arrival) != shape[1]:
            return _NOT_A_STATE, reward, terminated
        for i in range(shape[1]):
            observations[slot, i] = arrival[i]
        return slot, reward, terminated

    def guarded(state: int, action: int, slot: int, address: int) -> int:
        try:
            return inner(state, action, slot, address)
        except Exception:
            return FAILED

    advance = numba.njit(by_index if finite else by_vector, inline="always")
    try:
        inner = numba.njit(SIGNATURE, forceinline=True)(take)
    except numba.TypingError as error:
        raise ValueError(f"a compiled step {SIMULATOR_CONTRACT}. Numba says: {error}") from error
    return numba.cfunc(SIGNATURE)(guarded)


# What follows relies on the private layout of Numba's Generator, and on nothing above.
_GENERATOR = numba.typeof(np.random.default_rng())
_HANDLES = ("state_address", "fnptr_next_uint64", "fnptr_next_uint32", "fnptr_next_double")


def generator_addresses(rng: np.random.Generator) -> list[Any]:
    """Of the generator's state and its three functions. They last as long as `rng` does."""
    bits = rng.bit_generator.ctypes
    functions = (bits.next_uint64, bits.next_uint32, bits.next_double)
    return [bits.state_address, *(ctypes.cast(f, ctypes.c_void_p).value for f in functions)]


@intrinsic  # type: ignore[untyped-decorator]
def pointer_at(typing: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], cgutils.voidptr_t)

    return types.voidptr(types.int64), emit


@intrinsic  # type: ignore[untyped-decorator]
def generator_at(typing: Any, state: Any, uint64: Any, uint32: Any, double: Any) -> Any:
    """The Generator at `generator_addresses`. Numba has no public way to pass one to a cfunc."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = cgutils.create_struct_proxy(types.NumPyRandomBitGeneratorType("bit_generator"))
        inner = bits(context, builder)
        for name, address in zip(_HANDLES, args, strict=True):
            setattr(inner, name, address)
        inner.state = args[0]
        outer = cgutils.create_struct_proxy(_GENERATOR)(context, builder)
        outer.bit_generator = inner._getvalue()
        return outer._getvalue()

    return _GENERATOR(*[types.int64] * 4), emit
