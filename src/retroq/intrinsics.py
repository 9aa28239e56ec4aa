"""Hints that make a kernel's inner loop faster, and change nothing that it computes."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic


def _seldom(typing: Any, condition: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bit = args[0].type
        kind = ir.FunctionType(bit, [bit, bit])
        expect = builder.module.declare_intrinsic("llvm.expect", [bit], kind)
        return builder.call(expect, [args[0], bit(0)])

    return numba.boolean(numba.boolean), emit


def _either(typing: Any, condition: Any, first: Any, second: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        choice = builder.select(*args)
        choice.set_metadata("unpredictable", builder.module.add_metadata([]))
        return choice

    kind = numba.types.unliteral(typing.unify_types(first, second))
    return kind(numba.boolean, kind, kind), emit


def _prefetch(typing: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        address, word = builder.gep(data, [args[1]]), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        fetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(
            fetch, [builder.bitcast(address, cgutils.voidptr_t), word(0), word(3), word(1)]
        )
        return context.get_dummy_value()

    return numba.void(array, numba.int64), emit


prefetch: Callable[[Any, int], None] = intrinsic(_prefetch)
"""Start loading a flat array's element into the cache, so that waits overlap. Any index is safe."""
seldom: Callable[[Any], bool] = intrinsic(_seldom)
"""The condition, with word to the compiler to keep its registers for when it is false."""
either: Callable[[Any, Any, Any], Any] = intrinsic(_either)
"""`first if condition else second` without a branch, for a condition that is down to chance."""
