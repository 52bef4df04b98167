"""Serve all stores with a limited number of distinct assortments: a p-median problem over a pool of assortments."""

import math
from itertools import combinations

import numpy as np
import scipy.sparse

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.errors import InfeasibleError, SolverError
from fastmnl._utils.option_names import format_option
from fastmnl.optimization.branch_and_bound.work_budget import WorkBudget
from fastmnl.optimization.constraints.rules import FEASIBILITY_TOLERANCE
from fastmnl.optimization.stores import options
from fastmnl.optimization.stores.chain import Chain, Outcome, Solution

_MAX_POOL_SIZE = 2**16
_MAX_POOL_CELL_COUNT = 2**22
"""The pool holds every assortment if there are few enough: in all, and times the number of stores."""
_MAX_SEED_COUNT = 200
_MOVE_COUNT = 8
"""The number of the best additions, and of the best removals, that local search combines."""
_DUAL_ITERATION_COUNT = 200
_DUAL_STEP_DECAY = 0.98


def search_clusters(chain: Chain, start: Solution, count: int, budget: WorkBudget) -> Outcome:
    """Return the best plan with at most `count` distinct assortments. `start` is the solution without that limit."""
    upper_bound = chain.compute_total(start.bounds)
    seeds = start.offered[np.sort(np.unique(np.packbits(start.offered, axis=1), axis=0, return_index=True)[1])]
    if len(seeds) <= count:
        return Outcome(start.offered, upper_bound)
    scorer = _Scorer(chain, budget)
    stores = np.arange(len(chain.rows))
    if (pool := _enumerate_assortments(chain)) is not None:
        scores = scorer.compute_scores(pool, stores)
        chosen, bound = _prove_medians(scores, _select_medians(scores, count), budget)
        upper_bound = min(upper_bound, bound)
        centers, scores = pool[chosen], scores[chosen]
    else:
        seeds = np.vstack([seeds[:: math.ceil(len(seeds) / _MAX_SEED_COUNT)], chain.included.any(axis=0)])
        centers, scores = _improve_centers(scorer, seeds, count, budget)
    if (scores.max(axis=0) > -scorer.penalty / 2).all():
        return Outcome(centers[scores.argmax(axis=0)], upper_bound)
    message = f"{format_option('max_assortments').rstrip('=')} is {count}, but"
    if upper_bound < -scorer.penalty / 2:
        raise InfeasibleError(f"{message} the stores' constraints need more distinct assortments")
    raise SolverError(f"{message} no plan with so few was found that satisfies the constraints of every store")


class _Scorer:
    """Score assortments by net revenue per period, minus a penalty per violation that exceeds any total."""

    def __init__(self, chain: Chain, budget: WorkBudget) -> None:
        self.chain, self._budget = chain, budget
        # Without saturation a model's probabilities may sum to more than 1, but not to more than with every item.
        maximum = chain.customers @ (chain.compute_volumes(chain.rows >= 0).clip(1) * abs(chain.revenues).max(axis=1))
        self.penalty = 8 * (maximum + chain.compute_change_costs(~(chain.previous & chain.available)).sum()) or 1.0

    def compute_scores(self, pool: BoolArray, stores: IntArray, *, is_relaxed: bool = False) -> FloatArray:
        """Return the score of each assortment in each store, shape (len(pool), len(stores)).

        With `is_relaxed`, only unavailable and missing items are violations, which a swap cannot repair.
        """
        chain, matrix, sizes = self.chain, scipy.sparse.csr_array(pool, dtype=float), pool.sum(axis=1)[:, None]
        included = chain.included[stores]
        violations = matrix @ (1.0 * ~chain.available[stores] - included).T + included.sum(axis=1)
        if not is_relaxed:
            violations += (sizes - chain.capacities[stores]).clip(0) + (chain.min_size - sizes).clip(0)
            for index, store in enumerate(stores.tolist() if chain.has_side_constraints else ()):
                violations[:, index] += self._count_rule_violations(pool, store)
        if chain.weights is not None:
            weights = chain.weights[stores]
            revenues = matrix @ (weights * chain.revenues[stores]).T / (1 + matrix @ weights.T)
        else:
            revenues = np.column_stack([self._compute_revenues(pool, store) for store in stores])
        scores = revenues * chain.customers[stores] - self.penalty * violations
        if chain.stability is not None:
            previous = (chain.previous & chain.available)[stores]
            change_counts = sizes + previous.sum(axis=1) - 2 * matrix @ previous.T
            scores -= chain.stability.change_cost * change_counts * chain.customers[stores]
        is_vectorized = chain.weights is not None and not chain.has_side_constraints
        self._budget.work += options.WORK_PER_CALL * (1 if is_vectorized else stores.size)
        self._budget.charge_steps((matrix.nnz + 10 * pool.shape[1]) * stores.size * (1 if is_vectorized else 20))
        return scores

    def _compute_revenues(self, pool: BoolArray, store: int) -> FloatArray:
        problem = self.chain.get_problem(store)
        offers, items = np.nonzero(pool[:, self.chain.get_columns(store)])
        probabilities = problem.model.compute_batch_probabilities(offers.searchsorted(np.arange(len(pool) + 1)), items)
        return np.bincount(offers, probabilities * problem.revenues[items], len(pool))

    def _count_rule_violations(self, pool: BoolArray, store: int) -> FloatArray:
        """Return a number that is at least 1 for each violated limit, and grows with the violation."""
        problem, offered = self.chain.get_problem(store), pool[:, self.chain.get_columns(store)]
        counts = np.zeros(len(pool))
        for rule in [*problem.rules, *(problem.stability.build_rules(offered.shape[1]) if problem.stability else ())]:
            membership = True if rule.groups is None else rule.groups[:, None] == np.arange(rule.at_most.size)
            totals = offered @ (rule.amounts[:, None] * membership)
            for excess, limit in ((totals - rule.at_most, rule.at_most), (rule.at_least - totals, rule.at_least)):
                is_violated = excess > FEASIBILITY_TOLERANCE * abs(limit)
                counts += np.sum(1 + excess / (abs(rule.amounts).max() or 1), axis=1, where=is_violated)
        return counts


def _enumerate_assortments(chain: Chain) -> BoolArray | None:
    """Return every assortment within the largest capacity, or None if there are too many."""
    items, sizes = np.flatnonzero(chain.available.any(axis=0)).tolist(), range(chain.capacities.max() + 1)
    pool_size = sum(math.comb(len(items), size) for size in sizes)
    if pool_size > min(_MAX_POOL_SIZE, _MAX_POOL_CELL_COUNT // len(chain.rows)):
        return None
    pool = np.zeros((pool_size, chain.rows.shape[1]), np.bool_)
    for row, subset in zip(pool, (subset for size in sizes for subset in combinations(items, size)), strict=True):
        row[list(subset)] = True
    return pool


def _select_medians(scores: FloatArray, count: int, initial: tuple[int, ...] = ()) -> list[int]:
    """Choose `count` rows whose column maxima have a large sum: greedily, and then by exchanges (Teitz and Bart)."""
    chosen, total, unchanged_count = list(initial), -math.inf, 0
    while unchanged_count < count:
        others = chosen[len(chosen) == count :]
        totals = np.maximum(scores, scores[others].max(axis=0, initial=-math.inf)).sum(axis=1)
        if len(chosen) < count or totals.max() > total:
            chosen, total, unchanged_count = [*others, int(totals.argmax())], totals.max(), 0
        else:
            chosen, unchanged_count = [*others, chosen[0]], unchanged_count + 1
    return chosen


def _prove_medians(scores: FloatArray, chosen: list[int], budget: WorkBudget) -> tuple[list[int], float]:
    """Return the best rows and an upper bound, by enumerating the choices that a Lagrangian bound cannot exclude."""
    count, multipliers = len(chosen), scores[chosen].max(axis=0)
    total, bound, best_multipliers = multipliers.sum(), math.inf, multipliers
    for iteration in range(_DUAL_ITERATION_COUNT):
        gains = (scores - multipliers).clip(0).sum(axis=1)
        top = np.argsort(-gains, kind="stable")[:count]
        if (value := multipliers.sum() + gains[top].sum()) < bound:
            bound, best_multipliers = value, multipliers
        subgradient = 1 - (scores[top] > multipliers).sum(axis=0)
        if bound <= total + options.TIE_TOLERANCE * abs(total) or not subgradient.any():
            break
        step = 2 * _DUAL_STEP_DECAY**iteration * (value - total) / (subgradient @ subgradient)
        multipliers = multipliers - step * subgradient
        budget.charge_steps(scores.size)
    gains = (scores - best_multipliers).clip(0).sum(axis=1)
    order = np.argsort(-gains, kind="stable")
    scores, gains = scores[order], gains[order]

    def extend(rows: list[int], partial_bound: float) -> None:
        nonlocal chosen, total
        missing_count = count - len(rows)
        first = rows[-1] + 1 if rows else 0
        if missing_count == 1:
            end = first + np.count_nonzero(partial_bound + gains[first:] > total)
            totals = np.maximum(scores[first:end], scores[rows].max(axis=0, initial=-math.inf)).sum(axis=1)
            budget.charge_steps(gains.size + totals.size * scores.shape[1])
            if totals.max(initial=-math.inf) > total:
                chosen, total = order[[*rows, first + totals.argmax()]].tolist(), totals.max()
            return
        for row in range(first, gains.size - missing_count + 1):
            child_bound = partial_bound + gains[row : row + missing_count].sum()
            if child_bound <= total + options.TIE_TOLERANCE * abs(total) or budget.exhausted:
                return
            extend([*rows, row], partial_bound + gains[row])

    extend([], best_multipliers.sum())
    return chosen, float(max(bound, total) if budget.exhausted else total)


def _improve_centers(scorer: _Scorer, seeds: BoolArray, count: int, budget: WorkBudget) -> tuple[BoolArray, FloatArray]:
    """Alternate, as k-means does, between assigning the stores and improving each cluster's assortment."""
    stores = np.arange(len(scorer.chain.rows))
    seed_scores = scorer.compute_scores(seeds, stores)
    centers, scores, total = seeds[:0], seed_scores[:0], -math.inf
    while True:
        pool, scores = np.vstack([centers, seeds]), np.vstack([scores, seed_scores])
        chosen = _select_medians(scores, count, tuple(range(len(centers))))
        centers, scores = pool[chosen], scores[chosen]
        previous_total, total = total, scores.max(axis=0).sum()
        if total <= previous_total or budget.exhausted:
            return centers, scores
        clusters = scores.argmax(axis=0)
        for cluster in np.unique(clusters):
            centers[cluster] = _find_best_neighbor(scorer, centers[cluster], stores[clusters == cluster])
        scores = scorer.compute_scores(centers, stores)


def _find_best_neighbor(scorer: _Scorer, center: BoolArray, stores: IntArray) -> BoolArray:
    """Return the best assortment for `stores` among `center` and combinations of its best additions and removals."""
    flips = scipy.sparse.eye_array(center.size, dtype=np.bool_, format="csr")
    order = np.argsort(
        -scorer.compute_scores(center ^ flips.toarray(), stores, is_relaxed=True).sum(axis=1), stable=True
    )
    moves = []
    for is_selected in (~center, center):
        singles = flips[order[is_selected[order]][:_MOVE_COUNT]].toarray()
        moves.append(np.vstack([np.zeros_like(center), singles, np.logical_or.accumulate(singles)[1:]]))
    pool = (center ^ moves[0][:, None] ^ moves[1]).reshape(-1, center.size)
    return pool[scorer.compute_scores(pool, stores).sum(axis=1).argmax()]
