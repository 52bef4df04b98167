"""fastmnl optimize"""

from dataclasses import asdict, replace
from enum import StrEnum
from typing import Annotated, Any

import typer

import fastmnl
from fastmnl._utils.errors import InputError
from fastmnl.cli import options as o
from fastmnl.cli.diagnostics import report_diagnostics
from fastmnl.cli.rules import RuleOptions, SearchOptions, StabilityOptions
from fastmnl.cli.search_progress import SearchProgress
from fastmnl.cli.workers import ParallelOptions
lazy from fastmnl.cli.categories import raise_if_failed, report_category_diagnostics, summarize_categories
lazy from fastmnl.cli.inputs import load_schemas, read_catalog_and_demand
lazy from fastmnl.cli.output import Output
lazy from fastmnl.io.state.archive import read_state_kind
lazy from fastmnl.models import demands
lazy from fastmnl.optimization.result import summarize_changes

EXAMPLES = o.format_examples(
    "optimize catalog.csv --capacity 10",
    "optimize catalog.xlsx -k 10 --group-column brand --group-limit 2 --format json",
    "optimize catalog.csv --space-column width --space-limit 120 --group-column size --group-min 1",
    "optimize catalog.csv --position-effects 1,0.8,0.6",
    "optimize fitted.csv -k 10 --previous last-week.csv --change-cost 0.005 --max-additions 2",
    "optimize fitted.csv -k 10 --by category -o plans.csv",
)


class RespondentValueType(StrEnum):
    utility = "utility"
    weight = "weight"


@o.expand_option_groups
def optimize_assortment(
    context: typer.Context,
    file: o.TableFile,
    output: o.PlotOptions,
    constraints: o.ConstraintOptions,
    rule_options: RuleOptions,
    stability: StabilityOptions,
    search: SearchOptions,
    parallel: ParallelOptions,
    read_options: o.CatalogOptions,
    capacity: o.Capacity = None,
    demand: o.DemandFile = None,
    by: Annotated[
        str | None, o.option("--by", "Plan each value of this column, such as category, separately.", metavar="NAME")
    ] = None,
    respondents: Annotated[
        str | None,
        o.option("--respondents", "A table of each respondent's preferences, as the demand.", metavar="FILE"),
    ] = None,
    respondent_column: Annotated[
        str | None, o.reading_option("--respondent-column", "Respondent IDs. Default: respondent.")
    ] = None,
    respondent_values: Annotated[
        RespondentValueType | None,
        o.option("--respondent-values", "The type of values in --respondents, if ambiguous.", panel="Reading"),
    ] = None,
    logit_scale: Annotated[
        bool, o.option("--logit-scale", "Accept very large utilities in --respondents as raw.", panel="Reading")
    ] = False,
    no_purchase_weight: o.NoPurchaseWeight = 1.0,
    min_size: Annotated[int, o.constraint_option("--min-size", "Minimum assortment size.", min=0)] = 0,
    position_effects: Annotated[
        list[str] | None,
        o.option("--position-effects", "Also rank the items: each position's factor on weights.", metavar="1,0.8,..."),
    ] = None,
) -> None:
    """Find the assortment that maximizes expected revenue.

    FILE has the columns item, revenue, and weight or utility; for a nested logit, also nest and dissimilarity.
    The plot shows revenue against capacity. --group-column may repeat; its limits follow it.
    """
    writer = Output(**vars(output), inputs=[file, demand, respondents, stability.previous])
    rules = rule_options.build_rules(constraints, context)
    if respondents and demand:
        raise InputError("give either --demand or --respondents, not both")
    if not respondents and (respondent_column or respondent_values or logit_scale):
        raise InputError("--respondent-column, --respondent-values and --logit-scale need --respondents")
    choice_model: Any
    schemas = load_schemas(read_options, "catalog", *["respondents"] * bool(respondents))
    catalog_options = replace(read_options, schema=None)
    is_split = by is not None or (demand is not None and read_state_kind(demand) == demands.KIND)
    if is_split and (respondents or output.plot_path):
        raise InputError("--respondents and --plot do not apply to several categories; select one with --where")
    if parallel.scheduler and not is_split:
        raise InputError("--scheduler needs --by")
    catalog, choice_model = read_catalog_and_demand(
        file,
        catalog_options,
        None if is_split else demand,
        schema=schemas.get("catalog"),
        ladder=is_split or bool(constraints.group_column),
    )
    options: dict[str, Any] = {
        "no_purchase_weight": no_purchase_weight,
        "min_size": min_size,
        "include": constraints.include,
        "position_effects": _parse_position_effects(position_effects),
        "rules": rules,
        "stability": stability.build_stability(catalog_options if respondents else read_options),
        **asdict(search),
    }
    available = catalog.exclude(constraints.exclude or ())
    if is_split:
        fitted = None if demand is None else fastmnl.Demands.load(demand)
        with parallel.open_keywords() as keywords:
            plans = fastmnl.optimize_categories(available, fitted, capacity, by=by, **keywords, **options)
        report_diagnostics(catalog)
        report_category_diagnostics(plans.by, plans)
        summaries = {key: _build_summary(plan, is_json=True) for key, plan in plans.items()}
        writer.write(plans.to_dict(), summarize_categories(plans, summaries))
        raise_if_failed(plans)
        return
    if respondents:
        choice_model = fastmnl.read_respondents(
            respondents,
            catalog,
            respondent_values=respondent_values,
            respondent_column=respondent_column,
            logit_scale=logit_scale,
            schema=schemas.get("respondents"),
            decimal=read_options.decimal,
            encoding=read_options.encoding,
            summary_rows=read_options.summary_rows,
        )
    with SearchProgress() as progress:
        best = fastmnl.optimize(
            available, choice_model, capacity, progress=progress, threads=parallel.threads, **options
        )
    assert isinstance(best, fastmnl.NamedAssortment)
    report_diagnostics(best)
    summary = _build_summary(best, is_json=writer.is_json)
    progress.exit_if_interrupted(lambda: Output(output.output_format).write(best.to_dict(), summary, digits=15))
    writer.write_plot(best.plot)
    writer.write(best.to_dict(), summary, digits=15)


def _parse_position_effects(entries: list[str] | None) -> list[float] | None:
    if not entries:
        return None
    text = ",".join(entries)
    try:
        return [float(effect) for effect in text.split(",")]
    except ValueError:
        raise InputError(f"--position-effects is {text!r}, but must be numbers separated by commas") from None


def _build_summary(best: fastmnl.NamedAssortment, *, is_json: bool) -> dict[str, Any]:
    summary = {"items": best.names, "revenue": best.revenue, "no_purchase_probability": best.no_purchase_probability}
    if best.ranking is not None:
        summary["ranking"] = best.ranked_names
    summary |= summarize_changes(best)
    if best.changes is not None and not is_json:
        summary["removed"] = ", ".join(best.changes.removed) or "none"
    if best.searched or is_json:
        summary |= {"upper_bound": best.upper_bound, "gap": best.gap, "proven": best.proven}
    return summary
