"""The nested logit's probabilities, derivatives, arguments and catalog columns."""

import numpy as np
import pandas as pd
import pytest

import fastmnl
from fastmnl.models.nest_columns import export_nested_columns
from fastmnl.models.nested_logit import Category, build_nested_logit
from fastmnl.models.prediction import PriceResponse
from tests.support.nested_instances import draw_case

CASES = [draw_case(np.random.default_rng(seed), 6) for seed in range(40)]
ITEMS = np.array([4, 0, 2, 5])
REVENUES = np.array([3.0, -1.0, 5.0, 2.0])
NAMES = [f"item {index}" for index in range(6)]


def test_probabilities_match_formula():
    for case in CASES:
        offers = [ITEMS, ITEMS[:0], np.arange(6)]
        expected = [case.compute_probabilities(case.weights * np.isin(range(6), items))[items] for items in offers]
        actual = case.build_model().compute_batch_probabilities(np.array([0, 4, 4, 10]), np.concatenate(offers))
        assert actual == pytest.approx(np.concatenate(expected))


def test_derivatives_match_finite_differences():
    step = 1e-6
    for case in CASES:

        def differentiate(perturb, case=case):
            ends = [perturb(case, sign * step) for sign in (1, -1)]
            high, low = (end.compute_probabilities(end.weights * np.isin(range(6), ITEMS))[ITEMS] for end in ends)
            return (high - low) / (2 * step)

        jacobian = np.transpose(
            [differentiate(lambda c, h, d=d: c._replace(weights=c.weights * np.exp(h * d))) for d in np.eye(6)[ITEMS]]
        )
        by_shape = [
            differentiate(lambda c, h, d=d: c._replace(dissimilarities=c.dissimilarities + h * d))
            for d in np.eye(case.dissimilarities.size)
        ]
        by_shape.append(differentiate(lambda c, h: c._replace(category=Category(*np.add(c.category, [0, h, 0])))))
        model, tolerances = case.build_model(), {"rel": 1e-5, "abs": 1e-7}
        assert model.compute_jacobian(ITEMS) == pytest.approx(jacobian, **tolerances)
        assert model.compute_revenue_gradient(ITEMS, REVENUES) == pytest.approx(REVENUES[None] @ jacobian, **tolerances)
        assert model.compute_shape_gradient(ITEMS, REVENUES) == pytest.approx(by_shape @ REVENUES, **tolerances)


def test_large_utilities_do_not_overflow():
    model = fastmnl.NestedLogit(utilities=np.array([900, 899, 900]) / 0.01, nests=[0, 0, 1], dissimilarities=0.01)
    assert fastmnl.choice_probabilities(model) == pytest.approx([0.5, 0.5 * np.exp(-100), 0.5], rel=1e-9, abs=0)


@pytest.mark.parametrize(
    ("nests", "dissimilarities", "outside_weights"),
    [
        (["tea", "tea", "coffee"], {"tea": 0.5, "coffee": 0.8}, {"tea": 1}),
        (["tea", "tea", "coffee"], [0.8, 0.5], [0, 1]),
        (pd.Series(["tea", "tea", "coffee"]), pd.Series({"tea": 0.5, "coffee": 0.8}), [0, 1]),
        ([2, 2, 0], [0.8, 0.1, 0.5], [0, 0, 1]),
        ([1, 1, 2], [0.5, 0.8], {1: 1}),
    ],
)
def test_nest_arguments_are_equivalent(nests, dissimilarities, outside_weights):
    model = fastmnl.NestedLogit([1, 2, 1], nests, dissimilarities, outside_weights)
    assert fastmnl.choice_probabilities(model) == pytest.approx([1 / 8, 1 / 4, 1 / 4])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, -1], [0, 0], 0.5), r"weights\[1\] is -1"),
        (([1, 1], [0], 0.5), "nests has 1 entries, but weights has 2"),
        (([1, 1], ["a", None], 0.5), r"nests\[1\] is None"),
        (([1, 1], [0, np.nan], 0.5), r"nests\[1\] is nan"),
        (([1, 1], [0, 1], 0), r"dissimilarities\[0\] is 0"),
        (([1, 1], ["a", "b"], [0.5]), "has 1 entries, but there are 2 nests"),
        (([1, 1], ["a", "b"], {"a": 0.5}), "no entry for the nest 'b'"),
        (([1, 1], ["a", "b"], 0.5, {"c": 1}), "'c', which is not in nests"),
    ],
)
def test_invalid_arguments_are_named(arguments, message):
    with pytest.raises(fastmnl.InputError, match=message):
        fastmnl.NestedLogit(*arguments)


def test_series_are_matched_by_label():
    weights = pd.Series({"a": 1.0, "b": 2.0, "c": 1.0})
    model = fastmnl.NestedLogit(weights, pd.Series({"c": "y", "a": "x", "b": "x"}), 0.5)
    expected = fastmnl.optimize([9, 3, 5], fastmnl.NestedLogit([1, 2, 1], [0, 0, 1], 0.5))
    result = fastmnl.optimize({"item": ["c", "b", "a"], "revenue": [5, 3, 9]}, model)
    assert (result.names, result.revenue) == (["c", "a"], pytest.approx(expected.revenue))
    assert fastmnl.Solver([9, 3, 5])(model).items.tolist() == expected.items.tolist()


def test_exported_columns_and_results_read_back():
    large = build_nested_logit(np.arange(6) + 4000.0, np.arange(6) % 2, [0.001, 0.001], [4001, -np.inf])
    for model in [large, *(case.build_model() for case in CASES)]:
        revenues = np.arange(1.0, 7)
        columns = {"item": NAMES, **export_nested_columns(model)}
        expected = fastmnl.optimize(revenues, model, 2)
        for result in (
            fastmnl.optimize(columns | {"revenue": revenues}, capacity=2),
            fastmnl.optimize({"item": NAMES[::-1], "revenue": revenues[::-1]}, columns, 2),
        ):
            assert result.revenue == pytest.approx(expected.revenue)
            assert fastmnl.choice_probabilities(result.to_dict()) == pytest.approx(result.probabilities)


def test_commands_read_exported_columns(cli):
    prices, sensitivities = np.arange(2.0, 8), np.linspace(2, 4, 6)
    base = build_nested_logit(np.arange(6), np.arange(6) % 2, [0.5, 0.8, 1], [0, -np.inf, 1], Category(2, 0.6, 0))
    model = base.shift_utilities(-sensitivities * np.log(prices))
    response = PriceResponse(base, sensitivities, np.array([0.8 * prices, 1.2 * prices]), is_log_price=True)
    catalog = {"item": NAMES, "price": prices, "cost": prices / 2, **export_nested_columns(model, response)}
    pd.DataFrame(catalog).to_csv("fitted.csv", index=False)
    printed = cli("optimize", "fitted.csv", "--group-column", "fitted_nest", "--group-limit", 1, as_json=True)
    expected = fastmnl.optimize(prices / 2, model, groups=np.arange(6) % 2, group_limits=1)
    assert printed["revenue"] == pytest.approx(expected.revenue)
    printed = cli("price", "fitted.csv", as_json=True)
    items = np.array([NAMES.index(name) for name in printed["items"]])
    priced = base.select_items(items).shift_utilities(-sensitivities[items] * np.log(printed["prices"]))
    assert printed["profit"] == pytest.approx(fastmnl.expected_revenue(printed["prices"] - prices[items] / 2, priced))
    assert printed["profit"] > fastmnl.optimize(prices / 2, model).revenue


def test_inelastic_item_and_option_are_named(cli):
    pd.DataFrame({"item": ["Salt"], "cost": 1, "base_utility": 0, "log_price_sensitivity": 0.5}).to_csv(
        "a.csv", index=False
    )
    message = cli("price", "a.csv", fails=True)
    assert "'Salt'" in message
    assert "--max-price or" in message


def test_nest_column_needs_dissimilarity():
    catalog = {"item": ["a", "b"], "weight": [2, 2], "nest": ["x", "x"]}
    assert fastmnl.choice_probabilities(catalog) == pytest.approx([0.4, 0.4])
    assert fastmnl.choice_probabilities(catalog | {"dissimilarity": [0.5, 0.5]}) == pytest.approx([1 / 3, 1 / 3])
    for values, message in (([0.5, 0.6], "differs from the first row of its nest"), ([0, 0], "must be above 0")):
        with pytest.raises(fastmnl.TableError, match=message):
            fastmnl.choice_probabilities(catalog | {"dissimilarity": values})


@pytest.mark.parametrize("category", [Category(), Category(0.2, 0.5, 0)])
def test_market_has_model_means(category):
    model = build_nested_logit([0, 1, 0], [0, 0, 1], [0.5, 0.8], category=category)
    market = fastmnl.Market([3, 2, 1], model, seed=0)
    purchases, no_purchases = market.show([0, 1, 2], 10**6)
    probabilities = fastmnl.choice_probabilities(model)
    assert purchases / 10**6 == pytest.approx(probabilities, rel=0.01)
    assert no_purchases == max(10**6 - purchases.sum(), 0)
    assert market.expected_income == pytest.approx(10**6 * probabilities @ [3, 2, 1])
    assert fastmnl.identify(market, 1, 3000).items.size == 1
