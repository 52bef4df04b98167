"""Demand on a price grid, as a weighted sum of nested logits, with separable approximations and upper bounds.

An option is an item at one price, or its absence. A solution holds one option per item. A market is a store or a
segment. Its nest n has the total weight V_n and the total weighted value R_n, and the market's expected value is
F = sum(R_n V_n^(g_n - 1)) / h(B), with B and h as in `NestedLogit`. A measure (a, b, c) gives a unit sold the value
a * price - b * cost + c, which covers profit, volume and margin.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InputError
from fastmnl.models.base import ChoiceModel
from fastmnl.models.nested_logit import Category, NestedLogit
from fastmnl.models.nested_mixture import NestedMixture
from fastmnl.models.registry import get_solver
from fastmnl.optimization.pricing.bounds import format_bound_option

PROFIT = np.array([1.0, 1.0, 0.0])
SALES_VALUE = np.array([1.0, 0.0, 0.0])
VOLUME = np.array([0.0, 0.0, 1.0])
_MIN_NEST_WEIGHT = 1e-280
"""Keeps the powers of an empty nest's weight finite."""
_MIN_DISSIMILARITY = 0.025
"""Below this, the power of `_MIN_NEST_WEIGHT` exceeds 1e-7."""
_MAX_UTILITY = 600.0


class Store(NamedTuple):
    """One store of a price zone. Arrays have an entry per item of the zone, also if the store lacks that item."""

    model: ChoiceModel
    """A built-in model at a price of 0, or at a price of 1 if `is_log_price`: `PriceResponse.base_model`."""
    sensitivities: FloatArray
    """As `model.check_sensitivities` returns them."""
    costs: FloatArray
    is_log_price: bool = False
    customers: float = 1.0
    offered: BoolArray | None = None
    """The store's assortment. By default, all items."""
    current_prices: FloatArray | None = None
    """The store's prices in the baseline of `MinVolume`, with NaN for an absent item. By default, the zone's."""


class Grid(NamedTuple):
    """The options, sorted by item and then by price. Each item's first option is its absence, at a price of 0."""

    items: IntArray
    prices: FloatArray
    starts: IntArray  # shape (item_count + 1,)
    is_offered: BoolArray


class Separable(NamedTuple):
    """Functions of a solution x, one per measure: constants + coefficients[:, x].sum(axis=1)."""

    coefficients: FloatArray
    constants: FloatArray


class _Parameters(NamedTuple):
    """The markets of one model. All but `nests` have a row per market."""

    nests: IntArray
    shares: FloatArray
    utilities: FloatArray
    dissimilarities: FloatArray
    outside_utilities: FloatArray
    categories: FloatArray


def _convert_nested(model: NestedLogit) -> _Parameters:
    rows = (model.utilities, model.dissimilarities, model.nest_outside_utilities, np.array(model.category))
    return _Parameters(model.nest_indices, np.ones(1), *(row[None] for row in rows))


def _convert_mixture(model: ChoiceModel) -> _Parameters:
    mixture: Any = model.to_mixture()
    ones, nests = np.ones((mixture.shares.size, 1)), np.zeros(model.item_count, np.int64)
    return _Parameters(nests, mixture.shares, mixture.utilities, ones, -math.inf * ones, ones * Category())


def _convert_nested_mixture(model: NestedMixture) -> _Parameters:
    nests, _, *rows = zip(*map(_convert_nested, model.models), strict=True)
    return _Parameters(nests[0], model.shares, *map(np.concatenate, rows))


_CONVERTERS: Any = {NestedLogit: _convert_nested, NestedMixture: _convert_nested_mixture, ChoiceModel: _convert_mixture}


def convert_model(model: ChoiceModel) -> _Parameters:
    return get_solver(_CONVERTERS, model, "rules")(model)


class _State(NamedTuple):
    """The totals of a solution. Arrays have a row per market."""

    weights: FloatArray  # by item
    nest_weights: FloatArray  # V
    attractions: FloatArray  # V^g
    total: FloatArray  # B
    denominator: FloatArray  # h(B)
    quantities: FloatArray  # by item, per customer of the market


class Markets:
    """The markets of `stores`, with the weight of each option of `grid`."""

    def __init__(self, stores: Sequence[Store], grid: Grid) -> None:
        parts = [convert_model(store.model) for store in stores]
        self.grid, self.nests = grid, parts[0].nests
        if not all(np.array_equal(part.nests, self.nests) for part in parts):
            raise InputError("the stores of a zone must have the same nests")
        shares, utilities, self.exponents, outside_utilities, categories = map(
            np.concatenate, list(zip(*parts, strict=True))[1:]
        )
        self.store_indices = np.repeat(np.arange(len(stores)), [part.shares.size for part in parts])
        self.shares = shares * np.array([store.customers for store in stores])[self.store_indices]
        self.shares /= self.shares.sum()
        self.costs = np.array([store.costs for store in stores])[self.store_indices]
        self._sensitivities = np.vstack([store.sensitivities for store in stores])
        self._is_log_price = stores[0].is_log_price
        self._membership = np.eye(self.exponents.shape[1])[self.nests]
        self._no_purchase_weights, self._category_exponents, self._saturations = categories.T[:, :, None]
        everything = np.ones(self.nests.size, np.bool_)
        is_stocked = np.array([everything if store.offered is None else store.offered for store in stores])

        self._utilities = np.where(is_stocked[self.store_indices], utilities, -math.inf)
        at_prices = self._compute_utilities(grid.items, grid.prices, grid.is_offered)
        largest = (at_prices.max(axis=1) * self.exponents.max(axis=1, initial=1)).max()
        if largest > _MAX_UTILITY:
            raise InputError(
                f"a utility reaches {largest:.4g} at an allowed price, but under price rules must be at most "
                f"{_MAX_UTILITY:g}; set {format_bound_option('min')}"
            )
        if self.exponents.min() < _MIN_DISSIMILARITY:
            raise InputError(
                f"a dissimilarity is {self.exponents.min():g}, but price rules need at least {_MIN_DISSIMILARITY}"
            )
        self.weights, self._outside_weights = np.exp(at_prices), np.exp(outside_utilities).clip(_MIN_NEST_WEIGHT)
        self.is_single = self.shares.size == 1
        self.is_linear = self.is_single and bool((self.exponents == 1).all() and self._category_exponents == 1)
        """Whether the separable functions are exact, as for the MNL."""

    def _compute_utilities(self, items: IntArray, prices: FloatArray, is_offered: BoolArray) -> FloatArray:
        prices = np.where(is_offered, prices, 1)
        terms = np.log(prices) if self._is_log_price else prices
        return np.where(is_offered, self._utilities[:, items] - self._sensitivities[:, items] * terms, -math.inf)

    def _compute_denominators(self, totals: FloatArray) -> FloatArray:
        return self._no_purchase_weights * totals ** (1 - self._category_exponents) + self._saturations * totals

    def _build_state(self, weights: FloatArray) -> _State:
        nest_weights = self._outside_weights + weights @ self._membership
        attractions = nest_weights**self.exponents
        total = attractions.sum(axis=1, keepdims=True)
        denominator = self._compute_denominators(total)
        quantities = weights * (attractions / nest_weights / denominator)[:, self.nests]
        return _State(weights, nest_weights, attractions, total, denominator, quantities)

    def _compute_values(self, measure: FloatArray, options: IntArray) -> FloatArray:
        costs = self.costs[:, self.grid.items[options]]
        return measure[0] * self.grid.prices[options] + measure[2] - measure[1] * costs

    def compute_quantities(self, solution: IntArray) -> FloatArray:
        """Return the units per customer of the zone, by market and item."""
        return self.shares[:, None] * self._build_state(self.weights[:, solution]).quantities

    def compute_volume(self, store_prices: FloatArray) -> float:
        """Return the units per customer at prices by store and item, where NaN stands for an absent item."""
        prices = store_prices[self.store_indices]
        weights = np.exp(self._compute_utilities(np.arange(self.nests.size), prices, ~np.isnan(prices)))
        return float(self.shares @ self._build_state(weights).quantities.sum(axis=1))

    def evaluate(self, measures: FloatArray, solution: IntArray) -> FloatArray:
        """Return the expected value of each measure."""
        quantities = self.compute_quantities(solution)
        units = quantities.sum(axis=0)
        return measures @ np.array([units @ self.grid.prices[solution], -np.vdot(quantities, self.costs), units.sum()])

    def compute_profit_bound(self) -> float:
        """Return the highest margin times the highest total demand."""
        state = self._build_state(np.maximum.reduceat(self.weights, self.grid.starts[:-1], axis=1))
        margins = self._compute_values(PROFIT, self.grid.starts[1:] - 1).max(axis=1, initial=0)
        return float(self.shares @ (margins * (state.total / state.denominator)[:, 0]))

    def find_standalone_options(self) -> IntArray:
        """Return each item's most profitable option if it were offered alone, under a plain logit."""
        grid, options = self.grid, np.arange(self.grid.items.size)
        profits = self.shares @ (self._compute_values(PROFIT, options) * (self.weights / (1 + self.weights)))
        is_best = profits == np.maximum.reduceat(profits, grid.starts[:-1])[grid.items]
        return np.maximum.reduceat(options * is_best, grid.starts[:-1])

    def compute_neighbors(
        self, measures: FloatArray, solution: IntArray, options: IntArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the measures after switching to each one of `options`, and for one market the factor on h."""
        state, items = self._build_state(self.weights[:, solution]), self.grid.items[options]
        nests, weights = self.nests[items], self.weights[:, options]
        others = np.maximum(state.nest_weights[:, self.nests] - state.weights, self._outside_weights[:, self.nests])
        nest_weights = others[:, items] + weights
        attractions = nest_weights ** self.exponents[:, nests]
        denominators = self._compute_denominators((state.total - state.attractions)[:, nests] + attractions)
        results = []
        for measure in measures:
            terms = self._compute_values(measure, solution) * state.weights
            sums = terms @ self._membership
            numerators = sums * (state.attractions / state.nest_weights)
            switched = (sums[:, self.nests] - terms)[:, items] + self._compute_values(measure, options) * weights
            other_nests = (numerators.sum(axis=1, keepdims=True) - numerators)[:, nests]
            results.append(self.shares @ ((other_nests + switched * (attractions / nest_weights)) / denominators))
        factors = denominators[0] / state.denominator[0] if self.is_single else np.ones(options.size)
        return np.nan_to_num(results), factors

    def _find_nest_floors(
        self, options: IntArray, starts: IntArray, low: _State, high: _State
    ) -> tuple[FloatArray, BoolArray]:
        """Return the least positive V of each nest whose V^(g - 1) is unbounded, else 0, and a mask of their anchors.

        A nest's anchor is its item with the highest weight.
        """
        floors, anchors = np.zeros(self.exponents.shape), np.zeros(low.weights.shape, np.bool_)
        may_be_empty = (low.nest_weights <= _MIN_NEST_WEIGHT) & (high.nest_weights > low.nest_weights)
        if (may_be_empty := may_be_empty & (self.exponents < 1)).any():
            offered_weights = np.where(self.grid.is_offered[options], self.weights[:, options], math.inf)
            minima = np.where(high.weights > 0, np.minimum.reduceat(offered_weights, starts, axis=1), math.inf)
            for nest in np.flatnonzero(may_be_empty.any(axis=0)):
                members = np.flatnonzero(self.nests == nest)
                floors[:, nest] = np.where(may_be_empty[:, nest], minima[:, members].min(axis=1), 0)
                anchors[np.arange(len(floors)), members[high.weights[:, members].argmax(axis=1)]] = floors[:, nest] > 0
        return floors, anchors

    def overestimate(
        self, measures: FloatArray, targets: FloatArray, reference: IntArray, options: IntArray
    ) -> tuple[Separable, float, FloatArray]:
        """Bound rho * (F - target) from above on the solutions within `options`, exactly at the solution `reference`.

        rho is h / h(reference) for one market, as in Dinkelbach's method, and otherwise 1. Also return the minimum of
        rho, and each item's range of demand. A coefficient that is not finite means that there is no bound.

        For any t, h (F - t) is at most a constant plus the sum over nests of V^(g - 1) G, where
        G = R - t c V + k1 V^(1 - g) + k2 V^(1 - g lambda) is 0 at the reference. Jensen's inequality separates a
        convex power by item, and a tangent a concave one. Each item's term then takes the worst value of its factor.
        """
        state, items = self._build_state(self.weights[:, reference]), self.grid.items[options]
        nests, weights = self.nests[items], self.weights[:, options]
        starts = items.searchsorted(np.arange(reference.size))
        extremes = [reduction.reduceat(weights, starts, axis=1) for reduction in (np.minimum, np.maximum)]
        low, high = map(self._build_state, extremes)
        floors, anchors = self._find_nest_floors(options, starts, low, high)
        floor_factors = (floors ** (self.exponents - 1))[:, nests]
        factors, denominators = [], []
        for extreme in (low, high):
            others = extreme.nest_weights[:, self.nests] - extreme.weights
            nest_weights = np.maximum(others, self._outside_weights[:, self.nests])[:, items] + weights
            attractions = nest_weights ** self.exponents[:, nests]
            factors.append(np.where(nest_weights < floors[:, nests], floor_factors, attractions / nest_weights))
            totals = (extreme.total - extreme.attractions)[:, nests] + attractions
            denominators.append(state.denominator if self.is_single else self._compute_denominators(totals))
        max_factors, min_factors = np.maximum(*factors) / denominators[0], np.minimum(*factors) / denominators[1]

        changes = weights - state.weights[:, items]
        free_weights = np.where(high.weights > low.weights, state.weights, 0)
        fractions = np.nan_to_num(free_weights / (free_weights @ self._membership)[:, self.nests])[:, items]
        relative_changes = changes / state.nest_weights[:, nests]
        stretched = np.where(fractions > 0, 1 + relative_changes / fractions, 1).clip(0)
        lambdas = self._category_exponents
        powers = [1 - self.exponents, (1 - self.exponents * lambdas) * (lambdas < 1)]
        jensen_terms = [fractions * (stretched ** power[:, nests] - 1) if power.any() else None for power in powers]

        rows, constants = [], []
        for measure, target in zip(measures, targets, strict=True):
            values = self._compute_values(measure, reference)
            expected = (values * state.quantities).sum(axis=1, keepdims=True)
            t = target if self.is_single else expected
            # With t < 0, -t h is concave in B and takes its tangent.
            curvature = t * self._no_purchase_weights * state.total**-lambdas * (lambdas < 1)
            slopes = t * self._saturations + np.minimum(curvature, 0) * (1 - lambdas)
            second = -np.maximum(curvature, 0) * state.nest_weights
            first = slopes * state.nest_weights - (values * state.weights) @ self._membership - second
            terms = self._compute_values(measure, options) * weights - (values * state.weights)[:, items]
            terms -= slopes * changes
            for size, power, jensen in zip((first, second), powers, jensen_terms, strict=True):
                if jensen is not None:
                    slope = (size * power)[:, nests]
                    terms += np.where(slope < 0, size[:, nests] * jensen, slope * relative_changes)
            terms *= np.where(terms > 0, max_factors, min_factors)
            if anchors.any():
                # An empty nest adds k1 / h. If its items' absences sum to less, the anchor's takes the difference.
                states = [state] if self.is_single else [low, high]
                empty = np.max(
                    [first * (state.attractions / state.nest_weights) / each.denominator for each in states], 0
                )
                deficits = (empty - terms[:, starts] @ self._membership).clip(0)
                terms[:, starts] += np.where(anchors, deficits[:, self.nests], 0)
            rows.append(self.shares @ terms)
            constants.append(self.shares @ expected[:, 0] - target)
        min_rho = float(low.denominator[0, 0] / state.denominator[0, 0]) if self.is_single else 1.0
        ranges = self.shares @ (high.quantities * (1 - low.weights / high.weights.clip(_MIN_NEST_WEIGHT)))
        return Separable(np.array(rows), np.array(constants)), min_rho, ranges
