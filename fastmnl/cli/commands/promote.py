"""fastmnl promote"""

from pathlib import Path
from typing import Annotated

import fastmnl
from fastmnl.cli import options as o
from fastmnl.cli.diagnostics import report_diagnostics
lazy from fastmnl.cli.inputs import read_catalog_and_demand
lazy from fastmnl.cli.output import Output

EXAMPLES = o.format_examples(
    "promote catalog.csv --demand demand.npz --item Assam --periods 7 --promotion display --ending .99",
    "promote catalog.csv --demand demand.npz --price Assam=3.49 --cost Assam=1.10 --plot promotion.png",
)


@o.expand_option_groups
def plan_promotion(
    file: o.TableFile,
    demand: Annotated[Path, o.option("--demand", "A demand that `fit --save` wrote for sales by period.")],
    output: o.PlotOptions,
    read_options: o.CatalogOptions,
    item: Annotated[list[str] | None, o.option("--item", "An item whose price to choose. May repeat.")] = None,
    price: Annotated[list[str] | None, o.option("--price", "A given price. May repeat.", metavar="ITEM=X")] = None,
    periods: Annotated[int, o.option("--periods", "The duration, in periods of the log.")] = 1,
    promotion: Annotated[
        list[str] | None, o.option("--promotion", "A promotion column of the log to set to 1.", metavar="NAMES")
    ] = None,
    cost: Annotated[
        list[str] | None, o.option("--cost", "A unit cost during the promotion. May repeat.", metavar="ITEM=X")
    ] = None,
    ending: Annotated[list[float] | None, o.option("--ending", "A price ending, as in .99. May repeat.")] = None,
) -> None:
    """Evaluate a temporary promotion, or choose its prices.

    FILE is a catalog with regular prices and costs. The gain is the category's total, and includes the dip after the
    promotion. The plot shows the profit in each period.
    """
    if bool(item) == bool(price):
        raise fastmnl.InputError("give either --item or --price")
    writer = Output(**vars(output), inputs=[file, demand])
    catalog, fitted_demand = read_catalog_and_demand(file, read_options, demand)
    assert fitted_demand is not None
    plan = fastmnl.plan_promotion(
        catalog,
        fitted_demand,
        item or _parse_amounts("--price", price),
        periods,
        promotions=o.split_names(promotion),
        costs=_parse_amounts("--cost", cost),
        endings=ending,
    )
    report_diagnostics(plan)
    writer.write_plot(plan.plot)
    writer.write(plan.to_dict(), plan.get_summary())


def _parse_amounts(option: str, texts: list[str] | None) -> dict[str, float]:
    amounts = {}
    for text in texts or ():
        name, _, amount = text.rpartition("=")
        try:
            amounts[name] = float(amount if name else "")
        except ValueError:
            raise fastmnl.InputError(f"{option} is {text!r}, but must be like Assam=3.49") from None
    return amounts
