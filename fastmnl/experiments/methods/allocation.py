"""Allocate a round's exposure by water-filling, to minimize the misidentification risk.

A customer who is offered the set S gives each of its items an exposure of 1 / (1 + V_S), and a log-weight has a
variance of about 1 / (weight * exposure). Assortments that deliver the exposures x, none above the *span*, cost

    max(span, sum(x) / K) + sum(v x)

customers. The allocation x minimizes a risk-weighted sum of the variances at that cost.
"""

import math

from fastmnl._jit.decorators import jit_no_allocation, jit_reduction
from fastmnl._jit.intrinsics import fast_max, fast_min
from fastmnl._utils.checks import FloatArray

_SPAN_COUNT = 5
_MIN_SPAN_RATIO = 3
_MAX_SPAN_SHARE = 0.97
"""As a share of the round's customers."""
_MAX_STEPS = 60
_COST_TOLERANCE = 0.005
_NO_CAP = 0.0
_LARGE_VALUE = 1e300


@jit_no_allocation
def allocate_exposure(
    risks: FloatArray,
    weights: FloatArray,
    exposures: FloatArray,
    scale_risk: float,
    no_purchases: float,
    max_size: int,
    customers: float,
    slopes: FloatArray,
    added: FloatArray,
    best_shares: FloatArray,
) -> None:
    """Fill `best_shares` with each candidate's additional exposure, as a share of the span.

    A short span fills the assortments, and a long span concentrates on a few items. A long span also measures the
    outside option better, which has `no_purchases` observations and carries `scale_risk`. `slopes` and `added` are
    scratch. All arrays have shape (candidate_count,).
    """
    min_risk = math.inf
    min_span = 0.0
    max_span = 0.0
    # The first attempt has no cap, and determines the range of spans to search.
    for attempt in range(-1, _SPAN_COUNT):
        span = _NO_CAP if attempt < 0 else min_span * (max_span / min_span) ** (attempt / (_SPAN_COUNT - 1))
        capacity_price = 1 / max_size if attempt < 0 else (min_span / span) ** 2 / max_size
        for item in range(risks.size):
            slopes[item] = math.sqrt(risks[item] * exposures[item] / (weights[item] + capacity_price))
        total, max_added = _solve_water_filling(slopes, weights, exposures, span, max_size, customers, added)
        if attempt < 0:
            min_span = total / max_size
            max_span = fast_max(max_added, _MIN_SPAN_RATIO * min_span)
            max_span = fast_max(min_span, fast_min(max_span, _MAX_SPAN_SHARE * customers))
            continue

        span = fast_max(span, total / max_size)
        risk = scale_risk * no_purchases / (no_purchases + span)
        for item in range(risks.size):
            risk += risks[item] * exposures[item] / (exposures[item] + added[item])
        if risk < min_risk or attempt == 0:
            min_risk = risk
            for item in range(risks.size):
                best_shares[item] = added[item] / span


@jit_reduction
def _solve_water_filling(
    slopes: FloatArray,
    weights: FloatArray,
    exposures: FloatArray,
    span: float,
    max_size: int,
    customers: float,
    added: FloatArray,
) -> tuple[float, float]:
    """Raise the exposures to level * slopes, by at most `span`, at the level that costs `customers`.

    The level is found by safeguarded Newton iteration. Return the sum and the maximum of `added`.
    """
    cap = _LARGE_VALUE if span == _NO_CAP else span
    low = _LARGE_VALUE
    high = 0.0
    for item in range(slopes.size):
        max_exposure = customers / (weights[item] + 1 / max_size) + span
        low = fast_min(low, exposures[item] / slopes[item])
        high = fast_max(high, (exposures[item] + max_exposure) / slopes[item])

    level = math.sqrt(low * high)
    total = 0.0
    max_added = 0.0
    for _ in range(_MAX_STEPS):
        total = 0.0
        max_added = 0.0
        sales = 0.0
        total_rate = 0.0
        sales_rate = 0.0
        for item in range(slopes.size):
            target = level * slopes[item] - exposures[item]
            added[item] = fast_min(fast_max(target, 0.0), cap)
            rate = slopes[item] if (target > 0) & (target < cap) else 0.0
            total += added[item]
            max_added = fast_max(max_added, added[item])
            sales += weights[item] * added[item]
            total_rate += rate
            sales_rate += weights[item] * rate

        excess = sales + fast_max(span, total / max_size) - customers
        all_capped = excess < 0 and total >= 0.999 * cap * slopes.size
        if total > 0 and (abs(excess) < _COST_TOLERANCE * customers or all_capped):
            break
        if excess > 0:
            high = level
        else:
            low = level
        level -= excess / (sales_rate + (total_rate / max_size if total > span * max_size else 0.0) + 1e-100)
        if not low < level < high:
            level = math.sqrt(low * high)
    return total, max_added
