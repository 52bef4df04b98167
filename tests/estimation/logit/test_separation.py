"""Detection of separation."""

import numpy as np
import pytest
from scipy.optimize import linprog

import fastmnl
from tests.support.logs import simulate_logit_log


def is_separated(features, chosen, size):
    tasks = features.reshape(-1, size, features.shape[1])
    differences = (tasks[np.arange(len(tasks)), chosen.reshape(-1, size).argmax(axis=1), None] - tasks).reshape(
        features.shape
    )
    return (
        linprog(-differences.sum(axis=0), A_ub=-differences, b_ub=np.zeros(len(differences)), bounds=(-1, 1)).fun
        < -1e-7
    )


@pytest.mark.parametrize("seed", range(40))
def test_separation_matches_linear_program(seed):
    rng = np.random.default_rng(seed)
    features, situations, chosen = simulate_logit_log(rng, np.array([3, -2, 1]), rng.integers(6, 25), 3)
    features = features.round() if seed % 2 else features
    if is_separated(features, chosen, 3):
        with pytest.raises(fastmnl.UnidentifiedError, match=r"predicted perfectly|collinear"):
            fastmnl.fit_logit(features, situations, chosen)
    else:
        assert np.isfinite(fastmnl.fit_logit(features, situations, chosen).standard_errors).all()


@pytest.mark.parametrize("seed", range(10))
def test_price_outliers_are_not_reported_as_separation(seed):
    rng = np.random.default_rng(seed)
    prices = rng.lognormal(0, 3, (500, 4))
    choices = (-0.5 * prices + rng.gumbel(size=prices.shape)).argmax(axis=1)
    prices[0, choices[0] - 1] = 10.0 ** (3 * seed)
    fit = fastmnl.fit_logit(prices.ravel(), np.repeat(np.arange(500), 4), (choices[:, None] == np.arange(4)).ravel())
    assert fit.coefficients[0] == pytest.approx(-0.5, abs=4 * fit.standard_errors[0])
