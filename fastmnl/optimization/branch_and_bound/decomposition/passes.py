"""The kernels that process a range of segments. Each returns after `max_steps`, so that Python can check the time."""

import math
from typing import NamedTuple

from fastmnl._jit.decorators import jit_no_allocation, jit_subroutine
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.optimization.branch_and_bound.decomposition.bundle import (
    UNUSED,
    Bundle,
    add_marginals,
    compute_set_sums,
    find_extreme_slots,
    get_bundle,
    insert_set,
    run_frank_wolfe,
    search_new_set,
)
from fastmnl.optimization.branch_and_bound.decomposition.subproblem import Subproblem, Workspace, bound_subproblem
from fastmnl.optimization.branch_and_bound.options import DECOMPOSITION

TARGET, METRIC, PENALTY, MAGNITUDE, LOSS = range(5)
"""The rows of the totals over segments, weighted by share: of p + c y, c, p, |p| and the loss from forcing the item."""
TOTAL_COUNT = 5
_FRANK_WOLFE_ITERATIONS = 3
_ROTATION_STRIDE = 7
_MAX_PENALTY = 2.0
"""Revenues are within ±1, so no marginal revenue is larger."""


class Segments(NamedTuple):
    """The segments' data at one node."""

    shares: FloatArray  # shape (segment_count,), as are the next four
    numerators: FloatArray
    total_weights: FloatArray
    reference_weights: FloatArray  # an item's step size is proportional to its purchase probability against this
    reference_revenues: FloatArray  # the segment's scale of revenue, for step sizes and tolerances
    revenues: FloatArray  # shape (free_count,)
    weights: FloatArray  # shape (segment_count, free_count)
    penalties: FloatArray  # shape (segment_count, free_count)
    min_revenue: float
    min_size: int
    capacity: int


class Iteration(NamedTuple):
    """The parameters of one ADMM iteration."""

    number: int
    consensus: FloatArray  # shape (free_count,)
    shifts: FloatArray  # shape (free_count,): the penalties grow by c (y - shifts)
    min_step_size: float
    tolerance: float  # of the subproblems, relative to the reference revenues; NaN to compute no bound


@jit_subroutine
def _get_subproblem(segments: Segments, segment: int) -> Subproblem:
    numerator, total_weight = segments.numerators[segment], segments.total_weights[segment]
    min_revenue = min(segments.min_revenue, numerator / total_weight)
    weights = segments.weights[segment]
    return Subproblem(
        segments.revenues, weights, numerator, total_weight, min_revenue, segments.min_size, segments.capacity
    )


@jit_no_allocation
def load_segments(
    segments: Segments,
    bundles: Bundle,
    weights: FloatArray,
    free: IntArray,
    start_set: IntArray,
    old_bundles: Bundle,
    new_indices: IntArray,
    old_penalties: FloatArray,
    old_columns: IntArray,
    start: int,
    stop: int,
) -> None:
    """Fill the weights, penalties and bundles of the segments from `start` to `stop`.

    The penalties are the columns `old_columns` of `old_penalties`, or if that is empty the marginal revenues at
    `start_set`. The bundles are `old_bundles`, with each index mapped by `new_indices` and removed if that gives -1.
    """
    for index in range(free.size):
        for segment in range(start, stop):
            segments.weights[segment, index] = weights[free[index], segment]
    for segment in range(start, stop):
        subproblem = _get_subproblem(segments, segment)
        penalties = segments.penalties[segment]
        if old_penalties.size:
            for index in range(free.size):
                penalties[index] = old_penalties[segment, old_columns[index]]
        else:
            _fill_marginal_revenues(subproblem, start_set, penalties)
        _map_bundle(subproblem, get_bundle(old_bundles, segment), new_indices, start_set, get_bundle(bundles, segment))


@jit_subroutine
def _fill_marginal_revenues(subproblem: Subproblem, indices: IntArray, penalties: FloatArray) -> None:
    numerator, total_weight = compute_set_sums(subproblem, indices, -1)
    revenue = numerator / total_weight
    for index in range(penalties.size):
        weight = subproblem.weights[index]
        penalties[index] = weight * (subproblem.revenues[index] - revenue) / (total_weight + weight)
    for index in indices:
        weight = subproblem.weights[index]
        rest = max(total_weight - weight, subproblem.total_weight)
        penalties[index] = min(max(weight * (subproblem.revenues[index] - revenue) / rest, -_MAX_PENALTY), _MAX_PENALTY)
    for index in range(penalties.size):
        penalties[index] = max(penalties[index], DECOMPOSITION.negative_fraction * penalties[index])


@jit_subroutine
def _map_bundle(
    subproblem: Subproblem, old: Bundle, new_indices: IntArray, start_set: IntArray, bundle: Bundle
) -> None:
    """Copy the sets of `old` that still have a feasible size. If none has, use `start_set`."""
    total = 0.0
    for slot in range(min(old.sizes.size, bundle.sizes.size)):
        size = 0
        for position in range(old.sizes[slot]):
            index = new_indices[old.sets[slot, position]]
            if index >= 0 and size < subproblem.capacity:
                bundle.sets[slot, size] = index
                size += 1
        if old.sizes[slot] != UNUSED and size >= subproblem.min_size:
            bundle.sizes[slot] = size
            bundle.probabilities[slot] = old.probabilities[slot]
            total += old.probabilities[slot]
    if not total > 0:
        for position in range(start_set.size):
            bundle.sets[0, position] = start_set[position]
        bundle.sizes[0] = start_set.size
        bundle.probabilities[0] = total = 1.0
    for slot in range(bundle.sizes.size):
        numerator, total_weight = compute_set_sums(subproblem, bundle.sets[slot, : max(bundle.sizes[slot], 0)], -1)
        bundle.revenues[slot] = numerator / total_weight
        bundle.probabilities[slot] /= total


@jit_no_allocation
def update_segments(
    segments: Segments,
    bundles: Bundle,
    iteration: Iteration,
    workspace: Workspace,
    scratch: FloatArray,
    totals: FloatArray,
    bounds: FloatArray,
    start: int,
    stop: int,
    max_steps: int,
    target_steps: float,
) -> tuple[int, int]:
    """Run an ADMM iteration on the segments from `start`. Return the first unprocessed segment and the step count.

    Add to `totals`, shape (TOTAL_COUNT, free_count). If `iteration` has a tolerance, fill `bounds`, shape
    (segment_count,), by about `target_steps` per subproblem at most.
    """
    step_sizes, gradient = scratch[0], scratch[1]
    steps = 0
    for segment in range(start, stop):
        if steps >= max_steps:
            return segment, steps
        subproblem = _get_subproblem(segments, segment)
        bundle = get_bundle(bundles, segment)
        share = segments.shares[segment]
        penalties = segments.penalties[segment]
        scale = DECOMPOSITION.step_size * segments.reference_revenues[segment]
        reference_weight = segments.reference_weights[segment]
        for index in range(penalties.size):
            weight = subproblem.weights[index]
            step_sizes[index] = scale * weight / (reference_weight + weight) + iteration.min_step_size
        if iteration.shifts.size:
            _add_residuals(bundle, step_sizes, iteration.shifts, penalties, penalties)
        _add_residuals(bundle, step_sizes, iteration.consensus, penalties, gradient)
        steps += 2 * penalties.size + bundle.sets.size

        if not math.isnan(iteration.tolerance):
            known_value = find_extreme_slots(bundle, penalties)[1]
            tolerance = iteration.tolerance * segments.reference_revenues[segment]
            bound, size, bound_steps = bound_subproblem(
                subproblem, penalties, workspace, known_value, tolerance, target_steps
            )
            steps += bound_steps
            bounds[segment] = bound
            for index in range(penalties.size):
                totals[PENALTY, index] += share * penalties[index]
                totals[MAGNITUDE, index] += share * abs(penalties[index])
                totals[LOSS, index] += share * (bound - workspace.forced_bounds[index])
            if size >= 0:
                insert_set(subproblem, bundle, workspace.best_set[:size], step_sizes, gradient)

        best_value, first_steps = run_frank_wolfe(bundle, step_sizes, gradient, _FRANK_WOLFE_ITERATIONS)
        size, value, search_steps = search_new_set(subproblem, bundle, gradient, workspace, _ROTATION_STRIDE * iteration.number)
        if value > best_value:
            insert_set(subproblem, bundle, workspace.best_set[:size], step_sizes, gradient)
        steps += first_steps + search_steps + run_frank_wolfe(bundle, step_sizes, gradient, _FRANK_WOLFE_ITERATIONS)[1]
        for index in range(penalties.size):
            totals[TARGET, index] += share * (gradient[index] + step_sizes[index] * iteration.consensus[index])
            totals[METRIC, index] += share * step_sizes[index]
    return stop, steps


@jit_subroutine
def _add_residuals(
    bundle: Bundle, step_sizes: FloatArray, consensus: FloatArray, penalties: FloatArray, result: FloatArray
) -> None:
    """Fill `result` with p + c (y - z)."""
    for index in range(penalties.size):
        result[index] = penalties[index] - step_sizes[index] * consensus[index]
    add_marginals(bundle, step_sizes, 1.0, result)
