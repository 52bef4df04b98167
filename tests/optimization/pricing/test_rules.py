"""What price rules mean for a catalog: current prices, the assortment, earlier plans, limits and bad input."""

import math
import pickle

import numpy as np
import pytest

import fastmnl
from fastmnl.optimization.pricing.bounds import PriceArguments
from fastmnl.optimization.pricing.zones import optimize_zone_prices
from fastmnl.optimization.stopping_criteria import check_stopping_criteria
from tests.support.price_rules import MODEL_KINDS, Oracle, draw_category

CATALOG = {
    "item": ["Small", "Large", "Other"],
    "brand": ["Acme", "ACME", ""],
    "ounces": [10, 20, 10],
    "price": [2.13, 5.27, 3.01],
    "cost": [1, 4, 2],
    "base_utility": [2, 3, 3],
    "sensitivity": [1, 1, 1],
}


def test_current_price_is_allowed_off_the_grid_and_outside_the_logged_range():
    catalog = CATALOG | {"lowest_logged_price": [3] * 3, "highest_logged_price": [5] * 3}
    plan = fastmnl.optimize_prices(catalog, endings=0.99, rules=fastmnl.MaxPriceChanges(0))
    assert plan.prices.tolist() == CATALOG["price"]
    assert (plan.change_count, plan.volume_ratio) == (0, pytest.approx(1))
    with pytest.raises(fastmnl.InfeasibleError, match=r"satisfies MaxPriceChanges\(0\)"):
        fastmnl.optimize_prices(catalog, max_prices=5, rules=fastmnl.MaxPriceChanges(0))


def test_rule_removes_an_item_only_if_an_assortment_is_requested():
    rules = [fastmnl.PriceLadder("ounces", per="brand", at_most=0.4)]
    plan = fastmnl.optimize_prices(CATALOG, max_prices=5, rules=rules)
    assert plan.names == CATALOG["item"]
    assert plan.prices[1] <= 0.8 * plan.prices[0] + 1e-9
    selected = fastmnl.optimize_prices(CATALOG, capacity=3, max_prices=5, rules=rules)
    assert selected.removed_names == ("Large",)
    assert any("'Large', are not offered, so PriceLadder" in note for note in selected.notes)
    kept = fastmnl.optimize_prices(CATALOG, capacity=3, max_prices=5, rules=[*rules, fastmnl.KeepAssortment()])
    assert kept.prices.tolist() == plan.prices.tolist()


@pytest.mark.parametrize("current", [[1, 1, 1], [0, 1, 0]])
def test_additions_and_removals_count_as_changes(current):
    catalog = CATALOG | {"current": current, "cost": [1, 6, 2]}
    plan = fastmnl.optimize_prices(catalog, capacity=3, max_change=0.1, rules=fastmnl.MaxPriceChanges(0))
    assert plan.items.tolist() == np.flatnonzero(current).tolist()


def test_same_price_skips_blank_labels():
    prices = fastmnl.optimize_prices(CATALOG | {"brand": ["a", "", ""]}, rules=fastmnl.SamePrice(per="brand")).prices
    assert prices == pytest.approx(fastmnl.optimize_prices(CATALOG).prices, abs=0.0051)


def test_previous_plan_is_the_baseline():
    first = fastmnl.optimize_prices(CATALOG, capacity=2, endings=0.99)
    for previous in (first, first.to_dict()):
        plan = fastmnl.optimize_prices(CATALOG, previous=previous, rules=fastmnl.MaxPriceChanges(1))
        columns = plan.to_dict()
        assert (plan.names, columns["current_price"]) == (first.names, first.prices.tolist())
        assert columns["price_change"] == pytest.approx(plan.prices - first.prices)
        assert np.count_nonzero(columns["price_change"]) == plan.change_count == 1
    assert pickle.loads(pickle.dumps(plan)).rule_costs.binding_names == ["MaxPriceChanges(1)"]


def test_large_utilities_give_the_optimum_or_an_error():
    plan = fastmnl.optimize_prices([1], [400], 1, rules=[])
    assert plan.profit == pytest.approx(fastmnl.optimize_prices([1], [400], 1).profit, rel=1e-6)
    with pytest.raises(fastmnl.InputError, match="a utility reaches 1000"):
        fastmnl.optimize_prices([1], [1000], 1, rules=[])


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_stopped_search_reports_a_valid_bound(kind):
    catalog, stores, rules, limits = draw_category(1, 15, kind)
    arguments, oracle = (catalog, stores, rules, PriceArguments(**limits), None), Oracle(stores, catalog.prices)
    stopped = optimize_zone_prices(*arguments, check_stopping_criteria(0, work_limit=0.03))
    best = optimize_zone_prices(*arguments)
    assert stopped.profit == pytest.approx(oracle.evaluate_result(stopped, rules))
    assert stopped.upper_bound >= oracle.evaluate_result(best, rules) * (1 - 1e-8) > -math.inf
    assert stopped.proven == (stopped.gap == 0)


@pytest.mark.parametrize(
    ("build_rule", "message"),
    [
        (lambda: fastmnl.PriceRatio("Small", "Large"), "needs at_most, at_least or both"),
        (lambda: fastmnl.PriceRatio("Small", "Large", at_most=0), "at_most is 0, but must be above 0"),
        (lambda: fastmnl.PriceGap("Small", "Large", at_most=1, at_least=2), "requires at least 2 and at most 1"),
        (lambda: fastmnl.PriceGap("Small", "Small", at_most=1), "compares an item with itself"),
        (lambda: fastmnl.PriceGap("Small", "Larg", at_most=1), "did you mean 'Large'"),
        (lambda: fastmnl.PriceLadder([1, 0, 2]), r"size\[1\] is 0"),
        (lambda: fastmnl.SamePrice("brand"), "per takes a column"),
        (lambda: fastmnl.MinMargin(30), "must be from 0 to 1"),
        (lambda: fastmnl.MaxPriceChanges(-1), "count is -1"),
        (lambda: 0.97, "is a float, but must be a price rule"),
    ],
)
def test_invalid_rule_is_rejected(build_rule, message):
    with pytest.raises(fastmnl.FastmnlError, match=message):
        fastmnl.optimize_prices(CATALOG, rules=[build_rule()])
