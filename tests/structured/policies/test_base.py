"""The interface that all policies share."""

import copy

import numpy as np
import pytest

from fastmnl import InputTypeError, structured
from fastmnl.structured import DUSA, DualIndex, MonotoneDemand, Policy, simulate
from fastmnl.structured.policies import registry
from tests.conftest import run_python
from tests.structured.helpers import NAMES, POLICY_CLASSES, PRICES, STATIONARY, TENT, tell_expected_counts


@pytest.mark.parametrize("policy_class", POLICY_CLASSES)
def test_delayed_batches_converge_to_best_arm(policy_class):
    policy, rng, pending_batches = policy_class(TENT.rewards, TENT.structure, seed=0), np.random.default_rng(2), []
    for _ in range(40):
        pending_batches.append(policy.ask(250))
        if len(pending_batches) > 2:
            arms = rng.permutation(pending_batches.pop(0))
            policy.tell(arms, rng.random(250) < TENT.means[arms])
    assert policy.pending.sum() == 500
    assert policy.pulls[2] > 0.75 * 9500


def test_registry_lists_every_policy():
    assert {policy_class.__name__.lower(): policy_class for policy_class in POLICY_CLASSES} == registry.POLICIES
    with pytest.raises(InputTypeError, match="only a base class"):
        Policy(PRICES)


def test_kernels_load_from_disk_cache():
    script = """
        from fastmnl import structured
        from fastmnl.structured.policies.registry import POLICIES
        for policy_class in POLICIES.values():
            policy = policy_class([[0, 1]])
            policy.ask()
            structured.simulate(policy, [[0.5, 0.5]], 1)
            kernels = policy._kernels
            print(len(kernels.choose_arm.stats.cache_hits), len(kernels.simulate_rounds.stats.cache_hits))
    """
    run_python(script)
    assert run_python(script).split() == ["1"] * 2 * len(POLICY_CLASSES)


@pytest.mark.parametrize("policy_class", POLICY_CLASSES)
@pytest.mark.filterwarnings("ignore:the rewards contradict")
def test_names_and_indices_agree(policy_class, tmp_path):
    named = policy_class(PRICES, MonotoneDemand(), seed=0, names=NAMES)
    plain = policy_class(PRICES, MonotoneDemand(), seed=0)
    assert (named.best_name, plain.names) == (None, None)
    for _ in range(30):
        arm = plain.ask()
        assert named.ask_names() == NAMES[arm]
        named.tell(NAMES[arm], 6 * (arm == 1))
        plain.tell(arm, 6 * (arm == 1))
    assert named.ask_names(5) == [NAMES[arm] for arm in plain.ask(5)]
    named.tell(np.array(["high", "low"]), outcome=0, count=[2, 3])
    plain.tell([2, 0], outcome=0, count=[2, 3])
    named.save(tmp_path / "named.npz")
    loaded = Policy.load(tmp_path / "named.npz")
    assert loaded.counts.tolist() == plain.counts.tolist()
    assert (loaded.names, loaded.best_name, plain.best_name) == (NAMES, "mid", None)


def test_policies_and_runs_convert_to_frames_and_plots(tmp_path):
    policy = DualIndex(PRICES, names=NAMES)
    policy.plot(tmp_path / "empty.png")
    policy.tell("mid", [6, 0, 0])
    assert policy.to_frame("pyarrow").to_pydict() == {
        "arm": NAMES,
        "pulls": [0, 3, 0],
        "pending": [0, 0, 0],
        "mean": [None, 2.0, None],
    }
    assert "best arm: &#x27;mid&#x27;" in policy._repr_html_()
    assert DualIndex(PRICES).to_dict()["arm"] == ["0", "1", "2"]
    for horizon in (0, 100):
        run = simulate(policy, [[0.5, 0.5]] * 3, horizon, seed=0)
        assert run.to_frame("pyarrow").to_pydict() == {"arm": NAMES, "pulls": run.pulls.tolist()}
        assert run.plot().axes[0].lines[0].get_ydata().tolist() == run.regrets.tolist()
    assert "names" not in repr(run)


def test_large_batch_is_interleaved_and_small_batch_matches_single_asks():
    policy = STATIONARY.start()
    for part in policy.ask(9000).reshape(10, 900):
        assert np.abs(np.bincount(part) - policy.pending / 10).max() <= 5
    tell_expected_counts(policy, policy.pending)
    policy_copy = copy.deepcopy(policy)
    assert policy.ask(50).tolist() == [policy_copy.ask() for _ in range(50)]


@pytest.mark.filterwarnings("error")
def test_failed_ask_leaves_no_pending_pulls():
    policy = DUSA([[0, 1], [0, 1]], structured.LinearConstraint([0, 1], upper=0.3))
    policy.tell(1, [0, 1], count=[200, 800])
    with pytest.raises(UserWarning, match="contradict"):
        policy.ask(100)
    assert policy.pending.tolist() == [0, 0]
