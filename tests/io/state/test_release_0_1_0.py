"""Files saved by 0.1.0 load completely and resume. tests/saved/make_0_1_0.py wrote them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from fastmnl import Experiment, Market, structured
from tests.conftest import SAVED

RELEASED = SAVED / "0.1.0"
EXPECTED = json.loads((RELEASED / "facts.json").read_text())


def load_original_and_resaved(load, name, directory):
    load(RELEASED / f"{name}.npz").save(directory / "resaved.npz")
    return [load(RELEASED / f"{name}.npz"), load(directory / "resaved.npz")]


@pytest.mark.parametrize("method", EXPECTED["experiments"])
def test_experiment_of_every_method_loads_and_resumes(method, tmp_path):
    expected = EXPECTED["experiments"][method]
    for experiment in load_original_and_resaved(Experiment.load, method, tmp_path):
        assert (experiment.method, experiment.budget, experiment.metadata) == (method, 60_000, {"shop": "Nord"})
        assert experiment.customers == expected["customers"]
        assert experiment.revenues.tolist() == expected["revenues"]
        assert experiment.available.tolist() == expected["available"]
        assert [[offer.items.tolist(), offer.customers] for offer in experiment.ask()] == expected["open_offers"]
        # The default method now learns a prior, which changes its estimates slightly and predicts unseen items.
        offered = np.flatnonzero(expected["weights"])
        tolerance = 0.03 if method == "adaptive" else 1e-3
        assert experiment.result().weights[offered] == pytest.approx(
            np.take(expected["weights"], offered), rel=tolerance
        )
        experiment.simulate(Market(expected["revenues"], [0.05, 0.3, 0.1, 0.7, 0.9, 0.2, 0.5, 0.8, 0.15], seed=0))
        assert experiment.done
        assert {1, 3} <= set(experiment.result().items)


@pytest.mark.parametrize("name", EXPECTED["policies"])
def test_every_policy_loads_and_resumes(name, tmp_path):
    expected = EXPECTED["policies"][name]
    for policy in load_original_and_resaved(structured.Policy.load, name, tmp_path):
        assert (type(policy).__name__, policy.metadata) == (expected["kind"], {"shop": "Nord"})
        for field in ("counts", "pending", "rewards"):
            assert getattr(policy, field).tolist() == expected[field]
        for field in ("explorations", "conic_solves", "refreshes", "contradicted"):
            assert getattr(policy, field) == expected[field]
        assert policy.ask(20).tolist() == expected["next_arms"]


@pytest.fixture
def release_cli(cli):
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)
    return cli


def test_experiment_keeps_ingestion_log(release_cli):
    for arguments in (["sheet.csv"], ["added.csv"], ["added.csv", "--add"]):
        report = release_cli("experiment", "tell", "told-experiment.npz", *arguments, as_json=True)
        assert (report["offers_counted"], report["customers"]) == (0, 266)
    Path("changed.csv").write_text(Path("sheet.csv").read_text("utf-8").replace(",16", ",17"), "utf-8")
    assert "told before" in release_cli("experiment", "tell", "told-experiment.npz", "changed.csv", fails=True)
    assert release_cli("experiment", "ask", "told-experiment.npz", as_json=True)["offers"][0]["offer"] == "S4-1"
    rows = release_cli("experiment", "result", "told-experiment.npz", as_json=True)["rows"]
    assert [row["item"] for row in rows] == ["Café", "007", "Mug", "Cap", "Pen", "Tote"]


def test_policy_keeps_ingestion_log(release_cli):
    for file in ("pulls.csv", "day.csv"):
        report = release_cli("bandit", "tell", "told-policy.npz", file, as_json=True)
        assert (report["rows_counted"], report["rewards_told"]) == (0, 25)
    Path("pulls.csv").write_text(Path("pulls.csv").read_text().replace("P6,high,", "P6,high,8"))
    report = release_cli("bandit", "tell", "told-policy.npz", "pulls.csv", as_json=True)
    assert (report["rows_counted"], report["told_before"], report["pending"]) == (1, 5, 0)
    assert release_cli("bandit", "ask", "told-policy.npz", as_json=True)["rows"][0]["pull"] == "P7"
