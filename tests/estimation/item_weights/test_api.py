"""Point estimates, identification and results of `fit_weights`."""

import tracemalloc

import numpy as np
import pytest
from scipy.optimize import approx_fprime, minimize

import fastmnl
from fastmnl import Market, fit_weights, optimize


def simulate_ragged_log(rng, weights, rows):
    offers = [rng.choice(len(weights), rng.integers(1, len(weights) + 1), replace=False).tolist() for _ in range(rows)]
    probabilities = (np.append(weights[offer], 1) for offer in offers)
    return offers, [rng.choice([*offer, -1], p=p / p.sum()) for offer, p in zip(offers, probabilities, strict=True)]


def test_weights_and_standard_errors_match_numerical_mle():
    offers, choices = simulate_ragged_log(np.random.default_rng(0), np.array([0.2, 1, 3, 0.5]), 300)

    def compute_loss(logs):
        padded = np.append(logs, 0)
        return sum(
            np.log(np.exp(padded[[*offer, -1]]).sum()) - padded[c] for offer, c in zip(offers, choices, strict=True)
        )

    expected, fit = minimize(compute_loss, np.zeros(4)), fit_weights(offers, choices, 4)
    assert np.log(fit.weights) == pytest.approx(expected.x, abs=1e-5)
    assert fit.log_likelihood == pytest.approx(-expected.fun)
    hessian = approx_fprime(expected.x, lambda x: approx_fprime(x, compute_loss, 1e-4), 1e-4)
    assert fit.standard_errors == pytest.approx(fit.weights * np.sqrt(np.diag(np.linalg.inv(hessian))), rel=1e-2)
    assert fit.unidentified == {}


def test_single_offer_matches_closed_form_at_extreme_counts():
    purchases = np.array([10**14, 10**7, 3])
    fit = fit_weights([[0, 1, 2]], purchases=[purchases], no_purchases=[50])
    assert fit.weights == pytest.approx(purchases / 50, rel=1e-3)


def test_unidentified_items_are_reported_with_finite_weights():
    fit = fit_weights([[0, 1], [0, 1], [0, 2], [2]], [0, -1, 2, 2], 4)
    assert fit.unidentified == {1: "never bought", 2: "always bought", 3: "never shown"}
    assert np.isfinite(fit.weights).all()
    assert fit.weights[[1, 3]].tolist() == [0, 0]
    assert 0 < fit.intervals[1, 1] < fit.intervals[2, 1] == fit.intervals[3, 1] == np.inf
    # Item 1 is connected to the outside option through item 0, so it is identified.
    assert fit_weights([[0], [0], [0, 1], [0, 1]], [0, -1, 0, 1]).weights == pytest.approx([2, 3])
    assert fit_weights([[0], [0], [0, 1], [0, 1]], [0, -1, 0, 1]).unidentified == {}


def test_purchase_only_log_requires_no_purchase_share():
    log = {"offers": [[0, 1, 2]], "purchases": [[100, 200, 500]]}
    relative = fit_weights(**log)
    assert relative.weights.tolist() == pytest.approx([1 / 8, 2 / 8, 5 / 8])
    assert relative.standard_errors == pytest.approx(np.sqrt(relative.weights * (1 - relative.weights) / 800))
    for use in (lambda: optimize([1, 1, 1], relative.weights), lambda: Market([1, 1, 1], relative)):
        with pytest.raises(ValueError, match="no_purchase_share"):
            use()
    assert optimize([3, 2, 1], fit_weights(**log, no_purchase_share=0.2)) == optimize([3, 2, 1], relative.weights * 4)
    assert fit_weights([[0, 1], [0, 1], [2]], [0, 1, 2]).unidentified == {2: "not compared"}


def test_weight_fit_exports_table_and_plot(tmp_path):
    log = {"offers": [[0, 1]], "purchases": [[30, 20]], "n_items": 3, "confidence": 0.9}
    fit = fit_weights(**log, no_purchases=[100])
    frame = fit.to_frame()
    assert list(frame) == ["item", "weight", "standard_error", "low", "high"]
    assert np.array_equal(frame, np.column_stack([range(3), fit.weights, fit.standard_errors, fit.intervals]))
    assert "never shown" in fit._repr_html_()
    assert "confidence" not in repr(fit)
    assert fit.plot(tmp_path / "weights.png").axes[0].get_xlabel() == "weight, with 90% intervals"
    assert (tmp_path / "weights.png").is_file()
    assert fit_weights(**log).plot().axes[0].get_xlabel() == "relative weight, with 90% intervals"


def test_unoffered_items_use_bounded_memory():
    fastmnl.fit_weights([[0, 99_999]] * 2, [0, -1])
    tracemalloc.start()
    fit = fastmnl.fit_weights([[0, 999_999]] * 2, [0, -1])
    optimum = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert optimum < 60 * 10**6
    assert (fit.weights[0], len(fit.unidentified)) == (pytest.approx(1), 999_999)
    assert (fit.unidentified[5], fit.unidentified[999_999], 0 in fit.unidentified) == (
        "never shown",
        "never bought",
        False,
    )
