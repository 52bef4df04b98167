"""The catalog columns that store a nested logit and its price response."""

from typing import Any

import numpy as np

from fastmnl._utils.checks import FloatArray
from fastmnl.io import columns
from fastmnl.models.mixture import compute_utilities
from fastmnl.models.mnl import MNL
from fastmnl.models.nested_logit import Category, NestedLogit, build_nested_logit
from fastmnl.models.prediction import PriceResponse
from fastmnl.models.segment_columns import read_constant_column
lazy from fastmnl.data.catalog import Catalog


def export_nested_columns(
    model: NestedLogit, price_response: PriceResponse | None = None, *, has_scale: bool = True
) -> dict[str, Any]:
    """Return the columns of a `Prediction`, for `model` at the catalog's prices."""
    items = np.arange(model.item_count)
    exported = model.export_columns(items)
    if not has_scale:
        return {"relative_weight": np.exp(model.utilities)} | {
            name: exported[name] for name in ("fitted_nest", "dissimilarity") if name in exported
        }
    if price_response is not None:
        base_model: Any = price_response.base_model
        exported |= {
            "base_utility": base_model.export_utilities(items),
            "log_price_sensitivity" if price_response.is_log_price else "sensitivity": price_response.sensitivities,
            "lowest_logged_price": price_response.price_range[0],
            "highest_logged_price": price_response.price_range[1],
        }
    return exported


def has_nest_columns(catalog: Catalog) -> bool:
    """Return whether the catalog holds a nested logit. A column "nest" alone is an ordinary column."""
    table = catalog.table
    return table.find_column(columns.DISSIMILARITY) is not None and table.find_column(columns.NEST) is not None


def has_category_columns(catalog: Catalog) -> bool:
    category_columns = (columns.CATEGORY_DISSIMILARITY, columns.CATEGORY_SATURATION)
    return any(catalog.table.find_column(column) is not None for column in category_columns)


def parse_nested_logit(catalog: Catalog, model: MNL) -> NestedLogit:
    """Return the nested logit with the utilities and competitors of `model`. Without nest columns, an MNL."""
    table = catalog.table
    names, indices = ["all"], np.zeros(len(catalog), np.int64)
    dissimilarities, outside_utilities = np.ones(1), np.full(1, -np.inf)
    if has_nest_columns(catalog):
        labels = table.read_text(table.require_column(columns.NEST))
        distinct, first_rows, indices = np.unique(labels, return_index=True, return_inverse=True)
        names = distinct.tolist()

        def read_by_nest(column: columns.Column, default: float, minimum: float = -np.inf) -> FloatArray:
            if (index := table.find_column(column)) is None:
                return np.full(len(names), default)
            values = table.read_numbers(index, minimum=minimum)
            table.check_cells(values == values[first_rows][indices], index, "differs from the first row of its nest")
            return values[first_rows]

        table.check_cells(np.array(labels) != "", table.require_column(columns.NEST), "must name a nest")
        dissimilarities = read_by_nest(columns.DISSIMILARITY, 1.0)
        table.check_cells(dissimilarities[indices] > 0, table.require_column(columns.DISSIMILARITY), "must be above 0")
        outside_utilities = read_by_nest(columns.NEST_OUTSIDE_UTILITY, -np.inf)
        if table.find_column(columns.NEST_OUTSIDE_WEIGHT) is not None:
            outside_utilities = compute_utilities(read_by_nest(columns.NEST_OUTSIDE_WEIGHT, 0.0, minimum=0))
    category = Category()
    if (index := table.find_column(columns.CATEGORY_DISSIMILARITY)) is not None:
        category = category._replace(dissimilarity=read_constant_column(table, index))
        table.check_cells(np.array([0 < category.dissimilarity <= 1]), index, "must be above 0 and at most 1")
    if (index := table.find_column(columns.CATEGORY_SATURATION)) is not None:
        category = category._replace(saturation=read_constant_column(table, index))
        table.check_cells(np.array([category.saturation in (0, 1)]), index, "must be 0 or 1")
    if model.competitor_weight:
        # The competitors outside these nests form a nest without items.
        names.append("")
        dissimilarities = np.append(dissimilarities, 1)
        outside_utilities = np.append(outside_utilities, np.log(model.competitor_weight))
    return build_nested_logit(model.utilities, indices, dissimilarities, outside_utilities, category, names)
