"""The price bounds of a catalog: from arguments, from catalog columns, and from the logged price range."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InfeasibleError, InputError
from fastmnl._utils.option_names import format_option
from fastmnl.data.catalog import Catalog
from fastmnl.data.series import may_be_row_numbers
from fastmnl.io import columns
from fastmnl.models.matching import parse_price_bounds
from fastmnl.optimization.pricing.bounds import PriceArguments, PriceLimits, check_bounds, check_price_limits


def resolve_price_limits(
    catalog: Catalog, arguments: PriceArguments, available: BoolArray, price_range: FloatArray | None
) -> PriceLimits | None:
    """Return the feasible prices of each row, or None if unconstrained. Each available item must have one.

    `price_range`, shape (2, item_count), holds the minimum and maximum prices that the demand was fitted on.
    """
    _, _, current_prices, max_change, *_, extrapolate = arguments
    lower, upper = stated_bounds = resolve_stated_bounds(catalog, arguments)
    if extrapolate and price_range is None:
        raise InputError(
            f"{format_option('extrapolate')} requires a logged price range, but {catalog.table.source} has none"
        )
    if price_range is not None and not extrapolate:
        lower = np.maximum(lower, price_range[0])
        upper = np.minimum(upper, price_range[1])

    current_prices = catalog.align_values(current_prices, "current_prices")
    if current_prices is None and max_change is not None:
        current_prices = catalog.prices
    bounds = (lower, upper) if np.isfinite(lower).any() or np.isfinite(upper).any() else (None, None)
    arguments = arguments._replace(min_prices=bounds[0], max_prices=bounds[1], current_prices=current_prices)
    limits = check_price_limits(len(catalog), arguments)
    if limits is None or limits.is_feasible[available].all():
        return limits
    limits = limits.keep_current_prices(read_current_prices(catalog, current_prices), *stated_bounds)
    if (rows := np.flatnonzero(available & ~limits.is_feasible)).size:
        raise InfeasibleError(_format_infeasibility(catalog, rows, None if extrapolate else price_range))
    return limits


def resolve_stated_bounds(catalog: Catalog, arguments: PriceArguments) -> tuple[FloatArray, FloatArray]:
    """Return the bounds that the user set, which also apply to a current price."""
    lower = _resolve_bounds(catalog, "min_prices", arguments.min_prices, -math.inf)
    upper = _resolve_bounds(catalog, "max_prices", arguments.max_prices, math.inf)
    if catalog.table.find_column(columns.MIN_PRICE) is not None:
        lower = np.maximum(lower, parse_price_bounds(catalog, columns.MIN_PRICE, -math.inf))
    if catalog.table.find_column(columns.MAX_PRICE) is not None:
        upper = np.minimum(upper, parse_price_bounds(catalog, columns.MAX_PRICE, math.inf))
    return lower, upper


def read_current_prices(catalog: Catalog, current_prices: Any) -> FloatArray:
    """Return `current_prices`, or else the catalog's prices, with NaN for a missing one."""
    if current_prices is None:
        return parse_price_bounds(catalog, catalog.rows.roles["price"], math.nan)
    aligned = catalog.align_values(current_prices, "current_prices")
    prices = checks.check_numeric("current_prices", aligned).astype(np.float64)
    checks.check_elements("current_prices", prices, ~(prices < 0) & (prices != math.inf), "finite and at least 0")
    checks.check_same_length("current_prices", prices.size, "costs", len(catalog))
    return prices


def format_price_range_notes(
    price_range: FloatArray | None, items: IntArray, prices: FloatArray, gradient: FloatArray
) -> list[str]:
    """Report prices outside `price_range`, or at a binding end of it. `gradient` is d(profit) / d(price)."""
    if price_range is None:
        return []
    lower, upper = price_range[:, items]
    if count := np.count_nonzero((prices < lower) | (prices > upper)):
        return [f"{count:,} of {items.size:,} prices are outside the logged price range, so the profit is extrapolated"]
    is_at_bound = ((gradient > 0) & (prices == upper)) | ((gradient < 0) & (prices == lower))
    # A range of one price has its own note.
    if count := np.count_nonzero(is_at_bound & (lower < upper)):
        return [f"{count:,} of {items.size:,} prices are at a bound of the logged price range; test prices beyond it"]
    return []


def _resolve_bounds(catalog: Catalog, parameter_name: str, values: Any, default: float) -> FloatArray:
    """Return a bound per row, from a column name, a mapping by item name, a scalar or an array."""
    if isinstance(values, str):
        return parse_price_bounds(catalog, columns.make_named_column(values), default)
    is_by_name = isinstance(values, Mapping) or (
        hasattr(values, "iloc")
        and not may_be_row_numbers(values.index)
        and not values.index.equals(catalog.frame_index)
    )
    if not is_by_name:
        return check_bounds(parameter_name, catalog.align_values(values, parameter_name), len(catalog), default)
    by_name = dict(values.items())
    bounds = np.append(checks.check_finite(parameter_name, list(by_name.values())), default)
    return bounds[catalog.find_indices_among([str(name) for name in by_name], parameter_name)]


def _format_infeasibility(catalog: Catalog, rows: IntArray, price_range: FloatArray | None) -> str:
    others = f" and {rows.size - 1:,} more items" if rows.size > 1 else ""
    message = f"no price satisfies all price limits for {catalog.get_names_at(rows[:1])[0]!r}{others}"
    if price_range is None:
        return message
    logged = f"{price_range[0][rows[0]]:g} to {price_range[1][rows[0]]:g}"
    return f"{message}; its logged prices range from {logged}, and {format_option('extrapolate')} allows others"
