"""Price optimization for a catalog and a fitted demand."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import fastmnl
from tests.conftest import EXAMPLES

CATALOG, SALES = (pd.read_csv(EXAMPLES / f"{name}.csv") for name in ("catalog", "sales"))


def test_prices_stay_within_logged_range(cli):
    demand = fastmnl.fit_demand(SALES, ["price", "item"])
    best = fastmnl.optimize_prices(CATALOG, demand, 4)
    observed = SALES.groupby("item").price.agg(["min", "max"]).loc[best.names]
    assert ((observed["min"] <= best.prices) & (best.prices <= observed["max"])).all()
    assert best.profit < fastmnl.optimize_prices(CATALOG, demand, 4, extrapolate=True).profit
    cli(
        "fit", EXAMPLES / "sales.csv", "--features", "price,item", "--catalog", EXAMPLES / "catalog.csv", "-o", "d.xlsx"
    )
    assert cli("price", "d.xlsx", "-k", 4, as_json=True)["prices"] == pytest.approx(best.prices)
    assert "its logged prices range from 3.5 to 5.5" in cli("price", "d.xlsx", "--min-price", 6, fails=True)
    cli("price", "d.xlsx", "-o", "priced.csv")
    assert "is a result" in cli("price", "priced.csv", "--sensitivity", 0.3, fails=True)


def test_bounds_by_name_column_and_max_change_are_combined():
    demand = fastmnl.fit_demand(SALES, ["price", "item"])
    catalog = CATALOG.assign(max_price=np.where(CATALOG.item == "Assam", 4, np.nan))
    best = fastmnl.optimize_prices(catalog, demand, max_prices={"Sencha": 5.75}, max_change=0.2, include=CATALOG.item)
    prices = dict(zip(best.names, best.prices, strict=True))
    assert (prices["Assam"], prices["Sencha"], prices["Peppermint"]) == (4, 5.75, 3.6)


def build_hotel_log(sensitivities):
    rows = []
    for night, prices in enumerate(product([1, 2, 3, 4, 5], repeat=2)):
        weights = np.exp([2, 1.5] - np.multiply(sensitivities, prices))
        sold = (1e8 * weights / (1 + weights.sum())).round()
        rows += zip([night] * 2, ["King", "Twin"], prices, sold, [1e8] * 2, strict=True)
    return pd.DataFrame(rows, columns=["offer", "item", "price", "purchases", "customers"])


def test_logged_items_outside_catalog_join_outside_option():
    log = build_hotel_log([0.8, 0.8])
    king = {"item": ["King"], "price": [3], "cost": [1]}
    twin = np.exp(1.5 - 0.8 * np.arange(1, 6)).mean()
    best = fastmnl.optimize_prices(king, fastmnl.fit_demand(log, ["price", "item"]))
    expected = fastmnl.optimize_prices([1], [2], 0.8, no_purchase_weight=1 + twin)
    assert (best.prices, best.profit) == (pytest.approx(expected.prices), pytest.approx(expected.profit))
    assert fastmnl.optimize(best.to_frame()).revenue == pytest.approx(best.profit)
    alone = fastmnl.optimize_prices(king, fastmnl.fit_demand(log, ["price", "item"], competitors=False))
    assert alone.prices == pytest.approx(fastmnl.optimize_prices([1], [2], 0.8).prices)


def test_rejected_common_price_coefficient_uses_refined_fit(tmp_path):
    catalog = {"item": ["Twin", "King"], "price": [3, 3], "cost": [1, 1]}
    expected = fastmnl.optimize_prices([1, 1], [1.5, 2], [1.2, 0.6])
    demand = fastmnl.fit_demand(build_hotel_log([0.6, 1.2]), ["price", "item"])
    common = fastmnl.fit_demand(build_hotel_log([0.6, 1.2]), ["price", "item"], common_price=True)
    assert (demand.names, demand.coefficients.tolist()) == (common.names, common.coefficients.tolist())
    assert fastmnl.optimize_prices(catalog, common).prices != pytest.approx(expected.prices, rel=0.05)

    demand.save(tmp_path / "demand.npz")
    loaded = fastmnl.Demand.load(tmp_path / "demand.npz")
    assert loaded == demand != common
    best = fastmnl.optimize_prices(catalog, loaded)
    assert (best.prices, best.profit) == (pytest.approx(expected.prices), pytest.approx(expected.profit))
    result = fastmnl.evaluate(catalog, loaded, best)
    assert result.proposed_revenue == pytest.approx(expected.profit)
    assert result.interval == pytest.approx(fastmnl.evaluate(catalog, demand.refined, best).interval)


def test_refined_fit_respects_fit_options():
    king = {"item": ["King"], "price": [3], "cost": [1]}
    alone = fastmnl.fit_demand(build_hotel_log([0.6, 1.2]), ["price", "item"], competitors=False)
    assert fastmnl.optimize_prices(king, alone).prices == pytest.approx(fastmnl.optimize_prices([1], [2], 0.6).prices)
    assert fastmnl.fit_demand(build_hotel_log([0.8, 0.8]), ["price", "item"]).refined is None
    with pytest.raises(ValueError, match="not both"):
        fastmnl.fit_demand(build_hotel_log([0.6, 1.2]), ["price", "item"], price_by="item", common_price=True)


def test_price_by_item_recovers_optimal_prices():
    catalog = {"item": ["Twin", "King", "Suite"], "price": [3, 3, 9], "cost": [1, 1, 1]}
    log = build_hotel_log([0.6, 1.2])
    assert "one price effect does not fit" in fastmnl.fit_demand(log, ["price", "item"]).notes[-1]
    best = fastmnl.optimize_prices(catalog, fastmnl.fit_demand(log, ["price", "item"], price_by="item"))
    assert best.names == ["Twin", "King"]
    assert best.prices == pytest.approx(fastmnl.optimize_prices([1, 1], [1.5, 2], [1.2, 0.6]).prices)
    rising = fastmnl.fit_demand(build_hotel_log([0.6, -0.1]), ["price", "item"], price_by="item")
    assert fastmnl.optimize_prices(catalog, rising, include="Twin").prices[0] == 3


@pytest.mark.parametrize(
    "model",
    [
        None,
        fastmnl.Mixture(utilities=[[3, 4], [2, 5]]),
        fastmnl.NestedLogit(utilities=[3, 4], nests=[0, 0], dissimilarities=0.5),
    ],
)
@pytest.mark.parametrize("limits", [{"min_prices": "low", "max_prices": "high"}, {"max_change": 0.1}])
def test_item_without_a_price_on_the_grid_keeps_its_price(model, limits):
    catalog = {"item": ["a", "b"], "price": [2.37, 3.2], "cost": [1, 1], "low": [2.37, 2.9], "high": [2.37, 3.5]}
    best = fastmnl.optimize_prices(
        catalog | {"base_utility": [3, 4]}, model, 1, include=["a", "b"], endings=0.99, **limits
    )
    assert best.prices.tolist() == [2.37, 2.99]
