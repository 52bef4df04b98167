"""Distinguish unit prices from line totals. Point-of-sale systems export either under the same column names."""

import re

import numpy as np

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.errors import TableError
from fastmnl._utils.option_names import format_option
from fastmnl.data.options import LINE_TOTALS
from fastmnl.io.raw_table import check_option
from fastmnl.io.table import Table

type AmountBasis = str
"""Either "unit" or "total" for all monetary columns, or one per role, as in "price=unit,cost=total"."""

MONETARY_ROLES = ("price", "cost", "revenue")

_SAMPLE_ROW_COUNT = 50_000
_VARIANCE_TOLERANCE = 1e-12
_UNIT_AMOUNT_NAME = re.compile(
    r"(?i)unit[\W_]?(?:price|cost)|unitai?r|(?:per|/)[\W_]?unit|each\b|(?:einzel|stück)preis"
)
_LINE_TOTAL_NAME = re.compile(r"(?i)total|extended|gesamt")


def parse_amount_bases(amounts: AmountBasis | None) -> dict[str, str]:
    """Return the basis, "unit" or "total", of each monetary role that `amounts` specifies."""
    bases: dict[str, str] = {}
    for entry in [] if amounts is None else str(amounts).split(","):
        role, _, basis = (part.strip() for part in entry.rpartition("="))
        check_option("amounts", role or None, MONETARY_ROLES)
        check_option("amounts", basis, ("unit", "total"))
        bases |= dict.fromkeys([role] if role else MONETARY_ROLES, basis)
    return bases


def contains_line_totals(table: Table, position: int, items: IntArray, units: FloatArray) -> bool:
    """Return whether a monetary column contains line totals (unit amount times quantity).

    `items` and `units` have shape (row_count,).
    """
    if _UNIT_AMOUNT_NAME.search(table.column_names[position]):
        return False
    step = max(1, len(table) // _SAMPLE_ROW_COUNT)
    values = np.abs(table.read_numbers(position, blank=np.nan)[::step])
    units = np.abs(units[::step])
    items = items[::step]
    unsold_values = values[units == 0]
    if (unsold_values > 0).any():
        return False
    is_sold = (units > 0) & (values > 0)
    values = values[is_sold]
    units = units[is_sold]
    if (units == 1).all():
        return False

    raw_variance = _compute_within_item_variance(np.log(values), items[is_sold])
    per_unit_variance = _compute_within_item_variance(np.log(values / units), items[is_sold])
    if per_unit_variance < raw_variance - _VARIANCE_TOLERANCE:
        return True
    if per_unit_variance > raw_variance + _VARIANCE_TOLERANCE:
        # A total also varies less than its unit price if demand falls as the price rises.
        return raw_variance > _VARIANCE_TOLERANCE and _are_divisible_by_units(values, units, discounts_rounding=True)
    # Each item has one quantity, so the variances are no evidence.
    if _LINE_TOTAL_NAME.search(table.column_names[position]):
        return True
    if (unsold_values == 0).any() and np.unique(items).size == items.size:
        return True
    if not _are_divisible_by_units(values, units, discounts_rounding=False):
        return False
    raise TableError(
        f"{table.describe_column(position)}: the values may be unit amounts or line totals; "
        f"set {format_option('amounts')} to unit or total"
    )


def _compute_within_item_variance(values: FloatArray, items: IntArray) -> float:
    """Compute the pooled within-item variance of `values`."""
    means = np.bincount(items, values) / np.bincount(items).clip(1)
    return float(np.mean((values - means[items]) ** 2))


def _are_divisible_by_units(values: FloatArray, units: FloatArray, *, discounts_rounding: bool) -> bool:
    """Return whether every value is a plausible price times its units, beyond what coincidence explains.

    With `discounts_rounding`, repeated rows are no evidence, and neither are the factors that all values share.
    """
    cents = 100 * values / units
    if not ((np.abs(cents - cents.round()) < 1e-6) & (cents >= 100 * LINE_TOTALS.min_unit_price)).all():
        return False
    if discounts_rounding:
        values, units = np.unique([values, units], axis=1)
        resolution = np.gcd.reduce(np.rint(100 * values).astype(np.int64))
        units = units / np.gcd(np.ceil(units).astype(np.int64), resolution)
    inverse_probabilities = np.where(units % 10 == 0, np.sqrt(units), units)
    return bool(np.log(inverse_probabilities).sum() >= np.log(LINE_TOTALS.min_inverse_p_value))
