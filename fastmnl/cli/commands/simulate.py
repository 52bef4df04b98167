"""fastmnl simulate"""

from typing import Annotated, Any

import fastmnl
from fastmnl.cli import options as o
from fastmnl.cli.diagnostics import report_diagnostics
lazy from fastmnl.cli.inputs import read_catalog_and_demand
lazy from fastmnl.cli.output import Output
lazy from fastmnl.cli.workers import open_process_pool

EXAMPLES = o.format_examples(
    "simulate fitted.csv -k 4 --budget 5000 --budget 50000 --method adaptive --method equal --plot error.png",
    "simulate fitted.csv -k 4 --target-loss 0.001",
)


@o.expand_option_groups
def simulate_experiments(
    file: o.TableFile,
    capacity: o.TestCapacity,
    output: o.PlotOptions,
    read_options: o.CatalogOptions,
    constraints: o.ConstraintOptions,
    features: o.ItemFeatures = None,
    demand: o.DemandFile = None,
    budget: Annotated[
        list[int] | None, o.option("--budget", "Customers per experiment. Repeat to compare.", min=0)
    ] = None,
    target_error: Annotated[
        float | None, o.option("--target-error", "Find the budget for this error probability.")
    ] = None,
    target_loss: Annotated[
        float | None, o.option("--target-loss", "Find the budget for this relative revenue loss.")
    ] = None,
    method: Annotated[list[o.Method] | None, o.option("--method", "By default adaptive. Repeat to compare.")] = None,
    runs: Annotated[int, o.option("--runs", "Replications per budget.", min=1)] = 200,
    rounds: o.Rounds = None,
    seed: o.Seed = 0,
    workers: o.Workers = 1,
) -> None:
    """Estimate the sample size of an experiment, taking the weights in FILE as true.

    FILE is as for `optimize`. The plot shows the error against the budget.
    """
    if bool(budget) + (target_error is not None) + (target_loss is not None) != 1:
        raise fastmnl.InputError("give one of --budget, --target-error and --target-loss")
    writer = Output(**vars(output), inputs=[file, demand])
    catalog, fitted_demand = read_catalog_and_demand(file, read_options, demand)
    report_diagnostics(catalog)
    problem = (catalog.exclude(constraints.exclude or ()), fitted_demand, capacity)
    options = {"rounds": rounds, "features": o.split_names(features) or None, **constraints.get_keywords()}
    results: dict[str, list[fastmnl.ErrorRate]] = {}
    methods = [str(name) for name in method or [o.Method.adaptive]]
    with open_process_pool(workers) as executor:
        for name in methods:
            settings: Any = {"runs": runs, "method": name, "seed": seed, "executor": executor, **options}
            budgets = budget or [fastmnl.required_budget(*problem, target_error, revenue_loss=target_loss, **settings)]
            results[name] = [
                fastmnl.error_rate(*problem, customer_count, **settings) for customer_count in sorted(budgets)
            ]
    writer.write_plot(lambda path: fastmnl.plots.plot_errors({"Error against budget": results}, path))
    rows = [{"method": [name], **result.to_dict()} for name, error_rates in results.items() for result in error_rates]
    writer.write({column_name: [row[column_name][0] for row in rows] for column_name in rows[0]}, {"runs": runs})
