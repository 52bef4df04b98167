"""The statistical constants of `evaluate` and `run_backtest`."""

from typing import NamedTuple


class EvaluationOptions(NamedTuple):
    """The defaults of the sensitivity analysis and of the confidence interval."""

    odds_factors: tuple[float, ...] = (1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 8)
    """The multiples of the fitted no-purchase odds in the default sensitivity analysis. Source: set by hand."""
    confidence: float = 0.95
    """The confidence level for a catalog with standard errors but no `Demand`.

    Source: set by hand, as the default of `fit_demand`; covered by test_evaluate_command_matches_optimize_output.
    """
    negligible_bias: float = 0.1
    """A selection bias below this many standard errors is not corrected.

    Source: set by hand. A bias of this size lowers the coverage of a 95% interval by 0.1 points.
    """


class ShrinkageOptions(NamedTuple):
    """The empirical Bayes model of the weights. Hyperpriors apply to standardized log-weights and covariates.

    Source: every value is set by hand. bench/test_gains.py covers them, with development and held-out scenarios.
    """

    min_item_count: int = 8
    """Fewer items with sales do not identify a prior, and their estimates are not corrected."""
    items_per_component: int = 50
    max_component_count: int = 3
    """The prior is a mixture of normal distributions, with one component per `items_per_component` up to this count."""
    hyperprior_deviation: float = 1.0
    """The standard deviation of the normal hyperprior on each parameter of that mixture."""
    selection_scale: float = 10.0
    """The scale of the Cauchy hyperprior on the selection coefficients, whose tail allows for a sharp threshold."""
    min_log_likelihood_ratio: float = 8.0
    """The evidence needed to conclude that the current assortment was selected on the same estimates."""
    max_sample_size: int = 1000
    """The maximum number of current items, and of other items, on which the hyperparameters are fitted."""


class BacktestOptions(NamedTuple):
    """The default windows and the baselines. Durations are in days. Source: every value is set by hand."""

    origin_count: int = 4
    horizon: float = 28.0
    max_test_fraction: float = 0.5
    min_training_period_count: int = 2
    recent_window: float = 28.0
    min_recent_period_count: int = 4
    """The recent mean covers `recent_window`, or this many periods if they are longer."""
    min_expected_units: float = 1e-3
    """The floor on a forecast that keeps the Poisson deviance finite."""


BACKTEST = BacktestOptions()
EVALUATION = EvaluationOptions()
SHRINKAGE = ShrinkageOptions()
