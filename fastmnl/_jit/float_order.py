"""Map floats to consecutive integers (ULP order), so that searches terminate at any scale."""

from fastmnl._jit.decorators import jit_subroutine
from fastmnl._jit.intrinsics import from_bits, to_bits

_MAGNITUDE_MASK = 2**63 - 1


@jit_subroutine
def get_previous_float(value: float) -> float:
    """Return the largest float that is less than `value`."""
    return _from_ordinal(_to_ordinal(value) - 1)


@jit_subroutine
def compute_bitwise_midpoint(low: float, high: float) -> float:
    """Return the median of the floats in [low, high), so that any bisection terminates within 64 steps."""
    first = _to_ordinal(low)
    last = _to_ordinal(high)
    # This is (first + last) // 2, without the overflow.
    return _from_ordinal((first >> 1) + (last >> 1) + (first & last & 1))


@jit_subroutine
def _to_ordinal(value: float) -> int:
    """Return the index of `value` among the floats in increasing order. Both signed zeros map to 0."""
    bits = to_bits(value)
    return bits if bits >= 0 else -(bits & _MAGNITUDE_MASK)


@jit_subroutine
def _from_ordinal(ordinal: int) -> float:
    return from_bits(ordinal) if ordinal >= 0 else -from_bits(-ordinal)
