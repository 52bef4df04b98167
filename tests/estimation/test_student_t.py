"""Student's t quantiles, against SciPy."""

import numpy as np
import pytest
from scipy import stats

from fastmnl.estimation.student_t import invert_t_tail


@pytest.mark.parametrize("probability", [0.9, 0.5, 0.05, 1e-3, 1e-9, 2**-53])
def test_quantiles_match_scipy(probability):
    degrees_of_freedom = np.r_[1:200, 10 ** np.arange(3, 8)]
    expected = stats.t.isf(probability / 2, degrees_of_freedom)
    np.testing.assert_allclose(invert_t_tail(probability, degrees_of_freedom), expected, rtol=1e-8)


def test_scalar_degrees_of_freedom_give_a_scalar():
    assert float(invert_t_tail(0.5, 1)) == pytest.approx(1, rel=1e-12)


def test_zero_degrees_of_freedom_give_nan():
    np.testing.assert_allclose(invert_t_tail(0.5, np.array([0, 1])), [np.nan, 1])
