"""Evaluate solutions on the draws that a plan for a simulated demand reports, which are too many to search."""

from collections.abc import Callable

import numpy as np

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.models.base import ChoiceModel
from fastmnl.optimization.pricing.constrained.markets import VOLUME, Grid

type ModelBuilder = Callable[[IntArray, FloatArray], ChoiceModel]
"""Returns the model of some items at their prices."""


class Validation:
    """The reported demand of one store. `current_prices` has NaN for an item that is not offered now."""

    def __init__(self, build_model: ModelBuilder, grid: Grid, costs: FloatArray, current_prices: FloatArray) -> None:
        self._build_model, self._grid, self._costs = build_model, grid, costs
        items = np.flatnonzero(~np.isnan(current_prices))
        self.current_volume = float(VOLUME @ self._compute_totals(items, current_prices[items]))

    def evaluate(self, measures: FloatArray, solution: IntArray) -> FloatArray:
        """Return the expected value of each measure, as `Markets.evaluate` does."""
        options = solution[self._grid.is_offered[solution]]
        return measures @ self._compute_totals(self._grid.items[options], self._grid.prices[options])

    def _compute_totals(self, items: IntArray, prices: FloatArray) -> FloatArray:
        units = self._build_model(items, prices).compute_probabilities(np.arange(items.size))
        return np.array([units @ prices, -units @ self._costs[items], units.sum()])
