from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import fastmnl
from tests.support.chains import draw_chain_sales

CATALOG = pd.DataFrame(
    {
        "store": [*"AAABB"],
        "item": ["Mug", "Cap", "Pen", "Cap", "Mug"],
        "revenue": [1, 9, 4, 8, 2],
        "weight": [2, 1, 1, 3, 1],
        "customers": [100, 100, 100, 60, 60],
    }
)
PLAN = {"store": [*"BAA"], "item": ["Cap", "Cap", "Pen"]}


def test_totals_are_weighted_by_traffic():
    evaluation = fastmnl.evaluate(CATALOG, None, PLAN)
    assert evaluation.current_revenue == pytest.approx(100 * 15 / 5 + 60 * 26 / 5)
    assert evaluation.store_totals["proposed_revenue"] == pytest.approx([100 * 13 / 3, 60 * 24 / 4])
    table = evaluation.to_dict()
    assert table["store"] == [*"AAABB"]
    assert table["change"] == ["delisted", "kept", "kept", "delisted", "kept"]
    assert sum(table["gain"]) == pytest.approx(evaluation.gain)
    assert evaluation.delisted == ["Mug"]
    # Mug has 40 buyers in A and 12 in B.
    expected = {"Cap": (40 / 3 + 12 * 3 / 4) / 52, "Pen": 40 / 3 / 52, "(no purchase)": (40 / 3 + 12 / 4) / 52}
    assert evaluation.destinations()["Mug"] == pytest.approx(expected)


def test_omitted_store_is_unchanged():
    evaluation = fastmnl.evaluate(CATALOG, None, {"store": ["B"], "item": ["Cap"]})
    assert evaluation.store_totals["gain"] == pytest.approx([0, 48])
    assert "omits 1 store, such as 'A'" in evaluation.notes[0]


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        (["Cap"], "a table with the columns store and item"),
        ({"store": ["C"], "item": ["Cap"]}, "is not a store of"),
        ({"store": ["B"], "item": ["Pen"]}, "is not in"),
    ],
)
def test_invalid_plan_is_rejected(plan, message):
    with pytest.raises(fastmnl.InputError, match=message):
        fastmnl.evaluate(CATALOG, None, plan)


@pytest.mark.parametrize("keywords", [{"model": "mnl"}, {"model": "nested", "nests": "brand"}])
def test_identical_stores_share_all_their_error(keywords):
    log = fastmnl.read_log(draw_chain_sales())
    demand, catalog = fastmnl.fit_demand(log, ["price", "item"], **keywords), log.catalog().to_frame()
    plan = catalog[["item"]][1:].assign(price=catalog["price"] * 0.95)
    single = fastmnl.evaluate(catalog, demand, plan, unlisted="delist")
    stores = pd.DataFrame({"store": [*"ABC"], "customers": [10, 20, 70]})
    chain = fastmnl.evaluate(stores.merge(catalog, "cross"), demand, stores.merge(plan, "cross"), unlisted="delist")
    assert chain.interval == pytest.approx(np.multiply(single.interval, 100))


def test_period_interval_matches_posterior_draws():
    log = fastmnl.read_log(draw_chain_sales())
    demand, catalog = fastmnl.fit_demand(log, ["price", "item"]), log.catalog(by_store=True).to_frame()
    plan = catalog[["store", "item"]].assign(price=catalog["price"] * 1.05)
    evaluation = fastmnl.evaluate(log, demand, plan)
    totals = evaluation.store_totals
    for index, (store, rows) in enumerate(catalog.groupby("store")):
        single = fastmnl.evaluate(rows, demand, plan[plan["store"] == store])
        expected = np.multiply(single.interval, totals["customers"][index])
        assert (totals["low"][index], totals["high"][index]) == pytest.approx(expected)

    # Small draws stay in the linear range, where the delta method is exact.
    shrink, posterior = 1e-3, demand.posterior
    names = ("shared_covariance", "item_covariances", "store_variances")
    posterior = posterior._replace(**{name: getattr(posterior, name) * shrink**2 for name in names})
    posterior = posterior._replace(misspecification=posterior.misspecification * shrink)
    scenarios = [
        (fastmnl.read_catalog(rows.assign(price=rows["price"] * factor)), sign * customers)
        for (_, rows), customers in zip(catalog.groupby("store"), totals["customers"], strict=True)
        for factor, sign in ((1, -1), (1.05, 1))
    ]
    mode = demand.parameters._replace(category_dissimilarity=min(demand.parameters.category_dissimilarity, 0.99))
    gains = []
    for parameters in posterior.draw_parameters(mode, 200, np.random.default_rng(0)):
        drawn = replace(demand, parameters=parameters)
        gains.append(
            sum(
                weight * drawn.build_model(rows).compute_probabilities(np.arange(5)) @ (rows.prices - rows.costs)
                for rows, weight in scenarios
            )
        )
    margin = evaluation.interval[1] - evaluation.gain
    assert margin == pytest.approx(demand.quantile * np.std(gains) / shrink, rel=0.12)
    assert margin > 1.2 * np.linalg.norm(totals["high"] - totals["gain"])


def test_command_matches_store_plan(cli):
    CATALOG.assign(current=1).to_csv("stores.csv", index=False)
    plan = cli("stores", "stores.csv", "-k", 1, as_json=True)
    cli("stores", "stores.csv", "-k", 1, "-o", "plan.csv")
    result = cli("evaluate", "stores.csv", "plan.csv", "--by-store", as_json=True)
    assert result["gain"] == pytest.approx(plan["total_revenue"] - plan["previous_revenue"])
    assert [row["store"] for row in result["rows"]] == ["A", "B"]
    assert result["notes"] == []
