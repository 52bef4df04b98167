"""Find the bound or the rule that keeps each planned price from moving in its profitable direction."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmnl._utils import checks
from fastmnl._utils.checks import BoolArray, FloatArray
from fastmnl.data.catalog import Catalog
from fastmnl.evaluation.outcomes import Comparison
from fastmnl.io import columns
from fastmnl.io.names import Names
from fastmnl.models.matching import parse_price_bounds
from fastmnl.optimization.pricing.rule_file import as_price_rules
from fastmnl.optimization.pricing.rules import PriceRule, RuleContext, build_conditions
from fastmnl.reports.options import REPORT

UNSUPPORTED = "the log does not show how it responds to price"
_ROUNDING_TOLERANCE = 1e-6


class PriceLimits:
    """The limits that a plan was made under. `comparisons` are its stores."""

    def __init__(
        self, catalog: Catalog, comparisons: Sequence[Comparison], rules: Any, max_change: float | None
    ) -> None:
        labels = catalog.table.read_labels(catalog.rows.require_column("item"))
        items = catalog.select_rows(labels.find_first_rows())
        self._names, self._item_count = Names(labels.get_names()), labels.count
        self._max_change = None if max_change is None else checks.check_number("max_change", max_change, above=0)
        price_rules = [rule for rule in as_price_rules(rules) if isinstance(rule, PriceRule)]
        self._conditions = build_conditions(price_rules, RuleContext(items, np.ones(len(items), np.bool_), True, True))
        self._totals: Any = sum(map(_sum_totals, comparisons)) if self._conditions else None

    def find_binding(self, comparison: Comparison, is_rising: BoolArray) -> NDArray[np.object_]:
        """Return per row the nearest limit in the direction `is_rising`, or "" if none is near."""
        names = np.full(is_rising.size, "", object)
        smallest = np.full(is_rising.size, REPORT.limit_tolerance)
        for name, slacks in self._iter_slacks(comparison, is_rising):
            is_nearer = (slacks > -_ROUNDING_TOLERANCE) & (slacks < smallest - _ROUNDING_TOLERANCE)
            names[is_nearer], smallest = name, np.where(is_nearer, slacks, smallest)
        return names

    def _iter_slacks(self, comparison: Comparison, is_rising: BoolArray) -> Iterator[tuple[str, FloatArray]]:
        """Yield the name of each limit, and the relative distance of each price from it."""
        matched, before, after, *_ = comparison
        current, prices = before.catalog.prices, after.catalog.prices

        def compute_slacks(lower: FloatArray, upper: FloatArray) -> FloatArray:
            return np.where(is_rising, upper - prices, prices - lower) / prices

        price_range = matched.get_price_range()
        if price_range is not None:
            yield UNSUPPORTED, np.where((price_range[0] == price_range[1]) & (prices == current), 0, np.inf)
        lower = parse_price_bounds(matched.catalog, columns.MIN_PRICE, -np.inf)
        upper = parse_price_bounds(matched.catalog, columns.MAX_PRICE, np.inf)
        yield "the catalog's price bound", compute_slacks(lower, upper)
        if (change := self._max_change) is not None:
            yield (
                f"the maximum change of {change * 100:g}%",
                compute_slacks(current * (1 - change), current * (1 + change)),
            )
        if price_range is not None:
            yield "the range of prices that the log supports", compute_slacks(*price_range)
        if not self._conditions:
            return
        items = self._names.find_indices(matched.catalog.names)
        item_prices = np.full(self._item_count, np.nan)
        item_prices[items[after.offered]] = prices[after.offered]
        is_changed = (prices != current) | (before.offered != after.offered)
        # A rule on totals may hold in each store, or in the chain.
        volume_ratios, margins = np.transpose(
            [(t[1] / t[0], t[2] / t[3]) for t in (_sum_totals(comparison), self._totals)]
        )
        for condition in self._conditions:
            lower, upper = np.full((2, self._item_count), [[-np.inf], [np.inf]])
            for first, second, ratio, offset in condition.pairs:
                upper[first] = np.fmin(upper[first], ratio * item_prices[second] + offset)
                lower[second] = np.fmax(lower[second], (item_prices[first] - offset) / ratio)
            is_held = is_rising & (abs(volume_ratios - condition.min_volume) < REPORT.total_tolerance).any()
            is_held |= ~is_rising & (abs(margins - condition.min_margin) < REPORT.total_tolerance).any()
            is_held |= ~is_changed & (is_changed.sum() >= condition.max_changes or condition.change_cost > 0)
            # A limit on the item itself explains more than one on totals.
            slacks = np.minimum(
                compute_slacks(lower[items], upper[items]), np.where(is_held, REPORT.limit_tolerance * 0.99, 1)
            )
            yield f"the rule “{condition.name}”", slacks


def _sum_totals(comparison: Comparison) -> Any:
    """Return the current units, and the planned units, profit and sales value."""
    _, before, after, _, customers = comparison
    totals = [before.market_shares.sum(), after.market_shares.sum(), after.revenue]
    return customers * np.array([*totals, after.market_shares @ after.catalog.prices])
