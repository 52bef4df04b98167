"""The `fastmnl simulate` command."""

import pandas as pd

import fastmnl
from tests.conftest import EXAMPLES

CATALOG = EXAMPLES / "catalog.csv"
TEAS = pd.read_csv(CATALOG)


def test_simulate_with_workers_matches_python_api(cli):
    actual = cli("simulate", CATALOG, "-k", 4, "--budget", 3000, "--runs", 20, "--workers", 2, as_json=True)
    expected = fastmnl.error_rate(TEAS.revenue, TEAS.weight, 4, 3000, runs=20)
    assert (actual["rows"][0]["error"], actual["rows"][0]["regret"]) == (expected.rate, expected.regret)
    required = cli("simulate", CATALOG, "-k", 4, "--target-loss", 0.01, "--runs", 10, "--method", "equal", as_json=True)
    assert 100 < required["rows"][0]["budget"] < 10_000
