"""The base class of structures, and the linear and second-order cone constraints that define them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray
from fastmnl._utils.errors import InputError, InputTypeError
from fastmnl.structured.conic_form import ConeType, ConicForm, ConstraintBlock, stack_blocks


class Structure(ABC):
    """Prior knowledge about the arms: a convex set of probability tables.

    `a & b` is the intersection. A subclass only implements `constraints`.

    Examples
    --------
    >>> class Rising(structured.Structure):
    ...     def constraints(self, rewards):
    ...         return [structured.LinearConstraint(np.diff(np.eye(len(rewards)), axis=0), lower=0)]
    >>> policy = structured.DualIndex([[0, 1]] * 3, Rising() & structured.Concave([1, 2, 3]))
    """

    @abstractmethod
    def constraints(self, rewards: FloatArray) -> Iterable[LinearConstraint | ConeConstraint]:
        """Return the constraints of the structure for a set of arms.

        Parameters
        ----------
        rewards : an array; `rewards[arm, outcome]` is what that outcome of that arm pays.

        Returns
        -------
        Any number of `LinearConstraint` and `ConeConstraint`.

        Examples
        --------
        >>> (constraint,) = structured.Lipschitz([0, 2], 0.1).constraints(np.array([[0, 1], [0, 1]]))
        >>> constraint.matrix, constraint.upper
        (array([[ 1., -1.]]), array([0.2]))
        """

    def __and__(self, other: Structure) -> Structure:
        return Intersection(self, other) if isinstance(other, Structure) else NotImplemented


@dataclass(frozen=True, eq=False)
class LinearConstraint(Structure):
    """The linear constraints lower <= matrix @ x <= upper.

    Parameters
    ----------
    matrix : array. With shape (arm_count,) or (row_count, arm_count), x is the means. With shape (row_count, arm_count,
        outcome_count), x is the probabilities.
    lower : one number, or one for each row.
    upper : likewise. Where it equals `lower`, the row is an equality.

    Examples
    --------
    Two drugs whose means are within 0.1 of each other:

    >>> policy = structured.DualIndex([[0, 1], [0, 1]], structured.LinearConstraint([1, -1], lower=-0.1, upper=0.1))
    """

    matrix: ArrayLike
    lower: ArrayLike = -np.inf
    upper: ArrayLike = np.inf

    def constraints(self, rewards: FloatArray) -> list[LinearConstraint]:
        return [self]

    def _build_blocks(self) -> list[ConstraintBlock]:
        matrix = _check_matrix(self.matrix)
        lower = broadcast_rows("lower", self.lower, len(matrix))
        upper = broadcast_rows("upper", self.upper, len(matrix))
        checks.check_elements("lower", lower, lower < np.inf, "a number or -inf")
        is_consistent = (upper >= lower) & (upper > -np.inf)
        checks.check_elements("upper", upper, is_consistent, "at least lower, or the structure is empty")
        equal = lower == upper
        has_upper = (upper < np.inf) & ~equal
        has_lower = (lower > -np.inf) & ~equal
        return [
            ConstraintBlock(ConeType.ZERO, matrix[equal], upper[equal]),
            ConstraintBlock(ConeType.NONNEGATIVE, matrix[has_upper], upper[has_upper]),
            ConstraintBlock(ConeType.NONNEGATIVE, -matrix[has_lower], -lower[has_lower]),
        ]


@dataclass(frozen=True, eq=False)
class ConeConstraint(Structure):
    """The second-order cone constraint ||matrix @ x - center|| <= radius + slope @ x.

    Parameters
    ----------
    matrix : x is the arms' means or their probabilities, by its shape, as in `LinearConstraint`.
    center : one number, or one for each row.
    radius : one number.
    slope : shaped like one row of `matrix`. By default, zeros.

    Examples
    --------
    Means that lie within 0.2 of an earlier estimate:

    >>> near = structured.ConeConstraint(np.eye(3), center=[0.3, 0.5, 0.4], radius=0.2)
    >>> policy = structured.DualIndex([[0, 1]] * 3, near)
    """

    matrix: ArrayLike
    center: ArrayLike = 0.0
    radius: float = 0.0
    slope: ArrayLike | None = None

    def constraints(self, rewards: FloatArray) -> list[ConeConstraint]:
        return [self]

    def _build_blocks(self) -> list[ConstraintBlock]:
        matrix = _check_matrix(self.matrix)
        slope = (
            np.zeros(matrix.shape[1:]) if self.slope is None else checks.check_finite("slope", self.slope, ndim=(1, 2))
        )
        if slope.shape != matrix.shape[1:]:
            raise InputError(f"slope has shape {slope.shape}, but a row of matrix has shape {matrix.shape[1:]}")
        center = checks.check_finite("center", broadcast_rows("center", self.center, len(matrix)))
        bounds = np.append(checks.check_number("radius", self.radius), center)
        return [ConstraintBlock(ConeType.SECOND_ORDER, np.concatenate([-slope[None], matrix]), bounds)]


@dataclass(frozen=True, eq=False)
class Intersection(Structure):
    """The intersection of two structures: `first & second`."""

    first: Structure
    second: Structure

    def constraints(self, rewards: FloatArray) -> list[LinearConstraint | ConeConstraint]:
        # A chain of thousands of `&` is too deep for recursion.
        constraints: list[LinearConstraint | ConeConstraint] = []
        stack: list[Structure] = [self]
        while stack:
            part = stack.pop()
            if isinstance(part, Intersection):
                stack += [part.second, part.first]
            else:
                constraints += part.constraints(rewards)
        return constraints


def build_conic_form(structure: Structure | None, rewards: FloatArray) -> ConicForm:
    """Validate `structure` against `rewards`, and convert it to conic form."""
    if structure is None:
        return stack_blocks([], rewards)
    if not isinstance(structure, Structure):
        raise InputTypeError(
            f"structure is {structure!r}, but must be a structure such as Lipschitz(positions, constant)"
        )
    return stack_blocks(
        (block for constraint in structure.constraints(rewards) for block in constraint._build_blocks()), rewards
    )


def broadcast_rows(name: str, values: ArrayLike, row_count: int) -> FloatArray:
    """Broadcast a scalar or a vector to shape (row_count,)."""
    array = checks.check_numeric(name, values, ndim=(0, 1)).astype(np.float64)
    if array.ndim and array.size != row_count:
        raise InputError(f"{name} has {array.size} entries, but must be one number or have {row_count}")
    return np.broadcast_to(array, row_count)


def _check_matrix(matrix: ArrayLike) -> FloatArray:
    return np.atleast_2d(checks.check_finite("matrix", matrix, ndim=(1, 2, 3)))
