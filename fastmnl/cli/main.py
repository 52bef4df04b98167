"""The `fastmnl` command."""

import atexit
import gc
import io
import logging
import os
import sys
import warnings
from typing import Annotated

import typer

import fastmnl
from fastmnl._utils.option_names import use_cli_option_names
from fastmnl.cli.commands import (
    backtest,
    bandit,
    build,
    evaluate,
    experiment,
    fit,
    inspect,
    optimize,
    predict,
    price,
    promote,
    report,
    simulate,
    stores,
    substitution,
)
from fastmnl.cli.diagnostics import collect_diagnostics, report_warning
from fastmnl.cli.options import format_examples, option
from fastmnl.cli.rules import OrderedCommand
from fastmnl.cli.terminal import print_to_stderr

app = typer.Typer(
    help="Assortment optimization, pricing, demand estimation and experiments under logit choice models.",
    epilog=format_examples("fit sales.csv --catalog catalog.csv -o fitted.csv", "optimize fitted.csv --capacity 10"),
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("optimize", epilog=optimize.EXAMPLES, cls=OrderedCommand)(optimize.optimize_assortment)
app.command("price", epilog=price.EXAMPLES)(price.optimize_prices)
app.command("stores", epilog=stores.EXAMPLES, cls=OrderedCommand)(stores.optimize_stores)
app.command("promote", epilog=promote.EXAMPLES)(promote.plan_promotion)
app.command("inspect", epilog=inspect.EXAMPLES)(inspect.inspect_table)
app.command("fit", epilog=fit.EXAMPLES)(fit.fit_demand)
app.command("backtest", epilog=backtest.EXAMPLES)(backtest.run_backtest)
app.command("predict", epilog=predict.EXAMPLES)(predict.predict_sales)
app.command("evaluate", epilog=evaluate.EXAMPLES)(evaluate.evaluate_proposal)
app.command("report", epilog=report.EXAMPLES)(report.write_report)
app.command("elasticities", epilog=substitution.ELASTICITY_EXAMPLES)(substitution.compute_elasticities)
app.command("diversion", epilog=substitution.DIVERSION_EXAMPLES)(substitution.compute_diversion_ratios)
app.command("wtp", epilog=substitution.WILLINGNESS_EXAMPLES)(substitution.compute_willingness_to_pay)
app.command("simulate", epilog=simulate.EXAMPLES)(simulate.simulate_experiments)
app.add_typer(experiment.app, name="experiment")
app.add_typer(bandit.app, name="bandit")
app.command("build-c", epilog=format_examples("build-c build --cpu native"))(build.build_c)
app.command("warmup", epilog=format_examples("warmup assortment"))(build.compile_kernels)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"fastmnl {fastmnl.__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[bool, option("--version", "Print the version.", callback=_print_version, is_eager=True)] = False,
) -> None:
    pass


class _CompileNoticeHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_to_stderr("Compiling kernels for this machine; later runs use the cache.")
        self.setLevel(logging.CRITICAL)


def run(arguments: list[str] | None = None) -> None:
    """Run one command. It ends in SystemExit, unless there is a bug: other exceptions keep their traceback."""
    with warnings.catch_warnings(), use_cli_option_names(), collect_diagnostics():
        warnings.showwarning = report_warning
        try:
            app(arguments, prog_name="fastmnl")
        except OSError as error:
            has_filename = error.strerror and error.filename
            print_to_stderr(f"error: {error.filename}: {error.strerror}" if has_filename else f"error: {error}")
        except MemoryError:
            print_to_stderr("error: there is not enough memory for this input")
        except fastmnl.FastmnlError as error:
            print_to_stderr(f"error: {error}")
    sys.exit(1)


def main() -> None:
    # Imports create many long-lived objects, so the default garbage collection threshold only costs time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    if os.isatty(2):
        logging.getLogger("fastmnl").setLevel(logging.INFO)
        logging.getLogger("fastmnl").addHandler(_CompileNoticeHandler())
    run()
