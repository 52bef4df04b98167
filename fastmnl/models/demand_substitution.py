"""The methods of a fitted demand that compute elasticities and diversion ratios."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastmnl._utils.checks import FloatArray, IntArray, compute_normal_quantile
from fastmnl._utils.errors import InputError, InputTypeError
from fastmnl._utils.option_names import format_option
from fastmnl._utils.typing import TableSource
from fastmnl.models.base import ChoiceModel
from fastmnl.models.demand_base import NEGLIGIBLE_OUTSIDE_UTILITY, DemandBase
from fastmnl.models.options import SUBSTITUTION
from fastmnl.models.prediction import describe_items
lazy from fastmnl.data.catalog import Catalog, as_catalog
lazy from fastmnl.models.logit_draws import LogitDraws
lazy from fastmnl.models.substitution import (
    SubstitutionMatrix,
    compute_diversion_values,
    compute_elasticity_values,
    compute_intervals,
)


class SubstitutionMethods(DemandBase):
    """A part of `Demand`."""

    def compute_elasticities(self, catalog: TableSource | None = None) -> SubstitutionMatrix:
        """Compute the own-price and cross-price elasticities of the current assortment, at the catalog's prices.

        The confidence intervals are percentiles over seeded draws of the parameters (the Krinsky-Robb method).

        Parameters
        ----------
        catalog : as for `apply`. The assortment is the rows that its column current marks, or else all available rows:
            at most 500 items. It is optional if the demand needs no prices or features from it.

        Returns
        -------
        A `SubstitutionMatrix`, whose row i and column j hold d log(sales of i) / d log(price of j).

        Examples
        --------
        >>> demand = fastmnl.fit_demand("examples/sales.csv", features=["price", "item"])
        >>> demand.compute_elasticities("examples/catalog.csv").values.shape
        (12, 12)
        """
        self._check_default_model("compute_elasticities")
        return self._build_substitution_matrix("elasticity", catalog)

    def compute_diversion_ratios(self, catalog: TableSource | None = None) -> SubstitutionMatrix:
        """Compute where the buyers of each item go if it is removed from the current assortment.

        Parameters
        ----------
        catalog : as for `compute_elasticities`.

        Returns
        -------
        A `SubstitutionMatrix`, whose row i and column j hold the fraction of the buyers of i who switch to j. The
        diagonal holds the fraction who choose the outside option, so that each row sums to 1.

        Examples
        --------
        >>> round(fastmnl.fit_demand("examples/sales.csv").compute_diversion_ratios()["Assam", "(no purchase)"], 1)
        0.3
        """
        return self._build_substitution_matrix("diversion_ratio", catalog)

    def _build_substitution_matrix(self, measure: str, source: TableSource | None) -> SubstitutionMatrix:
        catalog = self._build_default_catalog() if source is None else self._read_catalog(source)
        resolved, is_elasticity = self._resolve_customers(catalog), measure == "elasticity"

        def condition_on_purchase(model: ChoiceModel) -> ChoiceModel:
            return model if self.has_scale else model.shift_outside_utility(NEGLIGIBLE_OUTSIDE_UTILITY)

        if self._has_custom_model:
            model, notes = self.build_model(catalog), [*catalog.notes]
        else:
            prediction = resolved._predict(catalog)
            model, notes = condition_on_purchase(prediction.model), [*catalog.notes, *prediction.notes]
        if not self.has_scale:
            notes.append("the log is purchase-only, so the values are conditional on a purchase")
        offered = np.flatnonzero(catalog.find_current_items())
        probabilities = np.zeros(len(catalog))
        probabilities[offered] = model.compute_probabilities(offered)
        items = np.flatnonzero(probabilities >= SUBSTITUTION.min_probability)
        if not 0 < items.size <= SUBSTITUTION.max_item_count:
            raise InputError(
                f"{catalog.table.source} has {items.size:,} current items with sales, but a substitution matrix needs "
                f"1 to {SUBSTITUTION.max_item_count}; select rows with {format_option('where')}"
            )
        if items.size < offered.size:
            is_omitted = catalog.find_current_items() & (probabilities < SUBSTITUTION.min_probability)
            notes.append(f"{describe_items(catalog, is_omitted)} have no predicted sales and are omitted")

        def compute_values(model: ChoiceModel, slopes: FloatArray | None) -> FloatArray:
            if not is_elasticity:
                return compute_diversion_values(model, items)
            if slopes is None:
                raise InputError(f"elasticities need a price effect; fit with price in {format_option('features')}")
            return compute_elasticity_values(model, items, slopes)

        def simulate_intervals() -> FloatArray | None:
            draw_count = min(SUBSTITUTION.max_draw_count, SUBSTITUTION.max_value_count // items.size**2)
            rng = np.random.default_rng(0)
            if (logits := resolved._draw_logits(catalog, items, draw_count, rng)) is not None:
                if not self.has_scale:
                    logits = logits._replace(no_purchase_weight=math.exp(NEGLIGIBLE_OUTSIDE_UTILITY))
                compute = logits.compute_elasticity_intervals if is_elasticity else logits.compute_diversion_intervals
                return compute(self.confidence)
            draws = resolved._draw_models(catalog, draw_count, rng, needs_slopes=is_elasticity)
            matrices = (compute_values(condition_on_purchase(model), slopes) for model, slopes in draws)
            return compute_intervals(matrices, items.size, self.confidence)

        values = compute_values(model, resolved._compute_price_slopes(catalog) if is_elasticity else None)
        # An item's probability can underflow in a draw from a very wide distribution.
        with np.errstate(all="ignore"):
            intervals = None if self._has_custom_model else simulate_intervals()
        return SubstitutionMatrix(
            measure=measure,
            names=catalog.get_names_at(items),
            values=values,
            intervals=intervals,
            market_shares=probabilities[items],
            notes=tuple(notes),
            dropped_rows=dict(catalog.dropped_rows),
        )

    def _draw_demands(self, draw_count: int, rng: np.random.Generator) -> Iterator[Any]:
        """Yield copies with parameters from `_draw_errors` added, for the intervals of substitution matrices.

        Only `_predict` and `_compute_price_slopes` are called on a copy. Without copies there are no intervals.
        """
        return iter(())

    def _draw_models(
        self, catalog: Catalog, draw_count: int, rng: np.random.Generator, *, needs_slopes: bool
    ) -> Iterator[tuple[ChoiceModel, FloatArray | None]]:
        """Yield the model and the price slopes of each of `_draw_demands`."""
        for demand in self._draw_demands(draw_count, rng):
            yield demand._predict(catalog).model, demand._compute_price_slopes(catalog) if needs_slopes else None

    def _draw_logits(
        self, catalog: Catalog, items: IntArray, draw_count: int, rng: np.random.Generator
    ) -> LogitDraws | None:
        """Return all draws for the rows `items` at once, in place of `_draw_models`, unless the model is a mixture."""
        return None

    def _draw_errors(self, covariance: FloatArray, draw_count: int, rng: np.random.Generator) -> FloatArray:
        """Draw normal errors, shape (draw_count, len(covariance)), widened to match the critical value `quantile`."""
        variances, axes = np.linalg.eigh(covariance)
        scales = np.sqrt(variances.clip(0)) * self.quantile / compute_normal_quantile(self.confidence)
        return rng.standard_normal((draw_count, scales.size)) * scales @ axes.T

    def _compute_price_slopes(self, catalog: Catalog) -> FloatArray | None:
        """Return d utility / d log(price) of each row, shaped like the sensitivities, or None if price has no effect.

        Override this if the price response differs from the estimates, as when it replaces a nonpositive sensitivity.
        """
        if (response := self._predict(catalog).price_response) is None:
            return None
        return -response.sensitivities * (1 if response.is_log_price else catalog.prices)

    def _build_default_catalog(self) -> Catalog:
        """Return the catalog of a substitution matrix if the caller passes none."""
        if not self.market.names or set(self._feature_columns) - {"item"}:
            raise InputTypeError(f"catalog is required, with the columns {', '.join(self._feature_columns)}")
        return as_catalog({"item": self.market.names})
