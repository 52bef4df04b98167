"""Price rules in array form, and the instance that they make with a grid and its markets."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl.optimization.pricing.constrained.forest import Pairs, build_forest
from fastmnl.optimization.pricing.constrained.markets import PROFIT, SALES_VALUE, VOLUME, Markets
from fastmnl.optimization.pricing.constrained.validation import Validation

TOLERANCE = 1e-9
"""The relative violation that a rule allows, and the relative gain that counts as an improvement."""
_MIN_SCALE_FRACTION = 0.1
"""The minimum scale of a measure, relative to the standalone options. Far smaller scales leave its rows unbounded."""


class Condition(NamedTuple):
    """A rule in terms of item indices. The defaults impose nothing."""

    name: str
    pairs: Sequence[tuple[int, int, float, float]] = ()
    """The rows of `Pairs`."""
    offer_rows: Sequence[FloatArray] = ()
    """Each holds an amount per item and then a constant. With the amounts of the offered items, it sums to >= 0."""
    max_changes: float = math.inf
    change_cost: float = 0.0
    min_volume: float = -math.inf
    min_margin: float = -math.inf
    keeps_assortment: bool = False


class Setting(NamedTuple):
    """The part of a problem that does not depend on which rules apply. Masks are by option."""

    markets: Markets
    is_allowed: BoolArray
    is_change: BoolArray
    is_in_assortment: BoolArray
    """The options that keep the current assortment."""
    start: IntArray
    """The current solution, as far as it is allowed."""
    standalone_options: IntArray
    """A solution whose demand is not negligible."""
    offer_rows: Sequence[FloatArray]
    """The capacity and the group limits."""
    forced_change_count: int
    """The additions and removals that no plan can avoid, which are free."""
    current_volume: float
    validation: Validation | None
    """For a simulated demand, the draws on which the minimum volume and margin must hold too."""


class Instance:
    """Maximize profit minus the cost of changes, subject to `conditions`."""

    def __init__(self, setting: Setting, conditions: Sequence[Condition]) -> None:
        self.setting, self.markets = setting, setting.markets
        self.grid = grid = setting.markets.grid
        item_count = setting.start.size
        keeps_assortment = any(condition.keeps_assortment for condition in conditions)
        self.is_allowed = setting.is_allowed & (setting.is_in_assortment | (not keeps_assortment))
        max_changes = min((condition.max_changes for condition in conditions), default=math.inf)
        self.max_changes = int(min(max_changes + setting.forced_change_count, item_count))
        self.change_cost = sum(condition.change_cost for condition in conditions)
        self.counts_changes = self.change_cost > 0 or self.max_changes < item_count

        # The first measure is the objective. Each of the others has a minimum.
        totals = np.array([VOLUME, SALES_VALUE])
        min_totals = _MIN_SCALE_FRACTION * self.markets.evaluate(totals, setting.standalone_options)
        volume, sales_value = np.maximum(self.markets.evaluate(totals, setting.start), min_totals).tolist()
        volume, price_scale = volume or 1.0, float(grid.prices[setting.start].mean()) or 1.0
        sales_value = sales_value or volume * price_scale
        rows = [(PROFIT, -math.inf, 0.0, sales_value)]
        for condition in conditions:
            if condition.min_volume > 0:
                rows.append((VOLUME, 0.0, condition.min_volume, volume))
            if condition.min_margin > -math.inf:
                rows.append((np.array([1 - condition.min_margin, 1, 0]), 0.0, 0.0, sales_value))
        self.measures, constants, volume_fractions, self.scales = map(np.array, zip(*rows, strict=True))
        self.minimums, self._validation_minimums = (
            constants + volume_fractions * source.current_volume - TOLERANCE * self.scales
            for source in (setting, setting.validation or setting)
        )

        first, second, ratios, offsets = np.reshape([row for each in conditions for row in each.pairs], (-1, 4)).T
        self.pairs = Pairs(first.astype(np.int64), second.astype(np.int64), ratios, offsets + TOLERANCE * price_scale)
        self.forest, is_left_out = build_forest(grid, self.pairs)
        offer_rows = [*setting.offer_rows, *(row for condition in conditions for row in condition.offer_rows)]
        self.offer_rows = np.reshape(offer_rows, (-1, item_count + 1))

        # A pair outside the forest is a linear row, with a big-M term for each absent item.
        self.left_out_pairs = Pairs._make(values[is_left_out] for values in self.pairs)
        first, second, ratios, offsets = self.left_out_pairs
        self.row_items = np.array([first, second])
        self.by_price = np.array([-np.ones(first.size), ratios]) / price_scale
        self.by_offer = np.minimum([offsets, offsets - grid.prices[grid.starts[first + 1] - 1]], 0) / price_scale
        self.constants = np.append(self.offer_rows[:, -1], offsets / price_scale - self.by_offer.sum(axis=0))

    def count_changes(self, solution: IntArray) -> int:
        return int(np.count_nonzero(self.setting.is_change[solution]))

    def evaluate(self, solution: IntArray) -> tuple[float, bool]:
        """Return the objective of `solution`, and whether it is feasible."""
        values, count = self.markets.evaluate(self.measures, solution), self.count_changes(solution)
        is_feasible = (values >= self.minimums).all() and self.find_compatible_options(solution)[solution].all()
        return float(values[0]) - self.change_cost * count, bool(is_feasible)

    def validate(self, solution: IntArray) -> bool:
        """Return whether `solution` has the minimum measures on the validation draws. If not, cut it off.

        A violated minimum is raised by the sampling error at `solution`. Like any lazy constraint, that keeps the
        earlier bounds valid.
        """
        if self.setting.validation is None or len(self.measures) == 1:
            return True
        shortfalls = self._validation_minimums - self.setting.validation.evaluate(self.measures, solution)
        corrected = self.markets.evaluate(self.measures, solution) + shortfalls
        np.maximum(self.minimums, corrected, out=self.minimums, where=shortfalls > 0)
        return not (shortfalls > 0).any()

    def find_violated_pairs(self, solution: IntArray) -> BoolArray:
        """Return a mask of the `pairs` that `solution` violates."""
        first, second, ratios, offsets = self.pairs
        prices, is_offered = self.grid.prices[solution], self.grid.is_offered[solution]
        return is_offered[first] & is_offered[second] & (prices[first] > ratios * prices[second] + offsets)

    def find_compatible_options(self, solution: IntArray) -> BoolArray:
        """Return a mask of the options to which one item can switch under its rules, apart from the measures."""
        grid, (first, second, ratios, offsets) = self.grid, self.pairs
        prices, is_offered = grid.prices[solution], grid.is_offered[solution]
        lower, upper = np.full(solution.size, -math.inf), np.full(solution.size, math.inf)
        np.minimum.at(upper, first, np.where(is_offered[second], ratios * prices[second] + offsets, math.inf))
        np.maximum.at(lower, second, np.where(is_offered[first], (prices[first] - offsets) / ratios, -math.inf))
        mask = ~grid.is_offered | ((lower[grid.items] <= grid.prices) & (grid.prices <= upper[grid.items]))
        amounts = self.offer_rows[:, :-1]
        slacks = amounts @ is_offered + self.offer_rows[:, -1]
        may_toggle = (slacks[:, None] + amounts * np.where(is_offered, -1, 1) >= 0).all(axis=0)
        mask &= np.where(grid.is_offered == is_offered[grid.items], (slacks >= 0).all(), may_toggle[grid.items])
        return mask & self.is_allowed & (self.count_neighbor_changes(solution) <= self.max_changes)

    def count_neighbor_changes(self, solution: IntArray) -> IntArray:
        """Return the number of changes after switching to each option."""
        is_change = self.setting.is_change
        return (self.count_changes(solution) - is_change[solution].astype(np.int64))[self.grid.items] + is_change
