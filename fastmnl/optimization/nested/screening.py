"""Restrict a large problem with a total capacity to a working set, and test whether the other items can matter.

For g <= 1 and u = 0, let f = V^(g - 1) (N - t V) be a nest's value. By Hoelder's inequality, an item raises f^(1 / g)
by at most its score w (r - t)^(1 / g). Suppose that the Lagrangian bound, with a penalty per item, exceeds the cutoff
by `gap`. In any better assortment, each nest's f minus penalties is then within `gap` of its maximum, so each item adds
at least penalty - gap to f. That gives a minimum score per nest. If all items that reach it are in the working set, the
Lagrangian bound of the working set also holds for the whole catalog.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastmnl._jit.decorators import jit_kernel
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl.optimization.nested.instance import DualPoint, compute_denominator
from fastmnl.optimization.nested.nest_search import ATTRACTION, NUMERATOR, SIZE
from fastmnl.optimization.problem import Problem

MIN_ITEM_COUNT = 2000
"""Smaller catalogs are solved whole."""
_MIN_SAMPLE_SIZE = 1000
_MAX_ROUND_COUNT = 10
_REVENUE_TOLERANCE = 1e-4
_ASSUMED_GAP = 0.1
"""The gap that the first working set allows for, relative to the penalty."""
_SCORE_TOLERANCE = 1e-6


def can_screen(problem: Problem) -> bool:
    """Return whether `problem` is large, has no constraint but a capacity, and has only nests with g <= 1 and u = 0."""
    model, constraints = problem.model, problem.constraints
    return (
        model.item_count >= MIN_ITEM_COUNT
        and 0 < constraints.capacity < model.item_count
        and not (problem.rules or constraints.min_size or constraints.forced.size or constraints.group_capacities.size)
        and model.category.dissimilarity == 1
        and bool((model.dissimilarities <= 1).all() and (model.nest_outside_utilities == -math.inf).all())
    )


class Screen(NamedTuple):
    """A problem that `can_screen` accepts. In its methods, `totals` has the results of any set, with a row per nest."""

    problem: Problem
    apply_prices: Callable[[float], tuple[FloatArray, FloatArray]]
    """Given a threshold, return each item's utility and revenue at the price that maximizes its score."""

    def find_working_set(self, items: IntArray, revenue: float) -> tuple[IntArray, IntArray, float]:
        """Improve the assortment `items` of `revenue` greedily. Return it, a working set, and an estimated penalty.

        Each round is a step of Dinkelbach's method on the candidates. A sample gives the first ones.
        """
        model, capacity = self.problem.model, self.problem.constraints.capacity
        totals = np.zeros((model.dissimilarities.size, SIZE + 1))
        screened_at = DualPoint(revenue * model.category.saturation, 0.0, 0.0)
        candidates = self._find_candidates(screened_at, totals)
        if candidates.size <= 2 * capacity:
            return items, candidates, 0.0
        stride = max(candidates.size // max(2 * capacity, _MIN_SAMPLE_SIZE), 1)
        if stride > 1:
            # A sampled item stands for several, but for few enough that a nest's selection has some items to spare.
            multiplicity = min(max(capacity // (2 * len(totals)), 1), stride)
            _, penalty, totals = self._select_greedily(
                candidates[::stride], screened_at.threshold, totals, multiplicity
            )
            screened_at = DualPoint(screened_at.threshold, penalty, _ASSUMED_GAP * penalty)
            candidates = self._find_candidates(screened_at, totals)
        for _ in range(_MAX_ROUND_COUNT):
            threshold = revenue * model.category.saturation
            selected, penalty, totals = self._select_greedily(candidates, threshold, totals)
            dual = DualPoint(threshold, penalty, _ASSUMED_GAP * penalty)
            if abs(penalty - screened_at.penalty) > screened_at.gap / 2:
                screened_at, candidates = dual, self._find_candidates(dual, totals)
            sums = totals.sum(axis=0).tolist()
            previous_revenue = revenue
            if (new_revenue := sums[NUMERATOR] / compute_denominator(model.category, sums[ATTRACTION])) > revenue:
                items, revenue = selected, new_revenue
            if revenue <= previous_revenue * (1 + _REVENUE_TOLERANCE):
                break
        return items, self._filter_by_size(candidates, dual, totals), penalty

    def find_relevant_items(self, dual: DualPoint, totals: FloatArray) -> IntArray:
        """Return the items that may be in an assortment above the cutoff of `dual`."""
        return self._filter_by_size(self._find_candidates(dual, totals), dual, totals)

    def _find_candidates(self, dual: DualPoint, totals: FloatArray) -> IntArray:
        """Return the items that reach the minimum score for a set of any size."""
        model, available = self.problem.model, self.problem.available
        utilities, revenues = self.apply_prices(dual.threshold)
        is_candidate = (revenues > dual.threshold) & available if available.size else revenues > dual.threshold
        min_gain = dual.penalty - dual.gap
        if not (min_gain > 0 and is_candidate.any()):
            return np.flatnonzero(is_candidate)
        # The logarithm of (value + min_gain)^(1 / g) - value^(1 / g).
        values, exponents = _compute_values(dual, totals), 1 / model.dissimilarities
        with np.errstate(divide="ignore", over="ignore"):
            fractions = -np.expm1(-exponents * np.log1p(min_gain / values))
            min_log_scores = exponents * (np.log(values + min_gain) - _SCORE_TOLERANCE) + np.log(fractions)
        # A test with the largest revenue saves most of the logarithms.
        min_utilities = min_log_scores - exponents * math.log(revenues.max() - dual.threshold)
        _filter_by_utility(utilities, model.nest_indices, min_utilities, is_candidate)
        items = np.flatnonzero(is_candidate)
        nest_indices = model.nest_indices[items]
        log_scores = utilities[items] + exponents[nest_indices] * np.log(revenues[items] - dual.threshold)
        return items[log_scores > min_log_scores[nest_indices]]

    def _filter_by_size(self, items: IntArray, dual: DualPoint, totals: FloatArray) -> IntArray:
        """Return those of the candidates `items` that reach the minimum score for some size that is not excluded."""
        if not dual.penalty > dual.gap:
            return items
        utilities, revenues = self.apply_prices(dual.threshold)
        items = items[revenues[items] > dual.threshold]
        nest_indices, exponents = self.problem.model.nest_indices[items], 1 / self.problem.model.dissimilarities
        log_scores = utilities[items] + exponents[nest_indices] * np.log(revenues[items] - dual.threshold)
        nests = (exponents, _compute_values(dual, totals), dual.penalty, dual.gap)
        min_log_scores = _compute_min_log_scores(np.argsort(-log_scores), log_scores, nest_indices, *nests)
        return items[log_scores > min_log_scores[nest_indices]]

    @np.errstate(all="ignore")  # An overflow gives a poor working set, which the exact test then extends.
    def _select_greedily(
        self, candidates: IntArray, threshold: float, totals: FloatArray, multiplicity: int = 1
    ) -> tuple[IntArray, float, FloatArray]:
        """Return the items of the largest marginal values, the value at the capacity, and their totals.

        Each candidate counts as `multiplicity` identical items.
        """
        model, capacity = self.problem.model, self.problem.constraints.capacity // multiplicity
        utilities, revenues = self.apply_prices(threshold)
        candidates = candidates[revenues[candidates] > threshold]
        revenues, nest_indices = revenues[candidates], model.nest_indices[candidates]
        utilities, dissimilarities = utilities[candidates], model.dissimilarities
        # The score ranks single items exactly. In a larger set, the tangent at the previous N / V is more accurate.
        is_single = totals[:, SIZE] <= 1
        slopes = dissimilarities * threshold + (1 - dissimilarities) * totals[:, NUMERATOR] / totals[:, ATTRACTION]
        slopes, exponents = np.where(is_single, threshold, slopes), np.where(is_single, dissimilarities, 1)
        order = np.argsort(np.exp(utilities * exponents[nest_indices]) * (slopes[nest_indices] - revenues))
        gains, increments = _compute_increments(
            order, multiplicity * np.exp(utilities), revenues, nest_indices, dissimilarities, threshold
        )
        selected, penalty = np.flatnonzero(gains > 0), 0.0
        if selected.size > capacity:
            ranks = np.argpartition(-gains, capacity)
            selected = ranks[:capacity]
            penalty = float(gains[selected].min() + gains[ranks[capacity]]) / (2 * multiplicity)
        totals = np.array([np.bincount(nest_indices[selected], row[selected], len(totals)) for row in increments]).T
        totals[:, SIZE] *= multiplicity
        return np.sort(candidates[selected]), penalty if math.isfinite(penalty) else 0.0, totals


@np.errstate(invalid="ignore")
def _compute_values(dual: DualPoint, totals: FloatArray) -> FloatArray:
    """Return a lower bound on each nest's maximum of f minus penalties. The empty set has the value 0."""
    values = totals[:, NUMERATOR] - dual.threshold * totals[:, ATTRACTION] - dual.penalty * totals[:, SIZE]
    return np.where(np.isfinite(values), values, 0).clip(0)


@jit_kernel
def _compute_min_log_scores(
    order: IntArray,
    log_scores: FloatArray,
    nest_indices: IntArray,
    exponents: FloatArray,
    values: FloatArray,
    penalty: float,
    gap: float,
) -> FloatArray:
    """Return each nest's minimum score over the sizes k, given the items in descending `order` of score.

    A set of k items needs f >= value - gap + k * penalty, and f^(1 / g) is at most the sum of its scores. That excludes
    most sizes, and for the others it bounds one item's score, as the rest are at most the k - 1 largest.
    """
    min_log_scores = np.empty(values.size)
    log_scales, score_sums, min_values = np.empty(values.size), np.empty(values.size), np.empty(values.size)
    for nest in range(values.size):
        min_log_scores[nest], score_sums[nest], min_values[nest] = math.inf, 0.0, values[nest] - gap
    for item in order:
        nest = nest_indices[item]
        previous_sum = score_sums[nest]
        if previous_sum == 0:
            log_scales[nest] = log_scores[item]
        score_sums[nest] += math.exp(log_scores[item] - log_scales[nest])
        min_values[nest] += penalty
        min_sum = math.exp(exponents[nest] * (math.log(min_values[nest]) - _SCORE_TOLERANCE) - log_scales[nest])
        if score_sums[nest] >= min_sum:
            fraction = -math.expm1(exponents[nest] * math.log1p(-min((penalty - gap) / min_values[nest], 1.0)))
            min_score = max(min_sum - previous_sum, min_sum * fraction)
            min_log_scores[nest] = min(min_log_scores[nest], log_scales[nest] + math.log(min_score))
    return min_log_scores


@jit_kernel
def _compute_increments(
    order: IntArray,
    weights: FloatArray,
    revenues: FloatArray,
    nest_indices: IntArray,
    dissimilarities: FloatArray,
    threshold: float,
) -> tuple[FloatArray, FloatArray]:
    """Add the items in `order`. Return each one's marginal value, and its increments of the totals.

    The values are made to decrease strictly within a nest, so that the largest ones form a prefix of each nest.
    """
    gains, increments = np.empty(order.size), np.empty((SIZE + 1, order.size))
    states = np.empty((dissimilarities.size, 5))  # V, N, A_n, B_n and the maximum of the next gain
    for nest in range(dissimilarities.size):
        states[nest, 0] = states[nest, 1] = states[nest, 2] = states[nest, 3] = 0.0
        states[nest, 4] = math.inf
    for item in order:
        nest = nest_indices[item]
        states[nest, 0] += weights[item]
        states[nest, 1] += weights[item] * revenues[item]
        attraction = math.exp(dissimilarities[nest] * math.log(states[nest, 0]))
        numerator = attraction * states[nest, 1] / states[nest, 0]
        increments[NUMERATOR, item] = numerator - states[nest, 2]
        increments[ATTRACTION, item], increments[SIZE, item] = attraction - states[nest, 3], 1
        gain = increments[NUMERATOR, item] - threshold * increments[ATTRACTION, item]
        gains[item] = min(gain, states[nest, 4]) if gain > 0 else 0.0
        states[nest, 2], states[nest, 3], states[nest, 4] = numerator, attraction, gains[item] * (1 - 1e-12)
    return gains, increments


@jit_kernel
def _filter_by_utility(
    utilities: FloatArray, nest_indices: IntArray, min_utilities: FloatArray, is_candidate: BoolArray
) -> None:
    for item in range(utilities.size):
        is_candidate[item] &= utilities[item] > min_utilities[np.uint64(nest_indices[item])]
