import numpy as np
import pytest
from scipy import stats

from fastmnl import Market, Plan

DRAW_COUNT = 400_000


@pytest.mark.parametrize(
    ("trials", "probability"),
    [
        (1, 0.3),
        (50, 0.001),
        (19, 0.5),
        (20, 0.5),
        (40, 0.9),
        (1000, 0.011),
        (1000, 0.3),
        (1000, 0.97),
        (1000, 0.009),
        (100, 0.11),
        (10**12, 0.2),
    ],
)
def test_large_plan_draws_binomial_counts(trials, probability):
    market = Market([1], [probability / (1 - probability)], seed=0)
    plan = Plan(np.arange(DRAW_COUNT + 1), np.zeros(DRAW_COUNT, int), np.full(DRAW_COUNT, trials))
    purchases, no_purchases = market.show_all(plan)
    assert (purchases + no_purchases == trials).all()
    distribution = stats.binom(trials, probability)
    edges = np.unique(distribution.ppf(stats.norm.cdf(np.linspace(-3.5, 3.5, 50))))
    edges = edges[edges < trials]
    observed = np.bincount(edges.searchsorted(purchases), minlength=edges.size + 1)
    expected = DRAW_COUNT * np.diff(distribution.cdf(edges), prepend=0, append=1)
    assert stats.chisquare(observed, expected).pvalue > 0.001


def test_large_plan_handles_certain_outcomes():
    plan = Plan(np.arange(3001), np.arange(3000) % 2, np.arange(3000) // 2)
    purchases, _ = Market([1, 1], [0, 1e300], seed=0).show_all(plan)
    assert purchases.tolist() == (plan.items * plan.customers).tolist()
