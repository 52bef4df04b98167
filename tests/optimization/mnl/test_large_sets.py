"""Variable fixing for large sets gives the same set as the ordinary kernel."""

import numpy as np
import pytest

from fastmnl import InputError, optimize, optimize_batch
from fastmnl.optimization.mnl import driver, large_sets
from tests.support import catalogs

ITEM_COUNT = 20_000


@pytest.fixture
def outcomes(monkeypatch):
    """Enable `large_sets` for small catalogs, and record whether each call returned a solution."""
    recorded = []
    solve_large_set = large_sets.solve_large_set

    def record_outcome(*arguments):
        solution = solve_large_set(*arguments)
        recorded.append(solution is not None)
        return solution

    monkeypatch.setattr(driver, "_MIN_LARGE_SET_ITEM_COUNT", ITEM_COUNT)
    monkeypatch.setattr(large_sets, "solve_large_set", record_outcome)
    return recorded


def check_random_problems():
    rng = np.random.default_rng(0)
    for family in catalogs.FAMILIES * 12:
        revenues, weights = family(rng, ITEM_COUNT)
        weights *= rng.choice([1e-120, 0.01, 1, 5]) / weights.sum()
        capacity = int(ITEM_COUNT * rng.choice([0.13, 0.5, 0.9, 1]))
        no_purchase = rng.choice([0.3, 1])
        best = optimize(revenues, weights, capacity, no_purchase_weight=no_purchase)
        expected = optimize_batch(revenues, weights[None], capacity, no_purchase_weight=no_purchase)
        assert np.array_equal(best.items, expected.items[expected.items >= 0])
        assert best.revenue == pytest.approx(expected.revenue[0], rel=1e-11, abs=0)
        offered_weights = weights[best.items]
        assert np.allclose(
            best.contributions, revenues[best.items] * offered_weights / (no_purchase + offered_weights.sum()), atol=0
        )


def test_large_set_solver_matches_kernel(outcomes):
    check_random_problems()
    assert sum(outcomes) > 40


@pytest.mark.parametrize(("name", "value"), [("cutoff_z_score", 0.3), ("threshold_margin", 1e-6)])
def test_large_set_solver_detects_invalid_bounds(outcomes, monkeypatch, name, value):
    monkeypatch.setattr(large_sets, "LARGE_SETS", large_sets.LARGE_SETS._replace(**{name: value}))
    check_random_problems()
    assert any(outcomes)


@pytest.mark.parametrize("position", [0, 12_345, ITEM_COUNT - 1])
@pytest.mark.parametrize("value", [np.nan, -1e-9, np.inf])
def test_invalid_weight_error_names_index(outcomes, position, value):
    revenues, weights = catalogs.draw_market_shares(np.random.default_rng(0), ITEM_COUNT)
    weights[position] = value
    with pytest.raises(InputError, match=rf"weights\[{position}\]"):
        optimize(revenues, weights, ITEM_COUNT // 2)
    assert outcomes == [False]
