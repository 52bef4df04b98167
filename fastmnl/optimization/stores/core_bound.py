"""A Lagrangian upper bound on the revenue of MNL stores with a common core.

Each store chooses its own core, and receives a multiplier per item in it. If each item's multipliers have the same
traffic-weighted sum, then every common core receives the same total, which is subtracted from the bound.

A store maximizes N / D + M, where N is the sum of revenue times weight over its assortment, D is 1 plus the sum of the
weights, and M is the sum of its core's multipliers. For any t, that equals t + (N - t D) u + M at u = 1 / D, which is
linear in the items and in u. So its maxima at the two ends of an interval of u bound all assortments in the interval.
"""

import math

import numpy as np

from fastmnl._jit.decorators import jit_kernel, jit_subroutine
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.threads import resolve_thread_count, run_in_chunks
from fastmnl.optimization.branch_and_bound.work_budget import WorkBudget
from fastmnl.optimization.stores import options
from fastmnl.optimization.stores.chain import Chain, Solution

_STORES_PER_CHUNK = 64
_TOLERANCE_PER_GAP = 0.15
"""The tolerance of a store's bound, as a fraction of the current gap."""
_MAX_RELATIVE_TOLERANCE = 0.003
_MIN_STEP = 0.05
_MIN_PROGRESS = 0.03
"""The step is halved unless an iteration closes this fraction of the gap."""
_MAX_CUT_COUNT = 8
_MIN_INTERVAL_RATIO = 1.002
_MAX_DEPTH = 32
_OMITTED, _OFFERED, _CORE = range(3)


def estimate_losses(chain: Chain, core: IntArray, solution: Solution) -> FloatArray:
    """Return the first-order loss per customer from having each item in the core, shape (store_count, item_count)."""
    assert chain.weights is not None
    scores = (chain.revenues - solution.values[:, None]) * chain.weights
    scores /= 1 + np.sum(chain.weights, axis=1, where=solution.offered, keepdims=True)
    is_optional = solution.offered & ~chain.included
    is_optional[:, core] = False
    worst_offered = np.min(scores, axis=1, where=is_optional, initial=np.inf)
    best_omitted = np.max(scores, axis=1, where=chain.available & ~solution.offered, initial=0)
    is_full = solution.offered.sum(axis=1) >= chain.capacities
    thresholds = np.where(is_full & (worst_offered < np.inf), (worst_offered.clip(0) + best_omitted) / 2, best_omitted)
    return (thresholds[:, None] - scores).clip(0) * ~chain.included


class CoreRelaxation:
    """Minimize the bound by a projected subgradient method. Rules, `min_size` and stability are relaxed."""

    def __init__(self, chain: Chain, candidates: IntArray, core: IntArray, solution: Solution) -> None:
        assert chain.weights is not None
        self._chain, self._candidates = chain, candidates
        self._shares = chain.customers / chain.customers.sum()
        self._weights = chain.weights * chain.available
        self._max_denominators = (
            1
            + np.take_along_axis(
                np.sort(self._weights)[:, ::-1].cumsum(axis=1), chain.capacities[:, None] - 1, axis=1
            ).ravel()
        )
        self._is_candidate = np.isin(np.arange(chain.rows.shape[1]), candidates)
        self._step, self._best_bound = 1.0, math.inf

        losses = estimate_losses(chain, core, solution)
        means = self._shares @ losses
        threshold = np.sort(means[candidates])[core.size - 1 : core.size + 1].mean()
        floor = max(float(threshold), 1e-6 * abs(float(self._shares @ solution.values)), 1e-100)
        self._multipliers = losses + (losses + floor) * ((threshold - means) / (means + floor))
        self._scales = abs(self._multipliers) + floor

    @property
    def has_stalled(self) -> bool:
        return self._step < _MIN_STEP

    def iterate(
        self, core: IntArray, solution: Solution, upper_bound: float, budget: WorkBudget
    ) -> tuple[float, IntArray]:
        """Return a bound and the core that the stores prefer, and update the multipliers. `core` is the incumbent."""
        chain, multipliers, shares = self._chain, self._multipliers, self._shares
        traffic, value = chain.customers.sum(), float(shares @ solution.values)
        gap = upper_bound / traffic - value
        tolerance = min(_TOLERANCE_PER_GAP * gap, _MAX_RELATIVE_TOLERANCE * abs(value))
        values, bounds = np.empty(shares.size), np.empty(shares.size)
        is_chosen, pass_counts = np.zeros(multipliers.shape, np.bool_), np.zeros(shares.size, np.int64)
        denominators = 1 + np.sum(self._weights, axis=1, where=solution.offered)
        matrices = (np.require(chain.revenues, requirements=["C", "W"]), self._weights, chain.included, multipliers)
        vectors = (chain.capacities, self._max_denominators, solution.values, denominators)

        def bound_chunk(start: int, stop: int) -> None:
            for store in range(start, stop):
                arguments = (array[store] for array in (*matrices, *vectors, is_chosen))
                values[store], bounds[store], pass_counts[store] = _bound_store(
                    self._is_candidate, core.size, tolerance, *arguments
                )

        run_in_chunks(bound_chunk, shares.size, _STORES_PER_CHUNK, resolve_thread_count(chain.execution.threads))
        budget.work += options.WORK_PER_CALL + options.WORK_PER_CELL * multipliers.shape[1] * pass_counts.sum()
        bound = shares @ bounds - np.sort((shares @ multipliers)[self._candidates])[: core.size].sum()
        if bound > self._best_bound - _MIN_PROGRESS * gap:
            self._step /= 2
        self._best_bound = min(self._best_bound, float(bound))

        # Polyak's step for each store, in the norm of `_scales`: its target is the value of the incumbent core.
        excesses = (values - solution.values - multipliers[:, core].sum(axis=1)).clip(0)
        popularity = shares @ is_chosen
        norms = np.vecdot(self._scales, (is_chosen - popularity) ** 2)
        if (mean_norm := shares @ norms) > 0 and (mean_excess := shares @ excesses) > 0:
            steps = self._scales * (self._step * (excesses + mean_excess) / (norms + mean_norm))[:, None]
            multipliers -= steps * (is_chosen - shares @ (steps * is_chosen) / (shares @ steps))
        else:
            self._step = 0
        return float(bound * traffic), np.argsort(-popularity, kind="stable")[: core.size]


@jit_kernel
def _bound_store(
    is_candidate: BoolArray,
    core_size: int,
    tolerance: float,
    revenues: FloatArray,
    weights: FloatArray,
    included: BoolArray,
    multipliers: FloatArray,
    capacity: int,
    max_denominator: float,
    start_revenue: float,
    start_denominator: float,
    is_chosen: BoolArray,
) -> tuple[float, float, int]:
    """Return the best N / D + M found, a bound on it, and the number of passes. Mark its core in `is_chosen`.

    Intervals of u are bisected, and t is optimized in each by Kelley's cutting-plane method.
    """
    sums = np.empty(weights.size)
    items, roles = np.zeros(capacity + core_size, np.int64), np.empty(capacity + core_size, np.int64)
    keys, scores, bonuses = np.empty(capacity + core_size), np.empty(weights.size), np.empty(weights.size)
    scale = max_weight = max_bonus = 0.0
    for item in range(weights.size):
        bonuses[item] = multipliers[item] if is_candidate[item] else -math.inf
        scale, max_weight = max(scale, abs(revenues[item])), max(max_weight, weights[item])
        max_bonus = max(max_bonus, abs(multipliers[item]))
    stack = np.empty((_MAX_DEPTH, 3))
    # The first interval is one point, and only finds a good solution.
    stack[0, 0], stack[0, 1], stack[0, 2] = 1 / max_denominator, 1.0, start_revenue
    stack[1, 0], stack[1, 1], stack[1, 2] = 1 / start_denominator, 1 / start_denominator, start_revenue
    depth, pass_count = 2, 0
    best = target = bound = -math.inf
    while depth:
        depth -= 1
        low, high, t = stack[depth, 0], stack[depth, 1], stack[depth, 2]
        upper, best_t = math.inf, t
        # A cut is (slope by t, intercept, N, D, M). A slope of 0 marks a missing one.
        left = right = (0.0, 0.0, 0.0, 0.0, 0.0)
        for _ in range(_MAX_CUT_COUNT if low < high else 1):
            value, cut = -math.inf, left
            for u in (low, high):
                # No exchange of items can make up for this score, so the included items are always selected.
                priority = 8 * (u * max_weight * (scale + abs(t)) + max_bonus)
                for item in range(scores.size):
                    scores[item] = u * weights[item] * (revenues[item] - t) + priority * included[item]
                _select_items(scores, bonuses, capacity, core_size, sums, items, keys, roles)
                pass_count += 1
                numerator, denominator, total = 0.0, 1.0, 0.0
                for index in range(items.size):
                    if roles[index] != _OMITTED:
                        numerator += weights[items[index]] * revenues[items[index]]
                        denominator += weights[items[index]]
                        total += bonuses[items[index]] if roles[index] == _CORE else 0.0
                if numerator / denominator + total > best:
                    best = numerator / denominator + total
                    for item in range(is_chosen.size):
                        is_chosen[item] = False
                    for index in range(items.size):
                        if roles[index] == _CORE:
                            is_chosen[items[index]] = True
                slope, intercept = 1 - u * denominator, u * numerator + total
                if intercept + slope * t > value:
                    value, cut = intercept + slope * t, (slope, intercept, numerator, denominator, total)
            target = max(target, best + tolerance)
            if value < upper:
                upper, best_t = value, t
            if upper <= target or cut[0] == 0:
                break
            left, right = (cut, right) if cut[0] < 0 else (left, cut)
            if left[0] == 0 or right[0] == 0:
                t -= min(max(2 * (value - best) / cut[0], -scale), scale)
                continue
            # No bound can be below the value of a convex combination of two solutions.
            share = right[0] / (right[0] - left[0])
            mean = (share * left[2] + (1 - share) * right[2]) / (share * left[3] + (1 - share) * right[3])
            target = max(target, mean + share * left[4] + (1 - share) * right[4] + tolerance)
            t = (left[1] - right[1]) / (right[0] - left[0])
            if upper <= target or left[1] + left[0] * t > target:
                break
        if upper <= target or high < low * _MIN_INTERVAL_RATIO or depth + 2 > _MAX_DEPTH:
            bound = max(bound, upper)
        else:
            middle = math.sqrt(low * high)
            stack[depth, 1], stack[depth, 2] = middle, best_t
            stack[depth + 1, 0], stack[depth + 1, 1], stack[depth + 1, 2] = middle, high, best_t
            depth += 2
    return best, bound, pass_count


@jit_subroutine
def _select_items(
    scores: FloatArray,
    bonuses: FloatArray,
    capacity: int,
    core_size: int,
    sums: FloatArray,
    items: IntArray,
    keys: FloatArray,
    roles: IntArray,
) -> None:
    """Maximize the sum of `scores` over an assortment plus that of `bonuses` over its core. Overwrite `scores`.

    The solution is the `items` with a role. They are assigned to two kinds of slots, so greedy augmentation is exact.
    """
    for item in range(scores.size):
        sums[item] = scores[item] + bonuses[item]
    top_count = _select_largest(scores, 0.0, items[:capacity], keys[:capacity])
    for index in range(top_count):
        sums[items[index]] = -math.inf
    end = top_count + core_size
    count = top_count + _select_largest(sums, -math.inf, items[top_count:end], keys[top_count:end])
    next_index = min(capacity - core_size, top_count)
    for index in range(roles.size):
        roles[index] = _OFFERED if index < next_index else _OMITTED
    for _ in range(core_size):
        while next_index < top_count and roles[next_index] != _OMITTED:
            next_index += 1
        # An offered item that moves to the core frees its slot for the next best one.
        refill = keys[next_index] if next_index < top_count else 0.0
        best_gain, best_index = -math.inf, 0
        for index in range(count):
            gain = refill if roles[index] == _OFFERED else keys[index]
            gain += bonuses[items[index]] if index < top_count else 0.0
            if gain > best_gain and roles[index] != _CORE:
                best_gain, best_index = gain, index
        if roles[best_index] == _OFFERED and next_index < top_count:
            roles[next_index] = _OFFERED
        roles[best_index] = _CORE


@jit_subroutine
def _select_largest(scores: FloatArray, minimum: float, items: IntArray, keys: FloatArray) -> int:
    """Move the largest `scores` above `minimum` to `keys` in descending order, and return their number.

    The `items` of the last call are tried first, so that few others need an insertion.
    """
    count = 0
    for step in range(items.size + scores.size):
        item = np.uint64(items[step] if step < items.size else step - items.size)
        score = scores[item]
        if score > minimum:
            index = min(count, keys.size - 1)
            count = index + 1
            while index and keys[index - 1] < score:
                keys[index], items[index] = keys[index - 1], items[index - 1]
                index -= 1
            keys[index], items[index], scores[item] = score, item, -math.inf
            if count == keys.size:
                minimum = keys[count - 1]
    return count
