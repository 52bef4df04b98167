"""The forecasts, plans and saved files of a `PeriodDemand` describe one model."""

import numpy as np
import pandas as pd
import pytest

import fastmnl
from fastmnl.models.period.promotion import Scenarios, build_simulator
from fastmnl.models.period.terms import MEMORY_SIZE, Panel, Specification, build_steady_memory, build_terms
from tests.support.retail_stores import Family, simulate_retail_store


@pytest.fixture(scope="module", params=[True, False], ids=["footfall", "purchases only"])
def fitted(request):
    family = Family(store_count=3, week_count=60, dissimilarity=0.5, stockpiling=2.0, has_footfall=request.param)
    store = simulate_retail_store(family, 0)
    return store, fastmnl.fit_demand(store.log, ["price", "item"], nests="brand")


def build_future(store, catalog, week_count):
    dates = pd.DataFrame({"date": store.log.date.max() + pd.to_timedelta(np.arange(1, week_count + 1), "W")})
    return dates.merge(catalog, how="cross")


def test_price_terms_match_hand_calculation():
    log_prices = np.array([0, -0.2, -0.2, 0, 0.1])
    panel = Panel(
        np.arange(6), np.zeros(5, int), 7.0 * np.arange(5), np.ones(5), np.zeros(5, int), log_prices, np.eye(5)[:, [1]]
    )
    memory = build_steady_memory(np.zeros((1, 1)))
    terms = build_terms(panel, Specification(np.inf, 1.0, 7.0, False, 0, None), 1, 7.0, memory).T
    assert memory.shape == (1, 1, MEMORY_SIZE)
    np.testing.assert_allclose(terms[2], [0, 0.2, 0.1, -0.15, -0.175])
    np.testing.assert_allclose(terms[3], [0, 1, 0.1, 0, 0], atol=0.01)
    np.testing.assert_allclose(terms[4], [0, 0.2, 0.2, 0, 0])
    np.testing.assert_allclose(terms[5], [0, 0.2, 0.1, -0.15, -0.075])
    np.testing.assert_allclose(terms[7], [0, 0.2, 0, 0, 0])


@pytest.mark.parametrize("item_count", [12, 5], ids=["all items", "competitors"])
def test_forecast_converges_to_planning_model(fitted, item_count):
    store, demand = fitted
    catalog = store.catalog[:item_count].assign(store=2, price=store.catalog.price * 0.95)
    units = demand.predict_sales(build_future(store, catalog, 80))[-item_count:]
    probabilities = fastmnl.choice_probabilities(demand.build_model(catalog))
    np.testing.assert_allclose(units / probabilities, units[0] / probabilities[0], rtol=1e-4)
    assert units[0] / probabilities[0] == pytest.approx(demand.state.customers[1].mean(), rel=1e-4)


def test_unlisted_items_remain_as_competitors(fitted):
    store, demand = fitted
    catalog = fastmnl.read_log(store.log).catalog().to_frame()
    expected = fastmnl.choice_probabilities(demand.build_model(catalog))[:5]
    np.testing.assert_allclose(fastmnl.choice_probabilities(demand.build_model(catalog[:5])), expected, rtol=0.02)


@pytest.mark.parametrize("item_count", [12, 5], ids=["all items", "competitors"])
def test_interval_matches_posterior_draws(fitted, item_count):
    store, demand = fitted
    catalog = store.catalog.assign(revenue=store.catalog.price - store.catalog.cost)[:item_count]
    prices = dict(zip(catalog.item[3:], catalog.price[3:] * 1.08, strict=True))
    evaluation, *others = (
        fastmnl.evaluate(catalog, draw, prices, unlisted="delist", no_purchase_shares=[])
        for draw in (demand, *demand._draw_demands(100, np.random.default_rng(0)))
    )
    gains = [other.gain for other in others]
    assert np.ptp(evaluation.interval) / 2 / demand.quantile == pytest.approx(np.std(gains), rel=0.3)


def test_saved_demand_and_exported_catalog_give_same_plan(fitted, tmp_path):
    store, demand = fitted
    demand.save(tmp_path / "demand.npz")
    loaded = fastmnl.Demand.load(tmp_path / "demand.npz")
    assert loaded == demand
    np.testing.assert_array_equal(loaded.predict_sales(store.log), demand.predict_sales(store.log))
    expected = fastmnl.optimize_prices(store.catalog, demand, 8)
    for plan in (
        fastmnl.optimize_prices(store.catalog, loaded, 8),
        fastmnl.optimize_prices(demand.apply(store.catalog), capacity=8),
    ):
        assert plan.names == expected.names
        np.testing.assert_allclose(plan.prices, expected.prices, rtol=1e-6)


@pytest.mark.parametrize("factor", [0.8, 0.3], ids=["logged price", "extrapolated"])
def test_promotion_plan_matches_forecasts(fitted, factor):
    store, demand = fitted
    catalog = store.catalog.assign(store=1)
    price = round(catalog.price[0] * factor, 2)
    plan = fastmnl.plan_promotion(catalog, demand, {"item 00": price}, 2, promotions="deal", costs={"item 00": 0.5})
    # The regular prices first last for 60 weeks.
    regular = build_future(store, catalog, 60 + plan.profits.size).assign(deal=0)
    is_promoted = regular.index.isin([60 * 12, 61 * 12])
    promoted = regular.assign(
        deal=is_promoted * 1, price=regular.price.mask(is_promoted, price), cost=regular.cost.mask(is_promoted, 0.5)
    )
    profits = [demand.predict_sales(table) @ (table.price - table.cost) for table in (regular, promoted)]
    assert plan.gain == pytest.approx(profits[1] - profits[0], rel=1e-2)
    assert plan.interval[0] < plan.gain < min(plan.interval[1], plan.gain_during)
    assert sum(plan.to_dict()["gain"]) == pytest.approx(plan.gain)


def test_sales_below_supported_prices_have_unit_elasticity(fitted):
    _, demand = fitted
    limit = demand.market.prices[0, 0] * np.exp(-0.15)
    forecasts = [
        demand.compute_forecast({"item": ["item 00"], "price": [limit * factor]}) for factor in (1.000001, 0.5, 0.01)
    ]
    units = np.concatenate([forecast.expected_units for forecast in forecasts])
    assert units / units[0] == pytest.approx([1, 2, 5], rel=1e-4)
    assert ["extrapolated" in " ".join(forecast.notes) for forecast in forecasts] == [False, True, True]


def test_items_without_sales(tmp_path):
    dates = pd.date_range("2026-01-05", periods=70)
    table = pd.DataFrame({"date": dates}).merge(
        pd.DataFrame({"item": ["a", "b", "unsold"], "rate": [5, 95, 0]}), "cross"
    )
    is_sunday = table.date.dt.day_of_week == 6
    log = table.assign(price=2.0, units=table.rate * (1 + is_sunday)).drop(columns="rate")
    fastmnl.fit_demand(fastmnl.read_log(log, missing_rows="absent"), ["price", "item"]).save(tmp_path / "demand.npz")
    demand = fastmnl.Demand.load(tmp_path / "demand.npz")
    catalog = pd.DataFrame({"item": ["a", "b", "unsold", "new"], "price": 2.0, "cost": 1.0})
    forecast = demand.compute_forecast(pd.DataFrame({"date": ["2026-03-21", "2026-03-22"]}).merge(catalog, "cross"))
    units = forecast.expected_units.reshape(2, 4)
    assert units[:, 3] == pytest.approx([50, 100], rel=0.1)
    assert units[:, 2] == pytest.approx(np.array([0.5, 1]) / 80, rel=0.1)
    assert "such as 'new', and get the sales of the mean item" in forecast.notes[0]
    assert "'unsold', have an item that was offered but never sold" in forecast.notes[1]
    for result in (
        fastmnl.optimize(catalog.assign(revenue=1), demand),
        fastmnl.evaluate(catalog.assign(revenue=1), demand, ["a", "new"]),
        fastmnl.plan_promotion(catalog, demand, {"a": 1.9}),
        demand.compute_elasticities(catalog),
    ):
        assert "2 items, such as 'unsold', have no logged sales" in " ".join(result.notes)


@pytest.mark.parametrize("varying_count", [0, 2])
def test_pooled_steady_items_give_the_profit_of_all_items(fitted, varying_count):
    store, demand = fitted
    # The last items are competitors.
    simulator = build_simulator(demand, fastmnl.read_catalog(store.catalog[:9].assign(store=1)), 2, ["deal"])
    is_varying = np.arange(9) < varying_count
    is_promoted = np.array([np.zeros(9, bool), is_varying])
    plans = simulator.regular_prices * np.where(is_promoted, 0.8, 1), is_promoted
    margins = np.broadcast_to(plans[0][:, None] - 1, (2, simulator.times.size, 9))
    (draw,) = demand._draw_demands(1, np.random.default_rng(0))
    units = Scenarios(simulator, demand, *plans, np.ones(9, bool)).predict_units(draw)
    profits = Scenarios(simulator, demand, *plans, is_varying).compute_profits(draw, margins)
    assert profits == pytest.approx((units * margins).sum(axis=(1, 2)), rel=1e-12)


def test_chosen_promotion_price_beats_its_neighbors(fitted):
    store, demand = fitted
    costs = {"item 00": 0.0}
    plan = fastmnl.plan_promotion(store.catalog, demand, ["item 00"], 2, costs=costs, endings=[0.09])
    assert plan.prices[0] <= store.catalog.price[0]
    regular = fastmnl.plan_promotion(store.catalog, demand, {"item 00": store.catalog.price[0]}, 2, costs=costs)
    assert plan.gain >= regular.gain


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"promotions": "flyer"}, "promotion columns are"), ({"periods": 0}, "periods"), ({"costs": {"tea": 1}}, "tea")],
)
def test_promotion_rejects_invalid_arguments(fitted, arguments, message):
    store, demand = fitted
    with pytest.raises(fastmnl.InputError, match=message):
        fastmnl.plan_promotion(store.catalog, demand, ["item 00"], **arguments)
