"""The standard conic form of a structure's constraints on the probability table.

A cell is one outcome of one arm. A row's slack is its bound minus its product with the flattened table.
"""

import math
from collections.abc import Iterable
from enum import Enum, auto
from typing import Annotated, NamedTuple

import numpy as np

from fastmnl._jit.decorators import jit_no_allocation
from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.errors import InputError
from fastmnl.io.state.archive import Arrays
from fastmnl.io.state.schema import Key, deserialize_fields

MAX_COEFFICIENTS = 50_000_000
MAX_CONSTRAINED_CELLS = 2000
_CANCELLATION_TOLERANCE = 1e-13
"""Coefficients this small, relative to the terms that they came from, are rounding errors."""
_REDUNDANCY_TOLERANCE = 1e-12


class ConeType(Enum):
    """The cone in which the slacks of a block must lie."""

    ZERO = auto()
    NONNEGATIVE = auto()
    SECOND_ORDER = auto()
    """The first slack is at least the Euclidean norm of the others."""


class ConstraintBlock(NamedTuple):
    """Constraints on the means if `matrix` has shape (row_count, arm_count), and otherwise on the probabilities."""

    cone_type: ConeType
    matrix: FloatArray
    bounds: FloatArray


class ConicForm(NamedTuple):
    """Constraints on the flattened table, each normalized to a magnitude of about 1."""

    matrix: Annotated[FloatArray, Key("structure_matrix", checks.check_finite, ndim=2)]
    """The inequalities, and then the cones."""
    bounds: Annotated[FloatArray, Key("structure_bounds", checks.check_finite)]
    cone_sizes: Annotated[IntArray, Key("structure_cone_sizes", checks.check_integers, minimum=1)]
    equalities: Annotated[FloatArray, Key("structure_equalities", checks.check_finite, ndim=2)]
    levels: Annotated[FloatArray, Key("structure_levels", checks.check_finite)]
    """The right-hand side of `equalities`."""

    @property
    def linear_count(self) -> int:
        """The number of rows of `matrix` that precede the cones."""
        return self.bounds.size - int(self.cone_sizes.sum())

    @property
    def is_unconstrained(self) -> bool:
        """Whether there is no constraint at all."""
        return not (self.bounds.size or self.levels.size)

    def compute_slack(self, table: FloatArray) -> FloatArray:
        return self.bounds - self.matrix @ table.ravel()

    def compute_violation(self, table: FloatArray) -> float:
        """Compute the maximum constraint violation of `table`."""
        equality_violation = np.abs(self.equalities @ table.ravel() - self.levels).max(initial=0)
        violations = compute_violations(self.compute_slack(table), self.cone_sizes).max(initial=0)
        return float(max(equality_violation, violations))


def deserialize_form(saved: Arrays, cell_count: int) -> ConicForm:
    """Deserialize a `ConicForm` and validate its shapes, which the kernels do not check."""
    form = deserialize_fields(ConicForm, saved)
    expected_shapes = (form.bounds.size, cell_count), (form.levels.size, cell_count)
    if (form.matrix.shape, form.equalities.shape) != expected_shapes or form.linear_count < 0:
        raise InputError(f"the shapes of the structure's arrays are inconsistent with {cell_count} arms x outcomes")
    return form


def compute_violations(slack: FloatArray, cone_sizes: IntArray) -> FloatArray:
    """Compute the violation of each linear row, and of each cone at its first row. The cones are the last rows."""
    violations = np.empty(slack.size)
    fill_violations(slack, cone_sizes, violations)
    return violations


@jit_no_allocation
def fill_violations(slack: FloatArray, cone_sizes: IntArray, violations: FloatArray) -> None:
    """Write the result of `compute_violations` to `violations`. NaN propagates, so that it fails every check."""
    stop = slack.size
    for cone in range(cone_sizes.size - 1, -1, -1):
        start = stop - cone_sizes[cone]
        squares = 0.0
        for row in range(start + 1, stop):
            squares += slack[row] * slack[row]
            violations[row] = 0.0
        excess = math.sqrt(squares) - slack[start]
        violations[start] = 0.0 if excess <= 0 else excess
        stop = start
    for row in range(stop):
        violations[row] = 0.0 if slack[row] >= 0 else -slack[row]


def check_problem_size(row_count: int, rewards: FloatArray) -> None:
    """Reject a structure whose dense rows would exhaust memory. Call this before building them."""
    if rewards.size > MAX_CONSTRAINED_CELLS:
        raise InputError(f"a structure allows at most {MAX_CONSTRAINED_CELLS:,} arms x outcomes, not {rewards.size:,}")
    if row_count * rewards.size > MAX_COEFFICIENTS:
        raise InputError(
            f"{row_count:,} constraints x {rewards.size:,} probabilities is above the limit of {MAX_COEFFICIENTS:,}"
        )


def stack_blocks(blocks: Iterable[ConstraintBlock], rewards: FloatArray) -> ConicForm:
    """Stack `blocks` by cone type. In the intermediate arrays, the last entry of each row is its bound."""
    stacks: dict[ConeType, list[FloatArray]] = {cone_type: [] for cone_type in ConeType}
    row_count = 0
    for block in blocks:
        row_count += len(block.matrix)
        check_problem_size(row_count, rewards)
        stacks[block.cone_type].append(_normalize_rows(block, rewards))
    empty_rows = np.empty((0, rewards.size + 1))
    equalities = np.concatenate([empty_rows, *stacks[ConeType.ZERO]])
    inequalities = np.concatenate([empty_rows, *stacks[ConeType.NONNEGATIVE]])
    cones = stacks[ConeType.SECOND_ORDER]
    # Drop the redundant inequalities, which no probability table can violate.
    maxima = inequalities[:, :-1].reshape(-1, *rewards.shape).max(axis=2).sum(axis=1)
    rows = np.concatenate([inequalities[maxima > inequalities[:, -1] + _REDUNDANCY_TOLERANCE], *cones])
    return ConicForm(
        matrix=rows[:, :-1].copy(),
        bounds=rows[:, -1].copy(),
        cone_sizes=np.array([len(cone) for cone in cones], np.int64),
        equalities=equalities[:, :-1].copy(),
        levels=equalities[:, -1].copy(),
    )


def _normalize_rows(block: ConstraintBlock, rewards: FloatArray) -> FloatArray:
    """Return the rows of `block` over the cells, each with its bound, divided by its largest coefficient."""
    coefficients = _expand_to_cells(block.matrix, rewards)
    # Each arm's probabilities sum to 1, so the mean of its coefficients can move to the bound.
    offsets = coefficients.mean(axis=2, keepdims=True)
    centered = (coefficients - offsets).reshape(len(coefficients), rewards.size)
    rows = np.column_stack([centered, block.bounds - offsets.sum(axis=(1, 2))])
    checks.check_elements("the structure's constraint", rows, np.isfinite(rows), "a finite number")

    sizes = np.abs(centered).max(axis=1)
    # A constant row is normalized by the magnitude of its original terms.
    offset_sizes = np.abs(offsets).max(axis=(1, 2))
    is_constant = sizes <= _CANCELLATION_TOLERANCE * offset_sizes
    rows[is_constant, :-1] = 0
    sizes = np.where(is_constant, offset_sizes + np.abs(block.bounds), sizes)
    if block.cone_type is ConeType.SECOND_ORDER:
        # A cone is invariant only under a common scaling of its rows.
        sizes[:] = sizes[~is_constant].max(initial=0) or sizes.max()
    return rows / np.where(sizes, sizes, 1)[:, None]


def _expand_to_cells(matrix: FloatArray, rewards: FloatArray) -> FloatArray:
    """Expand rows on the means or the probabilities to shape (row_count, arm_count, outcome_count)."""
    if matrix.shape[1:] == rewards.shape:
        return matrix
    if matrix.shape[1:] == rewards.shape[:1]:
        return matrix[:, :, None] * rewards
    raise InputError(
        f"a constraint's rows have shape {matrix.shape[1:]}, but rewards has shape {rewards.shape}; "
        "a row needs a number for each arm, or for each arm and outcome"
    )
