"""`optimize_categories`."""

import pandas as pd
import pytest

import fastmnl
from tests.conftest import EXAMPLES
from tests.support.category_logs import draw_category_sales

TEAS = pd.read_csv(EXAMPLES / "catalog.csv").assign(brand=[*"aabbccddeeff"])


def test_each_plan_equals_separate_optimization():
    options = {"include": "Hibiscus", "rules": fastmnl.Rule(per="brand", at_most={"c": 0})}
    plans = fastmnl.optimize_categories(TEAS, capacity={"black": 1, None: 2}, by="kind", **options)
    black, green, herbal = (rows for _, rows in TEAS.groupby("kind"))
    assert {key: plan.names for key, plan in plans.items()} == {
        "black": fastmnl.optimize(black, capacity=1).names,
        "green": fastmnl.optimize(green[green.brand != "c"], capacity=2).names,
        "herbal": fastmnl.optimize(herbal, capacity=2, include="Hibiscus").names,
    }
    assert plans.to_dict()["kind"] == ["black", "green", "green", "herbal", "herbal"]


@pytest.mark.parametrize("form", ["result", "table", "names"])
def test_previous_plan_is_split_by_category(form):
    earlier = fastmnl.optimize_categories(TEAS.assign(revenue=1 / TEAS.revenue), capacity=1, by="kind")
    previous = {"result": earlier, "table": earlier.to_frame(), "names": earlier.to_dict()["item"]}[form]
    plans = fastmnl.optimize_categories(TEAS, by="kind", stability=fastmnl.Stability(previous, max_additions=0))
    assert plans.to_dict()["item"] == earlier.to_dict()["item"]


def test_combined_catalog_has_model_of_each_category():
    sales = draw_category_sales()
    # Only the model of tea has competitors, and so the column outside_weight.
    catalog = sales.query("day == 1 and item != 'tea0'")[["category", "item", "price", "cost"]]
    demands = fastmnl.fit_demands(sales, catalog=catalog)
    for key, plan in fastmnl.optimize_categories(demands.catalog, capacity=2).items():
        expected = fastmnl.optimize(catalog[catalog.category == key], demands[key], 2)
        assert (plan.names, plan.revenue) == (expected.names, pytest.approx(expected.revenue))
    with pytest.raises(fastmnl.InputError, match="separate model for each category"):
        fastmnl.optimize(demands.catalog)
    with pytest.raises(fastmnl.InputTypeError, match="use optimize_categories"):
        fastmnl.optimize(catalog, demands)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"include": "Coffee"}, "names 'Coffee'"),
        ({"include": [0]}, "must hold names"),
        ({"capacity": {"red": 1}}, "capacity holds 'red'"),
        ({"min_size": 5}, "every kind failed; black: min_size is 5"),
    ],
)
def test_invalid_arguments_are_rejected(options, message):
    with pytest.raises(fastmnl.FastmnlError, match=message):
        fastmnl.optimize_categories(TEAS, by="kind", **options)
