import pytest

from fastmnl import Market, identify
from tests.experiments.helpers import REVENUES, WEIGHTS, compute_mean_loss
from tests.support import experiment_scenarios as scenarios


@pytest.mark.parametrize("scale", [1e-4, 1, 1e3])
def test_adaptive_identifies_optimum_at_any_weight_scale(scale):
    assert identify(Market(REVENUES, WEIGHTS * scale, seed=2), 3, 10**9).correct


def test_adaptive_beats_uniform_allocation_on_long_tail():
    assert (
        compute_mean_loss(scenarios.draw_long_tail, 2000, 20_000)
        < compute_mean_loss(scenarios.draw_long_tail, 2000, 20_000, "equal") / 4
    )
