"""The US car market of Berry, Levinsohn and Pakes (1995), against solutions by linear programming."""

import pandas as pd
import pytest

import fastmnl

BEST_FIVE = ["5449", "5483", "5489", "5505", "5569"]
BEST_TEN = sorted([*BEST_FIVE, "5441", "5455", "5456", "5458", "5460"])


@pytest.mark.parametrize(
    ("capacity", "expected_revenue", "expected_names"),
    [(5, 0.185117585386123, BEST_FIVE), (10, 0.288766719899271, BEST_TEN)],
)
def test_1990_market_capacity_matches_linear_program(public_data, cli, capacity, expected_revenue, expected_names):
    path = public_data / "cars-1990.csv"
    best = fastmnl.optimize(path, capacity=capacity)
    printed = cli("optimize", path, "-k", capacity, as_json=True)
    assert sorted(best.names) == sorted(printed["items"]) == expected_names
    assert [best.revenue, printed["revenue"]] == pytest.approx([expected_revenue] * 2, rel=1e-12)


def test_1990_market_group_limits_match_linear_program(public_data, cli):
    path = public_data / "cars-1990.csv"
    best = fastmnl.optimize(path, capacity=10, groups="firm", group_limits=1)
    printed = cli("optimize", path, "-k", 10, "--group-column", "firm", "--group-limit", 1, as_json=True)
    assert [best.revenue, printed["revenue"]] == pytest.approx([0.210650814840973] * 2, rel=1e-12)


def test_pooled_years_match_linear_program(public_data, cli):
    path = public_data / "cars.csv"
    cars = pd.read_csv(path)
    revenues = [
        fastmnl.optimize(cars.revenue, cars.weight, 100).revenue,
        fastmnl.optimize(path, capacity=100).revenue,
        cli("optimize", path, "-k", 100, as_json=True)["revenue"],
    ]
    assert revenues == pytest.approx([2.86444400860353] * 3, rel=1e-12)
