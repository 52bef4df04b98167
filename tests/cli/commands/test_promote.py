"""fastmnl promote"""

import pytest

import fastmnl
from tests.conftest import ROOT

CATALOG = ROOT / "examples" / "catalog.csv"


@pytest.fixture(scope="module")
def demand_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("promote") / "demand.npz"
    fastmnl.fit_demand(ROOT / "examples" / "till.csv", ["price", "item"]).save(path)
    return path


def test_command_matches_function(cli, demand_path):
    options = ("--price", "Assam=3.5", "--cost", "Assam=0.4", "--periods", 7)
    output = cli("promote", CATALOG, "--demand", demand_path, *options, as_json=True)
    plan = fastmnl.plan_promotion(CATALOG, fastmnl.Demand.load(demand_path), {"Assam": 3.5}, 7, costs={"Assam": 0.4})
    assert output["gain"] == pytest.approx(plan.gain)
    assert sum(row["gain"] for row in output["rows"]) == pytest.approx(plan.gain)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((), "either --item or --price"),
        (("--price", "3.5"), "must be like Assam=3.49"),
        (("--price", "Asam=3.5"), "--price names 'Asam'"),
        (("--item", "Asam"), "--item names 'Asam'"),
        (("--item", "Assam", "--cost", "Asam=1"), "--cost names 'Asam'"),
    ],
)
def test_invalid_options_are_named(cli, demand_path, options, message):
    assert message in cli("promote", CATALOG, "--demand", demand_path, *options, fails=True)
