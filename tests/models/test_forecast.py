"""`predict_sales`, `compute_forecast`, and the scores of logs by period."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import fastmnl
from tests.conftest import ROOT
from tests.support.retail_stores import Family, simulate_retail_store

FEATURES = ["price", "item"]


@pytest.fixture(scope="module")
def sales():
    return simulate_retail_store(Family(item_count=6, store_count=3, week_count=30), 0).log


@pytest.fixture(scope="module")
def past(sales):
    return sales[sales.date < "2025-07-01"]


@pytest.fixture(scope="module")
def future(sales):
    return sales[sales.date >= "2025-07-01"].reset_index(drop=True)


@pytest.fixture(scope="module")
def demand(past):
    return fastmnl.fit_demand(past, FEATURES)


@pytest.fixture(scope="module")
def logit(past):
    return fastmnl.fit_demand(past, FEATURES, model="mnl", common_price=True)


def test_forecast_is_accurate_and_ignores_row_order_and_sales(demand, future):
    units = demand.predict_sales(future.drop(columns="units"))
    assert np.abs(units - future.units).sum() / future.units.sum() < 0.2
    shuffled = future.sample(frac=1, random_state=0).assign(units="unknown")
    assert demand.predict_sales(shuffled) == pytest.approx(units[shuffled.index])


def test_logit_forecast_matches_formula(logit, future):
    coefficients = dict(zip(logit.names, logit.estimates, strict=True))
    effects = future["item"].map(lambda name: coefficients.get(f"item={name}", 0))
    weights = np.exp(coefficients["constant"] + coefficients["price"] * future.price + effects)
    totals = weights.groupby([future.store, future.date]).transform("sum")
    assert logit.predict_sales(future) == pytest.approx(future.customers * weights / (1 + totals))


@pytest.mark.parametrize("keywords", [{}, {"features": FEATURES, "model": "nested", "nests": "brand"}])
def test_forecast_of_other_demands_sums_to_score(past, future, keywords):
    demand = fastmnl.fit_demand(past, **keywords)
    units, score = demand.predict_sales(future), demand.score(future)
    assert pd.Series(units).groupby(future["item"]).sum().tolist() == pytest.approx(score.to_dict()["predicted"])
    assert score.period_error == pytest.approx(np.abs(units - future.units).sum() / future.units.sum())


@pytest.mark.parametrize("segments", [1, 2])
def test_survey_forecast_gives_choice_probabilities(segments):
    survey = pd.read_csv(ROOT / "examples/survey.csv")
    demand = fastmnl.fit_demand(survey, ["price", "kind"], segments)
    task = survey[(survey.respondent == 1) & (survey.task == 2)]
    catalog = {"item": task.alt.astype(str), "price": task.price, "kind": task.kind}
    expected = demand._drop_competitors().build_model(catalog).compute_probabilities(np.arange(len(task)))
    assert demand.predict_sales(survey.drop(columns="chosen"))[task.index] == pytest.approx(expected)


@pytest.mark.parametrize("name", ["demand", "logit"])
def test_unlisted_item_competes_and_unavailable_item_does_not(request, name, future):
    demand, is_kept = request.getfixturevalue(name), future["item"] != "item 00"
    everything, unlisted = demand.predict_sales(future)[is_kept], demand.predict_sales(future[is_kept])
    delisted = demand.predict_sales(future.assign(available=is_kept))
    assert not delisted[~is_kept].any()
    assert (delisted[is_kept] > unlisted).all()
    assert unlisted == pytest.approx(everything, rel=0.15)


def test_table_without_dates_matches_model_of_plans(demand, future):
    catalog = future[:6][["item", "price", "customers"]]
    expected = demand.build_model(catalog).compute_probabilities(np.arange(6)) * catalog.customers
    assert demand.predict_sales(catalog) == pytest.approx(expected)


def test_saved_demand_remembers_column_names_and_date_parts(past, future, tmp_path):
    def rename(table):
        table = table.assign(year=table.date.dt.year, week=table.date.dt.isocalendar().week).drop(columns="date")
        return table.rename(columns={"item": "sku", "store": "site", "price": "eur", "customers": "heads"})

    names = {"item_column": "sku", "store_column": "site", "price_column": "eur", "customers_column": "heads"}
    fastmnl.fit_demand(fastmnl.read_log(rename(past), **names), FEATURES).save(tmp_path / "demand.npz")
    demand = fastmnl.Demand.load(tmp_path / "demand.npz")
    units = demand.predict_sales(rename(future))
    assert np.abs(units - future.units).sum() / future.units.sum() < 0.2
    assert replace(demand, layout=None).predict_sales(rename(future), **names) == pytest.approx(units)


def test_ambiguous_date_needs_order_of_log_or_caller(demand, past, future):
    table = future[:6].assign(date="07/08/2025")
    expected = demand.predict_sales(table.assign(date="2025-07-08"))
    with pytest.raises(fastmnl.TableError, match="date_order"):
        demand.predict_sales(table)
    assert demand.predict_sales(table, date_order="mdy") == pytest.approx(expected)
    fitted = fastmnl.fit_demand(past.assign(date=past.date.dt.strftime("%m/%d/%Y")), FEATURES)
    assert fitted.layout.keywords["date_order"] == "mdy"
    assert fitted.predict_sales(table) == pytest.approx(expected)


def test_footfall_table_replaces_column(demand, future):
    footfall = future[["date", "store", "customers"]].drop_duplicates()
    units = demand.predict_sales(future.drop(columns="customers"), footfall=footfall)
    assert units == pytest.approx(demand.predict_sales(future))


@pytest.mark.parametrize(("name", "column"), [("demand", "item"), ("demand", "store"), ("logit", "item")])
def test_unknown_name_warns(request, future, name, column):
    table = future.astype({column: str})
    table.loc[table[column] == table[column][0], column] = "new"
    with pytest.warns(UserWarning, match=f"column '{column}'.*'new'"):
        assert np.isfinite(request.getfixturevalue(name).predict_sales(table)).all()


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("demand", lambda table: pd.concat([table, table[:1]]), "listed twice for the same 'date' and 'store'"),
        ("demand", lambda table: table.drop(columns="date"), "date_column"),
        ("demand", lambda table: table.assign(price=table.price.mask(table.index == 3)), "'price': the cell is empty"),
        ("demand", lambda table: table.assign(price=0), "positive price"),
        ("demand", lambda table: table[:6].assign(date=31), "day numbers, but the log has dates"),
        ("demand", lambda table: table[:12].assign(date=["2025-07-07"] * 6 + ["2025-07-08"] * 6), "shorter periods"),
        ("logit", lambda table: table.drop(columns="customers"), "no column 'customers'"),
    ],
)
def test_invalid_table_raises(request, future, name, change, message):
    with pytest.raises(fastmnl.InputError, match=message):
        request.getfixturevalue(name).predict_sales(change(future))


def test_purchase_only_logit_does_not_treat_footfall_as_buyers(past, future):
    demand = fastmnl.fit_demand(past.drop(columns="customers"))
    for fit in (demand, replace(demand, layout=None)):
        with pytest.raises(fastmnl.InputError, match="purchase-only"):
            fit.predict_sales(future[:6][["item", "customers"]])


def test_period_score_is_multinomial_likelihood_of_forecast(demand, logit, future):
    units, score = demand.predict_sales(future), demand.score(future)
    offers = future.assign(expected=units).groupby(["store", "date"])
    customers, sold, expected = offers.customers.first(), offers.units.sum(), offers.expected.sum()
    purchases = future.units @ np.log(units / future.customers)
    assert score == pytest.approx(purchases + (customers - sold) @ np.log(1 - expected / customers))
    assert score > score.baseline == logit.score(future).baseline
    assert score.period_error == pytest.approx(np.abs(units - future.units).sum() / future.units.sum())


@pytest.mark.parametrize("model", ["period", "mnl"])
def test_period_error_is_not_given_true_totals(past, future, model):
    demand = fastmnl.fit_demand(past.drop(columns="customers"), FEATURES, model=model)
    score = demand.score(future.drop(columns="customers").assign(units=future.units * 4))
    assert score.sales_error < 0.15
    assert score.period_error == pytest.approx(0.75, abs=0.05)


def test_holdout_scores_refined_fit_and_is_saved(tmp_path):
    sales = simulate_retail_store(Family(item_count=6, noise=0, customers=20_000), 0).log
    log = fastmnl.read_log(sales.assign(price=sales.price * np.where(sales["item"] == "item 00", 5, 1)))
    training, test = log.split(0.2)
    demand = fastmnl.fit_demand(log, FEATURES, model="mnl", holdout=0.2)
    assert demand.holdout == fastmnl.fit_demand(training, FEATURES, model="mnl").refined.score(test)
    demand.save(tmp_path / "demand.npz")
    assert fastmnl.Demand.load(tmp_path / "demand.npz").holdout.period_error == demand.holdout.period_error > 0
