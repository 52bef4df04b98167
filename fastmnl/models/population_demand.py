"""The demand of the logged population, for a fit with person-level features and a catalog without their columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastmnl._utils.checks import FloatArray
from fastmnl._utils.errors import TableError
from fastmnl.data.catalog import Catalog
from fastmnl.data.features import Customer, Design, Population
from fastmnl.io.columns import Column
from fastmnl.models.customers import as_column, encode_customer
from fastmnl.models.demand import Demand
from fastmnl.models.options import SUBSTITUTION
from fastmnl.models.prediction import CustomerTypes, Prediction, PriceTerms
from fastmnl.models.weight_estimates import WeightEstimates


def resolve_customers(demand: Demand, catalog: Catalog) -> Demand:
    """Return the demand of the selected customer, or else of those in the catalog's columns, or of the population."""
    assert demand._design is not None
    features = demand._design.person_features
    if all(feature.value is not None for feature in features.values()):
        return demand
    missing = [name for name in features if catalog.table.find_column(Column((name,))) is None]
    if len(missing) == len(features):
        return _build_population_demand(demand)
    if missing:
        raise TableError(
            f"{catalog.table.source} has some of the person-level columns, but not {missing[0]!r}; "
            "add it, or omit them all for the logged population"
        )
    customer: dict[str, Any] = {}
    for name, feature in features.items():
        values = feature.read_numbers(catalog.rows) if feature.levels is None else feature.get_level_codes(catalog.rows)
        if np.ptp(values) or (feature.levels is not None and values[0] < 0):
            return demand
        customer[name] = values[0] if feature.levels is None else feature.levels[values[0]]
    return demand.select_customer(customer)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PopulationDemand(Demand):
    """The mixture of `fit` over its customer types. Segments are ordered by type, and then as in `fit`.

    It lasts for one call on a catalog, and is never returned to the user.
    """

    fit: Demand

    @property
    def _fit_design(self) -> Design:
        assert self.fit._design is not None
        return self.fit._design

    @property
    def _population(self) -> Population:
        assert self._fit_design.population is not None
        return self._fit_design.population

    @cached_property
    def _vectors(self) -> FloatArray:
        """The feature vector of each customer type, shape (type_count, len(z))."""
        features = self._fit_design.person_features.values()
        return np.array([encode_customer(features, customer) for customer in self._population.customers])

    @property
    def _feature_columns(self) -> list[str]:
        return self.fit._feature_columns

    def _evaluate_types(self, constants: FloatArray, loadings: FloatArray) -> FloatArray:
        """Evaluate an affine function of z, shape (segment_count, n), as (type_count * segment_count, n)."""
        return np.concatenate(constants + np.moveaxis(loadings @ self._vectors.T, -1, 0))

    def _predict(self, catalog: Catalog) -> Prediction:
        reference = self.fit.select_customer(self._population.reference)
        model, notes, *_ = reference._predict(catalog)
        is_competitor = reference.market.find_competitors(catalog) & self.has_scale
        affine = reference._get_linear_utility().linearize(catalog, model, is_competitor)
        price_terms = None
        if (price := self._fit_design.price) is not None and self.has_scale:
            sensitivities = -self._compute_price_derivatives(catalog)
            price_terms = PriceTerms(
                price.read_numbers(catalog.rows), sensitivities, self.market.get_price_ranges(catalog)
            )
        types = CustomerTypes(
            shares=np.array(self._population.shares),
            utilities=self._evaluate_types(affine.base_utilities, affine.loadings),
            competitor_weights=np.exp(self._evaluate_types(affine.competitor_utilities, affine.competitor_loadings)),
            competitors=np.flatnonzero(is_competitor),
            price_terms=price_terms,
        )
        names = ", ".join(self._population.reference)
        note = f"averaged over the logged distribution of {names}, as {types.shares.size} customer types"
        return self.fit._predict_types(model, types)._replace(notes=[*notes, note])

    def _compute_price_derivatives(self, catalog: Catalog) -> FloatArray:
        utility = self.fit._get_linear_utility()
        return self._evaluate_types(*utility.compute_affine_terms(catalog, Design.encode_price_derivatives))

    def _compute_price_slopes(self, catalog: Catalog) -> FloatArray | None:
        if (price := self._fit_design.price) is None:
            return None
        return self._compute_price_derivatives(catalog) * price.read_numbers(catalog.rows)

    def _compute_variance(self, gradients: Sequence[tuple[Catalog, FloatArray]], by_shape: FloatArray) -> float:
        """Sum the types' gradients. The distribution of the types is treated as known."""
        customers, shares = self._population.customers, np.array(self._population.shares)
        by_type = [
            (_add_customer_columns(catalog, customer), type_rows)
            for catalog, rows in gradients
            for customer, type_rows in zip(customers, np.split(rows, shares.size), strict=True)
        ]
        return self.fit._compute_variance(by_type, shares @ by_shape.reshape(shares.size, -1))

    def _estimate_weights(self, catalog: Catalog) -> WeightEstimates | None:
        return self.fit._estimate_weights(_add_customer_columns(catalog, self._population.reference))

    def _pool_price_effects(self, catalog: Catalog) -> Demand:
        pooled = self.fit._pool_price_effects(_add_customer_columns(catalog, self._population.reference))
        return self if pooled is self.fit else replace(self, fit=pooled)

    def _draw_demands(self, draw_count: int, rng: np.random.Generator) -> Iterator[Demand]:
        draw_count = min(draw_count, SUBSTITUTION.max_population_draw_count)
        return map(_build_population_demand, self.fit._draw_demands(draw_count, rng))


def _build_population_demand(fit: Demand) -> PopulationDemand:
    return PopulationDemand(**{field.name: getattr(fit, field.name) for field in fields(Demand)}, fit=fit)


def _add_customer_columns(catalog: Catalog, customer: Customer) -> Catalog:
    return catalog.with_columns({name: as_column([value] * len(catalog)) for name, value in customer.items()})
