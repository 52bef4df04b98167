"""Certify solver output: compute the bounds that its multipliers and tables prove, and keep the improvements.

In `weights`, the best arms have infinite weight, which fixes their probabilities. Each public function allocates the
workspace for the kernel below it.
"""

from typing import NamedTuple

import numpy as np

from fastmnl._jit.decorators import jit_inline, jit_no_allocation, jit_subroutine
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.structured.bound.divergence import compute_kl_term
from fastmnl.structured.bound.dual_function import compute_expectation, maximize_over_scale
from fastmnl.structured.bound.null_space import CsrMatrix, Subproblem
from fastmnl.structured.conic_form import fill_violations

FEASIBILITY_TOLERANCE = 1e-8
"""The maximum violation of a normalized constraint."""
_MAX_RELATIVE_PENALTY = 0.01
"""A table is rejected if the penalty for its violations exceeds this fraction of its distance."""


class ProblemData(NamedTuple):
    """A probability table and its structure, as kernel arguments."""

    table: FloatArray
    rewards: FloatArray
    best_mean: float
    gaps: FloatArray
    slack: FloatArray
    """The flattened probabilities, followed by the slack of each row of `matrix`."""
    matrix: CsrMatrix
    equalities: FloatArray
    equality_multipliers: FloatArray
    """See `ReducedSpace.equality_multipliers`."""


class Multipliers(NamedTuple):
    """The dual multipliers of each arm y: its costs, alpha and -h'z. See `dual_function`."""

    costs: FloatArray
    alphas: FloatArray
    constants: FloatArray

    @classmethod
    def create_zeros(cls, shape: tuple[int, ...]) -> Multipliers:
        return cls(np.zeros((shape[0], *shape)), np.zeros(shape[0]), np.zeros(shape[0]))


class Candidates(NamedTuple):
    """Uncertified solutions of a subproblem, with one row per entry of `arms`."""

    arms: IntArray
    points: FloatArray
    """Primal solutions, shape (arms.size, direction_count)."""
    duals: FloatArray
    """The multiplier of each row of the subproblem, followed by alpha."""


class _Rows(NamedTuple):
    """The rows of a subproblem, with workspace for their slacks and violations at one point."""

    indices: IntArray
    cone_sizes: IntArray
    matrix: CsrMatrix
    slack: FloatArray
    violations: FloatArray


def _build_rows(subproblem: Subproblem) -> _Rows:
    row_count = subproblem.rows.size
    return _Rows(subproblem.rows, subproblem.cone_sizes, subproblem.sparse, np.empty(row_count), np.empty(row_count))


def compute_dual_bounds(
    multipliers: Multipliers,
    table: FloatArray,
    best_mean: float | FloatArray,
    weights: FloatArray,
    arms: IntArray,
    *,
    scales: FloatArray | None = None,
    cutoff: float = np.inf,
) -> FloatArray:
    """Compute the lower bound on the distance of each of `arms` from the best multiple of its multipliers.

    `scales`, shape (arm_count,), holds the initial multiples and receives the final ones. A bound above `cutoff` is
    not maximized further.
    """
    scales = np.ones(multipliers.alphas.size) if scales is None else scales
    bounds = np.empty(arms.size)
    offsets = multipliers.alphas * best_mean + multipliers.constants
    _fill_bounds(multipliers.costs, offsets, table, weights, arms, scales, cutoff, np.empty(len(table)), bounds)
    return bounds


@jit_no_allocation
def _fill_bounds(
    costs: FloatArray,
    offsets: FloatArray,
    table: FloatArray,
    weights: FloatArray,
    arms: IntArray,
    scales: FloatArray,
    cutoff: float,
    terms: FloatArray,
    bounds: FloatArray,
) -> None:
    for index in range(arms.size):
        y = arms[index]
        slope = offsets[y] + compute_expectation(costs[y], table)
        value, scales[y] = maximize_over_scale(costs[y], table, weights, slope, scales[y], terms, cutoff)
        bounds[index] = value if value > 0 else 0.0


def certify_multipliers(
    problem: ProblemData,
    subproblem: Subproblem,
    candidates: Candidates,
    weights: FloatArray,
    incumbent: Multipliers,
    lower: FloatArray,
) -> None:
    """Where a candidate's dual bound is at least `lower`, update `lower` and store its multipliers in `incumbent`."""
    count = candidates.arms.size
    new = Multipliers(np.zeros((count, *problem.table.shape)), np.empty(count), np.empty(count))
    flat = new._replace(costs=new.costs.reshape(count, -1))
    residuals = np.zeros(flat.costs.shape)
    _fill_multipliers(problem, _build_rows(subproblem), candidates, residuals, flat)
    if problem.equalities.size:
        # Choose the equality multipliers to cancel the dual residual of the other multipliers.
        correction = residuals @ problem.equality_multipliers.T @ problem.equalities
        flat.costs[:] += correction
        new.constants[:] -= correction @ problem.table.ravel()
    bounds = compute_dual_bounds(new, problem.table, problem.best_mean, weights, np.arange(count))
    is_improved = (bounds >= lower[candidates.arms]) & np.isfinite(new.constants + new.alphas)
    improved = candidates.arms[is_improved]
    lower[improved] = bounds[is_improved]
    for stored, values in zip(incumbent, new, strict=True):
        stored[improved] = values[is_improved]


@jit_no_allocation
def _fill_multipliers(
    problem: ProblemData, rows: _Rows, candidates: Candidates, residuals: FloatArray, new: Multipliers
) -> None:
    """Make each row of `duals` dual feasible, except for the equalities. `residuals` and the costs start at 0."""
    outcome_count = problem.table.shape[1]
    arms = candidates.arms
    for index in range(arms.size):
        dual = candidates.duals[index]
        costs = new.costs[index]
        alpha = max(dual[-1], 0.0)
        rewards = problem.rewards[arms[index]]
        first_cell = arms[index] * outcome_count
        residual = residuals[index]
        fill_violations(dual[:-1], rows.cone_sizes, rows.violations)
        constant = _accumulate_rows(problem, rows, dual, residual, costs)
        _add_multiple(residual, -1.0, costs)
        _add_multiple(residual[first_cell:], alpha, rewards)
        new.constants[index] = constant - compute_expectation(costs, problem.table)
        new.alphas[index] = alpha
        _add_multiple(costs[first_cell:], -alpha, rewards)


@jit_inline
def _accumulate_rows(
    problem: ProblemData, rows: _Rows, dual: FloatArray, residual: FloatArray, costs: FloatArray
) -> float:
    """Add G'z to `costs` and return -z @ slack, where z = `dual` + `rows.violations` lies in the dual cone.

    The multipliers of the probabilities' nonnegativity constraints go to `residual`.
    """
    cell_count = costs.size
    matrix = problem.matrix
    constant = 0.0
    for position in range(rows.indices.size):
        row = rows.indices[position]
        multiplier = rows.violations[position] + dual[position]
        if row < cell_count:
            residual[row] = multiplier
        elif multiplier:
            for entry in range(matrix.starts[row - cell_count], matrix.starts[row - cell_count + 1]):
                costs[matrix.columns[entry]] += multiplier * matrix.values[entry]
            constant -= multiplier * problem.slack[row]
    return constant


@jit_subroutine
def _add_multiple(total: FloatArray, factor: float, values: FloatArray) -> None:
    for i in range(values.size):
        total[i] += factor * values[i]


def certify_tables(
    problem: ProblemData, subproblem: Subproblem, candidates: Candidates, weights: FloatArray, margin: float
) -> tuple[FloatArray, FloatArray]:
    """Return each candidate's upper bound and cut. The bound is infinite if its table is not deceitful.

    A candidate should raise its arm's mean `margin` above the best mean. Violations due to rounding are penalized at
    the candidate's multipliers.
    """
    count = candidates.arms.size
    bounds = np.full(count, np.inf)
    cuts = np.zeros((count, len(weights)))
    _fill_cuts(problem, _build_rows(subproblem), candidates, weights, margin, bounds, cuts)
    return bounds, cuts


@jit_no_allocation
def _fill_cuts(
    problem: ProblemData,
    rows: _Rows,
    candidates: Candidates,
    weights: FloatArray,
    margin: float,
    bounds: FloatArray,
    cuts: FloatArray,
) -> None:
    for index in range(candidates.arms.size):
        y = candidates.arms[index]
        cut = cuts[index]
        remaining_gap = _evaluate_point(problem, rows, y, candidates.points[index], cut)
        feasible = remaining_gap + margin <= FEASIBILITY_TOLERANCE + margin / 2
        penalty = abs(candidates.duals[index, -1]) * max(remaining_gap, 0.0)
        fill_violations(rows.slack, rows.cone_sizes, rows.violations)
        for position in range(rows.violations.size):
            feasible &= rows.violations[position] <= FEASIBILITY_TOLERANCE
            penalty += rows.violations[position] * abs(candidates.duals[index, position])
        distance = 0.0
        for x in range(cut.size):
            distance += cut[x] * weights[x] if cut[x] else 0.0
        if feasible and penalty <= _MAX_RELATIVE_PENALTY * distance:
            bounds[index] = distance + penalty
            for x in range(cut.size):
                cut[x] = cut[x] * (1 + penalty / distance) if cut[x] else 0.0


@jit_inline
def _evaluate_point(problem: ProblemData, rows: _Rows, y: int, point: FloatArray, cut: FloatArray) -> float:
    """Fill in the slacks and each arm's KL divergence at `point`. Return the remaining gap of arm y."""
    matrix = rows.matrix
    gap = problem.gaps[y]
    for position in range(rows.indices.size):
        row = rows.indices[position]
        change = 0.0
        for entry in range(matrix.starts[position], matrix.starts[position + 1]):
            change -= matrix.values[entry] * point[matrix.columns[entry]]
        rows.slack[position] = problem.slack[row] + change
        if change and row < problem.rewards.size:
            x, o = divmod(row, problem.rewards.shape[1])
            cut[x] += compute_kl_term(problem.slack[row], change)
            if x == y:
                gap -= change * problem.rewards[y, o]
    return gap
