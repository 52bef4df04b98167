"""Transaction logs and helpers that the reader tests share."""

import numpy as np
import pandas as pd

import fastmnl

DATES = pd.date_range("2025-01-01", periods=200)


def make_daily_log(**sales):
    """100 visitors a day, and a row for each item that sold."""
    rows = [
        (DATES[day], item, units, 100) for item, values in sales.items() for day, units in enumerate(values) if units
    ]
    return pd.DataFrame(sorted(rows), columns=["date", "item", "quantity", "customers"])


def count_available_days(table, **options):
    log = fastmnl.read_log(table, **options)
    return dict(zip(log.names, np.bincount(log.offers.items).tolist(), strict=True))


def fit_weights(log, **options):
    demand = fastmnl.fit_demand(log, **options)
    return dict(zip(demand.names, demand.estimates, strict=True))


STEADY_SALES = [10] * 200
DAILY_LOG = make_daily_log(
    steady=STEADY_SALES,
    slow=[1, 0, 0, 0] * 50,
    stockout=[20, 22, 0, 19] * 50,
    late=[0] * 150 + [5] * 50,
    dropped=[4] * 60 + [0] * 140,
    rare=[0] * 198 + [1, 1],
    one_bulk_order=[0] * 199 + [40],
    bulk_only=[24, 0, 0, 0, 0] * 40,
)
