"""Monte Carlo variances of log-weights."""

import numpy as np
import pytest

from fastmnl import fit_weights
from fastmnl.estimation.item_weights import variances
from tests.support.logs import simulate_sales_log


@pytest.mark.parametrize("share", [None, 0.5])
def test_sampled_variances_match_exact_variances(monkeypatch, share):
    rng = np.random.default_rng(1)
    offers, choices = simulate_sales_log(rng, rng.lognormal(1, 1, 200), 20_000, 4)
    if share:
        offers, choices = offers[choices >= 0], choices[choices >= 0]
    exact = fit_weights(offers, choices, no_purchase_share=share)
    monkeypatch.setattr(variances, "MAX_EXACT_ITEM_COUNT", 0)
    ratios = fit_weights(offers, choices, no_purchase_share=share).standard_errors / exact.standard_errors
    assert ratios.mean() == pytest.approx(1, abs=0.04)
    assert ratios.std() < 0.05
