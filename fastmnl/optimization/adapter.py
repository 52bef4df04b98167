"""Convert the `weights` or `demand` argument into a `ChoiceModel`. All type tests on models are in this module."""

from collections.abc import Sequence
from typing import Any, TypeIs

import numpy as np
from numpy.typing import ArrayLike

from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.errors import InputError, InputTypeError
from fastmnl._utils.results import Result
from fastmnl._utils.typing import ByName, TableSource
from fastmnl.data.series import format_labels, get_labels, may_be_row_numbers
from fastmnl.io.names import ABSENT, Names
from fastmnl.models.base import ChoiceModel
from fastmnl.optimization.weights import check_no_purchase_weight, get_preferences_name, resolve_preferences
lazy from fastmnl._utils.keyed_results import KeyedResults
lazy from fastmnl.data.catalog import as_catalog
lazy from fastmnl.data.categories import check_single_model
lazy from fastmnl.models import matching
lazy from fastmnl.models.demand import Demand
lazy from fastmnl.models.item_demand import ItemDemand
lazy from fastmnl.models.mnl import MNL
lazy from fastmnl.models.period.demand import PeriodDemand
lazy from fastmnl.models.prediction import get_fitted_column_names

type ModelSource = ArrayLike | ChoiceModel | TableSource | Result | None
"""Weights or utilities, a `ChoiceModel`, a `Demand` or another fit, or a table of fitted columns."""

MAX_TOTAL_PROBABILITY = 1 + 1e-6
"""Allows for rounding in single precision."""


def is_model(value: Any) -> bool:
    """Return whether `value` is a `ChoiceModel`, as opposed to the parameters of an MNL."""
    # `isinstance` on an abstract class would add 10% to the time of a small solve.
    return ChoiceModel in type(value).__mro__


def is_demand(value: Any) -> bool:
    return isinstance(value, Demand)


def is_period_demand(value: Any) -> TypeIs[PeriodDemand]:
    return isinstance(value, PeriodDemand)


def adapt_model(weights: Any, utilities: Any = None, revenues: Any = None) -> ChoiceModel:
    """Return the model for `weights` or `utilities`, aligned with `revenues`, which may be a Series with names."""
    if is_model(weights) and utilities is None:
        model = weights if _is_built_in(weights.compute_probabilities) else _ValidatedModel(weights)
        name = type(weights).__name__
    else:
        model = MNL(*resolve_preferences(weights, utilities))
        name = get_preferences_name(model.are_utilities)
    model_names = model.get_item_names()
    if model_names is not None and (labels := get_labels(revenues)) is not None:
        names = format_labels(labels)
        if not may_be_row_numbers(labels) or (Names(model_names).find_indices(names) != ABSENT).any():
            return align_model(model, names, "revenues")
    if revenues is not None:
        checks.check_same_length(name, model.item_count, "revenues", checks.check_numeric("revenues", revenues).size)
    return model


def align_model(model: ChoiceModel, names: Sequence[str], source: str) -> ChoiceModel:
    """Return the model of the items `names`. A model without names is matched by index."""
    model_names = model.get_item_names()
    if model_names is None or model_names == names:
        checks.check_same_length(model._get_display_name(), model.item_count, source, len(names))
        return model
    return model.select_items(Names(model_names).require_indices(source, names))


def apply_no_purchase_weight(model: ChoiceModel, no_purchase_weight: Any) -> ChoiceModel:
    weight = check_no_purchase_weight(no_purchase_weight)
    return model if weight == 1 else model.replace_no_purchase_weight(weight)


def match_model(
    source: Any, demand: Any, utilities: Any = None, *, ladder: bool = False, at_zero_price: bool = False
) -> matching.CatalogModel:
    """Read the catalog `source` and build the model of its rows, at the catalog's prices or `at_zero_price`.

    `demand` is a `Demand`, a `ChoiceModel`, a table with fitted columns, weights by name or index, or None for the
    catalog's own columns. `ladder` allows several rows per item, one for each of its prices.
    """
    if utilities is not None and demand is not None:
        raise InputTypeError("give either weights or utilities, not both")
    if isinstance(demand, KeyedResults):
        raise InputTypeError(f"there is a demand for each {demand.by}; select one, or use optimize_categories")
    if is_model(utilities) or is_demand(utilities):
        demand, utilities = utilities, None
    if demand is utilities is None and isinstance(source, ItemDemand) and source._has_custom_model:
        source, demand = {"item": source.names}, source
    if is_demand(demand):
        catalog = demand._read_catalog(source if isinstance(source, ByName) else as_catalog(source, ladder=ladder))
        if at_zero_price:
            demand._check_default_model("optimize_prices")
        if demand._has_custom_model:
            if not is_model(model := demand.build_model(catalog)):
                name = f"{type(demand).__name__}.build_model"
                raise InputTypeError(f"{name} returned a {type(model).__name__}, but must return a ChoiceModel")
            return match_model(catalog, model, ladder=ladder)._replace(demand=demand)
        resolved = demand._resolve_customers(catalog)
        prediction = resolved._predict_with_scale(catalog)
        # A population has other segments than its fit. A plan may change the customer in the catalog's columns.
        demand = demand if type(resolved) is type(demand) else resolved
        model, price_response = prediction.model, prediction.price_response
        if at_zero_price:
            if price_response is None:
                raise InputError(
                    "demand does not decrease with price, so no optimal price exists; fit it with price as a feature"
                )
            model = price_response.base_model
        # Rules and price bounds may name an exported column. The model is not read back from them.
        return matching.CatalogModel(prediction.export_to(catalog), model, demand, price_response)
    catalog = as_catalog(source.to_dict() if isinstance(source, ItemDemand) else source, ladder=ladder)
    if is_model(demand):
        model = align_model(adapt_model(demand), catalog.names, catalog.table.source)
        return matching.CatalogModel(catalog.with_columns({}, replaced=get_fitted_column_names(catalog)), model)
    if utilities is not None:
        catalog = matching.join_columns(catalog, utilities, "utility")
    elif demand is not None:
        catalog = matching.join_columns(catalog, demand, "base_utility" if at_zero_price else "weight")
    else:
        check_single_model(catalog)
    return matching.CatalogModel(catalog, matching.parse_model(catalog, at_zero_price=at_zero_price))


def _is_built_in(method: Any) -> bool:
    """Return whether fastmnl defines `method`. A subclass keeps its solver only if it inherits its probabilities."""
    return (getattr(method, "__module__", None) or "").startswith("fastmnl.")


class _ValidatedModel(ChoiceModel):
    """Wrap a user-defined model: validate its output, and delegate the optional methods that it overrides."""

    def __init__(self, model: ChoiceModel) -> None:
        self._model = model
        self._name = type(model).__name__
        self.item_count = checks.check_count(f"{self._name}.item_count", getattr(model, "item_count", None))

    def compute_probabilities(self, items: IntArray) -> FloatArray:
        return self._validate(items, self._model.compute_probabilities(items.copy())) if items.size else np.empty(0)

    def compute_batch_probabilities(self, starts: IntArray, items: IntArray) -> FloatArray:
        if _is_built_in(self._model.compute_batch_probabilities):
            return super().compute_batch_probabilities(starts, items)
        result = self._model.compute_batch_probabilities(starts.copy(), items.copy())
        name = f"{self._name}.compute_batch_probabilities(...)"
        checks.check_same_length(name, checks.check_numeric(name, result).size, "items", items.size)
        offers = zip(np.split(items, starts[1:-1]), np.split(result, starts[1:-1]), strict=True)
        return np.concatenate([self._validate(*offer, "compute_batch_probabilities") for offer in offers])

    def get_item_names(self) -> list[str] | None:
        return self._model.get_item_names()

    def replace_no_purchase_weight(self, weight: float) -> ChoiceModel:
        if _is_built_in(self._model.replace_no_purchase_weight):
            return super().replace_no_purchase_weight(weight)
        return adapt_model(self._model.replace_no_purchase_weight(weight))

    def export_weights(self) -> ChoiceModel:
        return self._model

    def _get_display_name(self) -> str:
        return self._name

    def _validate(self, items: IntArray, result: Any, method: str = "compute_probabilities") -> FloatArray:
        try:
            probabilities = checks.check_finite("probabilities", result, minimum=0)
            checks.check_same_length("probabilities", probabilities.size, "items", items.size)
            if probabilities.sum() > MAX_TOTAL_PROBABILITY:
                raise InputError(f"probabilities sum to {probabilities.sum():.9g}, but must sum to at most 1")
        except (InputError, InputTypeError) as error:
            offer_set = np.array2string(items, separator=", ", threshold=20)
            raise type(error)(f"{self._name}.{method} is invalid for items {offer_set}: {error}") from None
        return probabilities.copy()
