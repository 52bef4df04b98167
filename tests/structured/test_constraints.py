"""Custom structures and the validation of structures."""

import numpy as np
import pytest

from fastmnl.structured import (
    DUSA,
    Concave,
    ConeConstraint,
    LinearConstraint,
    Lipschitz,
    MonotoneDemand,
    Structure,
    lower_bound,
)
from tests.structured.helpers import TENT
from tests.support import bandits


def test_custom_structure_matches_closed_form():
    class DecreasingDemand(Structure):
        def constraints(self, rewards):
            return [LinearConstraint(np.diff(np.eye(len(rewards)), axis=0)[:, :, None] * [0, 1], upper=0)]

    probabilities, rewards, _, expected = bandits.make_logistic_price_instance()
    assert lower_bound(probabilities, rewards, DecreasingDemand()).value == pytest.approx(expected, rel=3e-4)


@pytest.mark.parametrize(
    ("structure", "message"),
    [
        (LinearConstraint([1, 0], lower=0.7) & LinearConstraint([1, 0], upper=0.6), "structure is empty"),
        (LinearConstraint([1, 0], 2, 2), "structure is empty"),
        (LinearConstraint([0, 0], lower=1), "structure is empty"),
        (ConeConstraint(np.eye(2), 3, 1), "structure is empty"),
        (Lipschitz([0, 1], 0.01), "outside the structure"),
        (Lipschitz([0, 1, 2], 1), "positions has 3 entries"),
        (Concave([1, 1]), r"positions\[1\] is 1.0"),
        (LinearConstraint([1, 0, 0], upper=1), r"shape \(3,\)"),
        (LinearConstraint([1, 0], upper=np.nan), "upper"),
        (MonotoneDemand(), "rising prices"),
        (Lipschitz, "must be a structure"),
    ],
)
def test_invalid_structures_are_rejected(structure, message):
    with pytest.raises((ValueError, TypeError), match=message):
        lower_bound([[0.5, 0.5], [0.7, 0.3]], [[0, 1], [0, 0.9]], structure)


def test_policy_rejects_infeasible_structure():
    with pytest.raises(ValueError, match="structure is empty"):
        DUSA(TENT.rewards, LinearConstraint(np.ones(5), lower=6))
