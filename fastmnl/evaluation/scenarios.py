"""A scenario: an assortment with its prices, costs and features, parsed from any form that `evaluate` accepts."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InputError, TableError
from fastmnl._utils.option_names import format_option
from fastmnl._utils.typing import ByName, Items, TableSource
from fastmnl.data.catalog import DISCONTINUED, Catalog, as_catalog, read_catalog
from fastmnl.data.logs.promotions import is_promotion_name
from fastmnl.io import columns
from fastmnl.io.names import ABSENT
from fastmnl.io.table import Table
from fastmnl.io.table_types import is_table
from fastmnl.models.prediction import get_fitted_column_names
from fastmnl.optimization.constraints.named import resolve_rows
from fastmnl.optimization.result import Assortment, PricedAssortment
from fastmnl.optimization.stores.result import StorePlan

type ScenarioSource = Assortment | PricedAssortment | StorePlan | Items | TableSource

AMOUNT_TOLERANCE = 1e-9
_AMOUNT_ROLES = ("price", "cost", "revenue")
_RESULT_COLUMN_NAMES = (
    *("standard_error", "low", "high", "unidentified", "probability", "change", "current_price", "price_change"),
    *("unit_profit", "customers", "expected_units", "core", "cluster", "zone"),
)


class Scenario(NamedTuple):
    """An assortment, and how it differs from the catalog. Arrays have one element per catalog row."""

    offered: BoolArray
    amounts: Mapping[str, FloatArray] = {}
    """The new values of each of price, cost and revenue that changes, with NaN where the catalog's value applies."""
    features: Mapping[str, Any] = {}
    """The other columns that change, in full. None stands for a column that the catalog lacks."""
    table: Catalog | None = None
    """The source, if it was a table."""
    notes: tuple[str, ...] = ()
    listed_rows: IntArray | None = None
    """The catalog row of each row of `table`."""

    def keep_items(self, current: Scenario, is_kept: BoolArray) -> Scenario:
        """Return this scenario with the rows `is_kept` offered, at the amounts of `current`."""
        amounts = {
            role: np.where(is_kept, current.amounts.get(role, np.nan), self.amounts.get(role, np.nan))
            for role in {*self.amounts, *current.amounts}
        }
        return self._replace(offered=self.offered | is_kept, amounts=amounts) if is_kept.any() else self

    def select_rows(self, rows: IntArray) -> Scenario:
        """Return the scenario of one store's catalog `rows`."""
        amounts = {role: values[rows] for role, values in self.amounts.items()}
        features = {
            name: [values[row] for row in rows]
            if isinstance(values, list)
            else None
            if values is None
            else values[rows]
            for name, values in self.features.items()
        }
        return Scenario(self.offered[rows], amounts, features)


def read_scenario_table(source: Any) -> Any:
    """Read a table, a dict of prices or a `StorePlan` as a `Catalog`, which may have stores. Others pass through."""
    if isinstance(source, StorePlan):
        source = source.to_dict()
    if hasattr(source, "iloc") and source.ndim == 1 and source.dtype.kind == "f":
        source = source.to_dict()
    if isinstance(source, dict) and all(np.ndim(price) == 0 for price in source.values()):
        source = {"item": list(source), "price": list(source.values())}
    return read_catalog(source) if is_table(source) and not isinstance(source, ByName) else source


def parse_scenario(catalog: Catalog, source: Any, parameter_name: str) -> Scenario:
    """Parse what `read_scenario_table` returns: a table, a result of `optimize` or `optimize_prices`, or names."""
    if is_table(source):
        plan = as_catalog(source)
        return parse_table(catalog, plan, plan.find_indices(catalog.names))
    is_result = isinstance(getattr(source, "items", None), np.ndarray)
    rows = resolve_rows(catalog, (source.names or source.items) if is_result else source, parameter_name)
    prices = getattr(source, "prices", None) if is_result else None
    amounts = {} if prices is None else _find_changed_amounts(catalog, rows, {"price": prices})
    return Scenario(_build_mask(catalog, rows), amounts)


def resolve_unlisted_items(catalog: Catalog, proposed: Scenario, current: Scenario, unlisted: str | None) -> Scenario:
    """Return `proposed` with the current items that it does not list, if they are to be kept."""
    if unlisted not in (None, "keep", "delist"):
        raise InputError(f"{format_option('unlisted')} is {unlisted!r}, but must be 'keep' or 'delist'")
    table = proposed.table
    is_listed = proposed.offered if proposed.listed_rows is None else _build_mask(catalog, proposed.listed_rows)
    is_omitted = current.offered & ~is_listed
    if unlisted == "delist" or not is_omitted.any():
        return proposed
    if unlisted is None:
        if table is None or _is_result_table(table):
            return proposed
        omitted = (
            f"{is_omitted.sum():,} current items, such as {catalog.get_names_at(np.flatnonzero(is_omitted)[:1])[0]!r}"
        )
        if proposed.amounts.keys() - {"price"} or any(values is not None for values in proposed.features.values()):
            note = f"{table.table.source} changes costs or features, so the {omitted}, that it does not list are kept"
            proposed = proposed._replace(notes=(*proposed.notes, f"{note}; see {format_option('unlisted')}"))
        elif proposed.amounts or not table.available.all():
            raise InputError(
                f"the proposal changes prices or availability, but does not list {omitted}; set "
                f"{format_option('unlisted')} to keep if it lists only changes, or to delist if it lists the assortment"
            )
        else:
            return proposed
    return proposed.keep_items(current, is_omitted)


def parse_table(catalog: Catalog, plan: Catalog, rows: IntArray) -> Scenario:
    """Parse `plan`, whose rows are the catalog's `rows`."""
    table = plan.table
    plan.rows.check_cells(rows != ABSENT, plan.rows.require_column("item"), f"is not in {catalog.table.source}")
    offered_table, offered_rows = table.filter_rows(plan.available), rows[plan.available]
    positions = {role: plan.rows.find_column(role) for role in ("item", "available", *_AMOUNT_ROLES)}
    stated = {
        role: offered_table.read_numbers(position, blank=np.nan)
        for role in _AMOUNT_ROLES
        if (position := positions[role]) is not None
    }
    features: dict[str, Any] = {}
    if "cost" in stated and catalog.rows.find_column("cost") is None:
        features["cost"] = None
        del stated["cost"]

    # A result repeats the model's columns at its own prices.
    output_names = (*get_fitted_column_names(plan), *_RESULT_COLUMN_NAMES) if _is_result_table(plan) else ()
    skipped = {"", *columns.CURRENT.column_names, *DISCONTINUED.column_names, *output_names}
    for position, name in enumerate(table.column_names):
        if position in positions.values() or name in table.ignored_names:
            continue
        if columns.normalize_column_name(name) not in skipped:
            features |= _find_changed_feature(catalog, offered_rows, offered_table, position)
    amounts = _find_changed_amounts(catalog, offered_rows, stated)
    return Scenario(_build_mask(catalog, offered_rows), amounts, features, plan, listed_rows=rows)


def _is_result_table(table: Catalog) -> bool:
    return table.table.find_column(columns.PROBABILITY) is not None


def _build_mask(catalog: Catalog, rows: IntArray) -> BoolArray:
    mask = np.zeros(len(catalog), np.bool_)
    mask[rows] = True
    return mask


def _differ(first: Any, second: Any) -> BoolArray:
    """Compare amounts up to rounding. NaN differs from nothing."""
    return np.abs(first - second) > AMOUNT_TOLERANCE * np.maximum(np.abs(second), 1)


def _find_changed_amounts(catalog: Catalog, rows: IntArray, stated: dict[str, FloatArray]) -> dict[str, FloatArray]:
    """Return `Scenario.amounts`. A revenue that follows from the price and the cost is no change of its own."""
    changed = {}
    resulting = {}
    for role in filter(stated.__contains__, _AMOUNT_ROLES):
        current = getattr(catalog, f"{role}s")[rows]
        is_changed = _differ(stated[role], current)
        resulting[role] = np.where(is_changed, stated[role], current)
        if role == "revenue" and "price" in resulting:
            is_changed &= _differ(stated[role], current + resulting["price"] - catalog.prices[rows])
        if role == "revenue" and None not in map(catalog.rows.find_column, ("price", "cost")):
            profits = resulting.get("price", catalog.prices[rows]) - resulting.get("cost", catalog.costs[rows])
            is_changed &= _differ(stated[role], profits)
        if is_changed.any():
            changed[role] = np.full(len(catalog), np.nan)
            changed[role][rows[is_changed]] = stated[role][is_changed]
    return changed


def _find_changed_feature(catalog: Catalog, rows: IntArray, plan: Table, position: int) -> dict[str, Any]:
    """Return the entry of `Scenario.features` for a column of the plan, unless it changes nothing."""
    name, is_stated = plan.column_names[position], ~plan.find_blanks(position)
    rows, plan = rows[is_stated], plan.filter_rows(is_stated)
    if not rows.size:
        return {}
    index = catalog.table.find_column(columns.make_named_column(name)._replace(is_explicit=False))
    if index is None and not is_promotion_name(name):
        return {name: None}
    if index is None or catalog.table.is_numeric(index):
        try:
            values = np.zeros(len(catalog)) if index is None else _read_numbers(catalog.table, index).copy()
            stated = _read_numbers(plan, position)
        except TableError:
            pass  # Codes such as 2 and 2b are compared as text.
        else:
            is_changed = _differ(stated, values[rows]) | np.isnan(values[rows])
            values[rows] = stated
            return {name: values} if is_changed.any() else {}
    texts = np.array([""] * len(catalog) if index is None else catalog.table.read_text(index), object)
    is_changed = texts[rows] != np.array(plan.read_text(position), object)
    texts[rows] = plan.read_text(position)
    return {name: texts.tolist()} if is_changed.any() else {}


def _read_numbers(table: Table, position: int) -> FloatArray:
    """Read numbers, or yes and no as 1 and 0."""
    return (table.read_numbers if table.is_numeric(position) else table.read_quantities)(position, blank=np.nan)
