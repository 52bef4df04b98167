import math
import tracemalloc
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st

from fastmnl import FastmnlError, InfeasibleError, InputError, choice_probabilities, expected_revenue, optimize
from tests.optimization.random_problems import draw_constraints
from tests.support import catalogs
from tests.support.oracles import (
    compute_exact_revenue,
    is_certified_optimal,
    is_feasible,
    solve_by_enumeration,
    solve_linear_program,
)


def assert_matches_brute_force(revenues, weights, capacity, options, no_purchase_weight=1.0, utilities=None):
    expected = solve_by_enumeration(revenues, weights, capacity, no_purchase_weight, **options)
    preferences = {"weights": weights} if utilities is None else {"utilities": utilities}
    call = {"capacity": capacity, "no_purchase_weight": no_purchase_weight, **preferences, **options}
    if expected is None:
        with pytest.raises(InfeasibleError, match="min_size"):
            optimize(revenues, **call)
        return
    best = optimize(revenues, **call)
    items = best.items.tolist()
    assert items == sorted(set(items))
    assert is_feasible(items, capacity, **options)
    attained = compute_exact_revenue(revenues, weights, items, no_purchase_weight)
    # With negative revenues, the rounding error is relative to the terms and not to their sum.
    slack = compute_exact_revenue(np.abs(revenues), weights, items, no_purchase_weight) + abs(expected)
    assert expected - attained <= slack / 10**12
    assert abs(Fraction(best.revenue) - attained) <= slack / 10**12 + Fraction(1e-300) * Fraction(
        1 + max(np.abs(revenues), default=0)
    )


@settings(max_examples=400)
@given(
    st.lists(st.tuples(st.integers(-3, 9), st.sampled_from([0, 0.1, 0.25, 0.5, 1, 2, 1e6])), max_size=7),
    st.integers(0, 8),
    st.integers(0, 2**32),
)
def test_matches_brute_force_with_ties(items, capacity, seed):
    revenues = [float(r) for r, _ in items]
    weights = [w for _, w in items]
    options = draw_constraints(np.random.default_rng(seed), len(items), capacity)
    assert_matches_brute_force(revenues, weights, capacity, options)


@pytest.mark.parametrize("decades", [1, 25, 300])
def test_matches_brute_force_at_any_scale(decades):
    rng = np.random.default_rng(decades)
    for _ in range(300):
        item_count, capacity = rng.integers(1, 7, size=2).tolist()
        revenues = rng.normal(1, 1, item_count) * 10.0 ** rng.uniform(-decades, decades)
        spread = rng.choice([1, decades])
        weights = 10.0 ** np.clip(rng.uniform(-decades, decades) + rng.uniform(-spread, spread, item_count), -307, 307)
        outside = 10.0 ** rng.uniform(-decades, decades) if rng.random() < 0.5 else 1.0
        assert_matches_brute_force(revenues, weights, capacity, draw_constraints(rng, item_count, capacity), outside)


def test_matches_brute_force_on_huge_utilities():
    rng = np.random.default_rng(0)
    for _ in range(200):
        item_count, capacity = rng.integers(1, 6, size=2).tolist()
        utilities = rng.choice(rng.choice([-1500, -800, 0, 800, 1500], 2), item_count) + rng.normal(size=item_count)
        weights = [Fraction(Decimal(utility).exp()) for utility in utilities]
        options = draw_constraints(rng, item_count, capacity)
        assert_matches_brute_force(rng.normal(2, 2, item_count), weights, capacity, options, utilities=utilities)


@pytest.mark.parametrize(
    "family", [catalogs.draw_uniform, catalogs.draw_retail, catalogs.draw_tied, catalogs.draw_losses]
)
def test_matches_linear_program(family):
    rng = np.random.default_rng(1)
    for _ in range(10):
        revenues, weights = family(rng, 600)
        capacity = int(rng.choice([1, 10, 100, 600]))
        options = draw_constraints(rng, 600, capacity)
        if np.ndim(options.get("group_limits")):
            options["group_limits"] = options["group_limits"][: options["groups"].max() + 1]
        expected = solve_linear_program(revenues, weights, capacity, **options)
        if expected is None:
            with pytest.raises(InfeasibleError, match="min_size"):
                optimize(revenues, weights, capacity, **options)
        else:
            assert optimize(revenues, weights, capacity, **options).revenue == pytest.approx(expected, abs=1e-7)


def check_large_catalog(rng, family):
    item_count = int(10 ** rng.uniform(1.5, 4.3))
    revenues, weights = family(rng, item_count)
    capacity = int(rng.choice([1, 10, 100, item_count // 3, item_count]))
    options = draw_constraints(rng, item_count, capacity)
    available = options.get("available", np.ones(item_count, bool))
    max_size = available.sum()
    if "groups" in options:
        limits = options["group_limits"]
        max_size = np.minimum(np.bincount(options["groups"][available], minlength=np.size(limits)), limits).sum()
    if options.get("min_size", 0) > max_size:
        with pytest.raises(InfeasibleError, match="min_size"):
            optimize(revenues, weights, capacity, **options)
        options["min_size"] = int(max_size)
    best = optimize(revenues, weights, capacity, **options)
    assert (np.diff(best.items) > 0).all()
    assert is_feasible(best.items.tolist(), capacity, **options)
    assert best.revenue == pytest.approx(expected_revenue(revenues, weights, best.items), rel=1e-11)
    assert is_certified_optimal(revenues, weights, best.revenue, capacity, **options)


@pytest.mark.parametrize("family", catalogs.FAMILIES)
def test_large_catalog_solutions_pass_optimality_certificate(family):
    rng = np.random.default_rng(2)
    for _ in range(60):
        check_large_catalog(rng, family)


@pytest.mark.parametrize(
    ("revenues", "weights", "capacity", "items", "revenue"),
    [
        ([1, 1, 1, 1, 0.45], [0.25, 0.25, 0.25, 0.25, 1], 1, [4], 0.225),
        ([10, 1, 1], [1, 1, 1], 3, [0], 5),
        ([7.3, 20], [7e20, 10], 2, [1], 200 / 11),
        ([7.3, 5], [7e20, 1], 2, [0], 7.3),
        ([1, 3, 2], [1e300, 1e300, 1e300], 2, [1], 3),
        ([1, 3, 2], [1e-300, 1e-300, 1e-300], 2, [1, 2], 5e-300),
        ([1e-30, 3e-30, 2e-30], [1e-300, 1e-300, 1e-300], 2, [1, 2], 0),
        ([129900, 4999, 99], [0.01, 0.5, 2], 2, [0, 1], (1299 + 2499.5) / 1.51),
        ([10, 5], [1, 1], 2, [0], 5),
        ([2, 2, 2, 2], [1, 1, 1, 1], 2, [0, 1], 4 / 3),
        ([2, 3], [0, 0], 2, [], 0),
        ([-1, 0], [1, 1], 2, [], 0),
        ([], [], 3, [], 0),
        ([1, 2], [1, 1], 0, [], 0),
        ([3, 4], [1, 1], 10**30, [0, 1], 7 / 3),
    ],
)
def test_optimize_returns_known_solutions(revenues, weights, capacity, items, revenue):
    best = optimize(revenues, weights, capacity)
    assert best.items.tolist() == items
    assert best.revenue == pytest.approx(revenue, rel=1e-14, abs=0)


def test_optimize_handles_overflowing_utilities():
    assert optimize([1, 2, 1], utilities=[800, 799, -800], capacity=2) == optimize([1, 2, 1], [0, 1e30, 0])
    assert optimize([1, 20], utilities=[800, 0]).revenue == 10
    assert optimize([1, 3], utilities=[-800, -801], capacity=1).items.tolist() == [1]
    assert optimize([1, 3], utilities=[0, -math.inf]).items.tolist() == [0]
    expected = [1 / (1 + math.exp(-1)), 1 / (1 + math.e), 0]
    assert choice_probabilities(utilities=[800, 799, -800]) == pytest.approx(expected, abs=1e-15)


def test_utilities_are_exponentiated_to_full_precision():
    utilities = np.linspace(-700, 0, 5001)
    weights = choice_probabilities(utilities=utilities, no_purchase_weight=1.0)
    assert weights == pytest.approx(np.exp(utilities) / (1 + np.exp(utilities).sum()), rel=1e-14, abs=0)


def test_large_weights_do_not_mask_better_item():
    revenues = np.full(10**6, 7.3)
    weights = np.full(10**6, 7e20)
    revenues[123] = 20
    weights[123] = 10
    assert optimize(revenues, weights).items.tolist() == [123]


@pytest.mark.parametrize("item_count", [50, 1000, 50_000])
@pytest.mark.parametrize("options", [{}, {"min_size": 7}, {"group_limits": 7}])
def test_ties_go_to_lowest_indices(item_count, options):
    revenues, weights = catalogs.draw_tied(np.random.default_rng(3), item_count)
    revenues[::3] = 5
    weights[::3] = 0.5
    if "group_limits" in options:
        options = options | {"groups": np.zeros(item_count, int)}
    first = np.flatnonzero((revenues == 5) & (weights == 0.5))[:7]
    assert optimize(revenues, weights, 7, **options).items.tolist() == first.tolist()


def test_no_available_items_gives_empty_assortment():
    assert optimize([1, 2], [1, 1], available=[False, False]).items.size == 0


def test_group_limits_accept_arbitrary_group_labels():
    revenues = [4, 6, 8, 3, 5]
    weights = [1.0, 0.6, 0.1, 1.0, 0.7]
    best = optimize(revenues, weights, groups=[10**15] * 3 + [7] * 2, group_limits=1)
    assert best.items.tolist() == [1, 4]


@pytest.mark.parametrize("item_count", [10, 5000])
@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf, -1.0])
@pytest.mark.parametrize("options", [{"capacity": 2}, {"capacity": 0}, {"include": [7]}, {"available": True}])
def test_invalid_value_error_names_index(item_count, bad, options):
    if "available" in options:
        options = {"available": np.arange(item_count) != 7}
    good = np.linspace(0, 1, item_count)
    spoilt = np.linspace(0, 1, item_count)
    spoilt[7] = bad
    with pytest.raises(InputError, match=rf"weights\[7\] is {bad}"):
        optimize(good, spoilt, **options)
    if bad != -1:
        with pytest.raises(InputError, match=rf"revenues\[7\] is {bad}"):
            optimize(spoilt, good, **options)
    if not bad < 0:
        with pytest.raises(InputError, match=rf"utilities\[7\] is {bad}"):
            optimize(good, utilities=spoilt, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": [1, 1]}, "weights has 2 entries, but revenues has 3"),
        ({"weights": [[1, 1, 1]]}, "weights must be a 1-D array"),
        ({"weights": [1, "2", 1]}, r"weights\[1\] is '2'"),
        ({"weights": [1, None, 1]}, r"weights\[1\] is None"),
        ({"weights": np.ma.array([1, 1, 1], mask=[0, 1, 0])}, r"weights\[1\] is nan"),
        ({"weights": None}, "either weights or utilities"),
        ({"utilities": [0, 0, 0]}, "not both"),
        ({"capacity": 2.5}, "capacity is 2.5"),
        ({"capacity": -1}, "capacity is -1"),
        ({"capacity": True}, "capacity is True"),
        ({"no_purchase_weight": 0}, "no_purchase_weight is 0"),
        ({"capacity": 1, "min_size": 2}, "min_size is 2, but capacity is 1"),
        ({"min_size": 4}, "only 3 items"),
        ({"min_size": 2, "available": [1, 0, 0]}, "min_size is 2.*available"),
        ({"min_size": 2, "groups": [0, 0, 0], "group_limits": 1}, "min_size is 2.*group_limits"),
        ({"capacity": 1, "include": [0, 1]}, "include holds 2 items, but capacity is 1"),
        ({"include": [3]}, r"include\[0\] is 3"),
        ({"include": [1, 1]}, r"include\[1\] is 1, but must be listed only once"),
        ({"include": [True, False, True]}, "not a boolean mask"),
        ({"include": [1], "available": [True, False, True]}, r"available\[1\] is False.*include"),
        ({"available": [0, 1, 2]}, r"available\[2\] is 2"),
        ({"include": [0, 1], "groups": [4, 4, 0], "group_limits": 1}, "2 items of group 4.*allows 1"),
        ({"groups": [0, 0, 1]}, "go together"),
        ({"groups": [0, -1, 1], "group_limits": 1}, r"groups\[1\] is -1"),
        ({"groups": [0, 2, 1], "group_limits": [1, 1]}, r"groups\[1\] is 2"),
    ],
)
def test_invalid_argument_error_names_parameter(options, message):
    with pytest.raises(FastmnlError, match=message):
        optimize([3, 2, 1], **{"weights": [1, 1, 1]} | options)


@pytest.mark.parametrize(
    "options",
    [
        {"min_size": 4},
        {"min_size": 2, "available": [1, 0, 0]},
        {"capacity": 1, "include": [0, 1]},
        {"include": [1], "available": [True, False, True]},
        {"include": [0, 1], "groups": [4, 4, 0], "group_limits": 1},
    ],
)
def test_contradictory_constraints_are_infeasible(options):
    with pytest.raises(InfeasibleError):
        optimize([3, 2, 1], [1, 1, 1], **options)


def test_assortment_converts_to_table():
    best = optimize([10, 1, 8], [1, 1, 1])
    assert best.names is None
    assert best.to_frame().to_dict("list") == {"item": [0, 2]}
    assert "expected revenue: 6" in best._repr_html_()


def make_read_only(values):
    values = values.copy()
    values.flags.writeable = False
    return values


@pytest.mark.parametrize(
    "convert",
    [
        make_read_only,
        list,
        lambda values: np.repeat(values, 2)[::2],
        lambda values: values.astype(np.float32),
        lambda values: values.astype(np.int16),
        lambda values: values.astype(">f8"),
        lambda values: pd.Series(values, index=np.arange(values.size)[::-1]),
        lambda values: [Decimal(value) for value in values],
    ],
)
def test_result_is_independent_of_array_type(convert):
    revenues, weights = np.random.default_rng(4).integers(1, 1000, (2, 700)).astype(float)
    converted_revenues = convert(revenues)
    converted_weights = convert(weights)
    expected = optimize(revenues, weights, 9, no_purchase_weight=5000)
    assert optimize(converted_revenues, converted_weights, 9, no_purchase_weight=5000) == expected
    assert np.array_equal(converted_revenues, revenues)
    assert np.array_equal(converted_weights, weights)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_contiguous_input_is_not_copied(dtype):
    revenues, weights = np.random.default_rng(5).random((2, 10**6), dtype=dtype)
    optimize(revenues[:9], weights[:9], 1)
    tracemalloc.start()
    optimize(revenues, weights, 100)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < revenues.nbytes / 10


def test_choice_probabilities_follow_item_order():
    assert choice_probabilities([1, 2, 5], [2, 0], no_purchase_weight=2).tolist() == pytest.approx([5 / 8, 1 / 8])
    assert expected_revenue([4, 9, 2], [1, 2, 5], [2, 0]) == pytest.approx(2)
    assert expected_revenue([4], [1], []) == 0
    with pytest.raises(InputError, match=r"weights\[1\] is -2"):
        expected_revenue([4, 9], [1, -2], [1])
    with pytest.raises(InputError, match=r"revenues\[1\] is nan"):
        expected_revenue([4, math.nan], [1, 2], [1])


def test_car_market_matches_reference_values(public_data):
    cars = pd.read_csv(public_data / "cars-1990.csv")
    best = optimize(cars.revenue, cars.weight, 5)
    assert cars.item[best.items].tolist() == [5449, 5483, 5489, 5505, 5569]
    assert best.revenue == pytest.approx(0.185117585386123, rel=1e-13)
    one_per_firm = optimize(cars.revenue, cars.weight, 10, groups=cars.firm, group_limits=1)
    assert one_per_firm.revenue == pytest.approx(0.210650814840973, rel=1e-13)
    cars = pd.read_csv(public_data / "cars.csv")
    assert optimize(cars.revenue, cars.weight, 100).revenue == pytest.approx(2.86444400860353, rel=1e-13)


@pytest.mark.parametrize("family", [catalogs.draw_lognormal, catalogs.draw_tied])
def test_result_is_independent_of_thread_count(family):
    item_count = 2**21 + 77
    revenues, weights = family(np.random.default_rng(6), item_count)
    revenues[-1] = 100
    weights[-1] = 1
    for options in ({}, {"groups": np.arange(item_count) % 7, "group_limits": 2, "include": [5]}):
        assert optimize(revenues, weights, 50, **options) == optimize(revenues, weights, 50, threads=1, **options)
    weights[-9] = -1
    with pytest.raises(InputError, match=rf"weights\[{item_count - 9}\]"):
        optimize(revenues, weights, 50)
