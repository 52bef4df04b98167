"""Choice probabilities and expected revenue of a given offer set."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmnl._jit.decorators import jit_no_allocation
from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.typing import Items, TableSource
from fastmnl.data.series import align_arguments, get_labels, resolve_labeled_items
from fastmnl.io.names import Indices, Names, resolve_items
from fastmnl.io.table_types import is_table
from fastmnl.models.base import ChoiceModel
from fastmnl.models.logit import fill_probabilities
from fastmnl.optimization.adapter import ModelSource, adapt_model, apply_no_purchase_weight, is_model, match_model
from fastmnl.optimization.mnl.revenue import compute_expected_revenue
from fastmnl.optimization.position_effects import check_position_effects, compute_ranking_probabilities
from fastmnl.optimization.weights import (
    as_kernel_floats,
    check_no_purchase_weight,
    check_preferences,
    get_preferences_name,
    resolve_preferences,
)
lazy from fastmnl.models.mnl import MNL
lazy from fastmnl.optimization.constraints.named import resolve_rows

_ARRAY = np.ndarray


def choice_probabilities(
    weights: ModelSource = None,
    items: Items | None = None,
    *,
    utilities: ModelSource = None,
    no_purchase_weight: float = 1.0,
    position_effects: ArrayLike | None = None,
) -> FloatArray:
    """Compute the choice probability of each offered item: v_i / (no_purchase_weight + sum of v over the offer set).

    Parameters
    ----------
    weights : array, shape (item_count,). v, the preference weights. Only those of `items` are read and validated. Or a
        `ChoiceModel`, an `ItemDemand`, or a catalog with fitted columns (see `Demand.apply`).
    items : the offer set (choice set): indices, or with a catalog names. None offers all items.
    utilities : array, shape (item_count,). The logarithms of the weights, as an alternative to `weights`.
    no_purchase_weight : the preference weight of the outside option.
    position_effects : as for `optimize`, under the MNL. `items` is then a ranking: the item at each position.

    Returns
    -------
    An array of shape (len(items),), in the order of `items`. The remainder to 1 is the no-purchase probability.

    Examples
    --------
    >>> fastmnl.choice_probabilities([1, 5, 2], items=[2, 0]).tolist()
    [0.5, 0.25]
    """
    if type(weights) is not _ARRAY and utilities is None:
        if is_model(weights):
            return _compute_model_probabilities(adapt_model(weights), items, no_purchase_weight, position_effects)[1]
        if is_table(weights):
            catalog, model, *_ = match_model(weights, None)
            return _compute_model_probabilities(model, items, no_purchase_weight, position_effects, catalog)[1]
    preferences, are_utilities = resolve_preferences(weights, utilities)
    if type(given := utilities if are_utilities else weights) is not _ARRAY:
        items = resolve_labeled_items(given, items, "items")
    if position_effects is not None:
        return _compute_model_probabilities(
            MNL(preferences, are_utilities), items, no_purchase_weight, position_effects
        )[1]
    offered = _check_items(items, preferences.size)
    no_purchase = check_no_purchase_weight(no_purchase_weight)
    probabilities = np.empty(offered.size)
    if math.isnan(fill_probabilities(preferences, offered, no_purchase, are_utilities, probabilities)):
        check_preferences(preferences, are_utilities)
    return probabilities


def expected_revenue(
    revenues: ArrayLike | TableSource,
    weights: ModelSource = None,
    items: Items | None = None,
    *,
    utilities: ModelSource = None,
    no_purchase_weight: float = 1.0,
    position_effects: ArrayLike | None = None,
) -> float:
    """Compute the expected revenue of an offer set: sum(r_i v_i) / (no_purchase_weight + sum(v_i)) over `items`.

    Parameters
    ----------
    revenues : array, shape (item_count,). r, the revenue per sale. Or a catalog, with a demand as for `optimize`.
    weights : array, shape (item_count,). v, the preference weights. Only the values of `items` are read and validated.
        Or a `ChoiceModel`, such as a `Mixture`.
    items : the offer set (choice set): indices, or with a catalog names. None offers all items.
    utilities : array, shape (item_count,). The logarithms of the weights, as an alternative to `weights`.
    no_purchase_weight : the preference weight of the outside option.
    position_effects : as for `optimize`, under the MNL. `items` is then a ranking: the item at each position.

    Returns
    -------
    The expected revenue per customer, including customers who choose the outside option.

    Examples
    --------
    >>> fastmnl.expected_revenue([4, 9, 2], [1, 5, 2], items=[2, 0])
    2.0
    >>> round(fastmnl.expected_revenue([4, 9, 2], [1, 5, 2], items=[2, 0], position_effects=[0.5, 2]), 9)
    2.5
    """
    if type(revenues) is not _ARRAY and is_table(revenues):
        catalog, model, *_ = match_model(revenues, weights, utilities)
        offered, probabilities = _compute_model_probabilities(
            model, items, no_purchase_weight, position_effects, catalog
        )
        return float(probabilities @ catalog.revenues[offered])
    if type(revenues) is not _ARRAY or type(weights if utilities is None else utilities) is not _ARRAY:
        revenues, weights, utilities = align_arguments(revenues, weights=weights, utilities=utilities)
        items = resolve_labeled_items(revenues, items, "items")
        if is_model(weights):
            model = adapt_model(weights, utilities, revenues)
            if get_labels(revenues) is not None:
                items = Indices(_check_items(items, model.item_count).tolist())
            offered, probabilities = _compute_model_probabilities(model, items, no_purchase_weight, position_effects)
            return float(probabilities @ checks.check_finite("revenues", revenues)[offered])
    revenues = as_kernel_floats("revenues", revenues)
    preferences, are_utilities = resolve_preferences(weights, utilities)
    item_count = len(revenues)
    if len(preferences) != item_count:
        checks.check_same_length(get_preferences_name(are_utilities), len(preferences), "revenues", item_count)
    if position_effects is not None:
        model = MNL(preferences, are_utilities)
        offered, probabilities = _compute_model_probabilities(model, items, no_purchase_weight, position_effects)
        if not np.isfinite(revenues[offered]).all():
            checks.check_finite("revenues", revenues)
        return float(probabilities @ revenues[offered])
    offered = _check_items(items, item_count)
    no_purchase = check_no_purchase_weight(no_purchase_weight)
    revenue = compute_expected_revenue(revenues, preferences, offered, no_purchase, are_utilities)
    if not math.isfinite(revenue):
        check_preferences(preferences, are_utilities)
        checks.check_finite("revenues", revenues)
    return revenue


def _compute_model_probabilities(
    model: ChoiceModel, items: Any, no_purchase_weight: float, position_effects: Any, catalog: Any = None
) -> tuple[IntArray, FloatArray]:
    """Return the indices and probabilities of `items`, whose names are those of `catalog`, or else of `model`."""
    if catalog is not None:
        items = np.flatnonzero(catalog.available) if items is None else resolve_rows(catalog, items, "items")
    elif items is not None and (names := model.get_item_names()) is not None:
        items = resolve_items("items", items, model.item_count, lambda: Names(names))
    indices = _check_items(items, model.item_count)
    model = apply_no_purchase_weight(model, no_purchase_weight)
    if position_effects is None:
        return indices, model.compute_probabilities(indices)
    return indices, compute_ranking_probabilities(model, indices, check_position_effects(position_effects))


def _check_items(items: Any, item_count: int) -> IntArray:
    """Return `items` as distinct valid indices. Ascending ones, as from `optimize`, take a fast path."""
    if items is None:
        return np.arange(item_count)
    is_index_array = type(items) is np.ndarray and items.dtype == np.int64 and items.ndim == 1
    if is_index_array and _are_ascending_indices(items, item_count):
        return np.ascontiguousarray(items)
    return checks.check_indices("items", items, item_count)


@jit_no_allocation
def _are_ascending_indices(items: IntArray, item_count: int) -> bool:
    """Return whether `items` is strictly increasing and within range(item_count)."""
    if items.size == 0:
        return True
    ascending = True
    for index in range(items.size - 1):
        ascending &= items[index] < items[index + 1]
    return ascending and items[0] >= 0 and items[-1] < item_count
