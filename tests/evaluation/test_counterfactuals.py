import numpy as np
import pandas as pd
import pytest

import fastmnl
from tests.conftest import EXAMPLES

CATALOG, SALES = (pd.read_csv(EXAMPLES / f"{name}.csv") for name in ("catalog", "sales"))
SMALL_CATALOG = {
    "item": ["Mug", "Cap", "Pen"],
    "revenue": [1, 9, 4],
    "weight": [2, 1, 3],
    "current": ["yes", "yes", "no"],
}


def test_evaluation_matches_closed_form():
    evaluation = fastmnl.evaluate(SMALL_CATALOG, None, ["Cap", "Pen"], no_purchase_shares=[0.5])
    assert (evaluation.current_revenue, evaluation.proposed_revenue, evaluation.interval) == pytest.approx(
        (11 / 4, 21 / 5, None)
    )
    assert evaluation.destinations()["Mug"] == pytest.approx({"Pen": 0.6, "Cap": 0.2, "(no purchase)": 0.2})
    assert evaluation.gain_by_share["gain"] == pytest.approx([21 / 7 - 11 / 6])
    table = evaluation.to_frame().set_index("item")
    assert table.change.tolist() == ["delisted", "kept", "added"]
    assert (table.gain.sum(), table.demand_kept["Mug"]) == pytest.approx((evaluation.gain, 0.8))
    assert table.mostly_to["Mug"] == "Pen"
    assert fastmnl.evaluate([1, 9, 4], [2, 1, 3], [1, 2], current=[0, 1]).gain == pytest.approx(evaluation.gain)


def test_uncorrected_gain_of_priced_proposal_matches_optimal_profit(tmp_path):
    demand = fastmnl.fit_demand(SALES, ["price", "item"])
    best = fastmnl.optimize_prices(CATALOG, demand, 4)
    for proposal in (best, best.to_frame(), dict(zip(best.names, best.prices, strict=True))):
        evaluation = fastmnl.evaluate(CATALOG, demand, proposal, unlisted="delist")
        assert evaluation.uncorrected_gain == pytest.approx(best.profit - fastmnl.expected_revenue(CATALOG, demand))
        assert evaluation.gain == evaluation.proposed_revenue - evaluation.current_revenue
    assert evaluation.plot(tmp_path / "gain.png").axes
    notes = fastmnl.evaluate(CATALOG, demand, {"Assam": 20}, unlisted="keep").notes
    assert "outside the logged price range" in notes[-1]
    with pytest.raises(fastmnl.InputError, match="has no price sensitivities"):
        fastmnl.evaluate(CATALOG, fastmnl.fit_demand(SALES), best)


@pytest.mark.parametrize("features", [None, ["price", "item"]])
def test_margin_of_error_matches_sampling_distribution(features):
    rng = np.random.default_rng(0)
    catalog = {"item": list("abc"), "price": [2, 2, 2], "cost": [1.8, 1, 0.5]}
    proposal = {"b": 2.5, "c": 2} if features else ["b", "c"]
    gains, margins = [], []
    for _ in range(60):
        prices = rng.uniform(1, 3, (30, 3))
        weights = np.exp(rng.normal(0, 0.3, (30, 3)) - 0.7 * prices)
        sold = rng.multinomial(400, np.column_stack([weights, np.ones(30)]) / (1 + weights.sum(axis=1, keepdims=True)))
        log = {"week": np.repeat(range(30), 3), "item": list("abc") * 30, "price": prices.ravel()}
        log |= {"units": sold[:, :3].ravel(), "customers": [400] * 90}
        demand = fastmnl.fit_demand(log, features, model="mnl")
        evaluation = fastmnl.evaluate(catalog, demand, proposal, unlisted="delist")
        gains.append(evaluation.gain)
        margins.append(evaluation.interval[1] - evaluation.gain)
    assert np.mean(margins) == pytest.approx(2 * np.std(gains), rel=0.25)


def test_evaluate_command_matches_optimize_output(cli):
    catalog = EXAMPLES / "catalog.csv"
    cli("fit", EXAMPLES / "sales.csv", "--catalog", catalog, "--save", "demand.npz", "-o", "fitted.csv")
    best = cli("optimize", "fitted.csv", "-k", 4, as_json=True)
    cli("optimize", "fitted.csv", "-k", 4, "-o", "best.csv")
    exact = cli("evaluate", catalog, "best.csv", "--demand", "demand.npz", as_json=True)
    approximate = cli("evaluate", "fitted.csv", "best.csv", as_json=True)
    assert exact["uncorrected_gain"] == pytest.approx(best["revenue"] - fastmnl.expected_revenue("fitted.csv"))
    assert exact["gain"] == pytest.approx(approximate["gain"])
    assert np.ptp(approximate["interval"]) == pytest.approx(np.ptp(exact["interval"]), rel=0.5)
    assert len(exact["destinations"]) == 8
    assert "buy nothing" in cli("evaluate", "fitted.csv", "best.csv", "--current", "best.csv")
    CATALOG.assign(item=CATALOG.item.replace("Assam", "Asam")).to_csv("typo.csv")
    assert "'Asam' is not in fitted.csv" in cli("evaluate", "fitted.csv", "typo.csv", fails=True)


class WrappedModel(fastmnl.ChoiceModel):
    def __init__(self, model):
        self.model, self.item_count = model, model.item_count

    def compute_probabilities(self, items):
        return self.model.compute_probabilities(items)


NESTED = fastmnl.NestedLogit([2, 1, 3, 4], [0, 0, 1, 1], [0.3, 0.8])
MIXTURE = fastmnl.Mixture([[2, 1, 0.1, 0.2], [0.1, 0.2, 3, 4]])


@pytest.mark.parametrize("model", [NESTED, MIXTURE, WrappedModel(NESTED)], ids=["nested", "mixture", "user"])
def test_any_model_determines_diversion(model):
    revenues = np.array([1, 9, 4, 5])
    before, after = model.compute_probabilities(np.arange(4)), model.compute_probabilities(np.arange(1, 4))
    ratios = (after - before[1:]) / before[0]
    evaluation = fastmnl.evaluate(revenues, model, [1, 2, 3])
    assert evaluation.gain == pytest.approx(after @ revenues[1:] - before @ revenues)
    expected = {"1": ratios[0], "2": ratios[1], "3": ratios[2], "(no purchase)": 1 - ratios.sum()}
    assert evaluation.destinations()["0"] == pytest.approx(expected)
    table = evaluation.to_dict()
    assert (table["demand_kept"][0], table["mostly_to"][0]) == (pytest.approx(ratios.sum()), str(1 + ratios.argmax()))
    assert len(evaluation.gain_by_share["gain"]) == (1 if isinstance(model, WrappedModel) else 7)


def test_log_price_response():
    catalog = {"item": ["a", "b"], "price": [2, 2], "cost": [1, 1], "weight": [1, 2], "log_price_sensitivity": [3, 3]}
    assert fastmnl.evaluate(catalog, None, {"a": 4, "b": 2}).proposed_revenue == pytest.approx(
        (3 / 8 + 2) / (3 + 1 / 8)
    )
    with pytest.raises(fastmnl.InputError, match="needs positive prices"):
        fastmnl.evaluate(catalog, None, {"a": 0, "b": 2})


def test_plotted_bars_sum_to_gain():
    evaluation = fastmnl.evaluate(np.arange(50), np.full(50, 0.1), np.arange(30, 50))
    assert sum(bar.get_width() for bar in evaluation.plot().axes[0].patches) == pytest.approx(evaluation.gain)
