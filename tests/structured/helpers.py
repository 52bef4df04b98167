"""Instances and functions that the tests of structured bandits share."""

import io

import numpy as np
import pytest

from bench.price_scenarios import TUNING_SCENARIOS
from fastmnl.structured import DUSA, KLUCB, OSSB, DualIndex, Policy, Thompson
from fastmnl.structured.policies.registry import POLICIES
from tests.support import bandits

TENT = bandits.make_tent_instance(5)
SCENARIOS = TUNING_SCENARIOS["nine prices"]
STATIONARY = SCENARIOS["stationary"]
PROBABILITIES = STATIONARY.get_probabilities(0)
TABLE = np.column_stack([1 - PROBABILITIES, PROBABILITIES])
parametrize_policies = pytest.mark.parametrize("policy_class", POLICIES.values())
POLICY_CLASSES = [DUSA, DualIndex, OSSB, KLUCB, Thompson]
PRICES = [[0, 4], [0, 6], [0, 8]]
NAMES = ["low", "mid", "high"]


def tell_expected_counts(policy, pulls, probabilities=PROBABILITIES):
    arms = np.arange(len(probabilities))
    sales = np.rint(pulls * probabilities)
    policy.tell(arms, outcome=0, count=pulls - sales)
    policy.tell(arms, outcome=1, count=sales)


def save_and_load(policy):
    file = io.BytesIO()
    policy.save(file)
    return Policy.load(io.BytesIO(file.getvalue()))
