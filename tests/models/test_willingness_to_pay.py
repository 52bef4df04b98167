import numpy as np
import pytest
from scipy.optimize import brentq

import fastmnl
from tests.support.latent_panels import simulate_panel
from tests.support.person_logs import CATALOG, FEATURES, simulate_survey

SURVEY = simulate_survey(3)


def test_intervals_invert_t_test_in_each_segment():
    log, names = simulate_panel(0, [[-2, 0.5], [-0.6, 1.5]], [0.6, 0.4], 200, 8)
    fit = fastmnl.fit_demand(log, names, 2)
    result = fit.compute_willingness_to_pay()
    assert (result.names, result.to_dict()["segment"]) == (["x1", "x1"], [1, 2])
    for segment, (price, effect) in enumerate(fit.coefficients):

        def compute_excess(ratio, segment=segment):
            contrast = np.kron(np.eye(2)[segment], [ratio, 1])
            return abs(contrast @ fit.estimates) - fit.quantile * np.sqrt(contrast @ fit.covariance[:4, :4] @ contrast)

        assert result.values[segment] == pytest.approx(-effect / price)
        expected = [brentq(compute_excess, -effect / price, limit) for limit in (-100, 100)]
        np.testing.assert_allclose(result.intervals[segment], expected)


def test_value_is_reservation_price_of_customer():
    fit = fastmnl.fit_demand(SURVEY, FEATURES).select_customer({"income": 4, "region": "west"})
    result = fit.compute_willingness_to_pay()
    assert result.names == ["item=b", "item=c", "item=d", "constant"]
    prices = np.append(0, result.values[:3]) + result.values[3]
    np.testing.assert_allclose(fit.build_model(CATALOG.assign(price=prices)).utilities, 0, atol=1e-9)


def test_insignificant_price_gives_unbounded_interval():
    log, names = simulate_panel(1, [[-0.05, 1]], [1], 50, 2)
    log["price"] *= -np.sign(fastmnl.fit_demand(log, names).coefficients[0])
    result = fastmnl.fit_demand(log, names).compute_willingness_to_pay()
    assert result.intervals.tolist() == [[-np.inf, np.inf]]
    assert "not significantly negative" in result.notes[0]


def test_price_may_have_any_name():
    fit = fastmnl.fit_demand(SURVEY.rename(columns={"price": "fee"}), "fee")
    assert fit.compute_willingness_to_pay("fee").values == pytest.approx([-fit.estimates[1] / fit.estimates[0]])
    with pytest.raises(fastmnl.InputError, match="one of fee"):
        fit.compute_willingness_to_pay()


@pytest.mark.parametrize(
    ("features", "price", "message"),
    [
        (None, None, "needs a logit with a price coefficient"),
        (["price", "price:item"], None, "varies by 'item'"),
        (["price", "item"], "item", "not a numeric feature"),
    ],
)
def test_undefined_willingness_to_pay(features, price, message):
    with pytest.raises(fastmnl.InputError, match=message):
        fastmnl.fit_demand(SURVEY, features).compute_willingness_to_pay(price)
