"""Continuous prices for mixtures: speed and profit against SciPy's L-BFGS-B, and the gaps under the defaults.

The constants of the search were set on `TUNING_FAMILIES` and on `create_draws`, with seeds below 10.
"""

import itertools
from functools import partial

import numpy as np
import pytest

from bench.measure import format_ratio, format_seconds, time_call
from tests.support.mixture_prices import PriceProblem, create_draws, create_item_sensitivities, create_segments

TARGET_SPEEDUP = 2
SEEDS = range(100, 105)


def create_quality_ladder(seed, item_count, segment_count):
    """Return items whose cost rises with quality, which the less sensitive segments value more."""
    rng = np.random.default_rng(seed)
    qualities, sensitivities = rng.uniform(0, 3, item_count), rng.uniform(0.05, 0.4, (segment_count, 1))
    utilities = (0.5 + 0.1 / sensitivities) * qualities + rng.gumbel(0, 0.5, (segment_count, item_count)) - 2
    return PriceProblem(5 + 2 * qualities**2, utilities, sensitivities, rng.dirichlet(np.full(segment_count, 3.0)))


def create_niches(seed, item_count, segment_count):
    """Return segments that each favor a fifth of the items."""
    rng = np.random.default_rng(seed)
    shape = (segment_count, item_count)
    utilities = rng.normal(-2, 1, shape) + 4 * (rng.random(shape) < 0.2)
    sensitivities = rng.uniform(0.3, 1.5, (segment_count, 1))
    return PriceProblem(rng.uniform(1, 3, item_count), utilities, sensitivities, rng.dirichlet(np.ones(segment_count)))


TUNING_FAMILIES = {"independent utilities": create_segments, "sensitivities by item": create_item_sensitivities}
HELD_OUT_FAMILIES = {"quality ladder (held out)": create_quality_ladder, "niches (held out)": create_niches}
FAMILIES = TUNING_FAMILIES | HELD_OUT_FAMILIES


@pytest.fixture(scope="module", autouse=True)
def load_kernels():
    create_segments(0, 6, 3).solve(3)
    create_draws(0, 6, 100).solve(3, work_limit=2)


@pytest.mark.parametrize(("family", "item_count"), list(itertools.product(FAMILIES, [500, 3000])))
def test_speed_against_lbfgs(family, item_count, record_row, benchmark_call):
    problems = [FAMILIES[family](seed, item_count, 5) for seed in SEEDS]
    results, seconds = benchmark_call(
        "mixture-prices", lambda: [problem.solve() for problem in problems], call_count=len(problems)
    )
    baselines, baseline_durations = zip(*(time_call(problem.run_lbfgs) for problem in problems), strict=True)
    gains = [best.profit / profit - 1 for best, (profit, _) in zip(results, baselines, strict=True)]
    baseline_seconds = np.mean(baseline_durations)
    case = f"{item_count:,} items, {family}"
    row = {"Case": case, "fastmnl": format_seconds(seconds), "L-BFGS-B": format_seconds(baseline_seconds)}
    row |= {"Speedup": format_ratio(baseline_seconds / seconds), "Target": f"{TARGET_SPEEDUP}x"}
    row |= {"Profit over L-BFGS-B": f"{min(gains):.2%} to {max(gains):.2%}"}
    record_row("mixture-prices", row | {"Gap": f"{np.median([best.gap for best in results]):.1%}"})
    assert min(gains) >= -1e-9


@pytest.mark.speed
@pytest.mark.parametrize(
    ("case", "create", "capacity"),
    [
        ("12 items, 3 segments", partial(create_quality_ladder, 100, 12, 3), None),
        ("12 items, 5 segments, capacity 4", partial(create_niches, 100, 12, 5), 4),
        ("50 items, 5 segments", partial(create_quality_ladder, 100, 50, 5), None),
        ("50 items, 5 segments, capacity 4", partial(create_niches, 100, 50, 5), 4),
        ("4 items, 1,000 draws", partial(create_draws, 100, 4, 1000), None),
        ("20 items, 100 draws, capacity 4", partial(create_draws, 100, 20, 100), 4),
        ("20 items, 1,000 draws, capacity 4", partial(create_draws, 100, 20, 1000), 4),
        ("200 items, 1,000 draws", partial(create_draws, 100, 200, 1000), None),
        ("10,000 items, 1,000 draws, capacity 20", partial(create_draws, 100, 10_000, 1000), 20),
    ],
)
def test_gap_under_the_defaults(case, create, capacity, record_row):
    problem = create()
    best, seconds = time_call(problem.solve, capacity, max_prices=problem.costs + 60)
    record_row("mixture-price-gaps", {"Case": case, "Time": format_seconds(seconds), "Gap": f"{best.gap:.2%}"})
    assert problem.select_items(best.items).run_multistart(10, 60) <= best.profit * (1 + 1e-6)
