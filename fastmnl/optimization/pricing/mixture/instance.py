"""The arrays of a pricing problem for a mixture, and the evaluation of a solution."""

import math
from typing import NamedTuple

import numpy as np

from fastmnl._jit.decorators import jit_force_inline, jit_no_allocation
from fastmnl._jit.intrinsics import fast_exp, fast_max, fast_min
from fastmnl._utils import checks
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InputError
from fastmnl.models.mixture import ZERO_WEIGHT_UTILITY
from fastmnl.optimization.pricing.bounds import format_bound_option
from fastmnl.optimization.problem import PricingProblem

MAX_ENTRY_COUNT = 30_000_000
"""The maximum of item_count * segment_count. The search holds about five arrays of that size."""
STEPS_PER_WEIGHT = 3
"""The cost of computing and summing one weight, in the steps of a `WorkBudget`."""
_MIN_EXPONENT = -600.0
_MAX_EXPONENT = 300.0


class Instance(NamedTuple):
    """Item j at price p has the utility utilities[j, k] - sensitivities[j, k] * p in segment k."""

    utilities: FloatArray  # shape (item_count, segment_count)
    sensitivities: FloatArray  # shape (item_count, segment_count)
    shares: FloatArray  # all positive
    costs: FloatArray
    lower: FloatArray  # finite
    upper: FloatArray  # finite where a sensitivity is at most 0
    is_available: BoolArray
    is_forced: BoolArray


class Solution(NamedTuple):
    items: IntArray  # ascending
    prices: FloatArray  # of all items, offered or not
    profit: float


class SegmentSums(NamedTuple):
    """The logit sums of an offer set, shape (segment_count,). All weights are divided by exp(shifts)."""

    shifts: FloatArray
    total_weights: FloatArray  # with the outside option
    profits: FloatArray


def build_instance(problem: PricingProblem) -> Instance:
    """Validate `problem`, and raise its lower bounds to prices that some optimal solution satisfies."""
    mixture, constraints, limits = problem.model, problem.constraints, problem.price_limits
    costs = checks.check_finite("costs", problem.costs).copy()
    checks.check_same_length("utilities", mixture.item_count, "costs", costs.size)
    if costs.size * mixture.shares.size > MAX_ENTRY_COUNT:
        raise InputError(
            f"{costs.size:,} items with {mixture.shares.size:,} segments are too many to price: "
            f"items times segments may be at most {MAX_ENTRY_COUNT:,}"
        )
    is_available = problem.available.copy() if problem.available.size else np.ones(costs.size, np.bool_)
    is_forced = np.zeros(costs.size, np.bool_)
    is_forced[constraints.forced] = True
    has_customers = mixture.shares > 0
    utilities = mixture.utilities.T.compress(has_customers, axis=1)
    sensitivities = mixture.check_sensitivities(problem.sensitivities).T.compress(has_customers, axis=1)
    if (is_unsold := (utilities <= ZERO_WEIGHT_UTILITY) | ~is_available[:, None]).any():
        # The sensitivity of a weight of 0 must not affect the price bounds.
        largest = sensitivities.max(axis=1, where=~is_unsold, initial=0, keepdims=True)
        np.copyto(sensitivities, np.where(largest > 0, largest, 1), where=is_unsold)
        utilities[is_unsold] = -math.inf

    lower = np.where(is_available, -math.inf if limits is None else limits.lower, 0.0)
    upper = np.where(is_available, math.inf if limits is None else limits.upper, 0.0)
    if sensitivities.min(initial=1) > 0:
        # A segment's profit increases in a price up to cost + profit + 1 / sensitivity. Only forced items cause a loss.
        floors = costs + (upper - costs).min(where=is_forced, initial=0) + 1 / sensitivities.max(axis=1)
        if limits is not None and limits.endings.size:
            floors = limits.round_down(floors)
    else:
        counts = np.count_nonzero(sensitivities <= 0, axis=1) * np.isinf(upper)
        if counts.any():
            raise InputError(
                f"demand for {problem.describe_item(int(counts.argmax()))} does not decrease with price in "
                f"{counts.max():,} of {mixture.shares.size:,} segments, so prices need {format_bound_option('max')}"
            )
        floors = np.where(np.isinf(lower), 0, lower)
    shares = mixture.shares[has_customers]
    return Instance(utilities, sensitivities, shares, costs, floors.clip(lower, upper), upper, is_available, is_forced)


def allocate_sums(instance: Instance) -> SegmentSums:
    return SegmentSums(*np.empty((3, instance.shares.size)))


def evaluate_solution(instance: Instance, items: IntArray, prices: FloatArray) -> Solution:
    weights = np.empty((items.size, instance.shares.size))
    return Solution(items, prices, compute_profit(instance, items, prices[items], weights, allocate_sums(instance)))


@jit_force_inline
def compute_weight(exponent: float) -> float:
    """Return exp(exponent), clamped so that products of weights are neither subnormal nor infinite."""
    return fast_exp(fast_min(fast_max(exponent, _MIN_EXPONENT), _MAX_EXPONENT))


@jit_no_allocation
def compute_profit(
    instance: Instance, items: IntArray, prices: FloatArray, weights: FloatArray, sums: SegmentSums
) -> float:
    """Return the profit of `items` at `prices`, and fill `sums` and `weights`, shape (len(items), segment_count)."""
    utilities, sensitivities, shares, costs = instance[:4]
    shifts, total_weights, profits = sums
    shifts[:] = 0.0
    for row, item in enumerate(items):
        for segment in range(shares.size):
            weights[row, segment] = utilities[item, segment] - sensitivities[item, segment] * prices[row]
            shifts[segment] = fast_max(shifts[segment], weights[row, segment])
    for row in range(items.size):
        for segment in range(shares.size):
            weights[row, segment] -= shifts[segment]
    # A flat loop vectorizes for any number of segments.
    entries = weights.reshape(-1)
    for entry in range(entries.size):
        entries[entry] = compute_weight(entries[entry])
    for segment in range(shares.size):
        total_weights[segment] = compute_weight(-shifts[segment])
        profits[segment] = 0.0
    for row, item in enumerate(items):
        margin = prices[row] - costs[item]
        for segment in range(shares.size):
            total_weights[segment] += weights[row, segment]
            profits[segment] += weights[row, segment] * margin
    profit = 0.0
    for segment in range(shares.size):
        profits[segment] /= total_weights[segment]
        profit += shares[segment] * profits[segment]
    return profit
