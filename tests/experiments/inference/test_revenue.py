import pandas as pd
import pytest

from tests.support import experiment_scenarios as scenarios


@pytest.mark.parametrize(
    "name", [name for name, scenario in scenarios.SCENARIOS.items() if not scenario.preference_sigma][1:]
)
def test_coverage_and_bias_under_misspecification(name):
    outcomes = pd.DataFrame([scenarios.evaluate_scenario(scenarios.SCENARIOS[name], run) for run in range(12)])
    assert outcomes["decided and suboptimal"].sum() <= 1
    assert outcomes["miscoverage"].sum() <= 3
    assert abs(outcomes["bias"].mean()) < 0.03
