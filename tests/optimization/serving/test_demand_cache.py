"""A request with a customer or item features equals `optimize` on the edited catalog."""

import pickle

import numpy as np
import pytest

import fastmnl
from fastmnl import FastmnlError, Solver
from tests.conftest import EXAMPLES
from tests.support.person_logs import CATALOG, FEATURES, simulate_survey

SURVEY = simulate_survey(0, person_count=200)
SURVEY["score"] = np.random.default_rng(0).normal(size=len(SURVEY)) + SURVEY.chosen
CUSTOMER = {"income": 5.0, "region": "west"}
MODELS = {"mnl": {}, "nested": {"nests": {"a": "x", "b": "x"}}, "latent": {"segments": 2}}


@pytest.fixture(scope="module", params=MODELS)
def demand(request):
    return fastmnl.fit_demand(SURVEY, [*FEATURES, "score"], **MODELS[request.param])


def assert_same_solution(best, expected):
    assert (best.names, best.revenue) == (expected.names, pytest.approx(expected.revenue))


@pytest.mark.parametrize("customer", [CUSTOMER, {"income": 1, "region": "east"}, None])
def test_request_matches_edited_catalog(demand, customer):
    # The catalog lacks the item b, which is then a competitor, and the column score.
    catalog = CATALOG[CATALOG.item != "b"]
    selected = demand if customer is None else demand.select_customer(customer)
    solver = pickle.loads(pickle.dumps(Solver(catalog, 2, demand=demand, no_purchase_weight=1.5)))
    options = {"available": ["a", "d"], "no_purchase_weight": 1.5}
    features = {"score": [0.5, np.nan, -1], "price": [4.5, np.nan, 1.9]}
    best = solver(candidates=["d", "Pen", "a"], customer=customer, item_features=features)
    edited = catalog.assign(score=[-1, 0, 0.5], price=[1.9, 2.5, 4.5])
    assert_same_solution(best, fastmnl.optimize(edited, selected, 2, **options))
    assert best.unknown_names == ("Pen",)

    solver = Solver(edited, 2, no_purchase_weight=1.5)
    assert_same_solution(solver(demand, candidates=np.array([2, 0, 2]), customer=customer), best)
    assert_same_solution(solver(selected, available=["d", "a"]), best)
    expected = fastmnl.optimize(edited, selected, 2, no_purchase_weight=1.5)
    assert_same_solution(solver(demand, customer=customer), expected)


def test_period_demand_takes_new_prices():
    demand = fastmnl.fit_demand(EXAMPLES / "till.csv", ["price", "item"])
    catalog = {"item": ["Assam", "Sencha", "Matcha"], "price": [4.0, 6, 9], "cost": [1, 2, 3]}
    best = Solver(catalog, 2, demand=demand)(candidates=["Sencha", "Assam"], item_features={"price": [5, 4.5]})
    expected = fastmnl.optimize(catalog | {"price": [4.5, 5, 9]}, demand, 2, available=["Sencha", "Assam"])
    assert_same_solution(best, expected)


def test_categorical_feature_and_explicit_revenues():
    demand = fastmnl.fit_demand(EXAMPLES / "survey.csv", ["price", "kind"])
    catalog = {"item": ["x", "y"], "price": [4.0, 6], "revenue": [1, 2], "kind": ["black", "green"]}
    solver = Solver(catalog, demand=demand)
    best = solver(item_features={"kind": ["herbal", "black"], "price": [3, 5]}, revenues=[3, 4])
    edited = catalog | {"kind": ["herbal", "black"], "price": [3, 5], "revenue": [3, 4]}
    assert_same_solution(best, fastmnl.optimize(edited, demand))
    with pytest.raises(FastmnlError, match="has a revenue column; also pass revenues"):
        solver(item_features={"price": [3, 5]})
    with pytest.raises(FastmnlError, match="no person-level features"):
        solver(customer={"age": 1})


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"customer": {"income": 1}}, "no value for the person-level feature 'region'"),
        ({"customer": CUSTOMER | {"income": np.nan}}, "income"),
        ({"customer": CUSTOMER, "item_features": {"size": [1]}}, "has 'size', but"),
        ({"customer": CUSTOMER, "item_features": {"score": [1, 2]}}, "has 2 entries, but candidates has 1"),
        ({"customer": CUSTOMER, "item_features": {"score": [np.inf]}}, r"item_features\['score'\]\[0\] is inf"),
        ({"customer": CUSTOMER, "item_features": [1]}, "must be a dict"),
    ],
)
def test_invalid_requests(demand, request_, message):
    with pytest.raises(FastmnlError, match=message):
        Solver(CATALOG.assign(score=0), 2, demand=demand)(candidates=[0], **request_)
