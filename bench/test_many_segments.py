"""The optimality gap for many segments under the default limits, with HiGHS on the textbook MILP at equal time."""

import statistics
from functools import partial

import numpy as np
import pytest

import fastmnl
from bench.measure import format_seconds, time_call
from bench.search_baselines import solve_mixture_milp
from bench.test_branch_and_bound import FIRST_SEED, draw_clustered, solve_mixture, solve_public_instances
from tests.support.mixture_instances import draw_conjoint, draw_mixture, draw_sparse, draw_uniform

pytestmark = pytest.mark.speed

MIN_BASELINE_SECONDS = 1.0
"""HiGHS gets at least this long, because it needs some time to report any bound."""
MAX_BASELINE_ENTRIES = 200_000
"""Beyond this many items times segments, HiGHS overruns its time limit before it solves the root."""
MISSES_TARGET = pytest.mark.xfail(reason="the default work limit leaves a gap above the target")


def draw_correlated(rng, item_count, segment_count):
    """Draw a mixed logit with correlated coefficients for five attributes of three levels, and a lognormal price."""
    levels = rng.integers(0, 3, (item_count, 5))
    features = np.hstack([levels == 1, levels == 2])
    costs = 0.5 + 0.15 * levels.sum(axis=1)
    prices = costs * rng.choice([1.3, 1.6, 2.0], item_count)
    factors = rng.normal(size=(segment_count, 3)) @ rng.normal(0, 0.6, (3, 10))
    part_worths = np.repeat([0.5, 0.9], 5) + factors + rng.normal(0, 0.8, (segment_count, 10))
    outside_utilities = rng.normal(1, 2, (segment_count, 1))
    utilities = part_worths @ features.T - rng.lognormal(0.7, 0.5, (segment_count, 1)) * prices - outside_utilities
    return prices - costs, np.exp(utilities), np.full(segment_count, 1 / segment_count)


FAMILIES = {
    "features": draw_mixture,
    "uniform, v0 = 10": partial(draw_uniform, no_purchase_weight=10),
    "uniform, v0 = 5": partial(draw_uniform, no_purchase_weight=5),
    "sparse": draw_sparse,
    "conjoint": draw_conjoint,
    "clustered (held out)": draw_clustered,
    "correlated (held out)": draw_correlated,
}
DENSE_CASES = [
    ("features", 200, 50, 10),
    ("features", 200, 200, 10),
    ("features", 200, 1000, 10),
    ("features", 1000, 25, 20),
    ("uniform, v0 = 10", 500, 50, 20),
    ("uniform, v0 = 10", 1000, 100, 25),
    ("uniform, v0 = 5", 100, 1000, 10),
]


@pytest.fixture(autouse=True, scope="module")
def _compiled_kernels():
    fastmnl.warmup("search")


def measure_gap(record_row, family, item_count, segment_count, capacity, target):
    """Solve one instance, record it beside HiGHS, and return its gap."""
    problem = *FAMILIES[family](np.random.default_rng(FIRST_SEED), item_count, segment_count), capacity
    solution, seconds = time_call(solve_mixture, *problem)
    row = {"Items, segments, K": f"{item_count:,}, {segment_count:,}, {capacity}", "Family": family}
    row |= {"Gap": f"{solution.gap:.2%}", "Target": f"{target:.0%}", "Time": format_seconds(seconds)}
    baseline = "Not run"
    if item_count * segment_count <= MAX_BASELINE_ENTRIES:
        revenue, bound = solve_mixture_milp(*problem, time_limit=max(seconds, MIN_BASELINE_SECONDS))
        assert revenue <= solution.upper_bound * (1 + 1e-4)
        baseline = f"{bound / revenue - 1:.1%}" if revenue > 0 and np.isfinite(bound) else "No solution"
    record_row("many-segments", row | {"Gap of HiGHS": baseline})
    return solution.gap


def test_dense_families(record_row):
    gaps = [measure_gap(record_row, *case, target=0.01) for case in DENSE_CASES]
    assert max(gaps) <= 0.01
    assert statistics.median(gaps) <= 0.003


@pytest.mark.parametrize(
    ("family", "item_count", "segment_count", "capacity", "target"),
    [
        ("sparse", 100, 100, 10, 0.05),
        ("features", 100_000, 5, 20, 0.02),
        ("clustered (held out)", 500, 200, 15, 0.01),
        ("correlated (held out)", 300, 2000, 3, 0.01),
        ("correlated (held out)", 500, 1000, 10, 0.01),
        pytest.param("correlated (held out)", 2000, 500, 5, 0.01, marks=MISSES_TARGET),
        ("conjoint", 300, 500, 5, 0.01),
    ],
)
def test_other_families(record_row, family, item_count, segment_count, capacity, target):
    assert measure_gap(record_row, family, item_count, segment_count, capacity, target) <= target


def test_held_out_public_instances(record_row, public_data):
    solutions = solve_public_instances(
        record_row, public_data / "mixtures-2.npz", "Public benchmark, 35 more instances"
    )
    assert max(solution.gap for solution in solutions) <= 0.01
