"""Saving and loading policies."""

import json

import numpy as np
import pytest

from bench.price_scenarios import evaluate_policy
from fastmnl import StateFileError
from fastmnl.structured import DUSA, OSSB, Policy
from fastmnl.structured.runtime.options import PRIOR
from tests.conftest import SAVED
from tests.structured.helpers import NAMES, PRICES, SCENARIOS, STATIONARY, save_and_load

FORMAT_1 = SAVED / "dusa-1.npz"


def test_subclass_loads_as_itself_or_base_class(tmp_path):
    class CustomDUSA(DUSA):
        pass

    CustomDUSA(PRICES).save(tmp_path / "custom.npz")
    assert [type(policy_class.load(tmp_path / "custom.npz")) for policy_class in (CustomDUSA, DUSA, Policy)] == [
        CustomDUSA,
        DUSA,
        DUSA,
    ]
    assert type(CustomDUSA.load(FORMAT_1)) is CustomDUSA
    OSSB(PRICES).save(tmp_path / "other.npz")
    with pytest.raises(StateFileError, match="holds a OSSB policy, not a CustomDUSA"):
        CustomDUSA.load(tmp_path / "other.npz")


def test_format_1_migration_preserves_fields(tmp_path):
    Policy.load(FORMAT_1).save(tmp_path / "new.npz")
    with np.load(FORMAT_1) as old, np.load(tmp_path / "new.npz") as new:
        header = json.loads(new["header"].tobytes())
        assert (header["version"], header["fields"]["policy"]) == (4, "dusa")
        assert set(header["fields"]["clock"].values()) >= set(old["clock"])
        assert (header["fields"]["clock"]["round"], header["fields"]["clock"]["reports"]) == (121, 120)
        assert new["memory_arms"]["own_mean"] == pytest.approx([0.25, 0.5, 0.375])
        assert new["memory_weights"] == pytest.approx(new["memory_arms"]["pulls"] + PRIOR.pseudo_count)
        assert new["memory_tests"]["alpha"][3:].tolist() == [1, 1, 1]
        assert np.array_equal(new["memory_loads"], old["loads"])


@pytest.mark.parametrize(
    ("stored_names", "names"),
    [
        (NAMES, NAMES),
        (["low"], ["low", "1", "2"]),
        (["2"], None),
        (["a", "a", "b"], None),
        ([*NAMES, "top"], None),
        ([1, 2, 3], None),
        ("abc", None),
        ({"low": 0}, None),
    ],
)
def test_format_1_migration_reads_names_from_metadata(tmp_path, stored_names, names):
    with np.load(FORMAT_1) as archive:
        header = json.loads(archive["header"].tobytes())
        header["fields"]["metadata"] = {"names": stored_names}
        np.savez(tmp_path / "old.npz", **dict(archive, header=np.frombuffer(json.dumps(header).encode(), np.uint8)))
    policy = Policy.load(tmp_path / "old.npz")
    assert (policy.names, policy.metadata) == (names, {"names": stored_names})


def test_missing_or_malformed_array_is_rejected(tmp_path):
    Policy.load(FORMAT_1).save(tmp_path / "whole.npz")
    with np.load(tmp_path / "whole.npz") as archive:
        arrays = dict(archive)
    for name, values in arrays.items():
        others = {key: array for key, array in arrays.items() if key != name}
        for edited in (others, others | {name: np.append(values, np.full(1, 99, values.dtype))}):
            np.savez(tmp_path / "edited.npz", **edited)
            with pytest.raises(StateFileError, match="damaged"):
                Policy.load(tmp_path / "edited.npz")


@pytest.mark.parametrize("delays", [{}, {"sale_delay_days": 3}, {"sale_delay_days": 2, "delay_days": 1}])
def test_loaded_policy_matches_original(delays):
    policy = STATIONARY.start()
    evaluate_policy(policy, SCENARIOS["weekends"], np.random.default_rng(0), batch=10_000, **delays)
    loaded = save_and_load(policy)
    assert loaded.result() == policy.result()
    assert loaded.ask(1000).tolist() == policy.ask(1000).tolist()
