"""Statistical constants of the estimators."""

from typing import NamedTuple


class CovarianceOptions(NamedTuple):
    """Selection of the clusters for cluster-robust standard errors."""

    min_cluster_count: int = 5
    """The minimum number of clusters from which the score variance is estimated.

    Source: set by hand; bench/test_transaction_logs.py measures the coverage of the confidence intervals.
    """
    min_period_count: int = 8
    """With fewer periods, the offers (of several stores) are the clusters instead.

    Source: set by hand; bench/test_transaction_logs.py measures the coverage of the confidence intervals.
    """
    min_unclipped_cluster_count: int = 30
    """With fewer clusters, a logit's variances may be small at random, so the model-based ones are a lower bound.

    Source: set by hand; bench/test_transaction_logs.py measures the coverage of the confidence intervals.
    """
    tested_score_count: int = 30
    """The number of largest score columns in the test for correlation within periods or weeks.

    Source: set by hand; bench/test_transaction_logs.py measures the coverage of the confidence intervals.
    """
    max_effective_score_count: int = 10
    """The maximum number of those columns that the test treats as independent.

    Source: set by hand; bench/test_transaction_logs.py measures the coverage of the confidence intervals.
    """
    z_threshold: float = 1.0
    """The critical value of that test. It is low because unnecessary clusters widen an interval only slightly.

    Source: set by hand; bench/test_transaction_logs.py measures the coverage of the confidence intervals.
    """


class SeparationOptions(NamedTuple):
    """Regularization of item weights that have no finite estimate."""

    pseudo_count: float = 0.5
    """The pseudo-count of each outcome that a separated item lacks, which keeps its weight finite.

    Source: the Haldane-Anscombe correction for zero counts.
    """


class PriceOptions(NamedTuple):
    """Specification of the price coefficients."""

    familywise_error_rate: float = 0.01
    """The significance level, over all items, of the score test of a common price coefficient.

    Source: set by hand; bench/test_price_effects.py measures the resulting profit loss.
    """
    z_threshold: float = 2.0
    """An item with a smaller z-score is priced better with the common coefficient than with a noisy separate one.

    Source: set by hand; bench/test_price_effects.py measures the resulting profit loss.
    """
    max_refit_count: int = 3
    """The maximum number of refits, each of which retests the items that share the common coefficient.

    Source: set by hand; bench/test_price_effects.py measures the resulting profit loss.
    """
    min_interaction_sales: int = 10
    """The minimum sales, at varying prices, for a separate price coefficient. Source: set by hand."""
    max_imputed_fraction: float = 0.25
    """An item is slow-moving if its price is imputed in a larger fraction of its periods. Source: set by hand."""
    min_slow_share: float = 0.05
    """Slow-moving items keep their prices if their share of sales is at most this, since their bias is negligible.

    Source: set by hand.
    """
    max_slow_share: float = 0.75
    """They also keep their prices if their share is at least this, since the coefficient then depends on them.

    Source: set by hand.
    """
    max_price_ratio: int = 10
    """A price above this multiple of the highest price with a sale is a placeholder for "not available".

    Source: set by hand.
    """


class PopulationOptions(NamedTuple):
    """The quadrature rule that represents the logged distribution of person-level features."""

    max_type_count: int = 32
    """The maximum number of customer types. With at most this many distinct customers, the rule is exact.

    Source: set by hand; bench/test_inference.py measures the error of the market shares.
    """
    max_candidate_count: int = 10_000
    """The size of the systematic sample of customers from which the types are selected. Source: set by hand."""
    landmark_count: int = 200
    """The number of Gaussian kernel centers. Source: set by hand, at several times `max_type_count`."""
    bandwidth: float = 1.5
    """The kernel's standard deviation, in units of the customers' root-mean-square distance from their mean.

    Source: set by hand; bench/test_inference.py measures the error of the market shares.
    """


class NestedOptions(NamedTuple):
    """Identification of the dissimilarities of a nested logit."""

    z_threshold: float = 2.0
    """A dissimilarity above 1 that is fewer standard errors from 0 is fixed at 1.

    Source: a two-sided test at about the 5% level.
    """


class LatentClassOptions(NamedTuple):
    """Priors and multistart search of the latent-class logit."""

    prior_scale: float = 15.0
    """The standard deviation of the normal prior around the pooled coefficients, in standard errors from one choice.

    It is too weak to move a finite maximum, but keeps the coefficient of an item that a segment never buys finite.
    Source: set by hand; bench/test_branch_and_bound.py compares the log-likelihood with that of plain EM.
    """
    prior_person_count: float = 1e-3
    """The Dirichlet pseudo-count per segment, which keeps the log-share of an empty segment finite.

    Source: set by hand; bench/test_branch_and_bound.py compares the log-likelihood with that of plain EM.
    """
    start_count: int = 20
    """The default number of random starts.

    Source: set by hand; bench/test_branch_and_bound.py compares the log-likelihood with that of plain EM.
    """
    em_iteration_count: int = 5
    """The number of EM iterations before L-BFGS.

    Source: set by hand; bench/test_branch_and_bound.py compares the log-likelihood with that of plain EM.
    """
    refinement_gap: float = 1.0
    """Only coarse optima within this log-likelihood of the best are refined, since others cannot overtake it.

    Source: set by hand; bench/test_branch_and_bound.py compares the log-likelihood with that of plain EM.
    """
    membership_tolerance: float = 0.02
    """A start stops once its memberships are within this mean total variation distance of a better optimum's.

    Source: set by hand; bench/test_branch_and_bound.py compares the log-likelihood with that of plain EM.
    """
    max_error_ratio: float = 2.5
    """A coefficient is weakly identified if its standard error exceeds this multiple of that from one pooled choice.

    Source: set by hand.
    """


class ProfileOptions(NamedTuple):
    """The search along the profile likelihood of a latent-class share.

    Source: every value is set by hand; bench/test_inference.py measures the coverage of the confidence intervals.
    """

    max_step: float = 1.0
    """The largest step in the share's log-odds, so that the segments keep their labels."""
    max_step_count: int = 10
    reach: float = 1.25
    """The search ends once the root of the deviance exceeds this multiple of the critical value.

    It exceeds 1 because a spurious small segment, fitted to noise, gains more likelihood than one parameter would.
    """


class SegmentSelectionOptions(NamedTuple):
    """Cross-validation of the segment count."""

    max_count: int = 8
    """The largest candidate for segments="auto". Source: set by hand."""
    fold_count: int = 3
    """The number of folds of people.

    Source: set by hand; tests/estimation/latent_class/test_api.py recovers a known segment count.
    """
    start_count: int = 4
    """The number of random starts per fold.

    Source: set by hand; tests/estimation/latent_class/test_api.py recovers a known segment count.
    """
    max_non_improving_count: int = 2
    """The search stops after this many larger candidates without a significant improvement.

    Source: set by hand; tests/estimation/latent_class/test_api.py recovers a known segment count.
    """
    min_person_count: int = 5
    """The minimum number of people per requested segment. Source: set by hand."""


COVARIANCE = CovarianceOptions()
SEPARATION = SeparationOptions()
PRICE = PriceOptions()
POPULATION = PopulationOptions()
NESTED = NestedOptions()
LATENT_CLASS = LatentClassOptions()
PROFILE = ProfileOptions()
SEGMENT_SELECTION = SegmentSelectionOptions()
