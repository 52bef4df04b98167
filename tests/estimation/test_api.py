"""Holdout validation in `fit_demand`."""

import pickle

import numpy as np
import pandas as pd
import pytest

import fastmnl
from tests.support import transaction_logs

PANEL = transaction_logs.simulate_priced_panel(np.random.default_rng(0))().drop(columns="week")


@pytest.mark.parametrize("features", [None, ["price", "item"]])
def test_score_equals_log_likelihood(features, tmp_path):
    demand = fastmnl.fit_demand(PANEL, features, holdout=0.2)
    assert demand.score(PANEL) == pytest.approx(demand.log_likelihood)
    kept, held_out = fastmnl.read_log(PANEL).split(0.2)
    assert (len(set(held_out.people)), set(kept.people) & set(held_out.people)) == (30, set())
    assert demand.holdout == fastmnl.fit_demand(kept, features).score(held_out) > demand.holdout.baseline
    demand.save(tmp_path / "demand.npz")
    for copy in (fastmnl.Demand.load(tmp_path / "demand.npz"), pickle.loads(pickle.dumps(demand))):
        assert copy == demand
        assert copy.holdout.get_summary() == demand.holdout.get_summary()


def test_holdout_uses_last_periods_and_excludes_new_items():
    rows = [(week, item, 20, 100) for week in range(10) for item in ("old", "new")[: 1 + (week > 7)]]
    log = pd.DataFrame(rows[::-1], columns=["week", "item", "units", "customers"])
    score = fastmnl.fit_demand(log, holdout=0.2).holdout
    assert (score.customers, score.left_out) == (160, 40)
    assert score.to_dict() == {"item": ["old"], "actual": [40], "predicted": [pytest.approx(32)]}
