"""`fit_demands`, and the saved `Demands`."""

import io
import pickle

import pandas as pd
import pytest

import fastmnl
from fastmnl.data.categories import split_log
from tests.support.category_logs import draw_category_sales

SALES = draw_category_sales()


@pytest.mark.parametrize("options", [{}, {"features": ["price", "item"], "model": "mnl", "holdout": 0.25}])
def test_each_demand_equals_separate_fit(options, tmp_path):
    reports = []
    stream = io.StringIO(SALES.to_csv(index=False))
    demands = fastmnl.fit_demands(stream, threads=2, progress=lambda *counts: reports.append(counts), **options)
    assert list(demands) == ["tea", "jam", "oil"]
    assert reports == [(1, 3), (2, 3), (3, 3)]
    for category, demand in demands.items():
        expected = fastmnl.fit_demand(SALES[SALES.category == category], **options)
        assert (demand.names, demand.estimates.tolist()) == (expected.names, expected.estimates.tolist())
    demands.save(tmp_path / "demands.npz")
    assert fastmnl.Demands.load(tmp_path / "demands.npz") == demands


def test_failed_category_does_not_stop_others(tmp_path):
    sales = SALES.astype({"units": object})
    sales.loc[4, "units"] = "many"
    with pytest.warns(match="category jam failed: the log, row 5, column 'units'"):
        demands = fastmnl.fit_demands(sales.astype({"units": str}))
    demands.save(tmp_path / "demands.npz")
    loaded = fastmnl.Demands.load(tmp_path / "demands.npz")
    assert (list(loaded), list(loaded.failures), "jam" in loaded) == (["tea", "oil"], ["jam"], False)
    with pytest.warns(match="category jam failed: it has no demand: the log, row 5"):
        plans = fastmnl.optimize_categories(sales.query("day == 1")[["category", "item", "price", "cost"]], loaded)
    assert list(plans) == ["tea", "oil"]


def test_filter_and_grand_total_apply_before_split():
    total = pd.DataFrame({"category": ["Total"], "units": [SALES.units.sum()]})
    with pytest.warns(match="summary of the others"):
        demands = fastmnl.fit_demands(io.StringIO(pd.concat([SALES, total]).to_csv(index=False)))
    assert list(demands) == ["tea", "jam", "oil"]
    filtered = fastmnl.fit_demands(SALES, schema=fastmnl.Schema("log", where=["category!=tea", "item!=jam0"]))
    assert {key: len(demand.names) for key, demand in filtered.items()} == {"jam": 3, "oil": 4}


def test_part_for_worker_holds_only_its_rows():
    sales = draw_category_sales([f"c{index}" for index in range(50)]).sort_values("category")
    parts = split_log(sales, "category", fastmnl.Schema("log"), has_footfall=False).parts
    assert len(pickle.dumps(parts["c7"])) < len(pickle.dumps(sales)) / 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "aisle"}, "no column 'aisle'"),
        ({"features": "size"}, "every category failed; tea: the log has no column 'size'"),
        ({"where": "day=1"}, "pass the arguments of read_log as schema"),
        ({"catalog": {"item": ["tea0"]}}, "no column 'category'"),
    ],
)
def test_invalid_arguments_are_rejected(options, message):
    with pytest.raises(fastmnl.FastmnlError, match=message):
        fastmnl.fit_demands(SALES, **options)
