"""fastmnl experiment"""

from typing import Annotated, Any

import typer

import fastmnl
from fastmnl.cli import options as o
from fastmnl.cli.diagnostics import report_diagnostics
from fastmnl.cli.terminal import print_to_stderr
lazy from fastmnl.cli.inputs import read_log_and_catalog
lazy from fastmnl.cli.output import Output
lazy from fastmnl.cli.targets import check_state_path
lazy from fastmnl.experiments.sheets import get_labeled_offers, has_unreported_results
lazy from fastmnl.io.state.locking import create_state_file

app = typer.Typer(
    help="Run an experiment that identifies the best assortment within a budget of customers.",
    epilog=o.format_examples(
        "experiment new test.npz catalog.csv --capacity 4 --budget 20000",
        "experiment ask test.npz -o sheet.csv",
        "experiment tell test.npz sheet.csv",
        "experiment result test.npz",
    ),
    no_args_is_help=True,
)


def _summarize_progress(experiment: fastmnl.Experiment) -> dict[str, object]:
    pending = {"pending": experiment.pending} if experiment.pending else {}
    return {"customers": experiment.customers, **pending, "budget": experiment.budget, "done": experiment.done}


@app.command(
    "new",
    epilog=o.format_examples(
        "experiment new test.npz catalog.csv -k 4 --budget 20000 --past-sales sales.csv",
        "experiment new test.npz catalog.csv -k 20 --budget 5000 --features brand,price --include Matcha",
    ),
)
@o.expand_option_groups
def create_experiment(
    state: o.StateFile,
    catalog: o.TableFile,
    capacity: o.TestCapacity,
    budget: Annotated[int, o.option("--budget", "Number of customers.", min=0)],
    read_options: o.LogOptions,
    item_options: o.ItemOptions,
    constraints: o.ConstraintOptions,
    features: o.ItemFeatures = None,
    method: Annotated[o.Method, o.option("--method", "How to choose the offers.")] = o.Method.adaptive,
    rounds: o.Rounds = None,
    past_sales: Annotated[
        str | None, o.option("--past-sales", "A log, as `fit` reads it, to start from.", metavar="FILE")
    ] = None,
    seed: o.Seed = 0,
    force: o.Force = False,
    output_format: o.OutputFormat = None,
) -> None:
    """Create an experiment on the items in CATALOG, which has the columns item and revenue."""
    check_state_path(state, [catalog, past_sales, read_options.footfall])
    if past_sales:
        log, items = read_log_and_catalog(past_sales, catalog, read_options, sheet_applies_to_log=False)
        report_diagnostics(log)
    else:
        log, items = None, fastmnl.read_catalog(catalog, **item_options.get_keywords())
    report_diagnostics(items)
    options: Any = {"rounds": rounds, "past_sales": log, "features": o.split_names(features) or None}
    items = items.exclude(constraints.exclude or ())
    experiment = fastmnl.Experiment(
        items, capacity, budget, method.value, seed, **options, **constraints.get_keywords()
    )
    create_state_file(experiment, state, force=force)
    Output(output_format).write({}, _summarize_progress(experiment))


@app.command("ask", epilog=o.format_examples("experiment ask test.npz -o sheet.xlsx"))
@o.expand_option_groups
def ask_offers(
    state: o.StateFile,
    output: o.OutputOptions,
    visitor: Annotated[
        str | None, o.option("--visitor", "List only the items to show to this visitor.", metavar="ID")
    ] = None,
) -> None:
    """Write the sheet of offers that the test needs next.

    Show each offer to about the planned number of customers. Then fill in purchases: the sales of each item, and on
    the row (no purchase) the no-purchase count.
    """
    writer = Output(**vars(output), inputs=[state], is_pipeable=True)
    experiment = fastmnl.Experiment.load(state)
    writer.check_sheet_overwrite(lambda path: has_unreported_results(experiment, path))
    if visitor is not None:
        offer = experiment.ask_one(visitor)
        items = offer.names or offer.items.tolist()
        writer.write({"item": items}, {"items": items, **_summarize_progress(experiment)})
        return
    writer.write(
        fastmnl.ask_sheet(experiment), {"offers": get_labeled_offers(experiment), **_summarize_progress(experiment)}
    )
    if experiment.done:
        print_to_stderr(f"The test is done; see: fastmnl experiment result {state}")


@app.command("tell", epilog=o.format_examples("experiment tell test.npz sheet.xlsx"))
@o.expand_option_groups
def tell_results(
    state: o.StateFile,
    file: o.TableFile,
    read_options: o.LogOptions,
    add: o.AddResults = False,
    correct: Annotated[
        bool, o.option("--correct", "Replace the results of these labels, as running totals do.")
    ] = False,
    count_column: o.CountColumn = None,
    output_format: o.OutputFormat = None,
) -> None:
    """Report a filled-in sheet, or any log that `fit` reads.

    Blank offers can be reported later. An offer that was already reported is not counted again. A late result counts
    for the round that planned its offer.
    """
    log = fastmnl.read_log(file, **read_options.get_keywords())
    with fastmnl.updating(fastmnl.Experiment, state) as experiment:
        report_counts = fastmnl.tell_sheet(experiment, log, add=add, correct=correct, count_column=count_column)
    report_diagnostics(report_counts)
    summary = {"offers_counted": report_counts.counted, "told_before": report_counts.told_before}
    Output(output_format).write({}, summary | _summarize_progress(experiment))


@app.command("untell", epilog=o.format_examples("experiment untell test.npz", "experiment untell test.npz sheet.xlsx"))
@o.expand_option_groups
def untell_results(
    state: o.StateFile,
    read_options: o.LogOptions,
    file: Annotated[str | None, typer.Argument(help="The sheet to retract. By default, the last one.")] = None,
    output_format: o.OutputFormat = None,
) -> None:
    """Retract a reported sheet. Then ask for a new one."""
    if file is None and read_options.get_keywords():
        raise fastmnl.InputError("reading options are given, but no FILE to read")
    log = None if file is None else fastmnl.read_log(file, **read_options.get_keywords())
    with fastmnl.updating(fastmnl.Experiment, state) as experiment:
        retracted_count = fastmnl.untell_sheet(experiment, log)
    Output(output_format).write({}, {"offers_taken_back": retracted_count, **_summarize_progress(experiment)})


@app.command(
    "update", epilog=o.format_examples("experiment update test.npz --sold-out Mocha --add-item 'Iced latte=4.20'")
)
@o.expand_option_groups
def update_experiment(
    state: o.StateFile,
    read_options: o.ItemOptions,
    sold_out: Annotated[
        list[str] | None, o.option("--sold-out", "An item to disable. Its data are kept.", metavar="ITEM")
    ] = None,
    restock: Annotated[list[str] | None, o.option("--restock", "An item to enable again.", metavar="ITEM")] = None,
    add_item: Annotated[
        list[str] | None, o.option("--add-item", "A new item and its revenue.", metavar="ITEM=REVENUE")
    ] = None,
    add_items: Annotated[
        str | None, o.option("--add-items", "A catalog of new items, with any features and groups.", metavar="FILE")
    ] = None,
    revenue: Annotated[
        list[str] | None, o.option("--revenue", "An item's new revenue.", metavar="ITEM=REVENUE")
    ] = None,
    budget: Annotated[int | None, o.option("--budget", "Total number of customers.", min=0)] = None,
    output_format: o.OutputFormat = None,
) -> None:
    """Change the catalog or the budget during an experiment. Then ask for a new sheet."""
    if add_items is None and read_options.get_keywords():
        raise fastmnl.InputError("reading options are given, but no --add-items file to read")
    with fastmnl.updating(fastmnl.Experiment, state) as experiment:
        if experiment.names is None:
            experiment.rename(range(experiment.revenues.size))
        if add_items:
            experiment.add_items(fastmnl.read_catalog(add_items, **read_options.get_keywords()))
        if add_item:
            names, revenues = o.parse_named_amounts("--add-item", add_item)
            experiment.add_items(revenues, names=names)
        if revenue:
            experiment.set_revenues(*o.parse_named_amounts("--revenue", revenue))
        if budget is not None:
            experiment.set_budget(budget)
        if sold_out:
            experiment.set_available(list(dict.fromkeys(sold_out)), False)
        if restock:
            experiment.set_available(list(dict.fromkeys(restock)), True)
    Output(output_format).write({}, _summarize_progress(experiment))


@app.command("result", epilog=o.format_examples("experiment result test.npz --plot weights.png"))
@o.expand_option_groups
def show_result(
    state: o.StateFile,
    output: o.PlotOptions,
    confidence: o.Confidence = 0.95,
    more: Annotated[
        int | None, o.option("--more", "Also estimate the gain from this many more customers.", min=1)
    ] = None,
) -> None:
    """Show the best assortment and the estimated weights. The plot shows the weights with confidence intervals."""
    writer = Output(**vars(output), inputs=[state])
    experiment = fastmnl.Experiment.load(state)
    if experiment.names is None:
        experiment.rename(range(experiment.revenues.size))
    result = experiment.result(confidence)
    writer.write_plot(result.plot)
    summary = {
        "items": result.names,
        "in_doubt": result.names_in_doubt,
        "revenue": result.revenue,
        "revenue_interval": result.revenue_interval,
        "cost_of_test": result.regret,
        "possible_gain": result.possible_gain,
    }
    if more:
        summary["likely_gain"] = experiment.likely_gain(more)
    report_diagnostics(result)
    writer.write(result.to_dict(), summary | _summarize_progress(experiment))
