"""Find the customers per week, which convert results per customer to weekly totals."""

from typing import Any, NamedTuple

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray
from fastmnl._utils.errors import InputError
from fastmnl._utils.option_names import format_option
from fastmnl.data.catalog import Catalog
from fastmnl.data.period_log import DAYS_PER_WEEK, PeriodLog, TimeAxis
from fastmnl.evaluation.result import Evaluation, StoreEvaluation
from fastmnl.io import columns
from fastmnl.models.period.parameters import CHAIN
from fastmnl.models.segment_columns import read_constant_column
from fastmnl.optimization.adapter import is_period_demand
from fastmnl.reports.options import REPORT


class Traffic(NamedTuple):
    weekly_customers: float
    description: str


def drop_unscaled_traffic(catalog: Catalog, demand: Any) -> Catalog:
    """Drop the column customers if `demand` saw no footfall: only its own traffic reproduces the logged units."""
    position = catalog.table.find_column(columns.CUSTOMERS)
    if position is None or not is_period_demand(demand) or demand.parameters.has_footfall:
        return catalog
    note = "the catalog's column customers is not used, because the log had no footfall"
    return catalog.with_columns({}, replaced=[catalog.table.column_names[position]]).with_notes([note])


def add_logged_traffic(catalog: Catalog, demand: Any, log: PeriodLog | None) -> Catalog:
    """Return a chain's `catalog` with each store's weekly customers in `log`, unless it has traffic already."""
    has_traffic = is_period_demand(demand) or catalog.table.find_column(columns.CUSTOMERS) is not None
    if has_traffic or log is None or log.store_names is None:
        return catalog
    position = catalog.table.require_column(columns.STORE)
    by_name = dict(zip(log.store_names, _count_weekly_customers(log), strict=False))
    customers = np.array([by_name.get(name, np.nan) for name in catalog.table.read_text(position)])
    catalog.table.check_cells(~np.isnan(customers), position, f"is not a store of {log.source}")
    return catalog.with_columns({"customers": customers})


def find_traffic(
    catalog: Catalog,
    demand: Any,
    evaluation: Evaluation,
    log: PeriodLog | None,
    weekly_customers: float | None,
    period_days: float | None,
) -> Traffic:
    """Return the traffic from the first source that has it. `catalog` is the one before `add_logged_traffic`."""
    if weekly_customers is not None:
        weekly_customers = checks.check_number("weekly_customers", weekly_customers, above=0)
        return Traffic(weekly_customers, f"Traffic is the given {weekly_customers:,.0f} customers a week.")
    chain = evaluation if isinstance(evaluation, StoreEvaluation) else None
    total = sum(comparison.customers for comparison in evaluation._comparisons)
    axis: Any = demand.state.axis if is_period_demand(demand) else log and TimeAxis.from_log(log)

    if (position := catalog.table.find_column(columns.CUSTOMERS)) is not None:
        if period_days is None and axis is None:
            raise InputError(
                f"{catalog.table.source} has customers per period, but the period's length is unknown; "
                f"set {format_option('period_days')} to 7 for a week, or to 1 for a day"
            )
        days = axis.period_length if period_days is None else checks.check_number("period_days", period_days, above=0)
        customers = total if chain else read_constant_column(catalog.table, position)
        return _convert_to_week(customers, days, log, "the catalog's column customers")
    if period_days is not None:
        raise InputError(f"{format_option('period_days')} needs the column customers in {catalog.table.source}")
    if is_period_demand(demand) and (chain is None or chain.period_days):
        if chain is None:
            store = demand._find_store(catalog)
            total = demand.state.customers[store].mean() * (demand.state.open_store_count if store == CHAIN else 1)
        source = (
            "the recent footfall in the log"
            if demand.parameters.has_footfall
            else "inferred from the logged sales, at an assumed no-purchase share"
        )
        # The demand's mean already counts a closed weekday as 0.
        return _convert_to_week(total, axis.period_length, None, source)
    if log is None:
        raise InputError(
            f"weekly totals need the traffic; set {format_option('weekly_customers')}, add the column customers to "
            f"{catalog.table.source}, or pass sales by date as {format_option('log')}"
        )
    customers = total if chain and log.store_names else _count_weekly_customers(log).sum()
    if log.counts_no_purchases:
        return Traffic(customers, f"Traffic is the recent footfall in the log: {customers:,.0f} customers a week.")
    description = f"Traffic is set so that the current assortment sells the log's recent {customers:,.0f} units a week."
    return Traffic(customers / (1 - evaluation.no_purchase_share), description)


def _convert_to_week(customers: float, period_days: float, log: PeriodLog | None, source: str) -> Traffic:
    open_days = DAYS_PER_WEEK
    if period_days == 1 and log is not None and log.days is not None and np.ptp(log.days) >= DAYS_PER_WEEK:
        open_days = np.unique(log.days % DAYS_PER_WEEK).size
    weekly_customers = float(customers * open_days / period_days)
    days = f" of {open_days} opening days" if open_days < DAYS_PER_WEEK else ""
    return Traffic(weekly_customers, f"Traffic is {source}: {weekly_customers:,.0f} customers a week{days}.")


def _count_weekly_customers(log: PeriodLog) -> FloatArray:
    """Return each store's recent mean. A log of purchases counts only buyers."""
    axis = TimeAxis.from_log(log)
    ages = axis.end - axis.compute_times(log)
    window = min(ages.max() + axis.period_length, max(REPORT.traffic_window, axis.period_length))
    # Whole weeks weight the weekdays equally.
    unit = axis.period_length if window < DAYS_PER_WEEK else max(axis.period_length, DAYS_PER_WEEK)
    window = window // unit * unit
    return np.bincount(log.stores, log.customers * (ages < window - axis.period_length / 2)) * DAYS_PER_WEEK / window
