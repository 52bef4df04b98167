"""`optimize` inside `numba.njit` code."""

import numba
import numpy as np
import pytest

import fastmnl
from tests.optimization.random_problems import generate_constrained_problems
from tests.support import catalogs


def test_njit_overload_matches_optimize():
    @numba.njit
    def solve_compiled(revenues, weights, capacity):
        best = fastmnl.optimize(revenues, weights, capacity)
        return best.items, best.revenue

    revenues, weights = catalogs.draw_retail(np.random.default_rng(0), 2000)
    for scale in (1, 1e300):
        items, revenue = solve_compiled(revenues[::2], weights[:1000] * scale, 10)
        expected = fastmnl.optimize(revenues[::2], weights[:1000] * scale, 10)
        assert (items.tolist(), revenue) == (expected.items.tolist(), pytest.approx(expected.revenue, rel=1e-14))
    weights[7] = -1
    with pytest.raises(ValueError, match=r"weights\[7\]"):
        solve_compiled(revenues[::2], weights[:1000], 10)


def test_njit_overload_supports_constraints():
    @numba.njit
    def solve_compiled(revenues, weights, capacity, min_size, include, available, groups, group_limits):
        return fastmnl.optimize(
            revenues,
            weights,
            capacity,
            min_size=min_size,
            include=include,
            available=available,
            groups=groups,
            group_limits=group_limits,
        )

    for revenues, weights, capacity, options, best in generate_constrained_problems(100):
        item_count = revenues.size
        unconstrained = {
            "min_size": 0,
            "include": [],
            "available": np.ones(item_count, bool),
            "groups": np.zeros(item_count, int),
        }
        options = unconstrained | {"group_limits": np.array([item_count])} | options
        options["include"] = np.array(options["include"], int)
        if best:
            assert solve_compiled(revenues, weights, capacity, **options).items.tolist() == best.items.tolist()
        else:
            with pytest.raises(ValueError, match="no set satisfies"):
                solve_compiled(revenues, weights, capacity, **options)

    @numba.njit
    def solve_one_per_group(revenues, groups):
        return fastmnl.optimize(revenues, np.ones(3), groups=groups, group_limits=1, include=[2]).items

    assert solve_one_per_group(np.array([10.0, 9, 1]), np.array([0, 0, 1])).tolist() == [0, 2]
    with pytest.raises(ValueError, match="groups must be indices"):
        solve_one_per_group(np.array([10.0, 9, 1]), np.array([0, -1, 1]))


def test_njit_overload_supports_position_effects():
    @numba.njit
    def rank_compiled(revenues, weights, effects):
        return fastmnl.optimize(revenues, weights, 8, position_effects=effects, include=[3])

    rng = np.random.default_rng(1)
    for family in catalogs.FAMILIES:
        revenues, weights = family(rng, 300)
        effects = rng.random(rng.integers(1, 12))
        best = rank_compiled(revenues, weights, effects)
        expected = fastmnl.optimize(revenues, weights, 8, position_effects=effects, include=[3])
        assert (best.items.tolist(), best.ranking.tolist()) == (expected.items.tolist(), expected.ranking.tolist())
        assert best.revenue == expected.revenue
    for effects in (np.empty(0), np.array([1, -0.5])):
        with pytest.raises(ValueError, match="position_effects"):
            rank_compiled(revenues, weights, effects)
