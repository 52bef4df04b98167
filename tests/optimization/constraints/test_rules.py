"""The feasibility tolerance of rules, in each solver."""

import numpy as np
import pytest

import fastmnl
from fastmnl import Mixture, Rule


class Uniform(fastmnl.ChoiceModel):
    item_count = 2

    def compute_probabilities(self, items):
        return np.full(len(items), 1 / (len(items) + 1))


MODELS = [[1, 1], Mixture([[1, 1], [2, 1]]), Uniform()]
AMOUNTS = np.array([50_000_000, 7_000_000])


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    ("rule", "expected_size"),
    [
        (Rule(AMOUNTS, at_most=0.57 * 1e8), 2),
        (Rule(-AMOUNTS, at_least=-0.57 * 1e8), 2),
        (Rule(AMOUNTS, at_least=57_000_000, at_most=0.57 * 1e8), 2),
        (Rule(AMOUNTS, per=["a", "a"], at_least=57_000_000, at_most=0.57 * 1e8), 2),
        (Rule(per=["a", "a"], at_most=2 - 1.5e-9), 2),
        (Rule([0.1, 0.2], at_least=0.1 + 0.2, at_most=0.3), 2),
        (Rule(AMOUNTS, at_most=56_999_999), 1),
        (Rule(per=["a", "a"], at_most=2 - 1e-8), 1),
    ],
)
def test_limits_have_relative_tolerance(model, rule, expected_size):
    assert fastmnl.optimize([10, 9], model, rules=[rule]).items.size == expected_size
