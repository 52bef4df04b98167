"""Choice data: the offer sets and their purchases, independent of the layout of the source table."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from typing import Any, Self

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InputError
from fastmnl._utils.option_names import format_option
from fastmnl._utils.results import Columns, Tabular
from fastmnl._utils.typing import ByName
from fastmnl.data.catalog import Catalog
from fastmnl.data.counts import CountArray, PurchaseRecords
from fastmnl.data.offers import Offers
from fastmnl.data.options import PERIODS
from fastmnl.data.row_view import RowView
from fastmnl.io.columns import as_column_names
from fastmnl.io.names import ABSENT, Names
lazy from fastmnl.data.logs.derived_catalog import PriceHistory, build_log_catalog
lazy from fastmnl.data.logs.promotions import find_promotion_columns

NO_PURCHASE = "(no purchase)"


@dataclass(frozen=True, eq=False, repr=False)
class SalesLog(Tabular, ByName):
    """Offer sets (choice sets) and their sales, as `read_log` returns them. An *entry* is one item of one offer.

    Attributes
    ----------
    names : the item names, in order of first appearance; None if the table has no item column.
    offers : the items of each offer.
    purchases : array, shape (entry_count,). The units sold.
    no_purchases : array, shape (offer_count,). The customers who chose the outside option.
    counts_no_purchases : whether the outside option is observed, so that a count of 0 is data and not missing.
    notes : the assumptions made by the reader, one string each.
    people, stores, periods, sample_weights : arrays, shape (offer_count,), or None. Periods are in chronological order.
    days : array, shape (period_count,). The day number of each period, or None if periods are not days or dates.
    by_period : whether the offers were inferred from a transaction log, one per store and period.
    dropped_rows : the number of source rows that the reader left out, by reason.

    Examples
    --------
    >>> log = fastmnl.read_log({"offer": [1, 1], "item": ["Mug", "Cap"], "purchases": [30, 20], "customers": [150] * 2})
    >>> log.names, log.purchases, log.no_purchases
    (['Mug', 'Cap'], array([30, 20]), array([100]))
    """

    names: list[str] | None
    offers: Offers
    purchases: CountArray
    no_purchases: CountArray
    counts_no_purchases: bool
    rows: RowView
    offer_names: Callable[[], list[str]]
    notes: tuple[str, ...] = ()
    people: IntArray | None = None
    stores: IntArray | None = None
    periods: IntArray | None = None
    days: IntArray | None = None
    sample_weights: FloatArray | None = None
    buyers: Callable[[Any], PurchaseRecords] | None = None
    by_period: bool = False
    person_labels: Callable[[], list[str]] = list
    dropped_rows: dict[str, int] = field(default_factory=dict)
    layout_decisions: dict[str, Any] = field(default_factory=dict)
    layout_keywords: dict[str, Any] = field(default_factory=dict)
    """The arguments of `read_log` that also apply to a forecast's table, given or inferred."""

    def __repr__(self) -> str:
        items = "" if self.names is None else f"{len(self.names):,} items, "
        return f"SalesLog({items}{self.offers.offer_count:,} offers, {self.purchases.sum():,.0f} purchases)"

    @property
    def source(self) -> str:
        """The name of the log in error messages."""
        return self.rows.table.source

    @property
    def decisions(self) -> dict[str, Any]:
        """The reader's decisions, as keyword arguments with which `read_log` repeats them without inference."""
        decisions = self.layout_decisions | {"amounts": self.rows.describe_amount_bases()}
        return {keyword: value for keyword, value in decisions.items() if value is not None}

    @property
    def offer_of_entry(self) -> IntArray:
        """The offer index of each entry, shape (entry_count,)."""
        return np.repeat(np.arange(self.offers.offer_count), self.offers.sizes)

    @property
    def customers(self) -> CountArray:
        """The purchases plus the no-purchases of each offer, shape (offer_count,)."""
        cumulative_purchases = np.append(0, self.purchases.cumsum())
        return np.diff(cumulative_purchases[self.offers.starts]) + self.no_purchases

    @property
    def _has_counts(self) -> bool:
        """Whether an offer may have several customers."""
        return self.by_period or bool(self.customers.max(initial=0) > 1)

    @property
    def is_recent(self) -> BoolArray:
        """A mask of the current offers: the last four weeks or periods of a transaction log, and otherwise all."""
        if not self.by_period or self.periods is None:
            return np.ones(self.offers.offer_count, np.bool_)
        if self.days is None:
            return self.periods > self.periods.max() - PERIODS.recent_period_count
        days = self.days[self.periods]
        return days > days.max() - PERIODS.recent_day_count

    def split(self, holdout: float = 0.2) -> tuple[Self, Self]:
        """Split the log into a training set and a holdout set, for out-of-sample validation.

        Parameters
        ----------
        holdout : the holdout fraction: of the last periods if the log has dates, else of the people, sampled with a
            fixed seed, else of the last offers.

        Returns
        -------
        The training log, and the holdout log to pass to `Demand.score`.

        Examples
        --------
        >>> fastmnl.read_log("examples/sales.csv").split(0.25)
        (SalesLog(12 items, 900 offers, ...), SalesLog(12 items, 300 offers, ...))
        """
        fraction = checks.check_number(format_option("holdout").rstrip("="), holdout, above=0, below=1)
        folds = np.arange(self.offers.offer_count)
        if self.periods is not None and np.ptp(self.periods):
            folds = np.unique(self.periods, return_inverse=True)[1]
        elif self.people is not None:
            people, folds = np.unique(self.people, return_inverse=True)
            folds = np.random.default_rng(0).permutation(people.size)[folds]
        fold_count = int(folds.max()) + 1
        if fold_count < 2:
            raise InputError(f"{self.source} has only one period, person or offer, so none can be held out")
        training_count = np.clip(round(fold_count * (1 - fraction)), 1, fold_count - 1)
        return self.select_offers(folds < training_count), self.select_offers(folds >= training_count)

    def select_offers(self, mask: BoolArray) -> Self:
        """Return the log of the offers where `mask` is True. Item indices are unchanged."""
        entries = np.flatnonzero(mask[self.offer_of_entry])
        names = ("no_purchases", "people", "stores", "periods", "sample_weights")
        per_offer = {name: getattr(self, name) for name in names}
        return replace(
            self,
            offers=Offers.from_sizes(self.offers.sizes[mask], self.offers.items[entries]),
            purchases=self.purchases[entries],
            rows=self.rows.select_rows(entries),
            offer_names=partial(_select_offer_names, self.offer_names, mask),
            **{name: values[mask] for name, values in per_offer.items() if values is not None},
        )

    def with_dropped_rows(self, row_counts: Mapping[str, int]) -> Self:
        """Return the log with `row_counts` added to `dropped_rows`. Reasons with a count of 0 are omitted."""
        return replace(self, dropped_rows=dict(Counter(row_counts) + Counter(self.dropped_rows)))

    def with_decisions(self, **decisions: str | Sequence[str] | None) -> Self:
        """Return the log with more `decisions`."""
        return replace(self, layout_decisions=self.layout_decisions | decisions)

    def get_weighted_counts(self) -> tuple[CountArray, CountArray]:
        """Return purchases and no-purchases times the sample weights, normalized to preserve the customer total."""
        if self.sample_weights is None:
            return self.purchases, self.no_purchases
        weights = self.sample_weights / np.average(self.sample_weights, weights=self.customers)
        return self.purchases * weights[self.offer_of_entry], self.no_purchases * weights

    def get_item_names(self) -> list[str]:
        """Return `names`, or raise `TableError` if the log has no item column."""
        if self.names is None:
            self.rows.table.raise_missing_column(self.rows.roles["item"])
        return self.names

    def get_person_names(self, people: IntArray) -> list[str]:
        """Return the names for the person indices `people`. An anonymous customer's name is ""."""
        labels = self.person_labels()
        return [labels[person] if person < len(labels) else "" for person in people.tolist()]

    def reindex_items(self, known_names: Names) -> tuple[Offers, IntArray]:
        """Return the offers and purchases with items reindexed to `known_names`, which must contain every item."""
        items = known_names.find_indices(self.get_item_names())[self.offers.items]
        self.rows.check_cells(items != ABSENT, self.rows.require_column("item"), "is not in the catalog")
        order = np.lexsort((items, self.offer_of_entry))
        is_duplicate = np.zeros(items.size, np.bool_)
        is_duplicate[order[1:]] = (np.diff(items[order]) == 0) & (np.diff(self.offer_of_entry) == 0)
        self.rows.check_cells(~is_duplicate, self.rows.require_column("item"), "is in the same offer twice")
        return Offers(self.offers.starts, items), np.rint(self.purchases).astype(np.int64)

    def catalog(self, columns: str | Sequence[str] | None = None, *, by_store: bool = False) -> Catalog:
        """Build a catalog of the items in the log.

        Parameters
        ----------
        columns : additional log columns to copy, such as a brand or the features of a fit.
        by_store : whether to return a row per store and item that it has sold, for `optimize_stores`.

        Returns
        -------
        A `Catalog` with the column item and, if the log has them, each item's price, cost and revenue. For a
        transaction log these are the regular amounts, without promotions, and promotion columns are 0. The column
        current marks the items offered in the last four weeks, and discontinued_in_log any others.

        Examples
        --------
        >>> list(fastmnl.read_log("examples/till.csv").catalog().to_dict())
        ['item', 'price', 'revenue', 'current']
        """
        offers = self.offer_of_entry
        history = None
        if self.by_period and self.stores is not None and self.periods is not None:
            history = PriceHistory(self.stores[offers], self.periods[offers], self.days, find_promotion_columns(self))
        names, column_names = self.get_item_names(), as_column_names(columns)
        store_names = getattr(self, "store_names", None) if by_store else None
        if by_store and store_names is None:
            raise InputError(
                f"{self.source} has no sales by store and period; name its stores with {format_option('store_column')}"
            )
        is_recent = self.is_recent[offers]
        return build_log_catalog(self.rows, names, self.offers.items, is_recent, column_names, history, store_names)

    _exports_arrays = True

    def to_dict(self) -> Columns:
        """Return the parsed log in long format, with one row per entry.

        Returns
        -------
        The columns offer, item, purchases and, unless only buyers were logged, customers.

        Examples
        --------
        >>> fastmnl.read_log("examples/sales.csv").to_dict()["item"][:2]
        ['Sencha', 'Matcha']
        """
        offer_of_entry = self.offer_of_entry
        exported: dict[str, Any] = {"offer": np.array(self.offer_names(), object)[offer_of_entry].tolist()}
        if self.names is not None:
            exported["item"] = np.array(self.names, object)[self.offers.items].tolist()
        exported["purchases"] = self.purchases
        if self.no_purchases.any():
            exported["customers"] = self.customers[offer_of_entry]
        return exported

    def _get_summary(self) -> Mapping[str, Any]:
        summary = {"notes": list(self.notes), "dropped_rows": self.dropped_rows}
        return {key: value for key, value in summary.items() if value}


def _select_offer_names(offer_names: Callable[[], list[str]], mask: BoolArray) -> list[str]:
    return list(compress(offer_names(), mask))
