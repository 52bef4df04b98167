"""The latent class logit demand, with separate coefficients for each segment."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Self

import numpy as np

from fastmnl._utils.checks import FloatArray
from fastmnl._utils.results import Columns
from fastmnl.data.features import Customer, Design, EncodedFeatures, decode_design, encode_design
from fastmnl.io.state.schema import Key
from fastmnl.models.customers import LinearUtility
from fastmnl.models.demand import Demand
from fastmnl.models.feature_demand import (
    compute_price_slopes,
    encode_catalog,
    encode_log_price_derivatives,
    get_feature_column_names,
)
from fastmnl.models.mixture import ZERO_WEIGHT_UTILITY, Mixture, build_mixture
from fastmnl.models.prediction import Prediction, PriceTerms, predict_mixture
from fastmnl.models.segment_columns import format_segment_column
from fastmnl.models.weight_estimates import WeightEstimates
lazy from fastmnl.data.catalog import Catalog
lazy from fastmnl.data.sales_log import SalesLog


def _decode_integer_keys(_: str, saved: dict[str, float]) -> dict[int, float]:
    return {int(key): value for key, value in saved.items()}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SegmentedDemand(Demand):
    """A latent class logit `Demand`, with segments in decreasing size: the result of `fit_demand(log, segments=k)`.

    Attributes
    ----------
    features : the names of the coefficients. `names` repeats them for each segment.
    coefficients : array, shape (segment_count, len(features)).
    shares, share_errors : arrays, shape (segment_count,). Each segment's share of the people, and its standard error.
    customer_shares : each segment's share of the choices, which `optimize` uses as mixing probabilities.
    people : the IDs of the people in the panel.
    memberships : array, shape (len(people), segment_count). The posterior class membership probabilities.
    held_out : if the number of segments was selected, the cross-validated log-likelihood of each candidate number.
    covariance : the covariance matrix of the `estimates`, followed by the shares.

    Examples
    --------
    >>> demand = fastmnl.fit_demand("examples/survey.csv", ["price", "kind"], segments=3)
    >>> demand.features, demand.coefficients.shape
    (['price', 'kind=green', 'kind=herbal', 'constant'], (3, 4))
    """

    names: list[str] = field(repr=False)
    estimates: FloatArray = field(repr=False)
    shares: Annotated[FloatArray, Key("shares")]
    customer_shares: Annotated[FloatArray, Key("customer_shares")] = field(repr=False)
    people: Annotated[list[str], Key("people")] = field(repr=False)
    memberships: Annotated[FloatArray, Key("memberships")] = field(repr=False)
    held_out: Annotated[dict[int, float], Key("held_out", _decode_integer_keys)] = field(repr=False)
    covariance: Annotated[FloatArray, Key("covariance")] = field(repr=False)
    design: Annotated[Design, Key("design", decode_design, encode_design)] = field(repr=False)
    offsets: Annotated[FloatArray, Key("offsets")] = field(repr=False)
    centers: Annotated[FloatArray, Key("centres")] = field(repr=False)
    """`offsets` and `centers` hold, per segment, the `offset` and `center` of a `FeatureDemand`."""
    item_weights: Annotated[FloatArray, Key("item_weights")] = field(repr=False)
    """The weights of the logged items, shape (segment_count, item_count)."""

    _model_key = "SegmentedDemand"

    @property
    def features(self) -> list[str]:
        """The names of one segment's coefficients.

        Examples
        --------
        >>> fastmnl.fit_demand("examples/survey.csv", "price", segments=2).features
        ['price', 'constant']
        """
        return self.design.names

    @property
    def coefficients(self) -> FloatArray:
        """The estimates, shape (segment_count, len(features)).

        Examples
        --------
        >>> fastmnl.fit_demand("examples/survey.csv", "price", segments=2).coefficients.shape
        (2, 2)
        """
        return self.estimates.reshape(self.shares.size, -1)

    @property
    def share_errors(self) -> FloatArray:
        """The standard error of each share.

        Examples
        --------
        >>> fastmnl.fit_demand("examples/survey.csv", "price", segments=2).share_errors.shape
        (2,)
        """
        return np.sqrt(np.diagonal(self.covariance)[self.estimates.size :])

    def to_dict(self) -> Columns:
        """Convert the estimates to a dict of columns, with a row per segment and feature.

        Returns
        -------
        The columns segment (from 1), share, feature, coefficient, standard_error, low, high and p_value.

        Examples
        --------
        >>> fastmnl.fit_demand("examples/survey.csv", "price", segments=2).to_dict()["segment"]
        [1, 1, 2, 2]
        """
        table = build_segment_table(self.features, self.shares, self.estimates, self.standard_errors, self.intervals)
        return self._add_p_values(table)

    def members(self) -> Columns:
        """Return the posterior class memberships as a dict of columns, with a row per person.

        Returns
        -------
        The columns person; segment, the most probable one; and segment_1, segment_2 and so on, their probabilities.

        Examples
        --------
        >>> list(fastmnl.fit_demand("examples/survey.csv", "price", segments=2).members())
        ['person', 'segment', 'segment_1', 'segment_2']
        """
        probabilities = {f"segment_{number}": values for number, values in enumerate(self.memberships.T, start=1)}
        return {"person": self.people, "segment": self.memberships.argmax(axis=1) + 1, **probabilities}

    def variance_of(self, slopes: Sequence[tuple[Catalog, FloatArray]], by_share: FloatArray | None = None) -> float:
        """Compute the variance of a function of the estimates, by the delta method.

        Parameters
        ----------
        slopes : pairs of a catalog and the function's gradient by its log-weights, shape (segment_count, item_count).
        by_share : array, shape (segment_count,). The function's gradient by the segment shares.

        Returns
        -------
        The variance of the function's value.

        Examples
        --------
        >>> demand = fastmnl.fit_demand("examples/survey.csv", "price", segments=2)
        >>> bool(np.isclose(demand.variance_of([], np.array([1, 0])), demand.share_errors[0] ** 2))
        True
        """
        by_coefficient = np.zeros_like(self.coefficients)
        for catalog, rows in slopes:
            encoded = self.design.encode_rows(catalog.rows)
            for segment, values in enumerate(rows):
                by_coefficient[segment] += encoded.sum_columns(values) - values.sum() * self.centers[segment]
        gradient = np.append(by_coefficient, np.zeros_like(self.shares) if by_share is None else by_share)
        return max(float(gradient @ self.covariance @ gradient), 0.0)

    def _validate_shapes(self) -> None:
        super()._validate_shapes()
        if self.coefficients.shape != self.centers.shape or self.offsets.shape != self.shares.shape:
            raise ValueError("its segments differ in number")

    @property
    def _feature_columns(self) -> list[str]:
        return get_feature_column_names(self.design)

    def _compute_entry_utilities(self, log: SalesLog) -> tuple[FloatArray, FloatArray]:
        encoded = self.design.encode_rows(log.rows)
        utilities = encoded.multiply_vector(self.coefficients) + self.offsets[:, None]
        return np.where(encoded.known, utilities, -np.inf), self.customer_shares if log.people is None else self.shares

    def _compute_variance(self, gradients: Sequence[tuple[Catalog, FloatArray]], by_shape: FloatArray) -> float:
        return self.variance_of(gradients, by_shape)

    def _estimate_weights(self, catalog: Catalog) -> WeightEstimates:
        """Return the market shares of the whole catalog, so that each item is shrunk by one factor in all segments."""
        encoded, exported = self.design.encode_rows(catalog.rows), self._predict(catalog).columns or {}
        weights = np.array([exported[format_segment_column(index + 1, "weight")] for index in range(self.shares.size)])
        probabilities = weights / (1 + weights.sum(axis=1, keepdims=True))
        shares = self.customer_shares[:, None] * probabilities
        features = encoded.to_sparse()
        centers = probabilities @ features
        blocks = self.covariance[: self.estimates.size, : self.estimates.size].reshape(2 * self.coefficients.shape)
        variances = np.zeros(len(catalog))
        for first, second in np.ndindex(self.shares.size, self.shares.size):
            block = blocks[first, :, second]
            products = features @ block - centers[first] @ block
            variances += (
                shares[first] * shares[second] * ((features * products).sum(axis=1) - products @ centers[second])
            )
        return WeightEstimates(shares.sum(axis=0), np.where(encoded.known, np.sqrt(variances.clip(0)), np.inf))

    def _draw_demands(self, draw_count: int, rng: np.random.Generator) -> Iterator[Self]:
        for draw in self._draw_errors(self.covariance, draw_count, rng):
            errors, share_errors = np.split(draw, [self.estimates.size])
            yield replace(
                self,
                estimates=self.estimates + errors,
                offsets=self.offsets - (errors.reshape(self.centers.shape) * self.centers).sum(axis=1),
                customer_shares=(self.customer_shares + share_errors).clip(0),
            )

    def _draw_models(
        self, catalog: Catalog, draw_count: int, rng: np.random.Generator, *, needs_slopes: bool
    ) -> Iterator[tuple[Mixture, FloatArray | None]]:
        """Encode the catalog once, since that takes most of the time of a prediction."""
        encoded, by_log_price = (
            self.design.encode_rows(catalog.rows),
            encode_log_price_derivatives(self.design, catalog),
        )
        outside_weights = 1 + self._compute_competitor_weights(catalog)
        for draw in self._draw_demands(draw_count, rng):
            model = build_mixture(draw._compute_utilities(encoded), draw.customer_shares, True, outside_weights)
            yield model, None if by_log_price is None else by_log_price.multiply_vector(draw.coefficients)

    def _compute_utilities(self, encoded: EncodedFeatures) -> FloatArray:
        return np.where(
            encoded.known, encoded.multiply_vector(self.coefficients) + self.offsets[:, None], ZERO_WEIGHT_UTILITY
        )

    def _compute_competitor_weights(self, catalog: Catalog) -> FloatArray:
        weights = np.zeros(self.shares.size)
        for segment, row in enumerate(self.item_weights if self._find_competitors(catalog)[0] else ()):
            weights[segment] = self.market._replace(weights=row).compute_competitor_weight(catalog)[0]
        return weights

    def _compute_price_slopes(self, catalog: Catalog) -> FloatArray | None:
        return compute_price_slopes(self.design, self.coefficients, catalog)

    def _predict(self, catalog: Catalog) -> Prediction:
        encoded, notes = encode_catalog(self.design, catalog)
        utilities, competitor_weights = self._compute_utilities(encoded), self._compute_competitor_weights(catalog)
        price_terms = None
        if (price := self.design.price) is not None and self.has_scale:
            sensitivities = -self.design.encode_price_derivatives(catalog.rows).multiply_vector(self.coefficients)
            price_terms = PriceTerms(
                price.read_numbers(catalog.rows), sensitivities, self.market.get_price_ranges(catalog)
            )
        prediction = predict_mixture(
            utilities, self.customer_shares, competitor_weights, price_terms, self._weight_column
        )
        return prediction._replace(notes=notes + self._find_competitors(catalog)[1])

    def _get_linear_utility(self) -> LinearUtility:
        market_weights = self.item_weights[:, : self.market.weights.size]
        return LinearUtility(self.design, self.coefficients, self.offsets, market_weights)

    def _replace_customer(self, customer: Customer, market_weights: FloatArray) -> Self:
        market = self.market._replace(weights=self.customer_shares @ market_weights)
        return replace(self, design=self.design.select_customer(customer), market=market, item_weights=market_weights)

    def _count_parameters(self) -> int:
        return self.estimates.size + self.shares.size - 1

    def _get_segment_count(self) -> int:
        return self.shares.size

    def _summarize_estimates(self, table: Any) -> dict[str, Any]:
        summary: dict[str, Any] = {"segments": self.shares.size, "shares": self.shares.tolist()}
        summary["share_errors"] = self.share_errors.tolist()
        for key, values in self._get_estimate_arrays().items():
            rows = values.reshape(self.shares.size, -1).tolist()
            summary[key] = [dict(zip(self.features, row, strict=True)) for row in rows]
        return summary | {"held_out": self.held_out}

    def _get_summary(self) -> Mapping[str, Any]:
        return {"people": len(self.people), **super()._get_summary()}


def build_segment_table(
    features: Sequence[str], shares: FloatArray, coefficients: FloatArray, errors: FloatArray, intervals: FloatArray
) -> dict[str, Any]:
    """Return the estimates as columns, with a row per segment and feature."""
    return {
        "segment": np.repeat(np.arange(1, shares.size + 1), len(features)),
        "share": np.repeat(shares, len(features)),
        "feature": list(features) * shares.size,
        "coefficient": coefficients.ravel(),
        "standard_error": errors.ravel(),
        "low": intervals[..., 0].ravel(),
        "high": intervals[..., 1].ravel(),
    }
