"""fastmnl report"""

from pathlib import Path
from typing import Annotated, Any

import typer

import fastmnl
from fastmnl.cli import options as o
from fastmnl.cli.commands.price import PriceRuleOptions
from fastmnl.cli.diagnostics import report_diagnostics
lazy from fastmnl.cli.inputs import read_assortment_table, read_log_and_catalog
lazy from fastmnl.cli.targets import check_output_path
lazy from fastmnl.reports.page import format_headline
lazy from fastmnl.reports.result import check_report_path

EXAMPLES = o.format_examples(
    "report plan.csv --log sales.csv --demand demand.npz --rules rules.toml --currency $ -o report.html -o report.xlsx",
    "report plan.csv --catalog fitted.csv --weekly-customers 4000 -o report.html",
)


@o.expand_option_groups
def write_report(
    plan: Annotated[str, typer.Argument(help="A table from optimize, price or stores, or - for standard input.")],
    output_paths: Annotated[list[Path], o.option("--output", "An .html or .xlsx file to write. May repeat.", "-o")],
    rule_options: PriceRuleOptions,
    read_options: o.LogOptions,
    catalog: Annotated[
        str | None, o.option("--catalog", "The current items and prices. Default: from the log.", metavar="FILE")
    ] = None,
    log: Annotated[str | None, o.option("--log", "The sales log, for the backtest.", metavar="FILE")] = None,
    demand: Annotated[Path | None, o.option("--demand", "A demand that `fit --save` wrote.")] = None,
    current: Annotated[
        str | None, o.option("--current", "The current assortment, as a table like PLAN.", metavar="FILE")
    ] = None,
    unlisted: Annotated[
        str | None, o.option("--unlisted", "What happens to current items that PLAN omits.", metavar="keep|delist")
    ] = None,
    max_change: Annotated[
        float | None, o.option("--max-change", "The plan's maximum relative price change.", panel="Price rules")
    ] = None,
    weekly_customers: Annotated[float | None, o.option("--weekly-customers", "The traffic of all stores.")] = None,
    period_days: Annotated[
        float | None, o.option("--period-days", "The days that the catalog's column customers covers.")
    ] = None,
    backtest: Annotated[
        bool, o.option("--backtest/--no-backtest", "Refit the model to earlier parts of the log.")
    ] = True,
    currency: Annotated[str, o.option("--currency", "A symbol or code to put before amounts.", metavar="SYMBOL")] = "",
    title: Annotated[str, o.option("--title", "The heading of the page.")] = "Plan report",
) -> None:
    """Write a report on a plan, as an HTML page or a workbook.

    It has the units, sales value and profit per week, the gain with its confidence interval, each change with its
    reason, a backtest, and the assumptions. Give --log, --catalog or both. Given the price rules that the plan was made
    under, the report names the rule that holds each price.
    """
    for path in output_paths:
        check_report_path(path)
        check_output_path(path, [plan, catalog, log, demand, current, rule_options.rules, read_options.footfall])
    catalog_options = o.CatalogOptions(**{name: getattr(read_options, name, None) for name in vars(o.CatalogOptions())})
    source: Any
    if log and catalog:
        sales, source = read_log_and_catalog(log, catalog, read_options, sheet_applies_to_log=True)
    elif log:
        sales = source = fastmnl.read_log(log, **read_options.get_keywords())
    elif catalog:
        sales, source = None, fastmnl.read_catalog(catalog, **catalog_options.get_keywords())
    else:
        raise fastmnl.InputError("give --log, --catalog or both, for the current items and prices")
    if log:
        catalog_options.schema = None
    report = fastmnl.build_report(
        source,
        None if demand is None else fastmnl.Demand.load(demand),
        read_assortment_table(plan, catalog_options),
        sales,
        current=None if current is None else read_assortment_table(current, catalog_options),
        unlisted=unlisted,
        rules=rule_options.build_rules(),
        max_change=max_change,
        weekly_customers=weekly_customers,
        period_days=period_days,
        backtest=backtest,
        currency=currency,
        title=title,
    )
    report_diagnostics(report)
    for path in output_paths:
        report.save(path)
    print(format_headline(report._content))
