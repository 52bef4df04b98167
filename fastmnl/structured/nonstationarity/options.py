"""Statistical constants of change detection, pooling, period effects and delays."""

from typing import NamedTuple


class ChangeDetectionOptions(NamedTuple):
    """Options of change point detection. Thresholds are on the scale of a log-likelihood ratio."""

    first_threshold: float = 10.0
    """The statistic above which the first change point is added.
    Source: set by hand on the tuning scenarios of bench/price_scenarios.py."""
    later_threshold: float = 7.0
    """The same for later change points. It is lower, because demand that changed once is likely to change again.
    Source: set by hand on the tuning scenarios of bench/price_scenarios.py."""
    removal_threshold: float = 4.0
    """A recent change point is removed if its statistic falls below this value.
    Source: set by hand on the tuning scenarios of bench/price_scenarios.py."""
    revised_count: int = 2
    """The number of recent change points that each detection step estimates again.
    Source: set by hand on the tuning scenarios of bench/price_scenarios.py."""
    interval_fraction: float = 0.03
    """Detection runs each time the current epoch has grown by this fraction.
    Source: set by hand on the tuning scenarios of bench/price_scenarios.py."""
    min_interval: int = 200
    """The minimum number of pulls between detection steps.
    Source: set by hand on the tuning scenarios of bench/price_scenarios.py."""
    max_interval: int = 7000
    """The maximum number of pulls between detection steps.
    Source: set by hand on the tuning scenarios of bench/price_scenarios.py."""
    selection_bias: float = 0.7
    """Regression to the mean of an adaptively selected arm, in standard errors. It accumulates over arms.
    Source: set by hand on the tuning scenarios of bench/price_scenarios.py."""
    bias_free_arm_count: int = 16
    """The effective number of arms up to which no selection bias is subtracted.
    Source: set by hand on the tuning scenarios of bench/price_scenarios.py."""


class PoolingOptions(NamedTuple):
    """Options of the pooling of counts across regimes."""

    merge_threshold: float = 4.0
    """An epoch joins a regime if the statistic for their difference is below this value.
    Source: set by hand on the tuning scenarios of bench/price_scenarios.py."""
    max_discount: float = 0.5
    """The fraction of older pulls that is discounted after a large level change, in case the shape changed too.
    Source: set by hand on the tuning scenarios of bench/price_scenarios.py."""
    update_fraction: float = 0.2
    """After a change, the regimes are pooled again each time this fraction of the current epoch is new.
    Source: set by hand on the tuning scenarios of bench/price_scenarios.py."""
    shape_deviation: float = 0.4
    """The prior standard deviation of an arm's log factor around the log level, given a shape change.
    Source: set by hand on the tuning scenarios of bench/price_scenarios.py."""
    shape_odds: float = 0.5
    """The prior odds of a shape change against a level change alone.
    Source: set by hand on the tuning scenarios of bench/price_scenarios.py."""
    large_log_ratio: float = 0.3
    """The absolute log level ratio from which a shape change gets its full prior weight.
    Source: set by hand on the tuning scenarios of bench/price_scenarios.py."""
    min_shape_weight: float = 0.1
    """The minimum prior weight of a shape change.
    Source: set by hand on the tuning scenarios of bench/price_scenarios.py."""
    level_penalty: float = 0.5
    """The ridge penalty, in sales, that holds a log level at its initial estimate if no shared arm identifies it.
    Source: set by hand on the tuning scenarios of bench/price_scenarios.py."""
    pseudo_count: float = 0.5
    """The pseudo-count in level ratios and sale weights.
    Source: set by hand on the tuning scenarios of bench/price_scenarios.py."""


class PeriodEffectOptions(NamedTuple):
    """Options of the random level of each period, and of the allowance for drift."""

    clip_variance: float = 9.0
    """Squared standardized differences between adjacent periods are clipped at this value (Huber's proposal 2).
    Source: set by hand on the tuning scenarios of bench/delay_scenarios.py."""
    outlier_count: int = 2
    """The number of clipped differences that are attributed to change points: the two edges of a temporary change.
    Source: set by hand on the tuning scenarios of bench/delay_scenarios.py."""
    min_median: float = 0.2
    """The variance is limited so that the median of those squares, whose expectation is 0.45, is at least this value.
    Source: set by hand on the tuning scenarios of bench/delay_scenarios.py."""
    min_epoch_length: float = 4.0
    """With this many periods per change point, the overdispersion must also be significant within the epochs.
    Source: set by hand on the tuning scenarios of bench/price_scenarios.py."""
    min_period_count: int = 32
    """With fewer periods in all, that test has too little power.
    Source: set by hand on the tuning scenarios of bench/delay_scenarios.py."""
    min_z_score: float = 2.5
    """Period effects are fitted if the overdispersion exceeds this many standard errors.
    Source: set by hand on the tuning scenarios of bench/delay_scenarios.py."""
    inspection_count: float = 5.0
    """The t interval for the level divides its error rate among this many independent inspections.
    Source: set by hand on the tuning scenarios of bench/delay_scenarios.py."""
    min_degrees: int = 3
    """Its minimum degrees of freedom, which keeps the intervals of the first periods finite in practice.
    Source: set by hand on the tuning scenarios of bench/delay_scenarios.py."""
    drift_threshold: float = 1.5
    """Confidence intervals allow for a linear trend whose z-score exceeds this value, or any after a change point.
    Source: set by hand on the tuning scenarios of bench/delay_scenarios.py."""
    shape_drift_threshold: float = 2.5
    """Above this z-score, the arms may drift in opposite directions, which also affects `stopping_cost`.
    Source: set by hand on the tuning scenarios of bench/delay_scenarios.py."""
    drift_factor: float = 1.5
    """Any arm may then drift at this multiple of the fitted rate.
    Source: set by hand on the tuning scenarios of bench/delay_scenarios.py."""


class DelayOptions(NamedTuple):
    """Options of the estimation of the delay distribution."""

    pending_threshold: int = 10
    """Delays are ignored unless some arm has had more pending pulls than this.
    Source: set by hand; covered by bench/test_live_prices.py."""
    dependence_threshold: float = 5.0
    """Delays depend on the outcome if the statistic, on the scale of a log-likelihood ratio, exceeds this value.
    Source: set by hand on the tuning scenarios of bench/delay_scenarios.py."""
    min_period_count: int = 4
    """With fewer periods that test has little power, so confidence intervals allow for any pending outcomes.
    Source: set by hand on the tuning scenarios of bench/delay_scenarios.py."""
    max_delay: int = 31
    """Confidence intervals allow for a sale on any pending pull until the oldest is this many days old, or without
    dates this many periods.
    Source: set by hand, above the usual conversion windows and free trials of up to 30 days."""
    min_smoothing_factor: float = 0.1
    """The lower limit of `Censoring.smoothing_factor`, whose reciprocal amplifies sampling error.
    Source: set by hand on the tuning scenarios of bench/delay_scenarios.py."""
    correction_window: int = 8
    """Reports are provisional if no-sales were corrected in at least half of this many recent periods.
    Source: set by hand on the tuning scenarios of bench/delay_scenarios.py."""
    dated_error: float = 0.15
    """The relative standard error of the odds that a cohort's sale is still unreported.
    Source: set by hand on the tuning scenarios of bench/delay_scenarios.py."""
    min_fraction: float = 0.01
    """The minimum reported fraction in those odds, which keeps them finite.
    Source: set by hand on the tuning scenarios of bench/delay_scenarios.py."""
    mature_fraction: float = 0.95
    """A cohort is mature once this fraction of its sales is expected to have arrived.
    Source: set by hand on the tuning scenarios of bench/delay_scenarios.py."""
    min_release_z_score: float = 2.5
    """An excess of recent sales with this z-score is attributed to early reports, as far as they can explain it.
    Source: set by hand on the tuning scenarios of bench/delay_scenarios.py."""
    min_holdout_count: int = 13
    """From this number of periods, deconvolution can do without the last one, and so test it for such an excess.
    Source: set by hand on the tuning scenarios of bench/delay_scenarios.py."""
    undated_error: float = 0.5
    """Without ask times, the bound on the relative error of the number of censored pulls.
    Source: set by hand on the tuning scenarios of bench/delay_scenarios.py."""
    small_batch_ratio: float = 0.15
    """Without times, a batch is one unit of time, unless it is smaller than this fraction of the usual batch.
    Source: set by hand; covered by tests/io/state/test_release_0_2_0.py."""
    prior_exponent: float = 2.0
    """Deconvolution starts from probabilities that decay with this power of the delay in periods.
    Source: set by hand on the tuning scenarios of bench/delay_scenarios.py."""
    shrinkage: float = 1.0
    """The pseudo-count of expected sales that shrinks the probability of a delay that few pulls have reached.
    Source: set by hand on the tuning scenarios of bench/delay_scenarios.py."""
    iteration_count: int = 40
    """The number of EM iterations of the deconvolution.
    Source: set by hand on the tuning scenarios of bench/delay_scenarios.py."""
    max_arm_count: int = 20
    """The number of best-selling arms to which the deconvolution is fitted.
    Source: set by hand, to bound its run time."""


class DemandCurveOptions(NamedTuple):
    """Options of the posterior of the demand curve. Deviations are prior standard deviations of log probabilities."""

    roughness: tuple[tuple[float, float], ...] = ((2.0, 0.01), (5.0, 0.04), (12.0, 0.3))
    """Per hypothesis: the deviation of the spline over the range of prices, and that of each price on its own.
    Source: set by hand on the tuning scenarios of bench/delay_scenarios.py and bench/price_scenarios.py."""
    level_deviation: float = 0.22
    """The deviation of another regime's level.
    Source: set by hand on the tuning scenarios of bench/delay_scenarios.py and bench/price_scenarios.py."""
    shift_deviation: float = 0.4
    """The deviation of a change in the willingness to pay, at the average price that was asked.
    Source: set by hand on the tuning scenarios of bench/delay_scenarios.py and bench/price_scenarios.py."""
    elasticity_exponent: float = 1.6
    """The effect of that change grows with this power of the price: 1 for exponential demand, more for logistic.
    Source: set by hand on the tuning scenarios of bench/delay_scenarios.py and bench/price_scenarios.py."""
    reshape_deviation: float = 0.23
    """The deviation of any other change of shape, relative to that of the curve itself.
    Source: set by hand on the tuning scenarios of bench/delay_scenarios.py and bench/price_scenarios.py."""
    shape_odds: float = 2.5
    """The prior odds that another regime differs in shape, divided among the other regimes.
    Source: set by hand on the tuning scenarios of bench/delay_scenarios.py and bench/price_scenarios.py."""
    min_shape_evidence: float = 1.0
    """The log Bayes factor above which the last change point is reported as a change of shape.
    Source: set by hand on the tuning scenarios of bench/delay_scenarios.py."""
    min_plausible_weight: float = 0.01
    """Confidence intervals are widened to cover each hypothesis with this posterior probability.
    Source: set by hand on the tuning scenarios of bench/delay_scenarios.py."""
    limit_z_score: float = 2.0
    """They cover this many of its posterior standard deviations.
    Source: set by hand on the tuning scenarios of bench/delay_scenarios.py."""
    drift_odds: float = 0.4
    """The prior odds of a linear drift of the shape.
    Source: set by hand on the tuning scenarios of bench/delay_scenarios.py and bench/price_scenarios.py."""
    age_group_count: int = 4
    """The number of groups by age into which the periods of a regime are summed.
    Source: set by hand on the tuning scenarios of bench/delay_scenarios.py and bench/price_scenarios.py."""
    max_block_count: int = 12
    """The number of such groups that are used, the newest first.
    Source: set by hand, to bound the run time."""
    index_fraction: float = 0.005
    """The fraction of a batch that the policy's index plans.
    Source: set by hand on the tuning scenarios of bench/delay_scenarios.py and bench/price_scenarios.py."""
    range_z_score: float = 2.0
    """Before any sale, the best log price is normal, with the lowest and highest prices at this z-score.
    Source: set by hand: a test's prices are chosen to bracket the best one, with about 95% confidence."""
    bonus_factor: float = 4.5
    """A share is exp(-distance - bonus_factor * min(distance, bonus_cap)). The bonus lowers early regret.
    Source: set by hand on the tuning scenarios of bench/delay_scenarios.py and bench/price_scenarios.py."""
    bonus_cap: float = 1.2
    """See `bonus_factor`.
    Source: set by hand on the tuning scenarios of bench/delay_scenarios.py and bench/price_scenarios.py."""


class RecheckOptions(NamedTuple):
    """Options of the forced resampling of the most-pulled arm."""

    threshold: float = 4.0
    """The log-likelihood deficit that the most-pulled arm rarely reaches under stationary demand.
    Source: set by hand on the tuning scenarios of bench/price_scenarios.py."""
    traffic_fraction: float = 0.25
    """The fraction of the next pulls that the arm gets.
    Source: set by hand on the tuning scenarios of bench/price_scenarios.py."""
    max_sales: int = 500
    """Resampling stops at this many sales, which suffice to detect a level change of 25%.
    Source: set by hand on the tuning scenarios of bench/price_scenarios.py."""


CHANGE_DETECTION = ChangeDetectionOptions()
POOLING = PoolingOptions()
PERIOD_EFFECTS = PeriodEffectOptions()
DEMAND_CURVE = DemandCurveOptions()
DELAY = DelayOptions()
RECHECK = RecheckOptions()
