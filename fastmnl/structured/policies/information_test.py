"""DUSA's information test: lower bounds on each arm's distance from stored multipliers, without a conic solve.

`run_information_test` is the test as published; `run_incremental_information_test` caches its terms between rounds.
While only the best arm is pulled, a bound at a fixed scale is linear in that arm's probabilities, so the scale is
optimized only for an arm that is about to fail. As in `bound`, y is the arm under test, x any arm, and o an outcome.
"""

import math

from fastmnl._jit.decorators import jit_force_inline, jit_reduction, jit_subroutine
from fastmnl._utils.checks import FloatArray
from fastmnl.structured.bound.distances import TIE_TOLERANCE
from fastmnl.structured.bound.dual_function import compute_arm_term, compute_expectation, maximize_over_scale
from fastmnl.structured.runtime.rounds import EXPLOIT
from fastmnl.structured.runtime.state import PolicyState


@jit_subroutine
def run_information_test(state: PolicyState, best: int) -> bool:
    """Return whether, for every deceitful y, max over rho of Dual(N / log t, y; rho * multipliers) >= 1 + epsilon.

    The stored multipliers of an arm that the structure keeps from being deceitful make its dual function unbounded.
    """
    arms = state.arms
    best_mean = arms[best].mean
    threshold = (1 + state.counters.epsilon) * math.log(state.counters.round)
    # The paper variant uses no unstructured tests, so the row of the first is free as workspace.
    pull_counts = state.terms[arms.size]
    for x in range(arms.size):
        pull_counts[x] = math.inf if abs(arms[x].mean - best_mean) <= TIE_TOLERANCE else arms[x].pulls
    for y in range(arms.size):
        if arms[y].closed or pull_counts[y] == math.inf or arms[y].max_reward <= best_mean + TIE_TOLERANCE:
            continue
        test = state.tests[y]
        slope = test.alpha * best_mean + test.constant + compute_expectation(state.costs[y], state.table)
        value, test.scale = maximize_over_scale(
            state.costs[y], state.table, pull_counts, slope, test.scale, state.terms[y], math.inf
        )
        if not value >= threshold:
            return False
    return True


@jit_subroutine
def run_incremental_information_test(
    state: PolicyState, best: int, min_distance: float, min_index: float, bonus_cap: float
) -> int:
    """Return the failing arm with the minimum index, or EXPLOIT if all arms pass.

    An arm passes if its distance reaches `min_distance` or its index reaches `min_index`. It fails only after the
    scales of its multipliers are optimized for the current rewards. The index counts the distance twice up to
    `bonus_cap`.
    """
    _update_tests(state, best)
    while True:
        y = _find_min_index_arm(state, best, min_distance, min_index, bonus_cap)
        if y == EXPLOIT or state.tests[y].tuned_at == state.counters.report_count:
            return y
        state.tests[y].tuned_at = state.counters.report_count
        for test in range(y, state.tests.size, state.arms.size):
            if state.tests[test].alpha:
                _optimize_scale(state, test, best)


@jit_force_inline
def _find_min_index_arm(state: PolicyState, best: int, min_distance: float, min_index: float, bonus_cap: float) -> int:
    """Find the arm with the minimum index, about distance + log(pulls), among those below both thresholds."""
    selected = EXPLOIT
    lowest_index = min_index
    for y in range(state.arms.size):
        if state.arms[y].closed:
            continue
        distance = _compute_distance_bound(state, y, best)
        index = distance + min(distance, bonus_cap) + state.arms[y].log_ask_count
        if index < lowest_index and distance < min_distance and y != best:
            selected = y
            lowest_index = index
    return selected


@jit_force_inline
def _compute_distance_bound(state: PolicyState, y: int, best: int) -> float:
    """Compute the maximum of the dual functions of arm y's two tests, at their current scales."""
    stored = state.tests[y]
    unstructured = state.tests[state.arms.size + y]
    best_mean = state.arms[best].mean
    slope = stored.alpha * best_mean
    for o in range(state.table.shape[1]):
        slope += state.costs[y, best, o] * state.table[best, o]
    return max(stored.intercept + stored.scale * slope, unstructured.intercept + unstructured.scale * best_mean, 0.0)


@jit_force_inline
def _update_tests(state: PolicyState, best: int) -> None:
    """Update the cached terms for a new best arm and for the other arms' new rewards."""
    arm_count = state.arms.size
    stale = state.counters.best != best
    for x in range(arm_count):
        if state.arms[x].changed and x != best:
            state.arms[x].changed = 0.0
            stale = True
            # Arm x has a term in every stored test, and in its own unstructured test.
            for index in range(arm_count + 1):
                _update_term(state, index if index < arm_count else arm_count + x, x)
    if stale:
        state.counters.best = best
        # A change in a test may also change the result of the safeguard.
        state.counters.next_safeguard = 0.0
        for test in range(state.tests.size):
            _update_intercept(state, test, best)


@jit_force_inline
def _update_term(state: PolicyState, test: int, x: int) -> None:
    scale = state.tests[test].scale
    if scale:
        costs = state.costs[test, x]
        probabilities = state.table[x]
        term, _, _ = compute_arm_term(costs, probabilities, state.weights[x], scale)
        state.terms[test, x] = term + scale * compute_expectation(costs, probabilities)


@jit_force_inline
def _update_intercept(state: PolicyState, test: int, best: int) -> None:
    record = state.tests[test]
    total = 0.0
    if record.scale:
        first, stop = _get_arm_range(test, state.arms.size)
        terms = state.terms[test]
        total = _sum_terms(terms[first : min(best, stop)]) + _sum_terms(terms[max(best + 1, first) : stop])
    record.intercept = total + record.scale * record.constant


@jit_reduction
def _sum_terms(terms: FloatArray) -> float:
    total = 0.0
    for x in range(terms.size):
        total += terms[x]
    return total


@jit_force_inline
def _get_arm_range(test: int, arm_count: int) -> tuple[int, int]:
    """Return the range of arms with costs in `test`: all arms, or one for an unstructured test."""
    return (0, arm_count) if test < arm_count else (test - arm_count, test - arm_count + 1)


@jit_force_inline
def _optimize_scale(state: PolicyState, test: int, best: int) -> None:
    """Maximize the dual function over the scale rho of one test's multipliers."""
    record = state.tests[test]
    first, stop = _get_arm_range(test, state.arms.size)
    costs = state.costs[test][first:stop]
    table = state.table[first:stop]
    terms = state.terms[test][first:stop]
    initial_slope = record.alpha * state.arms[best].mean + record.constant + compute_expectation(costs, table)

    # An infinite weight fixes the best arm. Its term is then stale if another arm becomes the best.
    weight = state.weights[best]
    state.weights[best] = math.inf
    _, record.scale = maximize_over_scale(
        costs, table, state.weights[first:stop], initial_slope, record.scale, terms, math.inf
    )
    state.weights[best] = weight
    state.arms[best].changed = 1.0

    for x in range(terms.size):
        terms[x] += record.scale * compute_expectation(costs[x], table[x])
    _update_intercept(state, test, best)
