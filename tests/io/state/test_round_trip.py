"""Saved experiments and policies. The files in tests/saved/ must load completely in every later release."""

import os
import pickle
from contextlib import suppress

import numpy as np
import pytest

from fastmnl import Experiment, Market, structured
from fastmnl.experiments.methods.registry import METHODS
from tests.conftest import SAVED, run_python
from tests.support import bandits, catalogs

REVENUES, WEIGHTS = catalogs.draw_retail(np.random.default_rng(0), 60)
TENT = bandits.make_tent_instance(7)
POLICIES = ["DUSA", "DualIndex", "OSSB", "KLUCB", "Thompson"]


def create_state(name):
    if name in METHODS:
        return Experiment(REVENUES, 4, 10**6, name, seed=0, rounds={"equal": 80, "sar": None}.get(name, 1200))
    return getattr(structured, name)(*TENT[1:3], seed=0)


def run_steps(state, steps):
    for step in steps:
        if isinstance(state, structured.Policy):
            arm = state.ask()
            state.tell(arm, float(np.random.default_rng(step).random() < TENT.means[arm]))
        elif not state.done:
            offer = state.ask()[0]
            state.tell(offer.items, *Market(REVENUES, WEIGHTS, step).show(offer.items, offer.customers))


def read_archive_bytes(path):
    with np.load(path) as archive:
        return {name: archive[name].tobytes() for name in archive}


def test_resuming_in_new_process_matches_uninterrupted_run(tmp_path):
    for name in [*METHODS, *POLICIES]:
        state = create_state(name)
        run_steps(state, range(500))
        state.save(tmp_path / name)
        run_steps(state, range(500, 1000))
        state.save(tmp_path / f"{name} uninterrupted")
    script = """
        import sys
        from pathlib import Path
        from tests.io.state.test_round_trip import *
        for name in [*METHODS, *POLICIES]:
            state = (Experiment if name in METHODS else structured.Policy).load(Path(sys.argv[1], name))
            run_steps(state, range(500, 1000))
            state.save(Path(sys.argv[1], name))
    """
    run_python(script, tmp_path)
    for name in [*METHODS, *POLICIES]:
        assert read_archive_bytes(tmp_path / name) == read_archive_bytes(tmp_path / f"{name} uninterrupted"), name


@pytest.mark.parametrize("method", ["adaptive", "sar"])
def test_format_1_experiment_is_migrated(method):
    experiment = Experiment.load(SAVED / f"{method}-1.npz")
    assert (experiment.customers, experiment.budget, experiment.metadata) == (100, 10**5, {"names": ["a", "b", "c"]})
    assert experiment.result().weights[:2] == pytest.approx([0.6, 0.4], rel=0.05)
    experiment.simulate(Market([3, 2, 1], [0.6, 0.4, 0.5], seed=0))
    assert experiment.result().items.tolist() == [0, 1]


def test_format_1_policy_is_migrated():
    policy = structured.DUSA.load(SAVED / "dusa-1.npz")
    assert (policy.counts.tolist(), policy.pending.sum()) == ([[30, 10], [20, 20], [25, 15]], 1)
    assert structured.simulate(policy, [[0.7, 0.3], [0.5, 0.5], [0.6, 0.4]], 5000, seed=0).pulls.argmax() == 1
    with pytest.raises(ValueError, match="holds a DUSA policy, not a Thompson"):
        structured.Thompson.load(SAVED / "dusa-1.npz")
    with pytest.raises(ValueError, match="holds a fastmnl 'policy'"):
        Experiment.load(SAVED / "dusa-1.npz")


def test_full_disk_preserves_previous_file(tmp_path, monkeypatch):
    experiment, path = create_state("adaptive"), tmp_path / "test.npz"
    experiment.save(path)
    run_steps(experiment, range(3))

    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match=r"No space.*test\.npz"):
        experiment.save(path)
    assert Experiment.load(path).customers == 0
    assert list(tmp_path.iterdir()) == [path]


def test_killed_save_preserves_previous_file(tmp_path):
    create_state("adaptive").save(path := tmp_path / "test.npz")
    script = """
        import os, sys, numpy, fastmnl
        experiment = fastmnl.Experiment.load(sys.argv[1])
        numpy.savez = lambda file, **arrays: (file.write(b"half"), file.flush(), os._exit(0))
        experiment.save(sys.argv[1])
    """
    before = path.read_bytes()
    run_python(script, path)
    assert path.read_bytes() == before


LOADERS = [(Experiment.load, "adaptive-1.npz"), (Experiment.load, "sar-1.npz"), (structured.Policy.load, "dusa-1.npz")]


@pytest.mark.parametrize(("load", "name"), LOADERS)
def test_corruption_is_detected_or_has_no_effect(tmp_path, load, name):
    original, path, rng = (SAVED / name).read_bytes(), tmp_path / name, np.random.default_rng(0)
    load(SAVED / name).save(tmp_path / "undamaged")
    for content in (b"", original[:-30], pickle.dumps({})):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="damaged"):
            load(path)
    for index in rng.integers(len(original), size=200):
        path.write_bytes(original[:index] + bytes([original[index] ^ 0x55]) + original[index + 1 :])
        with suppress(ValueError):
            load(path).save(tmp_path / "resaved")
            assert read_archive_bytes(tmp_path / "resaved") == read_archive_bytes(tmp_path / "undamaged")


@pytest.mark.parametrize(("load", "name"), LOADERS)
@pytest.mark.filterwarnings("ignore")
def test_invalid_arrays_raise_instead_of_crashing(tmp_path, load, name):
    with np.load(SAVED / name) as archive:
        arrays = dict(archive)
    rejected_count = 0
    for key, values in arrays.items():
        for edited in (
            values.ravel()[:-1],
            np.full_like(values, -7.0, dtype=float),
            values + 99,
            values.astype(object),
        ):
            np.savez(tmp_path / name, **arrays | {key: edited})
            try:
                state = load(tmp_path / name)
                state.ask()
                state.result() if isinstance(state, Experiment) else state.tell(0, 1)
            except ValueError, ArithmeticError:
                rejected_count += 1
    assert rejected_count > 2 * len(arrays)


def test_newer_format_and_compressed_archive_are_rejected(tmp_path):
    with np.load(SAVED / "adaptive-1.npz") as archive:
        header = np.frombuffer(archive["header"].tobytes().replace(b'"version": 1', b'"version": 99'), np.uint8)
        np.savez(tmp_path / "newer.npz", **dict(archive) | {"header": header})
        np.savez_compressed(tmp_path / "compressed.npz", **archive)
    with pytest.raises(ValueError, match="upgrade fastmnl"):
        Experiment.load(tmp_path / "newer.npz")
    with pytest.raises(ValueError, match="compressed"):
        Experiment.load(tmp_path / "compressed.npz")
