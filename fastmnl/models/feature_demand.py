"""The conditional logit demand, whose utility is linear in features such as price."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Self

import numpy as np

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.data.features import Customer, Design, EncodedFeatures, decode_design, encode_design
from fastmnl.io.names import ABSENT
from fastmnl.io.state.schema import Key, Prefix
from fastmnl.models.customers import LinearUtility
from fastmnl.models.demand import Demand
from fastmnl.models.logit_draws import LogitDraws, build_mnl_draws
from fastmnl.models.mixture import ZERO_WEIGHT_UTILITY
from fastmnl.models.mnl import MNL, export_competitor_weight
from fastmnl.models.options import POOLING
from fastmnl.models.pooling import pool_coefficients
from fastmnl.models.prediction import Prediction, PriceResponse, describe_items
lazy from fastmnl.data.catalog import Catalog
lazy from fastmnl.data.sales_log import SalesLog


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FeatureDemand(Demand):
    """A conditional logit `Demand`, with a coefficient per feature. It predicts any item from its catalog features.

    Attributes
    ----------
    coefficients : array, shape (len(names),). The utility per unit of each feature. A level of a categorical feature is
        named like "brand=Acme".
    covariance : array, shape (len(names), len(names)). The covariance matrix of the coefficients.
    refined : if the log rejects a common price coefficient, the same fit with separate coefficients for the items that
        deviate. Every optimization, forecast and score then uses that fit. Otherwise None.

    Examples
    --------
    >>> demand = fastmnl.fit_demand("examples/sales.csv", features=["price", "item"])
    >>> demand.names[0], float(demand.coefficients[0].round(2))
    ('price', -0.33)
    """

    covariance: Annotated[FloatArray, Key("covariance")] = field(repr=False)
    design: Annotated[Design, Key("design", decode_design, encode_design)] = field(repr=False)
    offset: Annotated[float, Key("offset")] = field(repr=False)
    """The constant that normalizes utilities relative to the outside option."""
    center: Annotated[FloatArray, Key("centre")] = field(repr=False)
    """The features whose utility the normalization fixes, with zero variance: 0, or those of the mean purchase."""
    refined: Annotated[FeatureDemand | None, Prefix("refined_")] = field(default=None, repr=False)

    _name_column = "feature"
    _model_key = "FeatureDemand"

    @property
    def coefficients(self) -> FloatArray:
        """The estimates."""
        return self.estimates

    def variance_of(self, slopes: Sequence[tuple[Catalog, FloatArray]]) -> float:
        """Compute the delta-method variance, as in `Demand.variance_of`."""
        if self.refined is not None:
            return self.refined.variance_of(slopes)
        gradient = np.zeros(len(self.names))
        for catalog, derivatives in slopes:
            gradient += self.design.encode_rows(catalog.rows).sum_columns(derivatives) - derivatives.sum() * self.center
        return float(gradient @ self.covariance @ gradient)

    def _pool_price_effects(self, catalog: Catalog) -> Demand:
        fit = self.refined or self
        if (price := fit.design.price) is None or len(price.names) < POOLING.min_coefficient_count:
            return self
        group = fit.design.get_first_column(price) + np.arange(len(price.names))
        smoother, prior_covariance = pool_coefficients(fit.estimates[group], fit.covariance[group, group])
        # The other coefficients compensate, by least squares, so that utilities at the catalog's prices are unchanged.
        features = fit.design.encode_rows(catalog.rows)._replace(width=len(fit.names)).to_sparse()
        gram, others = (features.T @ features).toarray(), np.delete(np.arange(features.shape[1]), group)
        loadings = np.eye(len(fit.names))[:, group]
        loadings[others] = -np.linalg.lstsq(gram[np.ix_(others, others)], gram[np.ix_(others, group)])[0]
        transform = np.eye(len(fit.names))
        transform[:, group] += loadings @ (smoother - np.eye(group.size))
        covariance = transform @ fit.covariance @ transform.T + loadings @ prior_covariance @ loadings.T
        return replace(fit._add_errors(transform @ fit.estimates - fit.estimates), covariance=covariance)

    def _add_errors(self, errors: FloatArray) -> Self:
        return replace(self, estimates=self.estimates + errors, offset=self.offset - float(errors @ self.center))

    def _draw_demands(self, draw_count: int, rng: np.random.Generator) -> Iterator[Demand]:
        fit = self.refined or self
        return map(fit._add_errors, fit._draw_errors(fit.covariance, draw_count, rng))

    def _draw_logits(self, catalog: Catalog, items: IntArray, draw_count: int, rng: np.random.Generator) -> LogitDraws:
        fit = self.refined or self
        return fit._build_logit_draws(catalog, items, fit._draw_errors(fit.covariance, draw_count, rng))

    def _build_logit_draws(self, catalog: Catalog, items: IntArray, errors: FloatArray) -> LogitDraws:
        """Return what `_add_errors` predicts for the rows `items`, for each row of `errors`."""
        estimates, derivatives = self.estimates + errors, encode_log_price_derivatives(self.design, catalog)

        def multiply_estimates(encoded: EncodedFeatures) -> FloatArray:
            selected = encoded._replace(columns=encoded.columns[items], values=encoded.values[items])
            return selected.multiply_vector(estimates).T

        utilities = multiply_estimates(self.design.encode_rows(catalog.rows)) + self.offset - errors @ self.center
        slopes = None if derivatives is None else multiply_estimates(derivatives)
        return build_mnl_draws(utilities, slopes, self._find_competitors(catalog)[0])

    def _compute_price_slopes(self, catalog: Catalog) -> FloatArray | None:
        fit = self.refined or self
        return compute_price_slopes(fit.design, fit.estimates, catalog)

    def _drop_competitors(self) -> Self:
        refined = None if self.refined is None else self.refined._drop_competitors()
        return replace(super()._drop_competitors(), refined=refined)

    @property
    def _feature_columns(self) -> list[str]:
        return get_feature_column_names((self.refined or self).design)

    def _get_linear_utility(self) -> LinearUtility:
        if self.refined is not None:
            return self.refined._get_linear_utility()
        return LinearUtility(self.design, self.estimates[None], np.array([self.offset]), self.market.weights[None])

    def _replace_customer(self, customer: Customer, market_weights: FloatArray) -> Self:
        refined = self.refined and self.refined._replace_customer(customer, market_weights)
        market = self.market._replace(weights=market_weights[0])
        return replace(self, design=self.design.select_customer(customer), market=market, refined=refined)

    def _compute_entry_utilities(self, log: SalesLog) -> tuple[FloatArray, FloatArray]:
        if self.refined is not None:
            return self.refined._compute_entry_utilities(log)
        encoded = self.design.encode_rows(log.rows)
        return np.where(encoded.known, encoded.multiply_vector(self.estimates) + self.offset, -np.inf)[None], np.ones(1)

    def _predict(self, catalog: Catalog) -> Prediction:
        if self.refined is not None:
            return self.refined._predict(catalog)
        encoded, notes = encode_catalog(self.design, catalog)
        utilities = np.where(encoded.known, encoded.multiply_vector(self.estimates) + self.offset, ZERO_WEIGHT_UTILITY)
        weights = np.exp(utilities)
        standard_errors = weights * self._compute_standard_errors(encoded, self.center)
        if not encoded.known.all():
            standard_errors[~encoded.known & (catalog.find_indices(self.market.names) == ABSENT)] = np.inf
        exported: dict[str, Any] = {self._weight_column: weights, "standard_error": standard_errors}
        competitor_weight, competitor_notes = self._find_competitors(catalog)
        response = None
        if price_columns := self._build_price_columns(catalog, utilities, notes):
            base_model = MNL(price_columns["base_utility"], are_utilities=True, competitor_weight=competitor_weight)
            price_range = np.array([price_columns["lowest_logged_price"], price_columns["highest_logged_price"]])
            response = PriceResponse(base_model, price_columns["sensitivity"], price_range)
        exported |= price_columns | export_competitor_weight(competitor_weight, len(catalog))
        model = MNL(weights, competitor_weight=competitor_weight)
        return Prediction(model, notes + competitor_notes, response, exported)

    def _compute_standard_errors(self, encoded: EncodedFeatures, center: FloatArray) -> FloatArray:
        """Return the standard error of (row - `center`) @ estimates, for each row of `encoded`."""
        center_covariances = self.covariance @ center
        variances = center @ center_covariances - 2 * encoded.multiply_vector(center_covariances)
        for columns, values in zip(encoded.columns.T, encoded.values.T, strict=True):
            variances += values * (self.covariance[columns[:, None], encoded.columns] * encoded.values).sum(axis=1)
        return np.sqrt(variances.clip(0))

    def _build_price_columns(self, catalog: Catalog, utilities: FloatArray, notes: list[str]) -> dict[str, Any]:
        """Return the price response as columns. An item with a nonpositive sensitivity keeps its current price."""
        if (price := self.design.price) is None or not self.has_scale:
            return {}
        derivatives = self.design.encode_price_derivatives(catalog.rows)
        sensitivities = -derivatives.multiply_vector(self.estimates)
        is_decreasing = sensitivities > 0
        if not is_decreasing.any():
            return {}
        prices = price.read_numbers(catalog.rows)
        ranges = np.where(is_decreasing[:, None], self.market.get_price_ranges(catalog), prices[:, None])
        if not is_decreasing.all():
            notes.append(f"{describe_items(catalog, ~is_decreasing)} have no positive sensitivity and keep their price")
            sensitivities[~is_decreasing] = np.median(sensitivities[is_decreasing])
        errors = self._compute_standard_errors(derivatives, np.zeros_like(self.center))
        # Like its sensitivity, the error of an item without a price coefficient is that of a typical item.
        errors = np.where(derivatives.values.any(axis=1), errors, np.median(errors[is_decreasing]))
        return {
            "base_utility": np.where(utilities == ZERO_WEIGHT_UTILITY, utilities, utilities + sensitivities * prices),
            "sensitivity": sensitivities,
            "sensitivity_error": errors,
            "lowest_logged_price": ranges[:, 0],
            "highest_logged_price": ranges[:, 1],
        }


def get_feature_column_names(design: Design) -> list[str]:
    """Return the names of the columns that a catalog must have."""
    return list(dict.fromkeys(feature.name for feature in design.item_features))


def compute_price_slopes(design: Design, coefficients: FloatArray, catalog: Catalog) -> FloatArray | None:
    """Return d utility / d log(price) for a utility linear in price. `coefficients` may have a row per segment."""
    derivatives = encode_log_price_derivatives(design, catalog)
    return None if derivatives is None else derivatives.multiply_vector(coefficients)


def encode_log_price_derivatives(design: Design, catalog: Catalog) -> EncodedFeatures | None:
    """Return d features / d log(price), or None if price is not a feature."""
    if (price := design.price) is None:
        return None
    derivatives = design.encode_price_derivatives(catalog.rows)
    return derivatives._replace(values=derivatives.values * price.read_numbers(catalog.rows)[:, None])


def encode_catalog(design: Design, catalog: Catalog) -> tuple[EncodedFeatures, list[str]]:
    """Encode the catalog's features. With item fixed effects, an item without logged sales gets the weight 0."""
    rows = catalog.rows
    for feature in (*design.features, *(factor.feature for factors in design.interactions for factor in factors)):
        if feature.levels is not None and feature.role != "item" and feature.value is None:
            rows.check_cells(
                feature.get_level_codes(rows) != ABSENT, feature.find_column_index(rows), "does not occur in the log"
            )
    encoded = design.encode_rows(rows)
    rows.check_cells(
        encoded.known | encoded.known.any(), rows.require_column("item"), "is not in the log, and no other item is"
    )
    names = [name for name, feature in design.person_features.items() if feature.value is None]
    notes = [f"the column {name!r} describes the customer in the log, but is read per item here" for name in names]
    if not encoded.known.all():
        notes.append(f"{describe_items(catalog, ~encoded.known)} have no logged sales and get weight 0")
    return encoded, notes
