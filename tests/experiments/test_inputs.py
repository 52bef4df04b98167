import pandas as pd
import pytest

from fastmnl import Experiment, Market, error_rate, fit_weights, hardness, identify, required_budget
from tests.experiments.helpers import NAMED_REVENUES, NAMED_WEIGHTS, NAMES, OPTIMAL_ITEMS, REVENUES, WEIGHTS


def test_past_sales_enter_estimates_but_not_budget():
    purchases, no_purchases = Market(REVENUES, WEIGHTS, seed=1).show(range(8), 10**6)
    fit = fit_weights([range(8)], purchases=[purchases], no_purchases=[no_purchases])
    experiment = Experiment(REVENUES, 3, 100, past_sales=fit)
    assert experiment.result().items.tolist() == OPTIMAL_ITEMS
    assert experiment.result().weights == pytest.approx(fit.weights, rel=1e-3)
    assert experiment.customers == 0
    with pytest.raises(ValueError, match="only buyers"):
        Experiment(REVENUES, 3, 100, past_sales=fit_weights([range(8)], purchases=[purchases]))


def test_simulations_accept_catalog_and_demand():
    catalog = pd.DataFrame({"item": NAMES, "revenue": NAMED_REVENUES, "available": [True, False, True, True]})
    demand = dict(zip(NAMES[::-1], NAMED_WEIGHTS[::-1], strict=True))
    assert identify(Market(catalog, demand, seed=0), 2, 20_000).names == ["Mug", "Pen"]
    assert error_rate(catalog, demand, 2, 20_000, runs=5).rate == 0
    assert required_budget(catalog.assign(weight=NAMED_WEIGHTS), capacity=2, revenue_loss=0.05, runs=10) < 5000
    expected = hardness([9, 3, 8], [0.2, 0.9, 0.01], 2)
    result = hardness(catalog, demand, 2)
    assert (result.names, result.h1, result.h2) == (["Mug", "Pen"], expected.h1, expected.h2)
    assert result.error_bound(10**9) == expected.error_bound(10**9)
