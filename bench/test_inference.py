"""Interval coverage, the accuracy of a population's customer types, and agreement with xlogit.

No constant was tuned on these families.
"""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import fastmnl
from fastmnl.estimation.latent_class import estimate
from tests.support.latent_panels import compute_coverage, match_segments, simulate_panel
from tests.support.person_logs import CATALOG, FEATURES, build_columns, simulate_survey

REPLICATE_COUNT = 100
PANELS = {
    "2 similar segments, 300 people, 3 tasks": ([[-1.2, 0.2], [-0.6, 0.8]], [0.55, 0.45], 300, 3, 4, False),
    "2 with an outside option, 300 x 3": ([[-1.4, 0.6, 0.5], [-0.5, 0.3, -0.8]], [0.65, 0.35], 300, 3, 3, True),
    "A small segment, 300 x 3": ([[-0.8, 0.3, 0.4], [-2, 1.2, -0.4]], [0.85, 0.15], 300, 3, 3, False),
    "3 segments, 300 x 3": ([[-1.8, 0], [-0.5, 1.3], [-0.7, -0.8]], [0.4, 0.35, 0.25], 300, 3, 4, False),
    "2 distinct segments, 500 x 8": ([[-1.6, 0.2], [-0.6, 1.2]], [0.7, 0.3], 500, 8, 3, False),
}


@pytest.mark.parametrize("family", PANELS)
def test_latent_class_coverage(record_row, monkeypatch, family):
    coefficients, shares, *sizes = PANELS[family]
    truth, widen_covariance, local_errors = np.array(coefficients), estimate.widen_covariance, []

    def record_local_errors(posterior, optima, covariance, quantile):
        local_errors.append(np.sqrt(np.diagonal(covariance)))
        return widen_covariance(posterior, optima, covariance, quantile)

    monkeypatch.setattr(estimate, "widen_covariance", record_local_errors)
    rows = []
    for seed in range(REPLICATE_COUNT):
        log, names = simulate_panel(1000 + seed, coefficients, shares, *sizes)
        fit = fastmnl.fit_demand(log, names, len(shares))
        order = match_segments(fit, coefficients)
        ranks = np.argsort(order)
        deviations = np.abs(np.append(fit.coefficients - truth[ranks], fit.shares - np.array(shares)[ranks]))
        errors = np.append(fit.standard_errors, fit.share_errors)
        is_covered = deviations <= fit.quantile * np.array([local_errors[-1], errors])
        intervals = fit.compute_willingness_to_pay().intervals.reshape(len(shares), -1, 2)[order]
        rows.append(
            [
                *is_covered[:, truth.size :].mean(axis=1),
                *is_covered[:, : truth.size].mean(axis=1),
                compute_coverage(intervals, -truth[:, 1:] / truth[:, :1]),
                np.median(errors / local_errors[-1]),
            ]
        )
    labels = ["Shares, curvature only", "Shares", "Coefficients, curvature only", "Coefficients", "Willingness to pay"]
    coverages = dict(zip(labels, np.mean(rows, axis=0)[:-1], strict=True))
    cells = {label: f"{value:.0%}" for label, value in coverages.items()}
    record_row("latent-coverage", {"Family": family, **cells, "Median widening": f"{np.median(rows, axis=0)[-1]:.2f}x"})
    assert min(coverages["Shares"], coverages["Coefficients"]) >= 0.9


@pytest.mark.parametrize("price_coefficient", [-1, -0.3, -0.15])
def test_willingness_to_pay_coverage(record_row, price_coefficient):
    rows, truth = [], -0.8 / price_coefficient
    for seed in range(500):
        log, names = simulate_panel(seed, [[price_coefficient, 0.8]], [1], 100, 3)
        fit = fastmnl.fit_demand(log, names)
        if fit.coefficients[0] < 0:
            result = fit.compute_willingness_to_pay()
            is_covered = abs(result.values[0] - truth) <= fit.quantile * result.standard_errors[0]
            rows.append([compute_coverage(result.intervals, truth), is_covered, np.isinf(result.intervals).any()])
    cells = zip(["Fieller", "Delta method", "Unbounded"], np.mean(rows, axis=0), strict=True)
    record_row(
        "wtp-coverage",
        {"Price coefficient": f"{price_coefficient:g}", **{name: f"{value:.0%}" for name, value in cells}},
    )
    assert np.mean(rows, axis=0)[0] >= 0.92


@pytest.mark.parametrize("feature_count", [1, 3, 6])
def test_population_accuracy(record_row, feature_count):
    rng, person_count = np.random.default_rng(feature_count), 3000
    names = [f"z{index}" for index in range(feature_count)]
    people = pd.DataFrame(rng.gamma(4, 0.5, (person_count, feature_count)) - 2, columns=names)
    table = people.assign(person=range(person_count), task=0).merge(CATALOG, "cross")
    table["price"] += rng.uniform(-1, 1, len(table))
    # Each item's utility has a standard deviation of about 1 over people.
    truth = {f"{name}:item={item}": rng.normal(0, feature_count**-0.5) for name in names for item in CATALOG.item}
    utilities = (build_columns(table, truth) @ list(truth.values()) + 2 - table.price.to_numpy()).reshape(-1, 4)
    choices = (np.pad(utilities, ((0, 0), (0, 1))) + rng.gumbel(size=(person_count, 5))).argmax(axis=1)
    table["chosen"] = (choices[:, None] == np.arange(4)).ravel().astype(int)
    fit = fastmnl.fit_demand(table, ["price", *(f"{name}:item" for name in names)])

    def compute_shares(customers):
        fitted = (build_columns(customers.merge(CATALOG, "cross"), fit.names) @ fit.estimates).reshape(-1, 4)
        return softmax(np.pad(fitted, ((0, 0), (0, 1))), axis=1)[:, :4].mean(axis=0)

    model, expected = fit.build_model(CATALOG), compute_shares(people)
    shares = {
        "Customer types": fastmnl.choice_probabilities(model),
        "Mean customer": compute_shares(people.mean().to_frame().T),
    }
    errors = {name: f"{np.abs(values / expected - 1).max():.2%}" for name, values in shares.items()}
    record_row("population-accuracy", {"Person-level features": feature_count, "Types": model.shares.size, **errors})


def test_statistics_match_xlogit():
    xlogit = pytest.importorskip("xlogit")
    table = simulate_survey(0, person_count=2000, task_count=1)
    table = table[table.groupby("person").chosen.transform("sum") > 0].rename(columns={"person": "situation"})
    table = table.drop(columns="task")
    for weights in (None, 1 + table.situation % 3):
        log = table if weights is None else table.assign(sample_weight=weights)
        fit = fastmnl.fit_demand(log, [name for name in FEATURES if name != "income"], common_price=True)
        peer = xlogit.MultinomialLogit()
        arguments = (build_columns(table, fit.names), table.chosen, fit.names, table.item, table.situation)
        normalized = None if weights is None else weights / weights.mean()
        peer.fit(*arguments, weights=normalized, robust=weights is not None, num_hess=True, verbose=0)
        np.testing.assert_allclose(fit.estimates, peer.coeff_, atol=1e-3)
        assert fit.log_likelihood == pytest.approx(peer.loglikelihood)
        np.testing.assert_allclose(fit.standard_errors, peer.stderr, rtol=0.01)
        np.testing.assert_allclose(fit.p_values, peer.pvalues, atol=5e-3)
        if weights is None:
            assert (fit.aic, fit.bic) == pytest.approx((peer.aic, peer.bic))
