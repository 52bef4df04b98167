"""The `fastmnl fit` command."""

from pathlib import Path

import numpy as np
import pytest

from tests.support.nested_logs import simulate_nested_log
from tests.support.person_logs import simulate_survey


def test_public_data_results_match_reference_values(cli, public_data):
    cars = cli("optimize", public_data / "cars-1990.csv", "--capacity", 10, as_json=True)
    assert " ".join(cars["items"]) == "5441 5449 5455 5456 5458 5460 5483 5489 5505 5569"
    assert cars["revenue"] == pytest.approx(0.288766719899271, rel=1e-13)
    options = ["--situation-column", "obsID", "--features", "price,feat,brand"]
    yogurt = cli("fit", public_data / "yogurt.csv", *options, as_json=True)
    assert (yogurt["log_likelihood"], yogurt["coefficients"]["brand=hiland"]) == pytest.approx(
        (-2656.887878, -3.7156), abs=1e-5
    )
    features = "canon,sony,nikon,panasonic,pixels,zoom,video,swivel,wifi,price"
    options = ["--situation-column", "respondent,task", "--features", features]
    for outside in ([], ["--item-column", "alt", "--no-purchase-item", 5]):
        camera = cli("fit", public_data / "camera.csv", *options, *outside, as_json=True)
        assert (camera["log_likelihood"], camera["coefficients"]["price"]) == pytest.approx(
            (-6503.746518, -1.485553), abs=2e-6
        )


@pytest.mark.parametrize(
    "log",
    [
        "visit,item,chosen\n1,a,yes\n2,a,no\n3,a,no\n1,b,no\n2,b,no\n3,b,yes\n4,b,yes\n4,a,no\n",
        "offer,item,purchases,customers\nx,a,1,4\nx,b,2,4\n",
        "offer,item,purchases,customers\nx,a,1.250,5000\nx,b,2.500,5000\n",
        "offer,item,purchases\nx,a,1\nx,(no purchase),1\nx,b,2\ny,a,\ny,(no purchase),\n",
    ],
)
def test_log_layouts_give_same_weights(cli, log):
    Path("log.csv").write_text(log)
    assert cli("fit", "log.csv", as_json=True)["weights"] == pytest.approx([1, 2])


@pytest.mark.parametrize(
    ("log", "message"),
    [
        ("offer,item,chosen\n1,a,0\n1,b,1\n1,a,0\n", "row 4, column 'item': 'a' is in the same offer twice"),
        ("offer,item,chosen\n1,a,2.000\n", "row 2, column 'chosen': '2.000' could have a decimal mark"),
        ("offer,item,chosen\n1,a,0.5\n", "row 2, column 'chosen': '0.5' must be a whole number"),
        ("offer,item,chosen\n1,a,1\n1,b,\n", "row 3, column 'chosen': the cell is empty"),
        ("offer,item,chosen,customers\n1,a,5,4\n", "row 2, column 'customers': '4' is less than"),
        ("offer,item,chosen\n1,a,5\n2,a,0\n", "row 2, column 'chosen': '5' is in an offer with several purchases"),
        ("offer,item,chosen\n1,(no purchase),5\n1,a,1\n2,a,1\n", "row 4, column 'offer': '2' needs exactly one row"),
    ],
)
def test_invalid_log_error_names_row_and_column(cli, log, message):
    Path("log.csv").write_text(log)
    assert message in cli("fit", "log.csv", fails=True)


def test_purchase_only_log_requires_no_purchase_share(cli):
    Path("log.csv").write_text("offer,item,revenue,chosen\n1,a,5,30\n1,b,4,10\n")
    cli("fit", "log.csv", "-o", "fitted.csv")
    assert "--no-purchase-share" in cli("optimize", "fitted.csv", fails=True)
    cli("fit", "log.csv", "--no-purchase-share", 0.2, "-o", "fitted.csv")
    assert cli("optimize", "fitted.csv", as_json=True)["revenue"] == pytest.approx(3.8)


def test_catalog_and_log_may_have_different_items(cli):
    Path("log.csv").write_text("offer,item,chosen,customers\n1,gone,4,8\n1,7,2,8\n")
    Path("catalog.csv").write_text("item;revenue\n007;1,50 €\nnew;9,00 €\n", "utf-8")
    actual = cli("fit", "log.csv", "--catalog", "catalog.csv", as_json=True)
    assert (actual["items"], actual["unidentified"]) == (["007", "new"], {"new": "never shown"})
    assert [(row["revenue"], row["weight"]) for row in actual["rows"]] == [(1.5, pytest.approx(1)), (9, 0)]


def test_nests_come_from_log_or_catalog(cli):
    log = simulate_nested_log(np.random.default_rng(0), [0.5, 0.5], 200, customers=100)
    log.to_csv("full.csv", index=False)
    log.drop(columns="brand").to_csv("log.csv", index=False)
    log.groupby("item")[["brand", "price"]].first().to_csv("catalog.csv")
    options = ["--features", "price,item", "--nests", "brand", "--common-dissimilarity"]
    from_log = cli("fit", "full.csv", *options, "--model", "nested", as_json=True)
    from_catalog = cli("fit", "log.csv", *options, "--catalog", "catalog.csv", as_json=True)
    assert from_log["dissimilarities"] == pytest.approx({"brand 0": 0.5, "brand 1": 0.5}, abs=0.05)
    assert from_catalog["standard_errors"]["dissimilarity"] == from_log["standard_errors"]["dissimilarity"]


def test_weighted_interaction_reaches_willingness_to_pay(cli):
    simulate_survey(0, person_count=100).assign(w=lambda table: 1 + table.person % 2).to_csv("log.csv", index=False)
    arguments = ["fit", "log.csv", "--features", "price,income:price"]
    assert "aic" not in cli(*arguments, "--sample-weight-column", "w", as_json=True)
    fit = cli(*arguments, "--save", "demand.npz", as_json=True)
    assert fit["aic"] == pytest.approx(6 - 2 * fit["log_likelihood"])
    assert list(fit["p_values"]) == ["price", "income:price", "constant"]
    price, by_income, constant = fit["coefficients"].values()
    (row,) = cli("wtp", "--demand", "demand.npz", "--customer", "income=2", as_json=True)["rows"]
    assert row["willingness_to_pay"] == pytest.approx(-constant / (price + 2 * by_income))
    assert "the demand has income" in cli("wtp", "--demand", "demand.npz", "--customer", "age=2", fails=True)
