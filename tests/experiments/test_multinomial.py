import numpy as np
import pytest
from scipy import stats

from fastmnl import Market, Plan

OFFER_COUNT = 40_000


def draw_counts(weights, customers):
    """Return the purchases and then the no-purchases of OFFER_COUNT equal offers, one row each."""
    size = len(weights)
    plan = Plan(
        np.arange(OFFER_COUNT + 1) * size, np.tile(np.arange(size), OFFER_COUNT), np.full(OFFER_COUNT, customers)
    )
    purchases, no_purchases = Market(np.ones(size), weights, seed=0).show_all(plan)
    return np.column_stack([purchases.reshape(-1, size), no_purchases])


@pytest.mark.parametrize(
    ("weights", "customers"),
    [([0.5, 2, 1], 4), ([0.02, 0.01, 0.03], 50), ([40, 2], 60)],
    ids=["categorical", "binomial buyers", "conditional binomials"],
)
def test_counts_follow_multinomial_mass_function(weights, customers):
    outcomes, observed = np.unique(draw_counts(weights, customers), axis=0, return_counts=True)
    expected = OFFER_COUNT * stats.multinomial(customers, np.append(weights, 1) / (1 + sum(weights))).pmf(outcomes)
    is_frequent = expected >= 10
    observed, expected = (
        np.append(counts[is_frequent], OFFER_COUNT - counts[is_frequent].sum()) for counts in (observed, expected)
    )
    assert stats.chisquare(observed, expected).pvalue > 0.001


@pytest.mark.parametrize("customers", [30, 300, 10**4, 10**10])
def test_counts_have_multinomial_moments_and_independent_offers(customers):
    weights = np.array([0.3, 0.05, 2, 0.7, 0.1, 1])
    probabilities = np.append(weights, 1) / (1 + weights.sum())
    counts = draw_counts(weights, customers)
    assert (counts.sum(axis=1) == customers).all()
    covariance = customers * (np.diag(probabilities) - np.outer(probabilities, probabilities))
    whitening = np.linalg.inv(np.linalg.cholesky(covariance[:-1, :-1]))
    residuals = (counts - customers * probabilities)[:, :-1] @ whitening.T
    pairs = residuals.reshape(OFFER_COUNT // 2, -1)
    assert residuals.mean(axis=0) == pytest.approx(0, abs=4 / np.sqrt(OFFER_COUNT))
    assert pairs.T @ pairs / len(pairs) == pytest.approx(np.eye(2 * weights.size), abs=6 / np.sqrt(len(pairs)))


def test_counts_do_not_depend_on_grouping_into_calls():
    rng = np.random.default_rng(0)
    weights = rng.lognormal(-1, 2, 30) * (rng.random(30) < 0.7)
    offers = [rng.permutation(30)[:size] for size in rng.integers(0, 31, 600)]
    customers = (10 ** rng.uniform(-0.5, 6, len(offers))).astype(int)
    plan = Plan(np.cumsum([0, *map(len, offers)]), np.concatenate(offers), customers)
    purchases, no_purchases = Market(np.ones(30), weights, seed=1).show_all(plan)
    market = Market(np.ones(30), weights, seed=1)
    separate = [market.show(offer.items, offer.customers) for offer in plan]
    assert np.array_equal(purchases, np.concatenate([counts for counts, _ in separate]))
    assert no_purchases.tolist() == [count for _, count in separate]
    assert [counts.sum() + count for counts, count in separate] == customers.tolist()
    assert purchases.min() == 0
    assert not purchases[weights[plan.items] == 0].any()
