"""DualIndex: IMED (Honda and Takemura, 2015) with the structured distance, bounded below by stored multipliers."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from fastmnl._jit.decorators import jit_inline
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.structured.conic_form import ConicForm
from fastmnl.structured.nonstationarity.demand_curve import (
    MAX_PRICE_COUNT,
    CurvePosterior,
    compute_prior_shares,
    fit_demand_curve,
)
from fastmnl.structured.nonstationarity.history import History
from fastmnl.structured.nonstationarity.options import CHANGE_DETECTION, DEMAND_CURVE
from fastmnl.structured.nonstationarity.pooling import Change
from fastmnl.structured.policies.exploration import choose_structured_arm
from fastmnl.structured.policies.information_test import run_incremental_information_test
from fastmnl.structured.policies.options import DUAL_INDEX
from fastmnl.structured.policies.structured_policy import StructuredPolicy
from fastmnl.structured.result import merge_intervals
from fastmnl.structured.runtime.rounds import INVERSE_GOLDEN_RATIO, build_kernels, interleave_batch, record_batch
from fastmnl.structured.runtime.state import PolicyState

_MAX_LINK_SIZE = 3
"""The number of prices in a constraint on the curvature."""


@jit_inline
def _select_exploration_arm(state: PolicyState, best: int, min_count_arm: int) -> int:
    """Select the arm with the minimum index if it is below the best arm's, which is about log(pulls)."""
    min_index = state.arms[best].log_ask_count - DUAL_INDEX.best_arm_margin
    return run_incremental_information_test(
        state, best, min_distance=math.inf, min_index=min_index, bonus_cap=DUAL_INDEX.bonus_cap
    )


def _choose_arm(buffer: FloatArray, rng: None) -> int:
    return choose_structured_arm(_select_exploration_arm, buffer)


def _links_adjacent_prices(form: ConicForm, prices: FloatArray) -> bool:
    """Return whether the constraints form a chain along the prices: each is on two or three consecutive ones."""
    if form.is_unconstrained or np.unique(prices).size < prices.size:
        return False
    is_involved = form.matrix.reshape(-1, prices.size, 2).any(axis=2)[:, prices.argsort()]
    is_linked = is_involved[:, 1:] & is_involved[:, :-1]
    sizes = is_involved.sum(axis=1)
    is_local = (sizes <= _MAX_LINK_SIZE) & (is_linked.sum(axis=1) == sizes - 1)
    return bool(not form.levels.size and is_local.all() and is_linked.any(axis=0).all())


class DualIndex(StructuredPolicy):
    """The recommended policy: pull the arm y that minimizes D + min(D, 5) + log(pulls of y), with D = Dist(pulls, y).

    This is IMED with a structured distance: Dist is the log-likelihood ratio against y being optimal, given the
    structure. The policy detects change points in demand. If the structure links adjacent prices, as
    `MonotoneDemand` does, it plans batches of 200 or more pulls from a Gaussian process posterior of the demand curve.
    See `Policy` for the methods.

    Parameters
    ----------
    rewards : array, shape (arm_count, outcome_count), the reward of each outcome; or a `RewardRange`.
    structure : known constraints on the arms, such as `MonotoneDemand()`. By default, none.
    seed : not used: this policy draws no random numbers.
    epsilon : not used.
    names : a distinct name for each arm.
    follow_demand : whether to run change point detection for nonstationary demand. True by default.
    solver : "ecos", "clarabel" or "newton", for the dual programs; "auto" selects the fastest, the Newton kernel.

    Examples
    --------
    >>> policy = structured.DualIndex([[0, 4], [0, 6], [0, 8]], structured.MonotoneDemand())
    >>> run = structured.simulate(policy, [[0.5, 0.5], [0.55, 0.45], [0.9, 0.1]], horizon=2000, seed=0)
    >>> policy.best_arm
    1
    """

    _key = "dualindex"
    _detects_changes = True
    _kernels = build_kernels(_choose_arm)

    def _initialize_state(self, rewards: FloatArray, form: ConicForm) -> None:
        super()._initialize_state(rewards, form)
        vars(self).pop("_is_price_test", None)

    @cached_property
    def _is_price_test(self) -> bool:
        rewards = self._rewards
        is_priced = rewards.shape[1] == 2 and not rewards[:, 0].any() and (rewards[:, 1] > 0).all()
        return bool(is_priced and len(rewards) <= MAX_PRICE_COUNT and _links_adjacent_prices(self._form, rewards[:, 1]))

    def _fit_demand_curve(self) -> CurvePosterior | None:
        """Fit the demand curve, unless this is no price test, or an active arm has no data to check it against."""
        if self.contradicted or not self._is_price_test:
            return None
        history = self._estimate_history()
        pulls, sales = history.totals
        if not (sales.sum() > 0 and ((pulls.sum(axis=0) > 0) | (self._state.arms["paused"] > 0)).all()):
            return None
        return fit_demand_curve(history, self._rewards[:, 1])

    def _fit_curve_in_use(self) -> CurvePosterior | None:
        """Fit the demand curve if batches have been planned from it."""
        return self._fit_demand_curve() if self._state.counters["uses_curve"] else None

    def _widen_intervals(self, intervals: FloatArray) -> FloatArray:
        # A price that is no longer pulled may have drifted, which only its neighbors can show.
        if (posterior := self._fit_curve_in_use()) is None:
            return intervals
        return merge_intervals(intervals, posterior.compute_limits(), self._rewards)

    def _estimate_means(self) -> FloatArray:
        posterior = self._fit_curve_in_use()
        return super()._estimate_means() if posterior is None else posterior.means

    def _list_changes(self, history: History) -> list[Change]:
        changes = super()._list_changes(history)
        # Such batches pull few prices on both sides of a change, so the curve is a better test of its kind.
        posterior = self._fit_curve_in_use() if changes else None
        if posterior and posterior.is_reshaped:
            changes[-1] = replace(changes[-1], kind="shape")
        return changes

    def _compute_shares(self) -> FloatArray | None:
        """Compute each arm's share of a large batch, or return None if the index should plan it."""
        is_active = self._state.arms["paused"] == 0
        if self._is_price_test and not self._state.observed[:, 1].any():
            return compute_prior_shares(self._rewards[:, 1], is_active)
        posterior = self._fit_demand_curve()
        return None if posterior is None else posterior.compute_shares(is_active)

    def _plan_batch(self, count: int) -> IntArray:
        shares = self._compute_shares() if count >= CHANGE_DETECTION.min_interval else None
        if shares is None:
            return super()._plan_batch(count)
        counters = self._state.counters
        # The index assumes only the structure, so its part of the batch guards against a wrong prior.
        guarded = super()._plan_batch(math.ceil(DEMAND_CURVE.index_fraction * count))
        cumulative_shares = shares.cumsum()
        # Systematic rounding, whose offset varies between batches, gives even the smallest shares their pulls.
        offset = counters["tick"] * INVERSE_GOLDEN_RATIO % 1
        bounds = (count - guarded.size) * (cumulative_shares / cumulative_shares[-1]) + offset
        totals = np.diff(bounds.astype(np.int64), prepend=0)
        record_batch(self._buffer, totals)
        counters["explorations"] += totals.sum() - totals.max()
        counters["uses_curve"] = 1
        return interleave_batch(totals + np.bincount(guarded, minlength=totals.size))
