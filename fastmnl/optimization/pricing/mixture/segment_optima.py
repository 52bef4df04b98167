"""Each segment's optimal profit with its own assortment and prices. Their mean bounds the mixture's profit."""

import math

import numpy as np

from fastmnl._jit.decorators import jit_kernel, jit_subroutine
from fastmnl._jit.intrinsics import fast_max, fast_min
from fastmnl._utils.checks import FloatArray
from fastmnl.optimization.branch_and_bound.work_budget import WorkBudget
from fastmnl.optimization.constraints.cardinality import Constraints
from fastmnl.optimization.pricing.mixture.instance import STEPS_PER_WEIGHT, Instance, compute_weight
from fastmnl.optimization.pricing.options import PRICING

_RELATIVE_TOLERANCE = 1e-13
_CHUNK_ENTRY_COUNT = 200_000


def compute_segment_optima(instance: Instance, constraints: Constraints, budget: WorkBudget) -> FloatArray:
    """Return an upper bound on each segment's profit: inf for those that `budget` does not reach.

    Group limits are relaxed to a limit on their total.
    """
    free_capacity = constraints.capacity - constraints.forced.size
    if constraints.group_capacities.size:
        free_capacity = min(free_capacity, int(constraints.group_capacities.clip(max=free_capacity).sum()))
    optima = np.full(instance.shares.size, math.inf)
    chunk_size = math.ceil(_CHUNK_ENTRY_COUNT / max(instance.costs.size, 1))
    for start in range(0, optima.size, chunk_size):
        iteration_count = _fill_optima(instance, free_capacity, start, optima[start : start + chunk_size])
        budget.charge_steps(2 * STEPS_PER_WEIGHT * iteration_count * instance.costs.size)
        if budget.exhausted:
            break
    return optima


@jit_kernel
def _fill_optima(instance: Instance, free_capacity: int, start: int, optima: FloatArray) -> int:
    """Solve the segments from `start` by Dinkelbach's method with extrapolation. Return the number of iterations."""
    workspace = np.empty((5, instance.costs.size))
    total_count = 0
    for index in range(optima.size):
        for item in range(instance.costs.size):
            workspace[0, item] = instance.utilities[item, start + index]
            workspace[1, item] = instance.sensitivities[item, start + index]
        profit = _solve_subproblem(instance, free_capacity, 0.0, workspace)
        step_size = 0.0
        while True:
            total_count += 1
            target = profit + step_size + _RELATIVE_TOLERANCE * abs(profit)
            attained = _solve_subproblem(instance, free_capacity, target, workspace)
            if attained > target:
                # At a high purchase probability, a plain iteration gains only about 1 / sensitivity.
                is_slow = attained - target > abs(profit) * 1e-3
                step_size = PRICING.step_growth * (attained - profit) if is_slow else 0.0
            elif step_size > 0:
                step_size = 0.0
            else:
                break
            profit = max(profit, attained)
        optima[index] = target
    return total_count


@jit_subroutine
def _select_price(cost: float, sensitivity: float, lower: float, upper: float) -> float:
    """Return the price within the bounds that maximizes (price - cost) * exp(-sensitivity * price)."""
    if sensitivity > 0:
        return fast_min(fast_max(cost + 1 / sensitivity, lower), upper)
    return upper if upper - cost >= (lower - cost) * math.exp(sensitivity * (upper - lower)) else lower


@jit_kernel
def _solve_subproblem(instance: Instance, free_capacity: int, target: float, workspace: FloatArray) -> float:
    """Return the profit of the solution that maximizes the sum of (margin - target) * weight.

    That profit is at most `target` only if the optimal profit is. The first two rows of `workspace` hold the
    segment's utilities and sensitivities.
    """
    utilities, sensitivities, margins = workspace[0], workspace[1], workspace[2]
    weights, scores = workspace[3], workspace[4]
    shift = 0.0
    for item in range(margins.size):
        cost = instance.costs[item]
        price = _select_price(cost + target, sensitivities[item], instance.lower[item], instance.upper[item])
        margins[item] = price - cost
        is_useful = instance.is_forced[item] or margins[item] > target
        weights[item] = utilities[item] - sensitivities[item] * price if is_useful else -math.inf
        shift = fast_max(shift, weights[item])
    for item in range(margins.size):
        weights[item] = compute_weight(weights[item] - shift) * (weights[item] > -math.inf)
        scores[item] = 0.0 if instance.is_forced[item] else weights[item] * (margins[item] - target)
    threshold, tie_count = -math.inf, 0
    if free_capacity < scores.size:
        threshold = np.partition(scores, scores.size - free_capacity - 1)[scores.size - free_capacity - 1]
        tie_count = free_capacity
        for score in scores:
            tie_count -= score > threshold
    numerator, total_weight = 0.0, compute_weight(-shift)
    for item in range(margins.size):
        if not instance.is_forced[item] and scores[item] <= threshold:
            if scores[item] < threshold or tie_count == 0:
                continue
            tie_count -= 1
        numerator += weights[item] * margins[item]
        total_weight += weights[item]
    return numerator / total_weight
