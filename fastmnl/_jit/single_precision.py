"""A conservative test, in float32 arithmetic, of whether any product (revenue - threshold) * weight exceeds a cutoff.

It takes a third of the instructions of the exact test in float64, and needs no exponential for utilities.
"""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastmnl._jit.simd import LANE_COUNT

_FLOATS = ir.VectorType(ir.FloatType(), LANE_COUNT)
_INTEGERS = ir.VectorType(ir.IntType(32), LANE_COUNT)

_RELATIVE_MARGIN = 2.0**-20
"""Covers the few float32 roundings of a product, each of at most 2**-24."""
_MIN_FACTOR = 1e-18
"""Both factors of a positive product are raised to at least this, so that it cannot underflow."""
_MAX_UTILITY = 80.0
_STEPS_PER_OCTAVE = 2**7
_EXPONENT_SHIFT = 16  # float32 has 23 mantissa bits, of which the steps fill 7
_ROUNDING_OFFSET = 1.5 * 2**23 + 127 * _STEPS_PER_OCTAVE + 1
"""Adding this rounds to an integer in the low mantissa bits, and adds the exponent's bias and one step of margin."""


@intrinsic(prefer_literal=True)
def may_exceed_cutoff(
    typing_context: Any, revenues: Any, preferences: Any, count: Any, are_utilities: Any, threshold: Any, cutoff: Any
) -> Any:
    """Return False only if all `count` values are valid, and no product exceeds `cutoff`, which is at least 0.

    `count` is a constant multiple of LANE_COUNT. `preferences` holds weights, or their logarithms if `are_utilities`.
    """
    if not isinstance(count, types.IntegerLiteral):
        return None

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        revenue_start, preference_start, _, are_utilities, threshold, cutoff = arguments
        double = threshold.type
        magnitude = builder.call(builder.module.declare_intrinsic("llvm.fabs", [double]), [threshold])
        margin = builder.fadd(builder.fmul(magnitude, double(_RELATIVE_MARGIN)), double(2 * _MIN_FACTOR))
        thresholds = _broadcast(builder, builder.fsub(threshold, margin))
        cutoffs = _broadcast(builder, builder.fmul(cutoff, double(1 - _RELATIVE_MARGIN)))

        def emit_test(bound_weights: Any) -> tuple[Any, Any]:
            maximum = total = _FLOATS(None)
            flags = _INTEGERS(None)
            for offset in range(0, count.literal_value, LANE_COUNT):
                weights, sign_flags = bound_weights(
                    builder, _load(context, builder, preference_start, preferences, offset)
                )
                margins = builder.fsub(_load(context, builder, revenue_start, revenues, offset), thresholds)
                products = builder.fmul(margins, weights)
                maximum = builder.select(builder.fcmp_ordered(">", products, maximum), products, maximum)
                total = builder.fadd(total, products)
                flags = builder.or_(flags, sign_flags)
            # The total times 0 is NaN exactly if the total is not finite.
            maximum = builder.fadd(maximum, builder.fmul(total, _FLOATS(None)))
            is_flagged = builder.icmp_signed("<", flags, _INTEGERS(None))
            lanes = builder.or_(builder.fcmp_unordered(">", maximum, cutoffs), is_flagged)
            bits = builder.bitcast(lanes, ir.IntType(LANE_COUNT))
            return builder.icmp_unsigned("!=", bits, bits.type(0)), builder.block

        with builder.if_else(are_utilities) as (utility_branch, weight_branch):
            with utility_branch:
                utility_result = emit_test(_bound_exponentials)
            with weight_branch:
                weight_result = emit_test(_bound_weights)
        result = builder.phi(ir.IntType(1))
        result.add_incoming(*utility_result)
        result.add_incoming(*weight_result)
        return result

    return types.boolean(revenues, preferences, count, types.boolean, types.float64, types.float64), emit_ir


def _bound_weights(builder: Any, weights: Any) -> tuple[Any, Any]:
    """Return upper bounds on `weights`, and integers that are negative where a weight may be."""
    return builder.fadd(weights, _FLOATS(_MIN_FACTOR)), builder.bitcast(weights, _INTEGERS)


def _bound_exponentials(builder: Any, utilities: Any) -> tuple[Any, Any]:
    """Return upper bounds on exp(utilities), within 8%, and integers that are negative where a bound is invalid.

    Writing a base-2 logarithm into the exponent and mantissa fields gives the chord of the convex 2**x between
    neighboring integers (Schraudolph's approximation).
    """
    minimum = _FLOATS(math.log(_MIN_FACTOR))
    clamped = builder.select(builder.fcmp_ordered(">", utilities, minimum), utilities, minimum)
    steps = builder.fmul(clamped, _FLOATS(_STEPS_PER_OCTAVE / math.log(2)), flags=["contract"])
    rounded = builder.fadd(steps, _FLOATS(_ROUNDING_OFFSET), flags=["contract"])
    bounds = builder.bitcast(builder.shl(builder.bitcast(rounded, _INTEGERS), _INTEGERS(_EXPONENT_SHIFT)), _FLOATS)
    return bounds, builder.sext(builder.fcmp_unordered(">", utilities, _FLOATS(_MAX_UTILITY)), _INTEGERS)


def _load(context: Any, builder: Any, start: Any, pointer_type: Any, offset: int) -> Any:
    vector_type = ir.VectorType(context.get_value_type(pointer_type.dtype), LANE_COUNT)
    source = builder.bitcast(builder.gep(start, [ir.IntType(64)(offset)]), vector_type.as_pointer())
    values = builder.load(source, align=1)
    return values if vector_type == _FLOATS else builder.fptrunc(values, _FLOATS)


def _broadcast(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_FLOATS(None), builder.fptrunc(value, _FLOATS.element), ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS(None))
