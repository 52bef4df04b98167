"""Latent-class estimates against a reference likelihood, and their use in optimization and evaluation."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp

import fastmnl
from fastmnl import Mixture
from tests.conftest import EXAMPLES
from tests.support import mixture_instances

SURVEY = pd.read_csv(EXAMPLES / "survey.csv")
TEAS = pd.read_csv(EXAMPLES / "catalog.csv")
CAMERA = ["canon", "sony", "nikon", "panasonic", "pixels", "zoom", "video", "swivel", "wifi", "price"]


def build_features(table):
    return np.column_stack([table.price, table.kind == "green", table.kind == "herbal", np.ones(len(table))])


def fit_survey(segments, survey=SURVEY, **options):
    tasks = survey.respondent * 100 + survey.task
    return fastmnl.fit_segments(
        build_features(survey), tasks, survey.chosen, survey.respondent, segments, True, **options
    )


def compute_joint_log_likelihoods(coefficients, shares):
    """Return log(share * probability of the respondent's choices), shape (segment_count, person_count)."""
    utilities = (coefficients @ build_features(SURVEY).T).reshape(len(shares), 150, 8, 3)
    chosen = (utilities * SURVEY.chosen.to_numpy().reshape(150, 8, 3)).sum(axis=3)
    return (chosen - np.log1p(np.exp(utilities).sum(axis=3))).sum(axis=2) + np.log(shares)[:, None]


@pytest.fixture(scope="module")
def demand():
    return fastmnl.fit_demand(SURVEY, ["price", "kind"], segments=3)


def test_latent_class_standard_errors_match_hessian():
    fit = fit_survey(2, starts=3)
    joint = compute_joint_log_likelihoods(fit.coefficients, fit.shares)
    assert fit.log_likelihood == pytest.approx(logsumexp(joint, axis=0).sum())
    assert pytest.approx(np.exp(joint - logsumexp(joint, axis=0))) == fit.memberships.T

    def compute_person_log_likelihoods(point):
        return logsumexp(compute_joint_log_likelihoods(point[:8].reshape(2, 4), [point[8], 1 - point[8]]), axis=0)

    def compute_scores(point):
        return (
            np.array(
                [
                    compute_person_log_likelihoods(point + step) - compute_person_log_likelihoods(point - step)
                    for step in steps
                ]
            )
            / 2e-4
        )

    steps = 1e-4 * np.eye(9)
    optimum = np.append(fit.coefficients, fit.shares[0])
    scores = compute_scores(optimum)
    assert np.abs(scores.sum(axis=1)).max() < 0.05
    inverse = np.linalg.inv(
        [(compute_scores(optimum - step) - compute_scores(optimum + step)).sum(axis=1) / 2e-4 for step in steps]
    )
    variances = np.maximum(np.diag(inverse), np.diag(inverse @ scores @ scores.T @ inverse) * 150 / 149)
    assert np.append(fit.standard_errors, fit.share_errors[0]) == pytest.approx(np.sqrt(variances), rel=0.01)


def test_cross_validation_recovers_true_segments(demand):
    fit = fit_survey("auto", starts=4)
    truth = pd.read_csv(EXAMPLES / "respondents.csv").iloc[[1, 0, 2]]
    coefficients = np.column_stack([truth.price, truth["kind=green"], truth["kind=herbal"], -truth.none])
    assert list(fit.held_out) == [1, 2, 3, 4, 5]
    assert (np.abs(fit.coefficients - coefficients) < 2.5 * fit.standard_errors).all()
    assert demand.coefficients == pytest.approx(fit.coefficients, abs=1e-3)
    assert demand.people == list(map(str, fit.people))


def test_one_segment_matches_conditional_logit():
    pooled = fastmnl.fit_demand(SURVEY, ["price", "kind"])
    assert fit_survey(1).coefficients[0] == pytest.approx(pooled.coefficients, abs=1e-4)


def test_sample_weight_matches_duplicated_person():
    doubled = pd.concat([SURVEY, SURVEY[SURVEY.respondent <= 50].eval("respondent = respondent + 1000")])
    survey = SURVEY.assign(w=np.where(SURVEY.respondent <= 50, 2, 1))
    expected = fit_survey(2, doubled.sample(frac=1, random_state=0), starts=3).coefficients
    assert fit_survey(2, sample_weights=survey.w, starts=3).coefficients == pytest.approx(expected, abs=0.01)
    log = fastmnl.read_log(survey, sample_weight_column="w")
    weighted = fastmnl.fit_demand(log, ["price", "kind"], segments=2)
    assert weighted.coefficients == pytest.approx(expected, abs=0.01)
    assert weighted.score(log) == pytest.approx(weighted.log_likelihood)


@pytest.mark.parametrize(
    ("file", "features", "published"),
    [
        ("electricity.csv", ["pf", "cl", "loc", "wk", "tod", "seas"], [-4526.829, -4298.028, -4138.637]),
        ("camera.csv", CAMERA, [-5809.360, -5420.091, -5269.411]),
    ],
)
def test_public_surveys_reach_best_known_log_likelihoods(public_data, file, features, published):
    log = fastmnl.read_log(public_data / file, situation_column="chid" if "pf" in features else None)
    actual = [fastmnl.fit_demand(log, features, segments=segments).log_likelihood for segments in (2, 3, 4)]
    assert actual == pytest.approx(published, abs=1e-3)


def test_segmented_demand_is_saved_scored_and_optimized(demand, tmp_path):
    demand.save(tmp_path / "demand.npz")
    assert fastmnl.Demand.load(tmp_path / "demand.npz") == demand
    assert demand.score(SURVEY) == pytest.approx(demand.log_likelihood)
    weights = np.exp(demand.coefficients @ build_features(TEAS).T)
    optimum = mixture_instances.compute_optimal_revenue(TEAS.revenue.to_numpy(), weights, demand.customer_shares, 4)
    fitted = demand.apply(TEAS).to_frame()
    for arguments in ((TEAS, demand), (fitted, None), (TEAS[::-1], fitted)):
        best = fastmnl.optimize(*arguments, 4)
        assert best.revenue == pytest.approx(optimum)
        market = fastmnl.Market(*arguments)
        market.show(best.names, 10)
        assert market.expected_income == pytest.approx(10 * optimum)
    pooled = fastmnl.fit_demand(SURVEY, ["price", "kind"])
    assert fastmnl.optimize(fitted, pooled, 4) == fastmnl.optimize(TEAS, pooled, 4)


def test_evaluation_interval_matches_delta_method(demand, monkeypatch):
    monkeypatch.setattr(fastmnl.SegmentedDemand, "_estimate_weights", lambda *_: None)
    current_items = TEAS.item[[0, 1, 8]].tolist()
    actual = fastmnl.evaluate(TEAS, demand, {"Assam": 5.5, "Sencha": 6.0}, current=current_items, unlisted="delist")

    def compute_gain(point):
        def compute_profit(assortment):
            utilities = point[:12].reshape(3, 4) @ build_features(assortment).T
            return mixture_instances.compute_revenues(
                np.ones((1, len(assortment))),
                (assortment.price - assortment.cost).values,
                np.exp(utilities),
                point[12:],
            )[0]

        return compute_profit(TEAS.loc[[0, 4]].assign(price=[5.5, 6.0])) - compute_profit(TEAS.loc[[0, 1, 8]])

    point = np.append(demand.estimates, demand.customer_shares)
    gradient = np.array([compute_gain(point + step) - compute_gain(point - step) for step in 1e-6 * np.eye(15)]) / 2e-6
    margin = demand.quantile * np.sqrt(gradient @ demand.covariance @ gradient)
    assert actual.interval == pytest.approx((compute_gain(point) - margin, compute_gain(point) + margin))
    on_arrays = fastmnl.evaluate([4, 9], Mixture([[1, 1], [3, 0]]), [1])
    assert (on_arrays.current_revenue, on_arrays.proposed_revenue) == pytest.approx((11 / 3, 2.25))


def simulate_household_log():
    """Simulate two segments of households. The first purchases twice as often, and never buys the last item."""
    rng = np.random.default_rng(0)
    probabilities = np.array([[0.6, 0.3, 0.1, 0], [0.05, 0.15, 0.3, 0.5]])
    lines = [
        (f"2026-01-{day + 1:02}", f"h{household}", "abcd"[rng.choice(4, p=probabilities[household % 2])], 1)
        for day in range(24)
        for household in range(200)
        if household % 2 == 0 or (day + household // 2) % 2
    ]
    return pd.DataFrame(lines, columns=["date", "household", "item", "quantity"]), probabilities


def test_transaction_log_recovers_household_segments():
    lines, probabilities = simulate_household_log()
    footfall = pd.DataFrame({"date": lines.date.unique(), "visitors": 600})
    fitted = fastmnl.fit_demand(fastmnl.read_log(lines, footfall=footfall), segments=2, holdout=0.25)
    frequent = fitted.customer_shares.argmax()
    assert fitted.shares == pytest.approx([0.5, 0.5], abs=0.01)
    assert fitted.customer_shares[frequent] == pytest.approx(2 / 3, abs=0.01)
    members = pd.DataFrame(fitted.members()).set_index("person").segment
    assert (members[[f"h{household}" for household in range(0, 200, 2)]] == frequent + 1).all()
    assert "weakly identified" in fitted.notes[-1]
    assert fitted.holdout > fitted.holdout.baseline
    # Items that are absent from the catalog remain in the choice set.
    revenue = fastmnl.expected_revenue({"item": ["a", "d"], "revenue": [1, 10]}, fitted)
    assert revenue == pytest.approx(0.25 * np.array([2, 1]) / 3 @ probabilities[:, [0, 3]] @ [1, 10], rel=0.06)
    with pytest.raises(fastmnl.InputError, match="no_purchase_share"):
        fastmnl.optimize({"item": ["a"], "revenue": [1]}, fastmnl.fit_demand(lines, segments=2))


@pytest.mark.parametrize("seed", range(12))
def test_grid_prices_match_brute_force(seed):
    rng = np.random.default_rng(seed)
    costs = rng.uniform(1, 7, 3)
    utilities = rng.normal(2, 2, (3, 3))
    sensitivities = rng.uniform(-0.1 if seed % 4 == 0 else 0.4, 2, (3, 1 if seed % 2 else 3))
    max_prices = rng.uniform(3, 14, 3)
    include = [0] if seed % 3 == 0 else []
    shares = rng.dirichlet(np.ones(3))
    price_grids = [
        np.arange(0.99, max_price).tolist() + [0] * (item not in include) for item, max_price in enumerate(max_prices)
    ]

    def compute_profit(prices):
        weights = np.exp(utilities - sensitivities * prices) * np.sign(prices) / 2
        return shares @ (weights @ (prices - costs) / (1 + weights.sum(axis=1)))

    optimum = max(compute_profit(np.array(prices)) for prices in itertools.product(*price_grids) if 0 in prices)
    mixture = Mixture(utilities=utilities, shares=shares)
    options = {"max_prices": max_prices, "endings": 0.99, "include": include, "no_purchase_weight": 2.0, "gap": 0}
    best = fastmnl.optimize_prices(costs, mixture, sensitivities, 2, **options)
    assert best.profit == pytest.approx(optimum) == best.upper_bound
    assert compute_profit(np.bincount(best.items, best.prices, 3)) == pytest.approx(optimum)


def test_continuous_prices_of_identical_segments_match_mnl_optimum():
    exact = fastmnl.optimize_prices([1, 2, 30], [3, 1, 4], [1, 0.5, 0.1], 2)
    twice = fastmnl.optimize_prices([1, 2, 30], Mixture(utilities=[[3, 1, 4]] * 2), [1, 0.5, 0.1], 2)
    assert twice.items.tolist() == exact.items.tolist()
    assert twice.profit == pytest.approx(exact.profit, rel=1e-12)


def test_cli_fits_optimizes_and_prices_from_survey(cli, demand):
    options = ["--features", "price,kind", "--segments", "3", "--catalog", EXAMPLES / "catalog.csv"]
    cli("fit", EXAMPLES / "survey.csv", *options, "-o", "fitted.csv", "--members", "members.csv")
    assert pd.read_csv("members.csv").segment_2.to_numpy() == pytest.approx(demand.memberships[:, 1])
    best = cli("optimize", "fitted.csv", "-k", 3, as_json=True)
    assert best["proven"]
    assert best["revenue"] == pytest.approx(fastmnl.optimize(TEAS, demand, 3).revenue)
    cli("price", "fitted.csv", "-k", 3, "--ending", 0.99, "-o", "priced.csv")
    priced = pd.read_csv("priced.csv")
    assert priced.price.between(3, 9).all()
    actual = cli("evaluate", "fitted.csv", "priced.csv", as_json=True)
    assert actual["proposed_revenue"] == pytest.approx(priced.revenue @ priced.probability)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fastmnl.fit_demand(EXAMPLES / "sales.csv", segments=2), "has no person column"),
        (lambda: fastmnl.fit_demand(SURVEY, "price", segments=0), "segments is 0"),
        (lambda: fastmnl.fit_demand(SURVEY, "price", segments="many"), "or 'auto'"),
        (lambda: fit_survey(range(2, 10**9)), "the limit is 50"),
        (lambda: fit_survey(31), "150 people are too few"),
        (lambda: fit_survey(2, SURVEY[SURVEY.task == 1]), "only once"),
        (lambda: fit_survey(2, sample_weights=SURVEY.task), "as on the person's first row"),
        (lambda: fastmnl.fit_segments([0, 1], [0, 0], [3, 4], [1, 2], 2), "people differs"),
        (lambda: fastmnl.fit_segments([0, 1], [0, 0], [3, 4], [1, 1], 1).mixture([[1]]), "no scale"),
        (lambda: fastmnl.optimize(TEAS.assign(segment_1_weight=1)), "for segments and for all customers"),
        (lambda: fastmnl.optimize({"item": ["a"], "revenue": [1], "segment_a_weight": [1]}), "'segment_a_share'"),
        (lambda: fastmnl.optimize_prices([1], Mixture([[1], [2]]), [1, 0]), "need max_prices"),
        (lambda: fastmnl.optimize_prices([1, 1], Mixture(np.ones((2, 2))), [1, 2]), "by segment or by item"),
    ],
)
def test_invalid_input_error_names_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
