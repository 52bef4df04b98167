"""Read a catalog with a row per store and item, and resolve the arguments of `optimize_stores` to its rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InputError, InputTypeError, TableError
from fastmnl._utils.option_names import format_option
from fastmnl.data.catalog import Catalog, as_catalog, attach_frame_index, parse_catalog, read_catalog_table
from fastmnl.data.period_log import has_periods
from fastmnl.data.sales_log import SalesLog
from fastmnl.data.schema import Schema
from fastmnl.io import columns
from fastmnl.io.arrow import from_strings, take_rows
from fastmnl.io.casting import Labels
from fastmnl.io.columns import OptionalColumnName, make_named_column
from fastmnl.io.names import ABSENT, Names, format_label
from fastmnl.io.table import Table, find_codes
from fastmnl.io.table_types import is_table
from fastmnl.optimization.adapter import is_demand, is_period_demand
from fastmnl.optimization.constraints.named import resolve_rule
from fastmnl.optimization.constraints.rules import CheckedRule, as_rule_list, check_rules
from fastmnl.optimization.stability.arguments import Stability
from fastmnl.optimization.stores.result import StorePlan
lazy from fastmnl.data.logs.reader import parse_log

_INCLUDE = columns.Column(("include",))


@dataclass(frozen=True, eq=False)
class StoreCatalog:
    """Arrays have one element per catalog row."""

    catalog: Catalog
    stores: Labels
    items: Labels
    available: BoolArray
    included: BoolArray
    previous: BoolArray | None
    delisted: dict[str, list[str]]
    """The columns store and item of the previous plan's rows that the catalog lacks."""


def read_catalog_or_log(
    source: Any, demand: Any, arguments: list[Any], schema: Schema, store_column: str | None
) -> Catalog:
    """Read a catalog, or derive it from a log, with the columns that `demand` and `arguments`, such as rules, name."""
    if isinstance(source, Catalog):
        return source
    if not isinstance(source, SalesLog):
        table = read_catalog_table(source, schema)
        if not _is_log(table, schema, store_column):
            # Repeated rows are detected later, and faster.
            return attach_frame_index(parse_catalog(table, schema, ladder=True), source)
        keywords: dict[str, Any] = schema.to_dict() | {"kind": "log", "store_column": store_column}
        source = parse_log(table, Schema(**keywords), None)[0]
    if demand is None:
        raise InputError(
            f"{source.source} is a sales log, so it needs the {format_option('demand')} that was fitted to it"
        )
    column_names = list_column_names(demand, getattr(demand, "by", None), *arguments)
    logged_names = source.rows.table.column_names
    names = [name for name in dict.fromkeys(column_names) if make_named_column(name).find_indices(logged_names)]
    catalog = source.catalog([name for name in names if not columns.STORE.matches_name(name)], by_store=True)
    if has_periods(source) and source.counts_no_purchases and not any(map(is_period_demand, _list_demands(demand))):
        # Only the period model knows each store's usual traffic.
        stores, customers = source.stores[source.is_recent], source.customers[source.is_recent]
        means = np.bincount(stores, customers) / np.bincount(stores).clip(1)
        labels = catalog.table.read_labels(0)
        indices = Names(source.store_names or ()).find_indices(labels.get_names())
        catalog = catalog.with_columns({"customers": means[indices[labels.codes]]})
    if store_column is not None:
        catalog = catalog.with_columns({store_column: catalog.table.get_array(0)})
    return replace(catalog, notes=(*source.notes, *catalog.notes), dropped_rows=source.dropped_rows)


def _is_log(table: Table, schema: Schema, store_column: str | None) -> bool:
    """Return whether `table` has dates and quantities, and several rows for some store and item."""
    if not all(column.find_indices(table.column_names) for column in (columns.DATE, columns.CHOSEN)):
        return False
    keys = (columns.STORE.with_name(store_column), columns.ITEM.with_name(schema.item_column))
    stores, items = (table.read_labels(table.require_column(column)) for column in keys)
    return np.unique(_encode_pairs(stores.codes, items.codes, items.count)).size < len(table)


def list_column_names(demand: Any, *arguments: Any) -> list[str]:
    """Return the strings that may name a column: the features of `demand`, `arguments`, and those in rules."""
    names = [name for each in _list_demands(demand) for name in each._feature_columns]
    for argument in arguments:
        names += [argument, *(getattr(argument, key, None) for key in ("amounts", "per", "size"))]
    return [name for name in names if isinstance(name, str)]


def _list_demands(demand: Any) -> list[Any]:
    return list(filter(is_demand, demand.values() if isinstance(demand, Mapping) else [demand]))


def resolve_store_catalog(
    catalog: Catalog, store_column: str | None, include: Any, stability: Stability | None
) -> StoreCatalog:
    catalog = _name_store_column(catalog, store_column)
    table = catalog.table
    stores = table.require_labels(table.require_column(columns.STORE))
    items = table.require_labels(catalog.rows.require_column("item"))
    available, included = catalog.available, _resolve_include(catalog, include)
    if included.any():
        available = available | (included & catalog.relist().available)
        if (is_skipped := included & ~available).any():
            row = is_skipped.argmax()
            store, item = (labels.texts[labels.codes[row]].as_py() for labels in (stores, items))
            note = f"{is_skipped.sum():,} included items, such as {item!r} in store {store!r}, are not available there"
            catalog = catalog.with_notes([note])
    result = StoreCatalog(catalog, stores, items, available, included & available, None, {"store": [], "item": []})
    if stability is not None and stability.previous is not None:
        return _resolve_previous(result, stability.previous, store_column)
    if stability is not None or table.find_column(columns.CURRENT) is not None:
        return replace(result, previous=replace(catalog, excluded=None).find_current_items())
    return result


def _name_store_column(catalog: Catalog, store_column: str | None) -> Catalog:
    """Return the catalog with its stores under a default column name, and one spelling for North and NORTH."""
    position = catalog.table.require_column(columns.STORE.with_name(store_column))
    stores = catalog.read_groups(position)
    if store_column is None and stores.count == catalog.table.read_labels(position).count:
        return catalog
    return catalog.with_columns({"store": take_rows(stores.texts, stores.codes)})


def _resolve_include(catalog: Catalog, include: Any) -> BoolArray:
    table = catalog.table
    position = table.find_column(_INCLUDE)
    included = np.zeros(len(catalog), np.bool_) if position is None else table.read_quantities(position, blank=0) > 0
    if isinstance(include, Mapping):
        store_position, item_position = table.require_column(columns.STORE), catalog.rows.require_column("item")
        stores, items = table.read_labels(store_position), table.read_labels(item_position)
        pairs = [
            store * items.count + table.require_codes(item_position, _as_names(names), "include")
            for store, names in enumerate(expand_by_store(catalog, include, "include"))
            if names is not None
        ]
        return included | np.isin(_encode_pairs(stores.codes, items.codes, items.count), np.concatenate([[], *pairs]))
    return included if include is None else included | (catalog.find_indices_among(_as_names(include), "include") >= 0)


def _as_names(items: Any) -> list[str]:
    return [format_label(item) for item in ([items] if isinstance(items, str) or np.isscalar(items) else items)]


def _encode_pairs(stores: IntArray, items: IntArray, item_count: int) -> IntArray:
    return stores.astype(np.int64) * item_count + items


def expand_by_store(catalog: Catalog, values: Mapping[Any, Any], keyword: str) -> list[Any]:
    """Return the value of each store, from a dict by store name in which the key None sets the default."""
    position, keys = catalog.table.require_column(columns.STORE), [key for key in values if key is not None]
    expanded = [values.get(None)] * catalog.table.read_labels(position).count
    for key, code in zip(keys, catalog.table.require_codes(position, _as_names(keys), keyword), strict=True):
        expanded[code] = values[key]
    return expanded


def _resolve_previous(source: StoreCatalog, previous: Any, store_column: str | None) -> StoreCatalog:
    if isinstance(previous, StorePlan):
        previous = previous._get_columns()
    if not is_table(previous):
        raise InputTypeError("previous must be a StorePlan, or a table with the columns store and item")
    plan = _name_store_column(as_catalog(previous, ladder=True), store_column and OptionalColumnName(store_column))
    rows = np.flatnonzero(plan.find_current_items())
    names = {
        "store": plan.table.read_text(plan.table.require_column(columns.STORE), rows),
        "item": plan.get_names_at(rows),
    }
    stores, items = find_codes(source.stores, names["store"]), find_codes(source.items, names["item"])
    pairs = np.where(items == ABSENT, ABSENT, _encode_pairs(stores, items, source.items.count))
    listed = _encode_pairs(source.stores.codes, source.items.codes, source.items.count)
    is_previous = np.isin(listed, pairs)
    if rows.size and not is_previous.any():
        raise InputError(f"no store and item of {plan.table.source} is in {source.catalog.table.source}")
    missing = np.flatnonzero((stores != ABSENT) & ~np.isin(pairs, listed))
    delisted = {name: [values[index] for index in missing] for name, values in names.items()}
    catalog = source.catalog
    if (is_new := ~np.isin(source.stores.codes, stores)).any():
        is_previous |= is_new & replace(catalog, excluded=None).find_current_items()
        name = source.stores.get_names()[source.stores.codes[is_new.argmax()]]
        catalog = catalog.with_notes(
            [f"stores that the previous plan lacks, such as {name!r}, start from their current items"]
        )
    return replace(source, catalog=catalog, previous=is_previous, delisted=delisted)


class StoreRules:
    """The linear rules of each store, from a list for all stores or a dict of lists by store."""

    def __init__(self, source: StoreCatalog, shared: list[Any], by_store: Mapping[Any, Any] | None) -> None:
        catalog = source.catalog
        self._shared = _check_named_rules(catalog, shared)
        self._catalog, self._rules_by_store = catalog, dict[str, Any]()
        if by_store is not None:
            self._rules_by_store = dict(
                zip(source.stores.get_names(), expand_by_store(catalog, by_store, "rules"), strict=True)
            )

    def __call__(self, name: str, rows: IntArray) -> list[CheckedRule]:
        rules = [_select_rule_rows(rule, rows) for rule in self._shared]
        if store_rules := as_rule_list(self._rules_by_store.get(name)):
            rules += _check_named_rules(self._catalog.select_rows(rows), store_rules)
        return rules


def _check_named_rules(catalog: Catalog, rules: list[Any]) -> list[CheckedRule]:
    return check_rules([resolve_rule(catalog, rule) for rule in rules], range(len(catalog)))


def _select_rule_rows(rule: CheckedRule, rows: IntArray) -> CheckedRule:
    """Return the rule for one store. It has only the store's groups, so `per="store"` gives each store its limits."""
    if rule.groups is None:
        return rule._replace(amounts=rule.amounts[rows])
    kept, groups = np.unique(rule.groups[rows], return_inverse=True)
    labels = [rule.labels[group] for group in kept]
    return CheckedRule(rule.name, rule.amounts[rows], groups, labels, rule.at_least[kept], rule.at_most[kept])


class Layout:
    """Arrange the rows of a catalog in a matrix with a row per store, and a column per item if `is_aligned`."""

    def __init__(self, catalog: Catalog, is_aligned: bool) -> None:
        table, item_position = catalog.table, catalog.rows.require_column("item")
        stores, items = table.read_labels(table.require_column(columns.STORE)), table.read_labels(item_position)
        self.store_names, self._catalog = stores.get_names(), catalog
        shape, row_count = (stores.count, items.count), len(catalog)
        self.is_complete = shape[0] * shape[1] == row_count
        self._is_ordered = (
            self.is_complete
            and (stores.codes.reshape(shape) == np.arange(shape[0], dtype=np.int32)[:, None]).all()
            and (items.codes.reshape(shape) == np.arange(shape[1], dtype=np.int32)).all()
        )
        if self._is_ordered:
            self.rows = np.arange(row_count).reshape(shape)
            return
        cells = _encode_pairs(stores.codes, items.codes, items.count)
        if not is_aligned and shape[0] * shape[1] > 4 * row_count:
            # The stores share few items, so each store's items are packed into the first columns.
            distinct, ranks = np.unique(cells, return_inverse=True)
            positions = ranks - distinct.searchsorted(np.arange(shape[0]) * shape[1])[stores.codes]
            shape = (shape[0], int(positions.max()) + 1)
            cells = _encode_pairs(stores.codes, positions, shape[1])
        self.rows = np.full(shape, ABSENT)
        self.rows.ravel()[cells] = np.arange(row_count)
        if np.count_nonzero(self.rows != ABSENT) < row_count:
            is_first = np.isin(np.arange(row_count), np.unique(cells, return_index=True)[1])
            table.check_cells(is_first, item_position, "is listed twice for its store")

    def gather(self, values: np.ndarray, fill: Any = 0) -> np.ndarray:
        """Return the matrix of `values`, which has one element per row, with `fill` in the cells without a row."""
        if self._is_ordered:
            return values.reshape(self.rows.shape)
        return np.append(values, np.array(fill, values.dtype))[self.rows]

    def read_store_values(self, column: columns.Column) -> FloatArray | None:
        """Return a column that has one nonnegative number per store, or NaN if all the store's cells are blank."""
        table = self._catalog.table
        if (position := table.find_column(column)) is None:
            return None
        values = self.gather(table.read_quantities(position, blank=np.nan), np.nan)
        maxima = np.fmax.reduce(values, axis=1)
        if (is_lower := values < maxima[:, None]).any():
            problem = f"differs from another row of its store; for categories, use {format_option('by')}"
            table.raise_cell_error(self.rows[is_lower][0], position, problem)
        return maxima

    def raise_store_error(self, store: int, problem: str) -> NoReturn:
        raise TableError(f"{self._catalog.table.source}: store {self.store_names[store]!r} {problem}")

    def list_store_rows(self) -> list[IntArray]:
        return [rows[rows != ABSENT] for rows in self.rows]


def read_zones(source: StoreCatalog, price_zones: str | None) -> Labels | None:
    """Return the price zone of each row."""
    if price_zones == "chain":
        return Labels(np.zeros(len(source.catalog), np.int64), from_strings(["chain"]))
    if price_zones is None or price_zones == "store":
        return None if price_zones is None else source.stores
    return source.catalog.read_groups(source.catalog.rows.require_column(price_zones))
