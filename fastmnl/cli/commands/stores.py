"""fastmnl stores"""

from dataclasses import asdict, replace
from functools import partial
from typing import Annotated, Any

import typer

import fastmnl
from fastmnl._utils.errors import InputError
from fastmnl.cli import options as o
from fastmnl.cli.commands.price import PriceLimitOptions, PriceRuleOptions
from fastmnl.cli.diagnostics import report_diagnostics
from fastmnl.cli.rules import RuleOptions, SearchOptions, StabilityOptions
from fastmnl.cli.terminal import print_to_stderr
from fastmnl.cli.workers import ParallelOptions
lazy from fastmnl.cli.inputs import load_schemas
lazy from fastmnl.cli.output import Output
lazy from fastmnl.data.schema import merge_schema
lazy from fastmnl.io.state.archive import read_state_kind
lazy from fastmnl.io.writers import as_lists
lazy from fastmnl.models import demands
lazy from fastmnl.optimization.stores.inputs import read_catalog_or_log

EXAMPLES = o.format_examples(
    "stores stores.csv --capacity 20 --core-size 12 -o plan.csv",
    "stores stores.csv --capacity 20 --max-assortments 4 --previous plan.csv --max-additions 3",
    "stores sales.csv --demand demand.npz -k 9 --price-zones store --rules rules.toml --max-change 0.1 -o plan.csv",
)
_price_option = partial(o.option, panel="Prices")


@o.expand_option_groups
def optimize_stores(
    context: typer.Context,
    file: o.TableFile,
    output: o.PlotOptions,
    constraints: o.ConstraintOptions,
    rule_options: RuleOptions,
    price_limits: PriceLimitOptions,
    price_rule_options: PriceRuleOptions,
    stability: StabilityOptions,
    search: SearchOptions,
    parallel: ParallelOptions,
    read_options: o.CatalogOptions,
    capacity: o.Capacity = None,
    demand: o.DemandFile = None,
    core_size: Annotated[
        int | None, o.constraint_option("--core-size", "Number of items that every store offers.", min=0)
    ] = None,
    max_assortments: Annotated[
        int | None, o.constraint_option("--max-assortments", "Maximum number of distinct assortments.", min=1)
    ] = None,
    min_size: Annotated[int, o.constraint_option("--min-size", "Minimum assortment size.", min=0)] = 0,
    price_zones: Annotated[
        str | None,
        _price_option("--price-zones", "Optimize prices: per store, chain, or value of a column.", metavar="NAME"),
    ] = None,
    rule_costs: Annotated[bool, _price_option("--rule-costs", "Also search for the cost of each price rule.")] = False,
    store_column: Annotated[str | None, o.reading_option("--store-column", "Store names. Default: store.")] = None,
    by: Annotated[
        str | None, o.option("--by", "Plan each value of this column, such as category, separately.", metavar="NAME")
    ] = None,
) -> None:
    """Find an assortment, and optionally prices, for each store of a chain.

    FILE has a row per store and item, with the columns store, item, revenue (or price and cost), and weight unless
    --demand is given. It may have customers and capacity per store. Or FILE is the sales log that --demand was fitted
    to. Totals are per period. If a store or a category fails, the rest are written and the exit status is 1.
    """
    writer = Output(**vars(output), inputs=[file, demand, stability.previous, price_rule_options.rules])
    if price_zones is None:
        # --change-cost applies to the additions and removals, and to the new prices if there are any.
        price_rule_options = replace(price_rule_options, change_cost=None)
    rules = [*rule_options.build_rules(constraints, context), *price_rule_options.build_rules()]
    fitted: Any = None
    if demand is not None:
        fitted = (fastmnl.Demands if read_state_kind(demand) == demands.KIND else fastmnl.Demand).load(demand)
    schemas, keywords = load_schemas(read_options, "catalog", "log"), replace(read_options, schema=None).get_keywords()
    source: Any = file
    if "log" in schemas:
        schema = merge_schema(schemas["log"], "log", store_column=store_column)
        source = fastmnl.read_log(file, schema=schema, **keywords)
    schema = merge_schema(schemas.get("catalog"), "catalog", **keywords)
    catalog = read_catalog_or_log(source, fitted, [by, price_zones, *rules], schema, store_column)
    with parallel.open_keywords() as execution:
        plan = fastmnl.optimize_stores(
            catalog.exclude(constraints.exclude or ()),
            fitted,
            capacity,
            core_size=core_size,
            max_assortments=max_assortments,
            min_size=min_size,
            include=constraints.include,
            rules=rules,
            stability=stability.build_stability(replace(read_options, schema=None)),
            price_zones=price_zones,
            **asdict(price_limits),
            store_column=store_column,
            by=by,
            **asdict(search),
            **execution,
        )
    report_diagnostics(plan)
    writer.write_plot(plan.plot)
    writer.write(plan.to_dict(), _build_summary(plan, is_json=writer.is_json, has_rule_costs=rule_costs), digits=8)
    if output.output_path:
        quantity = "profit" if plan.is_profit else "revenue"
        previous = "" if plan.previous_revenue is None else f", against {plan.previous_revenue:,.2f} before"
        gap = f"; gap {plan.gap:.2%}" if plan.upper_bound < float("inf") else ""
        print_to_stderr(f"total {quantity} per period: {plan.total_revenue:,.2f}{previous}{gap}")
    if plan.failures:
        raise InputError(f"the plan is written, but lacks {len(plan.failures):,} of the stores or categories")


def _build_summary(plan: fastmnl.StorePlan, *, is_json: bool, has_rule_costs: bool) -> dict[str, Any]:
    summary = dict(plan._get_summary())
    costs = as_lists(plan.rule_costs.to_dict()) if has_rule_costs else {}
    rules = [dict(zip(costs, row, strict=True)) for row in zip(*costs.values(), strict=True)]
    if is_json:
        failures = {"/".join(key) if type(key) is tuple else key: message for key, message in plan.failures.items()}
        summary |= {"total_revenue": plan.total_revenue, "core": plan.core_names, "failures": failures}
        return summary | {"removals": as_lists(plan.get_removals())} | ({"rules": rules} if rules else {})
    if plan.core_names:
        summary["core"] = ", ".join(plan.core_names)
    return summary | {f"cost of {rule['rule']}": rule["cost"] for rule in rules}
