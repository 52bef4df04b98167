"""Validation of reward and probability tables, shape (arm_count, outcome_count), and of arm names."""

import math

import numpy as np
from numpy.typing import ArrayLike

from fastmnl._jit.decorators import jit_no_allocation
from fastmnl._utils import checks
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InputError
from fastmnl._utils.typing import Labels
from fastmnl.io.names import Names

MAX_ARMS = 1000
MAX_CELLS = 10_000
"""A cell is one outcome of one arm."""

_MAX_REWARD = 1e150
"""Squares of rewards must stay finite."""
_SUM_TOLERANCE = 1e-6
_FLOAT32_ROUNDING = 2e-7
_MAX_ROUNDING = 1e-3
_MIN_ROUNDING = 1e-12
"""A reported reward may differ by float32 rounding, clipped to between these fractions of the reward range."""


def check_rewards(rewards: ArrayLike) -> FloatArray:
    """Return a validated copy of `rewards`."""
    table = checks.check_finite("rewards", rewards, ndim=2)
    if not (0 < table.size <= MAX_CELLS and len(table) <= MAX_ARMS):
        raise InputError(
            f"rewards has shape {table.shape}, but needs 1 to {MAX_ARMS:,} arms "
            f"and at most {MAX_CELLS:,} arms x outcomes"
        )
    checks.check_elements("rewards", table, np.abs(table) < _MAX_REWARD, "below 1e150 in magnitude")
    return table.copy()


def check_probabilities(probabilities: ArrayLike, rewards: FloatArray) -> FloatArray:
    """Return a validated copy of `probabilities`, with each row normalized to sum to 1."""
    table = checks.check_finite("probabilities", probabilities, ndim=2, minimum=0)
    if table.shape != rewards.shape:
        raise InputError(f"probabilities has shape {table.shape}, but rewards has shape {rewards.shape}")
    sums = table.sum(axis=1)
    checks.check_elements("the sum of probabilities", sums, np.abs(sums - 1) <= _SUM_TOLERANCE, "1")
    return table / sums[:, None]


def check_names(names: Labels | None, rewards: FloatArray) -> Names | None:
    """Return a distinct name for each arm, if any were given."""
    if names is None:
        return None
    checked = Names(names)
    checks.check_same_length("names", len(checked), "rewards", len(rewards))
    return checked


def get_arm_labels(names: list[str] | None, arm_count: int) -> list[str]:
    """Return the arm labels for tables and plots: `names`, or else the indices."""
    return [str(index) for index in range(arm_count)] if names is None else list(names)


def normalize_rewards(rewards: FloatArray) -> tuple[FloatArray, float]:
    """Return `rewards` rescaled to [0, 1], and the scale."""
    unit = float(np.ptp(rewards)) or 1.0
    return (rewards - rewards.min()) / unit, unit


def match_outcomes(rewards: FloatArray, arms: IntArray, amounts: FloatArray) -> tuple[IntArray, BoolArray]:
    """Return the outcome with the nearest reward to each amount, and whether it matches up to rounding."""
    outcomes = np.zeros_like(arms)
    _find_nearest_outcomes(rewards, arms, amounts, outcomes)
    nearest = rewards[arms, outcomes]
    span = np.ptp(rewards)
    rounding = np.minimum(_FLOAT32_ROUNDING * np.abs(nearest), _MAX_ROUNDING * (span or np.inf))
    return outcomes, np.abs(amounts - nearest) <= rounding + _MIN_ROUNDING * span


@jit_no_allocation
def _find_nearest_outcomes(rewards: FloatArray, arms: IntArray, amounts: FloatArray, outcomes: IntArray) -> None:
    """Write the outcome with the nearest reward to `outcomes`. A tie goes to the first."""
    for i in range(arms.size):
        min_error = math.inf
        for outcome in range(rewards.shape[1]):
            error = abs(rewards[arms[i], outcome] - amounts[i])
            if error < min_error:
                outcomes[i] = outcome
                min_error = error
