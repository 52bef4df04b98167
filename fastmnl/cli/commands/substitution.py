"""fastmnl elasticities, fastmnl diversion and fastmnl wtp"""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

import fastmnl
from fastmnl.cli import options as o
from fastmnl.cli.diagnostics import report_diagnostics, report_note
lazy from fastmnl.cli.output import Output
lazy from fastmnl.models.customers import parse_customer

ELASTICITY_EXAMPLES = o.format_examples("elasticities catalog.csv --demand demand.npz --plot elasticities.png")
DIVERSION_EXAMPLES = o.format_examples("diversion catalog.csv --demand demand.npz -o diversion.csv")
WILLINGNESS_EXAMPLES = o.format_examples(
    "wtp --demand demand.npz", "wtp --demand demand.npz --price fee --customer income=60 --customer region=west"
)

_CatalogFile = Annotated[
    str | None, typer.Argument(help="A catalog with the demand's features. Optional if it has only item weights.")
]
_DemandFile = Annotated[Path, o.option("--demand", "A demand that `fit --save` wrote.")]


@o.expand_option_groups
def compute_elasticities(
    demand: _DemandFile, output: o.PlotOptions, read_options: o.CatalogOptions, file: _CatalogFile = None
) -> None:
    """Compute the own-price and cross-price elasticities of the current assortment.

    Each row gives the percent change in the sales of `item` per percent increase in the price of `price_of`, with a
    confidence interval. The plot is a heat map.
    """
    _write_matrix(fastmnl.Demand.compute_elasticities, demand, output, read_options, file)


@o.expand_option_groups
def compute_diversion_ratios(
    demand: _DemandFile, output: o.PlotOptions, read_options: o.CatalogOptions, file: _CatalogFile = None
) -> None:
    """Compute where the buyers of each item go if it is removed from the current assortment.

    Each row gives the fraction of the buyers of `item` who switch to `diverted_to`, or buy nothing, with a confidence
    interval. The plot is a heat map.
    """
    _write_matrix(fastmnl.Demand.compute_diversion_ratios, demand, output, read_options, file)


@o.expand_option_groups
def compute_willingness_to_pay(
    demand: _DemandFile,
    output: o.PlotOptions,
    price: Annotated[
        str | None, o.option("--price", "The feature that is in money, if it is not the price.", metavar="NAME")
    ] = None,
    customer: Annotated[
        list[str] | None,
        o.option("--customer", "A person-level feature's value. Repeat it for each.", metavar="NAME=VALUE"),
    ] = None,
) -> None:
    """Compute the willingness to pay for each feature, in each segment.

    Each row gives the price increase that offsets one unit of the feature, with a confidence interval.
    """
    writer = Output(**vars(output), inputs=[demand])
    fit = fastmnl.Demand.load(demand)
    if customer:
        fit = fit.select_customer(parse_customer(fit._design, customer))
    result = fit.compute_willingness_to_pay(price)
    for note in result.notes:
        report_note(note)
    writer.write_plot(result.plot)
    writer.write(result.to_dict(), {})


def _write_matrix(
    compute: Callable[[fastmnl.Demand, fastmnl.Catalog | None], fastmnl.SubstitutionMatrix],
    demand: Path,
    output: o.PlotOptions,
    read_options: o.CatalogOptions,
    file: str | None,
) -> None:
    writer = Output(**vars(output), inputs=[file, demand])
    if file is None and (keywords := read_options.get_keywords()):
        raise fastmnl.InputError(f"--{next(iter(keywords)).replace('_', '-')} needs a catalog FILE")
    catalog = None if file is None else fastmnl.read_catalog(file, **read_options.get_keywords())
    matrix = compute(fastmnl.Demand.load(demand), catalog)
    report_diagnostics(matrix)
    writer.write_plot(matrix.plot)
    writer.write(matrix.to_dict(), {})
