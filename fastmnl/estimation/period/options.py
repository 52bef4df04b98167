"""Statistical constants of the period model. Durations are in days."""

import math
from typing import NamedTuple


class PriorOptions(NamedTuple):
    """The standard deviations of normal priors, their means, and the starting values of empirical Bayes.

    Source: set by hand, then checked at half and twice the value on the development splits of bench/test_demand.py.
    """

    elasticity_mean: float = -2.0
    """Source: between the means of two meta-analyses (Tellis, 1988: -1.8; Bijmolt and others, 2005: -2.6)."""
    elasticity: float = 1.5
    coefficient: float = 1.0
    """For discounts, promotions, standardized features and item attributes."""
    calendar: float = 0.2
    category_response_mean: float = 0.6
    """The elasticity of the category's units by its total weight: 0 if items only take each other's sales."""
    dissimilarity: float = 0.3
    """Also for the transient substitution."""
    transient_substitution_mean: float = 0.7
    item_level: float = 1.0
    item_elasticity: float = 0.4
    item_discount: float = 0.3
    item_feature: float = 0.1
    store_effect: float = 0.3
    drift_step_count: int = 7
    """The number of times at which each item's level takes a step of a random walk."""
    period_effect: float = 0.1
    elasticity_misspecification: float = 0.06
    """The relative error of the long-run elasticities that no amount of data removes: the model is an approximation."""
    dissimilarity_misspecification: float = 0.05
    pseudo_count: float = 4.0
    """The weight of a starting value, as a number of precisely estimated effects."""


class SolverOptions(NamedTuple):
    """The iteration for the posterior mode. Source: set by hand; tests/estimation/period checks the convergence."""

    tolerance: float = 0.002
    """The largest step of any coefficient at convergence."""
    validation_tolerance: float = 0.02
    max_iteration_count: int = 60
    max_step: float = 1.0
    history_size: int = 5
    variance_update_count: int = 3
    block_count: int = 12
    """The number of blocks of consecutive periods by which scores are clustered."""
    dispersion_sample_size: int = 4000


class ValidationOptions(NamedTuple):
    """The rolling-origin selection of a specification. The first value of each tuple is the default.

    Source: set by hand on the development splits and simulated stores of bench/test_demand.py.
    """

    min_period_count: int = 8
    """With fewer periods, the default model is the plain logit."""
    min_fitted_period_count: int = 4
    fold_count: int = 3
    max_horizon: float = 91.0
    max_holdout_fraction: float = 0.5
    half_lives: tuple[float, ...] = (280.0, math.inf)
    level_half_lives: tuple[float, ...] = (280.0, 50.0)
    reference_half_lives: tuple[float, ...] = (14.0, 4.0, 35.0)
    harmonic_counts: tuple[int, ...] = (0, 2)
    min_seasonal_span: float = 540.0
    """The shortest log in which a season can be told from drift."""
    z_threshold: float = 1.0
    """A candidate replaces the default if its held-out deviance is lower by this many standard errors."""
    naive_window: float = 56.0
    """The naive forecast is the mean rate over this window."""


class HistoryOptions(NamedTuple):
    """The reading of a log. Source: set by hand."""

    price_quantile: float = 0.01
    """The fraction of an item's sold periods at either end that its logged price range leaves out as outliers."""
    no_purchase_share: float = 0.9
    """Without footfall, this defines a customer. It scales figures per customer, and affects no forecast or plan."""
    max_sales_ratio: float = 15.0
    """An item's largest sales in a store and period are capped at this multiple of its next largest."""
    max_feature_count: int = 50
    max_nest_candidate_count: int = 3


HISTORY = HistoryOptions()
PRIOR = PriorOptions()
SOLVER = SolverOptions()
VALIDATION = ValidationOptions()
