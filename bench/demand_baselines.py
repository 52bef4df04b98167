"""Splits of public retail data into earlier and later periods, a gradient boosting forecast, and forecast errors."""

import itertools
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import kl_div
from sklearn.ensemble import HistGradientBoostingRegressor

import fastmnl

PROMOTION_COLUMNS = ("deal", "feat", "display")
BOOSTING_SETTINGS = list(itertools.product((False, True), (50, 200)))
"""Whether footfall is the exposure, and the number of trees."""
TA_FENG_COLUMNS = {
    "date_column": "TRANSACTION_DT",
    "item_column": "PRODUCT_ID",
    "chosen_column": "AMOUNT",
    "price_column": "SALES_PRICE",
    "cost_column": "ASSET",
}


class Split(NamedTuple):
    past: pd.DataFrame
    future: pd.DataFrame


def split_weekly(sales, origins):
    """Hold out the 26 logged weeks after each origin."""
    weeks = np.unique(sales.week)
    return [Split(sales[sales.week <= week], sales[sales.week.isin(weeks[weeks > week][:26])]) for week in origins]


def split_daily(categories):
    """Hold out the last 28 days of each category."""
    splits = []
    for sales in categories:
        ages = (sales.date.max() - sales.date).dt.days
        future = sales[ages.between(0, 27)]
        splits.append(Split(sales[ages > 27], future.assign(week=(27 - ages) // 7)))
    return splits


def aggregate_order_lines(lines, footfall):
    """Return daily units and prices of the items with 30 or more units, on the days when they were listed."""
    lines = lines[lines.groupby("PRODUCT_ID").AMOUNT.transform("sum") >= 30]
    log = fastmnl.read_log(lines, **TA_FENG_COLUMNS)
    dates = pd.to_datetime(log.days[log.periods][log.offer_of_entry], unit="D")
    prices = log.rows.read_numbers(log.rows.require_column("price"))
    sales = pd.DataFrame({"date": dates, "item": np.array(log.names)[log.offers.items], "units": log.purchases})
    sales = sales.assign(price=prices, customers=dates.map(footfall))
    return sales[sales.groupby("date").units.transform("sum") <= sales.customers]


def forecast_with_fastmnl(split, **options):
    log = fastmnl.read_log(split.past, missing_rows="absent", amounts="unit")
    promotions = [name for name in PROMOTION_COLUMNS if name in split.past]
    demand = fastmnl.fit_demand(log, ["price", "item", *promotions], **options)
    return demand.predict_sales(split.future[split.past.columns.drop("units")])


def forecast_with_boosting(split, uses_footfall, tree_count):
    """Poisson boosting on price, promotions and each series' history, with rivals' prices or else the weekday."""
    sales = pd.concat(split, ignore_index=True)
    is_past = sales.index < len(split.past)
    exposures = (
        sales.customers / sales.customers.mean() if uses_footfall and "customers" in sales else np.ones(len(sales))
    )
    rates = sales.units / exposures
    series = [sales[name] for name in ("store", "item") if name in sales]
    features = sales.filter(["price", *PROMOTION_COLUMNS])
    features.insert(1, "mean_rate", rates.where(is_past).groupby(series).transform("mean"))
    features["relative_price"] = sales.price / sales.price.where(is_past).groupby(series).transform("median")
    if "date" in sales:
        features["weekday"] = sales.date.dt.day_of_week
    else:
        offers = [sales[name] for name in ("store", "week") if name in sales]
        for item in np.unique(sales.item):
            features[item] = sales.price.where(sales.item == item).groupby(offers).transform("mean")
        features["item"] = sales.item.factorize(sort=True)[0]
    settings = {"learning_rate": 0.06, "min_samples_leaf": 10, "early_stopping": False, "random_state": 0}
    model = HistGradientBoostingRegressor(loss="poisson", max_iter=tree_count, **settings)
    model.fit(features[is_past], rates[is_past], sample_weight=exposures[is_past])
    return model.predict(features[~is_past]) * np.asarray(exposures[~is_past])


def compute_errors(splits, forecast, *arguments, **options):
    """Return the WAPE and the Poisson deviance per unit, of totals by store, item and week."""
    totals = pd.concat(
        split.future.assign(forecast=forecast(split, *arguments, **options))
        .groupby([name for name in ("store", "item", "week") if name in split.future])[["units", "forecast"]]
        .sum()
        for split in splits
    )
    errors = (totals.units - totals.forecast).abs(), 2 * kl_div(totals.units, totals.forecast.clip(lower=1e-3))
    return np.sum(errors, axis=1) / totals.units.sum()
