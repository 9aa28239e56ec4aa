"""A simulator that was compiled with Numba, as a callee of the loop."""

from functools import cache
from typing import Any

import numba
import numpy as np
from numba.extending import is_jitted

from retroq.arrays import Array, Floats, Ints
from retroq.compiled import FAILED
from retroq.intrinsics import CALLEE as SIGNATURE
from retroq.intrinsics import generator_addresses, generator_at, pointer_at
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
