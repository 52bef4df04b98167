"""A named result is small, and still plots its revenue against the capacity."""

import gc
import pickle
import weakref

import numpy as np
import pytest

import fastmnl
from tests.support import catalogs

ITEM_COUNT = 20_000


def build_catalog(family, item_count=ITEM_COUNT):
    revenues, weights = family(np.random.default_rng(0), item_count)
    names = [f"SKU-{index}" for index in range(item_count)]
    return {"item": names, "revenue": revenues, "weight": weights, "brand": np.arange(item_count) % 5000}


@pytest.mark.parametrize("family", [catalogs.draw_retail, catalogs.draw_lognormal, catalogs.draw_market_shares])
@pytest.mark.parametrize("options", [{}, {"groups": "brand", "group_limits": 1, "include": "SKU-7"}])
def test_result_is_small_and_its_curve_is_optimal(family, options):
    catalog = fastmnl.read_catalog(build_catalog(family))
    saved = pickle.dumps(fastmnl.optimize(catalog, capacity=10, **options))
    assert len(saved) < 10_000
    curve = pickle.loads(saved)._curve.compute_revenues()
    assert len(curve) > 10
    for capacity, revenue in curve.items():
        assert revenue == pytest.approx(fastmnl.optimize(catalog, capacity=capacity, **options).revenue)


def test_curve_extends_beyond_a_short_shortlist():
    table = build_catalog(catalogs.draw_retail, 1500) | {"revenue": [3, 2] + [-1] * 1498}
    best = fastmnl.optimize(table, capacity=5)
    assert best._curve.compute_revenues()[10] == pytest.approx(best.revenue)


def test_result_releases_its_model_and_callback():
    table = build_catalog(catalogs.draw_retail, 1500)
    model = fastmnl.Mixture(table["weight"] * np.random.default_rng(0).lognormal(0, 0.3, (2, 1500)))
    stability = fastmnl.Stability(["SKU-1", "SKU-2"], max_removals=1)
    best = fastmnl.optimize(table, model, 3, stability=stability, progress=lambda _: False)
    reference = weakref.ref(model.preferences)
    del model
    gc.collect()
    assert reference() is None
    curve = pickle.loads(pickle.dumps(best))._curve
    assert curve._replace(capacities=[3]).compute_revenues() == {3: pytest.approx(best.revenue, rel=1e-4)}
