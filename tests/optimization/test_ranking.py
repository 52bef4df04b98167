"""`position_effects` in `optimize`, the scoring functions and the command line."""

import json

import numpy as np
import pandas as pd
import pytest

import fastmnl
from tests.support.rankings import compute_ranking_revenue, draw_ranking_problem, enumerate_rankings

CATALOG = {"item": [*"abcd"], "revenue": [10, 9, 8, 1], "weight": [0.1, 0.2, 0.4, 1], "brand": [*"xyyx"]}


@pytest.mark.parametrize(
    ("revenues", "weights", "effects", "options", "expected"),
    [
        ([10, 1], [1, 1], [1, 0.5], {}, [0]),
        ([10, 1], [1, 0.01], [0.1, 1], {}, [1, 0]),
        ([10, 9], [1, 1], [1, 0], {}, [0]),
        ([10, -5], [1, 1], [1, 0, 0], {"include": [1]}, [0, 1]),
        ([5, 5, 5], [1, 1, 1], [1, 1], {}, [0, 1]),
        ([10], [1], [0.5, 1], {}, [0]),
        ([-1], [1], [1], {}, []),
        ([10, 9], [1, 1], [0, 0], {}, []),
        ([], [], [1], {}, []),
    ],
)
def test_ranking_fills_only_useful_positions(revenues, weights, effects, options, expected):
    assert fastmnl.optimize(revenues, weights, position_effects=effects, **options).ranking.tolist() == expected


def test_scoring_matches_formula_and_contributions():
    rng = np.random.default_rng(0)
    for _ in range(100):
        revenues, weights, effects, _ = draw_ranking_problem(rng)
        ranking = rng.permutation(revenues.size)[: effects.size]
        options = {"position_effects": effects, "no_purchase_weight": 2}
        expected = compute_ranking_revenue(revenues, weights / 2, ranking, effects)
        assert fastmnl.expected_revenue(revenues, weights, ranking, **options) == pytest.approx(expected)
        best = fastmnl.optimize(revenues, weights, **options)
        terms = fastmnl.choice_probabilities(weights, best.ranking, **options) * revenues[best.ranking]
        assert best.contributions == pytest.approx(terms[best.ranking.argsort()])


@pytest.mark.parametrize("shift", [-800, 0, 800])
def test_utilities_of_any_magnitude(shift):
    rng = np.random.default_rng(1)
    for _ in range(60):
        revenues, weights, effects, constraints = draw_ranking_problem(rng)
        effects, weights = effects + 0.1, weights + 0.1
        # Beyond 1e30, the outside option is negligible or dominant, as it is at these shifts.
        scale = 1e30 ** np.sign(shift)
        if feasible := enumerate_rankings(revenues, weights * scale, effects, **constraints):
            options = {"utilities": np.log(weights) + shift, "position_effects": effects}
            best = fastmnl.optimize(revenues, **options, **constraints)
            assert feasible[tuple(best.ranking)] == pytest.approx(max(feasible.values()), rel=1e-9, abs=1e-40)
            assert best.revenue == pytest.approx(fastmnl.expected_revenue(revenues, items=best.ranking, **options))
            assert best.contributions.sum() == pytest.approx(best.revenue)


def test_catalog_ranking_has_names_and_probabilities(tmp_path):
    best = fastmnl.optimize(CATALOG, position_effects=[1, 0.5])
    assert (best.names, best.ranked_names, best.to_dict()["position"]) == (["b", "c"], ["c", "b"], [2, 1])
    assert best.probabilities == pytest.approx([0.1 / 1.5, 0.4 / 1.5])
    assert fastmnl.expected_revenue(CATALOG, items=["c", "b"], position_effects=[1, 0.5]) == pytest.approx(4.1 / 1.5)
    (axes,) = best.plot(tmp_path / "capacity.png").axes
    assert max(axes.lines[0].get_ydata()) == pytest.approx(4.1 / 1.5)


def test_ranking_of_integer_labels_can_be_passed_back():
    revenues, weights = (pd.Series(CATALOG[name], index=[3, 2, 1, 0]) for name in ("revenue", "weight"))
    ranking = fastmnl.optimize(revenues, weights, position_effects=[1, 0.5]).ranking
    assert fastmnl.expected_revenue(revenues, weights, ranking, position_effects=[1, 0.5]) == pytest.approx(4.1 / 1.5)


def test_command_ranks_under_group_limits(cli, tmp_path):
    pd.DataFrame(CATALOG).to_csv(tmp_path / "page.csv", index=False)
    command = ("optimize", str(tmp_path / "page.csv"), "--position-effects")
    output = cli(*command, "1,0.5", "--group-column", "brand", "--group-limit", "1", "--format", "json")
    assert json.loads(output)["ranking"] == ["c", "a"]
    assert "--position-effects is '1,,2'" in cli(*command, "1,,2", fails=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"position_effects": []}, "position_effects is empty"),
        ({"position_effects": [1, -1]}, r"position_effects\[1\] is -1.0"),
        ({"position_effects": [np.nan]}, r"position_effects\[0\] is nan"),
        ({"position_effects": [1e10]}, "at most 1e"),
        ({"min_size": 2}, "min_size is 2, but position_effects has 1 position"),
        ({"include": [0, 1]}, "include holds 2 items, but position_effects"),
        ({"weights": [1, -1]}, r"weights\[1\] is -1"),
        ({"weights": fastmnl.Mixture([[1, 2], [2, 1]])}, "but the model is a Mixture"),
        ({"rules": fastmnl.Rule([1, 2], at_most=2)}, "cannot be combined with rules"),
        ({"stability": fastmnl.Stability([0])}, "cannot be combined with stability"),
        ({"weights": [1e300, 1], "position_effects": [1, 0], "include": [0]}, "position_effects holds 0.0"),
    ],
)
def test_optimize_rejects_invalid_input(options, message):
    with pytest.raises(fastmnl.FastmnlError, match=message):
        fastmnl.optimize([2, 1], **{"weights": [1, 1], "position_effects": [1]} | options)


def test_scoring_rejects_invalid_input():
    with pytest.raises(fastmnl.InputError, match="items has 2 entries, but position_effects has 1 position"):
        fastmnl.choice_probabilities([1, 1], position_effects=[1])
    with pytest.raises(fastmnl.InputError, match=r"weights\[1\] is -1"):
        fastmnl.expected_revenue([1, 1], [1, -1], [1], position_effects=[1])
