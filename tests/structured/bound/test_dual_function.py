"""The dual function against its closed form."""

import numpy as np

from fastmnl.structured.bound.certificates import Multipliers, compute_dual_bounds
from tests.support import bandits


def test_dual_bound_matches_bernoulli_kl():
    rng = np.random.default_rng(0)
    for probability, target, pulls in zip(
        [0, *rng.random(20)], rng.random(21), 10 ** rng.uniform(-3, 9, 21), strict=True
    ):
        multipliers = Multipliers(costs=np.array([[[0, -1.0]]]), alphas=np.ones(1), constants=np.zeros(1))
        (bound,) = compute_dual_bounds(
            multipliers, np.array([[1 - probability, probability]]), target, np.array([pulls]), np.arange(1)
        )
        expected = pulls * bandits.compute_kl(np.array(probability), max(probability, target))
        assert min(expected, 1e7) * (1 - 1e-6) <= bound <= expected * (1 + 1e-9)
