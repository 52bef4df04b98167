"""fastmnl backtest"""

from typing import Annotated

import fastmnl
from fastmnl.cli import options as o
from fastmnl.cli.commands.fit import ModelOptions
from fastmnl.cli.diagnostics import report_diagnostics
lazy from fastmnl.cli.output import Output

EXAMPLES = o.format_examples(
    "backtest till.csv --footfall footfall.csv --plot backtest.png",
    "backtest till.csv --model mnl --origin-count 6 --horizon 7 --format json",
)


@o.expand_option_groups
def run_backtest(
    file: o.TableFile,
    model_options: ModelOptions,
    output: o.PlotOptions,
    read_options: o.LogOptions,
    origin_count: Annotated[int | None, o.option("--origin-count", "Number of fits. Default: up to 4.", min=1)] = None,
    horizon: Annotated[
        int | None, o.option("--horizon", "Periods that each fit forecasts. Default: up to four weeks.", min=1)
    ] = None,
    aggregate: Annotated[
        str, o.option("--aggregate", "Compute a daily log's errors by week or by day.", metavar="week|period")
    ] = "week",
    by_item: Annotated[bool, o.option("--by-item", "Write a row per item, instead of per period.")] = False,
) -> None:
    """Measure forecast errors on the last periods of a sales log, beside naive forecasts.

    The model is refitted before each window. The features default to price and item if FILE has prices. WAPE is the
    sum of the absolute errors per item, store and period, divided by the units sold. A wape_ratio below 1 beats every
    baseline.
    """
    writer = Output(**vars(output), inputs=[file, read_options.footfall])
    keywords = model_options.get_keywords()
    log = fastmnl.read_log(file, **read_options.get_keywords())
    backtest = fastmnl.run_backtest(log, origin_count=origin_count, horizon=horizon, aggregate=aggregate, **keywords)
    report_diagnostics(backtest)
    writer.write_plot(backtest.plot)
    writer.write(backtest.item_errors if by_item else backtest._get_columns(), backtest.get_summary(), digits=3)
