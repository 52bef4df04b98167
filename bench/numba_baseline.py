"""The compiled baselines: Dinkelbach's method in Numba, without input validation."""

import numba
import numpy as np


@numba.njit(inline="always")
def _sift_down(scores, items, size, parent, score, item):
    """Insert `item` into the min-heap of `scores` at index `parent`, and sift it down."""
    while True:
        child = 2 * parent + 1
        if child >= size:
            break
        if child + 1 < size and scores[child + 1] < scores[child]:
            child += 1
        if scores[child] >= score:
            break
        scores[parent] = scores[child]
        items[parent] = items[child]
        parent = child
    scores[parent] = score
    items[parent] = item


@numba.njit(nogil=True, error_model="numpy")
def solve_heap_dinkelbach(revenues, weights, capacity):
    """Return the optimal items, unsorted, and their expected revenue."""
    scores = np.empty(capacity)
    items = np.empty(capacity, np.int64)
    threshold = 0.0
    while True:
        size = 0
        score_threshold = 0.0
        for item in range(revenues.size):
            score = (revenues[item] - threshold) * weights[item]
            if score <= score_threshold:
                continue
            if size == capacity:
                _sift_down(scores, items, size, 0, score, item)
                score_threshold = scores[0]
                continue
            # The heap is built only once it holds `capacity` items.
            scores[size] = score
            items[size] = item
            size += 1
            if size == capacity:
                for parent in range(size // 2 - 1, -1, -1):
                    _sift_down(scores, items, size, parent, scores[parent], items[parent])
                score_threshold = scores[0]
        weighted_revenue = 0.0
        total_weight = 1.0
        for index in range(size):
            weighted_revenue += revenues[items[index]] * weights[items[index]]
            total_weight += weights[items[index]]
        revenue = weighted_revenue / total_weight
        if revenue <= threshold * (1 + 1e-14):
            return items[:size], revenue
        threshold = revenue


@numba.njit(nogil=True, error_model="numpy")
def solve_ranking_dinkelbach(revenues, weights, effects):
    """Return the optimal ranking and its expected revenue, for nonincreasing `effects`.

    The top scores are kept sorted by insertion, which is faster than a heap and a sort for a page of tens of items.
    """
    capacity = effects.size
    scores = np.empty(capacity)
    ranking = np.empty(capacity, np.int64)
    threshold = 0.0
    while True:
        size = 0
        score_threshold = 0.0
        for item in range(revenues.size):
            score = (revenues[item] - threshold) * weights[item]
            if score <= score_threshold:
                continue
            size = min(size + 1, capacity)
            position = size - 1
            while position and scores[position - 1] < score:
                scores[position] = scores[position - 1]
                ranking[position] = ranking[position - 1]
                position -= 1
            scores[position] = score
            ranking[position] = item
            if size == capacity:
                score_threshold = scores[size - 1]
        weighted_revenue = 0.0
        total_weight = 1.0
        for position in range(size):
            weight = effects[position] * weights[ranking[position]]
            weighted_revenue += revenues[ranking[position]] * weight
            total_weight += weight
        revenue = weighted_revenue / total_weight
        if revenue <= threshold * (1 + 1e-14):
            return ranking[:size], revenue
        threshold = revenue
