"""The master problem: the consensus among the segments, and the bound on the penalties that a feasible set earns."""

import math
from typing import NamedTuple

import numpy as np

from fastmnl._jit.decorators import jit_no_allocation, jit_subroutine
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.optimization.branch_and_bound.problem import HIGH, LOW, ROUNDING_ERROR, Node, Problem

_MAX_NEWTON_ITERATIONS = 40
_ACTIVITY_TOLERANCE = 1e-6


class Rows(NamedTuple):
    """The rules on a node's free items, in compressed sparse row form."""

    starts: IntArray  # shape (row_count + 1,)
    indices: IntArray  # among the free items
    coefficients: FloatArray
    slack: FloatArray  # shape (2, row_count)


def build_rows(problem: Problem, node: Node) -> Rows:
    coefficients = problem.coefficients[node.free].T
    is_nonzero = coefficients != 0
    rows = problem.rows[node.free].T[is_nonzero]
    order = np.argsort(rows, kind="stable")
    starts = np.searchsorted(rows[order], np.arange(node.slack.shape[1] + 1))
    return Rows(starts, np.nonzero(is_nonzero)[1][order], coefficients[is_nonzero][order], node.slack)


def compute_master_bound(
    rows: Rows, multipliers: FloatArray, penalties: FloatArray, magnitudes: FloatArray
) -> tuple[float, FloatArray]:
    """Bound the sum of `penalties` over a feasible set, for any row `multipliers`. Also return the reduced costs.

    `magnitudes` holds the sum of the absolute terms of each penalty, for the rounding allowance.
    """
    dual_terms = np.repeat(multipliers, np.diff(rows.starts)) * rows.coefficients
    reduced_costs = penalties - np.bincount(rows.indices, dual_terms, penalties.size)
    reduced_costs += ROUNDING_ERROR * (magnitudes + np.bincount(rows.indices, np.abs(dual_terms), penalties.size))
    binds = multipliers != 0
    terms = multipliers[binds] * np.where(multipliers > 0, rows.slack[HIGH], rows.slack[LOW])[binds]
    return float(terms.sum() + ROUNDING_ERROR * np.abs(terms).sum() + reduced_costs.clip(0).sum()), reduced_costs


@jit_no_allocation
def project_onto_rows(rows: Rows, multipliers: FloatArray, point: FloatArray, inverse_metric: FloatArray) -> int:
    """Run one sweep of dual coordinate ascent for the projection of `point` onto the rows and the unit cube.

    Update `multipliers`, and shift `point` so that clipping it to [0, 1] gives the projection. Return the step count.
    """
    for row in range(multipliers.size):
        _shift_point(rows, row, multipliers[row], point, inverse_metric)
    steps = 0
    for row in range(multipliers.size):
        multiplier, pass_count = _solve_row(rows, row, multipliers[row], point, inverse_metric)
        _shift_point(rows, row, multiplier - multipliers[row], point, inverse_metric)
        multipliers[row] = multiplier
        steps += (pass_count + 2) * (rows.starts[row + 1] - rows.starts[row] + 1)
    return steps


@jit_subroutine
def _shift_point(rows: Rows, row: int, change: float, point: FloatArray, inverse_metric: FloatArray) -> None:
    for entry in range(rows.starts[row], rows.starts[row + 1]):
        point[rows.indices[entry]] -= change * rows.coefficients[entry] * inverse_metric[rows.indices[entry]]


@jit_subroutine
def _compute_activity(
    rows: Rows, row: int, change: float, point: FloatArray, inverse_metric: FloatArray
) -> tuple[float, float]:
    """Compute the row's activity after its multiplier grows by `change`, and the rate at which the activity falls."""
    activity = rate = 0.0
    for entry in range(rows.starts[row], rows.starts[row + 1]):
        coefficient = rows.coefficients[entry]
        sensitivity = coefficient * inverse_metric[rows.indices[entry]]
        value = point[rows.indices[entry]] - change * sensitivity
        activity += coefficient * min(max(value, 0.0), 1.0)
        rate += coefficient * sensitivity if 0 < value < 1 else 0.0
    return activity, rate


@jit_subroutine
def _solve_row(
    rows: Rows, row: int, previous: float, point: FloatArray, inverse_metric: FloatArray
) -> tuple[float, int]:
    """Return the multiplier at which `row` holds, by Newton's method with bisection, and the number of passes."""
    activity, _ = _compute_activity(rows, row, -previous, point, inverse_metric)
    if rows.slack[LOW, row] - _ACTIVITY_TOLERANCE <= activity <= rows.slack[HIGH, row] + _ACTIVITY_TOLERANCE:
        return 0.0, 1
    side = HIGH if activity > rows.slack[HIGH, row] else LOW
    sign = 1.0 if side == HIGH else -1.0
    # Beyond `high`, every item of the row is at 0 or 1.
    low = high = 0.0
    for entry in range(rows.starts[row], rows.starts[row + 1]):
        sensitivity = sign * rows.coefficients[entry] * inverse_metric[rows.indices[entry]]
        high = max(high, sign * previous + (point[rows.indices[entry]] - (sensitivity < 0)) / sensitivity)
    magnitude = min(max(sign * previous, low), high)
    for iteration in range(_MAX_NEWTON_ITERATIONS):
        activity, rate = _compute_activity(rows, row, sign * magnitude - previous, point, inverse_metric)
        excess = sign * (activity - rows.slack[side, row])
        if abs(excess) <= _ACTIVITY_TOLERANCE:
            return sign * magnitude, iteration + 3
        if excess > 0:
            low = magnitude
        else:
            high = magnitude
        magnitude += excess / rate
        if not low < magnitude < high:
            magnitude = (low + high) / 2
    return sign * magnitude if math.isfinite(magnitude) else 0.0, _MAX_NEWTON_ITERATIONS + 2
