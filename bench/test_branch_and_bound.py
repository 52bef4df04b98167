"""Branch and bound for mixtures and side constraints, and latent class fits, on held-out seeds."""

import itertools
import statistics
from functools import partial

import numpy as np
import pandas as pd
import pytest

import fastmnl
from bench.measure import format_ratio, format_seconds, measure_median_time, time_call
from bench.numpy_baselines import solve_dinkelbach
from bench.search_baselines import fit_latent_class_em, solve_dinkelbach_milp, solve_mixture_milp
from fastmnl.estimation.latent_class.em import draw_memberships
from fastmnl.estimation.latent_class.estimate import DEFAULT_START_COUNT
from tests.support import mixture_instances

FIRST_SEED = 1000


def draw_clustered(rng, item_count, segment_count):
    """Draw a mixture in which each segment prefers a few of 12 categories, and price increases with quality."""
    quality = rng.normal(0, 0.6, item_count)
    prices = np.exp(0.5 * quality + rng.normal(0, 0.3, item_count))
    category_utilities = np.log(rng.dirichlet(np.full(12, 0.5), segment_count) + 0.01)[
        :, rng.integers(0, 12, item_count)
    ]
    sensitivities = rng.uniform(0.2, 1.2, (segment_count, 1))
    noise = rng.normal(0, 0.3, (segment_count, item_count))
    return (
        prices,
        np.exp(quality + category_utilities + noise - sensitivities * prices),
        rng.dirichlet(np.full(segment_count, 3)),
    )


FAMILIES = {"features": mixture_instances.draw_mixture, "clustered": draw_clustered}


@pytest.fixture(autouse=True, scope="module")
def _compiled_kernels():
    fastmnl.warmup("search")
    solve_mixture(*draw_constrained_problem(0, 100))


def solve_mixture(revenues, weights, shares, capacity=None, rules=None):
    return fastmnl.optimize(revenues, fastmnl.Mixture(weights, shares), capacity, rules=rules)


def draw_instances(family, item_count, segment_count, count):
    return [
        FAMILIES[family](np.random.default_rng(FIRST_SEED + seed), item_count, segment_count) for seed in range(count)
    ]


def draw_constrained_problem(seed, item_count):
    rng = np.random.default_rng(FIRST_SEED + seed)
    revenues, weights, shares = mixture_instances.draw_mixture(rng, item_count, 1)
    return revenues, weights / 10, shares, 30, mixture_instances.draw_rules(rng, revenues)


def benchmark_problems(benchmark_call, problems):
    """Return the solutions, and the mean seconds per problem."""
    return benchmark_call("search", lambda: [solve_mixture(*problem) for problem in problems], call_count=len(problems))


def time_against_highs(benchmark_call, problems, **options):
    """Return the mean seconds of fastmnl and of the MILP on HiGHS."""
    (solutions, seconds), baseline_durations = benchmark_problems(benchmark_call, problems), []
    for problem, solution in zip(problems, solutions, strict=True):
        (revenue, bound), duration = time_call(solve_mixture_milp, *problem, **options)
        baseline_durations.append(duration)
        assert solution.proven
        assert revenue <= solution.upper_bound * (1 + 1e-5)
        assert solution.revenue <= bound * (1 + 1e-5)
    return seconds, statistics.mean(baseline_durations)


@pytest.mark.parametrize("family", FAMILIES)
def test_segments_against_highs(benchmark_call, record_comparison, family):
    fastmnl_seconds, baseline_seconds = time_against_highs(
        benchmark_call, [(*instance, 10) for instance in draw_instances(family, 100, 5, 3)]
    )
    record_comparison(
        "search", f"100 items, 5 segments, K = 10, {family}", fastmnl_seconds, "HiGHS, MILP", baseline_seconds
    )


def test_rules_against_highs(benchmark_call, record_comparison):
    label = "1,000 items, widths and five more rules"
    problems = [draw_constrained_problem(seed, 1000) for seed in range(3)]
    fastmnl_seconds, baseline_seconds = time_against_highs(benchmark_call, problems, time_limit=3)
    record_comparison("search", label, fastmnl_seconds, "HiGHS, MILP, stopped at 3 s", baseline_seconds)
    durations = []
    for problem in problems:
        revenues, weights, _, capacity, rules = problem
        revenue, duration = time_call(solve_dinkelbach_milp, revenues, weights[0], capacity, rules)
        assert solve_mixture(*problem).revenue == pytest.approx(revenue, rel=2e-4)
        durations.append(duration)
    record_comparison(
        "search", label, fastmnl_seconds, "HiGHS, one knapsack per Dinkelbach iteration", statistics.mean(durations)
    )


def test_million_items_with_rules(benchmark_call, record_row):
    problems = [draw_constrained_problem(seed, 10**6) for seed in range(3)]
    (solutions, fastmnl_seconds), baseline_durations = benchmark_problems(benchmark_call, problems), []
    assert all(solution.proven for solution in solutions)
    for revenues, weights, _, capacity, _ in problems:
        baseline_durations.append(
            measure_median_time(partial(solve_dinkelbach, revenues, weights[0], capacity), min_seconds=0)
        )
    label = "1,000,000 items, widths and five more rules"
    baseline_seconds = statistics.mean(baseline_durations)
    row = {"Case": label, "fastmnl": format_seconds(fastmnl_seconds), "Baseline": "NumPy Dinkelbach, with no rules"}
    record_row(
        "search",
        row
        | {
            "Baseline time": format_seconds(baseline_seconds),
            "Speedup": f"{format_ratio(fastmnl_seconds / baseline_seconds)} slower",
        },
    )


def record_optimality(record_row, label, problems):
    solutions, durations = zip(*(time_call(solve_mixture, *problem) for problem in problems), strict=True)
    gains = []
    for (revenues, weights, shares, capacity), solution in zip(problems, solutions, strict=True):
        mean_weight_solution = fastmnl.optimize(revenues, shares @ weights, capacity)
        gains.append(
            solution.revenue
            / fastmnl.expected_revenue(revenues, fastmnl.Mixture(weights, shares), mean_weight_solution.items)
        )
    row = {
        "Case": label,
        "Proven": f"{sum(solution.proven for solution in solutions)} of {len(solutions)}",
        "Median": format_seconds(statistics.median(durations)),
        "Maximum": format_seconds(max(durations)),
        "Maximum gap": f"{max(solution.gap for solution in solutions):.2%}",
        "Gain over mean weights": f"{statistics.mean(gains) - 1:.1%}",
    }
    record_row("proofs", row)
    return solutions


def solve_public_instances(record_row, path, label):
    """Solve the instances in `path`, and check that each reaches its published revenue."""
    with np.load(path) as data:
        names = sorted({key.split("/")[0] for key in data})
        problems = [(*(data[f"{name}/{part}"] for part in ("revenues", "weights", "shares")), None) for name in names]
        published = [data[f"{name}/best"] for name in names]
    solutions = record_optimality(record_row, label, problems)
    assert all(solution.revenue >= revenue - 1e-8 for solution, revenue in zip(solutions, published, strict=True))
    return solutions


@pytest.mark.speed
def test_public_instances(record_row, public_data):
    label = "Public benchmark: 50 to 200 items, 5 to 25 segments"
    solve_public_instances(record_row, public_data / "mixtures.npz", label)


@pytest.mark.speed
@pytest.mark.parametrize(
    ("family", "item_count", "segment_count", "capacity", "count"),
    [
        ("features", 200, 10, 20, 20),
        ("clustered", 200, 10, 20, 20),
        ("features", 1000, 5, 20, 20),
        ("clustered", 1000, 5, 20, 20),
        ("features", 100_000, 5, 20, 1),
        ("features", 200, 1000, 10, 1),
    ],
)
def test_optimality_under_default_limits(record_row, family, item_count, segment_count, capacity, count):
    label = f"{item_count:,} items, {segment_count:,} segments, K = {capacity}, {family}"
    record_optimality(
        record_row,
        label,
        [(*instance, capacity) for instance in draw_instances(family, item_count, segment_count, count)],
    )


CAMERA_FEATURES = ["canon", "sony", "nikon", "panasonic", "pixels", "zoom", "video", "swivel", "wifi", "price"]
SURVEYS = {
    "electricity": (["pf", "cl", "loc", "wk", "tod", "seas"], "id", "choice", 4),
    "camera": (CAMERA_FEATURES, "respondent", "chosen", 5),
}


@pytest.mark.parametrize("survey", SURVEYS)
@pytest.mark.parametrize("segment_count", [2, 4])
def test_latent_classes_against_em(benchmark_call, record_comparison, public_data, survey, segment_count):
    column_names, person_column, choice_column, choice_set_size = SURVEYS[survey]
    log = pd.read_csv(public_data / f"{survey}.csv")
    features = np.ascontiguousarray(log[column_names], float)
    situations = np.arange(len(log)) // choice_set_size
    fastmnl.fit_segments(features, situations, log[choice_column], log[person_column], 2, starts=1)
    arguments = features, situations, log[choice_column], log[person_column], segment_count
    fit, fastmnl_seconds = benchmark_call("latent-classes", partial(fastmnl.fit_segments, *arguments))

    person_indices = pd.factorize(log[person_column])[0][::choice_set_size]
    choices = log[choice_column].to_numpy().reshape(-1, choice_set_size).argmax(axis=1)
    pooled = fastmnl.fit_logit(features, situations, log[choice_column]).coefficients
    data = (features.reshape(-1, choice_set_size, len(column_names)), choices, person_indices, pooled)
    rng = np.random.default_rng(0)
    starts = [draw_memberships(rng, segment_count, person_indices.max() + 1) for _ in range(DEFAULT_START_COUNT)]
    em_log_likelihood, baseline_seconds = time_call(lambda: max(fit_latent_class_em(*data, start) for start in starts))
    assert fit.log_likelihood >= em_log_likelihood - 1e-3
    label = f"{survey.capitalize()} survey, {segment_count} segments: log-likelihood {fit.log_likelihood:,.3f}"
    record_comparison("latent-classes", label, fastmnl_seconds, "EM in NumPy", baseline_seconds)


def build_camera_catalog():
    """Build every feature combination of one brand at three prices. The unit cost is 0.5, plus 0.2 per feature."""
    rows = []
    for features in itertools.product((0, 1), repeat=5):
        for price in (1.29, 2.04, 2.79):
            margin = price - 0.5 - 0.2 * sum(features)
            rows.append(("".join(map(str, features)), 1, 0, 0, 0, *features, price, margin))
    return pd.DataFrame(rows, columns=["item", *CAMERA_FEATURES, "revenue"])


def test_segmentation_gain(record_row, public_data):
    """Cross-validate in two folds: optimize on one, and evaluate with six segments fitted to the other."""
    log = fastmnl.read_log(public_data / "camera.csv", item_column="alt", no_purchase_item="5")
    folds = log.split(0.5)
    reference_demands = [fastmnl.fit_demand(fold, CAMERA_FEATURES, segments=6) for fold in folds]
    cameras = fastmnl.read_catalog(build_camera_catalog(), ladder=True)
    for segment_count in (1, 2, 3, 4, 6):
        score = profit = predicted_gain = 0
        for training_fold, test_fold, reference_demand in zip(folds, folds[::-1], reference_demands[::-1], strict=True):
            demand = fastmnl.fit_demand(training_fold, CAMERA_FEATURES, segments=segment_count)
            assortment = fastmnl.optimize(cameras, demand, 4, groups="item", group_limits=1)
            assert assortment.proven
            mnl_assortment = fastmnl.optimize(
                cameras, fastmnl.fit_demand(training_fold, CAMERA_FEATURES), 4, groups="item", group_limits=1
            )
            predicted_gain += (
                assortment.revenue / fastmnl.expected_revenue(cameras, demand, mnl_assortment.items) - 1
            ) / 2
            score += demand.score(test_fold)
            profit += fastmnl.expected_revenue(cameras, reference_demand, assortment.items) / 2
        row = {
            "Segments": segment_count,
            "Held-out log-likelihood": f"{score:,.0f}",
            "In-sample gain over MNL": f"{predicted_gain:.1%}",
            "Out-of-sample profit per customer": f"{profit:.3f}",
        }
        record_row("segmentation-gain", row)
