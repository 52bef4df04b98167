"""A demand that is applied to a `Solver`'s catalog once, so that a request costs only as much as its candidates."""

import math
from collections.abc import Callable, Mapping
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from numba import types

from fastmnl._jit.decorators import compile_signature, get_readonly_array_type
from fastmnl._jit.intrinsics import get_pointer, offset_pointer
from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.errors import InputError, InputTypeError
from fastmnl._utils.typing import ByName
from fastmnl.data.catalog import Catalog
from fastmnl.data.series import align_series
from fastmnl.models.base import ChoiceModel
from fastmnl.models.customers import CustomerUtilities
from fastmnl.models.matching import CatalogModel
from fastmnl.models.mixture import Mixture
from fastmnl.optimization.adapter import (
    adapt_model,
    apply_no_purchase_weight,
    is_demand,
    is_logit_mixture,
    is_model,
    match_model,
)
from fastmnl.optimization.sample_average import sample_for_search

_NO_VALUES = np.empty((0, 0))


class _AffineUtilities(NamedTuple):
    """Utilities that are affine in the customer's feature vector, and in each item feature that a request sets."""

    customers: CustomerUtilities
    table: FloatArray  # shape (item_count, segment_count, 1 + item feature count, 1 + customer feature count)
    competitors: FloatArray  # shape (segment_count, competitor_count, 1 + customer feature count)


class DemandCache:
    """Build the models of requests from `source`, which is anything that `optimize` takes as `weights`.

    Each table is built by the first request that needs it. Concurrent requests may build it twice, with equal results.
    """

    def __init__(self, source: Any, catalog: Catalog | None, revenues: Any, no_purchase_weight: float) -> None:
        self.source = source
        self._catalog = catalog
        self._revenues = revenues
        self._no_purchase_weight = no_purchase_weight
        # Matching takes time proportional to the catalog, and a model without names may be new in each request.
        self._needs_matching = catalog is not None and not (is_model(source) and source.get_item_names() is None)
        self._affine_utilities: dict[tuple[str, ...], _AffineUtilities | None] = {}

    @cached_property
    def _matched(self) -> CatalogModel:
        return match_model(self._catalog, self.source, ladder=True)

    @property
    def catalog(self) -> Any:
        """The catalog, with the demand's notes."""
        return self._matched.catalog if self._needs_matching else self._catalog

    @cached_property
    def search_cache(self) -> DemandCache | None:
        """For a simulated demand, the cache of the draws on which to optimize."""
        if (sampled := sample_for_search(self.source)) is None:
            return None
        return DemandCache(sampled, self._catalog, self._revenues, self._no_purchase_weight)

    @cached_property
    def model(self) -> ChoiceModel:
        """The model of the whole catalog, for the logged population of customers."""
        if self._needs_matching:
            return apply_no_purchase_weight(self._matched.model, self._no_purchase_weight)
        if self.source is None or isinstance(self.source, ByName):
            raise InputTypeError("give either weights or utilities; a Demand needs a catalog as revenues")
        source = align_series(self._revenues, self.source, "demand")
        return apply_no_purchase_weight(adapt_model(source, None, self._revenues), self._no_purchase_weight)

    def predict_candidates(
        self, items: IntArray, customer: Any, features: Mapping[str, Any], no_purchase: float
    ) -> FloatArray | ChoiceModel:
        """Return the model of `items`, or for an MNL their utilities against an outside option of weight `no_purchase`.

        `features` holds, by column name, a value per entry of `items`.
        """
        names = tuple(features)
        if names not in self._affine_utilities:
            self._affine_utilities[names] = self._build_affine_utilities(names)
        affine = self._affine_utilities[names]
        if affine is None or (customer is None and affine.customers.features):
            return self._rebuild_model(items, customer, features).select_items(items)
        if customer is not None and not affine.customers.features:
            raise InputError("customer is given, but the demand has no person-level features")
        values = _NO_VALUES
        if names:
            values = np.empty((len(names), items.size))
            for row, name in enumerate(names):
                values[row] = checks.check_numeric(f"item_features[{name!r}]", features[name])
        utilities = np.empty((len(affine.competitors), items.size))
        vector = affine.customers.encode_customer(customer)
        arguments = (affine.table, affine.competitors, items, vector, values, self._no_purchase_weight, utilities)
        if not _get_utility_kernel()(*arguments):
            for name in names:
                checks.check_finite(f"item_features[{name!r}]", features[name])
        if len(utilities) > 1:
            return Mixture(utilities=utilities, shares=vars(affine.customers.reference_model)["shares"])
        return utilities[0] if no_purchase == 1 else utilities[0] + math.log(no_purchase)

    def compute_revenues(self, items: IntArray, features: Mapping[str, Any]) -> FloatArray | None:
        """Return the price minus the cost if `features` sets the price, or None. `predict_candidates` validates it."""
        for name in self._price_names.intersection(features):
            return features[name] - self._costs.take(items)
        return None

    @cached_property
    def _price_names(self) -> set[str]:
        catalog = self._require_catalog()
        price_index = catalog.rows.find_column("price")
        return {"price"} if price_index is None else {"price", catalog.table.column_names[price_index]}

    @cached_property
    def _costs(self) -> FloatArray:
        catalog = self._require_catalog()
        if catalog.rows.find_column("revenue") is not None:
            raise InputError("item_features sets the price, but the catalog has a revenue column; also pass revenues")
        return catalog.costs

    def _require_catalog(self) -> Catalog:
        if self._catalog is None or not is_demand(self.source):
            raise InputTypeError("customer and item_features need a catalog and a fitted Demand")
        return self._catalog

    def _build_affine_utilities(self, names: tuple[str, ...]) -> _AffineUtilities | None:
        """Return None unless the demand is a logit or a latent-class logit that is jointly affine in `names`."""
        catalog, demand = self._require_catalog(), self.source
        known_names = [name for name in demand._feature_columns if name != "item"]
        for name in names:
            if name not in known_names:
                raise InputError(f"item_features has {name!r}, but the demand's item features are {known_names}")
        if (design := demand._design) is None or demand._has_custom_model:
            return None
        if any(feature.levels is not None and feature.name in names for feature in design.inputs) or any(
            all(factor.feature.name in names for factor in interaction) for interaction in design.interactions
        ):
            return None

        def evaluate_at(unit_name: str | None) -> CustomerUtilities:
            columns = {name: np.full(len(catalog), float(name == unit_name)) for name in names}
            return demand.build_customer_utilities(self._replace_columns(columns))

        try:
            origin = evaluate_at(None)
        except InputTypeError:  # The demand has no linear utility.
            return None
        if not is_logit_mixture(origin.reference_model):
            return None
        intercepts = _stack_terms(origin.base_utilities, origin.loadings)
        slopes = [_stack_terms(unit.base_utilities, unit.loadings) - intercepts for unit in map(evaluate_at, names)]
        table = np.stack([intercepts, *slopes], axis=2).swapaxes(0, 1).copy()
        competitors = _stack_terms(origin.competitor_utilities, origin.competitor_loadings)
        return _AffineUtilities(origin._replace(base_utilities=_NO_VALUES, loadings=_NO_VALUES), table, competitors)

    def _rebuild_model(self, items: IntArray, customer: Any, features: Mapping[str, Any]) -> ChoiceModel:
        """Apply the demand to the whole catalog, because it would treat items that a subset lacks as competitors."""
        catalog = self._require_catalog()
        columns: dict[str, Any] = {}
        for name, values in features.items():
            is_text = np.asarray(values).dtype.kind in "OUT"
            new_values = list(values) if is_text else checks.check_finite(f"item_features[{name!r}]", values)
            column: Any = np.zeros(len(catalog))
            if is_text or name in self._price_names or name in catalog.table.column_names:
                read_column = catalog.table.read_text if is_text else catalog.table.read_numbers
                column = np.array(read_column(catalog.rows.require_column(name)), object if is_text else np.float64)
            column[items] = new_values
            columns[name] = column.tolist() if is_text else column
        demand = self.source if customer is None else self.source.select_customer(customer)
        model = match_model(self._replace_columns(columns), demand, ladder=True).model
        return apply_no_purchase_weight(model, self._no_purchase_weight)

    def _replace_columns(self, columns: dict[str, Any]) -> Catalog:
        """Return the catalog with `columns`. The price is found by its role, under any name."""
        by_role = {"price" if name in self._price_names else name: values for name, values in columns.items()}
        return self._require_catalog().with_columns(by_role | columns)


def compile_kernels() -> None:
    _get_utility_kernel()


@cache
def _get_utility_kernel() -> Callable[..., bool]:
    """Return `_fill_utilities`, compiled for one signature, which also accepts read-only arrays."""
    table, competitors, customer, features = (get_readonly_array_type(np.float64, ndim) for ndim in (4, 3, 1, 2))
    items = get_readonly_array_type(np.int64)
    output = types.float64[:, ::1]
    return compile_signature(_fill_utilities, table, competitors, items, customer, features, types.float64, output)


def _stack_terms(constants: FloatArray, loadings: FloatArray) -> FloatArray:
    return np.ascontiguousarray(np.concatenate([constants[..., None], loadings], axis=-1))


def _fill_utilities(
    table: FloatArray,
    competitors: FloatArray,
    items: IntArray,
    customer: FloatArray,
    item_features: FloatArray,
    no_purchase_weight: float,
    utilities: FloatArray,
) -> bool:
    """Fill `utilities`, shape (segment_count, len(items)), relative to an outside option of weight 1.

    Return whether `item_features` are all finite.
    """
    for segment in range(len(utilities)):
        outside_weight = no_purchase_weight
        for competitor in range(competitors.shape[1]):
            utility = competitors[segment, competitor, 0]
            for element in range(customer.size):
                utility += competitors[segment, competitor, 1 + element] * customer[element]
            outside_weight += math.exp(utility)
        offset = -math.log(outside_weight)
        # The items are the inner loops, so that their cache misses overlap.
        totals = offset_pointer(get_pointer(utilities), segment * items.size)
        stride = table.shape[1] * table.shape[2] * table.shape[3]
        for i in range(items.size):
            totals[i] = offset
        for term in range(table.shape[2]):
            for element in range(1 + customer.size):
                factor = customer[element - 1] if element else 1.0
                start = (segment * table.shape[2] + term) * table.shape[3] + element
                column = offset_pointer(get_pointer(table), start)
                rows = get_pointer(items)
                values = offset_pointer(get_pointer(item_features), (term - 1) * items.size)
                for i in range(items.size):
                    totals[i] += column[rows[i] * stride] * (factor * values[i] if term else factor)
    are_finite = True
    for i in range(item_features.size):
        are_finite &= abs(get_pointer(item_features)[i]) < math.inf
    return are_finite
