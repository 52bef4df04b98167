"""Series are aligned by label, and integer SKUs are never mistaken for indices."""

import copy

import numpy as np
import pandas as pd
import pytest

import fastmnl
from fastmnl import Indices, Mixture, Rule, Solver, optimize

REVENUES = np.array([10.0, 8, 3, 6])
WEIGHTS = np.array([0.2, 0.5, 1.0, 0.1])
MASK = np.array([False, True, True, True])
GROUPS = np.array([0, 0, 1, 2])
SKUS = [1, 2, 3, 4]
CATALOG = {"item": SKUS, "revenue": REVENUES, "cost": REVENUES, "weight": WEIGHTS, "base_utility": WEIGHTS}

# Each takes the revenues or a catalog, and a function that labels an array.
CALLS = {
    "weights": lambda first, label: optimize(first, label(WEIGHTS), 2).revenue,
    "utilities": lambda first, label: optimize(first, utilities=label(WEIGHTS)).revenue,
    "available": lambda first, label: optimize(first, WEIGHTS, available=label(MASK)).revenue,
    "groups": lambda first, label: optimize(first, WEIGHTS, groups=label(GROUPS), group_limits=1).revenue,
    "rule": lambda first, label: optimize(first, WEIGHTS, rules=[Rule(label(REVENUES), at_most=9)]).revenue,
    "mixture": lambda first, label: fastmnl.expected_revenue(first, Mixture([label(WEIGHTS), label(REVENUES)])),
    "solver": lambda first, label: Solver(first, 2)(label(WEIGHTS), label(MASK)).revenue,
    "expected_revenue": lambda first, label: fastmnl.expected_revenue(first, label(WEIGHTS)),
    "prices": lambda first, label: fastmnl.optimize_prices(first, label(WEIGHTS), label(WEIGHTS)).profit,
    "max_prices": lambda first, label: (
        fastmnl.optimize_prices(first, WEIGHTS, 1, max_prices=label(REVENUES + 0.5)).profit
    ),
    "evaluate": lambda first, label: fastmnl.evaluate(first, label(WEIGHTS), [0]).gain,
    "market": lambda first, label: fastmnl.Market(first, label(WEIGHTS)).weights[0],
    "experiment": lambda first, label: fastmnl.Experiment(first, 2, 100, available=label(MASK)).available.argmin(),
}
INDEXES = {"integer": pd.Index(SKUS), "text": pd.Index(map(str, SKUS)), "categorical": pd.CategoricalIndex(SKUS)}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
@pytest.mark.parametrize("first", [pd.Series(REVENUES, SKUS), CATALOG], ids=["series", "catalog"])
def test_series_is_aligned_by_label_or_rejected(call, index, first):
    assert call(first, lambda values: pd.Series(values, index).iloc[::-1]) == pytest.approx(call(REVENUES, np.asarray))
    with pytest.raises(fastmnl.InputError):
        call(first, lambda values: pd.Series(values, [9, 3, 2, 1]))


def test_multiindex_is_aligned_by_label_or_rejected():
    index = pd.MultiIndex.from_product([["a", "b"], [1, 2]])
    revenues, weights = pd.Series(REVENUES, index), pd.Series(WEIGHTS, index).iloc[::-1]
    assert optimize(revenues, weights, 2) == optimize(REVENUES, WEIGHTS, 2)
    with pytest.raises(fastmnl.InputError, match="has no label"):
        optimize(revenues, weights.rename({"b": "c"}))


def test_series_are_aligned_when_revenues_have_no_labels():
    weights, mask = pd.Series(WEIGHTS, SKUS), pd.Series(MASK, SKUS).iloc[::-1]
    expected = optimize(REVENUES, WEIGHTS, available=MASK)
    assert optimize(REVENUES, weights, available=mask) == Solver(REVENUES)(weights, mask) == expected
    assert fastmnl.optimize_batch(REVENUES, weights.to_frame().T, available=mask).revenue[0] == expected.revenue


def test_filtered_frame_column_is_aligned_by_row_label():
    frame = pd.DataFrame(CATALOG, index=[0, 2, 3, 7])
    expected = optimize(REVENUES, WEIGHTS, available=MASK).revenue
    assert optimize(frame, frame.weight.sort_values(), available=frame.revenue < 10).revenue == expected


def test_group_limits_series_is_aligned_by_group():
    best = optimize(REVENUES, WEIGHTS, groups=GROUPS, group_limits=pd.Series({2: 0, 1: 1, 0: 2}))
    assert best == optimize(REVENUES, WEIGHTS, groups=GROUPS, group_limits=[2, 1, 0])


def test_purchases_series_is_aligned_by_sku():
    actual, expected = (fastmnl.Experiment(CATALOG, 2, 1000, seed=0) for _ in range(2))
    actual.tell(["1", "2"], pd.Series({2: 30, 1: 5}), 65)
    expected.tell(["1", "2"], [5, 30], 65)
    assert actual.result().weights == pytest.approx(expected.result().weights)


SERIES = pd.Series(REVENUES, SKUS)
ITEM_CALLS = {
    "optimize": lambda items: optimize(CATALOG, capacity=1, include=items).revenue,
    "series": lambda items: optimize(SERIES, WEIGHTS, 1, include=items, rules=[Rule(at_most=1)]).revenue,
    "solver": lambda items: Solver(CATALOG, 1, include=items)(WEIGHTS, np.ones(4, bool)).revenue,
    "solver_by_name": lambda items: Solver(CATALOG, 1, include=items)().revenue,
    "batch": lambda items: fastmnl.optimize_batch(SERIES, [WEIGHTS], 1, include=items).revenue[0],
    "prices": lambda items: REVENUES[fastmnl.optimize_prices(CATALOG, None, 1, 1, include=items).items[0]] / 2,
    "expected_revenue": lambda items: fastmnl.expected_revenue(CATALOG, None, items),
    "probabilities": lambda items: 3 * fastmnl.choice_probabilities(CATALOG, items)[0],
    "mixture": lambda items: 3 * fastmnl.choice_probabilities(Mixture([WEIGHTS], names=SKUS), items)[0],
    "evaluate": lambda items: fastmnl.evaluate(CATALOG, None, items).proposed_revenue,
    "experiment": lambda items: (
        REVENUES[fastmnl.Experiment(CATALOG, 2, 100, include=items)._state.rules.include[0]] / 2
    ),
    "market_from_series": lambda items: round(
        fastmnl.Market(SERIES, WEIGHTS, seed=0).show(items, 10**8)[0][0] * 3e-8, 2
    ),
    "market": lambda items: round(fastmnl.Market(CATALOG, seed=0).show(items, 10**8)[0][0] * 3e-8, 2),
}


@pytest.mark.parametrize("call", ITEM_CALLS.values(), ids=ITEM_CALLS)
def test_ambiguous_integer_item_is_rejected(call):
    for items in ([3], [np.int64(3)], np.array([3]), pd.Series([3])):
        with pytest.raises(fastmnl.InputError, match=r"ambiguous.*'3' for the name.*Indices\(\[3\]\)"):
            call(items)
    assert call(["3"]) == call(Indices([2])) == pytest.approx(3 * 1.0 / (1 + 1.0))


RESULTS = {
    "catalog": lambda: optimize(CATALOG, capacity=1),
    "series": lambda: optimize(SERIES, WEIGHTS, 1),
    "labeled_weights": lambda: optimize(REVENUES, pd.Series(WEIGHTS, INDEXES["text"]), 1),
    "mixture": lambda: optimize(REVENUES, Mixture([WEIGHTS], names=SKUS), 1),
    "solver": lambda: Solver(CATALOG, 1)(WEIGHTS),
    "solver_from_series": lambda: Solver(SERIES, 1)(WEIGHTS),
    "prices": lambda: fastmnl.optimize_prices(CATALOG, None, 1, 1),
    "prices_from_series": lambda: fastmnl.optimize_prices(SERIES, WEIGHTS, 1, 1),
    "hardness": lambda: fastmnl.hardness(CATALOG, None, 1),
    "plan": lambda: fastmnl.Experiment(CATALOG, 1, 100, "equal").ask(),
    "offer": lambda: fastmnl.Experiment(SERIES, 1, 100, "equal").ask()[1],
    "single_offer": lambda: fastmnl.Experiment(CATALOG, 4, 100, "equal").ask_one(),
    "identify": lambda: fastmnl.identify(fastmnl.Market(SERIES, WEIGHTS, seed=0), 1, 10_000, seed=0),
}


@pytest.mark.parametrize("get_result", RESULTS.values(), ids=RESULTS)
def test_result_items_are_accepted_as_indices(get_result):
    items = copy.deepcopy(get_result().items)
    indices = items.tolist()
    assert max(indices) > 0
    assert repr(items) == repr(np.array(indices))
    expected = REVENUES[indices] @ WEIGHTS[indices] / (1 + WEIGHTS[indices].sum())
    assert fastmnl.expected_revenue(CATALOG, None, items) == pytest.approx(expected)


def test_only_colliding_indices_are_marked():
    items = optimize(CATALOG, capacity=2).items
    assert type(items + 1) is type(np.array(SKUS)[items]) is type(np.append(items, 3)) is np.ndarray
    assert type(optimize(CATALOG | {"item": [101, 102, 103, 104]}, capacity=2).items) is np.ndarray


def test_experiment_from_series_resolves_labels_after_load(tmp_path):
    fastmnl.Experiment(SERIES, 2, 1000).save(tmp_path / "test.npz")
    experiment = fastmnl.Experiment.load(tmp_path / "test.npz")
    assert experiment.names is None
    with pytest.raises(fastmnl.InputError, match="ambiguous"):
        experiment.tell(np.array([1, 2]), [5, 30], 65)
    experiment.tell([3, 4], [5, 30], 65)
    assert experiment._state.observations.purchases.tolist() == [0, 0, 5, 30]


@pytest.mark.parametrize("first", [SERIES, CATALOG], ids=["series", "catalog"])
def test_experiment_updates_align_series_by_label(first):
    experiment = fastmnl.Experiment(first, 2, 1000)
    experiment.set_revenues(["1", "2"], pd.Series({2: 20.0, 1: 11.0}))
    experiment.set_available(["1", "2"], pd.Series({2: False, 1: True}))
    added = experiment.add_items(pd.Series({9: 90.0, 5: 50.0}))
    experiment.set_revenues(added, pd.Series({5: 55.0, 9: 99.0}))
    assert experiment.revenues.tolist() == [11, 20, 3, 6, 99, 55]
    assert np.flatnonzero(~experiment.available).tolist() == [1]
    with pytest.raises(fastmnl.InputError, match="has no label '2'"):
        experiment.set_revenues(["1", "2"], pd.Series({3: 20.0, 1: 11.0}))


@pytest.mark.parametrize("convert", [pd.Series.copy, pd.Series.to_frame], ids=["series", "frame"])
def test_features_are_aligned_by_sku(convert):
    sizes = pd.Series({1: 1.0, 2: 2.0, 3: 4.0, 4: 8.0, 5: 3.0, 6: 5.0}, name="size")
    experiment = fastmnl.Experiment(CATALOG, 2, 1000, features=convert(sizes.iloc[3::-1]))
    experiment.add_items(pd.Series({6: 60.0, 5: 50.0}), names=[5, 6], features=convert(sizes.iloc[:3:-1]))
    assert experiment.revenues[4:].tolist() == [50, 60]
    assert experiment._state.features.scores[:, 0].argsort().tolist() == [0, 1, 4, 2, 5, 3]
    with pytest.raises(fastmnl.InputError, match="has no label '1'"):
        fastmnl.Experiment(CATALOG, 2, 1000, features=convert(sizes.iloc[2:]))


def test_unambiguous_integers_are_accepted():
    assert optimize(CATALOG, capacity=1, include=[0]).names == ["1"]
    assert optimize(CATALOG, capacity=2, include=[3, 4]).names == ["3", "4"]
    best = optimize(CATALOG, capacity=2)
    assert fastmnl.expected_revenue(CATALOG, None, best.items) == pytest.approx(best.revenue)


@pytest.mark.parametrize("rules", [None, [Rule(at_most=2)]])
def test_outside_weight_applies_to_separate_weights(rules):
    catalog = CATALOG | {"outside_weight": [0.8] * 4}
    solver = Solver(catalog, 2, rules=rules)
    results = [solver(), solver(WEIGHTS), solver(utilities=np.log(WEIGHTS)), solver(pd.Series(WEIGHTS, SKUS))]
    results += [optimize(catalog, WEIGHTS, 2), optimize(catalog, dict(zip(SKUS, WEIGHTS, strict=True)), 2)]
    assert [best.revenue for best in results] == pytest.approx([(10 * 0.2 + 8 * 0.5) / (1.8 + 0.7)] * 6)
