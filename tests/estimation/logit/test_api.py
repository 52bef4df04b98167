"""Estimates, predictions and results of `fit_logit`."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import approx_fprime, minimize
from scipy.special import logsumexp

from fastmnl import fit_logit, optimize, optimize_prices
from tests.support.logs import simulate_logit_log


@pytest.mark.parametrize("no_purchase", [False, True])
def test_logit_matches_numerical_mle_in_any_row_order(no_purchase):
    rng = np.random.default_rng(3)
    features, situations, chosen = simulate_logit_log(rng, np.array([1, -2]), 400, 4)
    kept = (rng.random(1600) < 0.8) | ((chosen == 1) & (not no_purchase))
    features, situations, chosen = features[kept], situations[kept], chosen[kept]
    splits = np.flatnonzero(np.diff(situations)) + 1

    def compute_loss(coefficients):
        utilities = features @ coefficients
        return (
            sum(logsumexp([*values, *[0] * no_purchase]) for values in np.split(utilities, splits)) - utilities @ chosen
        )

    expected, order = minimize(compute_loss, np.zeros(2)), rng.permutation(len(chosen))
    labels = [f"visit {label}" for label in situations[order]]
    fit = fit_logit(features[order] * [1e-6, 1e6], labels, chosen[order], no_purchase)
    assert fit.coefficients * [1e-6, 1e6] == pytest.approx(expected.x, abs=1e-5)
    assert fit.log_likelihood == pytest.approx(-expected.fun)
    hessian = approx_fprime(expected.x, lambda x: approx_fprime(x, compute_loss, 1e-4), 1e-4)
    assert fit.standard_errors * [1e-6, 1e6] == pytest.approx(np.sqrt(np.diag(np.linalg.inv(hessian))), rel=1e-2)


def test_logit_predictions_are_accepted_by_optimizers():
    features, situations, chosen = simulate_logit_log(np.random.default_rng(5), np.array([1, -1]), 2000, 3)
    features = pd.DataFrame(features, columns=["quality", "price"])
    catalog = pd.DataFrame({"price": [1.0, 2.0], "quality": [0.5, 1.0], "cost": [0.3, 0.4]})
    with pytest.raises(ValueError, match="no_purchase_share"):
        optimize_prices(catalog.cost, *fit_logit(features, situations, chosen).demand(catalog))
    fit = fit_logit(features, situations, chosen, no_purchase_share=0.6)
    implied_no_purchases = 1 / fit.weights(features).reshape(-1, 3).sum(axis=1)
    assert implied_no_purchases.sum() / (implied_no_purchases.sum() + 2000) == pytest.approx(0.6)
    best = optimize_prices(catalog.cost, *fit.demand(catalog))
    priced = catalog.assign(price=best.prices)
    assert optimize(priced.price - priced.cost, fit.weights(priced)).revenue == pytest.approx(best.profit)


def test_situation_without_choice_is_rejected():
    with pytest.raises(ValueError, match=r"situation b has no chosen row.*no_purchase=True"):
        fit_logit([[1], [2], [1], [2]], ["a", "a", "b", "b"], [1, 0, 0, 0])


def test_logit_fit_exports_table_and_plot():
    fit = fit_logit(*simulate_logit_log(np.random.default_rng(7), np.array([1, -1]), 300, 3), names=["size", "price"])
    frame = fit.to_frame().set_index("feature")
    assert list(frame.index) == ["size", "price"]
    assert list(frame) == ["coefficient", "standard_error", "low", "high"]
    assert np.array_equal(frame, np.column_stack([fit.coefficients, fit.standard_errors, fit.intervals]))
    assert fit.plot().axes[0].get_xlabel() == "coefficient, with 95% intervals"


def test_logit_matches_yogurt_and_camera_references(public_data):
    yogurt = pd.read_csv(public_data / "yogurt.csv")
    fit = fit_logit(pd.get_dummies(yogurt[["price", "feat", "brand"]], drop_first=True), yogurt.obsID, yogurt.choice)
    assert fit.log_likelihood == pytest.approx(-2656.887878, abs=1e-6)
    assert fit.coefficients == pytest.approx([-0.366584, 0.491433, -3.715600, -0.641184, 0.734571], abs=1e-5)
    camera = pd.read_csv(public_data / "camera.csv")
    for rows, no_purchase in ((camera, False), (camera[camera.alt < 5], True)):
        fit = fit_logit(rows.loc[:, "canon":"price"], rows.respondent * 100 + rows.task, rows.chosen, no_purchase)
        assert (fit.log_likelihood, fit.coefficients[-1]) == pytest.approx((-6503.746518, -1.485553), abs=2e-6)
