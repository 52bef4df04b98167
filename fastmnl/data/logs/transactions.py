"""Read a transaction log: order lines, or sales by period and store. The offer sets are inferred from the sales."""

from functools import partial
from typing import Any

import numpy as np

from fastmnl._jit.decorators import jit_no_allocation
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import TableError
from fastmnl._utils.option_names import format_count, format_option
from fastmnl.data.column_profile import Grouping, TableProfile
from fastmnl.data.counts import PurchaseRecords, cast_integral_counts, sum_by_group
from fastmnl.data.logs.availability import SalesMatrix, infer_availability
from fastmnl.data.logs.choice_coding import CountFrequencies
from fastmnl.data.logs.entries import AggregatedView, LongFormatView
from fastmnl.data.logs.footfall import FootfallTable
from fastmnl.data.logs.periods import Timeline, build_timeline
from fastmnl.data.logs.sales_rows import read_sales_rows
from fastmnl.data.logs.schema import ColumnLayout, LogOptions, MissingRows
from fastmnl.data.offers import Offers
from fastmnl.data.options import AVAILABILITY, FORMAT_DETECTION
from fastmnl.data.period_log import PeriodLog
from fastmnl.io.casting import Labels
from fastmnl.io.columns import CHOSEN
from fastmnl.io.table import Table

_MAX_PURCHASE_RECORD_COUNT = 500_000
_DUPLICATE_SAMPLE_ROW_COUNT = 10_000


def read_transactions(
    table: Table, layout: ColumnLayout, options: LogOptions, footfall: FootfallTable | None
) -> PeriodLog:
    assert layout.item is not None
    table, units, dropped_rows = read_sales_rows(table, layout, options)
    if not units.size:
        raise TableError(f"{table.source} has no sales net of refunds")
    timeline = build_timeline(table, layout, footfall, table.require_labels(layout.item).count, options.dates)
    is_no_purchase = options.find_no_purchase_rows(table, layout.item)
    no_purchase_counts = None
    if is_no_purchase.any():
        no_purchase_counts = sum_by_group(timeline.offer_of_row, units * is_no_purchase, timeline.offer_count)
        customers = sum_by_group(timeline.offer_of_row, units, timeline.offer_count)
        timeline = timeline._replace(offer_of_row=timeline.offer_of_row[~is_no_purchase], customers=customers)
        table = table.filter_rows(~is_no_purchase)
        units = units[~is_no_purchase]

    labels = table.require_labels(layout.item)
    aggregator = _SalesAggregator(table, layout, timeline, labels, units)
    missing_rows = options.missing_rows or aggregator.choose_missing_rows()
    is_available = aggregator.compute_availability(missing_rows)
    purchases = aggregator.compute_net_sales()
    if not purchases.any():
        raise TableError(f"{table.source} has no sales net of refunds")
    no_purchases = aggregator.compute_no_purchases(purchases) if no_purchase_counts is None else no_purchase_counts

    by_offer = np.ascontiguousarray(is_available.T)
    offers = Offers.from_sizes(by_offer.sum(axis=1), np.broadcast_to(np.arange(labels.count), by_offer.shape)[by_offer])
    cell_of_entry = offers.items * timeline.offer_count
    cell_of_entry += np.repeat(np.arange(timeline.offer_count), offers.sizes)
    lines = LongFormatView(table, options.roles, items=labels.codes, units=units, amount_basis=options.amount_basis)
    rows = AggregatedView(
        table,
        options.roles,
        lines=lines,
        cell_of_row=aggregator.cell_of_row,
        cell_of_entry=cell_of_entry,
        offer_count=timeline.offer_count,
        cell_count=is_available.size,
    )
    person = None if layout.date is None else layout.person
    return PeriodLog(
        names=labels.get_names(),
        offers=offers,
        purchases=cast_integral_counts(purchases.ravel()[cell_of_entry]),
        no_purchases=cast_integral_counts(no_purchases),
        counts_no_purchases=timeline.customers is not None,
        rows=rows,
        offer_names=timeline.get_name_formatter(),
        notes=(aggregator.format_note(), *_format_dropped_rows(dropped_rows)),
        stores=timeline.stores,
        periods=timeline.periods,
        days=timeline.days,
        buyers=None if person is None else partial(_sample_purchase_records, table, person),
        by_period=True,
        person_labels=list if person is None else partial(table.read_label_names, person),
        dropped_rows=dropped_rows,
        layout_decisions={"missing_rows": missing_rows, "date_order": timeline.date_order},
        store_names=timeline.store_names,
        period_names=timeline.period_names,
        date_column=None if layout.date is None else table.column_names[layout.date],
        pool_size=timeline.pool_size,
    )


def _format_dropped_rows(dropped_rows: dict[str, int]) -> list[str]:
    return [f"dropped {format_count(row_count, 'row')}: {reason}" for reason, row_count in dropped_rows.items()]


class _SalesAggregator:
    """Aggregates the rows of a transaction log into matrices of shape (item_count, offer_count)."""

    def __init__(
        self, table: Table, layout: ColumnLayout, timeline: Timeline, items: Labels, units: FloatArray
    ) -> None:
        self._table = table
        self._layout = layout
        self._timeline = timeline
        self._units = units
        self._shape = (items.count, timeline.offer_count)
        self.cell_of_row: Any = np.empty(units.size, np.int32)
        # Logs are usually sorted by date, so totals that are stored by offer stay in the CPU cache.
        row_counts: Any = np.zeros(self._shape[::-1], np.int32)
        sold = np.zeros(row_counts.shape)
        refunded = np.zeros(row_counts.shape)
        zero_line_counts = np.zeros(items.count, np.int64)
        offers: Any = timeline.offer_of_row.astype(np.int32, copy=False)
        sale_count, self._refund_count = _aggregate_rows(
            items.codes, offers, units, self.cell_of_row, row_counts, sold, refunded, zero_line_counts
        )
        self._row_counts = row_counts.T
        self._sold = np.ascontiguousarray(sold.T)
        self._refunded = refunded.T
        self._nonzero_line_counts = self._row_counts.sum(axis=1) - zero_line_counts
        self._assumptions: list[str] = []

        has_repeats = sale_count > FORMAT_DETECTION.min_rows_per_cell * np.count_nonzero(self._sold)
        are_small_repeats = has_repeats and np.median(units[:10_000]) <= FORMAT_DETECTION.max_line_quantity
        self._has_order_lines = bool(layout.situations or are_small_repeats)
        if layout.chosen is None and not self._has_order_lines:
            table.raise_missing_column(CHOSEN)
        if not self._has_order_lines and layout.item is not None and timeline.pool_size == 1:
            self._check_duplicate_rows(layout.item)

    def choose_missing_rows(self) -> MissingRows:
        """Return the default meaning of an item without a row in some period."""
        if self._layout.date is None:
            return "zero"
        if self._has_order_lines or not CountFrequencies.from_counts(self._units).has_explicit_zeros:
            return "infer"
        is_padded = np.mean(self._row_counts > 0) >= AVAILABILITY.min_zero_filled_fraction
        return "infer" if is_padded and self._layout.available is None else "absent"

    def compute_availability(self, missing_rows: MissingRows) -> BoolArray:
        """Return the availability mask, shape (item_count, offer_count)."""
        has_row = self._row_counts > 0
        if missing_rows == "zero":
            is_available = np.ones(self._shape, np.bool_)
            self._assumptions.append("assumed that every item was always available")
        elif missing_rows == "absent":
            is_available = has_row
            if not has_row.all():
                self._assumptions.append("assumed that an item was available only where it has a row")
        else:
            is_available = self._infer_availability()
        if self._layout.available is not None:
            in_stock = self._table.read_availability(self._layout.available)
            is_available = np.where(has_row, self._sum_by_cell(in_stock) > 0, is_available)
        return self._mark_rare_items_available(is_available | (self._sold > 0))

    def compute_net_sales(self) -> FloatArray:
        """Return sales net of refunds. A refund cancels a sale in the same period, or else the latest earlier sale."""
        if not self._refund_count:
            return self._sold
        net = self._sold - self._refunded
        negative_items = np.flatnonzero((net < 0).any(axis=1))
        reverse_cumulative = np.maximum.accumulate(net[negative_items, ::-1].cumsum(axis=1).clip(0), axis=1)
        net[negative_items] = np.diff(reverse_cumulative, axis=1, prepend=0)[:, ::-1].round(9)
        self._assumptions.append(f"subtracted {self._refunded.sum():,.0f} refunded units")
        return np.minimum(net, self._sold)

    def compute_no_purchases(self, purchases: FloatArray) -> FloatArray:
        customers = self._timeline.customers
        if customers is None:
            return np.zeros(self._timeline.offer_count)
        sold = purchases.sum(axis=0)
        invalid_offers = np.flatnonzero(customers < sold)
        if invalid_offers.size:
            offer = invalid_offers[0]
            name = self._timeline.get_name_formatter()()[offer]
            raise TableError(
                f"{self._table.source}: {name} has {customers[offer]:,g} customers, fewer "
                f"than its {sold[offer]:,g} purchases. The model allows at most one purchase per customer: select one "
                f"category with {format_option('where')}, or omit the customer counts and set "
                f"{format_option('no_purchase_share')}"
            )
        return customers - sold

    def format_note(self) -> str:
        """Return a one-line note with the size of the log and the assumptions made."""
        timeline = self._timeline
        rows = format_count(len(self._table), "order line" if self._has_order_lines else "row")
        summary = f"read {rows} of {format_count(self._shape[0], 'item')}"
        if self._layout.date is not None:
            summary += f" in {format_count(len(timeline.period_names), 'period')}"
        if timeline.store_names is not None:
            summary += f" and {format_count(len(timeline.store_names), 'store')}"
        if timeline.pool_size > 1:
            summary += f", with every {timeline.pool_size} periods pooled, because the log is sparse"
        return "; ".join([summary, *self._assumptions])

    def _check_duplicate_rows(self, item: int) -> None:
        """Reject duplicate rows from overlapping exports. Rows with different quantities are partial sales."""
        is_repeated = (self._row_counts > 1) & (self._sold > 0) & (self._refunded == 0)
        if not is_repeated.any():
            return
        squares = self._sum_by_cell(self._units**2)
        is_identical = is_repeated & np.isclose(squares * self._row_counts, self._sold**2)
        are_duplicates = is_identical.sum() > FORMAT_DETECTION.min_duplicate_fraction * is_repeated.sum()
        if are_duplicates and (self._sold > self._row_counts)[is_identical].any():
            rows = self._find_equal_rows(np.flatnonzero(is_identical.ravel()[self.cell_of_row]))
            if not rows.size:
                return
            problem = f"has the same period and sales as row {self._table.get_row_number(rows[0])}"
            self._table.raise_cell_error(rows[1], item, f"{problem}; delete duplicate rows, or sum them")

    def _find_equal_rows(self, rows: IntArray) -> IntArray:
        """Return two of `rows` that are equal in every column, or none. An invoice or a time separates two sales."""
        rows = rows[np.argsort(self.cell_of_row[rows], kind="stable")[:_DUPLICATE_SAMPLE_ROW_COUNT]]
        profile = TableProfile(self._table.select_rows(rows))
        # An unnamed column is the row index of a data frame.
        positions = [position for position, name in enumerate(self._table.column_names) if name]
        codes = Grouping(*map(profile.read_codes, positions)).codes
        return rows[codes == np.bincount(codes).argmax()][:2] if codes.max() + 1 < codes.size else rows[:0]

    def _infer_availability(self) -> BoolArray:
        timeline = self._timeline
        sales = self._sold / self._estimate_purchase_size()
        matrix = SalesMatrix(sales, timeline.store_starts, timeline.customers, self._has_order_lines)
        availability = infer_availability(matrix, timeline.periods)
        if not self._sold.all():
            self._assumptions.append(
                "treated periods without sales as zero demand, "
                f"except for stock-outs ({format_count(availability.stockout_count, 'period')}) "
                f"and for listed or delisted items ({availability.partially_listed_count:,})"
            )
        return availability.is_available

    def _estimate_purchase_size(self) -> FloatArray:
        """Estimate the units per purchase, shape (item_count, 1): the mean line quantity, or else the pack size."""
        if self._has_order_lines:
            return (self._sold.sum(axis=1) / self._nonzero_line_counts.clip(1)).clip(1e-9)[:, None]
        pack_sizes = np.gcd.reduce(self._sold.astype(np.int64), axis=1)
        varies = self._sold.max(axis=1) > pack_sizes
        return np.where(varies, pack_sizes.clip(1), 1.0)[:, None]

    def _mark_rare_items_available(self, is_available: BoolArray) -> BoolArray:
        """Mark items with very few sales as always available, even against the log, to avoid inflated sales rates."""
        purchases = self._nonzero_line_counts if self._has_order_lines else self._sold.sum(axis=1)
        is_rare = (purchases > 0) & (purchases < AVAILABILITY.min_purchase_count) & ~is_available.all(axis=1)
        if is_rare.any() and self._timeline.offer_count >= AVAILABILITY.min_offer_count:
            is_available[is_rare] = True
            minimum = AVAILABILITY.min_purchase_count
            self._assumptions.append(f"treated {is_rare.sum():,} items with under {minimum} sales as always available")
        return is_available

    def _sum_by_cell(self, values: FloatArray | BoolArray) -> FloatArray:
        return sum_by_group(self.cell_of_row, values, self._sold.size).reshape(self._shape)


@jit_no_allocation
def _aggregate_rows(
    items: IntArray,
    offers: IntArray,
    units: FloatArray,
    cell_of_row: IntArray,
    row_counts: IntArray,
    sold: FloatArray,
    refunded: FloatArray,
    zero_line_counts: IntArray,
) -> tuple[int, int]:
    """Fill `cell_of_row`, and add each row to the totals. Return the numbers of sales and refunds.

    `row_counts`, `sold` and `refunded` have shape (offer_count, item_count).
    """
    sale_count = refund_count = 0
    for row in range(units.size):
        cell_of_row[row] = items[row] * sold.shape[0] + offers[row]
        # Unsigned indices avoid Numba's negative-index check.
        item, offer = np.uint64(items[row]), np.uint64(offers[row])
        row_counts[offer, item] += 1
        if units[row] > 0:
            sold[offer, item] += units[row]
            sale_count += 1
        elif units[row] < 0:
            refunded[offer, item] -= units[row]
            refund_count += 1
        else:
            zero_line_counts[item] += 1
    return sale_count, refund_count


def _sample_purchase_records(table: Table, person: int, rows: AggregatedView) -> PurchaseRecords:
    """Return the purchases of identified customers. A long log is subsampled systematically by person."""
    people = table.read_labels(person)
    stride = 1 + len(table) // _MAX_PURCHASE_RECORD_COUNT
    lines = np.flatnonzero((people.codes % stride == 0) & ~table.find_blanks(person) & (rows.lines.units > 0))
    entry_of_cell = np.full(rows.cell_count, -1)
    entry_of_cell[rows.cell_of_entry] = np.arange(len(rows))
    entries = entry_of_cell[rows.cell_of_row[lines]]
    lines = lines[entries >= 0]
    return PurchaseRecords(people.codes[lines] // stride, entries[entries >= 0], rows.lines.units[lines], stride)
