"""`optimize_stores`: its inputs, its result, and its agreement with `optimize` store by store."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pandas as pd
import pytest

import fastmnl
from tests.support.chains import build_chain_frame, draw_chain_sales


@cache
def fit_chain():
    log = fastmnl.read_log(draw_chain_sales())
    return log, fastmnl.fit_demand(log, ["price", "item"])


def check_matches_optimize(plan, frame, demand=None, **keywords):
    for store, rows in frame.groupby("store"):
        expected = fastmnl.optimize(rows, demand, **keywords)
        assert set(plan.assortments[store].names) == set(expected.names)
        assert plan.assortments[store].revenue == pytest.approx(expected.revenue)


@pytest.mark.parametrize("string_names", [True, False])
@pytest.mark.parametrize("fraction", [None, 1, 0.6])
def test_stores_match_optimize_in_any_row_order(string_names, fraction):
    frame = build_chain_frame(4, 12, 0, string_names=string_names)
    frame = frame if fraction is None else frame.sample(frac=fraction, random_state=0)
    plan = fastmnl.optimize_stores(frame, capacity=3)
    check_matches_optimize(plan, frame, capacity=3)
    table = plan.to_frame()
    assert plan.total_revenue == pytest.approx(table["revenue"] @ table["expected_units"])
    assert (plan.gap, plan.proven, plan.total_profit) == (0, True, None)
    assert pickle.loads(pickle.dumps(plan)) == plan


def test_spellings_of_a_store_are_one_store():
    frame = build_chain_frame(2, 3, 0)
    respelled = frame.assign(store=frame["store"].mask(frame.index == 1, "Store 0."))
    assert fastmnl.optimize_stores(respelled, capacity=1) == fastmnl.optimize_stores(frame, capacity=1)


def test_stores_may_share_no_items():
    frame = build_chain_frame(9, 5, 0)
    frame["item"] += " of " + frame["store"]
    check_matches_optimize(fastmnl.optimize_stores(frame, capacity=2), frame, capacity=2)


def test_table_has_profit_core_and_changes():
    frame = pd.DataFrame(
        {"shop": [*"AABB"], "item": ["Mug", "Cap"] * 2, "price": [10, 8, 6, 8], "cost": 2, "weight": 1}
    )
    plan = fastmnl.optimize_stores(
        frame.assign(customers=[300, None, 100, 100], current=[1, 0, 0, 1]), None, 1, core_size=1
    )
    assert plan.to_frame().to_dict("list") == {
        **{"store": ["A", "B"], "item": ["Mug", "Mug"], "price": [10, 6], "cost": [2, 2], "unit_profit": [8, 4]},
        **{"customers": [300, 100], "probability": [0.5, 0.5], "expected_units": [150, 50]},
        **{"core": [1, 1], "change": ["kept", "added"]},
    }
    assert (plan.total_profit, plan.previous_revenue, plan.total_sales_value, plan.total_units) == (
        1400,
        1500,
        1800,
        200,
    )
    assert plan.get_removals() == {"store": ["B"], "item": ["Cap"]}
    assert plan.assortments["B"].contributions.tolist() == [2]


def test_constraints_apply_per_store():
    frame = build_chain_frame(3, 10, 1).assign(brand=[*"abc"] * 10, width=np.arange(30) % 4 + 1)
    limits = {"store 0": 4, None: 7}
    plan = fastmnl.optimize_stores(
        frame,
        include={"store 1": ["item 0"]},
        groups="brand",
        group_limits=1,
        rules=fastmnl.Rule(frame["width"].iloc[::-1], at_most=limits, per="store"),
    )
    by_store = {store: fastmnl.Rule("width", at_most=limit) for store, limit in limits.items()}
    keywords = {"groups": "brand", "group_limits": 1}
    assert plan == fastmnl.optimize_stores(frame, include={"store 1": "item 0"}, rules=by_store, **keywords)
    for store, rows in frame.groupby("store"):
        include = ["item 0"] if store == "store 1" else None
        check_matches_optimize(plan, rows, include=include, rules=by_store.get(store, by_store[None]), **keywords)


def test_previous_plan_limits_changes():
    first = fastmnl.optimize_stores(build_chain_frame(3, 10, 0), capacity=4)
    frame = build_chain_frame(4, 10, 1)
    delisted = first.assortments["store 0"].names[0]
    frame = frame[(frame["store"] != "store 0") | (frame["item"] != delisted)]
    plan = fastmnl.optimize_stores(frame, capacity=4, stability=fastmnl.Stability(first, max_additions=1))
    assert plan.to_frame().query("change == 'added'").groupby("store").size().tolist() == [1, 1, 1]
    assert ("store 0", delisted) in zip(*plan.get_removals().values(), strict=True)
    check_matches_optimize(plan, frame[frame["store"] == "store 3"], capacity=4)


def test_failures_do_not_stop_other_stores_or_categories():
    frame = build_chain_frame(3, 6, 0).assign(kind=["tea", "jam", "oil"] * 6)
    frame["available"] = frame.index != 0
    frame.loc[frame["kind"] == "oil", "weight"] = -1
    plan = fastmnl.optimize_stores(frame, min_size=2, by="kind", core_size=1)
    assert list(plan.failures) == ["oil", ("store 0", "tea")]
    assert len(plan.assortments) == 5
    assert plan.assortments["store 1", "tea"].names == ["item 0", "item 3"]
    with pytest.raises(KeyError, match="min_size"):
        plan.assortments["store 0", "tea"]


def test_executor_and_threads_give_the_serial_plan():
    frame, counts = build_chain_frame(5, 12, 0, "diverse"), []
    with ThreadPoolExecutor(2) as executor:
        plan = fastmnl.optimize_stores(
            frame, None, 4, core_size=2, executor=executor, progress=lambda *n: counts.append(n)
        )
    assert plan == fastmnl.optimize_stores(frame, None, 4, core_size=2, threads=1)
    assert counts[-1] == (5, 5)


@pytest.mark.parametrize(
    ("changes", "keywords", "message"),
    [
        ({"item": "Mug"}, {}, "row 2, column 'item': 'Mug' is listed twice for its store"),
        ({"customers": range(6)}, {}, "differs from another row of its store"),
        ({"customers": [None] * 3 + [5] * 3}, {}, "'store 0' has no number in the column customers"),
        ({"capacity": 1.5}, {}, "not a whole number"),
        ({}, {"core_size": 4}, "only 3 items are available in every store"),
        ({}, {"core_size": 2, "capacity": 1}, "store 'store 0' has capacity 1"),
        ({}, {"core_size": 1, "max_assortments": 1}, "not both"),
        ({}, {"min_size": 4}, "store 'store 0': min_size is 4"),
        ({}, {"include": {"store 9": ["item 0"]}}, "'store 9', which is not in column 'store'"),
        ({}, {"max_change": 0.1}, "need price_zones="),
        ({}, {"max_change": -1, "price_zones": "chain"}, "must be a fraction from 0 to 1"),
        ({}, {"store_column": 3}, "store_column"),
    ],
)
def test_invalid_input_is_named(changes, keywords, message):
    with pytest.raises(fastmnl.FastmnlError, match=message):
        fastmnl.optimize_stores(build_chain_frame(2, 3, 0).assign(**changes), **keywords)


@pytest.mark.parametrize("keywords", [{}, {"groups": "item", "group_limits": 1}])
def test_single_assortment_calls_reject_several_stores(keywords):
    frame = build_chain_frame(2, 3, 0).assign(cost=1, base_utility=1, sensitivity=1)
    for function in (fastmnl.optimize, fastmnl.optimize_prices):
        with pytest.raises(fastmnl.TableError, match=r"2 stores.*optimize_stores"):
            function(frame, **keywords)


def test_log_gives_each_store_its_prices_and_current_items():
    sales = draw_chain_sales()
    sales = sales[((sales["store"] != "B") | (sales["item"] != "item 0") | (sales["week"] < 20))]
    sales = sales[(sales["store"] != "C") | (sales["week"] < 20)]
    catalog = fastmnl.read_log(sales).catalog(by_store=True)
    table = catalog.to_frame().set_index(["store", "item"])
    assert table["price"].to_dict() == sales[sales["store"] != "C"].groupby(["store", "item"])["price"].max().to_dict()
    assert table.index[~catalog.available].tolist() == table.index[table["current"] == 0].tolist() == [("B", "item 0")]
    assert "omitted 1 store without recent sales, such as 'C'" in catalog.notes


@pytest.mark.parametrize("model", ["period", "mnl", "nested"])
@pytest.mark.parametrize("is_ragged", [False, True])
def test_fitted_demands_match_optimize(model, is_ragged):
    log, demand = fit_chain()
    if model != "period":
        demand = fastmnl.fit_demand(log, ["price", "item"], model=model, nests="brand" if model == "nested" else None)
    frame = log.catalog("brand", by_store=True).to_frame().iloc[int(is_ragged) :]
    check_matches_optimize(fastmnl.optimize_stores(frame, demand, 3), frame, demand, capacity=3)


@pytest.mark.parametrize("by", ["brand", "store"])
def test_separate_demands_match_optimize(by):
    sales = draw_chain_sales()
    demands = fastmnl.fit_demands(sales, by, features=["price", "item"], model="mnl")
    frame = fit_chain()[0].catalog("brand", by_store=True).to_frame()
    plan = fastmnl.optimize_stores(frame, demands, 2)
    for (store, key), rows in frame.groupby(["store", frame[by].rename("key")]):
        expected = fastmnl.optimize(rows, demands[key], 2)
        assert plan.assortments[store if by == "store" else (store, key)].revenue == pytest.approx(expected.revenue)


@pytest.mark.parametrize("is_period", [True, False])
def test_log_gives_usual_traffic(is_period):
    log, demand = fit_chain()
    plan = fastmnl.optimize_stores(draw_chain_sales(), demand if is_period else fastmnl.fit_demand(log), 3)
    assert plan.to_frame().groupby("store")["customers"].max().tolist() == pytest.approx([2000, 4000, 6000])
    assert plan.period_days == (7 if is_period else None)


@pytest.mark.parametrize(("zones", "keywords"), [("store", {}), ("region", {"core_size": 2}), ("chain", {})])
def test_zone_prices_satisfy_rules_and_reproduce_totals(zones, keywords):
    log, demand = fit_chain()
    frame = log.catalog("brand", by_store=True).to_frame().iloc[1:]
    frame["region"] = np.where(frame["store"] == "C", "south", "north")
    rules = [fastmnl.PriceRatio("item 1", "item 0", at_most=1.1), fastmnl.MinVolume(0.95)]
    plan = fastmnl.optimize_stores(frame, demand, 4, price_zones=zones, rules=rules, price_step=0.1, **keywords)
    table, units, profit = plan.to_frame(), 0, 0
    assert (table.groupby(["zone", "item"])["price"].nunique() == 1).all()
    assert (table["price"] != table["current_price"]).any()
    for store, rows in frame.groupby("store"):
        prices = table[table["store"] == store].set_index("item")["price"]
        assert not prices.get("item 1", np.nan) > 1.1 * prices.get("item 0", np.nan) + 1e-9
        customers = table.loc[table["store"] == store, "customers"].max()
        units += customers * fastmnl.choice_probabilities(demand.build_model(rows)).sum()
        priced = rows.assign(price=rows["item"].map(prices).fillna(rows["price"])).drop(columns="revenue")
        profit += customers * fastmnl.expected_revenue(priced, demand, list(prices.index))
    assert plan.total_profit == pytest.approx(profit)
    assert plan.total_units >= 0.95 * units * (1 - 1e-9)
    assert plan.upper_bound >= profit * (1 - 1e-9)
    assert not plan.failures


def test_store_prices_match_optimize_prices():
    frame = build_chain_frame(2, 4, 0).drop(columns=["revenue", "weight"])
    frame = frame.assign(price=3, cost=np.linspace(1, 2, 8), base_utility=np.linspace(3, 1, 8), sensitivity=1)
    rules = [fastmnl.KeepAssortment(), fastmnl.MaxPriceChanges(2)]
    plan = fastmnl.optimize_stores(frame, price_zones="store", rules=rules, max_change=0.5, gap=0)
    costs = 0
    for store, rows in frame.groupby("store"):
        expected = fastmnl.optimize_prices(rows, rules=rules[1:], max_change=0.5, gap=0)
        assert plan.assortments[store].to_dict()["price"] == pytest.approx(expected.prices)
        costs += rows["customers"].max() * expected.rule_costs.costs
    assert plan.rule_costs.costs == pytest.approx(costs)


def test_zone_without_feasible_prices_fails_alone():
    frame = pd.DataFrame(
        {"store": [*"AB"], "item": "Mug", "price": 4, "cost": [1, 4], "base_utility": 3, "sensitivity": 1}
    )
    plan = fastmnl.optimize_stores(frame, min_size=1, price_zones="store", rules=fastmnl.MinMargin(0.3), max_change=0.1)
    assert list(plan.assortments) == ["A"]
    assert "MinMargin" in plan.failures["B"]


def build_zone_frame(prices):
    frame = pd.DataFrame({"store": [*"ABC"], "item": "Mug", "price": prices})
    return frame.assign(cost=3, base_utility=9, sensitivity=1)


@pytest.mark.parametrize("prices", [[4, 4.2, 4.3], [4, 4.8, 4.8], [4, 4, 4.8]])
def test_max_change_holds_in_each_store_of_a_zone(prices):
    plan = fastmnl.optimize_stores(build_zone_frame(prices), price_zones="chain", max_change=0.1)
    assert plan.to_dict()["price"] == pytest.approx([4.4] * 3)


def test_max_change_ignores_stores_that_do_not_offer_the_item():
    frame = build_zone_frame([4, 4.2, 9]).assign(available=[1, 1, 0])
    plan = fastmnl.optimize_stores(frame, price_zones="chain", max_change=0.1)
    assert plan.to_dict()["price"] == pytest.approx([4.4] * 2)


@pytest.mark.parametrize(
    ("prices", "keywords", "message"),
    [
        ([4, 6, 6], {}, "max_change is 0.1 in each .* 'Mug' has the price 4 in store 'A' and 6 in store 'B'.* 0.2;"),
        ([4, 4.8, 4.8], {"endings": 0.99}, "no price satisfies .* 4 in store 'A' and 4.8 in store 'B'"),
        ([4, 4.8, 4.8], {"rules": fastmnl.MaxPriceChanges(0)}, "MaxPriceChanges.* 4 in store 'A'"),
    ],
)
def test_zone_fails_if_max_change_allows_no_common_price(prices, keywords, message):
    with pytest.raises(fastmnl.InfeasibleError, match=message):
        fastmnl.optimize_stores(build_zone_frame(prices), price_zones="chain", max_change=0.1, **keywords)
