"""fastmnl fit"""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, cast

import fastmnl
from fastmnl.cli import options as o
from fastmnl.cli.diagnostics import report_diagnostics
from fastmnl.cli.terminal import print_to_stderr
from fastmnl.cli.workers import ParallelOptions
lazy from fastmnl.cli.categories import raise_if_failed, report_category_diagnostics, summarize_categories
lazy from fastmnl.cli.inputs import read_log_and_catalog, split_log_and_read_catalog
lazy from fastmnl.cli.output import Output
lazy from fastmnl.cli.targets import check_state_path
lazy from fastmnl.estimation.mixed.specification import DISTRIBUTIONS
lazy from fastmnl.estimation.nested.demand import find_nests

EXAMPLES = o.format_examples(
    "fit till.csv --footfall footfall.csv --catalog catalog.csv --holdout 0.2 -o fitted.csv",
    "fit till.csv --where kind=tea --features price,item --per-item --save demand.npz -o fitted.csv",
    "fit survey.csv --features price,brand --person-column id --format json",
    "fit survey.csv --features price,brand --segments 4 --catalog products.csv -o fitted.csv",
    "fit survey.csv --features price,brand --random-coefficients price=lognormal,brand --save demand.npz",
    "fit sales.csv --features price,item --nests kind --catalog catalog.csv --save demand.npz",
    "fit till.csv --by category --features price,item --per-item --save demands.npz -o fitted.csv",
    "fit sales.csv --catalog catalog.csv | fastmnl optimize - -k 10",
)


@dataclass
class ModelOptions:
    """The options that specify the model, for `fit` and `backtest`."""

    features: Annotated[
        list[str] | None,
        o.option("--features", "Fit a coefficient per column or interaction a:b, not per item.", metavar="NAMES"),
    ] = None
    categories: Annotated[
        list[str] | None, o.option("--categories", "Numeric features to treat as categorical.", metavar="NAMES")
    ] = None
    price_by: Annotated[
        str | None,
        o.option("--price-by", "Fit a price coefficient per item, or per group in this column.", metavar="NAME"),
    ] = None
    common_price: Annotated[
        bool, o.option("--common-price", "Keep a common price coefficient, even if a test rejects it.")
    ] = False
    segments: Annotated[
        str, o.option("--segments", "Number of latent classes. With auto or 2-6, chosen on held-out data.", metavar="K")
    ] = "1"
    model: Annotated[
        str,
        o.option(
            "--model",
            "auto, period, nested, mixed or mnl. For sales by period with the features price,item, auto is period.",
            metavar="NAME",
        ),
    ] = "auto"
    nests: Annotated[
        str | None, o.option("--nests", "The column of the log or the catalog with each item's nest.", metavar="NAME")
    ] = None
    common_dissimilarity: Annotated[
        bool, o.option("--common-dissimilarity", "Fit one dissimilarity for all nests, instead of one each.")
    ] = False
    random_coefficients: Annotated[
        list[str] | None,
        o.option(
            "--random-coefficients",
            "Fit a mixed logit. These features' coefficients are normal, or lognormal as in price=lognormal.",
            metavar="NAMES",
        ),
    ] = None
    correlated: Annotated[bool, o.option("--correlated", "Estimate the random coefficients' correlations.")] = False
    draw_count: Annotated[int, o.option("--draw-count", "Draws per person of a mixed logit.")] = 600
    draw_method: Annotated[str, o.option("--draw-method", "halton or sobol.", metavar="NAME")] = "halton"
    no_purchase_share: Annotated[
        float | None,
        o.option(
            "--no-purchase-share", "The no-purchase share, for a log of purchases only. The period model needs none."
        ),
    ] = None

    def get_keywords(self) -> dict[str, Any]:
        """Return these options as keyword arguments for `fit_demand`."""
        return asdict(self) | {
            "features": o.split_names(self.features) or None,
            "categories": o.split_names(self.categories),
            "segments": _parse_segment_counts(self.segments),
            "random_coefficients": dict(map(_parse_distribution, o.split_names(self.random_coefficients))) or None,
        }


@o.expand_option_groups
def fit_demand(
    file: o.TableFile,
    model_options: ModelOptions,
    output: o.PlotOptions,
    read_options: o.LogOptions,
    parallel: ParallelOptions,
    by: Annotated[
        str | None, o.option("--by", "Fit each value of this column, such as category, separately.", metavar="NAME")
    ] = None,
    catalog: Annotated[
        str | None, o.option("--catalog", "A table of the items, to which the fit is added.", metavar="FILE")
    ] = None,
    per_item: Annotated[bool, o.option("--per-item", "Build the catalog from the items in the log.")] = False,
    competitors: Annotated[
        bool, o.option("--competitors/--no-competitors", "Keep logged items that the catalog lacks in the market.")
    ] = True,
    holdout: Annotated[
        float | None, o.option("--holdout", "Fraction of later periods, or of people, to hold out for validation.")
    ] = None,
    confidence: o.Confidence = 0.95,
    save: Annotated[
        Path | None, o.option("--save", "Save the demand, for --demand and for Python.", panel="Output")
    ] = None,
    members: Annotated[
        Path | None,
        o.option("--members", "Write each person's segment probabilities or mean coefficients here.", panel="Output"),
    ] = None,
) -> None:
    """Estimate preferences from a sales log.

    FILE is a sales log, with the columns date, item and quantity; or has a row for each item of each offer, with the
    columns situation, item and chosen; or has a row for each choice, with columns such as price_a and price_b. The
    notes state what was assumed. The plot shows the estimates with confidence intervals.
    """
    inputs = [file, catalog, read_options.footfall]
    writer = Output(**vars(output), inputs=inputs, is_pipeable=True)
    if save:
        check_state_path(save, [*inputs, output.output_path, output.plot_path])
    keywords = model_options.get_keywords()
    keywords |= {"competitors": competitors, "holdout": holdout, "confidence": confidence}
    is_mixed = keywords["random_coefficients"] is not None
    if members and keywords["segments"] == 1 and not is_mixed:
        raise fastmnl.InputError("--members needs --segments or --random-coefficients")
    if is_mixed and (catalog or per_item):
        raise fastmnl.InputError(
            "a mixed logit has no columns for --catalog or --per-item; write it with --save, and give that file to "
            "the next command as --demand"
        )
    members_writer = Output(None, members, inputs=[*inputs, output.output_path, save]) if members else None
    if catalog and per_item:
        raise fastmnl.InputError("give either --catalog or --per-item, not both")
    if by is not None:
        if members or output.plot_path:
            raise fastmnl.InputError("--members and --plot do not apply with --by; select one value with --where")
        parts, items = split_log_and_read_catalog(file, catalog, read_options, by)
        report_diagnostics(parts, items)
        keywords |= {"catalog": items, "per_item": per_item, "footfall": read_options.footfall}
        with parallel.open_keywords() as parallel_keywords:
            demands = fastmnl.fit_demands(parts, by, **parallel_keywords, **keywords)
        _write_demands(demands, writer, save)
        return
    if parallel.scheduler or parallel.threads:
        raise fastmnl.InputError("--scheduler and --threads need --by")
    if catalog:
        log, items = read_log_and_catalog(file, catalog, read_options, sheet_applies_to_log=True)
    else:
        log, items = fastmnl.read_log(file, **read_options.get_keywords()), None
    if model_options.nests is not None and items is not None:
        keywords["nests"] = find_nests(model_options.nests, log, items)
    demand = fastmnl.fit_demand(log, **keywords)
    fitted_catalog = None
    if items is not None or per_item or demand._is_per_item:
        fitted_catalog = demand.apply(log if items is None else items)
    report_diagnostics(demand, fitted_catalog)
    if demand.holdout is not None:
        print_to_stderr(_format_holdout_score(demand.holdout))
    if save:
        demand.save(save)
    if members_writer:
        members_writer.write(cast("fastmnl.SegmentedDemand | fastmnl.MixedDemand", demand).members(), {})
    writer.write_plot(demand.plot)
    table = demand._get_columns() if fitted_catalog is None else fitted_catalog.to_dict(as_written=writer.is_delimited)
    writer.write(table, _build_summary(demand, table), digits=10)


def _write_demands(demands: fastmnl.Demands, writer: Output, save: Path | None) -> None:
    report_category_diagnostics(demands.by, demands, demands._catalogs)
    summaries = {}
    for key, demand in demands.items():
        summaries[key] = _build_summary(demand, demands._catalogs.get(key, demand)._get_columns())
        if demand.holdout is not None:
            print_to_stderr(f"{demands.by} {key}, {_format_holdout_score(demand.holdout)}")
    if save:
        demands.save(save)
    table = demands._export_catalogs(as_written=writer.is_delimited) if demands._catalogs else demands.to_dict()
    writer.write(table, summarize_categories(demands, summaries))
    raise_if_failed(demands)


def _parse_segment_counts(text: str) -> int | range | str:
    first, is_range, last = text.partition("-")
    if text == "auto":
        return text
    if not first.isdecimal() or (is_range and not (last.isdecimal() and int(first) <= int(last))):
        raise fastmnl.InputError(f"--segments is {text!r}, but must be a whole number, a range such as 2-6, or auto")
    return range(int(first), int(last) + 1) if is_range else int(first)


def _parse_distribution(text: str) -> tuple[str, str]:
    """Split "price=lognormal". Any other suffix is a level, as in "brand=Acme"."""
    name, _, suffix = text.rpartition("=")
    return (name, suffix) if name and suffix in DISTRIBUTIONS else (text, "normal")


def _format_holdout_score(score: fastmnl.Score) -> str:
    forecast = ""
    if score.period_error is not None:
        forecast = f"the forecast error (WAPE) per item, store and period is {score.period_error:.1%}; "
        forecast += "summed over stores and periods, and given the customer counts, "
    return (
        f"held out: {score.customers:,.0f} customers; log-likelihood {score:,.1f}, against {score.baseline:,.1f} "
        f"with equal item weights; {forecast}the items' sales are predicted to within {score.sales_error:.1%}"
    )


def _build_summary(demand: fastmnl.Demand, table: Any) -> dict[str, Any]:
    summary = demand._summarize_estimates(table)
    if demand.holdout is not None:
        summary["holdout"] = demand.holdout.get_summary()
    summary |= {"customers": demand.customers, "log_likelihood": demand.log_likelihood}
    return summary | demand._get_information_criteria()
