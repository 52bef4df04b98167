"""The likelihood-ratio test of the structure."""

import numpy as np
import pytest

from fastmnl.structured import (
    DUSA,
    OSSB,
    DualIndex,
    Linear,
    LinearConstraint,
    Lipschitz,
    MonotoneDemand,
    simulate,
    simulate_many,
)
from fastmnl.structured.policies.structure_test import is_structure_accepted, is_structure_rejected
from tests.structured.helpers import tell_expected_counts
from tests.support.bandits import make_bernoulli_instance


@pytest.mark.parametrize("policy_class", [DUSA, DualIndex, OSSB])
@pytest.mark.filterwarnings("ignore:the rewards contradict")
@pytest.mark.parametrize(
    "instance",
    [
        make_bernoulli_instance(np.array([0.5, 0.48, 0.45, 0.3, 0.2, 0.9, 0.2, 0.2]), Lipschitz(np.arange(8), 0.03)),
        make_bernoulli_instance(
            np.array([0.6, 0.1, 0.1, 0.6, 0.7]), MonotoneDemand(), prices=np.array([10, 10, 10, 10, 10.1])
        ),
        make_bernoulli_instance(
            np.array([0.6, 0.5, 0.9, 0.3, 0.2]), Linear(np.column_stack([np.ones(5), np.arange(5)]))
        ),
        make_bernoulli_instance(np.array([0.5, 0.8]), LinearConstraint([0, 1], upper=0.3)),
    ],
)
def test_misspecified_structure_is_rejected(policy_class, instance):
    for seed in range(3):
        policy = policy_class(*instance[1:3])
        run = simulate(policy, instance.probabilities, 50_000, seed)
        assert policy.contradicted
        assert run.pulls[instance.means.argmax()] > 40_000


@pytest.mark.parametrize("pull_count", [1, 2, 5, 1000])
@pytest.mark.parametrize("arm_count", [20, 1000])
def test_true_table_of_many_arms_is_not_rejected(arm_count, pull_count):
    rng = np.random.default_rng(0)
    means = rng.uniform(0.2, 0.8, arm_count)
    table = np.column_stack([1 - means, means])
    samples = rng.multinomial(pull_count, table, (50, arm_count)).astype(float)
    no_pending = np.zeros(arm_count)
    assert not any(is_structure_rejected(counts, no_pending, table, counts.sum(), None) for counts in samples)
    assert sum(is_structure_accepted(counts, table) for counts in samples) >= 40


def test_rejection_warning_points_to_caller():
    structure = LinearConstraint([0, 1], upper=0.3)
    live = DUSA([[0, 1], [0, 1]], structure)
    live.tell([0, 0, 1, 1], [0, 1, 0, 1], count=[500, 500, 200, 800])
    with pytest.warns(UserWarning, match="contradict") as asked:
        live.ask(3)
    with pytest.warns(UserWarning, match="contradict") as simulated:
        simulate_many(DUSA([[0, 1], [0, 1]], structure), [[0.5, 0.5], [0.2, 0.8]], 5000, runs=1)
    assert asked[0].filename == simulated[0].filename == __file__


def test_rejected_structure_is_accepted_again():
    policy = DUSA([[0, 4], [0, 6]], MonotoneDemand())
    tell_expected_counts(policy, np.full(2, 500), np.array([0.1, 0.4]))
    with pytest.warns(UserWarning, match="contradict"):
        policy.ask()
    assert policy.contradicted
    tell_expected_counts(policy, np.full(2, 2000), np.array([0.4, 0.2]))
    policy.ask()
    assert not policy.contradicted
