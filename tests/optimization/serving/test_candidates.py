"""A request with candidates equals `optimize` on the whole catalog with only those items available."""

import logging
import pickle

import numpy as np
import pandas as pd
import pytest

from fastmnl import FastmnlError, Indices, InfeasibleError, InputError, Mixture, Rule, Solver, optimize
from fastmnl.optimization.serving import screening
from tests.optimization.random_problems import draw_constraints
from tests.support import catalogs

CATALOG = {"item": ["Mug", "Cap", "Café", "007"], "revenue": [9, 8, 7, 6], "weight": [0.1, 0.2, 0.3, 0.4]}


def solve_or_get_error_type(function, *arguments, **options):
    try:
        return function(*arguments, **options)
    except FastmnlError as error:
        return type(error)


def assert_same_solution(best, expected):
    if isinstance(expected, type):
        assert best is expected
        return
    assert best.revenue == pytest.approx(expected.revenue, rel=1e-11)
    assert best.items.tolist() == expected.items.tolist()
    assert best.contributions == pytest.approx(expected.contributions, rel=1e-9)
    assert np.array_equal(best.ranking, expected.ranking)


def solve_dense(revenues, candidates, capacity, name, scores, available=None, **options):
    """Solve with a mask, and the highest score of each repeated candidate."""
    dense = np.full(len(revenues), -np.inf if name == "utilities" else 0.0)
    np.maximum.at(dense, candidates, scores)
    mask = np.isin(np.arange(len(revenues)), candidates) & (True if available is None else available)
    return solve_or_get_error_type(optimize, revenues, capacity=capacity, available=mask, **{name: dense}, **options)


@pytest.mark.parametrize("seed", range(4))
def test_candidates_match_masked_catalog(seed, monkeypatch):
    monkeypatch.setattr(screening, "MIN_CODED_ITEM_COUNT", 1000 * (seed % 2) or 10**9)
    rng = np.random.default_rng(seed)
    for _ in range(150):
        item_count = int(rng.choice([5, 300, 4000]))
        revenues = rng.lognormal(0, rng.choice([0.05, 1]), item_count) - rng.choice([0, 0, 1])
        capacity = int(rng.choice([0, 1, 10, 10, 40, item_count]))
        options = draw_constraints(rng, item_count, capacity) if rng.random() < 0.6 else {}
        available = options.pop("available", None)
        if rng.random() < 0.3 and capacity <= 40:
            effects = rng.uniform(0.1, 1, max(capacity, 1))
            options["position_effects"] = np.sort(effects)[::-1] if rng.random() < 0.7 else effects
        count = int(rng.integers(min(item_count, rng.choice([600, 3000])) + 1))
        candidates = rng.choice(item_count, count, replace=rng.random() < 0.3)
        if rng.random() < 0.8:
            candidates = rng.permutation(np.append(candidates, np.setdiff1d(options.get("include", []), candidates)))
        candidates = candidates.astype(rng.choice(["i4", "i8"]))
        scores = rng.normal(rng.choice([-6, -2, 1]), rng.choice([0.2, 1.5]), candidates.size)
        name = str(rng.choice(["weights", "utilities"]))
        scores = (np.exp(scores) if name == "weights" else scores).astype(rng.choice(["f4", "f8"]))
        solver = Solver(revenues, capacity, **options)
        best = solve_or_get_error_type(solver, candidates=candidates, available=available, **{name: scores})
        assert_same_solution(best, solve_dense(revenues, candidates, capacity, name, scores, available, **options))


@pytest.mark.parametrize("family", catalogs.FAMILIES)
@pytest.mark.parametrize("shift", [0, -800, 90, 800])
def test_screening_is_exact_on_ties_and_extreme_utilities(family, shift, monkeypatch):
    monkeypatch.setattr(screening, "MIN_CODED_ITEM_COUNT", 1000)
    rng = np.random.default_rng(0)
    for item_count in (900, 3000):
        revenues, weights = family(rng, item_count)
        candidates = np.sort(rng.choice(item_count, 500, replace=False))
        with np.errstate(divide="ignore"):
            utilities = np.log(weights[candidates]) + shift
        best = Solver(revenues, 10)(utilities=utilities, candidates=candidates)
        expected = optimize(revenues[candidates], utilities=utilities, capacity=10)
        assert best.revenue == pytest.approx(expected.revenue, rel=1e-12)
        assert best.items.tolist() == candidates[expected.items].tolist()


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_invalid_score_is_named_at_any_index(value, dtype):
    solver = Solver(np.linspace(1, 2, 1000), 5)
    for index in range(0, 300, 13):
        utilities = np.zeros(300, dtype)
        utilities[index] = value
        with pytest.raises(InputError, match=rf"utilities\[{index}\] is {value}"):
            solver(utilities=utilities, candidates=np.arange(300))


@pytest.mark.parametrize(
    "candidates",
    [
        [2, 0],
        (2, 0),
        range(2, -1, -2),
        np.array([2, 0], np.uint8),
        np.array([2, 0], np.longlong),
        np.array([2, 0], ">i8"),
        np.array([2, 9, 0])[::2],
        pd.Series([2, 0]),
        ["Café", "Mug"],
        ["Cafe\u0301", "Mug"],
        np.array(["Café", "Mug"]),
        pd.Index(["Café", "Mug"]),
        {"Café": 1, "Mug": 2}.keys(),
    ],
    ids=repr,
)
def test_candidate_containers(candidates):
    best = Solver(CATALOG, 1)(np.array([3.0, 1.0]), candidates=candidates)
    assert (best.items.tolist(), best.names, best.revenue) == ([2], ["Café"], 5.25)


@pytest.mark.parametrize("empty", [[], (), np.empty(0, np.int32), np.empty(0), np.empty(0, str)])
def test_no_candidates_give_empty_assortment(empty):
    for solver in (Solver(CATALOG, 2), Solver([3, 2, 1], 2, groups=[0, 0, 1], group_limits=1)):
        best = solver(utilities=np.empty(0), candidates=empty)
        assert (best.items.tolist(), best.revenue) == ([], 0)
    assert Solver(CATALOG, 2)(np.ones(4), available=[]).names == []
    assert Solver(CATALOG, 2)(available=[]).names == []


def test_unknown_names_are_skipped_and_reported(caplog):
    solver = Solver(CATALOG, 2)
    with caplog.at_level(logging.INFO, "fastmnl"):
        best = solver([1, np.nan, 1], candidates=["Cap", "Pen", "7"])
        assert (best.names, best.unknown_names) == (["Cap", "007"], ("Pen",))
        assert solver(np.ones(4), available=["Pen", "Cap"]).unknown_names == ("Pen",)
        assert solver([1], candidates=["Pen"]).names == []
    records = [record.levelname for record in caplog.records if "'Pen'" in record.message]
    assert records == ["INFO", "INFO", "WARNING"]


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"candidates": np.array([0, 3])}, r"candidates\[1\] is 3, but must be an index from 0 to 2"),
        ({"candidates": np.array([-1, 1], np.int32)}, r"candidates\[0\] is -1"),
        ({"candidates": np.array([0.5, 1])}, "whole number"),
        ({"candidates": np.array([True, False])}, "not a boolean mask"),
        ({"candidates": np.array([0, 1, 2])}, "weights has 2 entries, but candidates has 3"),
        ({"candidates": np.array([[0, 1]])}, "1-D"),
        ({"candidates": {0, 1}}, "is a set"),
        ({"candidates": ["a", "b"]}, "neither a catalog nor a Series"),
        ({"candidates": np.array([0, 1]), "utilities": np.ones(2)}, "not both"),
        ({"candidates": np.array([0, 1]), "available": np.ones(2, bool)}, "available has 2 entries"),
        ({"candidates": np.array([0, 1]), "revenues": np.array([1, np.nan])}, r"revenues\[1\] is nan"),
        ({"candidates": np.array([0, 1]), "customer": {"age": 1}}, "need a fitted Demand"),
    ],
)
def test_invalid_requests(request_, message):
    with pytest.raises(FastmnlError, match=message):
        Solver([3, 2, 1], 2)(np.ones(2), **request_)


def test_required_items_must_be_candidates():
    with pytest.raises(InfeasibleError, match="include holds 'Cap', which is not among"):
        Solver(CATALOG, 2, include="Cap")(np.ones(2), candidates=np.array([0, 0]))
    with pytest.raises(InfeasibleError, match="min_size is 2, but there are 1"):
        Solver(CATALOG, 2, min_size=2)(np.ones(2), candidates=np.array([0, 0]))


def test_positions_with_rules_fail_on_construction():
    with pytest.raises(InputError, match="position_effects cannot be combined with rules"):
        Solver([3, 2], position_effects=[1, 0.5], rules=Rule([1, 2], at_most=9))


def test_integer_names_are_never_mistaken_for_indices():
    colliding = {"item": [1, 2, 3], "revenue": [9, 8, 7]}
    with pytest.raises(InputError, match="ambiguous"):
        Solver(colliding)(np.ones(1), candidates=np.array([1]))
    assert Solver(colliding)([1], candidates=["1"]).names == ["1"]
    assert Solver(colliding)([1], candidates=Indices([1])).names == ["2"]
    assert Solver(colliding, candidate_type="index")(np.ones(1), candidates=np.array([1])).names == ["2"]
    best = Solver(colliding, candidate_type="name")(np.ones(2), candidates=np.array([0, 1]))
    assert (best.names, best.unknown_names) == (["1"], (0,))
    assert Solver(colliding)([1], candidates=best.items).names == ["1"]

    solver = Solver(pd.Series([9, 8, 7], index=pd.Index([501, 502, 503], name="sku")))
    assert solver(np.ones(1), candidates=np.array([1])).items.tolist() == [1]
    best = solver(np.ones(3), candidates=np.array([503, 0, 999]))
    assert (best.items.tolist(), best.unknown_names) == ([2], (0, 999))
    with pytest.raises(InputError, match="must be an index"):
        solver(np.ones(2), candidates=np.array([0, 3]))


def test_series_of_scores_is_paired_by_label():
    solver = Solver(CATALOG, 1)
    assert solver(pd.Series({"Cap": 5.0, "Mug": 0.1}), candidates=["Mug", "Cap"]).names == ["Cap"]
    frame = pd.DataFrame({"sku": ["Mug", "Cap"], "score": [0.1, 5.0]}, index=[7, 3])
    assert solver(frame.score.sort_index(), candidates=frame.sku).names == ["Cap"]
    with pytest.raises(InputError, match="labels of weights differ"):
        solver(pd.Series({"Cap": 5.0, "Pen": 0.1}), candidates=["Mug", "Cap"])


def test_catalog_availability_and_ladders():
    solver = Solver(CATALOG | {"available": [0, 1, 1, 1]}, 1)
    for candidates in (np.array([0, 1]), ["Mug", "Cap"]):
        for available in (None, np.ones(4, bool), ["Mug", "Cap"]):
            assert solver(np.ones(2), available, candidates=candidates).names == ["Cap"]
    ladder = Solver({"item": [*"aab"], "revenue": [2, 3, 1]}, groups="item", group_limits=1)
    assert ladder(np.ones(3), available=["a"]).items.tolist() == [1]
    with pytest.raises(InputError, match="several rows"):
        ladder([1], candidates=["a"])


def test_request_revenues_replace_the_catalog():
    solver = Solver([1, 1, 1, 1], 2, groups=[0, 0, 1, 1], group_limits=1)
    for revenues in (np.array([5.0, 8, 9]), [5, 8, 9]):
        best = solver(np.ones(3), candidates=np.array([0, 3, 2]), revenues=revenues)
        assert (best.items.tolist(), best.revenue) == ([0, 2], pytest.approx(14 / 3))


def test_rules_and_mixtures_match_masked_catalog():
    rng = np.random.default_rng(0)
    revenues, weights = rng.uniform(1, 9, 60), rng.lognormal(-2, 1, (3, 60))
    rules = [Rule(rng.integers(1, 9, 60), at_most=15), Rule(per=np.arange(60) % 20, at_most=1, at_least={3: 1})]
    for options in ({"rules": rules}, {"groups": np.arange(60) % 4, "group_limits": 1, "no_purchase_weight": 2}):
        solver = Solver(revenues, 4, demand=Mixture(weights), gap=0, **options)
        for _ in range(6):
            candidates = rng.choice(60, 20, replace=False)
            mask = np.isin(np.arange(60), candidates)
            for scores, model in (
                (weights[0, candidates], weights[0]),
                (Mixture(weights[:, candidates]), Mixture(weights)),
                (None, Mixture(weights)),
            ):
                expected = solve_or_get_error_type(optimize, revenues, model, 4, available=mask, gap=0, **options)
                assert_same_solution(solve_or_get_error_type(solver, scores, candidates=candidates), expected)
    with pytest.raises(InputError, match="model of 60 items, but there are 2 candidates"):
        solver(Mixture(weights), candidates=[0, 1])
    with pytest.raises(InputError, match="holds 5 twice"):
        solver(Mixture(weights[:, :2]), candidates=[5, 5])


def test_limits_apply_to_each_request():
    rng = np.random.default_rng(0)
    revenues, model = rng.uniform(1, 9, 200), Mixture(rng.lognormal(-2, 3, (20, 200)))
    solver = Solver(revenues, 10, work_limit=0.002, gap=0)
    expected = optimize(revenues, model, 10, work_limit=0.002, gap=0)
    for best in (solver(model), solver(model, candidates=np.arange(200))):
        assert not best.proven
        assert (best.revenue, best.upper_bound) == (expected.revenue, expected.upper_bound)
    assert not Solver(revenues, 10, time_limit=1e-9, gap=0)(model, candidates=np.arange(200)).proven
    with pytest.raises(InputError, match="time_limit is 0"):
        Solver(revenues, time_limit=0)


@pytest.mark.parametrize(
    "options", [{}, {"position_effects": [1, 0.7, 0.2]}, {"rules": Rule(np.arange(400) % 7, at_most=9)}]
)
def test_batch_rows_equal_single_requests(options):
    rng = np.random.default_rng(0)
    catalog = {"item": [f"SKU-{index}" for index in range(400)], "revenue": rng.uniform(1, 9, 400)}
    solver = pickle.loads(pickle.dumps(Solver(catalog, 4, **options)))
    row_count = 12 if "rules" in options else 500
    candidates = [rng.integers(400, size=size, dtype=np.int32) for size in [0, *rng.integers(300, size=row_count)]]
    utilities = [rng.normal(-2, 1, row.size).astype(np.float32) for row in candidates]
    offsets = np.cumsum([0, *map(len, candidates)])
    flat = solver.solve_batch(utilities=np.hstack(utilities), candidates=np.hstack(candidates), offsets=offsets)
    assert flat == solver.solve_batch(utilities=utilities, candidates=candidates)

    candidates[1], utilities[1] = ["SKU-7", "Pen"], [0, 0]
    many = solver.solve_batch(utilities=utilities, candidates=candidates)
    assert many.unknown_names == {1: ("Pen",)}
    table = pd.DataFrame(many.to_dict())
    for row in range(0, row_count, 1 + row_count // 40):
        best = solver(utilities=utilities[row], candidates=candidates[row])
        assert (many.names[row], many.revenue[row]) == (best.names, best.revenue)
        assert many.items[row].tolist() == [*best.items, *[-1] * 4][: many.items.shape[1]]
        for name, column in best.to_dict().items():
            assert table[table.customer == row][name].tolist() == column
    with pytest.raises(InputError, match=r"row 1: candidates\[0\] is 400"):
        solver.solve_batch([np.ones(1)] * 2, candidates=[np.array([0]), np.array([400])])
    assert solver.solve_batch([], candidates=[]).revenue.size == 0
