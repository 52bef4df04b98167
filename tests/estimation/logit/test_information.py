"""Solves with a low-rank information matrix."""

import numpy as np
import pandas as pd
import pytest

import fastmnl
from fastmnl.estimation.logit import demand, sparse_likelihood


def simulate_order_lines(item_count=40, week_count=12):
    """Simulate order lines with repeat buyers, and more items than weeks."""
    rng = np.random.default_rng(0)
    prices = rng.choice([2.0, 2.5, 3.0], (week_count, item_count))
    sold = rng.poisson(60 * np.exp(rng.normal(0, 0.3, item_count) - 0.6 * prices)).ravel()
    week, item = np.divmod(np.arange(sold.size).repeat(sold), item_count)
    lines = {"week": week + 1, "item": [f"i{index}" for index in item], "price": prices[week, item], "quantity": 1}
    return pd.DataFrame(lines | {"customer_id": rng.integers(0, 900, week.size)})


@pytest.mark.parametrize("price_by", [None, "item"])
@pytest.mark.parametrize("footfall", [None, {"week": range(1, 13), "visitors": [2000] * 12}])
def test_low_rank_solve_matches_dense_solve(monkeypatch, footfall, price_by):
    log = fastmnl.read_log(simulate_order_lines(), footfall=footfall)
    monkeypatch.setattr(sparse_likelihood, "_MIN_LOW_RANK_FEATURES", 0)
    monkeypatch.setattr(sparse_likelihood, "SparseInformation", None)
    low_rank = fastmnl.fit_demand(log, ["price", "item"], price_by=price_by)
    monkeypatch.setattr(demand, "_MIN_SPARSE_EXTRA_COLUMNS", 10**6)
    dense = fastmnl.fit_demand(log, ["price", "item"], price_by=price_by)
    assert low_rank.coefficients == pytest.approx(dense.coefficients)
    assert low_rank.covariance == pytest.approx(dense.covariance, abs=1e-9)


@pytest.mark.parametrize("collinear_with", ["item", "price"])
def test_low_rank_solve_names_collinear_features(monkeypatch, collinear_with):
    lines = simulate_order_lines()
    size = lines.item.str.len() + 0.5 if collinear_with == "item" else lines.price + lines.week / 4
    monkeypatch.setattr(sparse_likelihood, "_MIN_LOW_RANK_FEATURES", 0)
    with pytest.raises(fastmnl.UnidentifiedError, match=r"collinear.*size"):
        fastmnl.fit_demand(lines.assign(size=size), ["price", "size", "item"], model="mnl")
