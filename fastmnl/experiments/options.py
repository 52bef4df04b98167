"""The statistical constants of the experiments, grouped by method."""

from typing import NamedTuple


class ScheduleOptions(NamedTuple):
    """The batch schedule, and the end of a round."""

    growth_exponent: float = 1.5
    """After a share s of the rounds, s to this power of the budget is spent.

    Source: set by hand; checked by `test_losses` in bench/test_experiment_losses.py.
    """
    max_shortfall: float = 0.25
    """A remaining budget below this share of the last round gets no further round.

    Source: set by hand; covered by tests/experiments/test_open_round.py.
    """
    min_observed_share: float = 0.25
    """The share of its customers below which a round stays open, although every offer has a report.

    Source: set by hand; covered by tests/experiments/test_open_round.py.
    """


class DelayOptions(NamedTuple):
    """Delayed feedback."""

    min_buyers: int = 10
    """The number of buyers from which a total absence of no-purchases is attributed to a delay. Source: set by hand."""
    delay_z: float = 4.0
    """The critical z-score for a difference between the mean delays of sales and no-purchases.

    Source: set by hand; checked by bench/test_late_reports.py.
    """
    min_delay_difference: float = 0.1
    """The minimum of that difference, as a share of the sum of the two means.

    Source: set by hand; checked by bench/test_late_reports.py.
    """
    delay_quantile: float = 0.98
    """The quantile of the late reports' delays that a settled round's age exceeds.

    Source: set by hand; checked by bench/test_late_reports.py.
    """
    delay_margin: float = 1.1
    """The factor on that quantile, which is underestimated while the longest delays are unobserved.

    Source: set by hand; checked by bench/test_late_reports.py.
    """
    min_full_response_rate: float = 0.98
    """The reports per ask above which every unreported ask counts against the budget. Source: set by hand."""
    min_pending_share: float = 0.01
    """The pending customers, as a share of the late outcome's count, from which rounds are censored without a test.

    Source: set by hand; checked by bench/test_late_reports.py.
    """
    censoring_z: float = 3.0
    """The critical z-score of the test for censored rounds.

    Source: set by hand; checked by bench/test_late_reports.py.
    """
    min_level_std: float = 0.04
    """The minimum standard deviation of a round's log-odds in that test, which allows for errors in the weights.

    Source: set by hand; checked by bench/test_late_reports.py.
    """
    trend_z: float = 2.0
    """The critical z-score of a trend in the settled rounds' log-odds, and the quantile of the margin for its noise.

    Source: set by hand; checked by bench/test_late_reports.py.
    """
    max_correction_share: float = 0.5
    """The last rounds are censored if they have under this share of the late corrections that settled rounds predict.

    Source: set by hand; checked by bench/test_late_reports.py.
    """
    reference_round_count: int = 3
    """The number of settled rounds that the test compares with. Source: set by hand."""
    plan_pseudo_count: float = 10.0
    """The buyers at which an offer's own count and its planned share contribute equally to its imputed customers.

    Source: set by hand; it corresponds to traffic within about 30% of the plan.
    """


class SampleSizeOptions(NamedTuple):
    """The search of `required_budget`."""

    pilot_share: float = 0.125
    """The share of the runs after which a budget may be rejected. Source: set by hand."""
    min_pilot_count: int = 10
    """The minimum number of those runs. Source: set by hand."""
    pilot_z: float = 3.0
    """The z-score by which their mean loss must exceed the target. Source: set by hand."""
    max_budget_ratio: float = 2.1
    """The widest bracket to interpolate in.

    Source: within a factor of 2, an exponential curve misses the root of a power law by at most 6%.
    """
    max_loss_ratio: float = 10.0
    """The largest ratio of the losses at its ends. A steeper drop may be a step. Source: set by hand."""


class SheetOptions(NamedTuple):
    """The ingestion of tables."""

    min_cumulative_dates: int = 3
    """The dates of one offer from which a table is tested for running totals. Source: set by hand."""
    min_cumulative_increases: int = 12
    """The increases, without any decrease, that indicate running totals.

    Source: set by hand. Under constant traffic, separate counts do that with a probability below 2**-12.
    """
    max_separate_offers: int = 2000
    """The number of ingested offers from which tables are aggregated. Source: set by hand, for a state under 1 MB."""
    min_block_compression: int = 4
    """The mean number of offers per item set from which a block is aggregated. Source: set by hand."""
    sketch_size: int = 25_000
    """The number of aggregated labels whose hashes are kept. Source: set by hand, for a state under 1 MB."""


class AdaptiveOptions(NamedTuple):
    """Adaptive allocation."""

    rounds: int = 20
    """The default number of rounds.

    Source: set by hand; checked by `test_losses` in bench/test_experiment_losses.py.
    """
    sparse_budget: int = 20
    """The customers per item below which `sparse_exponent` applies.

    Source: set by hand; checked by `test_losses` in bench/test_experiment_losses.py.
    """
    sparse_exponent: float = 1.25
    """The growth exponent for small budgets.

    Source: set by hand; checked by `test_losses` in bench/test_experiment_losses.py.
    """
    incumbent_start: float = 0.25
    """The share of the budget after which every round also offers the incumbent assortment.

    Source: set by hand; checked on the misspecified scenarios of bench/test_experiment_losses.py.
    """
    incumbent_share: float = 0.02
    """The incumbent's share of such a round.

    Source: set by hand; checked on the misspecified scenarios of bench/test_experiment_losses.py.
    """
    final_incumbent_share: float = 0.025
    """The incumbent's share of the whole budget, in the last round.

    Source: set by hand; checked on the misspecified scenarios of bench/test_experiment_losses.py.
    """
    min_tail_width: float = 1.0
    """The minimum standard deviation of the normal kernel that converts z-scores to risks.

    Source: set by hand; checked by `test_losses` in bench/test_experiment_losses.py.
    """
    exploration_threshold: int = 20
    """The customers per covering assortment from which a round offers the items that were never offered.

    Source: set by hand; checked by `test_losses` in bench/test_experiment_losses.py.
    """


class PositionOptions(NamedTuple):
    """Detection and counterbalancing of position bias."""

    critical_z: float = 2.5
    """The critical value of the z-test for position bias.

    Source: set by hand; checked on the misspecified scenarios of bench/test_experiment_losses.py.
    """
    min_purchases: float = 5.0
    """The expected purchases per item from which an offer is made in both orders.

    Source: set by hand; checked on the misspecified scenarios of bench/test_experiment_losses.py.
    """
    initial_conversion: float = 0.02
    """The conversion rate that is assumed without observations. Source: set by hand."""


class BaselineOptions(NamedTuple):
    """MNL-Bandit Thompson sampling and UCB."""

    min_rounds: int = 600
    """The lower bound on the default number of rounds. Source: set by hand."""
    rounds_per_assortment: int = 4
    """The default number of rounds per assortment that is needed to cover the catalog. Source: set by hand."""
    ucb_constant: int = 48
    """The constant of the upper confidence bound. Source: Agrawal, Avadhanula, Goyal and Zeevi, the MNL-Bandit UCB."""


class SarOptions(NamedTuple):
    """FB-MNL-SAR."""

    cap_log_ratio: float = 12.0
    """The log-likelihood ratio at which `weight_cap` is rejected.

    Source: set by hand; covered by tests/experiments/methods/test_sar.py.
    """


class PriorOptions(NamedTuple):
    """The priors on the weights, and the hyperpriors of the empirical Bayes regression."""

    pseudo_count: float = 0.5
    """The pseudo-purchases per item of the flat prior and of the initial estimates. Source: set by hand."""
    slope_mean: float = -0.3
    """The prior mean of the log-revenue coefficient.

    Source: set by hand; checked by `test_losses` in bench/test_experiment_losses.py.
    """
    slope_std: float = 0.45
    """Its prior standard deviation.

    Source: set by hand; checked by `test_losses` in bench/test_experiment_losses.py.
    """
    log_shape_mean: float = -0.5
    """The prior mean of the gamma distribution's log-shape.

    Source: set by hand; checked by `test_losses` in bench/test_experiment_losses.py.
    """
    log_shape_std: float = 0.8
    """Its prior standard deviation.

    Source: set by hand; checked by `test_losses` in bench/test_experiment_losses.py.
    """
    intercept_std: float = 3.0
    """The prior standard deviation of the intercept.

    Source: set by hand; checked by `test_losses` in bench/test_experiment_losses.py.
    """
    block_std: float = 0.4
    """The initial standard deviation of the effect of all numeric features, or of one categorical feature.

    Source: set by hand; checked by `test_features` in bench/test_experiment_losses.py.
    """
    min_block_std: float = 0.07
    """Its limit for uninformative features.

    Source: set by hand; checked by `test_features` in bench/test_experiment_losses.py.
    """
    block_penalty: float = 0.75
    """The extra shrinkage of a block, per square root of its effective number of coefficients.

    Source: set by hand; checked by `test_features` in bench/test_experiment_losses.py.
    """
    min_shape: float = 0.05
    """The lower bound on the gamma shape. Source: set by hand."""
    max_shape: float = 8.0
    """The upper bound on the gamma shape, which leaves each item a random effect however well the features predict.

    Source: set by hand; checked by `test_features` in bench/test_experiment_losses.py.
    """
    tail_df: float = 6.0
    """The degrees of freedom of the Student's t tail. With fewer, an outlier's prior is weakened sooner.

    Source: set by hand; checked by `test_losses` in bench/test_experiment_losses.py.
    """
    log_revenue_range: float = 4.0
    """The clipping range on each side of the median log-revenue. A revenue near 0 predicts no more than a small one.

    Source: set by hand.
    """
    round_effect_std: float = 0.3
    """The prior standard deviation of the log of a round effect.

    Source: set by hand; checked on the misspecified scenarios of bench/test_experiment_losses.py.
    """


class GoodnessOfFitOptions(NamedTuple):
    """The goodness-of-fit tests."""

    critical_z: float = 3.0
    """The critical z-score for round effects, and for reporting overdispersion.

    Source: set by hand; checked on the misspecified scenarios of bench/test_experiment_losses.py.
    """
    saturation_z: float = 2.5
    """The critical z-score of the score test for visitors who never buy.

    Source: set by hand; checked on the misspecified scenarios of bench/test_experiment_losses.py.
    """
    dispersion_z: float = 1.3
    """The critical z-score for inflating variances. It is low, because that only widens the intervals.

    Source: set by hand; checked on the misspecified scenarios of bench/test_experiment_losses.py.
    """
    min_dispersion: float = 1.15
    """The minimum dispersion ratio, which allows for the error in Pearson's degrees of freedom.

    Source: set by hand; checked on the misspecified scenarios of bench/test_experiment_losses.py.
    """
    min_variance: float = 5.0
    """The minimum variance of a count that enters a chi-squared statistic.

    Source: the usual minimum expected count of 5 in a chi-squared test.
    """
    min_buyers: int = 200
    """The minimum number of buyers for extending the model.

    Source: set by hand; checked on the misspecified scenarios of bench/test_experiment_losses.py.
    """
    prior_error: float = 0.2
    """The relative error of the prior that the tests tolerate.

    Source: set by hand; checked on the misspecified scenarios of bench/test_experiment_losses.py.
    """
    conversion_quantile: float = 0.9
    """The quantile of the offers' conversion rates that bounds the engaged share from below.

    Source: set by hand; checked on the misspecified scenarios of bench/test_experiment_losses.py.
    """
    saturation_error: float = 0.25
    """The additional standard error of the common log-scale of the weights, if saturation is detected.

    Source: set by hand; checked on the misspecified scenarios of bench/test_experiment_losses.py.
    """


class RevenueBiasOptions(NamedTuple):
    """The bias corrections of the revenue estimate."""

    min_overlap: float = 0.8
    """The weighted Jaccard similarity above which an offer is similar to the recommended assortment.

    Source: set by hand; the bias and coverage are checked in bench/test_experiment_losses.py.
    """
    bias_probability: float = 0.25
    """The prior probability that the model is biased for that assortment, although it passed its tests.

    Source: set by hand; the bias and coverage are checked in bench/test_experiment_losses.py.
    """
    max_bias_std: float = 0.15
    """The maximum standard deviation of that relative bias.

    Source: set by hand; the bias and coverage are checked in bench/test_experiment_losses.py.
    """
    bias_std_ratio: float = 3.0
    """Its maximum as a multiple of the similar offers' residual or standard error.

    Source: set by hand; the bias and coverage are checked in bench/test_experiment_losses.py.
    """
    flat_factor: float = 3.0
    """The selection bias under the flat prior, as a multiple of that of the final selection.

    Source: Stein's lemma gives the latter. The factor is set by hand: in simulation, earlier rounds add twice as much.
    """
    empirical_factor: float = 1.8
    """The same multiple under the empirical Bayes prior.

    Source: set by hand; the bias and coverage are checked in bench/test_experiment_losses.py.
    """
    correction_share: float = 2 / 3
    """The share of the selection bias that is subtracted from the estimate, and not only from its lower bound.

    Source: set by hand; the bias and coverage are checked in bench/test_experiment_losses.py.
    """
    max_correction: float = 0.2
    """The maximum of that correction, as a share of the predicted revenue.

    Source: set by hand; the bias and coverage are checked in bench/test_experiment_losses.py.
    """
    shrinkage_share: float = 0.4
    """The share of the prior's shrinkage of best sellers that is added to the upper bound.

    Source: set by hand; the bias and coverage are checked in bench/test_experiment_losses.py.
    """


SCHEDULE = ScheduleOptions()
DELAY = DelayOptions()
SAMPLE_SIZE = SampleSizeOptions()
SHEETS = SheetOptions()
ADAPTIVE = AdaptiveOptions()
POSITION = PositionOptions()
BASELINE = BaselineOptions()
SAR = SarOptions()
PRIOR = PriorOptions()
GOODNESS_OF_FIT = GoodnessOfFitOptions()
REVENUE_BIAS = RevenueBiasOptions()
