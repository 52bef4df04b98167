"""Validate the arguments of `tell`, and convert them to arm indices, outcomes and counts."""

from collections.abc import Iterator, Set
from typing import Any, NamedTuple

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InputError, InputTypeError
from fastmnl.io.names import Names, contains_names
from fastmnl.structured.conic_form import ConicForm
from fastmnl.structured.reward_range import interpolate_rewards
from fastmnl.structured.runtime.times import Times, parse_times
from fastmnl.structured.tables import match_outcomes

_SCALAR_OR_VECTOR = (0, 1)
_MAX_PULLS = 1e15
"""Counts are stored as floats, which are exact up to about this value."""
_LISTED_REWARDS = 20


class Report(NamedTuple):
    """Arrays of equal length: arm `arms[i]` had outcome `outcomes[i]`, `counts[i]` times."""

    arms: IntArray
    outcomes: IntArray
    counts: FloatArray
    times: Times | None
    """The times of the asks, if they are known."""


class ReportParser:
    """Validates reports against the arms of one policy.

    `validated_reports` caches (arm, reward) -> (index, outcome), so that a live `tell` needs a single lookup.
    """

    def __init__(self, rewards: FloatArray, form: ConicForm, names: Names | None, *, any_amount: bool) -> None:
        self._rewards = rewards
        self._form = form
        self._names = names
        self._any_amount = any_amount
        self.validated_reports: dict[tuple[object, object], tuple[int, int]] = {}

    def parse_report(
        self, arm: Any, reward: Any, outcome: Any, count: Any, ask_time: Any = None, *, previous_count: float
    ) -> Report:
        """Validate a report. Each argument is a scalar or a vector, and scalars are broadcast."""
        if (reward is None) == (outcome is None):
            raise InputTypeError("pass exactly one of reward and outcome")
        arms = self.resolve_arms(arm)
        counts = checks.check_integers("count", count, _SCALAR_OR_VECTOR)
        results: Any
        if outcome is None:
            results = checks.check_finite("reward", reward, _SCALAR_OR_VECTOR)
        else:
            results = checks.check_integers("outcome", outcome, _SCALAR_OR_VECTOR)
        is_scalar = arms.ndim == results.ndim == 0
        (arms, results, counts), times = _broadcast_with_times(ask_time, arms=arms, rewards=results, counts=counts)
        counts = counts.astype(float)
        if previous_count + counts.sum() > _MAX_PULLS:
            raise InputError(f"count sums to {counts.sum():g}, which takes the total above the limit of 1e15 pulls")
        if outcome is None and self._any_amount:
            return self._split_amounts(arms, results, counts, times, is_scalar=is_scalar)
        if outcome is None:
            return Report(arms, self._find_outcomes(arms, results, is_scalar=is_scalar), counts, times)
        outcome_count = self._rewards.shape[1]
        checks.check_elements(
            "outcome", results, results < outcome_count, f"below the number of outcomes, {outcome_count}"
        )
        return Report(arms, results, counts, times)

    def parse_pulls(self, arm: Any, count: Any, ask_time: Any) -> tuple[list[IntArray], Times | None]:
        """Return arm indices with counts, and times, broadcast to equal length."""
        counts = checks.check_integers("count", count, _SCALAR_OR_VECTOR)
        return _broadcast_with_times(ask_time, arms=self.resolve_arms(arm), counts=counts)

    def is_valid_reward(self, arms: IntArray, amounts: FloatArray) -> BoolArray:
        """Return whether each amount is a possible reward of its arm, up to rounding."""
        is_valid = match_outcomes(self._rewards, arms, amounts)[1]
        if self._any_amount:
            is_valid |= (amounts >= self._rewards[arms, 0]) & (amounts <= self._rewards[arms, -1])
        return is_valid

    def _split_amounts(
        self, arms: IntArray, amounts: FloatArray, counts: FloatArray, times: Times | None, *, is_scalar: bool
    ) -> Report:
        """Split each continuous reward into two entries, for the grid points below and above it."""
        is_valid = self.is_valid_reward(arms, amounts)
        if not is_valid.all():
            first = int(is_valid.argmin())
            low, high = self._rewards[arms[first], [0, -1]]
            raise self._build_reward_error(arms, amounts, first, f"from {low:g} to {high:g}", is_scalar=is_scalar)
        if is_scalar:
            self._cache_report(int(arms[0]), outcome=0)
        upper, upper_weights = interpolate_rewards(self._rewards[arms], amounts)
        split_counts = np.append(counts * (1 - upper_weights), counts * upper_weights)
        times = times and times._replace(values=np.tile(times.values, 2))
        return Report(np.tile(arms, 2), np.append(upper - 1, upper), split_counts, times)

    def _build_reward_error(
        self, arms: IntArray, amounts: FloatArray, first: int, options: str, *, is_scalar: bool
    ) -> InputError:
        subscript = "" if is_scalar else f"[{first}]"
        return InputError(
            f"reward{subscript} is {amounts[first]}, but {self.format_arm(arms[first])} can only pay {options}"
        )

    def resolve_arms(self, arm: Any) -> IntArray:
        """Convert one or several names or indices to validated indices."""
        # An iterator or a set cannot be aligned with the rewards, so `check_integers` below rejects it.
        if not isinstance(arm, Iterator | Set) and contains_names(arm):
            if self._names is None:
                raise InputTypeError(
                    "arm is text, but the policy has no names; pass an index, or create it with names="
                )
            found = self._names.require_indices("arm", arm)
            return found.reshape(()) if isinstance(arm, str) else found
        arm_count = len(self._rewards)
        indices = checks.check_integers("arm", arm, _SCALAR_OR_VECTOR)
        checks.check_elements("arm", indices, indices < arm_count, f"below the number of arms, {arm_count}")
        return indices

    def _find_outcomes(self, arms: IntArray, amounts: FloatArray, *, is_scalar: bool) -> IntArray:
        outcomes, is_valid = match_outcomes(self._rewards, arms, amounts)
        if not is_valid.all():
            first = int(is_valid.argmin())
            options = ", ".join(f"{value:g}" for value in np.unique(self._rewards[arms[first]])[:_LISTED_REWARDS])
            raise self._build_reward_error(arms, amounts, first, options, is_scalar=is_scalar)
        outcome_count = self._rewards.shape[1]
        for cell in np.unique(arms * outcome_count + outcomes).tolist():
            self._accept_reward(*divmod(cell, outcome_count))
        return outcomes

    def _accept_reward(self, arm: int, outcome: int) -> None:
        """Cache the reward of `outcome`, or raise `InputError` if that reward does not identify the outcome."""
        if self.is_ambiguous(arm, outcome):
            raise InputError(
                f"several outcomes of {self.format_arm(arm)} pay {self._rewards[arm, outcome]:g}, "
                "and the structure distinguishes them; pass outcome="
            )
        self._cache_report(arm, outcome)

    def _cache_report(self, arm: int, outcome: int) -> None:
        reward = float(self._rewards[arm, outcome])
        self.validated_reports[arm, reward] = arm, outcome
        if self._names is not None:
            self.validated_reports[self._names.get_names([arm])[0], reward] = arm, outcome

    def is_ambiguous(self, arm: int, outcome: int) -> bool:
        """Return whether another outcome has the same reward and the structure distinguishes the two."""
        duplicates = arm * self._rewards.shape[1] + np.flatnonzero(self._rewards[arm] == self._rewards[arm, outcome])
        matrices = (self._form.matrix, self._form.equalities)
        return duplicates.size > 1 and any(np.ptp(matrix[:, duplicates], axis=1).any() for matrix in matrices)

    def format_arm(self, arm: int) -> str:
        return f"arm {arm}" if self._names is None else f"arm {self._names.get_names([arm])[0]!r}"


def _broadcast_with_times(ask_time: Any, **arrays: Any) -> tuple[list[Any], Times | None]:
    if ask_time is None:
        return _broadcast_arguments(**arrays), None
    times = parse_times("ask_time", ask_time)
    *broadcast, values = _broadcast_arguments(**arrays, times=times.values)
    return broadcast, times._replace(values=values)


def _broadcast_arguments(**arrays: Any) -> list[Any]:
    if len({values.size for values in arrays.values() if values.ndim}) > 1:
        sizes = ", ".join(f"{values.size} {name}" for name, values in arrays.items())
        raise InputError(f"the arrays differ in length: {sizes}")
    return [np.array(values, ndmin=1) for values in np.broadcast_arrays(*arrays.values())]
