"""SIMD vectors of eight floats, for loops that LLVM auto-vectorizes poorly: short ones, and those that yield bitmasks.

A `SimdVector` supports +, -, * and comparisons with a vector or a scalar. A comparison gives a mask, which supports &.
LLVM splits vectors to fit the registers of the CPU, so results are identical on all CPUs.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

type SimdVector = Any

LANE_COUNT = 8

_DOUBLE_VECTOR = ir.VectorType(ir.DoubleType(), LANE_COUNT)
_INDEX = ir.IntType(32)
_INDICES = ir.VectorType(_INDEX, LANE_COUNT)
_INT64 = ir.IntType(64)


class _VectorType(types.Type):
    def __init__(self, element: str) -> None:
        self.element = element
        super().__init__(f"vector of {element}")


_FLOAT_VECTOR = _VectorType("floats")
_MASK = _VectorType("flags")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, value_type: _VectorType) -> None:
        super().__init__(
            manager,
            value_type,
            _DOUBLE_VECTOR if value_type == _FLOAT_VECTOR else ir.VectorType(ir.IntType(1), LANE_COUNT),
        )


def _to_vector(context: Any, builder: Any, value: Any, value_type: Any) -> Any:
    """Broadcast a scalar to every lane, and return a vector unchanged."""
    if value_type == _FLOAT_VECTOR:
        return value
    first = builder.insert_element(
        _DOUBLE_VECTOR(None), context.cast(builder, value, value_type, types.float64), _INDEX(0)
    )
    return builder.shuffle_vector(first, first, _INDICES(None))


def _define_operator(function: Callable[..., Any], instruction: Callable[..., Any], result: _VectorType) -> None:
    @type_callable(function)
    def infer_operator_type(context: Any) -> Any:
        return lambda left, right: result if left == _FLOAT_VECTOR else None

    @lower_builtin(function, _FLOAT_VECTOR, _FLOAT_VECTOR)
    @lower_builtin(function, _FLOAT_VECTOR, types.Number)
    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return instruction(builder, arguments[0], _to_vector(context, builder, arguments[1], signature.args[1]))


def _make_comparison(symbol: str) -> Callable[..., Any]:
    """Return an emitter of an ordered comparison, which is False for NaN, as in Python."""
    return lambda builder, left, right: builder.fcmp_ordered(symbol, left, right)


_define_operator(operator.add, ir.IRBuilder.fadd, _FLOAT_VECTOR)
_define_operator(operator.iadd, ir.IRBuilder.fadd, _FLOAT_VECTOR)
_define_operator(operator.sub, ir.IRBuilder.fsub, _FLOAT_VECTOR)
_define_operator(operator.mul, ir.IRBuilder.fmul, _FLOAT_VECTOR)
_define_operator(operator.gt, _make_comparison(">"), _MASK)
_define_operator(operator.ge, _make_comparison(">="), _MASK)
_define_operator(operator.lt, _make_comparison("<"), _MASK)
_define_operator(operator.le, _make_comparison("<="), _MASK)


@type_callable(operator.and_)
def _infer_mask_and_type(context: Any) -> Any:
    return lambda left, right: _MASK if left == right == _MASK else None


@lower_builtin(operator.and_, _MASK, _MASK)
def _emit_mask_and(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.and_(*arguments)


def _get_vector_pointer(builder: Any, start: Any, offset: Any, element: Any) -> Any:
    return builder.bitcast(builder.gep(start, [offset]), ir.VectorType(element, LANE_COUNT).as_pointer())


@intrinsic
def load_vector(typing_context: Any, start: Any, offset: Any) -> Any:
    """Load `LANE_COUNT` floats, or bytes of a mask, starting at `start[offset]`."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source = _get_vector_pointer(builder, arguments[0], arguments[1], context.get_value_type(start.dtype))
        values = builder.load(source, align=1)
        if start.dtype == types.uint8:
            return builder.uitofp(values, _DOUBLE_VECTOR)
        return values if start.dtype == types.float64 else builder.fpext(values, _DOUBLE_VECTOR)

    return _FLOAT_VECTOR(start, types.int64), emit_ir


@intrinsic
def load_last_vector(typing_context: Any, start: Any, offset: Any, stop: Any, fill_value: Any) -> Any:
    """Load the non-empty tail `start[offset:stop]`, padded with `fill_value`. No element past it is read."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first, position, end, padding = arguments
        last = builder.sub(end, _INT64(1))
        values = _DOUBLE_VECTOR(None)
        for lane in range(LANE_COUNT):
            index = builder.add(position, _INT64(lane))
            exists = builder.icmp_signed("<", index, end)
            value = builder.load(builder.gep(first, [builder.select(exists, index, last)]))
            value = context.cast(builder, value, start.dtype, types.float64)
            values = builder.insert_element(values, builder.select(exists, value, padding), _INDEX(lane))
        return values

    return _FLOAT_VECTOR(start, types.int64, types.int64, types.float64), emit_ir


@intrinsic
def store_vector(typing_context: Any, start: Any, offset: Any, values: Any) -> Any:
    """Store a vector, or a broadcast scalar, starting at `start[offset]`."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        target = _get_vector_pointer(builder, arguments[0], arguments[1], ir.DoubleType())
        builder.store(_to_vector(context, builder, arguments[2], values), target, align=1)

    return types.void(types.CPointer(types.float64), types.int64, values), emit_ir


@intrinsic
def broadcast_scalar(typing_context: Any, value: Any) -> Any:
    """Return a vector with `value` in every lane."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _to_vector(context, builder, arguments[0], types.float64)

    return _FLOAT_VECTOR(types.float64), emit_ir


@intrinsic
def select_lanes(typing_context: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    """Select each lane by `mask`, like `numpy.where`."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = _to_vector(context, builder, arguments[1], if_true)
        second = _to_vector(context, builder, arguments[2], if_false)
        return builder.select(arguments[0], first, second)

    return _FLOAT_VECTOR(_MASK, if_true, if_false), emit_ir


@intrinsic
def pack_mask(typing_context: Any, mask: Any) -> Any:
    """Pack `mask` into an integer, with lane 0 in the least significant bit."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.zext(builder.bitcast(arguments[0], ir.IntType(LANE_COUNT)), _INT64)

    return types.int64(_MASK), emit_ir


def _define_reduction(combine: Callable[..., Any]) -> Any:
    """Create an intrinsic for a horizontal (butterfly) reduction of the lanes to a scalar."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = arguments[0]
        half = LANE_COUNT // 2
        while half:
            shuffle_indices = _INDICES([lane ^ half for lane in range(LANE_COUNT)])
            values = combine(builder, values, builder.shuffle_vector(values, values, shuffle_indices))
            half //= 2
        return builder.extract_element(values, _INDEX(0))

    @intrinsic
    def reduce_lanes(typing_context: Any, values: Any) -> Any:
        return types.float64(_FLOAT_VECTOR), emit_ir

    return reduce_lanes


def _make_selection(symbol: str) -> Callable[..., Any]:
    return lambda builder, left, right: builder.select(builder.fcmp_ordered(symbol, left, right), left, right)


reduce_sum = _define_reduction(ir.IRBuilder.fadd)
reduce_min = _define_reduction(_make_selection("<"))
reduce_max = _define_reduction(_make_selection(">"))
