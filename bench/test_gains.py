"""The bias and the coverage of the gains that `evaluate` reports, in simulated stores with few sales per item."""

import numpy as np
import pytest

from tests.support.slow_items import (
    CURRENT_ASSORTMENTS,
    WEIGHT_DISTRIBUTIONS,
    evaluate_item_prices,
    evaluate_optimum,
    simulate_store,
)

FIRST_SEED = 1000
RUN_COUNT = 15
DISTRIBUTIONS = {"Development": list(WEIGHT_DISTRIBUTIONS)[:4], "Held out": list(WEIGHT_DISTRIBUTIONS)[4:]}
FITS = [(None, False), (["price", "item"], False), (None, True)]
"""The features, and whether a fitted catalog replaces the demand. Runs use these in turn."""


def summarize_runs(runs):
    """Return the means of the true relative gain, both biases, the coverage and the certification rate."""
    rows = []
    for evaluation, gain, current_revenue in runs:
        low, high = evaluation.interval
        relative_gain = gain / current_revenue
        raw_bias = (evaluation.uncorrected_gain - gain) / current_revenue
        rows.append([relative_gain, raw_bias, evaluation.relative_gain - relative_gain, low <= gain <= high, low > 0])
    return np.mean(rows, axis=0)


def format_summary(means):
    names = ["True gain", "Bias, uncorrected", "Bias", "Coverage", "Certified"]
    return dict(zip(names, map(format, means, ["+.1%"] * 3 + [".0%"] * 2, strict=True), strict=True))


@pytest.mark.parametrize("family", DISTRIBUTIONS)
def test_assortment_gains(record_row, family):
    summaries = {}
    for current in CURRENT_ASSORTMENTS:
        runs = []
        for distribution in DISTRIBUTIONS[family]:
            for run in range(RUN_COUNT):
                features, uses_fitted_catalog = FITS[run % len(FITS)]
                store = simulate_store(FIRST_SEED + run, distribution, current)
                runs.append(evaluate_optimum(store, features, uses_fitted_catalog=uses_fitted_catalog))
        summaries[current] = summarize_runs(runs)
        record_row("gains", {"Weights": family, "Current assortment": current} | format_summary(summaries[current]))
    _, _, bias, coverage, _ = np.mean(list(summaries.values()), axis=0)
    assert abs(bias) <= 0.03
    assert coverage >= 0.9
    assert summaries["optimal"][-1] <= 0.05


@pytest.mark.parametrize("spread", [0, 0.2, 0.4])
def test_price_gains(record_row, spread):
    means = summarize_runs(evaluate_item_prices(FIRST_SEED + run, sensitivity_spread=spread) for run in range(40))
    record_row("price-gains", {"Deviation of log sensitivity": f"{spread:g}"} | format_summary(means))
    assert abs(means[2]) <= 0.03
