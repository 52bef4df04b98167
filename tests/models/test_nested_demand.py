"""Predictions, scores, variances and files of a `NestedDemand`."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import fastmnl
from tests.support.nested_logs import compute_nested_probabilities, simulate_nested_log

LOG = simulate_nested_log(np.random.default_rng(0), [0.4, 0.7], 300, customers=100)
NESTS = np.arange(6) % 2
PRICES = np.linspace(1.5, 2.5, 6)
CATALOG = pd.DataFrame({"item": [f"item {item}" for item in range(6)], "price": PRICES, "cost": 0.5})
CATALOG["revenue"] = CATALOG.price - CATALOG.cost


@pytest.fixture(scope="module")
def demand():
    return fastmnl.fit_demand(LOG, ["price", "item"], nests="brand", holdout=0.2)


def compute_expected_probabilities(estimates, prices=PRICES):
    utilities = estimates[0] * prices + np.append(0, estimates[1:6]) + estimates[6]
    return compute_nested_probabilities(utilities[None], NESTS, estimates[7:])[0]


def compute_delta_variance(demand, function):
    shifts = 1e-6 * np.eye(demand.estimates.size)
    gradient = np.array([function(demand.estimates + shift) - function(demand.estimates - shift) for shift in shifts])
    return gradient @ demand.covariance @ gradient / 4e-12


def test_model_matches_formula(demand):
    model = demand.build_model(CATALOG)
    expected = compute_expected_probabilities(demand.estimates)
    assert model.nest_names == demand.nest_names == ["brand 0", "brand 1"]
    assert fastmnl.choice_probabilities(model) == pytest.approx(expected)
    purchases, _ = fastmnl.Market(CATALOG, demand, seed=0).show(np.arange(6), 10**6)
    assert purchases / 10**6 == pytest.approx(expected, abs=2e-3)


def test_exported_catalog_gives_same_optimum(demand):
    for catalog in (CATALOG, CATALOG[:3]):
        direct, exported = fastmnl.optimize(catalog, demand, 2), fastmnl.optimize(demand.apply(catalog), capacity=2)
        assert (exported.names, exported.revenue) == (direct.names, pytest.approx(direct.revenue))


def test_optimal_prices_have_profit_of_formula(demand):
    for plan in (fastmnl.optimize_prices(CATALOG, demand), fastmnl.optimize_prices(demand.apply(CATALOG))):
        expected = compute_expected_probabilities(demand.estimates, plan.prices) @ (plan.prices - 0.5)
        assert plan.profit == pytest.approx(expected)
        assert plan.profit > compute_expected_probabilities(demand.estimates) @ CATALOG.revenue


def test_competitors_stay_in_their_nests():
    log = LOG.assign(price=PRICES[LOG.item.str[-1].astype(int)])
    demand = fastmnl.fit_demand(log, nests="brand")
    offered_shares = log.groupby("item").size().to_numpy() / log.offer.nunique()
    utilities = np.append(0, demand.estimates[:5]) + demand.estimates[5]
    utilities[1:] += (demand.dissimilarities[NESTS] * np.log(offered_shares))[1:]
    expected = compute_nested_probabilities(utilities[None], NESTS, demand.dissimilarities)[0, 0]
    assert fastmnl.choice_probabilities(demand.build_model(CATALOG[:1])) == pytest.approx([expected])


def test_score_equals_log_likelihood(demand):
    assert demand.score(LOG) == pytest.approx(demand.log_likelihood)
    assert demand.score(LOG.drop(columns="brand")) == pytest.approx(demand.log_likelihood)


def test_saved_demand_is_equal(demand, tmp_path):
    demand.save(tmp_path / "demand.npz")
    loaded = fastmnl.Demand.load(tmp_path / "demand.npz")
    assert loaded == demand
    assert loaded.build_model(CATALOG[:4]) == demand.build_model(CATALOG[:4])


def test_variance_of_matches_finite_differences(demand):
    def compute_function(estimates):
        return replace(demand, estimates=estimates).build_model(CATALOG).utilities @ PRICES

    variance = demand.variance_of([(fastmnl.read_catalog(CATALOG), PRICES)])
    assert variance == pytest.approx(compute_delta_variance(demand, compute_function), rel=1e-5)


def test_gain_interval_matches_finite_differences(demand):
    def compute_gain(estimates):
        without_first = np.append(np.inf, PRICES[1:])
        probabilities = [compute_expected_probabilities(estimates, prices) for prices in (without_first, PRICES)]
        return np.subtract(*probabilities) @ CATALOG.revenue

    evaluation = fastmnl.evaluate(CATALOG, demand, list(CATALOG.item[1:]))
    margin = demand.quantile * compute_delta_variance(demand, compute_gain) ** 0.5
    assert np.ptp(evaluation.interval) / 2 == pytest.approx(margin, rel=0.05)


@pytest.mark.parametrize("no_purchase_share", [None, 0.9])
@pytest.mark.parametrize("row_count", [6, 3])
def test_revenue_variance_matches_parameter_draws(no_purchase_share, row_count):
    log = LOG if no_purchase_share is None else LOG.drop(columns="customers")
    demand = fastmnl.fit_demand(log, ["price", "item"], nests="brand", no_purchase_share=no_purchase_share)
    catalog, items = fastmnl.read_catalog(CATALOG[:row_count]), np.arange(row_count)
    model, revenues = demand.build_model(catalog), catalog.revenues
    gradients = [(catalog, model.compute_revenue_gradient(items, revenues))]
    variance = demand._compute_variance(gradients, model.compute_shape_gradient(items, revenues))
    draws = demand._draw_demands(150, np.random.default_rng(0))
    values = [drawn.build_model(catalog).compute_probabilities(items) @ revenues for drawn in draws]
    assert np.std(values) == pytest.approx(variance**0.5, rel=0.2)
    assert variance**0.5 < 0.03 * np.mean(values)


def test_elasticities_match_finite_differences(demand):
    def compute_log_shares(log_prices):
        return np.log(compute_expected_probabilities(demand.estimates, np.exp(log_prices)))

    shifts = 1e-6 * np.eye(6)
    expected = [
        compute_log_shares(np.log(PRICES) + shift) - compute_log_shares(np.log(PRICES) - shift) for shift in shifts
    ]
    assert demand.compute_elasticities(CATALOG).values == pytest.approx(np.transpose(expected) / 2e-6, rel=1e-5)


def test_relative_weight_errors_match_finite_differences(demand):
    def estimate_weights(estimates):
        return replace(demand, estimates=estimates)._estimate_weights(fastmnl.read_catalog(CATALOG))

    variances = [
        compute_delta_variance(demand, lambda estimates, item=item: estimate_weights(estimates).weights[item])
        for item in (0, 3)
    ]
    assert estimate_weights(demand.estimates).standard_errors[[0, 3]] == pytest.approx(np.sqrt(variances), rel=1e-5)


def test_price_change_is_evaluated_with_item_price_coefficients():
    log = simulate_nested_log(np.random.default_rng(1), [0.4, 0.7], 300, item_count=12, customers=100)
    demand = fastmnl.fit_demand(log, ["price", "item"], nests="brand", price_by="item")
    catalog = {"item": [f"item {item}" for item in range(12)], "price": [2.0] * 12, "cost": [0.5] * 12}
    evaluation = fastmnl.evaluate(catalog, demand, {"item": catalog["item"], "price": [2.5] * 12})
    utilities = np.linspace(0.5, 1.5, 12) - [[2.0], [2.5]]
    shares = compute_nested_probabilities(utilities, np.arange(12) % 2, np.array([0.4, 0.7])).sum(axis=1)
    assert evaluation.gain == pytest.approx(shares @ [-1.5, 2], abs=0.02)


def test_new_item_needs_known_nest():
    demand = fastmnl.fit_demand(LOG, "price", nests="brand")
    catalog = {"item": ["item 0", "new"], "price": [2, 2]}
    assert demand.build_model(catalog | {"brand": ["brand 0", "brand 1"]}).nest_indices.tolist() == [0, 1]
    with pytest.raises(fastmnl.TableError, match=r"'new' is not in the log.* add the column 'brand'"):
        demand.build_model(catalog)
    with pytest.raises(fastmnl.TableError, match="'brand 7' is not a nest in the log"):
        demand.build_model(catalog | {"brand": ["brand 0", "brand 7"]})


def test_unscaled_demand_exports_relative_weights():
    demand = fastmnl.fit_demand(LOG.drop(columns="customers"), ["price", "item"], nests="brand")
    with pytest.raises(fastmnl.InputError, match="no_purchase_share"):
        fastmnl.optimize(demand.apply(CATALOG))
