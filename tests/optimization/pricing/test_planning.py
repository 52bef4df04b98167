"""Plans under price rules agree with enumeration, for every built-in model and for zones."""

import itertools
import math
from unittest.mock import Mock

import numpy as np
import pytest

import fastmnl
from fastmnl.optimization.pricing.bounds import PriceArguments
from fastmnl.optimization.pricing.constrained import analysis
from fastmnl.optimization.pricing.constrained.search import run_search
from fastmnl.optimization.pricing.zones import optimize_zone_prices
from fastmnl.optimization.stopping_criteria import check_stopping_criteria
from tests.support.mixture_prices import create_segments
from tests.support.price_rules import MODEL_KINDS, Oracle, draw_rules, draw_store

SEEDS = range(6)
GRID = [2.5, 3, 3.5, 4, 4.5]
LIMITS = {"min_prices": 2.5, "max_prices": 4.5, "price_step": 0.5}


def enumerate_plans(current_prices, extra=()):
    return np.array(list(itertools.product(*([*{*GRID, price}, *extra] for price in current_prices))))


def check_against_enumeration(solve, oracle, plans, rules):
    def find_optimum(subset):
        return oracle.evaluate(plans, subset).max()

    if (expected := find_optimum(rules)) == -math.inf:
        with pytest.raises(fastmnl.InfeasibleError) as error:
            solve()
        conflict = [rule for rule in rules if (rule.name or repr(rule)) in str(error.value)]
        assert find_optimum(conflict) == -math.inf
        assert all(find_optimum([other for other in conflict if other is not rule]) > -math.inf for rule in conflict)
        return None
    result = solve()
    assert result.proven
    assert result.profit - result.change_cost == pytest.approx(expected, rel=1e-7)
    assert oracle.evaluate_result(result, rules) == pytest.approx(expected, rel=1e-7)
    return result


@pytest.mark.parametrize("store_count", [1, 3])
@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_zone_prices_match_enumeration(kind, store_count):
    for seed in SEEDS:
        rng = np.random.default_rng([seed, store_count, len(kind)])
        prices, nests = rng.choice([3, 3.2, 3.5, 4.1], 5), rng.integers(3, size=5)
        stores = [draw_store(rng, kind, prices, nests) for _ in range(store_count)]
        stores[1:] = [store._replace(offered=rng.random(5) < 0.7) for store in stores[1:]]
        rules, catalog = draw_rules(rng, prices), fastmnl.read_catalog({"item": list("abcde"), "price": prices})
        arguments = (catalog, stores, rules, PriceArguments(**LIMITS), None, check_stopping_criteria(gap=0))
        oracle, plans = Oracle(stores, prices), enumerate_plans(prices)
        result = check_against_enumeration(lambda a=arguments: optimize_zone_prices(*a), oracle, plans, rules)
        if result and seed < 2:
            optima = [oracle.evaluate(plans, rules[:index] + rules[index + 1 :]).max() for index in range(len(rules))]
            expected = np.array(optima) - oracle.evaluate_result(result, rules)
            assert result.rule_costs.costs == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_assortment_and_prices_match_enumeration(kind):
    for seed in SEEDS:
        rng = np.random.default_rng([seed, len(kind)])
        prices, capacity = rng.choice([3, 3.2, 3.5, 4.1], 4), int(rng.integers(2, 5))
        store = draw_store(rng, kind, prices, rng.integers(2, size=4))
        if store.is_log_price:
            # Arrays take utilities that are linear in price.
            store = store._replace(is_log_price=False, sensitivities=store.sensitivities * np.log(prices) / prices)
        rules = [*draw_rules(rng, prices), fastmnl.Rule([1, 1, 0, 0], at_most=2 - seed % 2, name="shelf")]
        plans = enumerate_plans(prices, extra=[math.nan])
        plans = plans[((~np.isnan(plans)).sum(axis=1) <= capacity) & ~np.isnan(plans[:, 3])]
        oracle = Oracle([store], prices, free_change_count=max(4 - capacity, seed % 2))
        arguments = (
            store.costs,
            store.model.utilities if kind == "mnl" else store.model,
            store.sensitivities,
            capacity,
        )
        options = {"include": [3], "current_prices": prices, "rules": rules, "gap": 0, **LIMITS}
        check_against_enumeration(lambda a=arguments, o=options: fastmnl.optimize_prices(*a, **o), oracle, plans, rules)


def test_default_maximum_price_does_not_limit_item_through_rule():
    rules = [fastmnl.PriceRatio(0, 1, at_least=3)]
    arguments = {"costs": [1, 1], "utilities": [0, 40], "sensitivities": 1, "price_step": 0.5, "rules": rules}
    plan, expected = fastmnl.optimize_prices(**arguments), fastmnl.optimize_prices(**arguments, max_prices=200)
    assert plan.profit == pytest.approx(expected.profit)
    assert plan.prices[1] == expected.prices[1] == 36.5


@pytest.mark.parametrize("current_prices", [None, np.full(12, 150)])
def test_prices_without_demand_do_not_stall_the_search(current_prices):
    costs, utilities, sensitivities, _ = create_segments(1, 12, 3)
    rules = [fastmnl.PriceRatio(0, 1, at_most=0.9), fastmnl.MinMargin(0.6)]
    arguments = {"sensitivities": sensitivities[0, 0], "price_step": 0.1, "rules": rules, "work_limit": 0.5}
    expected = fastmnl.optimize_prices(costs, utilities[0], max_prices=20, **arguments)
    plan = fastmnl.optimize_prices(costs, utilities[0], max_prices=200, current_prices=current_prices, **arguments)
    assert plan.proven
    assert plan.profit == pytest.approx(expected.profit, rel=1e-8)


def test_rule_search_and_conflict_analysis_share_one_work_limit(monkeypatch):
    charged = []

    def record_work(instance, criteria, *arguments, **options):
        outcome = run_search(instance, criteria, *arguments, **options)
        charged.append(criteria.counter.total)
        return outcome

    monkeypatch.setattr(analysis, "run_search", record_work)
    rules = [fastmnl.PriceGap(item, (item + 1) % 30, at_least=0.1) for item in range(30)]
    with pytest.raises(fastmnl.InfeasibleError, match="not proven minimal"):
        fastmnl.optimize_prices(np.ones(30), np.ones(30), 1, max_prices=4, price_step=0.1, rules=rules, work_limit=0.2)
    assert len(charged) > 1
    assert charged[-2] < 0.2


def test_unproven_plan_is_logged(caplog):
    plan = create_segments(0, 20, 3).solve(max_prices=20, price_step=0.5, rules=[], work_limit=1e-3)
    assert not plan.proven
    assert [record.name for record in caplog.records if "not proven" in record.message] == ["fastmnl"]


@pytest.mark.parametrize("seed", range(3))
def test_costs_of_many_pair_rules_match_enumeration(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    prices = rng.choice([3, 3.2, 3.5, 4.1], 5)
    stores = [draw_store(rng, "mnl", prices, np.zeros(5, int))]
    rules = [
        fastmnl.PriceRatio(first, second, at_most=prices[first] / prices[second] * rng.uniform(1, 1.5))
        for first, second in itertools.permutations(range(5), 2)
    ]
    catalog = fastmnl.read_catalog({"item": list("abcde"), "price": prices})
    plan = optimize_zone_prices(catalog, stores, rules, PriceArguments(**LIMITS), None, check_stopping_criteria(gap=0))
    oracle, plans = Oracle(stores, prices), enumerate_plans(prices)
    optima = [oracle.evaluate(plans, rules[:index] + rules[index + 1 :]).max() for index in range(len(rules))]
    monkeypatch.setattr(analysis, "run_search", search := Mock(wraps=run_search))
    assert plan.rule_costs.costs == pytest.approx(np.array(optima) - plan.profit, abs=1e-7)
    assert plan.rule_costs.max_costs == pytest.approx(plan.rule_costs.costs, abs=1e-7)
    assert plan.rule_costs.binding_names
    assert search.call_count < len(rules)
