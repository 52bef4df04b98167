"""The product catalog: a table with one row per item, or per store and item."""

from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, overload

import numpy as np
from numpy.typing import NDArray

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InputError, TableError
from fastmnl._utils.option_names import format_argument, format_option
from fastmnl._utils.results import Columns, Tabular
from fastmnl._utils.typing import ByName, TableSource
from fastmnl.data.currencies import check_single_currency
from fastmnl.data.row_view import RowView
from fastmnl.data.schema import Schema, SchemaSource, get_read_options, mark_ignored_columns, merge_schema
from fastmnl.data.series import Series, align_to_names, get_labels
from fastmnl.data.summary_rows import drop_summary_rows
from fastmnl.io import columns
from fastmnl.io.casting import Labels, merge_case_variants
from fastmnl.io.columns import as_column_names, normalize_column_name
from fastmnl.io.filters import RowFilter, filter_table
from fastmnl.io.names import ABSENT, Names, mark_indices
from fastmnl.io.passthrough import export_column
from fastmnl.io.table import Table, find_codes, read_table

DEFAULT_ROLES = {
    "item": columns.ITEM,
    "revenue": columns.REVENUE,
    "price": columns.PRICE,
    "cost": columns.COST,
    "available": columns.AVAILABLE,
    "weight": columns.WEIGHT,
    "utility": columns.UTILITY,
    "base_utility": columns.BASE_UTILITY,
    "sensitivity": columns.SENSITIVITY,
}
NON_NUMERIC_ROLES = ("item", "available")
DISCONTINUED = columns.Column(("discontinued_in_log",))
"""The column that marks, in a catalog derived from a log, the items that were no longer offered at its end."""
_DEMAND_ROLES = ("weight", "utility", "base_utility", "sensitivity")


def read_catalog(
    source: TableSource,
    *,
    schema: SchemaSource = None,
    item_column: str | None = None,
    revenue_column: str | None = None,
    price_column: str | None = None,
    cost_column: str | None = None,
    available_column: str | None = None,
    weight_column: str | None = None,
    utility_column: str | None = None,
    sensitivity_column: str | None = None,
    where: RowFilter = None,
    ignore_columns: str | Sequence[str] | None = None,
    ladder: bool = False,
    decimal: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    summary_rows: str | None = None,
) -> Catalog:
    """Read a table with one row per item. Only the column `item` is required; the others are parsed on first use.

    With a column store, it may have one row per store and item, for `optimize_stores`.

    Parameters
    ----------
    source : the path of a CSV, Excel or Parquet file; a pandas, polars or Arrow frame; or a dict of columns.
    schema : a `Schema`, or the path of a saved one, with defaults for the other arguments; see `inspect_table`.
    item_column, revenue_column, price_column, cost_column, available_column : the names of the columns with the item
        names, the revenue per sale, the current prices, the unit costs and the availability, if not the defaults.
    weight_column, utility_column, sensitivity_column : likewise for the preference weights, utilities and price
        sensitivities of a catalog that includes its demand model.
    where, ignore_columns : as for `read_log`.
    ladder : whether to allow duplicate names, as in a price ladder with one row per item and price.
    decimal : the decimal mark, "." or ",", if it is ambiguous in the file.
    sheet : the worksheet name, if several sheets have the required columns.
    encoding : the text encoding, if it is not UTF-8, UTF-16 or Windows-1252.
    summary_rows : "drop" or "keep", for ambiguous rows that may be totals or items. By default they raise an error.

    Returns
    -------
    A `Catalog`.

    Examples
    --------
    >>> fastmnl.read_catalog("examples/catalog.csv").names[:3]
    ['Assam', 'Darjeeling', 'Earl Grey']
    >>> fastmnl.read_catalog({"sku": ["007"], "margin": ["$1,299.00"]}, item_column="sku", revenue_column="margin")
    Catalog(1 items; columns: sku, margin)
    """
    settings = merge_schema(
        schema,
        "catalog",
        item_column=item_column,
        revenue_column=revenue_column,
        price_column=price_column,
        cost_column=cost_column,
        available_column=available_column,
        weight_column=weight_column,
        utility_column=utility_column,
        sensitivity_column=sensitivity_column,
        where=where,
        ignore_columns=ignore_columns,
        decimal=decimal,
        sheet=sheet,
        encoding=encoding,
        summary_rows=summary_rows,
    )
    return attach_frame_index(parse_catalog(read_catalog_table(source, settings), settings, ladder=ladder), source)


def attach_frame_index(catalog: Catalog, source: TableSource) -> Catalog:
    frame_index = get_labels(source)
    return (
        replace(catalog, frame_index=frame_index)
        if frame_index is not None and len(frame_index) == len(catalog)
        else catalog
    )


def read_catalog_table(source: TableSource, schema: Schema) -> Table:
    roles = _build_roles(schema)
    required = [column for role, column in roles.items() if role == "item" or column.is_explicit]
    likely = [column for role, column in roles.items() if role not in NON_NUMERIC_ROLES]
    return read_table(source, "catalog", required, get_read_options(schema), likely)


def parse_catalog(table: Table, schema: Schema, *, ladder: bool) -> Catalog:
    if not len(table):
        raise TableError(f"{table.source} has a header but no items")
    roles = _build_roles(schema)
    # A fit adds the demand's columns to a catalog, so those may be new to its schema.
    source_roles = [column for role, column in roles.items() if role not in _DEMAND_ROLES]
    selected = filter_table(mark_ignored_columns(table, schema, source_roles), schema.where)
    item = selected.require_column(roles["item"])
    found = {selected.find_column(column) for role, column in roles.items() if role not in NON_NUMERIC_ROLES}
    items, notes = drop_summary_rows(selected, item, sorted(position for position in found if position is not None))
    check_single_currency(items, {item, *found})
    if ladder:
        items.require_labels(item)
    elif (store := _find_shared_store_column(items, item)) is None:
        items.require_distinct(item)
    else:
        pairs = items.group_by(store, item)
        items.check_cells(pairs.matches_first_row(np.arange(len(items))), item, "is listed twice for its store")
    dropped_rows = {"filtered out": len(table) - len(selected), "summary row": len(selected) - len(items)}
    dropped_rows = {reason: row_count for reason, row_count in dropped_rows.items() if row_count}
    return build_catalog(RowView(items, roles), notes, dropped_rows)


def _find_shared_store_column(table: Table, item: int) -> int | None:
    """Return the index of the store column, if some item is listed for several stores."""
    items = table.require_labels(item)
    if items.count == len(table) or (store := table.find_column(columns.STORE)) in (None, item):
        return None
    stores = table.read_labels(store).codes
    return store if (stores != stores[items.find_first_rows()][items.codes]).any() else None


def build_catalog(rows: RowView, notes: Sequence[str], dropped_rows: dict[str, int]) -> Catalog:
    """Return the catalog of `rows`, with a note on any discontinued items."""
    catalog = Catalog(rows, tuple(notes), dropped_rows=dropped_rows)
    return catalog.with_notes(catalog._format_discontinued_notes())


def _build_roles(schema: Schema) -> dict[str, columns.Column]:
    return {role: column.with_name(getattr(schema, column.keyword)) for role, column in DEFAULT_ROLES.items()}


def as_catalog(source: TableSource, *, ladder: bool = False) -> Catalog:
    """Convert `source` to a `Catalog`, of one store unless it may be a `ladder`. A log gives that of its items."""
    if isinstance(source, ByName) and hasattr(source, "catalog"):
        return source.catalog()
    catalog = source if isinstance(source, Catalog) else read_catalog(source, ladder=ladder)
    if not ladder:
        catalog.check_single_store()
    return catalog


@dataclass(frozen=True, eq=False, repr=False)
class Catalog(Tabular, ByName):
    """The candidate items, as `read_catalog` returns them. A catalog is immutable and thread-safe.

    Attributes
    ----------
    names, revenues, prices, costs, available : shape (item_count,). Access to a missing column raises an error,
        except that all items are available by default.
    notes : the assumptions made by the reader, one string each.
    dropped_rows : the number of source rows that the reader dropped, by reason.

    Examples
    --------
    >>> catalog = fastmnl.read_catalog("examples/catalog.csv")
    >>> len(catalog), float(catalog.revenues[0])
    (12, 3.1)
    """

    rows: RowView
    notes: tuple[str, ...] = ()
    excluded: BoolArray | None = None
    frame_index: Sized | None = None  # the row labels, if the source was a pandas frame
    dropped_rows: dict[str, int] = field(default_factory=dict)

    _exports_arrays = True

    def __len__(self) -> int:
        return len(self.table)

    def __repr__(self) -> str:
        return f"Catalog({len(self):,} items; columns: {', '.join(filter(None, self.table.column_names))})"

    @property
    def table(self) -> Table:
        """The underlying table."""
        return self.rows.table

    @property
    def names(self) -> list[str]:
        """The item name of each row."""
        return self.table.read_text(self._item_position)

    @property
    def revenues(self) -> FloatArray:
        """The revenue per sale of each item: the column revenue, or else price minus cost."""
        found = {role: self.rows.find_column(role) is not None for role in ("revenue", "price", "cost")}
        if found["price"] and found["cost"] and not found["revenue"]:
            return self._read_role_numbers("price") - self._read_role_numbers("cost")
        return self._read_role_numbers("revenue").copy()

    @property
    def prices(self) -> FloatArray:
        """The current price of each item."""
        return self._read_role_numbers("price").copy()

    @property
    def costs(self) -> FloatArray:
        """The unit cost of each item."""
        return self._read_role_numbers("cost").copy()

    @property
    def available(self) -> BoolArray:
        """A mask of the items that may be offered: those in stock, and neither excluded nor discontinued."""
        position = self.rows.find_column("available")
        in_stock = np.ones(len(self), np.bool_) if position is None else self.table.read_availability(position)
        return (in_stock if self.excluded is None else in_stock & ~self.excluded) & ~self._find_discontinued()

    def relist(self) -> Self:
        """Make the items available that were discontinued in the log from which the catalog was derived.

        Returns
        -------
        A new catalog with the same rows, and without the column discontinued_in_log.

        Examples
        --------
        >>> catalog = fastmnl.read_catalog({"item": ["Mug", "Cap"], "discontinued_in_log": [0, 1]})
        >>> catalog.available, catalog.relist().available
        (array([ True, False]), array([ True,  True]))
        """
        stale_notes = self._format_discontinued_notes()
        relisted = self.with_columns({}, replaced=DISCONTINUED.column_names)
        return replace(relisted, notes=tuple(note for note in self.notes if note not in stale_notes))

    def exclude(self, names: str | Sequence[str]) -> Self:
        """Mark items as not available.

        Parameters
        ----------
        names : one or several item names.

        Returns
        -------
        A new catalog with the same rows.

        Examples
        --------
        >>> fastmnl.read_catalog("examples/catalog.csv").exclude("Assam").available[:2]
        array([False,  True])
        """
        if not as_column_names(names):
            return self
        excluded = self.find_indices_among(as_column_names(names), "exclude") != ABSENT
        return replace(self, excluded=excluded if self.excluded is None else excluded | self.excluded)

    def to_dict(self, *, as_written: bool = False) -> Columns:
        """Return the catalog as a dict of columns.

        Parameters
        ----------
        as_written : whether to keep numbers as their source text, unless that text would be ambiguous in another file.

        Returns
        -------
        The column item, followed by the other source columns.

        Examples
        --------
        >>> fastmnl.read_catalog({"item": ["Mug"], "revenue": ["3,50 €"], "code": ["007"]}).to_dict()
        {'item': ['Mug'], 'revenue': array([3.5]), 'code': ['007']}
        """
        amount_positions = {self.rows.find_column(role) for role in self.rows.roles if role not in NON_NUMERIC_ROLES}
        exported: dict[str, Any] = {"item": self.names}
        for position, name in enumerate(self.table.column_names):
            if position == self._item_position and normalize_column_name(name) != "item":
                exported[name] = exported["item"]
            elif name and normalize_column_name(name) != "item":
                is_amount = position in amount_positions
                exported[name] = export_column(self.table, position, is_amount=is_amount, as_written=as_written)
        if self.excluded is not None:
            index = self.rows.find_column("available")
            exported["available" if index is None else self.table.column_names[index]] = self.relist().available
        return exported

    def _get_summary(self) -> Mapping[str, Any]:
        return {"notes": list(self.notes)} if self.notes else {}

    @overload
    def align_values(self, values: Series, argument: str) -> NDArray[Any]: ...
    @overload
    def align_values[T](self, values: T, argument: str) -> T: ...
    def align_values(self, values: object, argument: str) -> object:
        """Return a pandas Series as an array in row order, paired by label, and anything else unchanged."""
        return values if get_labels(values) is None else align_to_names(self.names, values, argument, self.frame_index)

    def find_current_items(self) -> BoolArray:
        """Return a mask of the rows that the column current marks, or else of all available rows."""
        position = self.table.find_column(columns.CURRENT)
        return self.available if position is None else self.table.read_availability(position)

    def find_rows(self, names: Sequence[str]) -> IntArray:
        """Return the first row of each of `names`, or ABSENT."""
        return np.append(self._labels.find_first_rows(), ABSENT)[find_codes(self._labels, names)]

    @property
    def has_collisions(self) -> bool:
        """Whether some name may be a row index."""
        return self.table.has_index_collisions(self._item_position)

    def mark_rows(self, rows: IntArray) -> IntArray:
        """Return `rows` in a form that arguments accept as indices, even if the names are integers."""
        return mark_indices(rows, self.has_collisions)

    def get_names_at(self, rows: IntArray) -> list[str]:
        """Return the item names of `rows`."""
        return self.table.read_text(self._item_position, rows)

    def read_groups(self, position: int) -> Labels:
        """Factorize a column of groups. Spelling variants such as Acme, ACME and Acme. form one group."""
        labels = self.table.require_labels(position)
        return labels if position == self._item_position else merge_case_variants(labels)

    def get_rows(self, name: str, keyword: str, position: int | None = None) -> IntArray:
        """Return the rows whose item, or value in column `position`, is `name`. Errors cite the option `keyword`."""
        return np.flatnonzero(self.find_indices_among([name], keyword, position) != ABSENT)

    def find_indices_among(self, names: Sequence[str], keyword: str, position: int | None = None) -> IntArray:
        """Return, per row, the last index of its name in `names`, or ABSENT. Every name must occur in the catalog."""
        position = self._item_position if position is None else position
        labels = self.table.read_labels(position)
        codes = self.table.require_codes(position, names, keyword)
        name_indices = np.full(labels.count, ABSENT)
        name_indices[codes] = np.arange(codes.size)
        return name_indices[labels.codes]

    def find_indices(self, names: Sequence[str]) -> IntArray:
        """Return, per row, the index of its item in `names`, or ABSENT."""
        labels = self._labels
        found = self._name_index.find_indices(names)
        matched = found[found != ABSENT]
        spelling_counts = np.bincount(matched)
        if spelling_counts.max(initial=0) > 1:
            ambiguous_name = labels.get_names()[spelling_counts.argmax()]
            raise InputError(f"{ambiguous_name!r} of {self.table.source} matches several spellings in the log; use one")
        positions = np.full(labels.count, ABSENT)
        positions[matched] = np.flatnonzero(found != ABSENT)
        return positions[labels.codes]

    def with_columns(self, added: Mapping[str, Any], replaced: Sequence[str] = ()) -> Self:
        """Return a copy with the `added` columns, without existing columns of the same names or those in `replaced`."""
        stale_columns = [columns.make_fitted_column(name) for name in (*added, *replaced)]
        stale = [index for column in stale_columns for index in column.find_indices(self.table.column_names)]
        dropped = [index for index in stale if index != self._item_position]
        roles = self.rows.roles | {
            role: columns.make_fitted_column(role)._replace(keyword=self.rows.roles[role].keyword)
            for role in (*added, *replaced)
            if role in self.rows.roles
        }
        table = self.table.with_columns(added, dropped).with_ignored_names(self.table.ignored_names - set(added))
        return replace(self, rows=RowView(table, roles))

    def check_single_store(self) -> None:
        """Raise `TableError` if an item is listed for several stores."""
        table = self.table
        if (store := _find_shared_store_column(table, self._item_position)) is not None:
            labels = table.read_labels(store)
            selection = format_argument("where", f"{table.column_names[store]}={labels.get_names()[0]}")
            raise TableError(
                f"{table.source} lists items for {labels.count:,} stores, but this call takes one; plan them all with "
                f"optimize_stores or `fastmnl stores`, or read one with {selection}"
            )

    def select_rows(self, rows: IntArray) -> Self:
        """Return the catalog of `rows`, without notes. Errors keep the row numbers of the source."""
        excluded = None if self.excluded is None else self.excluded[rows]
        return type(self)(RowView(self.table.select_rows(rows), self.rows.roles), excluded=excluded)

    def with_notes(self, notes: Sequence[str]) -> Self:
        """Return a copy with `notes` appended."""
        return replace(self, notes=(*self.notes, *notes))

    def _find_discontinued(self) -> BoolArray:
        position = self.table.find_column(DISCONTINUED)
        return np.zeros(len(self), np.bool_) if position is None else self.table.read_quantities(position, blank=0) > 0

    def _format_discontinued_notes(self) -> list[str]:
        if not (rows := np.flatnonzero(self._find_discontinued())).size:
            return []
        return [
            f"{rows.size:,} items, such as {self.get_names_at(rows[:1])[0]!r}, were discontinued in the log and are "
            f"not relisted unless {format_option('include')} names them; to allow all, pass the column "
            f"{DISCONTINUED.column_names[0]} to {format_option('ignore_columns')}"
        ]

    @cached_property
    def _item_position(self) -> int:
        return self.table.require_column(self.rows.roles["item"])

    @property
    def _labels(self) -> Labels:
        return self.table.read_labels(self._item_position)

    @cached_property
    def _name_index(self) -> Names:
        return Names(self._labels.get_names())

    def _read_role_numbers(self, role: str) -> FloatArray:
        return self.table.read_numbers(self.table.require_column(self.rows.roles[role]))
