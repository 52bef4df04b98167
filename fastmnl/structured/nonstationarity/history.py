"""The counts of each period, corrected for delays and period effects, and the change points among the periods."""

from functools import cached_property
from itertools import pairwise

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl.estimation.student_t import invert_t_tail
from fastmnl.structured.nonstationarity.change_detection import (
    SalesCounts,
    compute_sale_weights,
    count_sales,
    find_change_point,
    fit_log_levels,
    replace_pulls,
)
from fastmnl.structured.nonstationarity.delayed_feedback import estimate_censoring
from fastmnl.structured.nonstationarity.options import CHANGE_DETECTION, PERIOD_EFFECTS
from fastmnl.structured.nonstationarity.period_effects import estimate_excess_variance, estimate_level_variance
from fastmnl.structured.nonstationarity.periods import PeriodLog

_MIN_VARIANCE = 1e-9
_MAX_RATIO = 1e9


class History:
    """An estimate from a `PeriodLog`, which it does not modify.

    Attributes
    ----------
    reported : array, shape (period_count, arm_count, outcome_count), the reports.
    counts : the same, with the no-sales set so that the totals are the exposures.
    totals : their pulls and sales.
    variances : array, shape (period_count,), the variance of each period's log level.
    change_points : the indices of the periods that begin a new epoch, in ascending order.
    """

    def __init__(self, log: PeriodLog, rewards: FloatArray, *, follows_demand: bool) -> None:
        self.reported = self.counts = np.array(log.rows["counts"])
        self.change_points = log.change_points
        self.sale_weights = compute_sale_weights(rewards, self.reported.sum(axis=0))
        self.censoring = censoring = estimate_censoring(log, self.sale_weights > 0)
        if censoring.exposures is not None:
            self.counts = replace_pulls(self.reported, self.sale_weights > 0, censoring.exposures)
        self._follows_demand = follows_demand
        self.totals = count_sales(self.counts, self.sale_weights)
        self.variances = np.zeros(len(self.counts)) + censoring.variances
        self._level_variance = (
            estimate_level_variance(*self.totals, self.variances, log.change_points) if follows_demand else 0.0
        )
        self.variances += self._level_variance
        self.has_period_effects = bool(np.count_nonzero(self.variances))

    @property
    def is_uncorrected(self) -> bool:
        """Whether the reports need no correction for period effects or delays."""
        return self.censoring.exposures is None and not self.has_period_effects

    @property
    def is_unadjusted(self) -> bool:
        """Whether the reports need no correction for change points, period effects or delays."""
        return self.is_uncorrected and not self.change_points

    def sum_epochs(self, counts: FloatArray) -> FloatArray:
        """Sum the periods' `counts` by epoch, oldest first."""
        return np.add.reduceat(counts, [0, *self.change_points]).clip(min=0)

    def expand_epochs(self, values: IntArray) -> IntArray:
        """Repeat each epoch's value for each of its periods."""
        return np.repeat(values, np.diff([0, *self.change_points, len(self.counts)]))

    @cached_property
    def _rates(self) -> FloatArray:
        pulls, sales = (values.sum(axis=0) for values in self.totals)
        return sales.clip(min=0) / np.maximum(np.maximum(pulls, sales), 1)

    @cached_property
    def _information(self) -> FloatArray:
        """The Fisher information about the log level, shape (period_count, arm_count)."""
        return self.totals.pulls.clip(min=0) * self._rates / np.maximum(1 - self._rates, 0.1)

    @cached_property
    def _level_weights(self) -> FloatArray:
        """The reciprocal of each period's overdispersion: its weight as evidence about the level of demand."""
        return 1 / (1 + self.variances * self._information.sum(axis=1))

    @property
    def deflated_counts(self) -> FloatArray:
        """The counts with a binomial variance, as in quasi-likelihood."""
        return self.counts * self._level_weights[:, None, None] if self.has_period_effects else self.counts

    @cached_property
    def leveled_counts(self) -> FloatArray:
        """The counts without the period effects: each period's pulls are rescaled to the level of its epoch."""
        if not self.has_period_effects:
            return self.counts
        pulls = self.totals.pulls.clip(min=0)
        penalties = 1 / np.maximum(self.variances, _MIN_VARIANCE)
        for first, stop in pairwise([0, *self.change_points, len(pulls)]):
            epoch = SalesCounts(pulls[first:stop], self.totals.sales[first:stop])
            pulls[first:stop] *= np.exp(fit_log_levels(epoch, np.zeros(stop - first), penalties[first:stop]))[:, None]
        return replace_pulls(self.counts, self.sale_weights > 0, pulls)

    def compute_effective_fractions(self, periods: BoolArray) -> tuple[FloatArray, FloatArray]:
        """Compute each arm's effective sample size in `periods`, a mask, as a fraction: for means, and for contrasts.

        A period effect does not cancel from a mean. It cancels from a contrast if other arms share the period.
        """
        information = self._information * periods[:, None]
        totals = information.sum(axis=0)
        if not self.has_period_effects:
            return np.ones(totals.size), np.ones(totals.size)
        shares = information / np.where(totals, totals, 1)
        # No estimate of a mean is better than that of the average level, whose information is the weighted sum.
        level_information = self._level_weights @ information.sum(axis=1)
        level_variance = max(1 / max(float(level_information), 1) - 1 / max(totals.sum(), 1), 0)
        # Each of the two arms of a contrast bears half of the loss.
        retained = np.minimum(2 * (1 - information * (self.variances * self._level_weights)[:, None]), 1)
        contrast_fractions = np.where(totals, (shares * retained).sum(axis=0), 1)
        return 1 / (1 / contrast_fractions + level_variance * totals), contrast_fractions

    def compute_level_margins(self, periods: BoolArray, error_rate: float) -> FloatArray:
        """Compute the half-width of a Student's t interval for the log level of each arm's pulls in `periods`, a mask.

        It covers period effects that are not significant yet, or that delays have smoothed.
        """
        information = self._information * periods[:, None]
        if not (self._follows_demand and information.any()):
            return np.zeros(len(self.sale_weights))
        variance, degrees = estimate_excess_variance(*self.totals, self.variances - self._level_variance)
        variance /= self.censoring.smoothing_factor
        removed = min(self._level_variance, variance)
        arm_shares = information / np.maximum(information.sum(axis=0), _MIN_VARIANCE)
        shares = information.sum(axis=1) / information.sum()
        quantile = invert_t_tail(error_rate / PERIOD_EFFECTS.inspection_count, max(degrees, PERIOD_EFFECTS.min_degrees))
        return quantile * np.sqrt(removed * (shares @ shares) + (variance - removed) * (arm_shares**2).sum(axis=0))

    def estimate_drift(self, periods: BoolArray) -> tuple[FloatArray, float]:
        """Fit a linear trend to `periods`, a mask. Return each arm's relative change since its pulls, and a z-score."""
        pulls, sales = count_sales(self.deflated_counts, self.sale_weights)
        pulls, sales = pulls.clip(min=0) * periods[:, None], sales * periods[:, None]
        sizes = self.totals.pulls.sum(axis=1).clip(min=0)
        times = sizes.cumsum() - sizes / 2
        totals = np.maximum(pulls.sum(axis=0), 1)
        rates = np.clip(sales.sum(axis=0) / totals, 0, 1)
        mean_times = times @ pulls / totals
        offsets = times[:, None] - mean_times
        # The score test of Cochran and Armitage, for each arm and for all of them.
        information = (offsets**2 * pulls).sum(axis=0) * rates
        terms = np.array([(offsets * sales).sum(axis=0), information, information * (1 - rates)])
        scores, information, variances = np.column_stack([terms, terms.sum(axis=1)])
        # Bernstein's correction keeps a few sales at an extreme time from being significant.
        max_offsets = np.abs(offsets).max(axis=0, where=pulls > 0, initial=0)
        variances += (
            2 / 3 * np.abs(scores) * np.append(max_offsets, np.average(max_offsets, weights=rates * totals + 1))
        )
        bonferroni_penalties = np.append(np.full(rates.size, 2 * np.log(rates.size)), 0)
        statistics = np.where(information > 0, scores**2 / (variances + 1) - bonferroni_penalties, -np.inf)
        best = statistics.argmax()
        if not (self._follows_demand and statistics[best] > 0):
            return np.zeros(rates.size), 0.0
        ages = (times[sizes > 0][-1] - mean_times).clip(min=0)
        return PERIOD_EFFECTS.drift_factor * scores[best] / information[best] * ages, float(np.sqrt(statistics[best]))

    def detect_changes(self) -> None:
        """Test the current epoch for change points. Then estimate the latest change points again, or remove them."""
        totals = count_sales(self.deflated_counts, self.sale_weights) if self.has_period_effects else self.totals
        arrays = np.zeros((3, len(self.counts) + 1, len(self.sale_weights)))
        np.cumsum(totals, axis=1, out=arrays[:2, 1:])
        if self.censoring.exposures is not None:
            arrays[2, 1:] = self.censoring.errors * self._rates * self._level_weights[:, None]
        bounds = [0, *self.change_points, len(self.counts)]
        options = CHANGE_DETECTION
        if self._level_variance:
            # Earlier change points may be noise that had not been measured yet, so all face the strictest test.
            strictest = options.first_threshold
            options = options._replace(
                later_threshold=strictest, removal_threshold=strictest, revised_count=len(bounds)
            )
        threshold = options.later_threshold if self.change_points else options.first_threshold
        bounds[-1:-1] = _split_epoch(arrays, bounds[-2], bounds[-1], threshold)
        for index in list(range(len(bounds) - 2, 0, -1))[: options.revised_count]:
            bounds[index], statistic = find_change_point(
                arrays[0], arrays[1], arrays[2], bounds[index - 1], bounds[index + 1]
            )
            if statistic < options.removal_threshold:
                del bounds[index]
        self.change_points = tuple(bounds[1:-1])

    def is_explained_by_delay(self, index: int) -> bool:
        """Return whether some delays of the undated reports would account for the change point at `index`."""
        unresolved = self.censoring.unresolved
        if unresolved is None or self.censoring.is_dated:
            return False
        arrays = np.zeros((3, len(self.counts) + 1, len(self.sale_weights)))
        arrays[:, 1:] = *np.cumsum(count_sales(self.reported, self.sale_weights), axis=1), unresolved.clip(min=0)
        bounds = [0, *self.change_points, len(self.counts)][index : index + 3]
        pulls, sales, errors = np.ascontiguousarray(arrays[:, bounds])
        return find_change_point(pulls, sales, errors, 0, 2)[1] < CHANGE_DETECTION.removal_threshold

    def widen_limits(
        self, limits: FloatArray, rewards: FloatArray, periods: BoolArray, *, is_contrast: bool
    ) -> FloatArray:
        """Widen the confidence `limits` from `periods`, shape (2, arm_count), by the bias of delays and of drift."""
        censoring = self.censoring
        minima, spans = rewards.min(axis=1), np.ptp(rewards, axis=1)
        pulls = np.maximum(periods @ self.totals.pulls, 1)
        error_ratios = np.broadcast_to(censoring.errors, self.totals.pulls.shape)[-1] / pulls
        lower, upper = limits - minima
        tail_ratio = min(max(censoring.tail_ratio, censoring.backlog_ratio), _MAX_RATIO)
        late_sales = upper * (error_ratios + tail_ratio)
        upper += np.minimum(late_sales, spans * self.count_unresolved() / pulls)
        if not censoring.is_dated and censoring.unresolved is not None:
            # With delays longer than any observed, these sales may belong to the pulls before `periods`.
            earlier_counts = censoring.unresolved[: periods.argmax()].clip(min=0).max(axis=0, initial=0)
            error_ratios = error_ratios + min(tail_ratio, 1) * earlier_counts / pulls
        lower /= 1 + error_ratios

        drift, z_score = self.estimate_drift(periods)
        if z_score > PERIOD_EFFECTS.shape_drift_threshold:
            lower, upper = lower / (1 + abs(drift)), upper * (1 + abs(drift))
        elif not is_contrast and (self.change_points or z_score > PERIOD_EFFECTS.drift_threshold):
            lower, upper = lower / (1 - drift.clip(max=0)), upper * (1 + drift.clip(min=0))
        return minima + np.array([lower, np.minimum(upper, spans)])

    def count_unresolved(self, *, with_backlog: bool = True) -> FloatArray:
        """Count each arm's pulls whose outcomes a test must allow to be anything."""
        censoring = self.censoring
        if censoring.unresolved is None:
            return np.zeros(len(self.sale_weights))
        unresolved = censoring.unresolved[-1].clip(min=0)
        if censoring.is_dated and censoring.exposures is not None:
            tail_ratio = max(censoring.tail_ratio, censoring.backlog_ratio * with_backlog)
            return np.minimum(unresolved, tail_ratio * (self.totals.sales.sum(axis=0) + 1))
        return unresolved


def _split_epoch(arrays: FloatArray, first: int, last: int, threshold: float) -> list[int]:
    """Find the change points between the rows `first` and `last` by binary segmentation."""
    row, statistic = find_change_point(arrays[0], arrays[1], arrays[2], first, last)
    if statistic <= threshold:
        return []
    threshold = CHANGE_DETECTION.first_threshold
    return [*_split_epoch(arrays, first, row, threshold), row, *_split_epoch(arrays, row, last, threshold)]
