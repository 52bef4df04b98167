import numpy as np
import pytest

from fastmnl import Experiment, optimize


@pytest.mark.parametrize(
    ("revenue_scale", "weight_scale"), [(1, 1), (1e80, 1e80), (1e-80, 1e-80), (1e200, 1), (1, 1e200), (1e-200, 1e-60)]
)
def test_experiment_optimum_matches_optimize(revenue_scale, weight_scale):
    rng = np.random.default_rng(0)
    for _ in range(100):
        item_count, capacity = int(rng.integers(1, 60)), int(rng.integers(1, 12))
        # Few distinct values give identical items, and items that cannot be selected.
        revenues = rng.choice([-1, 0, *rng.uniform(1, 9, 5)], item_count) * revenue_scale
        weights = rng.choice([0, *rng.lognormal(-1, 1, 5)], item_count) * weight_scale
        available = rng.random(item_count) < 0.8
        optimum = Experiment(revenues, capacity, 100, available=available)._state.optimize_assortment(weights)
        expected = optimize(revenues, weights, capacity, available=available)
        assert optimum.revenue == pytest.approx(expected.revenue, rel=1e-12, abs=0)
        if weight_scale <= 1:
            assert optimum.items.tolist() == expected.items.tolist()
