"""Estimate the variances of the period model's hierarchy from the data."""

import numpy as np

from fastmnl._utils.checks import FloatArray
from fastmnl.estimation.period import kernels
from fastmnl.estimation.period.options import PRIOR, SOLVER
from fastmnl.estimation.period.regression import Coefficients, Regression, Variances
from fastmnl.models.period.terms import STORE_TERM_COUNT

_DISPERSIONS = np.geomspace(1e-5, 30, 40)
_MIN_VARIANCE = 1e-6


def fit_hierarchy(regression: Regression, start: Coefficients) -> tuple[Coefficients, Variances]:
    """Alternate between the posterior mode and the variances."""
    coefficients, variances = start, regression.build_initial_variances()
    for _ in range(SOLVER.variance_update_count):
        coefficients = regression.find_mode(coefficients, variances, SOLVER.validation_tolerance)
        variances = _update_variances(regression, coefficients, variances)
    return coefficients, variances


def _update_variances(regression: Regression, coefficients: Coefficients, variances: Variances) -> Variances:
    """Take one step of MacKay's fixed point: a variance is its effects' sum of squares over their effective count."""
    means = regression.compute_means(coefficients)
    scores, weights = regression.compute_derivatives(means, variances)
    system = regression.build_system(means, scores, weights, variances)
    initial = regression.build_initial_variances()

    def estimate(effects: FloatArray, effective_counts: FloatArray, starting_values: FloatArray) -> FloatArray:
        squares = (effects**2).reshape(-1, starting_values.size).sum(axis=0)
        return (squares + PRIOR.pseudo_count * starting_values) / (effective_counts + PRIOR.pseudo_count)

    information = np.dstack([regression.sum_by_series(term, scores, weights)[1] for term in range(STORE_TERM_COUNT)])
    by_series, by_store = information * variances.series, information.sum(axis=1) * variances.stores
    item_counts = system.compute_effective_counts(regression.build_prior(variances.design_effects))
    period_variance, period_design_effect = _estimate_period_variance(regression, coefficients, scores, weights)
    return Variances(
        items=estimate(coefficients.items, item_counts, initial.items),
        stores=estimate(coefficients.stores, (by_store / (1 + by_store)).sum(axis=0), initial.stores),
        series=estimate(coefficients.series, (by_series / (1 + by_series)).sum(axis=(0, 1)), initial.series),
        periods=period_variance,
        design_effects=system.compute_design_effects(),
        period_design_effect=period_design_effect,
        dispersion=_estimate_dispersion(regression, means.units),
    )


def _estimate_period_variance(
    regression: Regression, coefficients: Coefficients, scores: FloatArray, weights: FloatArray
) -> tuple[float, float]:
    """Return the covariance of different items' residuals in a period, and the design effect of one item's stores."""
    shape = (coefficients.periods.size, len(coefficients.items))
    cells = regression.entry_periods * shape[1] + regression.history.panel.items
    cell_scores, cell_weights, discounted_weights = (
        np.bincount(cells, values, shape[0] * shape[1]).reshape(shape)
        for values in (scores, weights, weights * regression.entry_discounts)
    )
    design_effect = max(float((cell_scores**2).sum() / discounted_weights.sum()), 1.0)
    cell_scores += cell_weights * coefficients.periods[:, None]
    products, weight_products = (
        (cell.sum(axis=1) ** 2).sum() - (cell**2).sum() for cell in (cell_scores, cell_weights)
    )
    return max(float(products / weight_products) if weight_products > 0 else 0, _MIN_VARIANCE), design_effect


def _estimate_dispersion(regression: Regression, means: FloatArray) -> float:
    """Maximize the likelihood of a seeded sample of the entries over a grid."""
    sample = np.arange(means.size)
    if sample.size > SOLVER.dispersion_sample_size:
        sample = np.random.default_rng(0).integers(sample.size, size=SOLVER.dispersion_sample_size)
    units, means, discounts = regression.history.units[sample], means[sample], regression.entry_discounts[sample]
    return float(max(_DISPERSIONS, key=lambda value: kernels.compute_log_likelihoods(units, means, value) @ discounts))
