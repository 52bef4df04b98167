"""Build the choice model, the traffic and the capacity of each store."""

from collections.abc import Mapping
from itertools import takewhile
from typing import Any

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.data.catalog import Catalog
from fastmnl.data.categories import FITTED_BY, match_keys
from fastmnl.data.row_view import RowView
from fastmnl.io import columns
from fastmnl.models.base import ChoiceModel
from fastmnl.models.matching import CatalogModel
from fastmnl.models.nest_columns import has_nest_columns
from fastmnl.models.prediction import PriceResponse
from fastmnl.models.segment_columns import SegmentColumns
from fastmnl.optimization.adapter import is_demand, is_model, is_period_demand, match_model
from fastmnl.optimization.stores.inputs import Layout
lazy from fastmnl.models.period.stores import get_usual_customers, predict_stores

_CAPACITY = columns.Column(("capacity",))


type Models = tuple[FloatArray | None, np.ndarray | None]
"""The matrix of weights if every store has an MNL, or else None and an array of the stores' models."""


def build_models(catalog: Catalog, layout: Layout, demand: Any, notes: list[str]) -> Models:
    if _has_store_models(demand):
        predictions = predict_stores(demand, catalog, layout.store_names, layout.list_store_rows(), notes)
        models = [prediction.model for prediction in predictions]
    elif _is_rowwise(catalog, layout, demand):
        # One prediction serves all stores. Hiding their column makes the catalog one market.
        hidden = {*catalog.table.ignored_names, *filter(columns.STORE.matches_name, catalog.table.column_names)}
        pooled = Catalog(RowView(catalog.table.with_ignored_names(hidden), catalog.rows.roles))
        matched = match_model(pooled, demand, ladder=True)
        notes += matched.catalog.notes
        if (weights := _export_weights(matched.model)) is not None:
            return layout.gather(weights), None
        models = [matched.model.select_items(rows) for rows in layout.list_store_rows()]
    else:
        models = [matched.model for matched in _match_stores(catalog, layout, demand, notes)]
    return pack_models(models, layout.rows)


def build_responses(catalog: Catalog, layout: Layout, demand: Any, notes: list[str]) -> list[PriceResponse]:
    """Return each store's price response. An unknown range of logged prices is infinite."""
    if _has_store_models(demand):
        predictions = predict_stores(demand, catalog, layout.store_names, layout.list_store_rows(), notes)
        notes += predictions[0].notes
        return [prediction.price_response for prediction in predictions if prediction.price_response]
    responses = []
    for matched in _match_stores(catalog, layout, demand, notes, at_zero_price=True):
        sensitivities = matched.model.check_sensitivities(np.asarray(matched.get_sensitivities(required=True)))
        if (price_range := matched.get_price_range()) is None:
            price_range = np.repeat([[-np.inf], [np.inf]], matched.model.item_count, axis=1)
        responses.append(PriceResponse(matched.model, sensitivities, price_range, matched.is_log_price))
    return responses


def build_priced_model(response: PriceResponse, prices: FloatArray) -> ChoiceModel:
    terms = np.log(prices) if response.is_log_price else prices
    return response.base_model.shift_utilities(-response.sensitivities * terms)


def pack_models(models: list[ChoiceModel], rows: IntArray) -> Models:
    store_weights = list(takewhile(lambda weights: weights is not None, map(_export_weights, models)))
    if len(store_weights) < len(models):
        return None, np.fromiter(models, object, len(models))
    weights = np.zeros(rows.shape)
    weights[rows >= 0] = np.hstack(store_weights)
    return weights, None


def is_demand_mapping(demand: Any) -> bool:
    """Return whether `demand` holds a demand per category or per store, as opposed to columns or weights."""
    return isinstance(demand, Mapping) and all(map(is_demand, demand.values()))


def _has_store_models(demand: Any) -> bool:
    return is_period_demand(demand) and not demand._has_custom_model


def _match_stores(
    catalog: Catalog, layout: Layout, demand: Any, notes: list[str], **options: bool
) -> list[CatalogModel]:
    """Match `demand` with each store's rows, and report the notes of the first store that has any."""
    demands = dict.fromkeys(layout.store_names, demand)
    if is_demand_mapping(demand):
        demands = match_keys(layout.store_names, demand)
        if missing := [store for store, name in enumerate(layout.store_names) if name not in demands]:
            layout.raise_store_error(missing[0], "has no demand")
    store_rows = zip(layout.store_names, layout.list_store_rows(), strict=True)
    matches = {name: match_model(catalog.select_rows(rows), demands[name], **options) for name, rows in store_rows}
    if noted := [name for name, matched in matches.items() if matched.catalog.notes]:
        notes += [
            f"store {noted[0]!r}, 1 of {len(noted):,} with notes: {note}" for note in matches[noted[0]].catalog.notes
        ]
    return list(matches.values())


def _is_rowwise(catalog: Catalog, layout: Layout, demand: Any) -> bool:
    """Return whether the stores' models differ only by their rows, and not by their competitors, nests or segments."""
    if is_demand(demand):
        return not demand._has_custom_model and layout.is_complete
    if is_model(demand) or is_demand_mapping(demand):
        return False
    positions = map(catalog.table.find_column, (columns.OUTSIDE_WEIGHT, columns.Column((FITTED_BY,))))
    return not (
        any(position is not None for position in positions) or has_nest_columns(catalog) or SegmentColumns(catalog)
    )


def _export_weights(model: ChoiceModel) -> Any:
    """Return the weights of an MNL, unless they are too large to sum, and otherwise None."""
    with np.errstate(over="ignore"):
        weights = model.export_weights()
    return weights if isinstance(weights, np.ndarray) and weights.max() < 1e100 else None


def read_customers(layout: Layout, demand: Any, notes: list[str]) -> tuple[FloatArray, float | None]:
    """Return each store's customers per period, and the length of the period in days if it is known."""
    customers = layout.read_store_values(columns.CUSTOMERS)
    if customers is not None:
        if np.isnan(customers).any():
            layout.raise_store_error(int(np.isnan(customers).argmax()), "has no number in the column customers")
        if is_period_demand(demand) and not demand.parameters.has_footfall:
            notes.append("the log had no footfall, so the catalog's customers count with an assumed no-purchase share")
        return customers, None
    if is_period_demand(demand) and demand.state.store_names:
        return get_usual_customers(demand, layout.store_names), demand.state.axis.period_length
    notes.append("the catalog has no column customers, so each store counts as one customer")
    return np.ones(len(layout.rows)), None


def read_capacities(layout: Layout, capacity: int | None) -> IntArray:
    """Return the smallest of `capacity`, the column capacity and the number of columns, for each store."""
    column_count = layout.rows.shape[1]
    limit = column_count if capacity is None else min(checks.check_count("capacity", capacity), column_count)
    if (capacities := layout.read_store_values(_CAPACITY)) is None:
        return np.full(len(layout.rows), limit)
    if (is_fractional := capacities % 1 > 0).any():
        layout.raise_store_error(int(is_fractional.argmax()), "has a capacity that is not a whole number")
    return np.fmin(capacities, limit).astype(np.int64)
