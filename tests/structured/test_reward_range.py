"""Continuous rewards."""

import numpy as np
import pytest

from fastmnl import InputError, InputTypeError
from fastmnl.structured import DualIndex, MonotoneDemand, RewardRange
from tests.structured.helpers import parametrize_policies, save_and_load


@parametrize_policies
def test_continuous_rewards_identify_best_arm(policy_class):
    rng = np.random.default_rng(0)
    policy = policy_class(RewardRange(0, 300, arms=3), MonotoneDemand([7, 5, 9]), seed=0)
    totals = np.zeros(3)
    for _ in range(40):
        arms = policy.ask(500)
        sale_counts = rng.random(500) < np.array([0.3, 0.32, 0.1])[arms]
        amounts = sale_counts * np.minimum(rng.lognormal(np.log([60, 30, 70])[arms], 0.5), 300)
        policy.tell(arms, amounts)
        np.add.at(totals, arms, amounts)
    policy = save_and_load(policy)
    assert (policy.pulls.sum(), policy.pending.sum(), policy.best_arm, policy.contradicted) == (20_000, 0, 0, False)
    assert policy.pulls[0] > 14_000
    assert policy.to_dict()["mean"] == pytest.approx(totals / policy.pulls, rel=1e-5)
    with pytest.raises(InputError, match=r"reward is 300\.5, but arm 1 can only pay from 0 to 300"):
        policy.tell(1, 300.5)


def test_continuous_rewards_support_retraction_and_new_arms():
    policy = DualIndex(RewardRange([-5, 0], [5, 0.1]))
    policy.tell([0, 0, 1], [-5, 1.234, np.float32(0.1)])
    policy.take_back(0, 1.234)
    policy.add_arms(RewardRange(0, 9, arms=1))
    policy.tell(2, 0.001)
    assert policy.to_dict()["mean"] == pytest.approx([-5, 0.1, 0.001], abs=1e-6)
    for bad, message in [((0, 9), "needs arms="), ((3, 3, 2), "above low"), (([0, 0], [1, 2, 3]), "high has 3")]:
        with pytest.raises((InputError, InputTypeError), match=message):
            DualIndex(RewardRange(*bad))
