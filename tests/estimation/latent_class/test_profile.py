import numpy as np

import fastmnl
from fastmnl.estimation.latent_class import estimate
from tests.support.latent_panels import compute_coverage, match_segments, simulate_panel


def test_intervals_cover_with_300_people_and_3_tasks():
    coefficients, shares, coverages = [[-1, 0.5], [-0.3, 1]], [0.7, 0.3], []
    for seed in range(25):
        log, names = simulate_panel(seed, coefficients, shares, 300, 3)
        features, situations = np.column_stack([log[name] for name in names]), log["person"] * 3 + log["task"]
        fit = fastmnl.fit_segments(features, situations, log["chosen"], log["person"], 2, starts=2)
        order = match_segments(fit, coefficients)
        is_covered = np.abs(fit.shares[order] - shares) <= 1.96 * fit.share_errors[order]
        coverages.append([is_covered.mean(), compute_coverage(fit.intervals[order], coefficients)])
        assert fit.share_errors.max() <= 0.5 + 1e-9
    assert np.mean(coverages, axis=0).min() >= 0.9


def test_distinct_segments_keep_sandwich_errors(monkeypatch):
    log, names = simulate_panel(0, [[-2, 0.5], [0, 1.5]], [0.6, 0.4], 400, 8)
    widened = fastmnl.fit_demand(log, names, 2)
    monkeypatch.setattr(estimate, "widen_covariance", lambda posterior, optima, covariance, quantile: covariance)
    np.testing.assert_allclose(widened.covariance, fastmnl.fit_demand(log, names, 2).covariance, rtol=0.05, atol=1e-4)
