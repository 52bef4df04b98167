import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import logsumexp

import fastmnl
from tests.support.person_logs import CATALOG, FEATURES, ITEMS, build_columns, compute_probabilities, simulate_survey

SURVEY = simulate_survey(0)
PEOPLE = SURVEY.drop_duplicates("person")[["income", "region"]]
PURCHASES = SURVEY[SURVEY.groupby(["person", "task"]).chosen.transform("sum") > 0]
CUSTOMER = {"income": 5.0, "region": "west"}
MODELS = {"mnl": {}, "nested": {"nests": {"a": "x", "b": "x"}}, "latent": {"segments": 2}}


@pytest.fixture(scope="module")
def demand():
    return fastmnl.fit_demand(SURVEY, FEATURES)


@pytest.fixture(scope="module", params=MODELS)
def any_demand(request):
    return fastmnl.fit_demand(SURVEY, FEATURES, **MODELS[request.param])


def predict_population(demand, catalog=CATALOG, estimates=None):
    coefficients = dict(zip(demand.names, demand.estimates if estimates is None else estimates, strict=True))
    return compute_probabilities(PEOPLE.merge(catalog, "cross"), coefficients, len(catalog)).mean(axis=0)


def predict_shares(demand, catalog=CATALOG):
    return fastmnl.choice_probabilities(demand.build_model(catalog))


@pytest.mark.parametrize(
    ("table", "features", "names"),
    [
        (SURVEY, ["price", "income"], ["price", "income", "constant"]),
        (SURVEY, ["price", "region:price"], ["price", "region=west:price", "constant"]),
        (SURVEY, ["price", "item:income"], ["price", *(f"item={item}:income" for item in ITEMS), "constant"]),
        (SURVEY, ["income", "income:item"], ["income", *(f"income:item={item}" for item in "bcd"), "constant"]),
        (SURVEY, ["region:item"], [f"region={region}:item={item}" for region in ("east", "west") for item in ITEMS]),
        (SURVEY, ["price", "price:item"], ["price", *(f"price:item={item}" for item in "bcd"), "constant"]),
        (PURCHASES, ["price", "income:item"], ["price", *(f"income:item={item}" for item in "bcd")]),
    ],
)
def test_interactions_match_scipy(table, features, names):
    fit = fastmnl.fit_demand(table, features)
    matrix, chosen = build_columns(table, names), table.chosen.to_numpy()

    def compute_loss(coefficients):
        utilities = (matrix @ coefficients).reshape(-1, 4)
        offered = np.pad(utilities, ((0, 0), (0, int(table is SURVEY))))
        return logsumexp(offered, axis=1).sum() - utilities.ravel() @ chosen

    expected = minimize(compute_loss, np.zeros(len(names)))
    assert fit.names == names
    assert fit.log_likelihood == pytest.approx(-expected.fun)
    np.testing.assert_allclose(fit.estimates, expected.x, atol=1e-4)


def test_column_name_may_contain_colon(demand):
    table = SURVEY.rename(columns={"income": "q1:income"})
    fit = fastmnl.fit_demand(table, [name.replace("income", "q1:income") for name in FEATURES])
    assert fit.person_features == ["q1:income", "region"]
    np.testing.assert_allclose(fit.estimates, demand.estimates)


@pytest.mark.parametrize(
    ("table", "features", "message"),
    [
        (PURCHASES, ["price", "income"], "no outside option.*'income:price'"),
        (SURVEY, ["price", "incme:price"], "no column 'incme'"),
        (SURVEY, ["income:price"], "requires 'price' itself"),
        (SURVEY, ["price", "income:region"], "both columns"),
        (SURVEY, ["price", "price:price"], "same column twice"),
        (SURVEY, ["price", "income:price:item"], "has 3 columns"),
    ],
)
def test_invalid_features(table, features, message):
    with pytest.raises(fastmnl.FastmnlError, match=message):
        fastmnl.fit_demand(table, features)


def test_population_is_mean_over_logged_people(demand):
    expected = predict_population(demand)
    np.testing.assert_allclose(predict_shares(demand), expected, rtol=1e-4)
    np.testing.assert_allclose(demand.predict_sales(CATALOG), expected, rtol=1e-4)
    best = fastmnl.optimize(CATALOG, demand, 2)
    offered = CATALOG[CATALOG.item.isin(best.names)]
    assert best.revenue == pytest.approx(predict_population(demand, offered) @ (offered.price - offered.cost), 1e-4)
    assert fastmnl.optimize(demand.apply(CATALOG), capacity=2).revenue == pytest.approx(best.revenue)


def test_catalog_from_log_has_no_person_columns(demand):
    exported = demand.apply(fastmnl.read_log(SURVEY)).to_dict()
    assert "income" not in exported
    assert "segment_2_weight" in exported


def test_forecast_reads_person_columns(demand):
    expected = compute_probabilities(SURVEY, dict(zip(demand.names, demand.estimates, strict=True)))
    np.testing.assert_allclose(demand.predict_sales(SURVEY), expected.ravel())
    with pytest.raises(fastmnl.TableError, match="but not 'region'"):
        demand.predict_sales(SURVEY.drop(columns="region"))


def test_population_is_mean_of_customers(any_demand):
    catalog = fastmnl.read_catalog(CATALOG)
    shares = [predict_shares(any_demand.select_customer(row), catalog) for row in PEOPLE.to_dict("records")]
    np.testing.assert_allclose(predict_shares(any_demand), np.mean(shares, axis=0), rtol=1e-3)


def test_customer_equals_forecast(any_demand):
    expected = any_demand.predict_sales(
        pd.concat([CATALOG.assign(task=0, **CUSTOMER), SURVEY[:4].assign(task=1)])[
            ["task", "item", "price", "income", "region"]
        ].assign(person=0)
    )[:4]
    np.testing.assert_allclose(predict_shares(any_demand.select_customer(CUSTOMER)), expected)
    np.testing.assert_allclose(predict_shares(any_demand, CATALOG.assign(**CUSTOMER)), expected)


def test_competitors_follow_customer():
    table = SURVEY.drop(columns="price")
    for keywords in MODELS.values():
        fit = fastmnl.fit_demand(table, ["item", "income", "region:item"], **keywords)
        for selected in (fit, fit.select_customer({"income": 1, "region": "east"}).select_customer(CUSTOMER)):
            np.testing.assert_allclose(predict_shares(selected, CATALOG[1:3]), predict_shares(selected)[1:3])


def test_customer_utilities_equal_selected_model(any_demand):
    catalog = CATALOG[1:3]
    affine = any_demand.build_customer_utilities(catalog)
    vector = affine.encode_customer(CUSTOMER)
    assert (affine.feature_names, vector.tolist()) == (["income", "region=west"], [5, 1])
    utilities = affine.base_utilities + affine.loadings @ vector
    competitors = np.exp(affine.competitor_utilities + affine.competitor_loadings @ vector)
    model = any_demand.select_customer(CUSTOMER).build_model(catalog)
    if isinstance(model, fastmnl.NestedLogit):
        np.testing.assert_allclose(utilities[0], model.utilities)
        np.testing.assert_allclose(competitors[0], np.exp(model.nest_outside_utilities))
    else:
        expected = model.to_mixture().utilities
        np.testing.assert_allclose(utilities - np.log1p(competitors.sum(axis=1, keepdims=True)), expected)


def test_elasticities_match_finite_differences(any_demand):
    changed = CATALOG.assign(price=CATALOG.price * [1, 1 + 1e-6, 1, 1])
    expected = np.log(predict_shares(any_demand, changed) / predict_shares(any_demand)) / 1e-6
    matrix = any_demand.compute_elasticities(CATALOG)
    np.testing.assert_allclose(matrix.values[:, 1], expected, rtol=1e-4)


def test_prices_are_locally_optimal(any_demand):
    def compute_profit(prices):
        return predict_shares(any_demand, CATALOG.assign(price=prices)) @ (prices - CATALOG.cost)

    best = fastmnl.optimize_prices(CATALOG, any_demand)
    assert best.profit == pytest.approx(compute_profit(best.prices))
    bounds = SURVEY.groupby("item").price.agg(["min", "max"]).to_numpy()
    refined = minimize(lambda prices: -compute_profit(prices), best.prices, bounds=bounds, options={"maxfun": 30})
    assert best.profit >= -refined.fun * (1 - 1e-3)


def test_gain_has_delta_method_error(demand):
    plan = CATALOG.assign(price=CATALOG.price + 0.3)

    def compute_gain(estimates):
        before, after = (
            predict_population(demand, each, estimates) @ (each.price - each.cost) for each in (CATALOG, plan)
        )
        return after - before

    gain = compute_gain(demand.estimates)
    gradient = (
        np.array([compute_gain(demand.estimates + step) - gain for step in 1e-6 * np.eye(len(demand.names))]) / 1e-6
    )
    evaluation = fastmnl.evaluate(CATALOG, demand, plan)
    assert evaluation.gain == pytest.approx(gain, rel=1e-3)
    assert np.ptp(evaluation.interval) / 2 == pytest.approx(
        demand.quantile * np.sqrt(gradient @ demand.covariance @ gradient), rel=1e-3
    )


def test_evaluate_accepts_every_model(any_demand):
    evaluation = fastmnl.evaluate(CATALOG, any_demand, ["a", "b", "d"])
    margins = (CATALOG.price - CATALOG.cost).to_numpy()
    model = any_demand.build_model(CATALOG)
    expected = fastmnl.expected_revenue(margins, model, [0, 1, 3]) - fastmnl.expected_revenue(margins, model, range(4))
    assert evaluation.uncorrected_gain == pytest.approx(expected)
    assert 0 < np.ptp(evaluation.interval) < 0.2


def test_save_and_load(any_demand, tmp_path):
    for fit in (any_demand, any_demand.select_customer(CUSTOMER)):
        fit.save(tmp_path / "demand.npz")
        loaded = fastmnl.Demand.load(tmp_path / "demand.npz")
        assert loaded == fit
        np.testing.assert_array_equal(predict_shares(loaded, CATALOG[:2]), predict_shares(fit, CATALOG[:2]))


def test_purchase_only_scale_ignores_reference_level():
    shares = []
    for names in ({}, {"a": "z"}):
        table, catalog = (each.replace({"item": names}) for each in (PURCHASES, CATALOG))
        fit = fastmnl.fit_demand(table, ["price", "item", "income:item", "income:price"], no_purchase_share=0.4)
        shares.append(predict_shares(fit.select_customer(CUSTOMER), catalog))
    np.testing.assert_allclose(*shares, rtol=1e-6)


@pytest.mark.parametrize(
    ("customer", "message"),
    [
        ({"income": 1}, "no value for.*'region'"),
        ({"income": np.nan, "region": "west"}, "customer\\['income'\\]"),
        ({"income": 1, "region": "wets"}, "'wets'"),
        ([1, "west"], "must be a dict"),
    ],
)
def test_invalid_customer(demand, customer, message):
    with pytest.raises(fastmnl.FastmnlError, match=message):
        demand.select_customer(customer)
