"""`position_effects`, against enumeration of all rankings and against an assignment solver."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

import fastmnl
from tests.support import catalogs
from tests.support.rankings import compute_ranking_revenue, draw_effects, draw_ranking_problem, enumerate_rankings


def check_result(best, revenues, weights, effects, expected_revenue):
    assert best.items.tolist() == sorted(set(best.ranking.tolist()))
    assert best.revenue == pytest.approx(expected_revenue, rel=1e-11, abs=1e-13)
    assert compute_ranking_revenue(revenues, weights, best.ranking, effects) == pytest.approx(best.revenue, rel=1e-11)


def test_matches_enumeration_under_all_constraints():
    rng = np.random.default_rng(0)
    for _ in range(1500):
        revenues, weights, effects, constraints = draw_ranking_problem(rng)
        feasible = enumerate_rankings(revenues, weights, effects, **constraints)
        if not feasible:
            with pytest.raises(fastmnl.InfeasibleError):
                fastmnl.optimize(revenues, weights, position_effects=effects, **constraints)
            continue
        best = fastmnl.optimize(revenues, weights, position_effects=effects, **constraints)
        assert tuple(best.ranking) in feasible
        check_result(best, revenues, weights, effects, max(feasible.values()))


@pytest.mark.parametrize("decades", [20, 150, 300])
def test_matches_enumeration_at_any_scale(decades):
    rng = np.random.default_rng(decades)
    for _ in range(200):
        revenues, weights, effects, constraints = draw_ranking_problem(rng)
        weights = 10.0 ** rng.uniform(-decades, decades, weights.size)
        effects = effects + 0.1 if decades > 150 else effects
        exact_inputs = (list(map(Fraction, values.tolist())) for values in (revenues, weights, effects))
        if feasible := enumerate_rankings(*exact_inputs, **constraints):
            best = fastmnl.optimize(revenues, weights, position_effects=effects, **constraints)
            expected = pytest.approx(float(max(feasible.values())), rel=1e-9, abs=1e-12)
            assert [best.revenue, float(feasible[tuple(best.ranking)])] == [expected] * 2


def compute_max_score(scores, effects, min_size, include, groups, limit):
    """Solve the parametric subproblem as one assignment problem per page length."""
    free = np.setdiff1d(np.arange(scores.size), include)
    free = free[np.argsort(-scores[free])]
    counts = np.bincount(groups[include], minlength=groups.max() + 1)
    free = np.concatenate([free[groups[free] == group][: limit - count] for group, count in enumerate(counts)])
    items = np.concatenate([include, free[np.argsort(-scores[free])][: effects.size]])
    totals = []
    for size in range(max(min_size, include.size), min(effects.size, items.size) + 1):
        # The other columns hold the items that are not offered, which no forced item may be.
        matrix = np.zeros((items.size, items.size))
        matrix[: include.size] = -np.inf
        matrix[:, :size] = np.outer(scores[items], effects[:size])
        totals.append(matrix[linear_sum_assignment(matrix, maximize=True)].sum())
    return max(totals)


@pytest.mark.parametrize("family", catalogs.FAMILIES)
def test_no_assignment_improves_on_large_catalogs(family):
    rng = np.random.default_rng(1)
    for item_count, position_count, _ in itertools.product([60, 500, 6000], [3, 10, 40], range(6)):
        revenues, weights = family(rng, item_count)
        effects = draw_effects(rng, position_count)
        include = rng.choice(item_count, rng.choice([0, 0, 2]), replace=False)
        min_size = rng.choice([0, 0, position_count // 2])
        groups = np.arange(item_count) % 20
        limit = rng.choice([2, item_count])
        options = {"groups": groups, "group_limits": limit} if limit == 2 else {}
        best = fastmnl.optimize(
            revenues, weights, position_effects=effects, include=include, min_size=min_size, **options
        )
        check_result(best, revenues, weights, effects, best.revenue)
        assert set(include) <= set(best.items)
        assert min_size <= best.items.size <= position_count
        assert np.bincount(groups[best.items]).max(initial=0) <= limit
        threshold = best.revenue + 1e-10 * abs(best.revenue) + 1e-200
        scores = (revenues - threshold) * weights
        assert compute_max_score(scores, effects, min_size, include, groups, limit) <= threshold
