from dataclasses import fields

import numpy as np
import pytest
from scipy.optimize import approx_fprime

import fastmnl
from fastmnl.evaluation.shrinkage import shrink_weights
from fastmnl.evaluation.weight_prior import ItemData, compute_posterior
from fastmnl.models.weight_estimates import WeightEstimates
from tests.support.slow_items import evaluate_item_prices, evaluate_optimum, simulate_store


@pytest.mark.parametrize("component_count", [0, 2])
def test_scores_match_finite_differences(component_count):
    rng = np.random.default_rng(0)
    nodes = rng.normal(size=(6, 1)) + np.linspace(-2, 2, 9)
    covariates = rng.normal(size=(6, 2))
    data = ItemData(nodes, -(nodes**2), covariates[:, :component_count], nodes[:, 0] > -2, covariates, nodes)
    parameters = rng.normal(0, 0.5, 4 * component_count + 3)
    posterior = compute_posterior(data, parameters, component_count)
    expected = approx_fprime(parameters, lambda point: compute_posterior(data, point, component_count).log_evidence)
    assert posterior.compute_scores(posterior.masses) == pytest.approx(expected, abs=1e-5)


def test_posterior_means_match_conjugate_gamma_prior():
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.gamma(4, 1, 5000))
    estimates = WeightEstimates(counts / 100, np.sqrt(counts.clip(1)) / 100)
    shrunken = shrink_weights(estimates, np.ones(5000, bool), np.ones(5000), 0.5)
    # The prior family only approximates a gamma distribution, so the tolerance is a quarter of a posterior deviation.
    for count in (0, 2, 6, 10):
        assert shrunken.weights[counts == count] == pytest.approx((4 + count) / 200, abs=np.sqrt(4 + count) / 200 / 4)


@pytest.mark.parametrize(("features", "uses_fitted_catalog"), [(None, False), (["price", "item"], False), (None, True)])
def test_no_gain_is_certified_over_optimal_assortment(features, uses_fitted_catalog):
    stores = [simulate_store(seed, "lognormal", "optimal", 200, capacity=20) for seed in range(4)]
    runs = [evaluate_optimum(store, features, uses_fitted_catalog=uses_fitted_catalog) for store in stores]
    assert all(evaluation.interval[0] < 0 for evaluation, *_ in runs)
    assert np.mean([(evaluation.uncorrected_gain - gain) / revenue for evaluation, gain, revenue in runs]) > 0.07
    assert abs(np.mean([(evaluation.gain - gain) / revenue for evaluation, gain, revenue in runs])) < 0.03


def test_correction_vanishes_with_ample_data():
    evaluation, *_ = evaluate_optimum(simulate_store(0, "lognormal", "arbitrary", 50, 20_000, 10))
    assert evaluation.gain == pytest.approx(evaluation.uncorrected_gain, rel=2e-3)


def test_per_item_price_effects_are_pooled():
    runs = [evaluate_item_prices(seed, sensitivity_spread=0) for seed in range(3)]
    raw_bias, bias = np.mean([np.subtract([run.uncorrected_gain, run.gain], gain) for run, gain, _ in runs], axis=0)
    assert abs(bias) < raw_bias / 3


def test_posterior_is_adjusted_only_for_current_assortment():
    class PosteriorDemand(fastmnl.ItemDemand):
        def _estimate_weights(self, catalog):
            return super()._estimate_weights(catalog)._replace(is_posterior=True)

    store = simulate_store(0, "lognormal", "optimal", 200, capacity=20)
    fit = fastmnl.fit_demand(store.log)
    demand = PosteriorDemand(**{field.name: getattr(fit, field.name) for field in fields(fit)})
    best = fastmnl.optimize(store.catalog, demand, 20)
    from_everything = fastmnl.evaluate(store.catalog, demand, best, current=store.catalog["item"])
    assert from_everything.gain == from_everything.uncorrected_gain
    from_optimum = fastmnl.evaluate(store.catalog, demand, best)
    assert from_optimum.gain < from_optimum.uncorrected_gain / 2


def test_given_weights_do_not_use_catalog_errors():
    store = simulate_store(0, "lognormal", "optimal", 40, capacity=5)
    evaluation = fastmnl.evaluate(fastmnl.fit_demand(store.log).apply(store.catalog), store.weights, [0, 1])
    assert (evaluation.gain, evaluation.interval) == pytest.approx((store.compute_gain([0, 1])[0], None))
