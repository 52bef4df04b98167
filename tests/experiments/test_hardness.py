import math

import pytest

from fastmnl import hardness


def test_hardness_matches_manual_calculation():
    result = hardness([1, 0.8, 0.6, 0.2], [1, 0.5, 0.5, 1], 2)
    assert result.revenue == pytest.approx(0.56)
    assert result.scores == pytest.approx([0.44, 0.12, 0.02, -0.36])
    assert result.gaps == pytest.approx([0.42, 0.1, 0.1, 0.48])
    assert (result.h1, result.h2) == pytest.approx((2 / 0.1**2, 1 / 0.04**2))
    scaled_budget = 9 * (2e8 - 4) / (4 * sum(1 / i for i in range(1, 7)))
    expected = 64 * math.exp(-scaled_budget / (32768 * 200)) + 16 * math.exp(-scaled_budget / (512 * 625))
    assert result.error_bound(2e8) == pytest.approx(expected, rel=1e-9, abs=0)
    assert hardness([100, 80, 60, 20], [1, 0.5, 0.5, 1], 2).error_bound(2e8) == pytest.approx(expected, rel=1e-9, abs=0)
    assert result.error_bound(100) == 1
    assert result.minimax_rate(100) == pytest.approx(0.1)
    assert hardness([1, 1], [1, 1], 1).h1 == math.inf
