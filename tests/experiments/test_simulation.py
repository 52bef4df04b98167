from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

from fastmnl import error_rate, required_budget
from fastmnl.experiments.sample_size import _find_min_budget
from tests.experiments.helpers import PROBLEM


def test_error_rate_decreases_with_budget_and_adaptive_beats_sar():
    small_sample, large_sample = (error_rate(*PROBLEM, budget, runs=60) for budget in (5000, 10**9))
    assert small_sample.interval[0] < small_sample.rate < small_sample.interval[1]
    assert (large_sample.rate, large_sample.revenue_lost, large_sample.interval[0]) == (0, 0, 0)
    assert 0 < small_sample.revenue_lost < error_rate(*PROBLEM, 5000, runs=60, method="sar").revenue_lost


def test_error_rate_interval_matches_wilson():
    result = error_rate(*PROBLEM, 5000, runs=50, method="equal", confidence=0.9)
    expected = stats.binomtest(round(result.rate * 50), 50).proportion_ci(0.9, "wilson")
    assert result.interval == pytest.approx(expected)


def test_error_rate_is_independent_of_executor():
    with ThreadPoolExecutor(3) as executor:
        assert error_rate(*PROBLEM, 5000, runs=70, executor=executor) == error_rate(*PROBLEM, 5000, runs=70)


def test_required_budget_matches_closed_form():
    # Two items offered singly and equally often: the difference of two binomials is approximately normal.
    budget = required_budget([1, 1], [0.1, 0.12], 1, error=0.1, runs=1000, method="equal")
    first, second = 0.1 / 1.1, 0.12 / 1.12
    expected = 2 * (first * (1 - first) + second * (1 - second)) * (stats.norm.isf(0.1) / (second - first)) ** 2
    assert budget == pytest.approx(expected, rel=0.3)
    assert required_budget([1, 1], [0.1, 0.12], 1, revenue_loss=0.05, method="equal") < budget


@pytest.mark.parametrize(
    "compute_loss",
    [lambda ratio: 0.05**ratio, lambda ratio: 0.05 / ratio, lambda ratio: 0.05 / ratio**0.5, lambda ratio: ratio < 1],
    ids=["exponential", "inverse", "inverse root", "step"],
)
def test_budget_search_is_within_ten_percent(compute_loss):
    for expected in np.geomspace(100, 1e9, 50):
        budget = _find_min_budget(lambda budget, root=expected: float(compute_loss(budget / root)), 0.05, 1)
        assert 0.999 * expected <= budget <= 1.1 * expected + 1


def test_required_budget_rejects_unreachable_error():
    with pytest.raises(ValueError, match="revenue_loss"):
        required_budget([1, 1], [0.1, 0.1 + 1e-11], 1, runs=40, method="equal")
