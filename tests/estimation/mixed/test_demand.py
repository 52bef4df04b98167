"""`fit_demand` with random coefficients, against a direct simulation of the likelihood."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp, ndtri, softmax
from scipy.stats import qmc

import fastmnl
from fastmnl.estimation.mixed import likelihood, specification as limits
from tests.support.mixed_logs import DISTRIBUTIONS, FEATURES, get_true_moments, simulate_survey


def fit_survey(survey, **keywords):
    return fastmnl.fit_demand(survey, FEATURES, **{"random_coefficients": DISTRIBUTIONS, "draw_count": 50} | keywords)


def simulate_likelihood(frame, parameters, draw_count):
    """Return each person's log-likelihood and conditional means, for correlated price and quality coefficients."""
    people = frame.person.to_numpy()
    points = qmc.Halton(2, scramble=False).fast_forward(100).random((people.max() + 1) * draw_count)
    factor = np.array([[parameters[4], 0], parameters[5:]])
    coefficients = parameters[:4] + np.pad(ndtri(points) @ factor.T, ((0, 0), (0, 2))).reshape(-1, draw_count, 4)
    coefficients[..., 0] = -np.exp(coefficients[..., 0])
    utilities = np.einsum("ik,irk->ir", frame[FEATURES].assign(constant=1).to_numpy(float), coefficients[people])
    starts = np.flatnonzero(np.diff(frame.situation, prepend=-1))
    customers = frame.customers.to_numpy()[starts, None]
    by_situation = np.add.reduceat(utilities * frame.purchases.to_numpy()[:, None], starts)
    by_situation -= customers * np.log1p(np.add.reduceat(np.exp(utilities), starts))
    by_draw = np.add.reduceat(by_situation, np.flatnonzero(np.diff(people[starts], prepend=-1)))
    return logsumexp(by_draw, axis=1, b=1 / draw_count), np.einsum("ir,irk->ik", softmax(by_draw, axis=1), coefficients)


def test_likelihood_covariance_and_conditional_means_match_direct_simulation():
    frame = pd.DataFrame(simulate_survey(120, 0, correlation=0.5)).rename(columns={"chosen": "purchases"})
    # Some alternatives are unavailable, some tasks count twice, and people have weights.
    frame["customers"] = 1 + (frame.situation % 5 == 0)
    frame["purchases"] *= frame.customers
    frame["available"] = 1 * ((frame.purchases > 0) | (frame.index % 7 > 0))
    weights = 1 + np.arange(120) % 3 / 2
    demand = fit_survey(frame, correlated=True, sample_weights=dict(enumerate(weights)))
    frame, weights = frame[frame.available > 0], weights / weights.mean()

    def differentiate(function, point):
        return np.array([function(point + step) - function(point - step) for step in 1e-4 * np.eye(7)]).T / 2e-4

    def compute_scores(point):
        return weights[:, None] * differentiate(lambda values: simulate_likelihood(frame, values, 50)[0], point)

    log_likelihoods, conditional_means = simulate_likelihood(frame, demand.parameters, 50)
    assert demand.log_likelihood == pytest.approx(weights @ log_likelihoods, rel=1e-12)
    assert demand.conditional_means == pytest.approx(conditional_means, abs=1e-10)
    scores = compute_scores(demand.parameters)
    assert scores.sum(axis=0) == pytest.approx(0, abs=0.02)
    inverse = np.linalg.inv(-differentiate(lambda point: compute_scores(point).sum(axis=0), demand.parameters))
    expected = inverse @ scores.T @ scores @ inverse * 120 / 119
    expected[range(4, 7), range(4, 7)] = np.maximum(expected.diagonal(), inverse.diagonal())[4:]
    assert demand.parameter_covariance == pytest.approx(expected, abs=1e-6)


def test_electricity_matches_published_fit(public_data):
    log = fastmnl.read_log(public_data / "electricity.csv", situation_column="chid", person_column="id")
    features = ["pf", "cl", "loc", "wk", "tod", "seas"]
    demand = fastmnl.fit_demand(log, features, random_coefficients=features)
    assert demand.log_likelihood == pytest.approx(-3888.465070, abs=1e-6)
    assert (demand.coefficients[0], demand.standard_deviations[0]) == pytest.approx((-0.9972102, 0.2207255), abs=1e-4)
    assert demand.aic == pytest.approx(2 * 12 + 2 * 3888.465070)


@pytest.mark.parametrize("draw_method", ["halton", "sobol"])
def test_simulated_parameters_are_recovered(draw_method):
    survey = simulate_survey(1500, 1, correlation=0.4)
    demand = fit_survey(survey, correlated=True, draw_count=200, draw_method=draw_method)
    truth = get_true_moments(correlation=0.4)
    assert demand.names == list(truth)
    assert (np.abs(demand.estimates - list(truth.values())) < 3 * demand.standard_errors).all()
    assert demand.standard_errors.max() < 0.1


def test_lognormal_sign_and_units_follow_the_feature():
    survey = simulate_survey(200, 2)
    demand = fit_survey(survey)
    rescaled = survey | {"discount": -1000 * survey["price"]}
    distributions = {"discount": "lognormal", "quality": "normal"}
    other = fastmnl.fit_demand(rescaled, ["discount", *FEATURES[1:]], random_coefficients=distributions, draw_count=50)
    assert demand.intervals[0, 1] < 0
    assert other.estimates * [-1000, 1, 1, 1, 1000, 1] == pytest.approx(demand.estimates, rel=1e-6)


@pytest.mark.parametrize("draw_method", ["halton", "sobol"])
def test_result_does_not_depend_on_chunks_or_cache(draw_method, monkeypatch):
    survey = simulate_survey(100, 3)
    expected = fit_survey(survey, draw_method=draw_method)
    for name, value in {"_ROWS_PER_CHUNK": 60, "_MAX_BATCH_DRAW_COUNT": 200, "_MAX_CACHED_DRAW_COUNT": 0}.items():
        monkeypatch.setattr(likelihood, name, value)
    assert fit_survey(survey, draw_method=draw_method).estimates == pytest.approx(expected.estimates, rel=1e-9)


def test_long_panel_does_not_underflow():
    frame = pd.DataFrame(simulate_survey(10, 4, task_count=1200))
    demand = fit_survey(frame, correlated=True)
    expected = simulate_likelihood(frame.assign(purchases=frame.chosen, customers=1), demand.parameters, 50)[0]
    assert expected.max() < -500
    assert demand.log_likelihood == pytest.approx(expected.sum(), rel=1e-12)


def test_anonymous_counts_are_independent_choices():
    rng = np.random.default_rng(0)
    prices, slopes = rng.uniform(1, 6, (60, 2)), -np.exp(-0.3 + 0.6 * ndtri((np.arange(400) + 0.5) / 400))
    utilities = np.pad(3 + slopes[:, None, None] * prices, ((0, 0), (0, 0), (0, 1)))
    purchases = rng.multinomial(5000, softmax(utilities, axis=2).mean(axis=0))[:, :2]
    log = {"offer": np.arange(120) // 2, "item": ["a", "b"] * 60, "price": prices.ravel(), "customers": [5000] * 120}
    log |= {"purchases": purchases.ravel()}
    demand = fastmnl.fit_demand(log, "price", random_coefficients={"price": "lognormal"}, draw_count=2000)
    assert np.abs(demand.parameters) == pytest.approx([0.3, 3, 0.6], abs=0.06)
    with pytest.raises(fastmnl.InputError, match="person_column"):
        demand.members()


def test_no_purchase_share_calibrates_purchase_only_log():
    frame = pd.DataFrame(simulate_survey(150, 5))
    frame = frame[frame.groupby("situation").chosen.transform("sum") > 0]
    demand = fit_survey(frame, no_purchase_share=0.7)
    probabilities = pd.Series(demand.predict_sales(frame)).groupby(frame.situation.to_numpy()).sum()
    assert 1 - 1 / (1 / probabilities).mean() == pytest.approx(0.7, abs=0.003)
    shifted = fit_survey(frame.assign(quality=frame.quality + 50), no_purchase_share=0.7)
    assert shifted.offset == pytest.approx(demand.offset, abs=1e-5)
    with pytest.raises(fastmnl.InputError, match="relative weights"):
        fit_survey(frame).build_model({"item": ["a"], "price": [1], "quality": [0], "size": [0]})


def test_order_lines_of_identified_buyers_are_a_panel():
    rng = np.random.default_rng(0)
    prices, tastes = rng.integers(1, 5, (20, 2)), rng.normal(0.5, 1.5, (200, 1))
    choices = (-0.6 * prices + tastes[..., None] * [0, 1] + rng.gumbel(size=(200, 20, 2))).argmax(axis=2).ravel()
    customers, weeks = np.indices((200, 20)).reshape(2, -1)
    log = {"customer_id": customers, "week": weeks, "item": np.array(["a", "b"])[choices], "quantity": [1] * 4000}
    demand = fastmnl.fit_demand(log | {"price": prices[weeks, choices]}, ["price", "item"], random_coefficients="item")
    assert demand.names == ["price", "item=b", "sd(item=b)"]
    assert (np.abs(demand.estimates - [-0.6, 0.5, 1.5]) < 3 * demand.standard_errors).all()
    assert np.corrcoef(demand.conditional_means[:, 1], tastes[list(map(int, demand.people)), 0])[0, 1] > 0.9


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"random_coefficients": {"color": "normal"}}, "names 'color', which is not in features"),
        ({"random_coefficients": {"price": "uniform"}}, "the distribution 'uniform'"),
        ({"random_coefficients": {}}, "is empty"),
        ({"random_coefficients": 3}, "must be names"),
        ({"random_coefficients": None}, "apply only to a mixed logit"),
        ({"random_coefficients": None, "model": "mixed"}, "requires random_coefficients"),
        ({"draw_count": 1}, "must be 10 to 100,000"),
        ({"draw_method": "random"}, "'halton' or 'sobol'"),
        ({"segments": 2}, "either segments= or random_coefficients="),
        ({"model": "mnl"}, "has no random_coefficients"),
    ],
)
def test_invalid_arguments_are_rejected(keywords, message):
    with pytest.raises(fastmnl.FastmnlError, match=message):
        fit_survey(simulate_survey(30, 0), **keywords)


def test_unsuitable_logs_are_rejected(monkeypatch):
    survey = simulate_survey(50, 0)
    with pytest.raises(fastmnl.InputError, match="everyone prefer higher prices"):
        fit_survey(survey | {"price": 10 - survey["price"]})
    with pytest.raises(fastmnl.UnidentifiedError, match="more than its 6 parameters"):
        fit_survey(simulate_survey(6, 0, task_count=30))
    # Each person always takes the largest quality or always the smallest, so the deviation has no finite estimate.
    signed = (survey["quality"] * (-1) ** survey["person"]).reshape(-1, 3)
    extreme = survey | {"chosen": 1 * (signed == signed.max(axis=1, keepdims=True)).ravel()}
    with pytest.raises(fastmnl.UnidentifiedError, match="distribution of 'quality'"):
        fastmnl.fit_demand(extreme, "quality", random_coefficients="quality", draw_count=50)
    # One segment of the example survey prefers herbal tea, and the others avoid it.
    example = Path(fastmnl.__file__).parents[1] / "examples" / "survey.csv"
    with pytest.raises(fastmnl.UnidentifiedError, match="its sign varies over people"):
        fastmnl.fit_demand(example, ["price", "kind"], random_coefficients={"kind=herbal": "lognormal"})
    monkeypatch.setattr(limits, "MAX_PARAMETER_COUNT", 5)
    with pytest.raises(fastmnl.InputError, match="have 6 parameters, but the limit"):
        fit_survey(survey)
