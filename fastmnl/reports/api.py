"""Report on a plan in weekly amounts: `build_report`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastmnl._utils.errors import InputError, InputTypeError
from fastmnl._utils.typing import TableSource
from fastmnl.data.catalog import Catalog, as_catalog
from fastmnl.data.logs.reader import as_log
from fastmnl.data.period_log import has_periods
from fastmnl.data.sales_log import SalesLog
from fastmnl.evaluation.backtest_result import Backtest
from fastmnl.evaluation.counterfactuals import CONFOUNDING_NOTE, SELECTION_NOTE, evaluate, has_stores, read_plan_catalog
from fastmnl.evaluation.options import EVALUATION
from fastmnl.evaluation.result import Evaluation, StoreEvaluation
from fastmnl.evaluation.scenarios import ScenarioSource, read_scenario_table
from fastmnl.io.table_types import is_table
from fastmnl.optimization.adapter import ModelSource, is_period_demand
from fastmnl.optimization.pricing.rule_file import RuleSource, as_price_rules
from fastmnl.optimization.stores.inputs import list_column_names
from fastmnl.optimization.stores.result import StorePlan
from fastmnl.reports.changes import merge_stores, tabulate_changes
from fastmnl.reports.content import Content
from fastmnl.reports.limits import PriceLimits
from fastmnl.reports.markup import Currency
from fastmnl.reports.result import Report
from fastmnl.reports.traffic import add_logged_traffic, drop_unscaled_traffic, find_traffic
from fastmnl.reports.validation import get_forecast_errors, refit_demand

_BASIS = "The figures for now and for the plan are both predictions, so they can differ from recorded sales."
_PERIOD_BASIS = (
    "The figures for now and for the plan are both predictions for an average week at regular prices, after customers "
    "have adjusted. A week with promotions or a seasonal peak sells more."
)


def build_report(
    catalog: TableSource,
    demand: ModelSource,
    plan: ScenarioSource,
    log: SalesLog | TableSource | None = None,
    *,
    current: ScenarioSource | None = None,
    unlisted: str | None = None,
    rules: RuleSource = None,
    max_change: float | None = None,
    weekly_customers: float | None = None,
    period_days: float | None = None,
    backtest: Backtest | bool = True,
    currency: str = "",
    title: str = "Plan report",
) -> Report:
    """Report on a plan: its weekly totals and gain, each change with its reason, a backtest and the assumptions.

    Parameters
    ----------
    catalog, demand : as for `evaluate`. A `SalesLog` gives the catalog at current regular prices, and is also `log`.
    plan : a result of `optimize`, `optimize_prices` or `optimize_stores`, its table, or any proposal for `evaluate`.
    log : sales by date, for the backtest and the traffic: a `SalesLog`, or any source for `read_log`.
    current, unlisted : as for `evaluate`.
    rules, max_change : the price rules and the maximum change that the plan was made under. The report then names the
        one that holds each price. They do not affect any amount.
    weekly_customers : the traffic of all the stores. By default it comes from the catalog's column customers, or else
        from a `PeriodDemand`, or else from `log`.
    period_days : the length of the period of the catalog's column customers. By default, that of the demand or `log`.
    backtest : whether to refit the demand's model to earlier parts of `log`; or a result of `run_backtest` to show.
        Without one, the report shows the validation of a `PeriodDemand`.
    currency : a symbol or code to put before amounts, such as "$" or "CHF".
    title : the heading of the page.

    Returns
    -------
    A `Report`.

    Examples
    --------
    >>> demand = fastmnl.fit_demand("examples/sales.csv", features=["price", "item"])
    >>> plan = fastmnl.optimize_prices("examples/catalog.csv", demand, 8, max_change=0.1)
    >>> report = fastmnl.build_report("examples/catalog.csv", demand, plan, weekly_customers=2000, currency="$")
    >>> list(report.totals)
    ['units', 'sales value', 'profit']
    """
    if not is_table(catalog):
        raise InputTypeError(f"catalog is a {type(catalog).__name__}, but must be a table of items or a SalesLog")
    log = catalog if log is None and isinstance(catalog, SalesLog) else None if log is None else as_log(log)
    period_log = log if log is not None and has_periods(log) else None
    proposal, rules = read_scenario_table(plan), as_price_rules(rules)
    catalog = read_plan_catalog(catalog, list_column_names(demand, *rules), proposal)
    catalog = drop_unscaled_traffic(catalog if isinstance(catalog, Catalog) else as_catalog(catalog), demand)
    weighted = add_logged_traffic(catalog, demand, period_log) if has_stores(catalog, proposal) else catalog
    evaluation = evaluate(weighted, demand, proposal, current=current, unlisted=unlisted)
    traffic = find_traffic(catalog, demand, evaluation, period_log, weekly_customers, period_days)
    if not traffic.weekly_customers > 0 or not (customers := sum(store.customers for store in evaluation._comparisons)):
        raise InputError(f"the traffic of {catalog.table.source} is 0, but weekly totals need customers")
    scale = traffic.weekly_customers / customers

    table = tabulate_changes(evaluation, scale, PriceLimits(catalog, evaluation._comparisons, rules, max_change))
    totals = {
        name: table[name].sum(axis=0).tolist()
        for name in ("units", "sales value", "profit", "revenue")
        if name in table
    }
    measure = evaluation.measure if evaluation.measure in totals else "sales value"
    item_names, item_gains, _ = evaluation._sum_gains_by_item()
    notes = [note for note in evaluation.notes if not note.startswith((CONFOUNDING_NOTE, SELECTION_NOTE))]
    notes = [note.replace("each store counts as one customer", "all stores have equal traffic") for note in notes]
    result = (
        backtest if isinstance(backtest, Backtest) else refit_demand(demand, period_log, notes) if backtest else None
    )
    stores = _tabulate_stores(evaluation, scale) if isinstance(evaluation, StoreEvaluation) else None
    content = Content(
        title=title,
        currency=Currency(currency),
        measure=measure,
        totals={name: tuple(pair) for name, pair in totals.items()},
        interval=evaluation.interval and (evaluation.interval[0] * scale, evaluation.interval[1] * scale),
        confidence=getattr(demand, "confidence", EVALUATION.confidence),
        item_gains=dict(zip(item_names, (item_gains * scale).tolist(), strict=True)),
        changes=merge_stores(table, measure),
        store_changes=None if stores is None else table,
        stores=stores,
        rule_costs=_compute_rule_costs(plan, traffic.weekly_customers),
        forecast_errors=get_forecast_errors(demand, result),
        backtest=None if result is None else result._get_columns(),
        basis=_PERIOD_BASIS if is_period_demand(demand) else _BASIS,
        assumptions=[*_iter_assumptions(evaluation, measure), traffic.description],
        notes=list(dict.fromkeys([*notes, *getattr(demand, "notes", ()), *getattr(result, "notes", ())])),
    )
    return Report(
        measure=measure,
        gain=content.gain,
        interval=content.interval,
        totals=content.totals,
        weekly_customers=traffic.weekly_customers,
        evaluation=evaluation,
        notes=tuple(notes),
        dropped_rows=evaluation.dropped_rows,
        _content=content,
    )


def _tabulate_stores(evaluation: StoreEvaluation, scale: float) -> dict[str, Any]:
    table = {
        name.replace("_revenue", "").replace("proposed", "planned"): values
        for name, values in evaluation.store_totals.items()
    }
    return {name: values if name == "store" else values * scale for name, values in table.items()}


def _compute_rule_costs(plan: Any, weekly_customers: float) -> dict[str, float]:
    """A result has its rule costs per period for a chain, and otherwise per customer. A saved table has none."""
    if (costs := getattr(plan, "rule_costs", None)) is None:
        return {}
    scale = weekly_customers
    if isinstance(plan, StorePlan):
        table = plan.to_dict()
        scale /= sum(dict(zip(table["store"], table["customers"], strict=True)).values())
    return dict(zip(costs.names, (costs.costs * scale).tolist(), strict=True))


def _iter_assumptions(evaluation: Evaluation, measure: str) -> Iterator[str]:
    if any(
        not np.array_equal(before.price_steps, after.price_steps) for _, before, after, *_ in evaluation._comparisons
    ):
        yield (
            "Prices are observational: unless past prices were set at random, the response to price may be confounded "
            "with promotions, seasons or stockpiling. Run a price test in some stores or weeks (fastmnl bandit) first."
        )
    if evaluation.gain != evaluation.uncorrected_gain:
        yield (
            "An optimizer prefers the items that were overestimated. All figures are corrected for this selection "
            "bias, so they differ from the optimizer's own."
        )
    if evaluation.interval is not None:
        shared = " It allows for the errors that the stores share." * isinstance(evaluation, StoreEvaluation)
        yield f"The confidence interval covers the estimation error, but not a wrong model or a changed market.{shared}"
    yield {
        "profit": "Profit is sales value minus the catalog's unit costs. It omits the cost of making the changes.",
        "sales value": "Sales value is price times units. The gain is not a profit, since it omits costs.",
        "revenue": "Revenue is the catalog's column revenue times units.",
    }[measure]
    yield "The plan is assumed not to affect traffic, other categories, costs or competitors' prices."
