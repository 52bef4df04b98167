"""Files saved by 0.2.0 load completely, and its public interface still exists. tests/saved/make_0_2_0.py wrote both."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from fastmnl import Demand, Experiment, structured
from fastmnl.c.build import build_c
from fastmnl.io.state.archive import load_state
from tests.saved import make_0_2_0 as release

RECORDS = json.loads((release.OUTPUT_DIRECTORY / "answers.json").read_text())
API = json.loads((release.OUTPUT_DIRECTORY / "api.json").read_text())
LOADERS = {"demand": Demand.load, "experiment": Experiment.load, "policy": structured.Policy.load}
COLLECTORS = {
    "demand": release.collect_demand_answers,
    "experiment": release.collect_experiment_answers,
    "policy": release.collect_policy_answers,
}
REESTIMATED = {
    "policy/change-point": ("/result/intervals",),
    "policy/delayed": ("/means", "/result/means", "/result/intervals", "/result/in_doubt", "/result/stopping_cost"),
}
"""The answers that now allow for drift or for an estimated delay. The means must be close, and no interval narrower."""


def flatten_values(value, path=""):
    """Return the scalars and empty containers of nested dicts, lists and arrays, by path."""
    if isinstance(value, np.ndarray):
        value = {name: value[name] for name in value.dtype.names} if value.dtype.names else value.tolist()
    if not (value and isinstance(value, dict | list)):
        return {path: repr(value) if isinstance(value, dict | list) else value}
    children = value.items() if isinstance(value, dict) else enumerate(value)
    return {leaf: scalar for key, child in children for leaf, scalar in flatten_values(child, f"{path}/{key}").items()}


def wrap_floats_in_approx(values, tolerance):
    return values | {
        path: pytest.approx(value, rel=tolerance, abs=tolerance / 1000, nan_ok=True)
        for path, value in values.items()
        if isinstance(value, float)
    }


@pytest.mark.parametrize("name", RECORDS)
def test_loaded_state_gives_released_answers(name):
    record = RECORDS[name]
    sheets = [record["sheets"]] if "sheets" in record else []
    answers = COLLECTORS[Path(name).parent.name](release.OUTPUT_DIRECTORY / f"{name}.npz", *sheets)
    if "refined" in answers:
        # The release scored the fit with a common price coefficient, which does not set the prices.
        unrefined = replace(Demand.load(release.OUTPUT_DIRECTORY / f"{name}.npz"), refined=None)
        answers["score"] = unrefined.score(release.make_log(buyers_only=False)).get_summary()
    actual, expected = flatten_values(answers), flatten_values(record["answers"])
    for path, value in expected.items():
        # The release exported a column with an infinite value as text, and an unknown item's standard error as 0.
        if path.startswith(("/catalog/standard_error/", "/catalog/high/")):
            expected[path] = np.inf if (path, value) == ("/catalog/standard_error/2", 0) else float(value)
    if name in ("demand/feature-refined", "demand/feature-no-competitors"):
        # The release gave an unknown item the standard error of an unrelated coefficient.
        errors = record["answers"]["catalog"]["sensitivity_error"]
        expected["/catalog/sensitivity_error/2"] = float(np.median(np.delete(errors, 2)))
    if name in REESTIMATED:
        assert answers["means"] == pytest.approx(record["answers"]["means"], rel=1e-3)
        intervals, released_intervals = (
            np.array(source["result"]["intervals"]) for source in (answers, record["answers"])
        )
        assert ((intervals - released_intervals) * [-1, 1] > -1e-3).all()
        expected = {path: value for path, value in expected.items() if not path.startswith(REESTIMATED[name])}
    assert {path: actual[path] for path in expected} == wrap_floats_in_approx(expected, 1e-6)
    # New keys and columns are allowed, but longer lists are not.
    parents = {path.rpartition("/")[0] for path in expected if path.endswith("/0")}
    assert [path for path in actual.keys() - expected.keys() if path.rpartition("/")[0] in parents] == []


@pytest.mark.parametrize("name", RECORDS)
def test_load_then_save_reproduces_every_key_and_value(name, tmp_path):
    kind = Path(name).parent.name
    released_path, resaved_path = release.OUTPUT_DIRECTORY / f"{name}.npz", tmp_path / "resaved.npz"
    LOADERS[kind](released_path).save(resaved_path)
    with np.load(resaved_path) as archive:
        version = json.loads(archive["header"].tobytes())["version"]
    with load_state(released_path, kind, version) as released, load_state(resaved_path, kind, version) as resaved:
        expected, actual = flatten_values(list(released)), flatten_values(list(resaved))
    assert actual == wrap_floats_in_approx(expected, 0)


@pytest.mark.parametrize("section", API)
def test_released_interface_still_exists(section, tmp_path):
    if section == "c_symbols" and not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    collect_entries = {
        "python": release.collect_python_api,
        "options": release.collect_options,
        # A table of some prices needs the upgrade step in CHANGELOG.md.
        "json_keys": lambda: release.collect_json_keys(
            lambda command: command.replace("proposal.csv", "proposal.csv --unlisted delist")
        ),
        "c_symbols": lambda: release.collect_c_symbols(build_c(tmp_path)[1]),
    }[section]
    assert sorted(set(API[section]) - set(collect_entries())) == []
