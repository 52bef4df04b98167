"""Estimate the delay distribution of sales, and correct for the censoring of pending pulls.

If delays do not depend on the outcome, they are *ignorable*: the reported pulls are an unbiased sample. Otherwise a
pull's *exposure* is the probability that its sale, if it has one, has been reported. Sales over exposure then estimates
the purchase probability, whenever the no-sales are reported, if ever. Delays are assumed not to depend on the arm.
"""

from typing import NamedTuple

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray
from fastmnl.structured.nonstationarity.options import DELAY
from fastmnl.structured.nonstationarity.periods import DELAY_GRID, PeriodLog

_TINY = 1e-12


class Censoring(NamedTuple):
    """The effect of delays on the reports. The shapes are (period_count, arm_count) unless stated."""

    exposures: FloatArray | None = None
    """The pulls whose sales the period's reports would include; None if delays are ignorable."""
    variances: FloatArray | float = 0.0
    """Shape (period_count,): the relative variance of an error in the exposures that is common to all arms."""
    errors: FloatArray | float = 0.0
    """A bound on the error of each arm's cumulative exposure."""
    tail_ratio: float = 0.0
    """A bound on the sales whose delays are longer than any observed, relative to the other sales."""
    unresolved: FloatArray | None = None
    """The pulls up to each period whose outcomes are unknown or provisional; None if they are negligible."""
    is_dated: bool = False
    smoothing_factor: float = 1.0
    """The factor by which the delays of undated sales reduce the variance of the level between adjacent periods."""
    backlog_ratio: float = 0.0
    """As `tail_ratio`, but if the oldest pending pulls are all sales, such as those at the end of a free trial."""


def estimate_censoring(log: PeriodLog, is_sale: BoolArray) -> Censoring:
    """Estimate the censoring of `log`. `is_sale` has shape (arm_count, outcome_count)."""
    rows = log.rows
    pending = log.count_pending()
    unresolved = pending.cumsum(axis=0)
    if unresolved.max() <= DELAY.pending_threshold and not np.count_nonzero(rows["corrected"]):
        return Censoring()
    # The asks of the open period are not late until a report has arrived in it.
    size = rows.size - (not rows["counts"][-1].any() and (rows["dated"] == rows["tabulated"]).all())
    unresolved[size:] -= pending[size:]
    if is_provisional := _are_reports_provisional(rows["corrected"][:size]):
        unresolved += rows["asked"].cumsum(axis=0)
    elif unresolved.max() <= DELAY.pending_threshold:
        return Censoring()

    asked = rows["asked"][:size]
    reported = asked - pending[:size]
    sales = (rows["counts"][:size] * is_sale).sum(axis=2)
    # If only one type of outcome has been reported, then the pending pulls are not a sample like the reported ones.
    is_one_sided = sales.sum() >= reported.sum() if sales.any() else reported.sum() > DELAY.pending_threshold
    first_dated = rows["dated"].any(axis=1).argmax()
    if is_dated := bool(rows["dated"].any() and 2 * rows["dated"].sum() >= reported[first_dated:].sum()):
        delay_counts, report_tick = log.tabulate_delays(size - 1)
        ages = log.compute_ages(log.find_tick(report_tick))[:size].clip(max=DELAY_GRID[-1])
        fractions, statistic = _estimate_from_cohorts(ages, rows["dated"][:size], delay_counts)
        is_aged = (ages >= 0) & (np.arange(size) >= first_dated)
        tail_ratio = _extrapolate_tail(ages[is_aged], fractions[is_aged])
        censored = asked * (1 - fractions[:, None])
        exposures = _release_early_sales(sales, asked - censored, censored, fractions < DELAY.mature_fraction)
        # The sales that are still to come cannot outnumber the unresolved pulls.
        cohort_sales = sales.sum(axis=1).clip(min=0)
        open_counts = np.diff(unresolved[:size], axis=0, prepend=0).sum(axis=1).clip(min=0)
        exposures = np.maximum(exposures, asked * (1 - open_counts / (open_counts + cohort_sales + _TINY))[:, None])
        fractions = exposures.sum(axis=1) / np.maximum(asked.sum(axis=1), _TINY)
        variances = (DELAY.dated_error * (1 - fractions) / np.maximum(fractions, DELAY.min_fraction)) ** 2
        errors = np.zeros_like(exposures)
        smoothing_factor = 1.0
        backlog_ratio = 0.0 if is_provisional else open_counts[first_dated] / (cohort_sales[first_dated] + 1)
    else:
        exposures, delays, fractions = _estimate_by_deconvolution(_measure_boundaries(log)[: size + 1], asked, sales)
        is_last = np.arange(size) == size - 1
        exposures = _release_early_sales(sales, exposures, np.outer(is_last, (asked - exposures).sum(axis=0)), is_last)
        rates = (sales.sum(axis=0) + 1) / (exposures.sum(axis=0) + 1)
        censored = np.minimum((asked - exposures).cumsum(axis=0), unresolved[:size].clip(min=0) / rates)
        exposures = asked - np.diff(censored, axis=0, prepend=0)
        statistic = _compute_log_likelihood(sales, exposures) - _compute_log_likelihood(sales, reported)
        variances = np.zeros(size)
        errors = DELAY.undated_error * censored
        tail_ratio = _extrapolate_tail(delays, fractions)
        steps = np.diff(fractions, n=2, prepend=[0, 0], append=1)
        smoothing_factor = max(float(steps @ steps) / 2, DELAY.min_smoothing_factor)
        # The backlog stops growing once the test is older than the longest delay.
        backlog_ratio = pending[size // 2 : size].sum() / (sales[size // 2 :].sum().clip(min=0) + 1)

    backlog_ratio = 0.0 if _has_outlasted_delays(log) else max(backlog_ratio, 0.0)
    if not (is_one_sided or is_provisional) and statistic < DELAY.dependence_threshold:
        ignorable = Censoring(unresolved=unresolved, is_dated=is_dated, backlog_ratio=backlog_ratio)
        is_tested = np.count_nonzero(reported.any(axis=1)) >= DELAY.min_period_count
        return ignorable if is_tested else ignorable._replace(errors=unresolved.clip(min=0), tail_ratio=np.inf)
    if not sales.any():
        exposures, tail_ratio = np.zeros_like(exposures), np.inf
    padding = (0, rows.size - size)
    exposures, errors = np.pad(exposures, [padding, (0, 0)]), np.pad(errors, [padding, (0, 0)], "edge")
    variances = np.pad(variances, padding)
    return Censoring(exposures, variances, errors, tail_ratio, unresolved, is_dated, smoothing_factor, backlog_ratio)


def _has_outlasted_delays(log: PeriodLog) -> bool:
    """Return whether the first pulls are so old that any without a report must be no-sales, or lost."""
    times = log.rows["first_time"]
    age = np.fmax.reduce(times) - np.fmin.reduce(times) if log.is_calendar else log.rows.size - 1
    return bool(age >= DELAY.max_delay)


def _are_reports_provisional(corrected: FloatArray) -> bool:
    """Return whether no-sales are corrected routinely, as when each visit is reported before its outcome is known."""
    is_corrected = corrected[-DELAY.correction_window :] > 0
    return bool(is_corrected.sum() >= max(2, is_corrected.size / 2))


def _estimate_from_cohorts(ages: FloatArray, totals: FloatArray, delay_counts: FloatArray) -> tuple[FloatArray, float]:
    """Estimate the fraction of each cohort's sales that has arrived, relative to the oldest cohort.

    This is the product-limit estimator for right-truncated data (Lynden-Bell), or chain ladder. `totals` has each
    cohort's no-sales and sales. Also return the log-rank statistic, in reverse time, that compares their delays.
    """
    # A retraction is a negative arrival, which cancels the latest arrivals before it.
    monotone = np.minimum.accumulate(delay_counts[::-1])[::-1]
    within_age = np.column_stack([np.interp(ages, DELAY_GRID, column) for column in monotone.T])
    younger_totals = totals[::-1].cumsum(axis=0)[::-1][1:]
    # Row i is about cohorts 0 to i: their reports up to the age of cohort i, and those after the age of cohort i + 1.
    at_risk = (within_age[:-1] - younger_totals).clip(min=0)
    late = np.minimum(within_age[:-1] - within_age[1:], at_risk)
    hazards = late[:, 1] / np.maximum(at_risk[:, 1], _TINY)
    fractions = np.append(1, np.cumprod(1 - hazards)) * (ages >= 0)

    sizes = np.maximum(at_risk.sum(axis=1), 1)
    late_totals, sale_shares = late.sum(axis=1), at_risk[:, 1] / sizes
    excess = (late[:, 1] - late_totals * sale_shares).sum()
    variance = (late_totals * (1 - late_totals / sizes) * sale_shares * (1 - sale_shares)).sum()
    return fractions, float(excess**2 / (2 * variance + 1))


def _measure_boundaries(log: PeriodLog) -> FloatArray:
    """Return the boundaries of the periods in ticks, except that a few asks between large batches take little time."""
    durations = np.diff(log.rows["tick"], append=max(log.tick, log.rows["tick"][-1] + 1))
    sizes = log.rows["asked"].sum(axis=1).clip(min=1)
    usual_durations = sizes * np.median(np.repeat(durations / sizes, np.ceil(100 * sizes / sizes.sum()).astype(int)))
    return np.append(
        0, np.where(usual_durations < DELAY.small_batch_ratio * durations, usual_durations, durations).cumsum()
    )


def _estimate_by_deconvolution(
    boundaries: FloatArray, asked: FloatArray, sales: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Fit sales = arm rate x (asks convolved with the delay distribution) by EM (Richardson-Lucy).

    `boundaries` has the ticks between the periods. Return the exposures, and the delays with their distribution
    function. The fit starts from short delays, which regularizes what the allocation of pulls does not identify.
    """
    # The last period may be incomplete, so the delays are also measured from its start.
    delays = np.union1d(boundaries[-1] - boundaries[1:], boundaries[-2] - boundaries[:-1])
    cumulative_asks = np.vstack([np.zeros(asked.shape[1]), asked.cumsum(axis=0)])
    lagged_ticks = boundaries - delays[:, None]

    def convolve_asks(arm: int) -> FloatArray:
        return np.diff(np.interp(lagged_ticks, boundaries, cumulative_asks[:, arm]))

    top_arms = np.argsort(-sales.sum(axis=0), kind="stable")[: DELAY.max_arm_count]
    # The last period may hold the sales of several, if they are reported after the last ask.
    fitted = slice(None if len(asked) < DELAY.min_holdout_count else -1)
    lagged_asks = np.stack([convolve_asks(arm)[:, fitted] for arm in top_arms], axis=1)
    design, totals = lagged_asks.reshape(delays.size, -1), lagged_asks.sum(axis=2)
    observed = sales.T[top_arms, fitted].clip(min=0)
    arm_sales, observed = observed.sum(axis=1), observed.ravel()
    probabilities = np.arange(1.0, delays.size + 1) ** -DELAY.prior_exponent
    for _ in range(DELAY.iteration_count):
        rates = arm_sales / (probabilities @ totals + _TINY)
        probabilities *= (design @ (observed / (probabilities @ design + _TINY)) + _TINY) / (
            totals @ rates + DELAY.shrinkage
        )
        probabilities /= probabilities.sum()
    exposures = np.column_stack([probabilities @ convolve_asks(arm) for arm in range(asked.shape[1])])
    return exposures, delays, probabilities.cumsum()


def _release_early_sales(
    sales: FloatArray, exposures: FloatArray, censored: FloatArray, is_recent: BoolArray
) -> FloatArray:
    """Add to `exposures` the part of `censored` that explains a significant excess of sales in the recent periods.

    Time is known only from the asks, so reports that continue after the last ask seem to arrive early.
    """
    old_sales, old_exposures = sales[~is_recent].sum(axis=0).clip(min=0), exposures[~is_recent].sum(axis=0)
    rates = old_sales / np.maximum(old_exposures, 1)
    expected = rates * exposures[is_recent].sum(axis=0)
    excess = (sales[is_recent].sum(axis=0) - expected)[old_sales > 0].sum()
    variance = expected @ (1 + expected / np.maximum(old_sales, 1))
    if excess <= DELAY.min_release_z_score * np.sqrt(variance + 1):
        return exposures
    return exposures + censored * min(excess / (rates @ censored[is_recent].sum(axis=0) + _TINY), 1)


def _compute_log_likelihood(sales: FloatArray, exposures: FloatArray) -> float:
    """Compute the Poisson log-likelihood of each period's sales at a constant rate per arm, up to a constant."""
    exposures = exposures.clip(min=0) + _TINY
    return float((sales * np.log(exposures / exposures.sum(axis=0))).sum())


def _extrapolate_tail(delays: FloatArray, fractions: FloatArray) -> float:
    """Bound the mass beyond the longest of `delays`, as a geometric series from the two halves of their range."""
    early = fractions[delays < delays.max(initial=0) / 2].max(initial=0)
    return float((1 - early) / (2 * early - 1)) if early > 1 / 2 else np.inf
