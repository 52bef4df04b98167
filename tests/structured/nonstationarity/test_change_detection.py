"""Change point detection under nonstationary demand."""

import numpy as np
import pytest

from bench.price_scenarios import evaluate_policy
from fastmnl.structured import DUSA, DualIndex, Thompson
from fastmnl.structured.nonstationarity import change_detection
from tests.structured.helpers import PROBABILITIES, SCENARIOS, STATIONARY, tell_expected_counts

SCENARIO_PRICES = STATIONARY.prices


def test_change_point_matches_reference_formula():
    rng = np.random.default_rng(0)
    steps = rng.integers(1, 400, (8, 3))
    sale_counts = rng.binomial(steps, np.where(np.arange(8) < 5, 0.2, 0.3)[:, None])
    pulls, sales = (np.vstack([np.zeros(3), values.cumsum(axis=0)]) for values in (steps, sale_counts))
    rates = sales[-1] / pulls[-1]
    excess = (sales[1:-1] - rates * pulls[1:-1]).sum(axis=1)
    variance = (rates * (1 - rates) * pulls[1:-1] * (1 - pulls[1:-1] / pulls[-1])).sum(axis=1)
    ratio = np.abs(excess) / variance
    evidence = variance * ((1 + ratio) * np.log(1 + ratio) - ratio)
    assert change_detection.find_change_point(pulls, sales, 0 * pulls, 0, 8) == (5, pytest.approx(evidence.max()))


def test_level_change_is_reported_and_preserves_ranking():
    policy = STATIONARY.start()
    tell_expected_counts(policy, np.full(9, 5000))
    policy.ask()
    tell_expected_counts(policy, 50_000 * (SCENARIO_PRICES == 8), PROBABILITIES / 2)
    buffer = policy._buffer.copy()
    (change,) = policy.changes
    assert (change.after, change.level, change.kind) == (45_000, pytest.approx(0.5, abs=0.01), "level")
    assert policy.means[:5] == pytest.approx(STATIONARY.compute_means(0)[:5] / 2, rel=0.02)
    assert policy.result().best_arm == 2
    assert np.array_equal(buffer, policy._buffer), "reading the result must not modify the buffer"


@pytest.mark.parametrize(
    ("scenario", "kinds", "regret"),
    [
        ("stationary", set(), 0.02),
        ("slump", {"level"}, 0.025),
        ("weekends", {"level"}, 0.025),
        ("optimal price shifts", {"shape"}, 0.03),
    ],
)
def test_best_price_is_identified_under_nonstationary_demand(scenario, kinds, regret):
    policies = [STATIONARY.start() for _ in range(16)]
    rng = np.random.default_rng(0)
    regrets, error_rate = np.transpose(
        [evaluate_policy(policy, SCENARIOS[scenario], rng, batch=2000) for policy in policies]
    )
    assert regrets.mean() < regret
    assert error_rate.mean() < 0.2
    assert sum({change.kind for change in policy.changes} == kinds for policy in policies) >= 10


def test_follow_demand_controls_change_detection():
    for policy_class, follow, changes in [(DualIndex, False, 0), (DUSA, None, 0), (Thompson, True, 1)]:
        policy = STATIONARY.start(policy_class, seed=0, follow_demand=follow)
        evaluate_policy(policy, SCENARIOS["slump"], np.random.default_rng(0), batch=10_000)
        assert len(policy.changes) == changes
