"""The published variant of DUSA."""

import io
import math

import numpy as np
import pytest

from fastmnl.structured import DUSA, Linear, Lipschitz, Policy, simulate
from tests.structured.helpers import TENT
from tests.support import bandits


@pytest.mark.parametrize("epsilon", [0.001, 0.24])
def test_paper_variant_matches_closed_form_transcription(epsilon):
    """Without a structure, Dist(N, y) is N(y) kl(p(y), p*) and eta(y) is 1 / kl(p(y), p*)."""
    probabilities = np.array([0.05, 0.3, 0.68, 0.8])
    policy = DUSA([[0, 1]] * 4, variant="paper", epsilon=epsilon, solver="newton")
    rng = np.random.default_rng(0)
    steps = set()
    has_multipliers = np.zeros(4, bool)
    for round_count in range(2000):
        pulls, exploration_count = policy.pulls, policy.explorations
        means = (policy.counts[:, 1] + 0.05) / (pulls + 0.1)
        arm = policy.ask()
        policy.tell(arm, float(rng.random() < probabilities[arm]))
        if round_count < 4:
            assert arm == round_count
            continue
        is_best = means > means.max() - 1e-9
        best_arm = np.where(is_best, pulls, np.inf).argmin()
        distances = np.where(is_best, np.inf, pulls * bandits.compute_kl(means, means.max()))
        explores = (~has_multipliers & ~is_best).any() or distances.min() < (1 + epsilon) * math.log(round_count)
        has_multipliers |= explores & ~is_best
        assert policy.explorations == exploration_count + explores
        if not explores:
            steps.add("exploit")
            assert is_best[arm]
        elif pulls.min() <= epsilon * policy.explorations / (1 + math.log1p(policy.explorations)):
            steps.add("force")
            assert arm == pulls.argmin()
        else:
            steps.add("track")
            # The rates are only epsilon-optimal, so any arm near the minimum of N / eta may be tracked.
            tracked = np.flatnonzero(distances <= distances.min() * (1.01 + epsilon))
            assert arm in tracked or (is_best[arm] and pulls[best_arm] <= pulls[tracked].max())
            assert is_best[arm] or pulls[arm] < pulls[best_arm]
    assert steps >= ({"exploit", "track", "force"} if epsilon > 0.1 else {"exploit", "track"})
    assert policy.refreshes == policy.explorations


@pytest.mark.parametrize(
    "instance",
    [
        TENT,
        bandits.make_bernoulli_instance(np.array([1.0, 0.5, 0]), Lipschitz(np.arange(3), 1)),
        bandits.make_bernoulli_instance(np.array([0.2, 0.4, 0.8]), Linear([[1], [2], [4]])),
        bandits.make_price_instance(np.array([0.9, 0.6, 0.1]), np.array([1.0, 4, 5])),
    ],
    ids=["tent", "zero probabilities", "fixed by the best arm", "prices"],
)
def test_paper_variant_reaches_exploitation(instance):
    policy = DUSA(*instance[1:3], variant="paper", solver="newton")
    simulate(policy, instance.probabilities, 5000, seed=0)
    exploration_count = policy.explorations
    run = simulate(policy, instance.probabilities, 5000, seed=1)
    assert policy.explorations - exploration_count < 500
    assert run.regret < 60
    assert policy.failures == []


@pytest.mark.parametrize(("means", "constant"), [([1.0, 1, 0], 1), ([0.4, 0.4, 0.4], 0), ([0.0, 0, 0], 0.1)])
def test_paper_variant_alternates_between_tied_best_arms(means, constant):
    instance = bandits.make_bernoulli_instance(np.array(means), Lipschitz(np.arange(3), constant))
    run = simulate(DUSA(*instance[1:3], variant="paper"), instance.probabilities, 200, seed=0)
    assert run.pulls[:2].min() >= 60
    assert run.regret <= 5
    assert run.failures == 0


def test_paper_variant_resumes_from_a_saved_file():
    policy = DUSA(*TENT[1:3], variant="paper")
    simulate(policy, TENT.probabilities, 40, seed=0)
    policy.save(file := io.BytesIO())
    loaded = Policy.load(io.BytesIO(file.getvalue()))
    runs = [simulate(each, TENT.probabilities, 40, seed=1) for each in (policy, loaded)]
    assert (loaded.variant, runs[1].solver) == ("paper", "ecos")
    assert runs[0].pulls.tolist() == runs[1].pulls.tolist()
