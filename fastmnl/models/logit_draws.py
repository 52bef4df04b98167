"""Percentile intervals of substitution matrices, for all draws of a logit or nested logit at once."""

from typing import NamedTuple

import numpy as np

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.statistics import compute_percentile_intervals
from fastmnl.models.mixture import compute_utilities


class LogitDraws(NamedTuple):
    """One offer set under draws of a `NestedLogit`, with the draws on the last axis. An MNL has one nest, with g = 1.

    The notation is that of `NestedLogit`. Its matrices have closed forms in a few factors per item.
    """

    utilities: FloatArray  # log w, shape (item_count, draw_count)
    price_slopes: FloatArray | None  # d log w / d log(price), in the same shape
    nests: IntArray
    dissimilarities: FloatArray  # shape (nest_count, draw_count)
    competitor_weights: FloatArray  # u, in the same shape
    no_purchase_weight: float = 1.0  # this and the next two are the fields of a `Category`
    category_dissimilarities: FloatArray | float = 1.0  # per draw
    saturation: float = 1.0

    def compute_elasticity_intervals(self, confidence: float) -> FloatArray:
        """Return shape (item_count, item_count, 2). A column has three values: own price, same nest and other nests."""
        assert self.price_slopes is not None
        within, between, outside_shares, _ = self._compute_shares()
        exponents, responses = self.dissimilarities[self.nests], self.price_slopes * within.shares
        other_nest = -responses * exponents * between.shares * (1 - self.category_dissimilarities * outside_shares)
        same_nest = other_nest + responses * (exponents - 1)
        cases = compute_percentile_intervals([other_nest, same_nest, same_nest + self.price_slopes], confidence)
        size = self.nests.size
        return cases[np.equal.outer(self.nests, self.nests) + np.eye(size, dtype=np.int64), np.arange(size)]

    def compute_diversion_intervals(self, confidence: float) -> FloatArray:
        """Return shape (item_count, item_count, 2). Removing an item scales the others by one factor per nest."""
        within, between, outside_shares, total_demands = self._compute_shares()
        exponents = self.dissimilarities[self.nests]
        probabilities = total_demands * between.shares * within.shares
        # The logarithms of the factors by which the removal of each item changes V, B and h(B).
        by_total = within.log_complements
        remaining = between.log_complements, np.log(between.shares) + exponents * by_total
        by_attraction = _compute_log_ratios(between.shares * np.expm1(exponents * by_total), np.logaddexp(*remaining))
        by_outside = (1 - self.category_dissimilarities) * by_attraction.clip(np.finfo(np.float64).min)
        inside_shares = self.saturation * total_demands
        by_denominator = _compute_log_ratios(
            outside_shares * np.expm1(by_outside) + inside_shares * np.expm1(by_attraction),
            np.log(outside_shares * np.exp(by_outside) + inside_shares * np.exp(by_attraction)),
        )
        factors = np.expm1([-by_denominator, (exponents - 1) * by_total - by_denominator]) / probabilities

        is_same_nest = np.equal.outer(self.nests, self.nests)
        remaining_totals = np.array([~is_same_nest, is_same_nest - np.eye(self.nests.size)]) @ probabilities
        diagonal = 1 - np.sum(factors * remaining_totals, axis=0, where=remaining_totals > 0)
        single_factors, single_probabilities = factors.astype(np.float32), probabilities.astype(np.float32)
        intervals = np.empty((*is_same_nest.shape, 2))
        for item, cases in enumerate(is_same_nest.astype(np.int64)):
            ratios = single_factors[:, item].take(cases, axis=0)
            ratios *= single_probabilities
            ratios[item] = diagonal[item]
            intervals[item] = compute_percentile_intervals(ratios, confidence)
        return intervals

    def _compute_shares(self) -> tuple[_Shares, _Shares, FloatArray, FloatArray]:
        """Return each item's w / V and its nest's V^g / B; and per draw, v0 B^(1 - lambda) / h(B) and B / h(B)."""
        within = np.empty((2, *self.utilities.shape))
        log_totals = compute_utilities(self.competitor_weights)
        for nest in np.unique(self.nests):
            is_member = self.nests == nest
            shares, log_totals[nest] = _normalize_utilities(np.vstack([self.utilities[is_member], log_totals[nest]]))
            within[:, is_member] = shares[:, :-1]
        between, log_attractions = _normalize_utilities(self.dissimilarities * log_totals)
        inverse_odds = self.no_purchase_weight * np.exp(-self.category_dissimilarities * log_attractions)
        total_demands = 1 / (inverse_odds + self.saturation)
        return _Shares(*within), _Shares(*between[:, self.nests]), inverse_odds * total_demands, total_demands


class _Shares(NamedTuple):
    shares: FloatArray
    log_complements: FloatArray  # log(1 - shares)


def build_mnl_draws(utilities: FloatArray, price_slopes: FloatArray | None, competitor_weight: float) -> LogitDraws:
    ones = np.ones((1, utilities.shape[1]))
    return LogitDraws(utilities, price_slopes, np.zeros(len(utilities), np.int64), ones, competitor_weight * ones)


def _normalize_utilities(utilities: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the softmax along the first axis, stacked as the fields of `_Shares`, and the log of the total weight."""
    maxima = utilities.max(axis=0)
    shares = np.exp(utilities - maxima)
    totals = shares.sum(axis=0)
    shares /= totals
    # Only the largest share can be near 1, and its complement is the sum of the others.
    is_other = np.arange(len(shares))[:, None] != shares.argmax(axis=0)
    log_complements = _compute_log_ratios(-shares, np.log(shares.sum(axis=0, where=is_other)))
    return np.array([shares, log_complements]), maxima + np.log(totals)


def _compute_log_ratios(changes: FloatArray, log_ratios: FloatArray) -> FloatArray:
    """Return log(1 + `changes`), or where that sum would cancel, the equal `log_ratios`."""
    return np.where(changes > -0.75, np.log1p(changes), log_ratios)
