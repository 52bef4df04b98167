"""The Lagrangian dual function of the distance. Any dual feasible multipliers give a lower bound.

Multipliers are stored as one linear *cost* per probability, (G'z)(x, o) - alpha r(x, o) [x = y], with alpha and -h'z.
The free multipliers beta(x) are maximized out, so the bound holds for any table, weights and best arm.
"""

import math
from typing import NamedTuple

from fastmnl._jit.decorators import jit_inline, jit_subroutine
from fastmnl._jit.intrinsics import compute_dot_product, get_pointer
from fastmnl._utils.checks import FloatArray

_MAX_SCALE = 1e30
_MAX_DISTANCE = 1e7
"""No test needs a larger distance. The distance of an arm that is not deceitful is infinite."""
_SCALE_STEPS = 100
_SCALE_ACCURACY = 1e-9
_TRUSTED_STEP = 0.1
"""The Newton decrement is a valid stopping criterion for a step below this fraction of the scale."""
_GROWTH = 1e3
_SHRINKAGE = 8

_MAX_RATIO = 1e12
"""If an arm's cost exceeds its weight by this factor, the weight is treated as 0."""
_SHIFT_STEPS = 40
_SUM_ACCURACY = 1e-13
_MASS_TOLERANCE = 1e-9
_POLE_OFFSET = 1e-15
_LOG_OFFSET = 1e-16


class _Moments(NamedTuple):
    """Sums over one arm's outcomes, where q is Q and d is the cost minus its mean."""

    q: float
    q_d: float
    r: float
    """r is Q * Q / P, the negative derivative of Q with respect to the shift."""
    r_d: float
    r_dd: float


@jit_inline
def compute_expectation(costs: FloatArray, probabilities: FloatArray) -> float:
    """Compute the sum of cost times probability, for one arm or a whole table."""
    return compute_dot_product(get_pointer(costs), get_pointer(probabilities), probabilities.size)


@jit_subroutine
def maximize_over_scale(
    costs: FloatArray,
    table: FloatArray,
    weights: FloatArray,
    initial_slope: float,
    scale: float,
    terms: FloatArray,
    cutoff: float,
) -> tuple[float, float]:
    """Maximize scale * initial_slope + the sum of the arms' terms, from `scale`. Return the value and the maximizer.

    The scale is the paper's rho. An arm of infinite weight is fixed. `terms` receives the arms' terms. The function is
    concave, so this uses Newton's method, safeguarded by bisection. It stops early at a value above `cutoff`.
    """
    if not initial_slope > 0:
        scale = 0.0
    elif not scale > 0:
        scale = 1.0
    low = 0.0
    high = math.inf
    for steps_left in range(_SCALE_STEPS - 1, -1, -1):
        value, slope, curvature = _evaluate_at_scale(costs, table, weights, initial_slope, scale, terms)
        if not scale or scale >= _MAX_SCALE or value > min(cutoff, _MAX_DISTANCE) or not steps_left:
            break
        if slope > 0:
            low = scale
        else:
            high = scale
        step = -slope / curvature if curvature < 0 else math.inf
        negligible = _SCALE_ACCURACY * value
        has_converged = abs(step) < _TRUSTED_STEP * scale and slope * step <= negligible
        if has_converged or abs(slope) * (high - low) <= negligible:
            break
        scale = _step_scale(scale, step, low, high)
    return value, scale


@jit_inline
def _evaluate_at_scale(
    costs: FloatArray, table: FloatArray, weights: FloatArray, initial_slope: float, scale: float, terms: FloatArray
) -> tuple[float, float, float]:
    """Return the value and the first and second derivatives of the dual function at `scale`."""
    value = scale * initial_slope
    slope = initial_slope
    curvature = 0.0
    for x in range(len(table)):
        terms[x] = 0.0
        if scale and weights[x] < math.inf:
            terms[x], term_slope, term_curvature = compute_arm_term(costs[x], table[x], weights[x], scale)
            value += terms[x]
            slope += term_slope
            curvature += term_curvature
    return value, slope, curvature


@jit_inline
def _step_scale(scale: float, step: float, low: float, high: float) -> float:
    """Take the Newton step if it stays in (low, high), and otherwise bisect on a log scale."""
    if low < scale + step < min(high, _MAX_SCALE):
        return scale + step
    if high == math.inf:
        return _GROWTH * scale
    return math.sqrt(low * high) if low else high / _SHRINKAGE


@jit_subroutine
def compute_arm_term(
    costs: FloatArray, probabilities: FloatArray, weight: float, scale: float
) -> tuple[float, float, float]:
    """Minimize weight * KL(P, Q) + scale * costs @ (Q - P) over Q. Return the value and two derivatives in
    scale.

    The minimizer is P / (1 + shift + ratio * (costs - mean)), where the shift represents the paper's beta(x).
    """
    mean = 0.0
    minimum = math.inf
    for o in range(probabilities.size):
        mean += costs[o] * probabilities[o]
        minimum = min(minimum, costs[o])
    if minimum >= mean:
        return 0.0, 0.0, 0.0
    min_deviation = minimum - mean
    ratio = scale / weight
    if not ratio * -min_deviation < _MAX_RATIO:
        return scale * min_deviation, min_deviation, 0.0

    shift, moments = _find_shift(costs, probabilities, mean, ratio)
    value = -shift
    for o in range(probabilities.size):
        if probabilities[o]:
            value += probabilities[o] * math.log1p(
                max(shift + ratio * (costs[o] - mean), probabilities[o] - 1 + _LOG_OFFSET)
            )
    if moments.q < 1 - _MASS_TOLERANCE:
        # The remaining mass of Q goes to the outcome with the minimum cost, where P is 0.
        variance = moments.r_dd - 2 * min_deviation * moments.r_d + min_deviation * min_deviation * moments.r
        return weight * value, moments.q_d + (1 - moments.q) * min_deviation, -variance / weight
    variance = moments.r_dd - moments.r_d * moments.r_d / moments.r
    return weight * value, moments.q_d, -variance / weight


@jit_inline
def _find_shift(costs: FloatArray, probabilities: FloatArray, mean: float, ratio: float) -> tuple[float, _Moments]:
    """Find the shift at which Q sums to at most 1, by Newton's method from a point where no entry exceeds 1."""
    shift = 0.0
    for o in range(probabilities.size):
        shift = max(shift, probabilities[o] - 1 - ratio * (costs[o] - mean))
    if probabilities.size == 2:
        shift = max(shift, _solve_binary_shift(ratio * (costs[0] - mean), ratio * (costs[1] - mean)))
    # Keep the shift off the pole of a tiny probability, where Newton steps are lost to rounding.
    shift += _POLE_OFFSET * (1 + shift) if shift else 0.0
    for _ in range(_SHIFT_STEPS):
        q = q_d = r = r_d = r_dd = 0.0
        for o in range(probabilities.size):
            if probabilities[o]:
                deviation = costs[o] - mean
                inverse = 1 / max(1 + shift + ratio * deviation, probabilities[o])
                mass = probabilities[o] * inverse
                q += mass
                q_d += mass * deviation
                r += mass * inverse
                r_d += mass * inverse * deviation
                r_dd += mass * inverse * (deviation * deviation)
        if q <= 1 + _SUM_ACCURACY:
            break
        shift += q * (q - 1) / r
    return shift, _Moments(q, q_d, r, r_d, r_dd)


@jit_inline
def _solve_binary_shift(first: float, second: float) -> float:
    """Solve s^2 + (1 + first + second) s + first * second = 0 for the shift s of an arm with two outcomes."""
    linear = 1 + first + second
    product = first * second
    root = math.sqrt(linear * linear - 4 * product)
    # Use the form of the quadratic formula that avoids cancellation.
    return -2 * product / (linear + root) if linear > 0 else (root - linear) / 2
