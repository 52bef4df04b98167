"""The hierarchical negative binomial regression of the period model.

With w an item's weight, V its nest's total weight, and B the sum of V_mean (V / V_mean)^g over the nests,

    expected units = customers * calendar * period effect * w (V / V_mean)^(g - 1) / h(B / B_mean),

where h(x) = (1 - P) x^(1 - lambda) + P x, and P is the store's purchase rate if footfall is known and otherwise 0. This
is a nested logit in normalized CES form: dividing by each store's means keeps the levels independent of g and lambda.
Only the fraction rho of the transient terms' effect enters V, because stockpiling takes no sales from rivals.
Each iteration holds V and B fixed, which leaves a generalized linear model with one small block per item.
"""

import math
from typing import NamedTuple

import numpy as np

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.estimation.period import kernels
from fastmnl.estimation.period.anderson import find_fixed_point
from fastmnl.estimation.period.hierarchy import ItemSystem, NormalPrior, expand_by_item
from fastmnl.estimation.period.options import PRIOR, SOLVER
from fastmnl.models.period.parameters import MAX_PURCHASE_RATE, MIN_DISSIMILARITY
from fastmnl.models.period.terms import (
    DISCOUNT,
    LEVEL,
    LOG_PRICE,
    MEMORY_SIZE,
    STORE_TERM_COUNT,
    Panel,
    Specification,
    build_terms,
    compute_term_utilities,
    find_transient_terms,
)

_TINY = 1e-300
_SHAPE_BOUNDS = np.array([[0, MIN_DISSIMILARITY, MIN_DISSIMILARITY], [1, 1, 1]])


class SalesHistory(NamedTuple):
    """The data of a fit."""

    panel: Panel
    units: FloatArray  # per entry
    periods: IntArray  # per offer
    period_length: float  # in days
    store_count: int
    promotion_count: int
    has_footfall: bool
    attributes: FloatArray  # shape (item_count, attribute_count), centered
    nests: dict[str | None, IntArray]  # each item's nest, by candidate column


class Coefficients(NamedTuple):
    shared: FloatArray  # the terms' means, the calendar, rho, lambda, g, and the attributes
    items: FloatArray  # deviations, shape (item_count, term_count)
    stores: FloatArray  # deviations, shape (store_count, STORE_TERM_COUNT)
    series: FloatArray  # deviations, shape (store_count, item_count, STORE_TERM_COUNT)
    periods: FloatArray

    def flatten(self) -> FloatArray:
        return np.concatenate(self, axis=None)

    def unflatten(self, vector: FloatArray) -> Coefficients:
        """Return views of `vector` with the shapes of these coefficients."""
        parts = np.split(vector, np.cumsum([array.size for array in self[:-1]]))
        return Coefficients(*(part.reshape(array.shape) for part, array in zip(parts, self, strict=True)))


class Variances(NamedTuple):
    """The hyperparameters that empirical Bayes estimates."""

    items: FloatArray
    stores: FloatArray
    series: FloatArray
    periods: float
    design_effects: FloatArray  # per term; they multiply the prior precisions, which is to temper the likelihood
    period_design_effect: float
    dispersion: float


class Means(NamedTuple):
    units: FloatArray  # per entry
    shape_derivatives: FloatArray  # of log units by rho, lambda and g, with a row per offer and nest
    nest_totals: FloatArray  # V_mean, shape (store_count, nest_count)


class Regression:
    """The regression of one `Specification` on the offers up to the time `origin`."""

    def __init__(self, history: SalesHistory, specification: Specification) -> None:
        self.history, self.specification = history, specification
        panel, item_count = history.panel, len(history.attributes)
        self.memory = np.full((history.store_count, item_count, MEMORY_SIZE), np.nan)
        self.terms = build_terms(panel, specification, history.promotion_count, history.period_length, self.memory)
        self.calendar = specification.build_calendar(panel.times)
        self.series = panel.repeat_by_entry(panel.stores) * item_count + panel.items
        self.entry_periods = panel.repeat_by_entry(history.periods)
        nests = history.nests[specification.nest_column]
        self._nest_count = int(nests.max()) + 1
        self._offer_nests = panel.repeat_by_entry(np.arange(panel.stores.size) * self._nest_count) + nests[panel.items]
        entries = np.argsort(panel.items, kind="stable")
        item_starts = np.searchsorted(panel.items[entries], np.arange(item_count + 1))
        self._entries_by_item = item_starts, entries, self._offer_nests[entries] // self._nest_count
        self.kept_term_count = self.terms.shape[1]
        """The terms after these are the steps of each level's random walk, which forecasts do not need."""
        step_count = PRIOR.drift_step_count
        self.terms = np.pad(self.terms, ((0, 0), (0, step_count)))
        self.term_count = self.terms.shape[1]
        self.is_transient = np.pad(find_transient_terms(self.kept_term_count, history.promotion_count), (0, step_count))
        start = self.term_count + self.calendar.shape[1]
        self.shape_indices = slice(start, start + len(_SHAPE_BOUNDS[0]))
        self.set_origin(panel.times.max())

    def set_origin(self, origin: float) -> None:
        """Give later offers the weight 0, and discount earlier ones by their age."""
        times = self.history.panel.times
        self.discounts = _compute_discounts(times, origin, self.specification.half_life)
        self.entry_discounts = self.history.panel.repeat_by_entry(self.discounts)
        count = PRIOR.drift_step_count
        is_earlier = times[:, None] < np.quantile(
            np.unique(times[times <= origin]), np.arange(1, count + 1) / (count + 1)
        )
        # Centering makes the level the discounted mean of its path. The latest value forecast real sales worse.
        weights = _compute_discounts(times, origin, self.specification.level_half_life)
        steps = (is_earlier - weights @ is_earlier / weights.sum()) * (times <= origin)[:, None]
        self.terms[:, self.kept_term_count :] = self.history.panel.repeat_by_entry(steps)
        period_count = self.history.periods[times <= origin].max() + 1
        self._blocks = self.history.periods.clip(max=period_count - 1) * min(SOLVER.block_count, period_count)
        self._blocks //= period_count

    def build_initial_coefficients(self) -> Coefficients:
        panel, units, periods, _, store_count, _, _, attributes, _ = self.history
        shared = self.build_prior(np.ones(self.term_count)).means
        exposures = panel.repeat_by_entry(panel.customers) * np.exp(shared[LOG_PRICE] * panel.log_prices)
        sales, exposure = (np.bincount(panel.items, values, len(attributes)) for values in (units, exposures))
        levels = np.log((sales + 0.5) / (exposure + 0.5 * exposure.sum() / sales.sum()))
        shared[LEVEL] = levels.mean()
        items = np.zeros((len(attributes), self.term_count))
        items[:, LEVEL] = levels - levels.mean()
        series = np.zeros((store_count, len(attributes), STORE_TERM_COUNT))
        return Coefficients(shared, items, series[:, 0].copy(), series, np.zeros(periods.max() + 1))

    def build_initial_variances(self) -> Variances:
        deviations = np.full(self.term_count, PRIOR.item_feature)
        deviations[[LEVEL, LOG_PRICE]] = PRIOR.item_level, PRIOR.item_elasticity
        deviations[DISCOUNT] = PRIOR.item_discount
        by_store = np.full(STORE_TERM_COUNT, PRIOR.store_effect**2)
        store_count = self.history.store_count
        design_effects = np.full(self.term_count, math.sqrt(store_count))
        return Variances(deviations**2, by_store, by_store, PRIOR.period_effect**2, design_effects, store_count, 0.3)

    def expand_design_effects(self, design_effects: FloatArray) -> FloatArray:
        """Return the design effect of each shared coefficient."""
        others = np.full(self.shape_indices.stop - self.term_count, design_effects[LOG_PRICE])
        return np.concatenate(
            [design_effects, others, np.full(self.history.attributes.shape[1], design_effects[LEVEL])]
        )

    def build_prior(self, design_effects: FloatArray) -> NormalPrior:
        scales = self.expand_design_effects(design_effects)
        means, deviations = np.zeros(scales.size), np.full(scales.size, PRIOR.coefficient)
        deviations[LEVEL] = 1e3
        means[LOG_PRICE], deviations[LOG_PRICE] = PRIOR.elasticity_mean, PRIOR.elasticity
        deviations[self.kept_term_count : self.shape_indices.start] = PRIOR.calendar
        deviations[self.shape_indices] = PRIOR.dissimilarity
        # The category's response is lambda times the no-purchase share.
        purchase_rate = self.history.has_footfall * self.history.units.sum() / self.history.panel.customers.sum()
        category = PRIOR.category_response_mean / max(1 - purchase_rate, PRIOR.category_response_mean)
        means[self.shape_indices] = PRIOR.transient_substitution_mean, category, 1
        return NormalPrior(means, scales / deviations**2)

    def compute_item_coefficients(self, coefficients: Coefficients) -> FloatArray:
        return expand_by_item(coefficients.shared, self.history.attributes)[:, : self.term_count] + coefficients.items

    def get_shape_parameters(self, coefficients: Coefficients) -> FloatArray:
        """Return rho, lambda and g."""
        return coefficients.shared[self.shape_indices].clip(*_SHAPE_BOUNDS)

    def compute_means(self, coefficients: Coefficients) -> Means:
        panel, offer_nests = self.history.panel, self._offer_nests
        substitution, category, dissimilarity = self.get_shape_parameters(coefficients)
        effects = (coefficients.series + coefficients.stores[:, None]).reshape(-1, STORE_TERM_COUNT)
        item_coefficients = self.compute_item_coefficients(coefficients)
        utilities, transients = compute_term_utilities(
            self.terms, panel.items, self.series, item_coefficients, effects, self.is_transient
        )
        shape = (panel.stores.size, self._nest_count)
        competing = np.exp(utilities - (1 - substitution) * transients)
        totals, transient_totals = (
            np.bincount(offer_nests, values, math.prod(shape)).reshape(shape)
            for values in (competing, competing * transients)
        )
        mean_totals = self._average_by_store(totals)
        offer_means, totals = mean_totals[panel.stores].clip(_TINY), totals.clip(_TINY)
        log_ratios = np.log(totals / offer_means)
        nest_factors = np.exp((dissimilarity - 1) * log_ratios)
        rates, attractions = offer_means.sum(axis=1), (totals * nest_factors).sum(axis=1)
        ratios, rates = attractions / rates, self.history.has_footfall * rates.clip(max=MAX_PURCHASE_RATE)
        outside_terms = (1 - rates) * ratios ** (1 - category)
        denominators = outside_terms + rates * ratios
        calendar = self.calendar @ coefficients.shared[self.term_count : self.shape_indices.start]
        scales = panel.customers * np.exp(calendar + coefficients.periods[self.history.periods]) / denominators
        units = np.exp(utilities) * (nest_factors * scales[:, None]).ravel()[offer_nests]

        outside_shares = outside_terms / denominators
        category_shifts = dissimilarity * (transient_totals * nest_factors).sum(axis=1) / attractions
        derivatives = np.empty((*shape, len(_SHAPE_BOUNDS[0])))
        derivatives[..., 0] = (dissimilarity - 1) * transient_totals / totals
        derivatives[..., 0] -= (category_shifts * (1 - category * outside_shares))[:, None]
        derivatives[..., 1] = (np.log(ratios) * outside_shares)[:, None]
        derivatives[..., 2] = log_ratios * (self._nest_count > 1)
        return Means(units, derivatives.reshape(math.prod(shape), -1), mean_totals)

    def _average_by_store(self, values: FloatArray) -> FloatArray:
        # A store that opens after the origin still needs a mean.
        stores, discounts, count = self.history.panel.stores, self.discounts + 1e-12, self.history.store_count
        sums = np.column_stack([np.bincount(stores, discounts * column, count) for column in values.T])
        return sums / np.bincount(stores, discounts, count).clip(_TINY)[:, None]

    def compute_derivatives(self, means: Means, variances: Variances) -> tuple[FloatArray, FloatArray]:
        return kernels.compute_derivatives(self.history.units, means.units, self.entry_discounts, variances.dispersion)

    def build_system(self, means: Means, scores: FloatArray, weights: FloatArray, variances: Variances) -> ItemSystem:
        design = (self.terms, self.calendar, self._offer_nests, means.shape_derivatives)
        item_starts, entries, offers = self._entries_by_item
        sums = kernels.sum_normal_equations(item_starts, entries, offers, self._blocks, *design, scores, weights)
        return ItemSystem(*sums, self.history.attributes, variances.design_effects / variances.items)

    def sum_by_series(self, term: int, scores: FloatArray, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the gradient and information of the deviations of `term`, each of shape (store_count, item_count)."""
        shape = self.memory.shape[:2]
        sums = kernels.sum_derivatives(self.series, math.prod(shape), self.terms, term, scores, weights)
        return sums[0].reshape(shape), sums[1].reshape(shape)

    def find_mode(self, start: Coefficients, variances: Variances, tolerance: float) -> Coefficients:
        prior = self.build_prior(variances.design_effects)
        bounds = np.array([[-np.inf], [np.inf]]).repeat(start.shared.size, axis=1)
        bounds[:, self.shape_indices] = _SHAPE_BOUNDS

        def update(vector: FloatArray) -> FloatArray:
            """Take one Gauss-Seidel sweep of Newton steps."""
            current, steps = start.unflatten(vector), np.zeros(vector.size)
            step = start.unflatten(steps)
            means = self.compute_means(current)
            scores, weights = self.compute_derivatives(means, variances)
            if self.history.store_count > 1:
                self._step_stores(current, variances, scores, weights, step)
            self._step_periods(current, variances, scores, weights, step)
            system = self.build_system(means, scores, weights, variances)
            step.shared[:], step.items[:] = system.solve(current.shared, current.items, prior, bounds)
            return vector + steps.clip(-SOLVER.max_step, SOLVER.max_step)

        return start.unflatten(find_fixed_point(update, start.flatten(), tolerance))

    def _step_stores(
        self, current: Coefficients, variances: Variances, scores: FloatArray, weights: FloatArray, step: Coefficients
    ) -> None:
        for term in range(STORE_TERM_COUNT):
            gradient, information = self.sum_by_series(term, scores, weights)
            by_store = (gradient.sum(axis=1), information.sum(axis=1))
            store_steps = _compute_centered_steps(current.stores[:, term], *by_store, 1 / variances.stores[term])
            gradient -= information * store_steps[:, None]
            steps = _compute_centered_steps(
                current.series[..., term], gradient, information, 1 / variances.series[term]
            )
            step.stores[:, term], step.series[..., term] = store_steps, steps
            kernels.subtract_steps(
                self.series, (steps + store_steps[:, None]).ravel(), self.terms, term, scores, weights
            )

    def _step_periods(
        self, current: Coefficients, variances: Variances, scores: FloatArray, weights: FloatArray, step: Coefficients
    ) -> None:
        sums = kernels.sum_derivatives(self.entry_periods, current.periods.size, self.terms, LEVEL, scores, weights)
        # Discounting expresses drift, and does not make an old period's shock any smaller.
        discounts = np.ones(current.periods.size)
        discounts[self.history.periods] = self.discounts + 1e-12
        precisions = discounts * variances.period_design_effect / variances.periods
        step.periods[:] = _compute_centered_steps(current.periods, *sums, precisions)
        kernels.subtract_steps(self.entry_periods, step.periods, self.terms, LEVEL, scores, weights)

    def compute_mean_period_effect(self, coefficients: Coefficients) -> float:
        """Return the log of the mean factor of the period effects, which is the forecast of a future one."""
        return math.log(np.average(np.exp(coefficients.periods)[self.history.periods], weights=self.discounts))


def _compute_discounts(times: FloatArray, origin: float, half_life: float) -> FloatArray:
    return (times <= origin) * 0.5 ** ((origin - times).clip(0) / half_life)


def _compute_centered_steps(
    effects: FloatArray, gradient: FloatArray, information: FloatArray, precision: FloatArray | float
) -> FloatArray:
    """Return Newton steps under the constraint that `effects` have the precision-weighted mean 0 along the first axis.

    The next level of the hierarchy has that mean. Without the constraint it would take many sweeps to get there.
    """
    precisions = precision * (information > 0)
    variances = 1 / (information + precision)
    steps = (gradient - precision * effects) * variances
    directions = precisions * variances
    excess = (precisions * (effects + steps)).sum(axis=0) / (precisions * directions).sum(axis=0).clip(_TINY)
    return steps - excess * directions
