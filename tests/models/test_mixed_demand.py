"""Predictions and plans of a `MixedDemand`, against Gauss-Hermite quadrature."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.special import logsumexp, ndtr, softmax

import fastmnl
from fastmnl.models import mixed_demand
from tests.support.mixed_logs import DISTRIBUTIONS, FEATURES, simulate_survey

CATALOG = pd.DataFrame(
    {"item": [*"abcde"], "price": [2, 3, 4, 4.5, 2.5], "quality": [-1, 0.5, 1.5, 0, 1], "size": [0, 1, 0, 0, 1]}
).assign(cost=1.0, revenue=lambda frame: frame.price - 1)
NODES, NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(30)
NORMALS = np.dstack(np.meshgrid(NODES, NODES)).reshape(-1, 2)
WEIGHTS = np.outer(NODE_WEIGHTS, NODE_WEIGHTS).ravel() / (2 * np.pi)


@pytest.fixture(scope="module")
def survey():
    return pd.DataFrame(simulate_survey(300, 0))


@pytest.fixture(scope="module")
def demand(survey):
    return fastmnl.fit_demand(survey, FEATURES, random_coefficients=DISTRIBUTIONS, draw_count=100)


def compute_utilities(parameters, rows):
    """Return the utilities at each quadrature node. The deviations of price and quality are the last parameters."""
    coefficients = np.tile(parameters[:-2], (len(NORMALS), 1))
    coefficients[:, :2] += NORMALS * parameters[-2:]
    coefficients[:, 0] = -np.exp(coefficients[:, 0])
    columns = [rows[name] for name in FEATURES] + ([rows.income * rows.price] if len(parameters) > 6 else [])
    return coefficients @ np.array([*columns, np.ones(len(rows))])


def compute_probabilities(parameters, rows):
    return WEIGHTS @ softmax(np.pad(compute_utilities(parameters, rows), ((0, 0), (0, 1))), axis=1)[:, :-1]


def compute_revenue(parameters, rows):
    return compute_probabilities(parameters, rows) @ (rows.price - rows.cost)


def test_forecasts_and_elasticities_match_quadrature(demand):
    expected = compute_probabilities(demand.parameters, CATALOG)
    assert demand.predict_sales(CATALOG) == pytest.approx(expected, rel=1e-3)
    raised = compute_probabilities(demand.parameters, CATALOG.assign(price=CATALOG.price * [1, 1, 1 + 1e-6, 1, 1]))
    elasticities = demand.compute_elasticities(CATALOG)
    assert elasticities.values[:, 2] == pytest.approx((raised / expected - 1) / 1e-6, rel=2e-3)
    assert (elasticities.intervals[..., 0] < elasticities.values).all()
    assert (elasticities.values < elasticities.intervals[..., 1]).all()


def test_long_forecast_is_split_by_draws_and_large_catalog_is_rejected(demand, monkeypatch):
    limits = mixed_demand.DRAWS._replace(target_utility_count=500, max_utility_count=4096)
    monkeypatch.setattr(mixed_demand, "DRAWS", limits)
    assert demand.predict_sales(CATALOG) == pytest.approx(compute_probabilities(demand.parameters, CATALOG), rel=5e-3)
    with pytest.raises(fastmnl.InputError, match="has 5 items, but a mixed logit predicts at most 4"):
        demand.build_model(CATALOG)


def test_score_integrates_each_persons_choices_jointly(demand, survey):
    rows = survey[survey.person < 10]
    utilities = compute_utilities(demand.parameters, rows).reshape(-1, 10, 8, 3)
    chosen = (utilities * rows.chosen.to_numpy().reshape(10, 8, 3)).sum(axis=3)
    by_node = (chosen - np.log1p(np.exp(utilities).sum(axis=3))).sum(axis=2)
    assert demand.score(rows) == pytest.approx(logsumexp(by_node, axis=0, b=WEIGHTS[:, None]).sum(), abs=0.02)


def test_assortment_is_optimal_and_valued_outside_the_search(demand):
    revenues = {
        items: compute_revenue(demand.parameters, CATALOG.iloc[list(items)]) for items in combinations(range(5), 2)
    }
    plan = fastmnl.optimize(CATALOG, demand, 2, stability=fastmnl.Stability(["a"]))
    assert tuple(plan.items) == max(revenues, key=revenues.get)
    assert plan.revenue == pytest.approx(max(revenues.values()), rel=1e-3)
    assert plan.revenue == pytest.approx(fastmnl.expected_revenue(CATALOG, demand, plan.names), rel=1e-12)
    assert plan.changes.previous_revenue == pytest.approx(fastmnl.expected_revenue(CATALOG, demand, ["a"]), rel=1e-12)
    assert plan.contributions.sum() == pytest.approx(plan.revenue, rel=1e-12)
    assert not plan.proven
    assert 0 <= plan.gap < 1e-3
    assert "and is optimal; the reported value uses 8,192 other draws" in plan.notes[0]
    solver = fastmnl.Solver(CATALOG, 2, demand=demand)
    names = list(CATALOG["item"])
    requests = {}, {"weights": demand}, {"candidates": names[::-1]}, {"weights": demand, "available": names}
    repriced = {"candidates": names, "item_features": {"price": CATALOG["price"]}, "revenues": CATALOG["revenue"]}
    for request in (*requests, repriced):
        served = solver(**request)
        assert (served.names, served.proven) == (plan.names, False)
        assert [served.revenue, served.contributions.sum()] == pytest.approx([plan.revenue] * 2)
    sales, _ = fastmnl.Market(CATALOG, demand, seed=0).show(plan.names, 100_000)
    assert sales / 100_000 == pytest.approx(plan.probabilities, abs=0.005)


def test_chain_plan_is_not_proven(demand):
    plan = fastmnl.optimize_stores(CATALOG[:2].assign(store="A"), demand, 1)
    assert plan.total_revenue == pytest.approx(fastmnl.optimize(CATALOG[:2], demand, 1).revenue)
    assert not plan.proven


def test_prices_are_valued_outside_the_search(demand):
    plan = fastmnl.optimize_prices(CATALOG, demand, 2)
    rows = CATALOG.iloc[plan.items].assign(price=plan.prices)
    assert plan.profit == pytest.approx(demand.predict_sales(rows) @ (plan.prices - 1), rel=1e-12)
    assert plan.profit > fastmnl.optimize(CATALOG, demand, 2).revenue
    assert plan.upper_bound >= plan.profit
    assert not plan.proven


@pytest.mark.parametrize(("min_volume", "min_margin"), [(0.9, 0.73), (1, 0), (1.1, 0)])
def test_price_rules_hold_on_the_reported_draws(demand, min_volume, min_margin, monkeypatch):
    # With so few draws, the first two optima of the search have too little volume on the reported draws.
    monkeypatch.setattr(mixed_demand, "DRAWS", mixed_demand.DRAWS._replace(search_count=16))
    rules = [fastmnl.MinVolume(min_volume), fastmnl.MinMargin(min_margin)]
    plan = fastmnl.optimize_prices(CATALOG, demand, rules=rules, max_change=0.3, price_step=0.1, work_limit=0.1)
    units = demand.predict_sales(CATALOG.assign(price=plan.prices))
    assert plan.volume_ratio == pytest.approx(units.sum() / demand.predict_sales(CATALOG).sum(), rel=1e-12)
    assert plan.margin == pytest.approx(1 - units.sum() / (units @ plan.prices), rel=1e-12)
    assert plan.margin >= min_margin
    assert min_volume <= plan.volume_ratio < min_volume + 2e-3


def test_gain_interval_matches_numerical_delta_method(demand):
    proposed = CATALOG.iloc[[1, 2]].assign(price=[3.5, 4.2])

    def compute_gain(parameters):
        return compute_revenue(parameters, proposed) - compute_revenue(parameters, CATALOG)

    gain = compute_gain(demand.parameters)
    gradient = np.array([compute_gain(demand.parameters + step) - gain for step in 1e-6 * np.eye(6)]) / 1e-6
    evaluation = fastmnl.evaluate(CATALOG, demand, proposed[["item", "price"]], unlisted="delist")
    assert evaluation.uncorrected_gain == pytest.approx(gain, abs=1e-3)
    half_width = demand.quantile * np.sqrt(gradient @ demand.parameter_covariance @ gradient)
    assert np.ptp(evaluation.interval) / 2 == pytest.approx(half_width, rel=0.02)


def test_logged_items_outside_the_catalog_remain_competitors(survey):
    """With constant features per item, omitting one from the catalog changes no other item's probability."""
    log = survey.drop(columns="alt").assign(item=np.array([*"abc"])[survey.alt])
    demand = fastmnl.fit_demand(log, "item", random_coefficients=["item", "constant"], draw_count=50)
    expected = demand.predict_sales({"item": [*"abc"]})
    assert demand.predict_sales({"item": [*"ac"]}) == pytest.approx(expected[::2], rel=1e-10)


def test_median_willingness_to_pay(demand, survey):
    def compute_median(parameters):
        """Solve for the price increase at which half of the people prefer one more unit of quality."""
        slopes = np.exp(parameters[0] + parameters[4] * NORMALS[:, 0])
        return brentq(lambda value: WEIGHTS @ ndtr((parameters[1] - value * slopes) / abs(parameters[5])) - 0.5, 0, 9)

    result, median = demand.compute_willingness_to_pay(), compute_median(demand.parameters)
    assert result.names == ["quality", "size", "constant"]
    assert result.values[:2] == pytest.approx([median, demand.parameters[2] / np.exp(demand.parameters[0])], rel=3e-3)
    gradient = np.array([compute_median(demand.parameters + step) - median for step in 1e-5 * np.eye(6)]) / 1e-5
    error = np.sqrt(gradient @ demand.parameter_covariance @ gradient)
    assert result.standard_errors[0] == pytest.approx(error, rel=0.1)
    assert result.intervals[0] == pytest.approx(median + demand.quantile * error * np.array([-1, 1]), abs=0.4 * error)

    normal = fastmnl.fit_demand(survey, FEATURES, random_coefficients=["price", "quality"], draw_count=50)
    assert normal.compute_willingness_to_pay().values == pytest.approx(
        -normal.coefficients[1:] / normal.coefficients[0]
    )
    assert "of people get a positive coefficient of 'price'" in normal.notes[-1]


def test_person_level_features_average_over_the_logged_population():
    survey = simulate_survey(300, 1, income_effect=-0.3)
    demand = fastmnl.fit_demand(survey, [*FEATURES, "income:price"], random_coefficients=DISTRIBUTIONS, draw_count=50)
    assert demand.coefficients[3] == pytest.approx(-0.3, abs=3 * demand.standard_errors[3])
    by_income = [compute_probabilities(demand.parameters, CATALOG.assign(income=income)) for income in range(3)]
    assert demand.select_customer({"income": 2}).predict_sales(CATALOG) == pytest.approx(by_income[2], rel=2e-3)
    expected = np.average(by_income, axis=0, weights=np.bincount(survey["income"]))
    assert demand.predict_sales(CATALOG) == pytest.approx(expected, rel=3e-3)
    plan = fastmnl.optimize(CATALOG, demand, 2)
    evaluation = fastmnl.evaluate(CATALOG, demand, plan)

    def compute_gain(parameters):
        fit = replace(demand, parameters=parameters)
        return fastmnl.expected_revenue(CATALOG, fit, plan.names) - fit.predict_sales(CATALOG) @ CATALOG.revenue

    gain = compute_gain(demand.parameters)
    gradient = np.array([compute_gain(demand.parameters + step) - gain for step in 1e-6 * np.eye(7)]) / 1e-6
    half_width = demand.quantile * np.sqrt(gradient @ demand.parameter_covariance @ gradient)
    assert np.ptp(evaluation.interval) / 2 == pytest.approx(half_width, rel=0.02)


def test_commands_fit_save_and_optimize(cli, demand, survey):
    survey.to_csv("survey.csv", index=False)
    CATALOG.to_csv("catalog.csv", index=False)
    options = ["--features", "price,quality,size", "--random-coefficients", "price=lognormal,quality"]
    outputs = ["--save", "demand.npz", "--members", "people.csv"]
    summary = cli("fit", "survey.csv", *options, "--draw-count", 100, *outputs, as_json=True)
    assert summary["coefficients"] == pytest.approx(dict(zip(demand.names, demand.estimates, strict=True)))
    assert pd.read_csv("people.csv").quality.to_numpy() == pytest.approx(demand.conditional_means[:, 1], abs=1e-5)
    plan = cli("optimize", "catalog.csv", "--demand", "demand.npz", "-k", 2, as_json=True)
    assert plan["revenue"] == pytest.approx(fastmnl.optimize(CATALOG, demand, 2).revenue)
    assert "--save" in cli("fit", "survey.csv", *options, "--catalog", "catalog.csv", fails=True)
    demand.save("exact.npz")
    assert fastmnl.Demand.load("exact.npz") == demand
