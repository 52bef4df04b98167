"""Simulation of built-in and custom policies."""

import numpy as np
import pytest

from fastmnl import InputError, InputTypeError, structured
from fastmnl.structured import simulate
from tests.structured.helpers import POLICY_CLASSES, STATIONARY, TABLE, TENT, parametrize_policies


class RandomPlayer:
    def reseed(self, rng):
        self.rng = rng

    def ask(self):
        return self.rng.integers(2)

    def tell(self, arm, reward):
        assert reward == arm


@pytest.mark.parametrize("policy_class", POLICY_CLASSES)
def test_simulation_matches_ask_and_tell(policy_class):
    live, draws = policy_class(TENT.rewards, TENT.structure, seed=0), np.random.default_rng(1).random(3000)
    for draw in draws:
        arm = live.ask()
        live.tell(arm, float(draw >= TENT.probabilities[arm, 0]))
    run = simulate(policy_class(TENT.rewards, TENT.structure, seed=0), TENT.probabilities, 3000, seed=1)
    assert run.pulls.tolist() == live.pulls.tolist()
    assert run.regret == pytest.approx(run.pulls @ (0.8 - TENT.means))
    assert live.best_arm == run.pulls.argmax() == 2
    assert live.failures == []


def test_custom_player_is_simulated():
    runs = structured.simulate_many(RandomPlayer(), [[1, 0], [0, 1]], 1000, runs=5)
    assert len({run.regret for run in runs}) > 1
    assert all(run.regret == run.pulls[0] == pytest.approx(500, abs=80) for run in runs)
    with pytest.raises(InputTypeError, match="pass rewards="):
        simulate(RandomPlayer(), [[1, 0, 0]], 1)
    with pytest.raises(InputTypeError, match="any object with ask and tell"):
        simulate(RandomPlayer, [[1, 0]], 1)


@parametrize_policies
def test_simulation_calls_overridden_methods(policy_class):
    class ConstantPolicy(policy_class):
        def ask(self):
            return 8

    class CountingPolicy(policy_class):
        def tell(self, arm, reward):
            self.metadata["tell_count"] = self.metadata.get("tell_count", 0) + 1
            super().tell(arm, reward)

    assert structured.simulate_many(STATIONARY.start(ConstantPolicy), TABLE, 50, runs=1)[0].pulls[8] == 50
    counting = STATIONARY.start(CountingPolicy, seed=0)
    assert (
        simulate(counting, TABLE, 500, seed=0).pulls.tolist()
        == simulate(STATIONARY.start(policy_class, seed=0), TABLE, 500, seed=0).pulls.tolist()
    )
    assert counting.metadata == {"tell_count": 500}
    patched = STATIONARY.start(policy_class)
    patched.ask = lambda: 9
    with pytest.raises(InputError, match="ask returned 9"):
        simulate(patched, TABLE, 1)
