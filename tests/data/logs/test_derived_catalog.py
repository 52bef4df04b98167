import pandas as pd

import fastmnl

ROWS = [(week, "tea", 30, 4, 200) for week in range(1, 21)] + [(week, "mate", 40, 9, 200) for week in range(1, 11)]
LOG = pd.DataFrame(ROWS, columns=["week", "item", "units", "price", "customers"])


def test_discontinued_item_is_relisted_only_on_request():
    log = fastmnl.read_log(LOG)
    demand = fastmnl.fit_demand(log)
    best = fastmnl.optimize(log, demand)
    assert best.names == ["tea"]
    assert any("'mate', were discontinued" in note for note in best.notes)
    relisted = fastmnl.optimize(log.catalog().relist(), demand)
    assert "mate" in relisted.names
    assert not any("discontinued" in note for note in relisted.notes)
    for option in ({"include": ["mate"]}, {"available": ["tea", "mate"]}):
        assert fastmnl.optimize(log, demand, **option).names == relisted.names
    own_catalog = {"item": ["tea", "mate"], "revenue": [4, 9], "current": [1, 0]}
    assert fastmnl.optimize(own_catalog, demand).names == relisted.names


def test_fitted_catalog_keeps_discontinued_items_unavailable(cli):
    LOG.to_csv("log.csv", index=False)
    cli("fit", "log.csv", "--per-item", "-o", "fitted.csv")
    assert fastmnl.optimize("fitted.csv").names == ["tea"]
    assert "mate" in cli("optimize", "fitted.csv", "--ignore-columns", "discontinued_in_log", "--format", "csv")
