"""fastmnl price"""

from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import fastmnl
from fastmnl.cli import options as o
from fastmnl.cli.diagnostics import report_diagnostics
from fastmnl.cli.rules import SearchOptions
from fastmnl.cli.search_progress import SearchProgress
lazy from fastmnl.cli.inputs import read_catalog_and_demand
lazy from fastmnl.cli.output import Output
lazy from fastmnl.io.writers import as_lists
lazy from fastmnl.optimization.stopping_criteria import DEFAULT_GAP

EXAMPLES = o.format_examples(
    "price fitted.csv --capacity 10 --max-change 0.1 --ending .49 --ending .99",
    "price catalog.csv --sensitivity 0.4 --format json",
    "price fitted.csv --rules rules.toml --max-price-changes 5 --min-volume 0.97",
)
_price_option = partial(o.option, panel="Prices")
_rule_option = partial(o.option, panel="Price rules")


@dataclass
class PriceLimitOptions:
    max_change: Annotated[float | None, _price_option("--max-change", "Maximum relative price change, as in 0.1.")] = (
        None
    )
    endings: Annotated[list[float] | None, _price_option("--ending", "A price ending, as in .99. May repeat.")] = None
    price_step: Annotated[
        float | None, _price_option("--price-step", "The distance between prices with one ending.")
    ] = None
    extrapolate: Annotated[bool, _price_option("--extrapolate", "Allow prices beyond those in the log.")] = False


@dataclass
class PriceRuleOptions:
    rules: Annotated[Path | None, _rule_option("--rules", "A TOML file of price rules.", metavar="FILE")] = None
    max_price_changes: Annotated[
        int | None, _rule_option("--max-price-changes", "Maximum number of changed items.", metavar="N", min=0)
    ] = None
    change_cost: Annotated[
        float | None, _rule_option("--change-cost", "The cost of a change, in profit per customer.", min=0)
    ] = None
    min_volume: Annotated[
        float | None, _rule_option("--min-volume", "Minimum units relative to current prices, as in 0.97.")
    ] = None
    min_margin: Annotated[
        float | None, _rule_option("--min-margin", "Minimum total profit over total sales value, as in 0.3.")
    ] = None
    same_price: Annotated[
        str | None, _rule_option("--same-price", "A column whose groups have one price each.", metavar="NAME")
    ] = None
    keep_assortment: Annotated[bool, _rule_option("--keep-assortment", "Change only prices.")] = False

    def build_rules(self) -> list[Any]:
        """Return the rules of the file, and then those of the other options."""
        rules: list[Any] = [] if self.rules is None else fastmnl.read_price_rules(self.rules)
        rule_type: Any
        for flag, rule_type, value in (
            ("--max-price-changes", fastmnl.MaxPriceChanges, self.max_price_changes),
            ("--change-cost", fastmnl.PriceChangeCost, self.change_cost),
            ("--min-volume", fastmnl.MinVolume, self.min_volume),
            ("--min-margin", fastmnl.MinMargin, self.min_margin),
        ):
            if value is not None:
                rules.append(rule_type(value, name=f"{flag} {value:g}"))
        if self.same_price is not None:
            rules.append(fastmnl.SamePrice(per=self.same_price, name=f"--same-price {self.same_price}"))
        return rules + [fastmnl.KeepAssortment(name="--keep-assortment")] * self.keep_assortment


def _summarize_rules(best: fastmnl.PricePlan, is_json: bool, has_costs: bool) -> dict[str, Any]:
    summary = best._summarize_changes()
    if best.removed_names:
        summary["removed"] = list(best.removed_names) if is_json else ", ".join(best.removed_names)
    if not has_costs:
        return summary
    rows = list(zip(*as_lists(best.rule_costs.to_dict()).values(), strict=True))
    if is_json:
        return summary | {"rules": [dict(zip(best.rule_costs.to_dict(), row, strict=True)) for row in rows]}
    for number, (name, is_binding, cost, max_cost) in enumerate(rows, start=1):
        text = f"{name} binds, and costs {cost:.4g}" if is_binding else f"{name} does not bind"
        is_uncertain = max_cost - cost > 2 * DEFAULT_GAP * abs(best.profit)
        summary[f"rule {number}"] = f"{text} (upper bound on its cost: {max_cost:.4g})" if is_uncertain else text
    return summary


def _parse_number_or_column_name(text: str | None) -> float | str | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        return text


@o.expand_option_groups
def optimize_prices(
    file: o.TableFile,
    output: o.PlotOptions,
    constraints: o.ConstraintOptions,
    price_limits: PriceLimitOptions,
    rule_options: PriceRuleOptions,
    search: SearchOptions,
    read_options: o.CatalogOptions,
    capacity: o.Capacity = None,
    demand: o.DemandFile = None,
    sensitivity: Annotated[
        float | None, o.option("--sensitivity", "The utility lost per unit of price, for all items.")
    ] = None,
    min_price: Annotated[
        str | None, _price_option("--min-price", "Minimum price, or a column name.", metavar="X")
    ] = None,
    max_price: Annotated[
        str | None, _price_option("--max-price", "Maximum price, or a column name.", metavar="X")
    ] = None,
    previous: Annotated[
        Path | None, _rule_option("--previous", "An earlier plan, as the current items and prices.", metavar="FILE")
    ] = None,
    no_rule_costs: Annotated[bool, _rule_option("--no-rule-costs", "Skip the search for each rule's cost.")] = False,
    no_purchase_weight: o.NoPurchaseWeight = 1.0,
) -> None:
    """Find the assortment and the prices that maximize expected profit.

    FILE has the columns item, cost, base_utility and sensitivity, as `fit --features ... --catalog ...` writes them.
    At price p, an item's utility is base_utility - sensitivity * p, or base_utility - log_price_sensitivity * log(p).
    Prices stay within the range in the log. The plot shows what each item adds to the profit.

    With price rules, an item may keep its current price, and the assortment changes only under --capacity,
    --group-limit or an assortment rule. The result gives the profit per customer that each rule costs.
    """
    writer = Output(**vars(output), inputs=[file, demand, rule_options.rules, previous])
    rules = rule_options.build_rules()
    catalog, fitted_demand = read_catalog_and_demand(file, read_options, demand)
    catalog = catalog.exclude(constraints.exclude or ())
    has_costs = bool(rules) and not no_rule_costs
    limits = asdict(search)
    if has_costs:
        # The rule costs get a second search with the same limits. An invalid limit is reported as given.
        limits |= {name: value / 2 for name in ("work_limit", "time_limit") if (value := limits[name] or 0) > 0}
    with SearchProgress() as progress:
        best = fastmnl.optimize_prices(
            catalog,
            fitted_demand,
            sensitivity,
            capacity,
            no_purchase_weight=no_purchase_weight,
            min_prices=_parse_number_or_column_name(min_price),
            max_prices=_parse_number_or_column_name(max_price),
            **asdict(price_limits),
            rules=rules or None,
            previous=previous,
            progress=progress,
            **limits,
            **constraints.get_keywords(),
        )
    assert isinstance(best, fastmnl.NamedPricedAssortment)
    report_diagnostics(best)
    summary = {"items": best.names, "prices": best.prices.tolist(), "profit": best.profit}
    if best.gap or writer.is_json:
        summary |= {"upper_bound": best.upper_bound, "gap": best.gap, "proven": best.proven}
    progress.exit_if_interrupted(lambda: Output(output.output_format).write(best.to_dict(), summary))
    summary |= _summarize_rules(best, writer.is_json, has_costs)
    writer.write_plot(best.plot)
    writer.write(best.to_dict(), summary)
