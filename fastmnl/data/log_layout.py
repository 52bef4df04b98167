"""What a demand keeps of its log's layout, in order to read later tables in the same way."""

from typing import Annotated, Any, NamedTuple, Self

import numpy as np

from fastmnl._utils.checks import FloatArray
from fastmnl.data.period_log import PeriodLog, describe_periods, has_periods
from fastmnl.data.sales_log import SalesLog
from fastmnl.io.names import Names
from fastmnl.io.state.schema import Key


class LogLayout(NamedTuple):
    keywords: Annotated[dict[str, Any], Key("keywords")]
    """The arguments of `read_log` that name the log's columns and parse its dates."""
    has_counts: Annotated[bool, Key("has_counts")] = False
    """Whether an offer may have several customers."""
    has_price_totals: Annotated[bool, Key("has_price_totals")] = False
    period_kind: Annotated[str | None, Key("period_kind")] = None
    """The result of `describe_periods`, or None unless the log is by period."""
    store_names: Annotated[list[str] | None, Key("store_names")] = None
    usual_customers: Annotated[list[float] | None, Key("usual_customers")] = None
    """The recent mean per source period in each of `store_names`, and then over all stores."""
    has_exact_likelihood: Annotated[bool, Key("has_exact_likelihood")] = False
    """False for unequal sample weights, and for a transaction log, whose units are not independent choices."""
    is_purchase_only: Annotated[bool, Key("is_purchase_only")] = False

    @classmethod
    def from_log(cls, log: SalesLog, no_purchase_share: float | None) -> Self:
        keywords = log.layout_keywords | {"date_order": log.layout_decisions.get("date_order")}
        has_price_totals = "price=total" in (log.rows.describe_amount_bases() or "")
        is_weighted = log.sample_weights is not None and bool(np.ptp(log.sample_weights))
        layout = cls(
            keywords,
            log._has_counts,
            has_price_totals,
            has_exact_likelihood=not (is_weighted or has_periods(log)),
            is_purchase_only=not log.no_purchases.any(),
        )
        if not has_periods(log):
            return layout
        is_recent = log.is_recent
        stores, store_count = log.stores[is_recent], len(log.store_names or [None])
        customers = log.customers[is_recent] / (1 - (no_purchase_share or 0)) / log.pool_size
        counts, totals = (np.bincount(stores, weights, store_count) for weights in (None, customers))
        means = np.where(counts > 0, totals / counts.clip(1), customers.mean())
        return layout._replace(
            period_kind=describe_periods(log.period_names, log.days),
            store_names=log.store_names,
            usual_customers=[*means.tolist(), float(customers.mean())],
        )

    def get_usual_customers(self, log: PeriodLog) -> FloatArray:
        """Return the usual customers of each offer of `log`. A log without stores gets the total of all stores."""
        usual = np.array(self.usual_customers) * log.pool_size
        if log.store_names is None:
            return np.full(log.stores.size, usual[:-1].sum())
        return usual[Names(self.store_names or []).find_indices(log.store_names)][log.stores]


DEFAULT_LAYOUT = LogLayout({})
"""The layout of a demand that was saved without one."""
