"""A primal-dual interior-point method for one arm's program, much faster than a general conic solver.

With only linear rows, the program is a weighted analytic center: maximize sum(weights * log(slack)), where slack =
bounds - matrix @ x. Newton's method follows the central path, slack * multiplier = weight + tau, as the barrier
parameter tau decreases. Its solutions are certified like those of any other solver.
"""

import math
from typing import NamedTuple

import numpy as np

from fastmnl._jit.decorators import jit_inline, jit_no_allocation
from fastmnl._jit.intrinsics import Pointer, get_pointer
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.structured.bound.cholesky import solve_banded
from fastmnl.structured.bound.null_space import CsrMatrix, Subproblem

_MAX_ITERATIONS = 80
_MAX_PADDING = 0.1
"""Initial slacks are at least the magnitude of the target's bound, capped at this value."""
_FRACTION_TO_BOUNDARY = 0.99
"""A step covers at most this fraction of the distance to a zero slack or multiplier."""
_FEASIBILITY_TOLERANCE = 1e-10
_UNBOUNDED = 1e9
"""A loss above this multiple of the total weight indicates that the target is infeasible."""
_MIN_FINAL_STEP = 0.9
_TAU_FLOOR = 0.1
"""The minimum tau, as a fraction of the error tolerance per row."""
_TINY = 1e-300


class TargetConstraints(NamedTuple):
    """One program per entry i, with the additional constraint `rows[i] @ x <= bounds[i]`."""

    rows: FloatArray
    bounds: FloatArray
    losses: FloatArray
    """Estimates of the objective value at x = 0 minus each optimal value."""


class _Iterate(NamedTuple):
    """Pointers to one program and its iterate. The target row is the last row."""

    row_count: int
    width: int
    starts: Pointer
    columns: Pointer
    values: Pointer
    bounds: Pointer
    weights: Pointer
    x: Pointer
    dual: Pointer
    slack: Pointer
    residual: Pointer
    """The primal residual bounds - matrix @ x - slack. It starts at or below 0 and shrinks with each step."""
    x_step: Pointer
    dual_step: Pointer
    slack_step: Pointer
    normal: Pointer
    """The lower triangle of the normal equations, whose row i starts at band_starts[i]."""
    band_starts: Pointer


def solve_interior_point(
    subproblem: Subproblem, slack: FloatArray, weights: FloatArray, targets: TargetConstraints, accuracy: float
) -> tuple[FloatArray, FloatArray]:
    """Solve one program per target. Return the primal points and the multipliers, with the target's last.

    Only linear rows are enforced. The cones get zero multipliers, which is correct if they are inactive.
    """
    count, width = targets.rows.shape
    linear_count = subproblem.linear_count
    entry_count = subproblem.sparse.starts[linear_count]
    # The linear rows, with capacity for the target row.
    matrix = CsrMatrix(
        np.concatenate([subproblem.sparse.starts[: linear_count + 1], [0]]),
        np.concatenate([subproblem.sparse.columns[:entry_count], np.empty(width, np.int64)]),
        np.concatenate([subproblem.sparse.values[:entry_count], np.empty(width)]),
    )
    row_workspace = np.zeros((6, linear_count + 1))
    row_workspace[0, :-1] = slack[:linear_count]
    row_workspace[1, :-1] = weights[:linear_count]
    column_workspace = np.empty((1 + width, width))
    points = np.zeros((count, width))
    duals = np.zeros((count, slack.size + 1))
    _solve_programs(
        matrix, targets, accuracy, row_workspace, column_workspace, np.empty(width, np.int64), points, duals
    )
    return points, duals


@jit_no_allocation
def _solve_programs(
    matrix: CsrMatrix,
    targets: TargetConstraints,
    accuracy: float,
    row_workspace: FloatArray,
    column_workspace: FloatArray,
    band_starts: IntArray,
    points: FloatArray,
    duals: FloatArray,
) -> None:
    row_count = row_workspace.shape[1]
    for program in range(len(points)):
        iterate = _Iterate(
            row_count=row_count,
            width=band_starts.size,
            starts=get_pointer(matrix.starts),
            columns=get_pointer(matrix.columns),
            values=get_pointer(matrix.values),
            bounds=get_pointer(row_workspace[0]),
            weights=get_pointer(row_workspace[1]),
            x=get_pointer(points[program]),
            dual=get_pointer(duals[program]),
            slack=get_pointer(row_workspace[2]),
            residual=get_pointer(row_workspace[3]),
            x_step=get_pointer(column_workspace[0]),
            dual_step=get_pointer(row_workspace[4]),
            slack_step=get_pointer(row_workspace[5]),
            normal=get_pointer(column_workspace[1:]),
            band_starts=get_pointer(band_starts),
        )
        _set_target(iterate, targets.rows[program], targets.bounds[program])
        _follow_central_path(iterate, targets.losses[program], accuracy)
        # The target's multiplier belongs after those of the cones.
        alpha = iterate.dual[row_count - 1]
        iterate.dual[row_count - 1] = 0.0
        duals[program, -1] = alpha


@jit_inline
def _set_target(iterate: _Iterate, row: FloatArray, bound: float) -> None:
    end = iterate.starts[iterate.row_count - 1]
    for column in range(iterate.width):
        if row[column] != 0:
            iterate.columns[end] = column
            iterate.values[end] = row[column]
            end += 1
    iterate.starts[iterate.row_count] = end
    iterate.bounds[iterate.row_count - 1] = bound


@jit_inline
def _follow_central_path(iterate: _Iterate, estimated_loss: float, accuracy: float) -> None:
    """Iterate until the error is below `accuracy` times the loss, or the iteration diverges."""
    target = iterate.row_count - 1
    tau = estimated_loss
    total_weight = _initialize_iterate(iterate, tau)
    for _ in range(_MAX_ITERATIONS):
        _find_x_step(iterate, tau)
        max_decrease = _find_row_steps(iterate, tau)
        if not max_decrease < math.inf:
            break
        length = min(1.0, _FRACTION_TO_BOUNDARY / max_decrease)
        error, max_violation = _apply_step(iterate, length)
        # The target's multiplier times its required increase bounds the loss, and diverges if it is infeasible.
        loss = (
            max(-iterate.dual[target] * iterate.bounds[target], 0.0) if iterate.bounds[target] < 0 else estimated_loss
        )
        converged = error <= accuracy * loss and max_violation <= _FEASIBILITY_TOLERANCE and length > _MIN_FINAL_STEP
        if converged or loss > _UNBOUNDED * total_weight:
            break
        tau = _update_tau(tau, length, _TAU_FLOOR * accuracy * loss / iterate.row_count)


@jit_inline
def _update_tau(tau: float, length: float, floor: float) -> float:
    """Decrease the barrier parameter, faster after a longer step, which indicates proximity to the central path."""
    if length > 0.5:
        factor = 0.03 if length == 1 else 0.1 if length > 0.8 else 0.3
        return max(tau * factor, floor)
    return tau


@jit_inline
def _initialize_iterate(iterate: _Iterate, tau: float) -> float:
    """Start at x = 0 with padded slacks, and compute the band structure. Return the total weight."""
    padding = min(abs(iterate.bounds[iterate.row_count - 1]), _MAX_PADDING)
    total_weight = 0.0
    for column in range(iterate.width):
        iterate.band_starts[column] = column
    for row in range(iterate.row_count):
        iterate.slack[row] = max(iterate.bounds[row], padding)
        iterate.residual[row] = iterate.bounds[row] - iterate.slack[row]
        iterate.dual[row] = (iterate.weights[row] + tau) / iterate.slack[row]
        total_weight += iterate.weights[row]
        for entry in range(iterate.starts[row], iterate.starts[row + 1]):
            column = iterate.columns[entry]
            iterate.band_starts[column] = min(iterate.band_starts[column], iterate.columns[iterate.starts[row]])
    return total_weight


@jit_inline
def _find_x_step(iterate: _Iterate, tau: float) -> None:
    """Build and solve the normal equations of the Newton step."""
    for column in range(iterate.width):
        iterate.x_step[column] = 0.0
        for other in range(iterate.band_starts[column], column + 1):
            iterate.normal[column * iterate.width + other] = 0.0
    for row in range(iterate.row_count):
        curvature = iterate.dual[row] / iterate.slack[row]
        gradient = (iterate.weights[row] + tau) / iterate.slack[row] - curvature * iterate.residual[row]
        first = iterate.starts[row]
        for entry in range(first, iterate.starts[row + 1]):
            column = iterate.columns[entry]
            iterate.x_step[column] -= iterate.values[entry] * gradient
            scaled = curvature * iterate.values[entry]
            for other in range(first, entry + 1):
                iterate.normal[column * iterate.width + iterate.columns[other]] += scaled * iterate.values[other]
    solve_banded(iterate.normal, iterate.band_starts, iterate.width, iterate.x_step)


@jit_inline
def _find_row_steps(iterate: _Iterate, tau: float) -> float:
    """Compute the steps of the slacks and multipliers. Return the maximum relative decrease in a full step."""
    max_decrease = 0.0
    for row in range(iterate.row_count):
        change = iterate.residual[row]
        for entry in range(iterate.starts[row], iterate.starts[row + 1]):
            change -= iterate.values[entry] * iterate.x_step[iterate.columns[entry]]
        slack = iterate.slack[row]
        dual = iterate.dual[row]
        dual_change = (iterate.weights[row] + tau - dual * change) / slack - dual
        iterate.slack_step[row] = change
        iterate.dual_step[row] = dual_change
        max_decrease = max(max_decrease, -change / slack, -dual_change / dual)
    return max_decrease


@jit_inline
def _apply_step(iterate: _Iterate, length: float) -> tuple[float, float]:
    """Take a step of `length`. Return an estimate of the duality gap, and the maximum constraint violation."""
    for column in range(iterate.width):
        iterate.x[column] += length * iterate.x_step[column]
    error = 0.0
    max_violation = 0.0
    for row in range(iterate.row_count):
        iterate.slack[row] += length * iterate.slack_step[row]
        iterate.dual[row] += length * iterate.dual_step[row]
        iterate.residual[row] *= 1 - length
        excess = iterate.slack[row] * iterate.dual[row] - iterate.weights[row]
        error += (
            excess * excess / (abs(excess) + iterate.weights[row] + _TINY) - iterate.dual[row] * iterate.residual[row]
        )
        max_violation = max(max_violation, -iterate.residual[row])
    return error, max_violation
