import numpy as np
import pytest

from fastmnl import Experiment, Market, optimize
from tests.support import catalogs, experiment_scenarios as scenarios


def test_round_effects_remove_confounding():
    experiment = Experiment([1, 1, 1], 2, 10**6)
    for items, level in (([0, 1], 1), ([0, 2], 2)):
        experiment.tell(items, *Market([1, 1, 1], level * np.array([0.1, 0.2, 0.15]), seed=0).show(items, 200_000))
    result = experiment.result()
    assert result.weights / result.weights[0] == pytest.approx([1, 2, 1.5], rel=0.05)
    assert "between rounds" in result.notes[0]


def test_never_buy_share_is_recovered():
    revenues, weights = catalogs.draw_uniform(np.random.default_rng(1), 25)
    experiment = Experiment(revenues, 5, 280_000, seed=0)
    scenarios.SCENARIOS["80% of visitors never buy"].run(experiment, [weights] * 2, np.random.default_rng(0))
    result = experiment.result()
    assert result.never_buy == pytest.approx(0.8, abs=0.04)
    assert result.revenue == pytest.approx(0.2 * optimize(revenues, weights, 5).revenue, rel=0.06)


def test_overdispersion_inflates_standard_errors():
    experiment = Experiment([1, 1, 1, 1], 3, 10**8)
    for items, purchases in (([0, 1, 2], [900, 500, 600]), ([0, 1, 3], [500, 900, 500]), ([1, 2, 3], [700, 500, 600])):
        experiment.tell(items, 10 * np.array(purchases), 100_000)
    result = experiment.result()
    assert any("overdispersed" in note for note in result.notes)
    assert {2, 3} <= set(result.in_doubt)
