import numpy as np
import pytest

from fastmnl import Market, error_rate, hardness, identify, optimize
from tests.experiments.helpers import NAMED_REVENUES, NAMED_WEIGHTS, NAMES
from tests.support import catalogs


@pytest.mark.parametrize("budget", [3000, 1_000_000])
def test_confidence_intervals_have_nominal_coverage(budget):
    weights_covered, revenue_covered, errors_flagged = [], [], []
    for seed in range(150):
        revenues, weights = catalogs.draw_uniform(np.random.default_rng(seed), 20)
        result = identify(Market(revenues, weights, 1000 + seed), 4, budget, seed=seed)
        best = optimize(revenues, weights, 4)
        weights_covered.append((result.weight_intervals[:, 0] <= weights) & (weights <= result.weight_intervals[:, 1]))
        revenue_covered.append(
            result.revenue_interval[0] <= best.revenue - result.revenue_lost <= result.revenue_interval[1]
        )
        errors_flagged.append(set(result.items) ^ set(best.items) <= set(result.in_doubt))
    assert 0.93 < np.mean(weights_covered) < 0.98
    assert np.mean(revenue_covered) > 0.9
    assert np.mean(errors_flagged) > 0.9


def test_results_convert_to_tables():
    assert "<td>Tote</td>" in identify(Market(NAMED_REVENUES, NAMED_WEIGHTS, names=NAMES), 2, 1000)._repr_html_()
    assert error_rate(NAMED_REVENUES, NAMED_WEIGHTS, 2, 1000, runs=3).to_frame().budget.tolist() == [1000]
    assert hardness(NAMED_REVENUES, NAMED_WEIGHTS, 2).to_frame().best.tolist() == [True, True, False, False]
