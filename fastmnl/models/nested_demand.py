"""The nested logit demand, whose utility is linear in features and whose nests each have a dissimilarity."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, NamedTuple, Self

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.statistics import compute_t_statistics
from fastmnl.data.counts import sum_by_group
from fastmnl.data.features import EncodedFeatures
from fastmnl.data.row_view import RowView
from fastmnl.io.columns import Column
from fastmnl.io.names import ABSENT, Names
from fastmnl.io.state.schema import Key, Prefix
from fastmnl.models.customers import LinearUtility
from fastmnl.models.feature_demand import FeatureDemand, encode_catalog
from fastmnl.models.logit_draws import LogitDraws
from fastmnl.models.mixture import ZERO_WEIGHT_UTILITY, compute_utilities
from fastmnl.models.nested_logit import Category, NestedLogit, build_nested_logit
from fastmnl.models.nested_mixture import NestedMixture
from fastmnl.models.options import DISSIMILARITY_BOUNDS
from fastmnl.models.prediction import CustomerTypes, Prediction, PriceResponse, describe_items
from fastmnl.models.weight_estimates import WeightEstimates
lazy from fastmnl.data.catalog import Catalog
lazy from fastmnl.data.sales_log import SalesLog

_NO_NEST = "(no nest)"


class Nesting(NamedTuple):
    """The assignment of items to nests. The index len(names) means no nest, which is a nest of dissimilarity 1."""

    names: Annotated[list[str], Key("names")]
    column_name: Annotated[str | None, Key("column")]
    """The column that gives a row's nest, in a table that has it. Otherwise the item's name decides."""
    item_names: Annotated[list[str], Key("items")]
    item_nests: Annotated[IntArray, Key("of_items")]

    def find_item_nests(self, item_names: Sequence[str]) -> IntArray:
        return np.append(self.item_nests, len(self.names))[Names(self.item_names).find_indices(item_names)]

    def find_entry_nests(self, log: SalesLog) -> IntArray:
        if (position := self.find_column(log.rows)) is None:
            return self.find_item_nests(log.get_item_names())[log.offers.items]
        return self.read_nests(log.rows, position)

    def find_column(self, rows: RowView) -> int | None:
        return None if self.column_name is None else rows.table.find_column(Column((self.column_name,)))

    def read_nests(self, rows: RowView, position: int) -> IntArray:
        labels = rows.require_labels(position)
        nests = Names(self.names).find_indices(labels.get_names())
        return np.where(nests == ABSENT, len(self.names), nests)[labels.codes]


class _FittedNestedLogit(NestedLogit):
    """A nested logit whose no-purchase weights in the nests are competitors, and so depend on the estimates."""

    def _get_display_name(self) -> str:
        return NestedLogit.__name__

    def compute_shape_gradient(self, items: IntArray, revenues: FloatArray) -> FloatArray:
        """Return the derivative of expected revenue by each nest's dissimilarity, then by its log u."""
        nest_count = self.dissimilarities.size
        utilities = np.append(self.utilities[items], self.nest_outside_utilities)
        nests = np.append(self.nest_indices[items], np.arange(nest_count))
        # Each u is equivalent to an item without revenue.
        extended = build_nested_logit(utilities, nests, self.dissimilarities, category=self.category)
        by_utility = extended.compute_revenue_gradient(np.arange(nests.size), np.pad(revenues, (0, nest_count)))
        return np.append(super().compute_shape_gradient(items, revenues)[:nest_count], by_utility[0, -nest_count:])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NestedDemand(FeatureDemand):
    """A nested logit `Demand`: a coefficient per feature, and a dissimilarity (log-sum coefficient) g per nest.

    The coefficients are on the scale of the utility v, as in McFadden's model. The `NestedLogit` that `build_model`
    returns has the weights exp(v / g). `names`, `estimates`, `standard_errors` and `intervals` list the coefficients
    and then the estimated dissimilarities, which are named like "dissimilarity:tea", or "dissimilarity" if common.

    Attributes
    ----------
    coefficients : array, shape (feature_count,). The utility per unit of each feature.
    nest_names : the names of the nests, in sorted order.
    dissimilarities : array, shape (len(nest_names),). 1 for a nest of one alternative, or if it is not identified.
    dissimilarity_errors : array, shape (len(nest_names),). Their standard errors, or 0 where they are fixed at 1.
    covariance : array, shape (len(names), len(names)). The covariance matrix of the estimates.

    Examples
    --------
    >>> nests = {"Sencha": "green", "Matcha": "green", "Jasmine": "green"}
    >>> demand = fastmnl.fit_demand("examples/sales.csv", ["price", "item"], nests=nests)
    >>> demand.nest_names, demand.names[-1]
    (['green'], 'dissimilarity:green')
    """

    nesting: Annotated[Nesting, Prefix("nest_")] = field(repr=False)
    dissimilarity_indices: Annotated[IntArray, Key("dissimilarity_indices")] = field(repr=False)
    """Per index of `nesting`: the position among the estimated dissimilarities, or ABSENT if it is fixed at 1."""
    mean_features: Annotated[FloatArray, Key("mean_features")] = field(repr=False)
    """Per index of `nesting`: the features of the mean purchase, whose estimation error the competitors share."""

    _model_key = "NestedDemand"

    @property
    def coefficients(self) -> FloatArray:
        """The estimates without the dissimilarities."""
        return self.estimates[: self._feature_count]

    @property
    def nest_names(self) -> list[str]:
        """The names of the nests."""
        return self.nesting.names

    @property
    def dissimilarities(self) -> FloatArray:
        """The dissimilarity of each nest."""
        return self._dissimilarities[:-1]

    @property
    def dissimilarity_errors(self) -> FloatArray:
        """The standard error of each nest's dissimilarity."""
        return np.append(self.standard_errors[self._feature_count :], 0)[self.dissimilarity_indices[:-1]]

    def variance_of(self, slopes: Sequence[tuple[Catalog, FloatArray]]) -> float:
        """Compute the delta-method variance, as in `Demand.variance_of`. The log-weights are v / g."""
        return self._compute_variance([(catalog, np.atleast_2d(rows)) for catalog, rows in slopes], np.empty(0))

    @property
    def _feature_count(self) -> int:
        return self.mean_features.shape[1]

    @property
    def _dissimilarities(self) -> FloatArray:
        """One per index of `nesting`."""
        return np.append(self.estimates[self._feature_count :], 1)[self.dissimilarity_indices]

    @property
    def _market_nests(self) -> IntArray:
        return self.nesting.find_item_nests(self.market.names)

    @property
    def _mean_log_weights(self) -> FloatArray:
        """The log-weight of the mean purchase, per index of `nesting`."""
        return (self.mean_features @ self.coefficients + self.offset) / self._dissimilarities

    def _compute_variance(self, gradients: Sequence[tuple[Catalog, FloatArray]], by_shape: FloatArray) -> float:
        dissimilarities = self._dissimilarities
        by_dissimilarity, by_competitors = np.pad(
            by_shape.reshape(2, -1), ((0, 0), (0, dissimilarities.size - by_shape.size // 2))
        )
        by_utility = by_competitors / dissimilarities
        by_coefficient, by_offset = by_utility @ self.mean_features, by_utility.sum()
        by_dissimilarity -= by_utility * self._mean_log_weights
        for catalog, rows in gradients:
            encoded = self.design.encode_rows(catalog.rows)
            nests = self._find_nests(catalog)
            by_utility = rows.sum(axis=0) / dissimilarities[nests]
            log_weights = np.where(encoded.known, self._compute_log_weights(encoded, nests), 0)
            by_coefficient += encoded.sum_columns(by_utility)
            by_offset += by_utility.sum()
            by_dissimilarity -= np.bincount(nests, by_utility * log_weights, dissimilarities.size)
        is_estimated = self.dissimilarity_indices != ABSENT
        by_estimated = np.bincount(self.dissimilarity_indices[is_estimated], by_dissimilarity[is_estimated])
        gradient = np.append(by_coefficient, by_estimated) - by_offset * self.center
        return max(float(gradient @ self.covariance @ gradient), 0.0)

    def _compute_t_statistics(self) -> FloatArray:
        null_values = np.arange(self.estimates.size) >= self._feature_count
        return compute_t_statistics(self.estimates - null_values, self.standard_errors)

    def _get_linear_utility(self) -> LinearUtility:
        def get_dissimilarities(catalog: Catalog | None) -> FloatArray:
            return self._dissimilarities[self._market_nests if catalog is None else self._find_nests(catalog)]

        return super()._get_linear_utility()._replace(get_scales=get_dissimilarities)

    def _clip_errors(self, errors: FloatArray) -> FloatArray:
        """Keep the dissimilarities within their bounds. `errors` may have a row per draw."""
        estimates = self.estimates + errors
        estimates[..., self._feature_count :] = estimates[..., self._feature_count :].clip(*DISSIMILARITY_BOUNDS)
        return estimates - self.estimates

    def _add_errors(self, errors: FloatArray) -> Self:
        """Move the competitors with their nests."""
        changed = super()._add_errors(self._clip_errors(errors))
        nests = self._market_nests[: self.market.weights.size]
        factors = np.exp((changed._mean_log_weights - self._mean_log_weights)[nests])
        return replace(changed, market=self.market._replace(weights=self.market.weights * factors))

    def _build_logit_draws(self, catalog: Catalog, items: IntArray, errors: FloatArray) -> LogitDraws:
        errors = self._clip_errors(errors)
        utilities, slopes, *_ = super()._build_logit_draws(catalog, items, errors)
        coefficients, estimated = np.split((self.estimates + errors).T, [self._feature_count])
        dissimilarities = np.vstack([estimated, np.ones(len(errors))])[self.dissimilarity_indices]
        mean_log_weights = (self.mean_features @ coefficients + self.offset - errors @ self.center) / dissimilarities
        log_weights = compute_utilities(self._compute_competitor_weights(catalog, [])) - self._mean_log_weights
        nests = self._find_nests(catalog)[items]
        return LogitDraws(
            utilities / dissimilarities[nests],
            None if slopes is None else slopes / dissimilarities[nests],
            nests,
            dissimilarities,
            np.exp(log_weights[:, None] + mean_log_weights),
        )

    def _compute_price_slopes(self, catalog: Catalog) -> FloatArray | None:
        slopes = super()._compute_price_slopes(catalog)
        return None if slopes is None else slopes / self._dissimilarities[self._find_nests(catalog)]

    def _estimate_weights(self, catalog: Catalog) -> WeightEstimates:
        """Return the weights relative to their nest's mean purchase. Their level, and its error, depend on g."""
        encoded, nests = self.design.encode_rows(catalog.rows), self._find_nests(catalog)
        log_weights = self._compute_log_weights(encoded, nests) - self._mean_log_weights[nests]
        weights = np.exp(log_weights)
        errors = np.full(len(catalog), np.inf)
        for nest in np.unique(nests[encoded.known]):
            rows = np.flatnonzero(encoded.known & (nests == nest))
            columns, values = encoded.columns[rows], encoded.values[rows]
            center = np.pad(self.mean_features[nest], (0, len(self.names) - self._feature_count))
            if (index := self.dissimilarity_indices[nest]) != ABSENT:
                columns = np.column_stack([columns, np.full(rows.size, self._feature_count + index)])
                values = np.column_stack([values, -log_weights[rows]])
            gradients = encoded._replace(columns=columns, values=values)
            utility_errors = self._compute_standard_errors(gradients, center)
            errors[rows] = weights[rows] * utility_errors / self._dissimilarities[nest]
        return WeightEstimates(weights, errors)

    def _compute_log_weights(self, encoded: EncodedFeatures, nests: IntArray) -> FloatArray:
        utilities = encoded.multiply_vector(self.estimates) + self.offset
        return np.where(encoded.known, utilities / self._dissimilarities[nests], -np.inf)

    def _compute_entry_utilities(self, log: SalesLog) -> tuple[FloatArray, FloatArray]:
        """Return the utilities of the MNL that has the same probabilities in each offer: log w + (g - 1) log V."""
        nests = self.nesting.find_entry_nests(log)
        log_weights = self._compute_log_weights(self.design.encode_rows(log.rows), nests)
        branches = np.unique(log.offer_of_entry * self.dissimilarity_indices.size + nests, return_inverse=True)[1]
        log_totals = np.full(branches.max() + 1, -np.inf)
        np.logaddexp.at(log_totals, branches, log_weights)
        shifts = (self._dissimilarities[nests] - 1) * np.nan_to_num(log_totals, neginf=0)[branches]
        return (log_weights + shifts)[None], np.ones(1)

    def _predict(self, catalog: Catalog) -> Prediction:
        encoded, notes = encode_catalog(self.design, catalog)
        nests = self._find_nests(catalog)
        self._check_nests(catalog, encoded.known & (nests == len(self.nest_names)), notes)
        dissimilarities = self._dissimilarities[nests]
        utilities = np.where(encoded.known, encoded.multiply_vector(self.estimates) + self.offset, ZERO_WEIGHT_UTILITY)
        competitor_weights = self._compute_competitor_weights(catalog, notes)
        # The model has the extra nest only if it is not empty.
        has_unnested = competitor_weights[-1] > 0 or len(self.nest_names) in nests
        nest_names = [*self.nest_names, _NO_NEST] if has_unnested else self.nest_names

        def build_model(utilities: FloatArray) -> NestedLogit:
            model = _FittedNestedLogit.__new__(_FittedNestedLogit)
            log_weights = np.where(encoded.known, utilities / dissimilarities, -np.inf)
            count = len(nest_names)
            outside_utilities = compute_utilities(competitor_weights[:count])
            model._assign(log_weights, nests, self._dissimilarities[:count], outside_utilities, Category(), nest_names)
            return model

        model = build_model(utilities)
        rows = np.arange(len(catalog))
        exported: dict[str, Any] = model.export_columns(rows)
        if not self.has_scale:
            exported = {self._weight_column: model.weights} | {
                name: values for name, values in exported.items() if name not in ("weight", "utility")
            }
        response = None
        if price_columns := self._build_price_columns(catalog, utilities, notes):
            base_model = build_model(price_columns["base_utility"])
            ranges = {name: price_columns[name] for name in ("lowest_logged_price", "highest_logged_price")}
            sensitivities = price_columns["sensitivity"] / dissimilarities
            response = PriceResponse(base_model, sensitivities, np.array(list(ranges.values())))
            exported |= {"base_utility": base_model.export_utilities(rows), "sensitivity": sensitivities} | ranges
        return Prediction(model, notes, response, exported)

    def _predict_types(self, model: Any, types: CustomerTypes) -> Prediction:
        nests, nest_count = self._market_nests[types.competitors], model.dissimilarities.size
        models = [
            model._replace(
                utilities=np.where(model.find_sellable_items(), utilities, -np.inf),
                nest_outside_utilities=compute_utilities(sum_by_group(nests, weights, nest_count)),
            )
            for utilities, weights in zip(types.utilities, types.competitor_weights, strict=True)
        ]
        mixture = NestedMixture(models, types.shares)
        if (terms := types.price_terms) is None:
            return Prediction(mixture)
        base_model = mixture.shift_utilities(terms.sensitivities * terms.prices)
        return Prediction(mixture, (), PriceResponse(base_model, terms.sensitivities, terms.compute_price_range()))

    def _find_nests(self, catalog: Catalog) -> IntArray:
        nesting = self.nesting
        if (position := nesting.find_column(catalog.rows)) is not None:
            return nesting.read_nests(catalog.rows, position)
        return np.append(nesting.item_nests, len(nesting.names))[catalog.find_indices(nesting.item_names)]

    def _check_nests(self, catalog: Catalog, is_unnested: BoolArray, notes: list[str]) -> None:
        """Raise for a row in no nest if a column defines the nests, since every logged item then has one."""
        if not is_unnested.any():
            return
        if (column_name := self.nesting.column_name) is None:
            notes.append(f"{describe_items(catalog, is_unnested)} are in no nest")
        elif (position := self.nesting.find_column(catalog.rows)) is not None:
            catalog.rows.check_cells(~is_unnested, position, "is not a nest in the log")
        else:
            problem = f"is not in the log, so its nest is unknown; add the column {column_name!r}"
            catalog.rows.check_cells(~is_unnested, catalog.rows.require_column("item"), problem)

    def _compute_competitor_weights(self, catalog: Catalog, notes: list[str]) -> FloatArray:
        """Return the weight of the logged items that `catalog` lacks, per index of `nesting`."""
        total_weight, competitor_notes = self._find_competitors(catalog)
        notes += competitor_notes
        if not total_weight:
            return np.zeros(self.dissimilarity_indices.size)
        names = self.market.names
        weights = np.where(np.isin(np.arange(len(names)), catalog.find_indices(names)), 0, self.market.weights)
        return sum_by_group(self._market_nests, weights, self.dissimilarity_indices.size)

    def _summarize_estimates(self, table: Any) -> dict[str, Any]:
        summary = super()._summarize_estimates(table)
        return summary | {"dissimilarities": dict(zip(self.nest_names, self.dissimilarities.tolist(), strict=True))}
