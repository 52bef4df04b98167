import numpy as np
import pandas as pd
import pytest

from fastmnl import Experiment, Market
from tests.support import experiment_scenarios as scenarios


def test_estimates_are_invariant_to_feature_format_and_scale():
    revenues, weights, features = scenarios.draw_six_features(np.random.default_rng(0), 50)
    names = [f"item {item}" for item in range(50)]
    table = pd.DataFrame(features, columns=[*"abcdef"])
    purchases, no_purchases = Market(revenues, weights, seed=0).show(range(30), 5000)

    def estimate_weights(catalog, feature_input, **options):
        experiment = Experiment(catalog, 5, 10_000, features=feature_input, **options)
        experiment.tell(range(30), purchases, no_purchases)
        return experiment.result().weights

    expected = pytest.approx(estimate_weights(revenues, features), rel=1e-4)
    assert estimate_weights(revenues, features * 1e200 + 3e200) == expected
    assert estimate_weights(revenues, table) == expected
    assert estimate_weights(revenues, table.assign(item=names)[::-1], names=names) == expected
    assert estimate_weights(table.assign(item=names, revenue=revenues), [*"abcdef"]) == expected
    unobserved = estimate_weights(revenues, np.tile(features, 20))[30:]
    assert np.corrcoef(np.log(unobserved), np.log(weights[30:]))[0, 1] > 0.7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": [[1], [2]]}, "features has 2 entries, but revenues has 3"),
        ({"features": [1, np.nan, 2]}, r"features\[1\] is nan"),
        ({"features": ["brand"]}, "not a catalog"),
        ({"features": [1, 2, 3], "method": "sar"}, "paper's method"),
        ({"include": [0, 1, 2]}, "capacity is 2"),
        ({"groups": [0, 0, 1]}, "go together"),
    ],
)
def test_invalid_features_and_constraints_are_rejected(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Experiment([3, 2, 1], 2, 100, **options)
