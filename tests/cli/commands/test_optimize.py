"""The `fastmnl optimize` command."""

import numpy as np
import pandas as pd

import fastmnl
from tests.conftest import EXAMPLES

CATALOG = EXAMPLES / "catalog.csv"
TEAS = pd.read_csv(CATALOG)


def test_named_constraints_match_python_api(cli):
    options = ["--include", "Hibiscus", "--exclude", "Matcha", "--group-column", "kind", "--min-size", 5]
    actual = cli("optimize", CATALOG, "-k", 6, *options, "--group-limit", "black=1", "--group-limit", 2, as_json=True)
    rules = {"groups": np.arange(12) // 4, "group_limits": [1, 2, 2], "available": TEAS.item != "Matcha"}
    best = fastmnl.optimize(TEAS.revenue, TEAS.weight, 6, include=[11], min_size=5, **rules)
    assert (actual["items"], actual["revenue"]) == (TEAS.item[best.items].tolist(), best.revenue)
    assert "names 'Coffee'" in cli("optimize", CATALOG, "--include", "Coffee", fails=True)
    assert "not available" in cli("optimize", CATALOG, "--include", "Assam", "--exclude", "Assam", fails=True)
