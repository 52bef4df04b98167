"""The variance of a gain by the delta method, and its correction for selection bias."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastmnl._utils.checks import FloatArray
from fastmnl.data.catalog import Catalog
from fastmnl.evaluation.options import EVALUATION
from fastmnl.evaluation.outcomes import Comparison
from fastmnl.evaluation.shrinkage import ShrunkenWeights, shrink_weights
from fastmnl.io import columns
from fastmnl.models.demand import Demand
from fastmnl.models.matching import CatalogModel
from fastmnl.models.weight_estimates import WeightEstimates, parse_weight_estimates
from fastmnl.optimization.adapter import is_period_demand

type _Gradients = tuple[list[tuple[Catalog, FloatArray]], FloatArray]
"""The arguments of `Demand._compute_variance`."""


class GainEstimate(NamedTuple):
    """The comparisons of stores that share one fit, and therefore its errors."""

    pooled: CatalogModel
    """The model of a catalog with one row per item of any store."""
    comparisons: Sequence[Comparison]
    shrunken: ShrunkenWeights | None = None
    """The shrinkage that the comparisons already apply."""

    @property
    def gain(self) -> float:
        return sum(comparison.gain for comparison in self.comparisons)

    def compute_standard_error(self) -> float:
        """Return the standard error of `gain`, or NaN if the model has no standard errors."""
        demand, shrunken = self.pooled.demand, self.shrunken
        estimates = parse_weight_estimates(self.pooled.catalog) if demand is None else None
        if estimates is None and (demand is None or demand._has_custom_model):
            return np.nan
        stores: list[_Gradients] = []
        for _, before, after, _, customers in self.comparisons:
            terms = [(before.catalog, -customers * before.compute_gradient())]
            terms.append((after.catalog, customers * after.compute_gradient()))
            stores.append((terms, customers * (after.compute_shape_gradient() - before.compute_shape_gradient())))
        by_weight = np.zeros((len(terms[0][1]), len(self.pooled.catalog)))
        for comparison, (terms, _) in zip(self.comparisons, stores, strict=True):
            by_weight[:, comparison.item_indices] += terms[0][1] + terms[1][1]
        by_estimate = by_weight if shrunken is None else shrunken.propagate_gradient(by_weight)
        variance = 0.0 if shrunken is None else shrunken.compute_prior_variance(by_weight.sum(axis=0))
        if demand is not None:
            if shrunken is not None:
                # The last catalog determines the store, so this one goes first.
                terms.insert(0, (self.pooled.catalog, by_estimate - by_weight))
            return float(np.sqrt(variance + _compute_total_variance(demand, stores)))

        # Without a demand, each store has an estimate of its own.
        assert estimates is not None
        variance += _approximate_variance(estimates, by_estimate.sum(axis=0))
        by_sensitivity = terms[0][1].sum(axis=0) * before.price_steps + terms[1][1].sum(axis=0) * after.price_steps
        table = self.pooled.catalog.table
        if by_sensitivity.any() and (column_index := table.find_column(columns.SENSITIVITY_ERROR)) is not None:
            variance += float(by_sensitivity @ table.read_numbers(column_index)) ** 2
        return float(np.sqrt(variance))


def correct_selection_bias(
    fitted: GainEstimate, rebuild: Callable[[Demand], GainEstimate]
) -> tuple[GainEstimate, float]:
    """Return the estimate under shrunken price effects and weights, and its standard error.

    That is `fitted` itself if its bias is negligible. `rebuild` compares the same scenarios under another demand.
    """
    if np.isnan(error := fitted.compute_standard_error()):
        return fitted, error
    corrected, catalog = fitted, fitted.pooled.catalog
    if (demand := fitted.pooled.demand) is None:
        estimates = parse_weight_estimates(catalog)
    else:
        if (pooled_demand := demand._pool_price_effects(catalog)) is not demand:
            corrected = rebuild(pooled_demand)
        estimates = pooled_demand._estimate_weights(corrected.pooled.catalog)
    if estimates is not None:
        is_current, margins, counts = np.zeros(len(catalog), np.bool_), *np.zeros((2, len(catalog)))
        for _, before, _, items, _ in corrected.comparisons:
            is_current[items] |= before.offered
            margins[items] += before.margins
            counts[items] += 1
        revenue = float(np.mean([comparison.before.revenue for comparison in corrected.comparisons]))
        if (shrunken := shrink_weights(estimates, is_current, margins / counts, revenue)) is not None:
            comparisons = [comparison.apply_shrinkage(shrunken) for comparison in corrected.comparisons]
            corrected = GainEstimate(corrected.pooled, comparisons, shrunken)
    if abs(fitted.gain - corrected.gain) > EVALUATION.negligible_bias * error > 0:
        return corrected, corrected.compute_standard_error()
    return fitted, error


def _compute_total_variance(demand: Demand, stores: list[_Gradients]) -> float:
    """Return the variance of a sum over stores. Their gradients add up, since they share the demand's parameters."""
    if is_period_demand(demand):
        return demand._compute_total_variance(stores)
    size = max(by_shape.size for _, by_shape in stores)
    # A nested logit has two values per nest, and one more nest in a store that has items without a nest.
    by_shapes = [
        by_shape if by_shape.size == size else np.pad(by_shape.reshape(2, -1), ((0, 0), (0, 1))).ravel()
        for _, by_shape in stores
    ]
    return demand._compute_variance([term for terms, _ in stores for term in terms], np.sum(by_shapes, axis=0))


def _approximate_variance(estimates: WeightEstimates, gradient: FloatArray) -> float:
    """Assume independent item errors, plus the largest possible common error: the minimum standard error."""
    is_estimated = (estimates.weights > 0) & np.isfinite(estimates.standard_errors)
    log_errors, gradient = (
        estimates.standard_errors[is_estimated] / estimates.weights[is_estimated],
        gradient[is_estimated],
    )
    variance: Any = ((gradient * log_errors) ** 2).sum() + (gradient.sum() * log_errors.min(initial=1)) ** 2
    return float(variance)
