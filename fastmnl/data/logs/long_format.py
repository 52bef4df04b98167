"""Read a log in long format, with one row per offer and item: a survey, past choices or an experiment's sheet."""

from functools import partial

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import TableError
from fastmnl._utils.option_names import format_option
from fastmnl.data.counts import cast_integral_counts
from fastmnl.data.logs.choice_coding import CountFrequencies, compute_within_offer_indices
from fastmnl.data.logs.dates import read_periods
from fastmnl.data.logs.entries import LongFormatView
from fastmnl.data.logs.footfall import read_customer_counts
from fastmnl.data.logs.schema import ColumnLayout, LogOptions, drop_missing
from fastmnl.data.offers import Offers
from fastmnl.data.sales_log import SalesLog
from fastmnl.data.sample_weights import SAMPLE_WEIGHT_NOTE
from fastmnl.io import columns
from fastmnl.io.arrow import match_regex
from fastmnl.io.table import GroupIndex, Table

_GENERIC_ID = columns.Column(("id",))
_GENERIC_WEIGHT = columns.Column(("weight", "weights", "wt", "wgt"), is_unitless=True)


def find_offer_keys(table: Table, layout: ColumnLayout) -> list[int]:
    """Return the key columns of an offer. Task numbers may restart per person, and offer labels per day."""
    keys = layout.situations or drop_missing(layout.date, layout.store)
    for position in drop_missing(layout.person, layout.date, layout.store):
        if position in keys or (
            keys and table.group_by(*keys).matches_first_row(table.read_labels(position).codes).all()
        ):
            continue
        if not keys or layout.item is None or table.group_by(*keys, layout.item).group_count < len(table):
            keys = [*keys, position]
    if not keys:
        table.raise_missing_column(columns.SITUATION)
    return keys


def read_long_format(table: Table, layout: ColumnLayout, situations: list[int], options: LogOptions) -> SalesLog:
    assert layout.chosen is not None
    for position in situations:
        _check_missing_keys(table, position)
    offers = table.group_by(*situations)
    counts = table.read_counts(layout.chosen)
    is_no_purchase = options.find_no_purchase_rows(table, layout.item)
    purchase_counts = offers.sum_by_group(counts * ~is_no_purchase)
    if is_no_purchase.any():
        problem = f"needs exactly one row for {options.no_purchase_item}"
        table.check_cells(offers.sum_by_group(is_no_purchase)[offers.codes] == 1, situations[0], problem)
        no_purchases = offers.sum_by_group(counts * is_no_purchase)
    elif layout.customers is not None:
        customers = read_customer_counts(table, layout.customers, offers.codes, offers.group_count)
        table.check_cells(
            (customers >= purchase_counts)[offers.codes], layout.customers, "is less than the offer's purchases"
        )
        no_purchases = customers - purchase_counts
    else:
        no_purchases = _infer_no_purchases(table, layout, situations, offers, purchase_counts)

    notes: list[str] = []
    person = table.find_column(_GENERIC_ID) if layout.person is None else layout.person
    people = None if person is None else _read_people(table, layout, person, offers, notes)
    weight = table.find_column(_GENERIC_WEIGHT) if layout.sample_weight is None else layout.sample_weight
    sample_weights = None if weight is None else _read_sample_weights(table, layout, weight, offers, notes)
    periods = None if layout.date is None else read_periods(table, layout.date, options.dates)
    is_offered = ~is_no_purchase & _read_offered_mask(table, layout, counts, is_no_purchase)
    entries = table.filter_rows(is_offered)
    names, items, order = _index_entries(entries, layout.item, offers.codes[is_offered])
    units = counts[is_offered]
    return SalesLog(
        names=names,
        offers=Offers.from_sizes(offers.sum_by_group(is_offered).astype(np.int64), items[order]),
        purchases=units[order],
        no_purchases=cast_integral_counts(no_purchases),
        counts_no_purchases=bool(is_no_purchase.any()) or layout.customers is not None,
        rows=LongFormatView(entries, options.roles, order, items=items, units=units, amount_basis=options.amount_basis),
        offer_names=partial(_format_offer_names, table, situations, offers.first_rows),
        notes=tuple(notes),
        people=people,
        person_labels=list if person is None else partial(table.read_label_names, person),
        periods=None if periods is None else periods.codes[offers.first_rows],
        days=None if periods is None else periods.days,
        sample_weights=sample_weights,
        layout_decisions={
            "date_order": None if periods is None else periods.date_order,
            "person_column": _get_column_name(table, None if people is None else person),
            "sample_weight_column": _get_column_name(table, None if sample_weights is None else weight),
        },
    ).with_dropped_rows({"item not available": int(np.count_nonzero(~is_offered & ~is_no_purchase))})


def _get_column_name(table: Table, position: int | None) -> str | None:
    return None if position is None else table.column_names[position]


def _infer_no_purchases(
    table: Table, layout: ColumnLayout, situations: list[int], offers: GroupIndex, purchase_counts: FloatArray
) -> FloatArray:
    """Infer no-purchase counts without a customer column: an offer with no choice is one no-purchase."""
    assert layout.chosen is not None
    counts = table.read_counts(layout.chosen)
    has_several = (purchase_counts > 1)[offers.codes]
    if layout.item is None and CountFrequencies.from_counts(counts).is_binary:
        advice = f"if situation numbers repeat, specify {format_option('person_column')}"
        table.check_cells(~has_several, situations[0], f"is chosen from more than once; {advice}")
    if layout.item is not None:
        _index_entries(table, layout.item, offers.codes)
    if (purchase_counts == 0).any():
        problem = "is in an offer with several purchases, so a column 'customers' must give each offer's count"
        table.check_cells(~has_several | (counts == 0), layout.chosen, problem)
    return (purchase_counts == 0).astype(np.float64)


def _read_offered_mask(table: Table, layout: ColumnLayout, counts: IntArray, is_no_purchase: BoolArray) -> BoolArray:
    if layout.available is None:
        return np.ones(len(table), np.bool_)
    available = np.ones(len(table), np.bool_)
    available[~is_no_purchase] = table.filter_rows(~is_no_purchase).read_availability(layout.available)
    if not columns.STOCK.matches_name(table.column_names[layout.available]):
        table.check_cells(available | (counts == 0), layout.available, "means not available, but the item was chosen")
    # A stock level of 0 in a row with sales was recorded after those sales.
    return available | (counts > 0)


def _read_people(
    table: Table, layout: ColumnLayout, position: int, offers: GroupIndex, notes: list[str]
) -> IntArray | None:
    """Return the person of each offer. A column named id is used if each of its values groups whole offers."""
    people = table.read_labels(position)
    is_constant = offers.matches_first_row(people.codes)
    if layout.person is not None:
        table.check_cells(is_constant, position, "differs from the person in the situation's first row")
    elif is_constant.all() and 1 < people.count < offers.group_count:
        notes.append(f"used column {table.column_names[position]!r} as the person identifier")
    else:
        return None
    # Each offer with a blank identifier counts as a distinct anonymous person.
    is_anonymous = table.find_blanks(position)[offers.first_rows]
    return np.where(is_anonymous, people.count + np.arange(offers.group_count), people.codes[offers.first_rows])


def _read_sample_weights(
    table: Table, layout: ColumnLayout, position: int, offers: GroupIndex, notes: list[str]
) -> FloatArray | None:
    """Return the sample weight per offer. A column named weight is used if it is constant within each offer."""
    if layout.sample_weight is None:
        if offers.group_count == len(table) or not table.is_numeric(position):
            return None
        if not offers.matches_first_row(table.read_labels(position).codes).all():
            return None
    weights = table.read_numbers(position, minimum=0)
    table.check_cells(offers.matches_first_row(weights), position, "differs from the situation's first row")
    if not weights.any():
        raise TableError(f"{table.describe_column(position)}: every sample weight is 0")
    notes.append(f"{SAMPLE_WEIGHT_NOTE} column {table.column_names[position]!r}")
    return weights[offers.first_rows]


def _format_offer_names(table: Table, situations: list[int], first_rows: IntArray) -> list[str]:
    parts = [table.read_text(position, first_rows) for position in situations]
    return ["/".join(labels) for labels in zip(*parts, strict=True)]


def _index_entries(table: Table, item: int | None, offers: IntArray) -> tuple[list[str] | None, IntArray, IntArray]:
    """Return the item names, the item of each row and the row of each entry.

    Without an item column, an item is its index within the offer.
    """
    if item is None:
        indices, order = compute_within_offer_indices(offers)
        return None, indices, order
    labels = table.require_labels(item)
    keys = offers * labels.count + labels.codes
    order = np.argsort(keys, kind="stable")
    is_duplicate: BoolArray = np.diff(keys[order]) == 0
    if is_duplicate.any():
        advice = f"if situation numbers repeat, specify {format_option('person_column')}"
        table.raise_cell_error(order[1:][is_duplicate.argmax()], item, f"is in the same offer twice; {advice}")
    return labels.get_names(), labels.codes.astype(np.int64), order


def _check_missing_keys(table: Table, position: int) -> None:
    """Reject a missing-value marker among numeric keys, which would split its choice set in two."""
    if table.has_numeric_type(position):
        return
    codes, texts = table.require_labels(position)
    is_missing = match_regex(texts, r"(?i)^(?:n/?a|nan|null)$")
    if is_missing.any() and not is_missing.all() and (is_missing | match_regex(texts, r"^\d+$")).all():
        table.check_cells(~is_missing[codes], position, "is a missing value, but the row's choice set needs this key")
