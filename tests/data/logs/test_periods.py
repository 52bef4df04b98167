"""Partition of a transaction log into offers."""

import numpy as np
import pytest

import fastmnl
from fastmnl.data.logs import periods
from tests.data.logs.sample_logs import STEADY_SALES, fit_weights, make_daily_log


def test_sparse_log_is_pooled_into_weeks(monkeypatch):
    table = make_daily_log(a=STEADY_SALES, **{f"slow {day}": np.arange(200) % 20 == day for day in range(10)})
    by_day = fit_weights(table)
    monkeypatch.setattr(periods, "_MIN_CELLS", 500)
    assert fastmnl.read_log(table).offers.offer_count == 29
    assert fit_weights(table) == pytest.approx(by_day)
