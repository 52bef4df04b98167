"""`fit_demand` on sales by period, in simulated stores whose long-run demand is known."""

import numpy as np
import pandas as pd
import pytest

import fastmnl
from tests.support.retail_stores import Family, simulate_retail_store

FEATURES = ["price", "item"]


def fit_store(seed=0, **settings):
    store = simulate_retail_store(Family(**settings), seed)
    return store, fastmnl.fit_demand(store.log, FEATURES)


def get_estimate(demand, name):
    return demand.estimates[demand.names.index(name)]


@pytest.mark.parametrize("settings", [{}, {"stockpiling": 3.0}, {"reference_effect": 2.0}, {"store_count": 4}])
def test_long_run_elasticity_is_recovered(settings):
    store, demand = fit_store(week_count=200, noise=0.03, price_change_rate=0.1, **settings)
    assert get_estimate(demand, "log(price)") == pytest.approx(-store.elasticities.mean(), abs=0.25)
    own_elasticities = demand.compute_elasticities(store.catalog).values.diagonal()
    assert np.corrcoef(own_elasticities, -store.elasticities)[0, 1] > 0.7


@pytest.mark.parametrize("purchase_rate", [0.1, 0.6])
def test_category_response_is_estimated_without_footfall(purchase_rate):
    log = simulate_retail_store(Family(purchase_rate=purchase_rate, noise=0.03), 0).log
    demand = fastmnl.fit_demand(log.drop(columns="customers"), FEATURES)
    no_purchase_share = 1 - log.units.sum() / log.drop_duplicates("date").customers.sum()
    assert get_estimate(demand, "category dissimilarity") == pytest.approx(no_purchase_share, abs=0.1)


def test_plan_and_forecast_do_not_depend_on_no_purchase_share():
    store = simulate_retail_store(Family(has_footfall=False), 1)
    demands = [fastmnl.fit_demand(store.log, FEATURES, no_purchase_share=share) for share in (0.25, 0.9, None)]
    plans = [fastmnl.optimize_prices(store.catalog, demand) for demand in demands]
    for demand, plan in zip(demands[1:], plans[1:], strict=True):
        np.testing.assert_allclose(plan.prices, plans[0].prices, rtol=1e-3)
        np.testing.assert_allclose(demand.predict_sales(store.log), demands[0].predict_sales(store.log), rtol=1e-2)


def test_validation_selects_nests_that_exist():
    _, demand = fit_store(dissimilarity=0.4)
    assert "nests by brand" in " ".join(demand.notes)
    assert get_estimate(demand, "dissimilarity") == pytest.approx(0.4, abs=0.07)


def test_validation_selects_seasons_that_exist():
    assert "seasons" in " ".join(fit_store(seasonality=0.5, week_count=156)[1].notes)


def test_given_nests_may_leave_items_out():
    store = simulate_retail_store(Family(dissimilarity=0.5, has_brand_column=False), 0)
    nests = dict.fromkeys(store.catalog.item[store.brands == 0], "Alba")
    demand = fastmnl.fit_demand(store.log, FEATURES, nests=nests)
    ratios = demand.compute_diversion_ratios(store.catalog)
    shares = dict(zip(ratios.names, ratios.market_shares, strict=True))
    assert ratios["item 00", "item 03"] / shares["item 03"] > 1.5 * ratios["item 00", "item 01"] / shares["item 01"]


def test_promotion_column_is_used_without_being_named():
    _, demand = fit_store(noise=0.02)
    assert get_estimate(demand, "deal") == pytest.approx(0.2, abs=0.1)


def test_other_features_and_attributes_are_estimated():
    store = simulate_retail_store(Family(), 0)
    facings = np.random.default_rng(0).integers(1, 9, len(store.log))
    log = store.log.assign(facings=facings, units=(store.log.units * np.exp(0.1 * (facings - 8))).round())
    demand = fastmnl.fit_demand(log, [*FEATURES, "facings", "brand"])
    assert get_estimate(demand, "facings") == pytest.approx(0.1, abs=0.02)


def test_permanent_price_is_not_judged_by_promotion_response():
    store, demand = fit_store(stockpiling=3.0)
    plan = fastmnl.optimize_prices(store.catalog, demand, max_change=0.2)
    evaluation = fastmnl.evaluate(store.catalog, demand, plan)
    gain = store.compute_gain(plan)
    assert gain > 0
    assert evaluation.relative_gain == pytest.approx(gain, abs=0.03)


def test_expensive_slow_item_is_not_extrapolated():
    store = simulate_retail_store(Family(), 0)
    weeks = store.log.drop_duplicates("date")
    rng = np.random.default_rng(0)
    prices = rng.choice([200, 305], len(weeks))
    log = pd.concat([store.log, weeks.assign(item="gift box", price=prices, units=rng.poisson(0.5, prices.size))])
    catalog = pd.concat([store.catalog, pd.DataFrame({"item": ["gift box"], "price": [305], "cost": [20]})])
    plan = fastmnl.optimize_prices(catalog, fastmnl.fit_demand(log, FEATURES))
    max_rate = (log.units / log.customers)[log.item == "gift box"].max()
    assert plan.probabilities[plan.names.index("gift box")] <= max_rate


def test_forecast_sales_value_does_not_rise_above_the_logged_prices():
    store, demand = fit_store()
    factors = np.ones((3, len(store.catalog)))
    factors[:, 0] = 2, 4, 40
    units = [
        demand.predict_sales(store.catalog[["item"]].assign(price=store.catalog.price * row))[0] for row in factors
    ]
    assert (np.diff(units * factors[:, 0]) <= 1e-9).all()
    assert units[-1] > 0


def test_item_with_one_logged_price_keeps_it():
    store = simulate_retail_store(Family(), 0)
    log = store.log.assign(price=store.log.price.mask(store.log.item == "item 00", store.catalog.price[0]))
    plan = fastmnl.optimize_prices(
        store.catalog, fastmnl.fit_demand(log, FEATURES), include="item 00", endings=0.99, price_step=None, max_change=1
    )
    assert plan.prices[0] == store.catalog.price[0]
    assert any("'item 00', had only one price" in note for note in plan.notes)
    constant = fastmnl.optimize_prices(store.catalog, fastmnl.fit_demand(log.assign(price=3.0), FEATURES))
    assert not any("at a bound" in note for note in constant.notes)


def test_prices_are_kept_where_sales_ignore_them():
    store = simulate_retail_store(Family(), 0)
    log = store.log.assign(units=np.random.default_rng(0).poisson(80, len(store.log)), customers=4000)
    plan = fastmnl.optimize_prices(store.catalog, fastmnl.fit_demand(log, FEATURES))
    np.testing.assert_array_equal(plan.prices, store.catalog.price[plan.items])
    assert any("keep" in note for note in plan.notes)


def test_prices_are_kept_where_model_loses_to_naive_forecast():
    store = simulate_retail_store(Family(drift=0.15, noise=0.0, elasticity_scale=0.05, has_deal_column=False), 0)
    demand = fastmnl.fit_demand(store.log, FEATURES)
    plan = fastmnl.optimize_prices(store.catalog, demand)
    assert not demand.beats_naive
    np.testing.assert_array_equal(plan.prices, store.catalog.price[plan.items])
    assert any("does not beat a naive forecast" in note for note in plan.notes)


UNUSUAL_LOGS = {
    "one item": lambda log: log[log.item == "item 00"],
    "eight periods": lambda log: log[log.date < "2025-03-03"],
    "constant prices": lambda log: log.assign(price=3.0),
    "a price of 0 and a typing error": lambda log: log.assign(price=np.r_[0, 9999, log.price[2:]]),
    "an item that never sold": lambda log: log.assign(units=log.units * (log.item != "item 03")),
    "a store that opens last week": lambda log: log[(log.store > 1) | (log.date == log.date.max())],
    "a store that closed": lambda log: log[(log.store > 1) | (log.date < "2025-04-01")],
    "an item listed last week": lambda log: log[(log.item != "item 03") | (log.date == log.date.max())],
    "a brand that one store lacks": lambda log: log[(log.store > 1) | (log.brand != "Alba")],
    "a bulk order": lambda log: log.assign(units=np.r_[1e6, log.units[1:]]).drop(columns="customers"),
    "week labels": lambda log: log.assign(week=log.date.dt.strftime("%G-W%V")).drop(columns="date"),
    "fractional units": lambda log: log.assign(units=log.units * 0.37),
    "everyone buys": lambda log: log.assign(customers=log.groupby(["store", "date"]).units.transform("sum") + 1),
}


@pytest.mark.filterwarnings("ignore:.*mean item")
@pytest.mark.parametrize("name", UNUSUAL_LOGS)
def test_unusual_log_gives_calibrated_forecast_and_plan(name):
    store = simulate_retail_store(Family(store_count=3, week_count=40, dissimilarity=0.6), 0)
    log = UNUSUAL_LOGS[name](store.log)
    demand = fastmnl.fit_demand(fastmnl.read_log(log, missing_rows="absent", amounts="unit"), FEATURES)
    assert isinstance(demand, fastmnl.PeriodDemand)
    log = log[log.price > 0]
    is_sold = log.units > 0
    assert np.median(demand.predict_sales(log)[is_sold] / log.units[is_sold]) == pytest.approx(1, abs=0.15)
    evaluation = fastmnl.evaluate(store.catalog, demand, fastmnl.optimize_prices(store.catalog, demand))
    assert np.isfinite(evaluation.interval).all()
    assert evaluation.gain >= -1e-9


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"features": FEATURES}, fastmnl.PeriodDemand),
        ({"features": ["price", "deal"]}, fastmnl.PeriodDemand),
        ({"model": "period"}, fastmnl.PeriodDemand),
        ({"features": FEATURES, "nests": "brand"}, fastmnl.PeriodDemand),
        ({}, fastmnl.ItemDemand),
        ({"features": FEATURES, "model": "mnl"}, fastmnl.FeatureDemand),
        ({"features": FEATURES, "price_by": "brand"}, fastmnl.FeatureDemand),
        ({"features": ["price", "brand"]}, fastmnl.FeatureDemand),
        ({"features": FEATURES, "nests": "brand", "model": "nested"}, fastmnl.NestedDemand),
    ],
)
def test_model_selection(arguments, expected):
    log = simulate_retail_store(Family(week_count=20, dissimilarity=0.6), 0).log
    assert type(fastmnl.fit_demand(log, **arguments)) is expected


def test_short_log_keeps_plain_logit():
    log = simulate_retail_store(Family(week_count=7), 0).log
    assert type(fastmnl.fit_demand(log, FEATURES)) is fastmnl.FeatureDemand


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        (
            lambda log: log.rename(columns={"date": "offer"}).assign(offer=np.arange(len(log)) // 12),
            {},
            "by date or period",
        ),
        (lambda log: log[:36], {}, "has 3 periods"),
        (lambda log: log.drop(columns="price"), {}, "no column 'price'"),
        (lambda log: log, {"price_by": "brand"}, "has no price_by"),
        (lambda log: log.assign(price=0.0), {}, "needs positive prices"),
    ],
)
def test_period_model_rejects_unsuitable_input(change, arguments, message):
    log = change(simulate_retail_store(Family(week_count=20), 0).log)
    with pytest.raises((fastmnl.InputError, fastmnl.TableError), match=message):
        fastmnl.fit_demand(log, model="period", **arguments)


def test_closed_weekday_adds_no_customers():
    log = simulate_retail_store(Family(is_daily=True, week_count=12), 0).log
    is_open = log.date.dt.day_of_week < 6
    demand = fastmnl.fit_demand(log[is_open], FEATURES)
    weekly_customers = log[is_open].drop_duplicates("date").customers.sum() / 12
    assert demand.state.customers[-1].sum() == pytest.approx(weekly_customers, rel=0.02)
    assert demand.predict_sales(log[~is_open].drop(columns="customers")).min() > 0


def test_free_item_is_left_out():
    log = simulate_retail_store(Family(week_count=20), 0).log
    log = fastmnl.read_log(log.assign(price=log.price * (log.item != "item 01"), cost=1.0))
    demand = fastmnl.fit_demand(log, FEATURES)
    assert any("'item 01', that never sold at a positive price" in note for note in demand.notes)
    assert "item 01" not in fastmnl.optimize_prices(log, demand).names
