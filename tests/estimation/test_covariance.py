"""Standard errors and confidence interval coverage."""

import numpy as np
import pandas as pd
import pytest

import fastmnl
from fastmnl import fit_logit, fit_weights
from tests.support import transaction_logs
from tests.support.logs import simulate_logit_log, simulate_sales_log

PANEL = transaction_logs.simulate_priced_panel(np.random.default_rng(0))().drop(columns="week")


def test_model_based_confidence_intervals_have_nominal_coverage():
    rng, covered = np.random.default_rng(2), []
    weights, coefficients = rng.lognormal(-1, 1, 10), np.array([1, -0.5, 0])
    for _ in range(200):
        low, high = fit_weights(*simulate_sales_log(rng, weights, 3000, 3)).intervals.T
        below, above = fit_logit(*simulate_logit_log(rng, coefficients, 500, 4)).intervals.T
        covered.append(
            [np.mean((low < weights) & (weights < high)), np.mean((below < coefficients) & (coefficients < above))]
        )
    assert np.mean(covered, axis=0) == pytest.approx([0.95, 0.95], abs=0.025)


def compute_sandwich_errors(features, situations, chosen, clusters, coefficients):
    """Compute reference cluster-robust standard errors, for single choices with an outside option."""
    weights = pd.Series(np.exp(features @ coefficients))
    probabilities = (weights / (1 + weights.groupby(situations).transform("sum"))).to_numpy()
    means = pd.DataFrame(features * probabilities[:, None]).groupby(situations).sum().to_numpy()
    bread = np.linalg.inv(features.T @ (features * probabilities[:, None]) - means.T @ means)
    scores = pd.DataFrame(features * (chosen - probabilities)[:, None]).groupby(clusters).sum().to_numpy()
    return np.sqrt(np.diag(bread @ scores.T @ scores @ bread) * len(scores) / (len(scores) - 1))


def test_person_clustered_errors_match_sandwich_formula():
    dummies = pd.get_dummies(PANEL.item).to_numpy(float)
    features = np.column_stack([PANEL.price, dummies])
    log = (PANEL.situation.to_numpy(), PANEL.chosen.to_numpy())
    fit = fastmnl.fit_logit(features, *log, no_purchase=True, clusters=PANEL.person)
    assert fit.standard_errors == pytest.approx(
        compute_sandwich_errors(features, *log, PANEL.person.to_numpy(), fit.coefficients)
    )
    assert fastmnl.fit_demand(PANEL, ["price", "item"]).standard_errors[0] == pytest.approx(fit.standard_errors[0])
    items = fastmnl.fit_demand(PANEL)
    expected = compute_sandwich_errors(dummies, *log, PANEL.person.to_numpy(), np.log(items.weights))
    assert items.standard_errors / items.weights == pytest.approx(expected)
    assert items.notes == ["errors are clustered by person (150)"]


@pytest.mark.parametrize(
    ("name", "options", "features", "error"),
    [
        ("yogurt", {"situation_column": "obsID", "person_column": "id"}, "price feat brand", 0.05423),
        ("camera", {}, "price canon sony nikon panasonic pixels zoom video swivel wifi", 0.07045),
        ("tuna", {}, "price display item", 0.3801),
    ],
)
def test_clustered_errors_match_public_references(public_data, name, options, features, error):
    demand = fastmnl.fit_demand(fastmnl.read_log(public_data / f"{name}.csv", **options), features.split(), model="mnl")
    assert demand.standard_errors[0] == pytest.approx(error, rel=2e-4)
    assert any("one price effect does not fit" in note for note in demand.notes) == (name == "tuna")


def test_confidence_intervals_cover_under_weekly_shocks():
    covered = []
    for seed in range(4):
        store = transaction_logs.simulate_store(
            np.random.default_rng(seed),
            item_count=50,
            day_count=140,
            visitor_count=2000,
            late_listing_rate=0,
            stockout_rate=0,
            shock_sigma=0.3,
        )
        demand = fastmnl.fit_demand(store.daily.merge(store.footfall))
        truth = store.catalog.set_index("item").weight[demand.names]
        covered += ((demand.intervals[:, 0] < truth) & (truth < demand.intervals[:, 1])).tolist()
        assert demand.notes[1] == "errors are clustered by week (20)"
    assert 0.9 < np.mean(covered) < 0.99


def test_two_way_clustering_by_person_and_period():
    log = transaction_logs.simulate_priced_panel(np.random.default_rng(1), week_sigma=0.5)()
    assert "by person (150) and period (26)" in fastmnl.fit_demand(log, ["price", "item"]).notes[0]


@pytest.mark.parametrize("features", [None, "item"])
def test_repeat_buyers_increase_standard_errors(features):
    rng = np.random.default_rng(0)
    people = rng.integers(0, 30, 6000)
    lines = pd.DataFrame({"day": rng.integers(0, 60, 6000), "item": np.array(["a", "b"])[people % 2], "quantity": 1})
    identified, anonymous = (fastmnl.fit_demand(log, features) for log in (lines.assign(customer=people), lines))
    # Thirty people who each always buy one item have an effective sample size of thirty.
    assert identified.standard_errors[-1] / anonymous.standard_errors[-1] == pytest.approx((6000 / 30) ** 0.5, rel=0.25)
