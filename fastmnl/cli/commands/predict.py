"""fastmnl predict"""

from pathlib import Path
from typing import Annotated

import fastmnl
from fastmnl.cli import options as o
from fastmnl.cli.diagnostics import report_diagnostics
lazy from fastmnl.cli.output import Output

EXAMPLES = o.format_examples("predict plan.csv --demand demand.npz -o forecast.csv --plot forecast.png")


@o.expand_option_groups
def predict_sales(
    file: o.TableFile,
    demand: Annotated[Path, o.option("--demand", "A demand that `fit --save` wrote.")],
    output: o.PlotOptions,
    read_options: o.LogOptions,
) -> None:
    """Forecast the units sold in each row of a table.

    FILE has the layout of the fitted log, with a row per item, store and period, and needs no sales. Column names,
    date order and time zone default to the log's. The output is FILE with the column expected_units.
    """
    writer = Output(**vars(output), inputs=[file, demand, read_options.footfall], is_pipeable=True)
    forecast = fastmnl.Demand.load(demand).compute_forecast(file, **read_options.get_keywords())
    report_diagnostics(forecast)
    writer.write_plot(forecast.plot)
    summary = {"total_expected_units": float(forecast.expected_units.sum())}
    writer.write(forecast._get_columns(as_written=writer.is_delimited), summary)
