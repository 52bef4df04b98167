import numpy as np
import openpyxl
import pandas as pd
import pytest

import fastmnl
from tests.conftest import EXAMPLES
from tests.support.chains import draw_chain_sales

CATALOG = {
    "item": ["Mug", "Cap", "Pen"],
    "price": [3, 12, 6],
    "cost": [2, 3, 2],
    "weight": [2, 1, 1],
    "current": [1, 1, 0],
}


def read_sheets(report, directory):
    report.save(directory / "report.xlsx")
    return pd.read_excel(directory / "report.xlsx", sheet_name=None, engine="openpyxl")


def test_totals_and_reasons_match_closed_form(tmp_path):
    report = fastmnl.build_report(CATALOG, None, ["Cap", "Pen"], weekly_customers=1200, currency="$")
    expected = {"units": (900, 800), "sales value": (5400, 7200), "profit": (3300, 5200)}
    assert report.totals == {name: pytest.approx(pair) for name, pair in expected.items()}
    reasons = read_sheets(report, tmp_path)["Changes"].set_index("Item")["Reason"]
    # Cap alone earns 5400, and all three items 3600.
    assert reasons["Pen"] == "It brings $1,600 of profit a week. Net of what other items lose, it loses $200."
    assert reasons["Mug"].startswith("67% of its demand is retained, most of all by")
    assert reasons["Mug"].endswith("Keeping it would lower total profit by $1,600 a week.")
    cell = openpyxl.load_workbook(tmp_path / "report.xlsx")["Summary"]["D4"]
    assert (cell.value, cell.number_format) == (pytest.approx(1900), r"\$#,##0.00")


@pytest.mark.parametrize(
    ("columns", "measure", "names"),
    [
        ({"revenue": [3, 12], "price": [3, 12]}, "sales value", ["units", "sales value"]),
        ({"revenue": [3, 12], "price": [3, 12], "cost": [1, 1]}, "sales value", ["units", "sales value", "profit"]),
        ({"revenue": [1, 9]}, "revenue", ["units", "revenue"]),
    ],
)
def test_amounts_are_named_correctly(columns, measure, names):
    report = fastmnl.build_report(
        {"item": ["Mug", "Cap"], "weight": [2, 1]} | columns, None, ["Cap"], weekly_customers=9
    )
    assert (report.measure, list(report.totals)) == (measure, names)
    assert f"raise {measure} by" in report.to_html()


def test_price_reasons_name_the_binding_limit(tmp_path):
    prices, utilities = np.full(4, 3.0), np.array([2.0, 2, 1, 1])
    catalog = {"item": [*"abcd"], "price": prices, "cost": [2] * 4, "sensitivity": [1] * 4}
    catalog |= {"base_utility": utilities, "utility": utilities - prices, "max_price": [3.1, 9, 9, 9]}
    rules = [fastmnl.PriceGap("b", "a", at_most=0.1, name="gap"), fastmnl.PriceRatio("d", "a", at_most=2, name="slack")]
    plan = fastmnl.optimize_prices(catalog, None, rules=rules, max_change=0.3, price_step=0.01)
    report = fastmnl.build_report(catalog, None, plan, rules=rules, max_change=0.3, weekly_customers=1000)
    sheets = read_sheets(report, tmp_path)
    reasons = sheets["Changes"].set_index("Item")["Reason"]
    shares = np.exp(utilities - prices) / (1 + np.exp(utilities - prices).sum())
    assert reasons["a"].startswith(f"Elasticity \N{MINUS SIGN}{3 * (1 - shares[0]):.1f}, margin 33% to 35%")
    assert reasons["a"].endswith("held by the catalog's price bound.")
    assert reasons["b"].endswith("held by the rule “gap”.")
    assert "close to the best" in reasons["c"]
    weights = np.exp(utilities - (raised := plan.prices * [1, 1 + 1e-6, 1, 1]))
    slope = 1000 * (weights @ (raised - 2) / (1 + weights.sum()) - plan.profit) * 1e4
    assert f"1% higher would add {slope:.2f} a week" in reasons["b"]
    assert sheets["Rules"]["Cost per week"].tolist() == pytest.approx(1000 * plan.rule_costs.costs)


@pytest.mark.parametrize("model", ["period", "mnl"])
@pytest.mark.parametrize(("frequency", "periods_per_week"), [("7D", 1), ("D", 7), ("B", 5)])
def test_weekly_units_match_log(model, frequency, periods_per_week):
    sales = draw_chain_sales()
    sales["date"] = pd.date_range("2026-01-05", periods=40, freq=frequency)[sales.pop("week") - 1]
    log = fastmnl.read_log(sales)
    demand = fastmnl.fit_demand(log, ["price", "item"], model=model, common_price=model == "mnl")
    rows = log.catalog(by_store=True).to_frame()[["store", "item", "price"]]
    expected = demand.predict_sales(rows.assign(customers=np.repeat([2000, 4000, 6000], 5))).sum() * periods_per_week
    # A plan without stores has one model, at the mean prices.
    for plan, tolerance in (({"store": [*"ABC"], "item": ["item 1"] * 3}, 1e-9), (["item 1"], 0.05)):
        report = fastmnl.build_report(log, demand, plan, backtest=False)
        assert report.weekly_customers == pytest.approx(12_000 * periods_per_week)
        assert report.totals["units"][0] == pytest.approx(expected, rel=tolerance)


def test_demand_without_footfall_keeps_logged_scale():
    log = fastmnl.read_log(draw_chain_sales().drop(columns="customers"))
    demand, catalog = fastmnl.fit_demand(log, ["price", "item"]), log.catalog(by_store=True).to_frame()
    plan = catalog[["store", "item"]][1:]
    expected = demand.predict_sales(catalog[["store", "item", "price"]]).sum()
    assert fastmnl.build_report(catalog.assign(customers=50), demand, plan).totals["units"][0] == pytest.approx(
        expected
    )


def test_traffic_errors_name_the_option():
    with pytest.raises(fastmnl.InputError, match="weekly_customers="):
        fastmnl.build_report(CATALOG, None, ["Cap"])
    with pytest.raises(fastmnl.InputError, match="period_days="):
        fastmnl.build_report(CATALOG | {"customers": [10] * 3}, None, ["Cap"])
    assert fastmnl.build_report(CATALOG | {"customers": [10] * 3}, None, ["Cap"], period_days=1).weekly_customers == 70


def test_three_commands_agree_with_evaluate(cli):
    draw_chain_sales().to_csv("sales.csv", index=False)
    cli("fit", "sales.csv", "--features", "price,item", "--save", "demand.npz")
    options = ["--demand", "demand.npz", "--max-change", 0.1]
    cli("stores", "sales.csv", "-k", 4, "--price-zones", "store", "-o", "plan.csv", *options)
    output = cli("report", "plan.csv", "--log", "sales.csv", "-o", "a.html", "-o", "a.xlsx", *options)
    evaluation = fastmnl.evaluate(fastmnl.read_log("sales.csv"), fastmnl.Demand.load("demand.npz"), "plan.csv")
    assert f"{abs(evaluation.gain):,.2f} a week" in output or f"{abs(evaluation.gain):,.0f} a week" in output
    assert not [note for note in evaluation.notes if "not counted" in note]
    sheets, plan = pd.read_excel("a.xlsx", sheet_name=None, engine="openpyxl"), pd.read_csv("plan.csv")
    summary = sheets["Summary"].set_index("Per week")
    assert summary.loc["Profit"].iloc[-2:].tolist() == pytest.approx(evaluation.interval)
    expected = [
        plan["expected_units"] @ amounts for amounts in (np.ones(len(plan)), plan["price"], plan["unit_profit"])
    ]
    assert summary["Plan"].tolist() == pytest.approx(expected)
    for name in ("Changes", "Stores", "Store items"):
        assert sheets[name]["Gain per week"].sum() == pytest.approx(evaluation.gain)
    backtest = fastmnl.run_backtest("sales.csv")
    assert sheets["Forecast errors"]["WAPE"][0] == pytest.approx(backtest.wape)
    assert "end its name in .html or .xlsx" in cli("report", "plan.csv", "-o", "a.pdf", fails=True)
    assert "give --log, --catalog or both" in cli("report", "plan.csv", "-o", "b.html", fails=True)


@pytest.mark.parametrize(
    "options", [{"price_by": "item"}, {"random_coefficients": "price", "draw_count": 10}], ids=["price by", "mixed"]
)
def test_backtest_refits_the_same_model(options, tmp_path):
    log = fastmnl.read_log(EXAMPLES / "till.csv", footfall=EXAMPLES / "footfall.csv")
    demand = fastmnl.fit_demand(log, ["price", "item"], **options)
    report = fastmnl.build_report(EXAMPLES / "catalog.csv", demand, ["Assam", "Matcha"], log)
    expected = fastmnl.run_backtest(log, ["price", "item"], **options).wape
    assert read_sheets(report, tmp_path)["Forecast errors"]["WAPE"][0] == pytest.approx(expected)
