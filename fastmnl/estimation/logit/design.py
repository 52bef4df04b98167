"""Select the design of a fit to a log: its categorical features, identified levels and price interactions."""

from collections.abc import Collection, Sequence
from itertools import compress

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InputError
from fastmnl._utils.option_names import format_option
from fastmnl.data.counts import sum_by_group
from fastmnl.data.features import Design, Feature, build_design, get_levels, has_intercept
from fastmnl.data.sales_log import SalesLog
from fastmnl.estimation.logit.interactions import center_person_interactions, select_interaction_coding
from fastmnl.estimation.options import PRICE
from fastmnl.estimation.population import build_population

_PRICE_TOLERANCE = 1e-9


def select_design(
    log: SalesLog,
    features: Sequence[str],
    categories: Sequence[str],
    price_by: str | None,
    notes: list[str],
    *,
    needs_scale: bool = True,
) -> Design:
    """Select the design. `needs_scale` is whether the fit to a purchase-only log has a no-purchase share."""
    design = build_design(log.rows, features, categories)
    for feature in {feature.name: feature for feature in design.inputs}.values():
        column_index = feature.find_column_index(log.rows)
        is_declared = feature.name in categories or log.rows.table.is_category(column_index)
        if feature.levels and feature.role != "item" and not is_declared and log.rows.table.is_numeric(column_index):
            notes.append(f"treated numeric column {feature.name!r} as categorical, with one coefficient per level")
    design = _drop_unsold_items(design, log, notes)
    if price_by is not None:
        design = add_price_interactions(design, log, price_by, notes)
    design = design._replace(population=build_population(log, design))
    design = select_interaction_coding(design, log)
    if not log.no_purchases.any():
        return center_person_interactions(design, log, notes) if needs_scale else design
    # An outside option requires an intercept.
    numbers = [feature.read_numbers(log.rows) for feature in design.features if feature.levels is None]
    has_full_dummies = any(
        all(factor.feature.levels and not factor.has_reference for factor in interaction)
        for interaction in design.interactions
    )
    return design._replace(constant=not (has_full_dummies or (numbers and has_intercept(np.column_stack(numbers)))))


def flatten_imputed_prices(log: SalesLog, prices: FloatArray, notes: list[str]) -> FloatArray:
    """Replace each slow-moving item's prices by their mean, if other items identify the price coefficient.

    Point-of-sale data record a price only with a sale. A slow-moving item's high prices are therefore censored, which
    biases its price sensitivity toward zero.
    """
    items = log.offers.items
    item_count = int(items.max()) + 1
    period_counts = sum_by_group(items, None, item_count).clip(1)
    is_slow = (
        sum_by_group(items, log.rows.find_imputed_rows(), item_count) > PRICE.max_imputed_fraction * period_counts
    )[items]
    informative_sales = log.purchases * _has_price_variation(items, prices, log.purchases > 0)
    total, slow_total = informative_sales.sum(), informative_sales[is_slow].sum()
    if not PRICE.min_slow_share * total < slow_total < PRICE.max_slow_share * total:
        return prices
    notes.append("estimated the price coefficient without the slow-moving items, whose prices are often imputed")
    return np.where(is_slow, (sum_by_group(items, prices, item_count) / period_counts)[items], prices)


def _drop_unsold_items(design: Design, log: SalesLog, notes: list[str]) -> Design:
    """Drop the dummies of unsold items, whose coefficients diverge. They get weight 0, as without features."""
    item = next((feature for feature in design.inputs if feature.role == "item"), None)
    if item is None or item.levels is None:
        return design
    sold = np.bincount(item.get_level_codes(log.rows), log.purchases, len(item.levels)) > 0
    if sold.all():
        return design
    notes.append(
        f"{np.count_nonzero(~sold):,} items, such as {item.levels[sold.argmin()]!r}, never sold and get weight 0"
    )
    sold_item = item._replace(levels=list(compress(item.levels, sold)))
    return design.map_features(lambda feature: sold_item if feature is item else feature)


def add_price_interactions(
    design: Design, log: SalesLog, column_name: str, notes: list[str], allowed_levels: Collection[str] | None = None
) -> Design:
    """Interact price with `column_name`, for the levels in `allowed_levels` that sold at several prices.

    The remaining levels share one price coefficient.
    """
    price = design.price
    if price is None:
        raise InputError(f"{format_option('price_by')} is {column_name!r}, but the features include no price")
    column_index = log.rows.require_column(column_name)
    levels = get_levels(log.rows, column_index)
    groups = Feature(column_name, log.rows.get_role(column_index), levels)
    codes = groups.get_level_codes(log.rows)
    prices = price.read_numbers(log.rows)
    sold = log.purchases > 0
    # With item fixed effects, only within-item price variation is informative.
    varied = _has_price_variation(log.offers.items if design.find_by_role("item") else codes, prices, sold)
    has_interaction = np.bincount(codes, log.purchases * varied, len(levels)) >= PRICE.min_interaction_sales
    if allowed_levels is not None:
        has_interaction &= [level in allowed_levels for level in levels]
    if not has_interaction.any():
        raise InputError(
            f"{format_option('price_by')} names {column_name!r}, but none of its values has sold at several prices"
        )
    has_common_effect = bool((varied & sold & ~has_interaction[codes]).any())
    if not has_interaction.all():
        outcome = "share one price coefficient" if has_common_effect else "get no price coefficient"
        notes.append(
            f"{np.count_nonzero(~has_interaction):,} values of {column_name!r} have too few sales at varying prices, "
            f"and {outcome}"
        )
    by = groups._replace(levels=list(compress(levels, has_interaction)))
    grouped = price._replace(by=by, has_common_effect=has_common_effect)
    return design._replace(features=[grouped if feature is price else feature for feature in design.features])


def _has_price_variation(groups: IntArray, prices: FloatArray, sold: BoolArray) -> BoolArray:
    """Return, for each entry, whether its group sold at more than one price."""
    reference_prices = np.zeros(groups.max() + 1)
    reference_prices[groups[sold]] = prices[sold]
    differs = sold & (np.abs(prices - reference_prices[groups]) > _PRICE_TOLERANCE * np.abs(prices))
    return (np.bincount(groups, differs) > 0)[groups]
