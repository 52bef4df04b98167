"""Parse a choice model and its price response from the columns of a catalog, which are an export format."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray
from fastmnl._utils.errors import TableError
from fastmnl._utils.option_names import format_option, has_cli_option_names
from fastmnl.data.catalog import Catalog, as_catalog
from fastmnl.io import columns
from fastmnl.io.names import ABSENT
from fastmnl.io.table import Table
from fastmnl.io.table_types import is_table
from fastmnl.models.base import ChoiceModel
from fastmnl.models.demand import Demand
from fastmnl.models.demand_base import build_unscaled_error
from fastmnl.models.mnl import MNL
from fastmnl.models.nest_columns import has_category_columns, has_nest_columns, parse_nested_logit
from fastmnl.models.prediction import PriceResponse, get_fitted_column_names
from fastmnl.models.scale import reject_unscaled
from fastmnl.models.segment_columns import SegmentColumns, read_constant_column


class CatalogModel(NamedTuple):
    """A catalog with a model of its rows. Without a fitted `demand`, the price response is in the catalog's columns."""

    catalog: Catalog
    model: ChoiceModel
    demand: Demand | None = None
    price_response: PriceResponse | None = None

    def get_sensitivities(self, *, required: bool = False) -> FloatArray | None:
        if self.demand is None:
            return parse_sensitivities(self.catalog, required=required)
        return None if self.price_response is None else self.price_response.sensitivities

    @property
    def is_log_price(self) -> bool:
        """Whether the sensitivities apply to the logarithm of the price."""
        if self.demand is None:
            return _has_log_price(self.catalog)
        return self.price_response is not None and self.price_response.is_log_price

    def get_price_range(self) -> FloatArray | None:
        """Return the minimum and maximum logged prices, shape (2, item_count), if they are known."""
        if self.demand is None:
            return parse_price_range(self.catalog)
        return None if self.price_response is None else self.price_response.price_range


def parse_model(catalog: Catalog, *, at_zero_price: bool = False) -> ChoiceModel:
    """Return the model in the catalog's columns: a `Mixture` by segment, a `NestedLogit` by nest, or else an MNL."""
    kinds = ("base_utility",) if at_zero_price else ("weight", "utility")
    if (segments := _find_segments(catalog)) is None:
        preferences = (_parse_base_utilities(catalog), True) if at_zero_price else _parse_preferences(catalog)
        model = MNL(*preferences, competitor_weight=parse_competitor_weight(catalog))
        is_nested = (
            has_nest_columns(catalog) or has_category_columns(catalog) or (at_zero_price and _has_log_price(catalog))
        )
        return parse_nested_logit(catalog, model) if is_nested else model
    _reject_relative_weights(catalog)
    if any(catalog.rows.find_column(role) is not None for role in kinds):
        raise TableError(f"{catalog.table.source} has columns for segments and for all customers; delete one kind")
    return segments.parse_mixture(next(filter(segments.has_kind, kinds), kinds[0]))


def parse_sensitivities(catalog: Catalog, *, required: bool) -> FloatArray | None:
    """Return the sensitivities, or None. If `required`, they must exist, and those of an MNL must be positive."""
    if (segments := _find_segments(catalog)) is not None:
        return segments.read_values("sensitivity") if required or segments.has_kind("sensitivity") else None
    if _has_log_price(catalog):
        if catalog.rows.find_column("sensitivity") is not None:
            raise TableError(
                f"{catalog.table.source} has the columns sensitivity and log_price_sensitivity; delete one"
            )
        return catalog.table.read_numbers(catalog.table.require_column(columns.LOG_PRICE_SENSITIVITY), minimum=0)
    if not required and catalog.rows.find_column("sensitivity") is None:
        return None
    column_index = catalog.table.require_column(catalog.rows.roles["sensitivity"])
    sensitivities = catalog.table.read_numbers(column_index)
    catalog.table.check_cells((sensitivities > 0) | (not required), column_index, "must be above 0")
    return sensitivities


def _has_log_price(catalog: Catalog) -> bool:
    return catalog.table.find_column(columns.LOG_PRICE_SENSITIVITY) is not None


def parse_price_range(catalog: Catalog) -> FloatArray | None:
    if catalog.table.find_column(columns.LOWEST_LOGGED_PRICE) is None:
        return None
    lower = parse_price_bounds(catalog, columns.LOWEST_LOGGED_PRICE, -np.inf)
    return np.array([lower, parse_price_bounds(catalog, columns.HIGHEST_LOGGED_PRICE, np.inf)])


def parse_price_bounds(catalog: Catalog, column: columns.Column, default: float) -> FloatArray:
    """Return the numbers in `column`, with `default` for a blank cell or a missing column."""
    index = catalog.table.find_column(column)
    return np.full(len(catalog), default) if index is None else catalog.table.read_numbers(index, blank=default)


def _find_segments(catalog: Catalog) -> SegmentColumns | None:
    """Return the segment columns, or None. An explicitly named weight or utility column takes precedence."""
    segments = SegmentColumns(catalog)
    return (
        segments
        if segments and not any(catalog.rows.roles[role].is_explicit for role in ("weight", "utility"))
        else None
    )


def parse_competitor_weight(catalog: Catalog) -> float:
    """Return the total competitor weight, which `Demand.apply` repeats on every row."""
    column_index = catalog.table.find_column(columns.OUTSIDE_WEIGHT)
    return 0.0 if column_index is None else read_constant_column(catalog.table, column_index)


def join_columns(catalog: Catalog, demand: Any, column_name: str) -> Catalog:
    """Add `demand` to the catalog: a table of fitted columns, or values for `column_name` by name or by index."""
    # Plain weights carry no competitor weight, so the catalog's outside_weight still applies.
    replaced = [name for name in get_fitted_column_names(catalog) if not columns.OUTSIDE_WEIGHT.find_indices([name])]
    if isinstance(demand, Mapping) and all(np.ndim(value) == 0 for value in demand.values()):
        by_name = as_catalog({"item": [str(name) for name in demand], column_name: list(demand.values())})
        return catalog.with_columns(_align_fitted_columns(by_name, catalog), replaced=replaced)
    if is_table(demand):
        fitted_columns = _align_fitted_columns(as_catalog(demand), catalog)
        return catalog.with_columns(fitted_columns, replaced=get_fitted_column_names(catalog))
    values = checks.check_finite(column_name, catalog.align_values(reject_unscaled("weights", demand), column_name))
    checks.check_same_length(column_name, values.size, catalog.table.source, len(catalog))
    return catalog.with_columns({column_name: values}, replaced=replaced)


def _parse_base_utilities(catalog: Catalog) -> FloatArray:
    """Return each item's utility at a price of 0."""
    column_index = catalog.rows.find_column("base_utility")
    if column_index is None:
        column_index = catalog.rows.find_column("utility")
        has_price = catalog.rows.find_column("price") is not None
        if column_index is not None and has_price and catalog.table.find_column(columns.PROBABILITY) is not None:
            raise TableError(
                f"{catalog.table.source} is a result, whose utility is at its own price and not at 0; "
                "price the table that has the column base_utility"
            )
    if column_index is None:
        _reject_relative_weights(catalog)
        raise _build_missing_model_error(catalog.table, "'base_utility'", format_option("utility_column"))
    return catalog.table.read_numbers(column_index)


def _parse_preferences(catalog: Catalog) -> tuple[FloatArray, bool]:
    """Return the catalog's weights or utilities, and whether they are utilities."""
    table = catalog.table
    roles = catalog.rows.roles
    explicit_roles = [role for role in ("weight", "utility") if roles[role].is_explicit]
    indices = {role: catalog.rows.find_column(role) for role in explicit_roles or ("weight", "utility")}
    weight_index, utility_index = indices.get("weight"), indices.get("utility")
    options = f"{format_option('weight_column')} or {format_option('utility_column')}"
    if utility_index is not None:
        if weight_index is not None:
            raise TableError(f"{table.source} has weights and utilities; choose with {options}")
        return table.read_numbers(utility_index), True
    if weight_index is not None:
        if not explicit_roles:
            _reject_shipping_weight(table, weight_index)
        return table.read_numbers(weight_index, minimum=0), False
    _reject_relative_weights(catalog)
    if unit_columns := columns.make_named_column("weight").find_indices(table.column_names):
        raise _build_shipping_weight_error(table, unit_columns[0], "a preference weight has no unit, so")
    raise _build_missing_model_error(table, "'weight' or 'utility'", options)


def _build_missing_model_error(table: Table, expected_names: str, options: str) -> TableError:
    argument = "--demand" if has_cli_option_names() else "the second argument"
    return TableError(
        f"{table.source} has no column {expected_names} (it has: {', '.join(table.column_names)[:300]}); "
        f"name it with {options}, or pass a fitted demand as {argument}"
    )


def _reject_shipping_weight(table: Table, column_index: int) -> None:
    """Reject a weight column that accompanies a unit or parcel dimensions: it is a shipping weight."""
    column_names = {columns.normalize_column_name(column_name) for column_name in table.column_names}
    shipping_columns = sorted(column_names & {"weight_unit", "weight_uom"})
    if {"height", "width"} <= column_names and column_names & {"length", "depth"}:
        shipping_columns += ["height", "width"]
    if shipping_columns and "standard_error" not in column_names:
        raise _build_shipping_weight_error(table, column_index, f"beside {' and '.join(shipping_columns)},")


def _build_shipping_weight_error(table: Table, column_index: int, reason: str) -> TableError:
    return TableError(
        f"{table.source}, column {table.column_names[column_index]!r}: {reason} this looks like what the items weigh; "
        f"fit the weights to a log, or name this column with {format_option('weight_column')}"
    )


def _reject_relative_weights(catalog: Catalog) -> None:
    has_column = catalog.table.find_column(columns.RELATIVE_WEIGHT) is not None
    if has_column or SegmentColumns(catalog).has_kind("relative_weight"):
        raise build_unscaled_error(catalog)


def _align_fitted_columns(fitted: Catalog, catalog: Catalog) -> dict[str, Any]:
    """Return the fitted columns of the table `fitted`, in the row order of `catalog`."""
    rows = catalog.find_indices(fitted.names)
    catalog.rows.check_cells(
        rows != ABSENT, catalog.rows.require_column("item"), f"is not in the demand, {fitted.table.source}"
    )
    column_indices = {
        column_name: fitted.table.find_column(columns.make_fitted_column(column_name))
        for column_name in get_fitted_column_names(fitted)
    }
    if all(column_index is None for column_index in column_indices.values()):
        raise TableError(f"{fitted.table.source} holds no demand: it has no column 'weight' or 'utility'")
    aligned: dict[str, Any] = {
        column_name: fitted.table.read_numbers(index)[rows]
        for column_name, index in column_indices.items()
        if index is not None and column_name != "fitted_nest"
    }
    if has_nest_columns(fitted):
        aligned["fitted_nest"] = fitted.table.read_text(fitted.table.require_column(columns.NEST), rows)
    return aligned
