import numpy as np
import pytest
from scipy import stats

import fastmnl
from tests.support.person_logs import simulate_survey

SURVEY = simulate_survey(2, person_count=40)


@pytest.mark.parametrize(
    ("keywords", "parameter_count"),
    [
        ({}, 4),
        ({"features": "price"}, 2),
        ({"features": "price", "segments": 2}, 5),
        ({"nests": {"a": 1, "b": 1}, "features": "price"}, 3),
    ],
)
def test_information_criteria(keywords, parameter_count):
    fit = fastmnl.fit_demand(SURVEY, **keywords)
    assert fit.aic == pytest.approx(2 * parameter_count - 2 * fit.log_likelihood)
    assert fit.bic == pytest.approx(np.log(160) * parameter_count - 2 * fit.log_likelihood)


def test_purchase_only_weights_have_one_parameter_less():
    fit = fastmnl.fit_demand({"offer": [1, 1], "item": ["Mug", "Cap"], "purchases": [30, 20]})
    assert fit.aic == pytest.approx(2 - 2 * (30 * np.log(0.6) + 20 * np.log(0.4)))
    assert fit.p_values is None


def test_transaction_log_has_no_information_criteria():
    fit = fastmnl.fit_demand("examples/till.csv", ["price", "item"], model="mnl")
    assert (fit.aic, fit.bic, fit.p_values.shape) == (None, None, fit.estimates.shape)


def test_clustered_p_values_use_student_t():
    fit = fastmnl.fit_demand(SURVEY, "price", nests={"a": 1, "b": 1}, confidence=0.8)
    expected = 2 * stats.t.sf(np.abs(fit.estimates - [0, 0, 1]) / fit.standard_errors, 39)
    np.testing.assert_allclose(fit.to_dict()["p_value"], expected, rtol=1e-5)


def test_independent_p_values_are_normal():
    fit = fastmnl.fit_logit(SURVEY[["price"]], SURVEY.index // 4, SURVEY.chosen, no_purchase=True)
    np.testing.assert_allclose(fit.p_values, 2 * stats.norm.sf(np.abs(fit.coefficients / fit.standard_errors)))
    assert fit.bic == pytest.approx(np.log(160) - 2 * fit.log_likelihood)
