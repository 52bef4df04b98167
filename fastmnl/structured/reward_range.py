"""Continuous rewards, each split between its two nearest grid points by linear interpolation, preserving its mean."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.errors import InputError, InputTypeError
from fastmnl.structured.constraints import broadcast_rows
from fastmnl.structured.tables import MAX_ARMS, check_rewards

_GRID = np.append(0, np.linspace(0, 1, 9) ** 2)
"""Finest at the low end, where most amounts lie. The first point is no sale, and the second an infinitesimal sale."""
_WEIGHT_RESOLUTION = 2.0**20
"""Interpolation weights are multiples of the reciprocal of this value, so that their sums are exact."""


@dataclass(frozen=True, eq=False)
class RewardRange:
    """Continuous rewards from `low` to `high`, such as order values, in place of a reward table.

    A reward of `low` counts as no sale. A narrower range lets a policy eliminate arms sooner.

    Parameters
    ----------
    low, high : one number, or one for each arm.
    arms : the number of arms, if `low` and `high` are both scalars.

    Examples
    --------
    >>> policy = structured.DualIndex(structured.RewardRange(0, 500, arms=2))
    >>> policy.tell([0, 0, 1], [0, 37.5, 112.99])
    >>> np.round(policy.result().means, 2)
    array([ 18.75, 112.99])
    """

    low: ArrayLike
    high: ArrayLike
    arms: int | None = None

    def _build_grid(self) -> FloatArray:
        sizes = [np.size(end) for end in (self.low, self.high) if np.ndim(end)]
        if self.arms is None and not sizes:
            raise InputTypeError("RewardRange needs arms=, or a low or a high for each arm")
        arm_count = sizes[0] if self.arms is None else checks.check_count("arms", self.arms, minimum=1)
        if arm_count > MAX_ARMS:
            raise InputError(f"arms is {arm_count}, but must be at most {MAX_ARMS:,}")
        low = checks.check_finite("low", broadcast_rows("low", self.low, arm_count))
        high = checks.check_finite("high", broadcast_rows("high", self.high, arm_count))
        checks.check_elements("high", high, high > low, "above low")
        return low[:, None] * (1 - _GRID) + high[:, None] * _GRID


def to_reward_table(rewards: ArrayLike | RewardRange) -> FloatArray:
    """Return a validated copy of a reward table, or the grid of a `RewardRange`."""
    return check_rewards(rewards._build_grid() if isinstance(rewards, RewardRange) else rewards)


def interpolate_rewards(grids: FloatArray, amounts: FloatArray) -> tuple[IntArray, FloatArray]:
    """Return the index of the grid point at or above each amount, and that point's interpolation weight."""
    rows = np.arange(amounts.size)
    upper = (grids < amounts[:, None]).sum(axis=1).clip(1, grids.shape[1] - 1)
    below = grids[rows, upper - 1]
    step = grids[rows, upper] - below
    upper_weights = np.divide(amounts - below, step, out=np.zeros(amounts.size), where=step > 0)
    return upper, np.rint(upper_weights.clip(0, 1) * _WEIGHT_RESOLUTION) / _WEIGHT_RESOLUTION
