import math

import numpy as np
import pandas as pd
import pytest

import fastmnl
from fastmnl.optimization.stores import searches

STORE_COUNT, ITEM_COUNT = 6, 30


def build_frame():
    """Return a chain with two categories and a width per item, so that every store needs a search."""
    rng, size = np.random.default_rng(0), STORE_COUNT * ITEM_COUNT
    frame = pd.DataFrame(
        {"store": np.arange(size) // ITEM_COUNT, "item": [f"item {k % ITEM_COUNT}" for k in range(size)]}
    )
    columns = {
        "cost": rng.uniform(1, 2, size),
        "base_utility": rng.normal(1, 1, size),
        "width": rng.uniform(1, 3, size),
    }
    frame = frame.assign(**columns, price=4.0, sensitivity=1.0, aisle=np.arange(size) % 2)
    return frame.assign(utility=frame["base_utility"] - 4)


@pytest.fixture
def recorded(monkeypatch):
    """The criteria and the work of every search of a store or a zone."""
    records, run_search = [], searches._run_search

    def record_search(search, criteria, task):
        value, work = run_search(search, criteria, task)
        records.append((criteria, work))
        return value, work

    monkeypatch.setattr(searches, "_run_search", record_search)
    return records


@pytest.mark.parametrize(
    "keywords", [{}, {"by": "aisle"}, {"core_size": 2}, {"price_zones": "store", "max_change": 0.1}]
)
def test_work_limit_covers_all_searches(keywords, recorded):
    fastmnl.optimize_stores(build_frame(), rules=[fastmnl.Rule("width", at_most=12)], work_limit=0.05, **keywords)
    # A search may exceed its share by its setup, but no share includes work that earlier searches used.
    assert len(recorded) >= STORE_COUNT
    assert sum(min(criteria.work, work) for criteria, work in recorded) <= 0.05
    assert max(criteria.work for criteria, _ in recorded) <= 0.05 / STORE_COUNT


def test_time_limit_is_divided_among_stores(recorded):
    fastmnl.optimize_stores(build_frame(), rules=[fastmnl.Rule("width", at_most=12)], time_limit=60, threads=1)
    assert 0 < sum(criteria.seconds for criteria, _ in recorded) <= 60


def test_prices_have_bound_only_for_fixed_assortments(caplog):
    frame, options = build_frame().query("store < 2"), {"price_zones": "store", "max_change": 0.1}
    fixed = fastmnl.optimize_stores(frame, rules=[fastmnl.KeepAssortment()], **options)
    expected = sum(fastmnl.optimize_prices(rows, rules=[], max_change=0.1).profit for _, rows in frame.groupby("store"))
    assert fixed.proven
    assert (fixed.net_revenue, fixed.upper_bound) == pytest.approx((expected, expected), rel=1e-4)
    assert not caplog.records

    free = fastmnl.optimize_stores(frame, capacity=5, **options)
    assert (free.upper_bound, free.proven, free.assortment_gap) == (math.inf, False, 0)
    assert [record.name for record in caplog.records] == ["fastmnl"]
