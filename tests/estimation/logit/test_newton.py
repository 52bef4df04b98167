"""Identification checks and the warm start of Newton's method."""

import numpy as np
import pytest

import fastmnl
from fastmnl import InputError, UnidentifiedError, fit_logit
from fastmnl.estimation.logit import estimate, newton
from tests.support.logs import simulate_logit_log


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (lambda x, situations, chosen: -x, "collinear.*: x, extra"),
        (lambda x, situations, chosen: situations * 0.1, "extra never varies"),
        (lambda x, situations, chosen: chosen, "predicted perfectly.*extra"),
        (lambda x, situations, chosen: (1 - chosen) * (x > 1), "predicted perfectly.*by: extra;"),
        (lambda x, situations, chosen: np.where(np.arange(x.size) == 7, np.nan, x**2), r"features\[7, 2\] is nan"),
    ],
)
def test_unidentified_features_are_named(extra, message):
    features, situations, chosen = simulate_logit_log(np.random.default_rng(6), np.array([1, -1]), 300, 3)
    features = np.column_stack([features, extra(features[:, 0], situations, chosen)])
    with pytest.raises(InputError if "nan" in message else UnidentifiedError, match=message):
        fit_logit(features, situations, chosen, names=["x", "y", "extra"])


def test_subsample_warm_start_matches_cold_start(monkeypatch):
    def maximize_subsample_only(likelihood, names):
        assert likelihood.choices.starts.size < 5000, "the fit fell back to a cold start"
        return newton.maximize_likelihood(likelihood, names)

    features, situations, chosen = simulate_logit_log(np.random.default_rng(0), np.array([1, -0.5, 0]), 40_000, 3)
    with monkeypatch.context() as patch:
        patch.setattr(estimate, "maximize_likelihood", maximize_subsample_only)
        from_sample = fastmnl.fit_logit(features, situations, chosen, clusters=situations // 10)
    monkeypatch.setattr(estimate, "_MIN_SUBSAMPLED_SITUATIONS", 10**9)
    from_zero = fastmnl.fit_logit(features, situations, chosen, clusters=situations // 10)
    assert from_sample.coefficients == pytest.approx(from_zero.coefficients, abs=1e-6)
    assert from_sample.standard_errors == pytest.approx(from_zero.standard_errors, rel=1e-3)
    assert from_sample.log_likelihood == pytest.approx(from_zero.log_likelihood, abs=1e-4)
