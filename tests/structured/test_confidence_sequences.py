"""Confidence sequences, and the results that use them."""

import numpy as np
import pytest
from scipy.special import logsumexp

from bench.price_scenarios import simulate_days
from fastmnl.structured import DUSA, DualIndex, confidence_sequences, simulate
from fastmnl.structured.options import CONFIDENCE_SEQUENCE
from tests.structured.helpers import STATIONARY
from tests.support import bandits


def test_wealth_at_lower_limit_equals_threshold():
    rng = np.random.default_rng(0)
    rewards = np.array([[2.0, 3, 10]])
    amounts = rng.choice(rewards[0], 200)
    counts = (amounts[:, None] == rewards).sum(axis=0)[None]
    (low,) = confidence_sequences.compute_lower_limits(counts, rewards, 0.01)
    log_wealth = [np.log(1 + stake * (amounts - low) / (low - 2)).sum() for stake in CONFIDENCE_SEQUENCE.bet_fractions]
    assert logsumexp(log_wealth) - np.log(len(log_wealth)) == pytest.approx(np.log(100), abs=1e-5)


def test_intervals_cover_means_under_daily_inspection():
    miscoverage_count = false_elimination_count = 0
    for seed in range(8):
        policy = STATIONARY.start()
        results = [
            policy.result() for _ in simulate_days(policy, STATIONARY, np.random.default_rng(seed), batch=10_000)
        ]
        ends = np.array([result.intervals for result in results])
        miscoverage_count += (
            (ends[..., 0] > STATIONARY.compute_means(0)) | (ends[..., 1] < STATIONARY.compute_means(0))
        ).any()
        false_elimination_count += any(result.best_arm != 2 and 2 not in result.in_doubt for result in results)
        assert results[-1].stopping_cost < results[0].stopping_cost
    assert miscoverage_count == false_elimination_count == 0


def test_structure_eliminates_rarely_pulled_arms():
    instance = bandits.draw_linear(np.random.default_rng(0), 15)
    policy = DUSA(*instance[1:3])
    simulate(policy, instance.probabilities, 50_000, seed=0)
    unstructured = DUSA(instance.rewards)
    unstructured.tell(np.arange(30) // 2, outcome=np.arange(30) % 2, count=policy.counts.ravel())
    assert policy.result().in_doubt.size < unstructured.result().in_doubt.size
    assert policy.best_arm == instance.means.argmax()


def test_no_arm_is_eliminated_without_observations():
    result = DualIndex([[0, 4], [0, 6]]).result()
    assert (result.intervals.tolist(), result.in_doubt.tolist(), result.stopping_cost) == ([[0, 4], [0, 6]], [1], 6)
    assert result.to_dict()["verdict"] == ["in doubt"] * 2
