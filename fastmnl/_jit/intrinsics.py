"""Intrinsics for vectorizable loops: pointers, bit operations, min and max, a dot product and an exponential.

Pointers have no negative indices and no reference counts, so loops over them vectorize and compile quickly.

An `intrinsic` is called with the types of its arguments. It returns its signature, and a function that emits its
LLVM instructions.
"""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastmnl._jit.decorators import jit_force_inline, jit_reduction, jit_subroutine

type Pointer = Any

MIN_EXPONENT = -708.0
MAX_EXPONENT = 709.0
"""Between these bounds, exp is a normal, finite float."""

_PREFETCH_DISTANCE = 1024
_MANTISSA_BITS = 52
_EXPONENT_BIAS = 1023
_ROUNDING_SHIFT = 1.5 * 2**_MANTISSA_BITS
"""Adding this rounds a small float to an integer, which is then in the low mantissa bits of the sum."""
_LOG2_E = math.log2(math.e)
# ln 2 in two parts; the first ends in zero bits, so its product with an exponent is exact.
_LN2_HIGH = math.floor(math.log(2) * 2**32) / 2**32
_LN2_LOW = 1.9082149292705877e-10
_TAYLOR_COEFFICIENTS = tuple(1 / math.factorial(exponent) for exponent in range(13, -1, -1))


@intrinsic
def get_pointer(typing_context: Any, array: Any) -> Any:
    """Return a pointer to a contiguous array's data. The caller keeps the array alive."""
    if array.layout != "C":
        return None

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.make_array(array)(context, builder, arguments[0]).data

    # Numba cannot load through a pointer to booleans, so they are read as bytes.
    element = types.uint8 if array.dtype == types.boolean else array.dtype
    return types.CPointer(element)(array), emit_ir


@intrinsic
def make_null_pointer(typing_context: Any, dtype: Any) -> Any:
    """Return a null pointer to elements of `dtype`, which represents an absent array."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.get_constant_null(signature.return_type)

    return types.CPointer(dtype.instance_type)(dtype), emit_ir


@intrinsic
def make_pointer(typing_context: Any, address: Any, dtype: Any) -> Any:
    """Convert the integer `address` to a pointer to elements of `dtype`."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(dtype.instance_type)(types.int64, dtype), emit_ir


@intrinsic(prefer_literal=True)
def allocate_stack(typing_context: Any, words: Any) -> Any:
    """Allocate `words` int64 values on the stack of the calling function. `words` must be a compile-time constant."""
    if not isinstance(words, types.IntegerLiteral):
        return None

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        with builder.goto_entry_block():
            return builder.alloca(ir.IntType(64), size=words.literal_value)

    return types.CPointer(types.int64)(words), emit_ir


@intrinsic
def offset_pointer(typing_context: Any, start: Any, offset: Any) -> Any:
    """Return `start` advanced by `offset` elements."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.gep(arguments[0], [arguments[1]])

    return start(start, types.int64), emit_ir


@intrinsic
def get_address(typing_context: Any, start: Any) -> Any:
    """Convert a pointer to an integer address."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ptrtoint(arguments[0], ir.IntType(64))

    return types.int64(start), emit_ir


@intrinsic
def prefetch_address(typing_context: Any, start: Any) -> Any:
    """Prefetch the cache line at `start`, which need not be a valid pointer."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        target = builder.bitcast(arguments[0], ir.IntType(8).as_pointer())
        flag = ir.IntType(32)
        read_access = flag(0)
        maximum_locality = flag(3)
        data_cache = flag(1)
        function_type = ir.FunctionType(ir.VoidType(), [target.type, flag, flag, flag])
        function = builder.module.declare_intrinsic("llvm.prefetch", [target.type], function_type)
        builder.call(function, [target, read_access, maximum_locality, data_cache])

    return types.void(start), emit_ir


@jit_force_inline
def prefetch_stream(start: Pointer, index: int) -> None:
    """Prefetch a fixed distance after `start[index]`, to hide memory latency in a sequential scan."""
    prefetch_address(offset_pointer(start, index + _PREFETCH_DISTANCE))


def _emit_bitcast(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))


@intrinsic
def as_floats(typing_context: Any, words: Any) -> Any:
    """Reinterpret a pointer as a pointer to float64."""
    return types.CPointer(types.float64)(words), _emit_bitcast


@intrinsic
def to_bits(typing_context: Any, value: Any) -> Any:
    """Reinterpret the bits of a float64 as an int64."""
    return types.int64(types.float64), _emit_bitcast


@intrinsic
def from_bits(typing_context: Any, bits: Any) -> Any:
    """Reinterpret the bits of an int64 as a float64."""
    return types.float64(types.int64), _emit_bitcast


def _define_bit_count(count: Any) -> Any:
    """Create an intrinsic that applies the bit-counting instruction `count` to an int64."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return count(builder, arguments[0])

    @intrinsic
    def count_bits(typing_context: Any, bits: Any) -> Any:
        return types.int64(types.int64), emit_ir

    return count_bits


_IS_ZERO_POISON = ir.IntType(1)(0)
count_leading_zeros = _define_bit_count(lambda builder, bits: builder.ctlz(bits, _IS_ZERO_POISON))
count_trailing_zeros = _define_bit_count(lambda builder, bits: builder.cttz(bits, _IS_ZERO_POISON))
count_ones = _define_bit_count(lambda builder, bits: builder.ctpop(bits))


def _define_extremum(llvm_name: str) -> Any:
    """Create an intrinsic for the minimum or maximum of two floats."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        double = arguments[0].type
        function = builder.module.declare_intrinsic(llvm_name, [double], ir.FunctionType(double, [double, double]))
        return builder.call(function, arguments, fastmath=("nnan", "nsz"))

    @intrinsic
    def select_extremum(typing_context: Any, first: Any, second: Any) -> Any:
        return types.float64(types.float64, types.float64), emit_ir

    return select_extremum


# Unlike `min` and `max`, these vectorize as reductions. Their arguments must not be NaN.
fast_min = _define_extremum("llvm.minnum")
fast_max = _define_extremum("llvm.maxnum")


@jit_reduction
def compute_dot_product(first: Pointer, second: Pointer, length: int) -> float:
    """Return the dot product of `length` elements, summed in any order."""
    total = 0.0
    for i in range(length):
        total += first[i] * second[i]
    return total


def _compute_exp(x: float) -> float:
    """Compute exp to about 1 ULP, with `x` clamped to [MIN_EXPONENT, MAX_EXPONENT]. NaN propagates.

    Range reduction gives 2**exponent * exp(remainder), where a short Taylor series in the remainder is exact.
    """
    x = MIN_EXPONENT if x < MIN_EXPONENT else x
    x = MAX_EXPONENT if x > MAX_EXPONENT else x
    shifted_exponent = x * _LOG2_E + _ROUNDING_SHIFT
    exponent = shifted_exponent - _ROUNDING_SHIFT
    remainder = x - exponent * _LN2_HIGH - exponent * _LN2_LOW
    series = 0.0
    for coefficient in _TAYLOR_COEFFICIENTS:
        series = series * remainder + coefficient
    return series * from_bits((to_bits(shifted_exponent) + _EXPONENT_BIAS) << _MANTISSA_BITS)


fast_exp = jit_subroutine(_compute_exp, fastmath={"contract"}, forceinline=True)
