"""`run_backtest`."""

import numpy as np
import pytest
from scipy.special import kl_div

import fastmnl
from tests.support.retail_stores import Family, simulate_retail_store


def simulate_sales(**changes):
    return simulate_retail_store(Family(item_count=6, store_count=2, **changes), 1).log


@pytest.mark.parametrize("model", ["period", "mnl"])
def test_errors_match_refits_on_truncated_tables(model):
    sales = simulate_sales(week_count=24)
    backtest = fastmnl.run_backtest(sales, model=model, origin_count=2, horizon=3)
    dates = np.unique(sales.date)
    for origin, end in dates[[[17, 20], [20, 23]]]:
        is_test = (sales.date > origin) & (sales.date <= end)
        demand = fastmnl.fit_demand(sales[sales.date <= origin], ["price", "item"], model=model)
        sales.loc[is_test, "predicted"] = demand.predict_sales(sales[is_test])
    test = sales.dropna().assign(error=lambda rows: (rows.predicted - rows.units).abs())
    by_date, by_item = (test.groupby(key)[["units", "error"]].sum() for key in ("date", "item"))
    assert backtest.to_frame().wape.tolist() == pytest.approx((by_date.error / by_date.units).tolist(), rel=1e-4)
    assert backtest.item_errors["wape"] == pytest.approx((by_item.error / by_item.units).tolist(), rel=1e-4)
    assert backtest.deviance == pytest.approx(2 * kl_div(test.units, test.predicted).sum() / test.units.sum(), rel=1e-4)
    assert backtest.bias == pytest.approx(test.predicted.sum() / test.units.sum() - 1, abs=1e-5)
    assert backtest.wape_ratio < 0.8


def test_baselines_match_past_sales():
    sales = simulate_sales(week_count=60, has_footfall=False)
    units = sales.pivot_table(index="date", columns=["store", "item"], values="units").to_numpy()
    backtest = fastmnl.run_backtest(sales, [], origin_count=1, horizon=3)
    forecasts = {"last_period": units[-4], "recent_mean": units[-7:-3].mean(axis=0), "year_earlier": units[-55:-52]}
    expected = {name: np.abs(values - units[-3:]).sum() / units[-3:].sum() for name, values in forecasts.items()}
    assert {name: errors["wape"] for name, errors in backtest.baselines.items()} == pytest.approx(expected)
    assert backtest.wape_ratio == pytest.approx(backtest.wape / min(expected.values()))


def test_baselines_give_new_item_the_mean_of_all_items():
    sales = simulate_sales(week_count=12, has_footfall=False)
    dates = np.unique(sales.date)
    sales = sales[(sales["item"] != "item 05") | (sales.date == dates[-1])]
    backtest = fastmnl.run_backtest(fastmnl.read_log(sales, missing_rows="absent"), [], origin_count=1, horizon=1)
    actual, mean = sales.units[sales["item"] == "item 05"], sales.units[sales.date.isin(dates[-5:-1])].mean()
    assert backtest.item_errors["recent_mean_wape"][-1] == pytest.approx((actual - mean).abs().sum() / actual.sum())


def test_daily_log_is_scored_by_week():
    sales = simulate_sales(week_count=8, is_daily=True, has_footfall=False)
    units = sales.pivot_table(index="date", columns=["store", "item"], values="units").to_numpy()
    weekly, daily = (fastmnl.run_backtest(sales, [], aggregate=aggregate) for aggregate in ("week", "period"))
    assert weekly.to_dict()["period"] == daily.to_dict()["period"][::7]
    errors = units[28:].reshape(4, 7, -1) - units[21:28]
    assert daily.baselines["week_earlier"]["wape"] == pytest.approx(np.abs(errors).sum() / units[28:].sum())
    assert weekly.baselines["week_earlier"]["wape"] == pytest.approx(np.abs(errors.sum(1)).sum() / units[28:].sum())


@pytest.mark.parametrize("model", ["period", "mnl"])
def test_forecast_does_not_depend_on_test_sales(model):
    sales = simulate_sales(week_count=12, has_footfall=False)
    doubled = sales.assign(units=sales.units * np.where(sales.date == sales.date.max(), 2, 1))
    first, second = (fastmnl.run_backtest(log, model=model, origin_count=1) for log in (sales, doubled))
    assert first.to_dict()["predicted"] == pytest.approx(second.to_dict()["predicted"])


@pytest.mark.parametrize(
    ("keywords", "message"),
    [({"horizon": 11}, "needs 13"), ({"horizon": 0}, "horizon"), ({"aggregate": "day"}, "aggregate")],
)
def test_invalid_arguments_raise(keywords, message):
    with pytest.raises(fastmnl.InputError, match=message):
        fastmnl.run_backtest(simulate_sales(week_count=12), **keywords)
