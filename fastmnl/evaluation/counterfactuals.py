"""Counterfactual comparison of a proposed assortment, prices and promotions with the current ones."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray
from fastmnl._utils.diagnostics import sum_dropped_rows
from fastmnl._utils.errors import InputTypeError, TableError
from fastmnl._utils.option_names import format_option
from fastmnl._utils.typing import ByName, TableSource
from fastmnl.data.catalog import Catalog, read_catalog
from fastmnl.data.sales_log import SalesLog
from fastmnl.data.series import align_arguments, resolve_labeled_items
from fastmnl.evaluation.options import EVALUATION
from fastmnl.evaluation.outcomes import Comparison, Outcome, build_outcome, get_base_margins
from fastmnl.evaluation.result import Evaluation, StoreEvaluation
from fastmnl.evaluation.scenarios import (
    AMOUNT_TOLERANCE,
    Scenario,
    ScenarioSource,
    parse_scenario,
    read_scenario_table,
    resolve_unlisted_items,
)
from fastmnl.evaluation.stores import StoreScenarios, is_store_plan
from fastmnl.evaluation.uncertainty import GainEstimate, correct_selection_bias
from fastmnl.io import columns
from fastmnl.io.table_types import is_table
from fastmnl.models.matching import CatalogModel
from fastmnl.optimization.adapter import ModelSource, adapt_model, is_model, match_model
from fastmnl.optimization.stores.inputs import list_column_names

CONFOUNDING_NOTE = (
    "unless the log's prices were randomized, their effect may be confounded with promotions, seasons or "
    "stockpiling, which the interval does not cover; confirm the new prices with a price test (fastmnl bandit)"
)
SELECTION_NOTE = "the gain is corrected for selection bias"
_BISECTION_COUNT = 60
_MAX_UTILITY_SHIFT = 50.0


def evaluate(
    catalog: ArrayLike | TableSource,
    demand: ModelSource = None,
    proposal: ScenarioSource | None = None,
    *,
    current: ScenarioSource | None = None,
    unlisted: str | None = None,
    no_purchase_shares: Sequence[float] | None = None,
) -> Evaluation:
    """Compare a proposed assortment, prices and promotions with the current ones: the gain and the diversion of demand.

    If the weights have standard errors, they are shrunk by empirical Bayes, which corrects the selection bias of a
    proposal that was optimized on them (the optimizer's curse). The confidence interval uses the delta method, at the
    demand's confidence level. It covers the uncertainty of the parameters, not misspecification.

    Parameters
    ----------
    catalog, demand : as for `optimize`: a catalog and its demand, or revenues and weights. For a chain, as for
        `optimize_stores`: a catalog with a row per store and item, or a `SalesLog` with stores.
    proposal : a result of `optimize` or `optimize_prices`, item names or indices, a dict of prices by name, or a table
        with the column item and any of price, cost, available and the demand's features. A blank cell is no change.
        For a chain, a `StorePlan` or such a table with the column store.
    current : the current assortment, in any of those forms. By default, the rows that the catalog's column current
        marks, or else all available rows, at the catalog's prices.
    unlisted : "keep" or "delist", for the current items that the proposal does not list. By default, a result or a list
        of items delists them, and a table that changes costs or features keeps them. A dict or a table that changes
        only prices or availability is ambiguous, and raises an error.
    no_purchase_shares : alternative current no-purchase shares at which to compute the gain, as a sensitivity analysis.

    Returns
    -------
    An `Evaluation`, or for a chain a `StoreEvaluation`.

    Examples
    --------
    >>> fastmnl.evaluate({"item": ["Mug", "Cap"], "revenue": [1, 9], "weight": [2, 1]}, None, ["Cap"])
    Evaluation(current_revenue=2.75, proposed_revenue=4.5, gain=1.75)
    """
    if proposal is None:
        raise InputTypeError("proposal is required: the items to offer, or a result of optimize or optimize_prices")
    if not is_table(catalog):
        catalog, demand = align_arguments(catalog, weights=demand)
        demand = np.asarray(demand) if hasattr(demand, "iloc") else demand
        proposal = _resolve_offer_set(catalog, proposal, "proposal")
        current = _resolve_offer_set(catalog, current, "current")
        if is_model(demand):
            model = adapt_model(demand, revenues=catalog)
            demand = model.select_items(np.arange(model.item_count))
        revenues = checks.check_finite("revenues", catalog)
        catalog = {"item": np.arange(revenues.size), "revenue": revenues}
    proposal, current = read_scenario_table(proposal), read_scenario_table(current)
    catalog = read_plan_catalog(catalog, list_column_names(demand), proposal)
    if has_stores(catalog, proposal):
        return _evaluate_stores(catalog, demand, proposal, current, unlisted, no_purchase_shares)
    matched = match_model(catalog, demand)
    if demand is not None and matched.demand is None:
        # The catalog's standard errors belong to the weights that `demand` replaces.
        matched = matched._replace(catalog=matched.catalog.with_columns({}, replaced=["standard_error"]))
    catalog = matched.catalog
    baseline = (
        Scenario(catalog.find_current_items()) if current is None else parse_scenario(catalog, current, "current")
    )
    proposed = resolve_unlisted_items(catalog, parse_scenario(catalog, proposal, "proposal"), baseline, unlisted)
    margins, is_profit = get_base_margins(catalog, [baseline, proposed])
    notes: list[str] = []

    def compare(fit: CatalogModel) -> GainEstimate:
        before, after = (build_outcome(fit, scenario, margins, notes) for scenario in (baseline, proposed))
        return GainEstimate(fit, [Comparison(fit, before, after, np.arange(len(catalog)))])

    fitted = compare(matched)
    corrected = correct_selection_bias(fitted, lambda pooled: compare(match_model(catalog, pooled)))
    return Evaluation(
        **_summarize_gain([fitted], [corrected], is_profit, no_purchase_shares, notes),
        **_collect_diagnostics(catalog, baseline, proposed, notes),
    )


def read_plan_catalog(source: Any, column_names: list[str], plan: Any) -> Any:
    """Read a table as a `Catalog`, which may have stores. A log gives rows by store if `plan` has stores."""
    if isinstance(source, SalesLog):
        is_by_store = isinstance(plan, Catalog) and plan.table.find_column(columns.STORE) is not None
        return source.catalog(column_names, by_store=is_by_store)
    return source if isinstance(source, ByName) else read_catalog(source)


def has_stores(catalog: Any, plan: Any) -> bool:
    """Return whether `catalog` and `plan` are those of a chain, in which each store is a market of its own."""
    if not isinstance(catalog, Catalog):
        return False
    try:
        catalog.check_single_store()
    except TableError:
        return True
    return is_store_plan(plan)


def _evaluate_stores(
    catalog: Catalog, demand: Any, proposal: Any, current: Any, unlisted: str | None, shares: Sequence[float] | None
) -> StoreEvaluation:
    if demand is not None:
        catalog = catalog.with_columns({}, replaced=["standard_error"])
    chain = StoreScenarios(catalog, demand, proposal, current, unlisted)
    fitted = chain.compare(demand)
    corrected = [
        correct_selection_bias(part, partial(chain.rebuild_estimate, index, part)) for index, part in enumerate(fitted)
    ]
    return StoreEvaluation(
        **_summarize_gain(fitted, corrected, chain.is_profit, shares, chain.notes),
        **_collect_diagnostics(catalog, chain.baseline, chain.proposed, chain.notes),
        store_names=chain.layout.store_names,
        period_days=chain.period_days,
    )


def _collect_diagnostics(catalog: Catalog, baseline: Scenario, proposed: Scenario, notes: list[str]) -> dict[str, Any]:
    tables = [table for table in (catalog, baseline.table, proposed.table) if table is not None]
    return {
        "notes": tuple(dict.fromkeys([*(note for table in tables for note in table.notes), *proposed.notes, *notes])),
        "dropped_rows": sum_dropped_rows(table.dropped_rows for table in tables),
    }


def _summarize_gain(
    fitted: list[GainEstimate],
    corrected: list[tuple[GainEstimate, float]],
    is_profit: bool,
    shares: Sequence[float] | None,
    notes: list[str],
) -> dict[str, Any]:
    """Return the fields of an `Evaluation`, and append to `notes`."""
    estimates, errors = zip(*corrected, strict=True)
    comparisons = [comparison for estimate in estimates for comparison in estimate.comparisons]
    current_revenue, proposed_revenue, no_purchase_share = _sum_outcomes(comparisons, 0.0)
    gain, uncorrected_gain = proposed_revenue - current_revenue, sum(estimate.gain for estimate in fitted)
    if any(first is not second for first, second in zip(fitted, estimates, strict=True)):
        notes.append(f"{SELECTION_NOTE}; the fit alone gives {uncorrected_gain:.6g}")
    else:
        uncorrected_gain = gain
    error = sum(errors)
    if len(errors) > 1 and error > 0:
        notes.append("the confidence interval is conservative: the stores' errors count as perfectly correlated")
    critical_value = np.nan if np.isnan(error) else _get_critical_value(fitted[0].pooled, notes)
    notes += _format_price_notes(comparisons)
    return {
        "current_revenue": current_revenue,
        "proposed_revenue": proposed_revenue,
        "gain": gain,
        "interval": None if np.isnan(error) else (gain - critical_value * error, gain + critical_value * error),
        "uncorrected_gain": uncorrected_gain,
        "measure": "profit" if is_profit else "revenue",
        "no_purchase_share": no_purchase_share,
        "gain_by_share": _compute_gain_by_share(comparisons, shares),
        "_estimates": estimates,
        "_critical_value": critical_value,
    }


def _resolve_offer_set(revenues: Any, items: Any, argument: str) -> Any:
    """Resolve a list of items against the labels of `revenues`. Tables and results pass through."""
    is_result = isinstance(getattr(items, "items", None), np.ndarray)
    return items if is_result or is_table(items) else resolve_labeled_items(revenues, items, argument)


def _get_critical_value(matched: CatalogModel, notes: list[str]) -> float:
    if matched.demand is not None:
        return matched.demand.quantile
    cause = f"the catalog has no covariance matrix; pass {format_option('demand')} to use the full covariance"
    notes.append(f"the {EVALUATION.confidence:.0%} confidence interval is approximate: {cause}")
    return checks.compute_normal_quantile(EVALUATION.confidence)


def _sum_outcomes(comparisons: list[Comparison], shift: float) -> tuple[float, float, float]:
    """Return the current and the proposed revenue and the current no-purchase share, at the outside utility `shift`."""
    customers = np.array([comparison.customers for comparison in comparisons])
    currents = [_shift_outside_utility(comparison.before, shift) for comparison in comparisons]
    proposed_revenues = [_shift_outside_utility(comparison.after, shift).revenue for comparison in comparisons]
    share = customers @ [outcome.no_purchase_share for outcome in currents] / (customers.sum() or 1)
    return (
        float(customers @ [outcome.revenue for outcome in currents]),
        float(customers @ proposed_revenues),
        float(share),
    )


def _shift_outside_utility(outcome: Outcome, shift: float) -> Outcome:
    return replace(outcome, outside_utility=shift) if shift else outcome


def _compute_gain_by_share(comparisons: list[Comparison], shares: Sequence[float] | None) -> dict[str, list[float]]:
    table: dict[str, list[float]] = {"no_purchase_share": [], "gain": [], "relative_gain": []}
    shifts: FloatArray | list[float] = np.log(EVALUATION.odds_factors)
    if shares is not None:
        shifts = [_solve_shift(comparisons, share) for share in shares]
    for shift in sorted(shifts):
        # A user's model may have no adjustable outside option, which leaves the shift of 0.
        with suppress(InputTypeError):
            current, proposed, share = _sum_outcomes(comparisons, shift)
            table["no_purchase_share"].append(share)
            table["gain"].append(proposed - current)
            table["relative_gain"].append((proposed - current) / abs(current) if current else np.nan)
    return table


def _solve_shift(comparisons: list[Comparison], share: float) -> float:
    """Find by bisection the shift of the outside option's utility that gives the no-purchase `share`."""
    share = checks.check_number("no_purchase_shares", share, above=0, below=1)
    low, high = -_MAX_UTILITY_SHIFT, _MAX_UTILITY_SHIFT
    for _ in range(_BISECTION_COUNT):
        middle = (low + high) / 2
        if _sum_outcomes(comparisons, middle)[2] < share:
            low = middle
        else:
            high = middle
    return low


def _format_price_notes(comparisons: list[Comparison]) -> list[str]:
    notes, outside_count = [], 0
    for matched, before, after, *_ in comparisons:
        if np.array_equal(before.price_steps, after.price_steps) or (price_range := matched.get_price_range()) is None:
            continue
        notes, prices = [CONFOUNDING_NOTE], after.catalog.prices
        is_outside = (prices < price_range[0] - AMOUNT_TOLERANCE) | (prices > price_range[1] + AMOUNT_TOLERANCE)
        outside_count += int((is_outside & after.offered).sum())
    if outside_count:
        notes.append(
            f"{outside_count:,} proposed prices are outside the logged price range, so the gain is extrapolated"
        )
    return notes
