"""The built-in structures, each defined by its constraints."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray
from fastmnl._utils.errors import InputError
from fastmnl.structured.conic_form import check_problem_size
from fastmnl.structured.constraints import LinearConstraint, Structure, broadcast_rows

_RANK_TOLERANCE = 1e-10


@dataclass(frozen=True)
class Unstructured(Structure):
    """No constraints: a pull of one arm gives no information about the others.

    Examples
    --------
    >>> policy = structured.DualIndex([[0, 1], [0, 1]], structured.Unstructured())
    """

    def constraints(self, rewards: FloatArray) -> list[LinearConstraint]:
        return []


@dataclass(frozen=True, eq=False)
class Lipschitz(Structure):
    """The means are a Lipschitz-continuous function of the positions.

    Parameters
    ----------
    positions : array, shape (arm_count,) or (arm_count, dimension_count).
    constant : the Lipschitz constant: the maximum change in the mean per unit of Euclidean distance.

    Examples
    --------
    >>> policy = structured.DualIndex([[0, 1]] * 3, structured.Lipschitz([0, 0.5, 1], constant=0.4))
    """

    positions: ArrayLike
    constant: float

    def constraints(self, rewards: FloatArray) -> list[LinearConstraint]:
        points = _check_arm_values("positions", self.positions, rewards, ndim=(1, 2)).reshape(len(rewards), -1)
        constant = checks.check_finite("constant", self.constant, ndim=0, minimum=0)
        if points.shape[1] == 1:
            # In one dimension, the constraints between neighbors imply all the others.
            order = np.argsort(points[:, 0])
            first = order[:-1]
            second = order[1:]
        else:
            first, second = np.triu_indices(len(points), 1)
        check_problem_size(2 * first.size, rewards)
        arms = np.eye(len(points))
        limits = constant * np.linalg.norm(points[first] - points[second], axis=1)
        return [LinearConstraint(arms[first] - arms[second], lower=-limits, upper=limits)]


@dataclass(frozen=True, eq=False)
class Linear(Structure):
    """A linear bandit: the means are the features times an unknown vector.

    Parameters
    ----------
    features : array, shape (arm_count, feature_count). For an intercept, include a column of ones.

    Examples
    --------
    >>> policy = structured.DualIndex([[0, 1]] * 3, structured.Linear([[1, 0.0], [1, 0.5], [1, 2.0]]))
    """

    features: ArrayLike

    def constraints(self, rewards: FloatArray) -> list[LinearConstraint]:
        features = _check_arm_values("features", self.features, rewards, ndim=(1, 2)).reshape(len(rewards), -1)
        arm_count, feature_count = features.shape
        sizes = np.abs(features).max(axis=0)
        scaled = features / np.where(sizes, sizes, 1)
        singular_vectors, singular_values, _ = np.linalg.svd(scaled, full_matrices=feature_count < arm_count)
        rank = np.count_nonzero(singular_values > _RANK_TOLERANCE * singular_values.max(initial=0))
        # The means are orthogonal to the left null space of the features.
        return [LinearConstraint(singular_vectors[:, rank:].T, lower=0, upper=0)]


@dataclass(frozen=True, eq=False)
class Concave(Structure):
    """Means are a concave function of the positions.

    Parameters
    ----------
    positions : a distinct number for each arm, in any order.

    Examples
    --------
    >>> policy = structured.DualIndex([[0, 1]] * 4, structured.Concave([10, 20, 40, 80]))
    """

    positions: ArrayLike

    def constraints(self, rewards: FloatArray) -> list[LinearConstraint]:
        return [LinearConstraint(_build_second_differences(self.positions, rewards), upper=0)]


@dataclass(frozen=True, eq=False)
class Convex(Structure):
    """Means are a convex function of the positions.

    Parameters
    ----------
    positions : a distinct number for each arm, in any order.

    Examples
    --------
    >>> policy = structured.DualIndex([[0, 1]] * 4, structured.Convex([10, 20, 40, 80]))
    """

    positions: ArrayLike

    def constraints(self, rewards: FloatArray) -> list[LinearConstraint]:
        return [LinearConstraint(_build_second_differences(self.positions, rewards), lower=0)]


@dataclass(frozen=True, eq=False)
class MonotoneDemand(Structure):
    """The purchase probability is nonincreasing in the price. Each arm's first outcome is no sale.

    Parameters
    ----------
    prices : array, shape (arm_count,), in any order. By default, `rewards` must be (no sale, sale) by ascending price.

    Examples
    --------
    >>> policy = structured.DualIndex([[0, 4], [0, 6], [0, 8]], structured.MonotoneDemand())
    >>> baskets = structured.DualIndex(structured.RewardRange(0, 500, arms=3), structured.MonotoneDemand([9, 5, 7]))
    """

    prices: ArrayLike | None = None

    def constraints(self, rewards: FloatArray) -> list[LinearConstraint]:
        arm_count, outcome_count = rewards.shape
        prices = _check_increasing_prices(rewards) if self.prices is None else self.prices
        order = np.argsort(_check_arm_values("prices", prices, rewards, ndim=1), kind="stable")
        steps = np.diff(np.eye(arm_count)[order], axis=0)
        is_sale = np.arange(outcome_count) > 0
        return [LinearConstraint(steps[:, :, None] * is_sale, upper=0)]


@dataclass(frozen=True, eq=False)
class Dispersion(Structure):
    """Each arm's second moment is at most its limit times its mean.

    Parameters
    ----------
    limits : one number, or one for each arm, in the unit of the rewards.

    Examples
    --------
    >>> policy = structured.DualIndex([[0, 0.5, 1]] * 2, structured.Dispersion([1, 0.85]))
    """

    limits: ArrayLike

    def constraints(self, rewards: FloatArray) -> list[LinearConstraint]:
        arm_count = len(rewards)
        check_problem_size(arm_count, rewards)
        limits = checks.check_finite("limits", broadcast_rows("limits", self.limits, arm_count))
        mean_rows = np.eye(arm_count)[:, :, None] * rewards
        return [LinearConstraint(mean_rows * (rewards - limits[:, None]), upper=0)]


def _check_increasing_prices(rewards: FloatArray) -> FloatArray:
    alternative = "or else MonotoneDemand(prices)"
    if rewards.shape[1] != 2:
        raise InputError(
            f"MonotoneDemand needs the two outcomes (no sale, sale), but rewards has {rewards.shape[1]}; "
            f"give those, {alternative}"
        )
    is_decreasing = np.diff(rewards[:, 1]) < 0
    if is_decreasing.any():
        arm = is_decreasing.argmax()
        raise InputError(
            f"MonotoneDemand needs rising prices, but a sale pays less on arm {arm + 1} than on arm {arm}; "
            f"give them in order, {alternative}"
        )
    return rewards[:, 1]


def _check_arm_values(name: str, values: ArrayLike, rewards: FloatArray, ndim: int | tuple[int, ...]) -> FloatArray:
    check_problem_size(len(rewards), rewards)
    array = checks.check_finite(name, values, ndim)
    checks.check_same_length(name, len(array), "rewards", len(rewards))
    return array


def _build_second_differences(positions: ArrayLike, rewards: FloatArray) -> FloatArray:
    """Build the rows that give the change in the slope of the means at each interior position."""
    points = _check_arm_values("positions", positions, rewards, ndim=1)
    order = np.argsort(points, kind="stable")
    steps = np.diff(points[order])
    repeated = order[1:][steps == 0]
    if repeated.size:
        arm = repeated[0]
        raise InputError(f"positions[{arm}] is {points[arm]}, but must differ from every other position")
    slopes = np.diff(np.eye(points.size)[order], axis=0) / steps[:, None]
    return np.diff(slopes, axis=0)
