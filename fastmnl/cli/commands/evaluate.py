"""fastmnl evaluate"""

from typing import Annotated, Any, cast

import typer

import fastmnl
from fastmnl.cli import options as o
from fastmnl.cli.diagnostics import report_diagnostics
lazy from fastmnl.cli.inputs import read_assortment_table, read_catalog_and_demand
lazy from fastmnl.cli.output import Output

EXAMPLES = o.format_examples(
    "evaluate catalog.csv proposal.csv --demand demand.npz --plot gain.png",
    "optimize fitted.csv -k 10 --format csv | fastmnl evaluate fitted.csv -",
)


@o.expand_option_groups
def evaluate_proposal(
    file: o.TableFile,
    proposal: Annotated[
        str, typer.Argument(help="A table from optimize, price or stores, or of changed prices, costs or features.")
    ],
    output: o.PlotOptions,
    read_options: o.CatalogOptions,
    demand: o.DemandFile = None,
    current: Annotated[
        str | None, o.option("--current", "The current assortment, as a table like PROPOSAL.", metavar="FILE")
    ] = None,
    unlisted: Annotated[
        str | None,
        o.option("--unlisted", "What happens to current items that PROPOSAL does not list.", metavar="keep|delist"),
    ] = None,
    no_purchase_share: Annotated[
        list[float] | None,
        o.option("--no-purchase-share", "A no-purchase share at which to report the gain. May repeat."),
    ] = None,
    by_store: Annotated[
        bool, o.option("--by-store", "For a chain, write a row per store, instead of per item.")
    ] = False,
) -> None:
    """Compare a proposed assortment and prices with the current ones.

    FILE is as for `optimize`. The current assortment is its rows with a yes in the column current, or else all
    available items. The plot shows the gain by item, and its sensitivity to the no-purchase share. If FILE has a row
    per store and item, as for `stores`, the results are totals per period.
    """
    writer = Output(**vars(output), inputs=[file, proposal, current, demand])
    catalog, fitted_demand = read_catalog_and_demand(file, read_options, demand)
    result = fastmnl.evaluate(
        catalog,
        fitted_demand,
        read_assortment_table(proposal, read_options),
        current=None if current is None else read_assortment_table(current, read_options),
        unlisted=unlisted,
        no_purchase_shares=no_purchase_share,
    )
    if by_store and not isinstance(result, fastmnl.StoreEvaluation):
        raise fastmnl.InputError(f"--by-store needs a row per store and item, which {file} does not have")
    report_diagnostics(result)
    writer.write_plot(result.plot)
    summary: dict[str, Any] = result.get_summary()
    by_share = zip(result.gain_by_share["no_purchase_share"], result.gain_by_share["gain"], strict=True)
    if writer.is_json:
        summary["gain_by_share"] = result.gain_by_share
        summary["destinations"] = result.destinations()
    else:
        summary |= {f"gain if {share:.1%} buy nothing": gain for share, gain in by_share}
    writer.write(cast(fastmnl.StoreEvaluation, result).store_totals if by_store else result.to_dict(), summary)
