"""The dense and sparse likelihoods."""

import numpy as np
import pytest

import fastmnl
from fastmnl import fit_logit
from fastmnl.estimation.logit import demand
from tests.support import transaction_logs
from tests.support.logs import simulate_logit_log

PANEL = transaction_logs.simulate_priced_panel(np.random.default_rng(0))().drop(columns="week")


def test_logit_is_independent_of_thread_count():
    log = simulate_logit_log(np.random.default_rng(4), np.ones(4), 30_000, 5)
    assert fit_logit(*log) == fit_logit(*log, threads=1)


def test_sparse_and_dense_features_agree(monkeypatch):
    dense = fastmnl.fit_demand(PANEL, ["price", "item"], price_by="item")
    monkeypatch.setattr(demand, "_MIN_SPARSE_EXTRA_COLUMNS", 0)
    sparse = fastmnl.fit_demand(PANEL, ["price", "item"], price_by="item")
    assert sparse.names[:2] == ["price:item=a", "price:item=b"]
    assert sparse.coefficients == pytest.approx(dense.coefficients)
    assert sparse.covariance == pytest.approx(dense.covariance)
