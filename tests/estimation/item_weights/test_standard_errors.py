"""The one-factor covariance approximation."""

import numpy as np
import pytest

import fastmnl
from fastmnl.estimation.item_weights import variances
from tests.support import transaction_logs


@pytest.mark.parametrize("share", [None, 0.7])
def test_one_factor_errors_match_exact_errors(monkeypatch, share):
    store = transaction_logs.simulate_store(np.random.default_rng(0), item_count=60, day_count=70, shock_sigma=0.3)
    log = fastmnl.read_log(store.daily, footfall=None if share else store.footfall)
    exact = fastmnl.fit_demand(log, no_purchase_share=share)
    monkeypatch.setattr(variances, "MAX_EXACT_ITEM_COUNT", 0)
    large = fastmnl.fit_demand(log, no_purchase_share=share)
    assert large.standard_errors == pytest.approx(exact.standard_errors, rel=0.15)
    gradient = [(fastmnl.read_catalog(store.catalog), store.catalog.weight.to_numpy() * (store.catalog.index < 20))]
    assert large.variance_of(gradient) == pytest.approx(exact.variance_of(gradient), rel=0.6)
