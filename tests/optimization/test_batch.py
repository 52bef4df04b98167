import numpy as np
import pandas as pd
import pytest

from fastmnl import InfeasibleError, InputError, Rule, optimize, optimize_batch
from tests.support.oracles import compute_exact_revenue, enumerate_feasible_sets


def assert_rows_match(batch, singles):
    for items, revenue, single in zip(batch.items, batch.revenue, singles, strict=True):
        assert items.tolist() == single.items.tolist() + [-1] * (len(items) - single.items.size)
        assert revenue == single.revenue


@pytest.mark.parametrize("shared", [True, False])
def test_batch_matches_optimize_per_row(shared):
    rng = np.random.default_rng(0)
    row_count = 1500
    item_count = 90
    weights = rng.random((row_count, item_count)) * 5
    revenues = rng.normal(size=(row_count, item_count))
    available = rng.random((row_count, item_count)) < 0.8
    outside = rng.random(row_count) + 0.5
    available[:, 3] = True
    weights[[5, 1400]] *= 1e250
    select_rows = (lambda values: values[0]) if shared else (lambda values: values)
    constraints = {"capacity": 8, "min_size": 2, "include": [3], "groups": np.arange(item_count) % 9, "group_limits": 2}
    arguments = {"available": select_rows(available), "no_purchase_weight": select_rows(outside), **constraints}
    batch = optimize_batch(select_rows(revenues), weights, **arguments)
    singles = [
        optimize(revenues[j], row, available=available[j], no_purchase_weight=outside[j], **constraints)
        for i, row in enumerate(weights)
        for j in [0 if shared else i]
    ]
    assert_rows_match(batch, singles)
    assert optimize_batch(select_rows(revenues), weights, threads=1, **arguments) == batch


def test_batch_accepts_extreme_utilities():
    utilities = np.array([[0.0, 1, -1], [800, 799, -800], [-np.inf, 0, 0]])
    batch = optimize_batch([3, 2, 1], utilities=utilities, capacity=2)
    assert_rows_match(batch, [optimize([3, 2, 1], utilities=row, capacity=2) for row in utilities])


def test_batch_table_has_one_row_per_offered_item():
    batch = optimize_batch([10, 7], [[1, 2], [0, 0], [4, 1]])
    assert batch.names is None
    assert batch.to_frame().to_dict("list") == {"customer": [0, 0, 2], "item": [0, 1, 0], "expected_revenue": [6, 6, 8]}
    assert "customers: 3" in batch._repr_html_()


def test_unavailable_forced_item_error_names_row():
    with pytest.raises(InfeasibleError, match=r"available\[1, 2\] is False"):
        optimize_batch([3, 2, 1], np.ones((2, 3)), include=[2], available=[[0, 1, 1], [1, 1, 0]])


def test_frames_are_aligned_by_label():
    weights = pd.DataFrame({"c": [1.0, 1], "b": [0.5, 9], "a": [0.2, 0]}, index=["Ann", "Bo"])
    expected = optimize_batch([10, 8, 3], [[0.2, 0.5, 1], [0, 9, 1]], 2)
    assert optimize_batch(pd.Series({"a": 10, "b": 8, "c": 3}), weights, 2) == expected
    revenues = pd.DataFrame({"a": 10, "b": 8, "c": 3}, index=["Ann", "Bo"])
    assert optimize_batch(revenues, weights[::-1], 2) == expected


def test_batch_accepts_empty_arrays():
    assert optimize_batch([1, 2], np.empty((0, 2)), 2).items.shape == (0, 2)
    assert optimize_batch([], np.empty((3, 0)), 2).revenue.tolist() == [0, 0, 0]
    assert optimize_batch([1, 2], [[1, 1]], 0).items.shape == (1, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": [[1, 1], [1, np.nan]]}, r"weights\[1, 1\] is nan"),
        ({"weights": [1, 1]}, "2-D"),
        ({"revenues": np.ones((3, 2))}, "revenues has 3 rows, but weights has 2"),
        ({"revenues": [1, 2, 3]}, "a row of weights has 2 entries"),
        ({"available": [[1, 1], [0, 0]], "min_size": 1}, "row 1: min_size is 1"),
        ({"no_purchase_weight": [1, 0]}, r"no_purchase_weight\[1\] is 0"),
        ({"threads": 0}, "threads is 0"),
    ],
)
def test_invalid_batch_argument_error_names_cause(options, message):
    with pytest.raises(InputError, match=message):
        optimize_batch(**{"revenues": [1, 2], "weights": [[1, 1], [1, 1]]} | options)


def draw_ragged_rows(rng, row_count, max_length):
    lengths = rng.integers(max_length, size=row_count)
    return [[rng.random(length) * scale for length in lengths] for scale in (10, 2, 1)]


def test_capacity_per_row_matches_optimize():
    rng = np.random.default_rng(0)
    revenues, weights, capacities = rng.random(30), rng.random((50, 30)), rng.integers(1, 40, 50)
    singles = [
        optimize(revenues, row, capacity, include=[2]) for row, capacity in zip(weights, capacities, strict=True)
    ]
    assert_rows_match(optimize_batch(revenues, weights, capacities, include=[2]), singles)
    with pytest.raises(InfeasibleError, match="row 1: min_size is 2, but capacity is 1"):
        optimize_batch(revenues, weights[:2], [3, 1], min_size=2)


@pytest.mark.parametrize("keyword", ["weights", "utilities"])
def test_ragged_rows_match_optimize(keyword):
    rng = np.random.default_rng(0)
    revenues, preferences, uniforms = draw_ragged_rows(rng, 900, 200)
    preferences[5] *= 1e250 if keyword == "weights" else 500
    rows = {"revenues": revenues, keyword: preferences, "available": [row < 0.9 for row in uniforms]}
    rows["groups"] = [(row * 1000).astype(int) % 5 for row in uniforms]
    per_row = {"capacity": rng.integers(12, size=900), "no_purchase_weight": rng.random(900) + 0.5}
    singles = [
        optimize(**{name: values[row] for name, values in (rows | per_row).items()}, group_limits=2)
        for row in range(900)
    ]
    batch = optimize_batch(**rows, **per_row, group_limits=2)
    assert_rows_match(batch, singles)
    concatenated = {name: np.concatenate(values) for name, values in rows.items()}
    offsets = np.cumsum([0, *map(len, revenues)])
    assert optimize_batch(**concatenated, **per_row, group_limits=2, offsets=offsets) == batch


@pytest.mark.parametrize("form", ["shared", "matrix", "ragged", "concatenated", "lists"])
def test_rules_match_enumeration(form):
    rng = np.random.default_rng(0)
    is_ragged = form not in ("shared", "matrix")
    revenues, weights, widths = draw_ragged_rows(rng, 20, 8) if is_ragged else rng.random((3, 20, 6))
    limits = rng.random(20) * 2 if form == "lists" else np.full(20, 1.2)
    widths = [widths[0]] * 20 if form == "shared" else widths
    rules = Rule({"shared": widths[0], "concatenated": np.concatenate(widths)}.get(form, widths), at_most=1.2)
    if form == "lists":
        rules = [[Rule(row, at_most=limit)] for row, limit in zip(widths, limits, strict=True)]
    batch = optimize_batch(revenues, weights, 4, rules=rules, gap=0)
    for row in range(20):
        sets = [s for s in enumerate_feasible_sets(len(weights[row]), 4) if widths[row][list(s)].sum() <= limits[row]]
        expected = max(sets, key=lambda items: compute_exact_revenue(revenues[row], weights[row], items))
        assert tuple(batch.items[row][batch.items[row] >= 0]) == expected
    assert batch.proven.all()
    assert batch.upper_bound == pytest.approx(batch.revenue)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"revenues": [[1], [2, 3]]}, r"revenues\[0\] has 1 entries, but that row has 2"),
        ({"revenues": [1, 2]}, "ragged rows have 3 entries"),
        ({"weights": [[1, 1], [-1]]}, r"row 1: weights\[0\] is -1"),
        ({"capacity": [1, 2, 3]}, "capacity has 3 entries"),
        ({"include": [0]}, "include needs rectangular rows"),
        ({"offsets": [0, 3, 2]}, "offsets must start at 0"),
        ({"rules": Rule(at_least=2)}, "row 1: rules"),
        ({"rules": [[]]}, "rules has 1 lists"),
    ],
)
def test_invalid_ragged_rows_are_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        optimize_batch(**{"revenues": [[1, 2], [3]], "weights": [[1, 1], [1]]} | arguments)


@pytest.mark.parametrize("is_ragged", [False, True])
def test_position_effects_match_optimize(is_ragged):
    rng = np.random.default_rng(0)
    lengths = [0, 2, 30, 300, 300] if is_ragged else [300] * 5
    revenues = [rng.uniform(1, 9, length) for length in lengths]
    utilities = [rng.normal(-2, 1, length) for length in lengths]
    utilities[-1] += 900
    effects, capacities = [0.9, 1, 0.5, 0.2], [4, 9, 2, 9, 9]
    many = optimize_batch(revenues, utilities=utilities, capacity=capacities, position_effects=effects)
    for row, capacity in enumerate(capacities):
        best = optimize(revenues[row], utilities=utilities[row], capacity=capacity, position_effects=effects)
        assert many.ranking[row].tolist() == [*best.ranking, *[-1] * 4][:4]
        assert many.revenue[row] == pytest.approx(best.revenue)
