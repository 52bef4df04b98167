"""Subclasses of the built-in models and demands, and the exception class for unscaled weights."""

from dataclasses import fields

import pytest

import fastmnl
from tests.conftest import EXAMPLES


class LabeledMixture(fastmnl.Mixture):
    def __init__(self, weights, label):
        super().__init__(weights)
        self.label = label


@pytest.mark.parametrize(
    "compute_result",
    [
        lambda model: fastmnl.optimize([4, 9], model, 1),
        lambda model: fastmnl.optimize({"item": ["a", "b"], "revenue": [4, 9]}, model, no_purchase_weight=2),
        lambda model: fastmnl.optimize_prices([1, 2], model, 1, endings=0.99),
        lambda model: fastmnl.evaluate([4, 9], model, [1]),
        lambda model: fastmnl.expected_revenue([4, 9], model),
        lambda model: fastmnl.choice_probabilities(model).tolist(),
    ],
)
def test_mixture_subclass_equals_mixture(compute_result):
    weights = [[1, 1], [3, 0.5]]
    assert compute_result(LabeledMixture(weights, "north")) == compute_result(fastmnl.Mixture(weights))


@pytest.mark.parametrize("base", [fastmnl.Demand, fastmnl.ItemDemand])
def test_demand_subclass_is_refused_on_save(base, tmp_path):
    class CustomDemand(base):
        pass

    fitted = fastmnl.fit_demand(EXAMPLES / "sales.csv")
    custom = CustomDemand(**{field.name: getattr(fitted, field.name) for field in fields(base)})
    with pytest.raises(fastmnl.InputTypeError, match="subclass CustomDemand"):
        custom.save(tmp_path / "demand.npz")
    assert not list(tmp_path.iterdir())


def test_unscaled_weights_raise_input_error():
    weights = fastmnl.fit_logit([1, 2], [0, 0], [80, 20]).weights([[1], [2]])
    with pytest.raises(fastmnl.InputError, match="no scale"):
        fastmnl.optimize([4, 9], weights)
