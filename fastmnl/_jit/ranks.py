"""An enumeration sort of a few floats in vector registers: each descending rank is a count of the larger keys.

A key is the high half of a float's bits, in integer order. Its lowest bits hold the index, so keys are distinct, and
equal floats rank by index. Floats within 2**-15 of each other, relatively, may be out of order.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

MAX_SHORT_SORT_SIZE = 32
"""Up to this size, the keys fit in four AVX2 registers. This many floats are read, whatever their actual number."""

_LANES = range(MAX_SHORT_SORT_SIZE)
_KEY = ir.IntType(32)
_KEYS = ir.VectorType(_KEY, MAX_SHORT_SORT_SIZE)
_FLOATS = types.CPointer(types.float64)


@intrinsic
def compute_approximate_ranks(typing_context: Any, values: Any, size: Any) -> Any:
    """Return a pointer to the ranks of the first `size` values, on the stack of the calling function."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(cgutils.alloca_once_value(builder, _emit_ranks(builder, *arguments)), _KEY.as_pointer())

    return types.CPointer(types.int32)(_FLOATS, types.int64), emit_ir


@intrinsic
def find_approximate_rank(typing_context: Any, values: Any, size: Any, rank: Any) -> Any:
    """Return the index of the value with `rank` among the first `size` values. `rank` is below `size`."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values, size, rank = arguments
        matches = builder.icmp_signed(
            "==", _emit_ranks(builder, values, size), _broadcast(builder, builder.trunc(rank, _KEY))
        )
        return builder.zext(builder.cttz(builder.bitcast(matches, _KEY), ir.IntType(1)(1)), size.type)

    return types.int64(_FLOATS, types.int64, types.int64), emit_ir


def _emit_ranks(builder: Any, values: Any, size: Any) -> Any:
    halves = builder.load(builder.bitcast(values, ir.VectorType(_KEY, 2 * len(_LANES)).as_pointer()), align=1)
    high_bits = builder.shuffle_vector(halves, halves, _KEYS([2 * lane + 1 for lane in _LANES]))
    signs = builder.ashr(high_bits, _KEYS(31))
    ordinals = builder.sub(builder.xor(builder.and_(high_bits, _KEYS(2**31 - 1)), signs), signs)
    keys = builder.xor(builder.or_(ordinals, _KEYS(_LANES[-1])), _KEYS(list(_LANES)))
    key_pointer = builder.bitcast(cgutils.alloca_once_value(builder, keys), _KEY.as_pointer())
    ranks = cgutils.alloca_once_value(builder, _KEYS(None))
    with cgutils.for_range(builder, size) as loop:
        key = _broadcast(builder, builder.load(builder.gep(key_pointer, [loop.index])))
        is_below = builder.sext(builder.icmp_signed("<", keys, key), _KEYS)
        builder.store(builder.sub(builder.load(ranks), is_below), ranks)
    return builder.load(ranks)


def _broadcast(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_KEYS(None), value, _KEY(0))
    return builder.shuffle_vector(first, first, _KEYS(None))
