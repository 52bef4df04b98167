"""A local maximum over the prices of a fixed assortment, by projected L-BFGS with a diagonal preconditioner.

The preconditioner is the diagonal of the Hessian. Under the MNL, its step is near the fixed-point iteration
margin = profit + 1 / sensitivity, and it does not depend on an item's market share.
"""

import math

import numpy as np

from fastmnl._jit.decorators import jit_kernel, jit_reduction, jit_subroutine
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.optimization.branch_and_bound.work_budget import WorkBudget
from fastmnl.optimization.pricing.mixture.instance import (
    STEPS_PER_WEIGHT,
    Instance,
    SegmentSums,
    Solution,
    allocate_sums,
    compute_profit,
)
from fastmnl.optimization.pricing.options import MIXTURE_SEARCH

_CHUNK_ENTRY_COUNT = 5_000_000
"""The number of weights that the kernel computes between two checks of the budget."""
_MIN_STEP_LENGTH = 1e-4


def ascend(instance: Instance, start: Solution, tolerance: float, budget: WorkBudget) -> Solution:
    """Improve the prices of `start` until the predicted relative gain of a step is at most `tolerance`."""
    items, prices = start.items, start.prices.copy()
    offered_prices = prices[items]
    weights, sums = np.empty((items.size, instance.shares.size)), allocate_sums(instance)
    limit = min(max(_CHUNK_ENTRY_COUNT // max(weights.size, 1), 3), MIXTURE_SEARCH.max_iteration_count)
    profit = start.profit
    for _ in range(MIXTURE_SEARCH.max_iteration_count // limit):
        profit, evaluation_count = _run_lbfgs(instance, items, offered_prices, weights, sums, tolerance, limit)
        budget.charge_steps(STEPS_PER_WEIGHT * evaluation_count * weights.size)
        if evaluation_count <= limit or budget.exhausted:
            break
    prices[items] = offered_prices
    return Solution(items, prices, profit)


@jit_kernel
def _run_lbfgs(
    instance: Instance,
    items: IntArray,
    prices: FloatArray,
    weights: FloatArray,
    sums: SegmentSums,
    tolerance: float,
    iteration_limit: int,
) -> tuple[float, int]:
    """Update `prices` in place. Return their profit and the number of evaluations."""
    history_size = MIXTURE_SEARCH.history_size
    steps, differences = np.empty((history_size, items.size)), np.empty((history_size, items.size))
    curvatures, coefficients = np.empty(history_size), np.empty(history_size)
    gradient, scales = np.empty(items.size), np.empty(items.size)
    direction, trial = np.empty(items.size), np.empty(items.size)
    profit = compute_profit(instance, items, prices, weights, sums)
    _fill_derivatives(instance, items, prices, weights, sums, gradient, scales)
    evaluation_count, pair_count = 1, 0
    for _ in range(iteration_limit):
        # The two-loop recursion. A price at an active bound has a gradient and a scale of 0.
        oldest = max(pair_count - history_size, 0)
        for row in range(items.size):
            direction[row] = gradient[row]
        for pair in range(pair_count - 1, oldest - 1, -1):
            slot = pair % history_size
            coefficients[slot] = _compute_dot_product(steps[slot], direction) / curvatures[slot]
            _add_multiple(direction, -coefficients[slot], differences[slot])
        for row in range(items.size):
            direction[row] *= scales[row]
        for pair in range(oldest, pair_count):
            slot = pair % history_size
            correction = _compute_dot_product(differences[slot], direction) / curvatures[slot]
            _add_multiple(direction, coefficients[slot] - correction, steps[slot])
        if not _compute_dot_product(gradient, direction) > tolerance * abs(profit):
            break

        step_length, trial_profit = 1.0, -math.inf
        while step_length > _MIN_STEP_LENGTH and not trial_profit > profit:
            for row, item in enumerate(items):
                price = prices[row] + step_length * direction[row] if scales[row] else prices[row]
                trial[row] = min(max(price, instance.lower[item]), instance.upper[item])
            trial_profit = compute_profit(instance, items, trial, weights, sums)
            evaluation_count += 1
            step_length /= 4
        if not trial_profit > profit:
            if pair_count == 0:
                break
            pair_count = 0
            continue

        slot = pair_count % history_size
        for row in range(items.size):
            steps[slot, row] = trial[row] - prices[row]
            differences[slot, row] = gradient[row]
            prices[row] = trial[row]
        profit = trial_profit
        _fill_derivatives(instance, items, prices, weights, sums, gradient, scales)
        _add_multiple(differences[slot], -1.0, gradient)
        curvatures[slot] = _compute_dot_product(steps[slot], differences[slot])
        pair_count = pair_count + 1 if curvatures[slot] > 0 else 0
    return profit, evaluation_count


@jit_reduction
def _fill_derivatives(
    instance: Instance,
    items: IntArray,
    prices: FloatArray,
    weights: FloatArray,
    sums: SegmentSums,
    gradient: FloatArray,
    scales: FloatArray,
) -> None:
    """Fill the projected gradient and the preconditioner. This overwrites `sums.shifts`."""
    exposures = sums.shifts
    for segment in range(exposures.size):
        exposures[segment] = instance.shares[segment] / sums.total_weights[segment]
    for row, item in enumerate(items):
        margin = prices[row] - instance.costs[item]
        slope = curvature = response = 0.0
        for segment in range(exposures.size):
            sales = exposures[segment] * weights[row, segment]
            sensitivity = instance.sensitivities[item, segment]
            elasticity = sensitivity * (margin - sums.profits[segment])
            slope += sales * (1 - elasticity)
            curvature += sales * sensitivity * (2 - elasticity)
            response += sales * abs(sensitivity)
        is_active = prices[row] >= instance.upper[item] if slope > 0 else prices[row] <= instance.lower[item]
        # Where the profit is convex or flat, the step is limited to the price range.
        curvature = max(curvature, MIXTURE_SEARCH.min_curvature * response)
        curvature = max(curvature, abs(slope) / (instance.upper[item] - instance.lower[item] + 1e-300), 1e-300)
        gradient[row] = 0.0 if is_active else slope
        scales[row] = 0.0 if is_active else 1 / curvature


@jit_reduction
def _compute_dot_product(first: FloatArray, second: FloatArray) -> float:
    total = 0.0
    for index in range(first.size):
        total += first[index] * second[index]
    return total


@jit_subroutine
def _add_multiple(target: FloatArray, factor: float, source: FloatArray) -> None:
    for index in range(target.size):
        target[index] += factor * source[index]
