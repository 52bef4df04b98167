import numpy as np
import pandas as pd
import pytest

import fastmnl

CATALOG = pd.DataFrame({"item": list("abc"), "price": 2.0, "cost": 1.0, "deal": 0, "aisle": "north"})


@pytest.fixture(scope="module")
def demand():
    rng = np.random.default_rng(0)
    prices, deals = rng.uniform(1, 3, (40, 3)), rng.integers(0, 2, (40, 3))
    weights = np.column_stack([np.exp(0.5 * deals - prices), np.ones(40)])
    sales = rng.multinomial(500, weights / weights.sum(axis=1, keepdims=True))[:, :3]
    log = {"week": np.repeat(range(40), 3), "item": list("abc") * 40, "price": prices.ravel(), "deal": deals.ravel()}
    return fastmnl.fit_demand(log | {"units": sales.ravel(), "customers": [500] * 120}, ["price", "deal"], model="mnl")


def compute_profit(demand, catalog):
    weights = np.exp(np.column_stack([catalog.price, catalog.deal, np.ones(len(catalog))]) @ demand.coefficients)
    return (catalog.price - catalog.cost) @ weights / (1 + weights.sum())


@pytest.mark.parametrize(
    "plan",
    [
        {"item": ["b"], "deal": [1], "cost": [0.8], "price": [1.8]},
        {"item": ["c", "b"], "deal": ["no", "yes"], "cost": [None, 0.8], "price": [None, 1.8]},
        CATALOG.assign(deal=[0, 1, 0], cost=[1, 0.8, 1], price=[2, 1.8, 2]),
    ],
)
def test_plan_counts_price_cost_and_promotion(demand, plan):
    evaluation = fastmnl.evaluate(CATALOG, demand, plan)
    expected = compute_profit(demand, CATALOG.assign(deal=[0, 1, 0], cost=[1, 0.8, 1], price=[2, 1.8, 2]))
    assert evaluation.gain == pytest.approx(expected - compute_profit(demand, CATALOG))
    assert (evaluation.delisted, evaluation.measure) == ([], "profit")
    assert "fastmnl bandit" in evaluation.notes[-1]


def test_interval_includes_promotion_coefficient(demand):
    evaluation = fastmnl.evaluate(CATALOG, demand, CATALOG.assign(deal=1))
    features = [np.array([2, deal, 1]) for deal in (0, 1)]
    shares = [1 / (1 + np.exp(-row @ demand.coefficients) / 3) for row in features]
    gradient = np.diff([share * (1 - share) * row for share, row in zip(shares, features, strict=True)], axis=0)[0]
    margin = demand.quantile * np.sqrt(gradient @ demand.covariance @ gradient)
    assert evaluation.interval[1] - evaluation.gain == pytest.approx(margin)


def test_uncounted_columns_get_notes(demand):
    plan = CATALOG.assign(aisle="south", banner=1, deal=1)
    uncounted = [note.split("'")[1] for note in fastmnl.evaluate(CATALOG, demand, plan).notes if "not counted" in note]
    assert uncounted == ["aisle", "banner"]
    assert "'deal' is not counted" in fastmnl.evaluate(demand.apply(CATALOG), None, CATALOG.assign(deal=1)).notes[-2]


def test_stated_revenue_counts():
    catalog = {"item": ["a", "b"], "revenue": [1, 1], "weight": [1, 2]}
    assert fastmnl.evaluate(catalog, None, {"item": ["b"], "revenue": [3]}).gain == pytest.approx(1)


@pytest.mark.parametrize("plan", [{"a": 2.5}, {"item": ["a", "b"], "available": ["yes", "no"]}])
def test_ambiguous_plan_needs_unlisted(demand, plan):
    with pytest.raises(fastmnl.InputError, match=r"does not list .* set unlisted"):
        fastmnl.evaluate(CATALOG, demand, plan)
    assert "c" not in fastmnl.evaluate(CATALOG, demand, plan, unlisted="keep").delisted
    assert fastmnl.evaluate(CATALOG, demand, plan, unlisted="delist").delisted == ["b", "c"]
    with pytest.raises(fastmnl.InputError, match="must be 'keep' or 'delist'"):
        fastmnl.evaluate(CATALOG, demand, plan, unlisted="drop")


def test_results_and_lists_are_whole_assortments(demand):
    best = fastmnl.optimize_prices(CATALOG, demand, 1)
    for proposal in (best, best.to_frame(), best.to_frame().assign(deal=1), ["a"], {"item": ["a"]}, CATALOG[:1]):
        assert len(fastmnl.evaluate(CATALOG, demand, proposal).delisted) == 2


def test_unlisted_option(demand, cli):
    demand.save("demand.npz")
    CATALOG.to_csv("catalog.csv", index=False)
    pd.DataFrame({"item": ["a"], "price": [2.5]}).to_csv("plan.csv", index=False)
    arguments = ("evaluate", "catalog.csv", "plan.csv", "--demand", "demand.npz")
    assert "set --unlisted" in cli(*arguments, fails=True)
    expected = compute_profit(demand, CATALOG.assign(price=[2.5, 2, 2]))
    assert cli(*arguments, "--unlisted", "keep", as_json=True)["proposed_revenue"] == pytest.approx(expected)
