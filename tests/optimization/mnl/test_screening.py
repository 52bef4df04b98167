"""The shortcuts of screening: the single-precision filter, deferred exponentials and optimal prefixes."""

import itertools

import numpy as np
import pytest

import fastmnl
from fastmnl.optimization.mnl import driver
from fastmnl.optimization.mnl.screening import is_sparse
from tests.support import catalogs

ITEM_COUNT = 40_003


def solve_by_sorting(revenues, weights, capacity):
    """Run Dinkelbach's method with a stable sort, so that ties go to the lowest indices."""
    revenues, weights = np.asarray(revenues, np.longdouble), np.asarray(weights, np.longdouble)
    best, best_items = 0, []
    while True:
        scores = (revenues - best) * weights
        items = np.argsort(-scores, kind="stable")[: min(capacity, np.count_nonzero(scores > 0))]
        revenue = revenues[items] @ weights[items] / (1 + weights[items].sum())
        if revenue <= best * (1 + 1e-15):
            return sorted(best_items), float(best)
        best, best_items = revenue, items.tolist()


def draw_near_ties(rng, item_count):
    """Draw values that float32 cannot tell apart."""
    return 1 + 1e-8 * rng.random(item_count), 0.1 + 1e-9 * rng.random(item_count)


@pytest.mark.parametrize("family", [*catalogs.FAMILIES[:-1], draw_near_ties])
def test_sparse_catalogs_match_sorting(family, monkeypatch):
    assert is_sparse(ITEM_COUNT, 20)
    monkeypatch.setattr(driver, "_MIN_THREADED_ITEM_COUNT", ITEM_COUNT)
    rng = np.random.default_rng(0)
    for dtype, (revenue_scale, weight_scale) in itertools.product(["f4", "f8"], [(1, 1), (1e-25, 1e-25), (1e30, 1e-3)]):
        revenues, weights = family(rng, ITEM_COUNT)
        revenues, weights = (revenues * revenue_scale).astype(dtype), (weights * weight_scale).astype(dtype)
        with np.errstate(divide="ignore"):
            utilities = np.log(weights)
        for keyword, values, exact in [
            ("weights", weights, weights),
            ("utilities", utilities, np.exp(utilities, dtype=float)),
        ]:
            _, expected = solve_by_sorting(revenues, exact, 20)
            for threads in (1, 2):
                best = fastmnl.optimize(revenues, capacity=20, threads=threads, **{keyword: values})
                assert best.revenue == pytest.approx(expected, rel=1e-12, abs=0)


@pytest.mark.parametrize(
    "options", [{"min_size": 5, "include": [7]}, {"position_effects": [0.5, 1, 0.2], "include": [7]}]
)
def test_deferred_exponentials_match_weights(options):
    rng = np.random.default_rng(1)
    for family in (catalogs.draw_retail, catalogs.draw_lognormal):
        revenues, weights = family(rng, ITEM_COUNT)
        available = (rng.random(ITEM_COUNT) < 0.5) | (np.arange(ITEM_COUNT) == 7)
        for shifted in (revenues, revenues - 2 * revenues.max()):
            expected = fastmnl.optimize(shifted, weights, 10, available=available, **options)
            best = fastmnl.optimize(shifted, capacity=10, utilities=np.log(weights), available=available, **options)
            assert best.items.tolist() == expected.items.tolist()
            assert best.contributions == pytest.approx(expected.contributions)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        *itertools.product(["revenues", "weights"], [np.nan, np.inf, -np.inf]),
        ("weights", -1e-30),
        ("utilities", np.nan),
        ("utilities", np.inf),
    ],
)
def test_filter_keeps_invalid_values(dtype, name, value):
    for family, index in itertools.product([catalogs.draw_uniform, catalogs.draw_identical], [1, 20_021]):
        revenues, preferences = (values.astype(dtype) for values in family(np.random.default_rng(2), ITEM_COUNT))
        revenues[index] = 0
        arguments = {"revenues": revenues, "utilities" if name == "utilities" else "weights": preferences}
        arguments[name][index] = value
        with pytest.raises(fastmnl.InputError, match=rf"{name}\[{index}\]"):
            fastmnl.optimize(capacity=5, **arguments)


@pytest.mark.parametrize("item_count", [9, 31, 100, 1500])
def test_prefix_is_rejected_if_any_later_item_is_better(item_count):
    rng = np.random.default_rng(3)
    families = [catalogs.draw_identical, catalogs.draw_descending, catalogs.draw_tied]
    for family, capacity, _ in itertools.product(families, [1, 4, 8, 70, 300], range(6)):
        revenues, weights = family(rng, item_count)
        revenues[rng.integers(item_count)] = revenues.max() * rng.choice([1, 1 + 1e-7, 1.37])
        items, revenue = solve_by_sorting(revenues, weights, capacity)
        best = fastmnl.optimize(revenues, weights, capacity)
        assert best.revenue == pytest.approx(revenue, rel=1e-13)
        assert family is catalogs.draw_tied or best.items.tolist() == items
