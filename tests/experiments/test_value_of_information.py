import numpy as np
import pytest

from fastmnl import Experiment, Market
from tests.support import catalogs


def test_evsi_converges_to_evpi_without_side_effects():
    revenues, weights = catalogs.draw_retail(np.random.default_rng(0), 30)
    experiment = Experiment(revenues, 5, 1000, seed=0, rounds=5)
    experiment.simulate(Market(revenues, weights, seed=0))
    before = experiment.result()
    small_sample, large_sample = (experiment.likely_gain(customers, runs=60) for customers in (300, 10**6))
    assert 0 <= small_sample < large_sample == pytest.approx(before.possible_gain, rel=0.35)
    assert (experiment.result(), experiment.done) == (before, True)


def test_default_runs_match_evpi_when_the_sample_reveals_the_weights():
    experiment = Experiment([9, 9], 1, 1000, rounds=2)
    experiment.tell([0, 1], [100, 104], 1000)
    # Independent oracle: the gain from perfect information under the Dirichlet posterior of the counts.
    counts = np.random.default_rng(0).gamma([100, 104, 1000], size=(100_000, 3))
    revenues = 9 * counts[:, :2] / (counts[:, :2] + counts[:, 2:])
    expected = (revenues.max(axis=1) - revenues[:, 1]).mean()
    assert experiment.likely_gain(10**9) == pytest.approx(expected, rel=0.2)
