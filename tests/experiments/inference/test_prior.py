import numpy as np
import pytest
from scipy import optimize as scipy_optimize, stats

from fastmnl import Market, expected_revenue, identify, optimize
from fastmnl.experiments.inference.prior import fit_empirical_bayes_prior
from tests.experiments.helpers import compute_mean_loss
from tests.support import experiment_scenarios as scenarios


def test_prior_matches_negative_binomial_mle():
    rng = np.random.default_rng(0)
    log_revenues, exposures = rng.normal(0, 0.5, 10_000), rng.uniform(20, 400, 10_000)
    purchases = rng.poisson(exposures * 0.01 * np.exp(-log_revenues) * rng.gamma(0.6, 1 / 0.6, 10_000)).astype(float)

    def compute_negative_log_likelihood(parameters):
        shape, means = np.exp(parameters[0]), exposures * np.exp(parameters[1] + parameters[2] * log_revenues)
        return -stats.nbinom.logpmf(purchases, shape, shape / (shape + means)).sum()

    log_shape, intercept, slope = scipy_optimize.minimize(compute_negative_log_likelihood, [0, -4, 0]).x
    prior = fit_empirical_bayes_prior(purchases, exposures, log_revenues, None)
    assert prior.purchases / prior.no_purchases == pytest.approx(np.exp(intercept + slope * log_revenues), rel=0.03)
    assert np.median(prior.purchases) == pytest.approx(np.exp(log_shape), rel=0.03)


def test_prior_generalizes_to_unoffered_items():
    revenues, weights, features = scenarios.draw_six_features(np.random.default_rng(0), 20_000)
    result = identify(Market(revenues, weights, seed=0), 20, 900, features=features)
    true_revenue = expected_revenue(revenues, weights, result.items)
    assert true_revenue > 0.6 * optimize(revenues, weights, 20).revenue
    assert result.revenue_interval[0] < true_revenue < result.revenue_interval[1]


@pytest.mark.parametrize("family", [scenarios.draw_six_features, scenarios.draw_brands])
def test_informative_features_reduce_simple_regret(family):
    assert compute_mean_loss(family, 2000, 5000, features="true") < compute_mean_loss(family, 2000, 5000) / 2


def test_outlier_is_identified_despite_misleading_feature():
    rng = np.random.default_rng(0)
    features = rng.standard_normal(300)
    weights = 0.01 * np.exp(features)
    weights[features.argmin()] = 0.3
    assert identify(Market(np.ones(300), weights, seed=0), 5, 300_000, features=features).correct
