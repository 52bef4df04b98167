"""User-defined choice models against brute force, and the interface of the built-in ones."""

import math
from dataclasses import dataclass, fields
from itertools import combinations
from typing import Annotated

import numpy as np
import pandas as pd
import pytest

import fastmnl
from fastmnl import ChoiceModel, InfeasibleError, InputError, InputTypeError, Mixture, Rule, optimize
from fastmnl.io.state.schema import Key
from fastmnl.models import registry
from fastmnl.models.prediction import Prediction
from tests.conftest import ROOT
from tests.support.oracles import enumerate_feasible_sets

CATALOG_PATH = ROOT / "examples" / "catalog.csv"


@dataclass(frozen=True)
class NestedLogit(ChoiceModel):
    weights: np.ndarray
    nests: np.ndarray
    dissimilarities: np.ndarray

    @property
    def item_count(self):
        return len(self.weights)

    def compute_probabilities(self, items):
        nests = self.nests[items]
        totals = np.bincount(nests, self.weights[items], len(self.dissimilarities))
        attractions = totals**self.dissimilarities
        return self.weights[items] / totals[nests] * attractions[nests] / (1 + attractions.sum())


class RankingModel(ChoiceModel):
    """Each customer type buys the first offered item of its preference list."""

    def __init__(self, item_count, rankings):
        self.item_count = item_count
        self.rankings = rankings

    def compute_probabilities(self, items):
        offered = list(items)
        choices = [next((item for item in ranking if item in offered), None) for ranking in self.rankings]
        return [choices.count(item) / len(choices) for item in offered]


@dataclass
class DecoyModel(ChoiceModel):
    """Violates regularity: item 0 never sells, but raises the sales of all other items."""

    item_count: int
    loc: float = 0.3

    def compute_probabilities(self, items):
        weights = np.where(items == 0, 0, self.loc / (1 + items)) * (9 if 0 in items else 1)
        return weights / (1 + weights.sum())


def build_instance(kind, item_count, seed):
    rng = np.random.default_rng(seed)
    revenues = rng.uniform(-1, 10, item_count)
    if kind == "nested":
        nests = rng.integers(3, size=item_count)
        return revenues, NestedLogit(rng.uniform(0.05, 1, item_count), nests, rng.uniform(0.2, 1.5, 3))
    if kind == "ranking":
        rankings = [rng.permutation(item_count)[: rng.integers(1, 5)].tolist() for _ in range(12)]
        return revenues, RankingModel(item_count, rankings)
    return np.append(-1, revenues[1:]), DecoyModel(item_count)


def compute_revenue(revenues, model, items):
    items = np.array(items, int)
    return float(np.dot(model.compute_probabilities(items), revenues[items])) if items.size else 0.0


@pytest.mark.parametrize("kind", ["nested", "ranking", "decoy"])
@pytest.mark.parametrize(
    "constraints",
    [
        {"capacity": 9},
        {"capacity": 0},
        {"capacity": 3},
        {"capacity": 7, "min_size": 6},
        {"capacity": 4, "include": [2, 5], "available": np.arange(9) != 1},
        {"capacity": 5, "min_size": 3, "include": [4], "groups": np.arange(9) % 3, "group_limits": [1, 2, 1]},
    ],
)
def test_enumeration_matches_brute_force(kind, constraints):
    for seed in range(3):
        revenues, model = build_instance(kind, 9, seed)
        expected = {
            tuple(items): compute_revenue(revenues, model, items) for items in enumerate_feasible_sets(9, **constraints)
        }
        result = optimize(revenues, model, **constraints)
        assert result.revenue == pytest.approx(max(expected.values()))
        assert result.revenue == pytest.approx(expected[tuple(result.items)])
        assert (result.proven, result.gap) == (True, 0)
        assert result.contributions.sum() == pytest.approx(result.revenue)


@pytest.mark.parametrize("kind", ["nested", "ranking", "decoy"])
def test_rules_match_brute_force(kind):
    revenues, model = build_instance(kind, 9, seed=4)
    widths = np.linspace(0.5, 2.1, 9)
    brands = np.arange(9) % 2
    rules = [Rule(widths, at_least=3, at_most=4.5), Rule(per=brands, at_least=1)]
    feasible = [
        items
        for items in map(list, enumerate_feasible_sets(9, 9))
        if 3 - 1e-9 <= widths[items].sum() <= 4.5 + 1e-9 and set(brands[items]) == {0, 1}
    ]
    result = optimize(revenues, model, rules=rules)
    assert result.items.tolist() in feasible
    assert result.revenue == pytest.approx(max(compute_revenue(revenues, model, items) for items in feasible))
    with pytest.raises(InfeasibleError, match="a capacity of 1"):
        optimize(revenues, model, 1, rules=rules)


def test_ties_prefer_fewer_items_and_lower_indices():
    assert optimize([5, 5, 5, 5], RankingModel(4, [[3, 1, 2]])).items.tolist() == [1]


@pytest.mark.parametrize("kind", ["nested", "ranking", "decoy"])
def test_local_search_is_unproven_with_a_valid_bound(kind):
    revenues, model = build_instance(kind, 14, seed=1)
    optimum = max(compute_revenue(revenues, model, items) for items in enumerate_feasible_sets(14, 6))
    result = optimize(revenues, model, 6, work_limit=0.2)
    assert not result.proven
    assert 0.97 * optimum <= result.revenue <= optimum + 1e-12 <= result.upper_bound


def test_large_problem_ends_at_a_feasible_local_optimum():
    revenues, model = build_instance("nested", 60, seed=2)
    groups = np.arange(60) % 5
    result = optimize(revenues, model, 8, include=[0], groups=groups, group_limits=2)
    offered = set(result.items.tolist())
    assert not result.proven
    assert 0 in offered
    assert np.bincount(groups[result.items]).max() <= 2
    for flipped in [*combinations(range(1, 60), 1), *combinations(range(1, 60), 2)]:
        items = sorted(offered.symmetric_difference(flipped))
        if abs(len(items) - len(offered)) < 2 and len(items) <= 8 and np.bincount(groups[items]).max() <= 2:
            assert compute_revenue(revenues, model, items) <= result.revenue + 1e-9


def test_limits_and_progress_stop_the_search():
    revenues, model = build_instance("nested", 16, seed=3)
    reports = []
    results = [
        optimize(revenues, model, min_size=2, progress=lambda report: reports.append(report) or True),
        optimize(revenues, model, min_size=2, time_limit=1e-9),
        optimize(revenues, model, min_size=2, work_limit=1e-9),
    ]
    assert len(reports) == 1
    for result in results:
        assert not result.proven
        assert result.items.size >= 2
        assert result.revenue == pytest.approx(compute_revenue(revenues, model, result.items))


def test_catalog_solver_and_revenue_accept_a_model():
    catalog = fastmnl.read_catalog(CATALOG_PATH)
    _, model = build_instance("nested", len(catalog), seed=5)
    expected = optimize(catalog.revenues, model, 3, include=[0], groups=np.arange(12) // 4, group_limits=1)
    options = {"include": "Assam", "groups": "kind", "group_limits": 1}
    result = optimize(catalog, model, 3, **options)
    assert result.names == catalog.get_names_at(expected.items) == fastmnl.Solver(catalog, 3, **options)(model).names
    assert result.probabilities == pytest.approx(model.compute_probabilities(expected.items))
    assert fastmnl.Solver(catalog.revenues, 3)(model) == optimize(catalog.revenues, model, 3)
    assert fastmnl.expected_revenue(catalog, model, result.names) == pytest.approx(expected.revenue)
    assert fastmnl.expected_revenue(catalog.revenues, model, expected.items) == pytest.approx(expected.revenue)
    assert fastmnl.choice_probabilities(model, [7, 2]) == pytest.approx(model.compute_probabilities(np.array([7, 2])))


def test_optional_methods_are_used_if_overridden():
    class NamedModel(ChoiceModel):
        item_count = 2

        def __init__(self, no_purchase_weight=1.0):
            self.no_purchase_weight = no_purchase_weight

        def compute_probabilities(self, items):
            return (1 + items) / (self.no_purchase_weight + (1 + items).sum())

        def get_item_names(self):
            return ["Mug", "Cap"]

        def replace_no_purchase_weight(self, weight):
            return NamedModel(weight)

    assert fastmnl.choice_probabilities(NamedModel(), ["Cap"], no_purchase_weight=2).tolist() == [0.5]
    assert fastmnl.expected_revenue(pd.Series({"Cap": 8, "Mug": 4}), NamedModel()) == 5
    assert optimize({"item": ["Cap"], "revenue": [3]}, NamedModel()).revenue == 2


def test_market_samples_from_the_model():
    revenues, model = build_instance("nested", 6, seed=6)
    market = fastmnl.Market(revenues, model, seed=0)
    purchases, no_purchase_count = market.show([4, 0, 2], 10**8)
    assert purchases / 10**8 == pytest.approx(model.compute_probabilities(np.array([4, 0, 2])), abs=3e-4)
    assert purchases.sum() + no_purchase_count == 10**8
    assert market.expected_income == pytest.approx(10**8 * compute_revenue(revenues, model, [4, 0, 2]))
    assert market.weights is model

    market = fastmnl.Market([1, 2], RankingModel(2, [[1, 0]]), names=["Mug", "Cap"])
    assert market.show(["Mug", "Cap"], 50)[0].tolist() == [0, 50]
    plan = fastmnl.Experiment([2, 1], 2, 50, "equal", names=["Cap", "Mug"]).ask()
    assert market.show_all(plan)[0][plan.items == 0].sum() == plan.customers.sum()


@pytest.mark.parametrize("method", ["adaptive", "sar"])
def test_simulation_regret_uses_the_model(method):
    revenues = np.array([9.0, 7, 5, 3])
    model = NestedLogit(np.array([0.1, 0.6, 0.5, 0.3]), np.array([0, 0, 1, 1]), np.array([0.6, 0.9]))
    optimum = max(compute_revenue(revenues, model, items) for items in enumerate_feasible_sets(4, 2))
    result = fastmnl.identify(fastmnl.Market(revenues, model, seed=0), 2, 2000, method)
    assert result.revenue_lost == pytest.approx(optimum - compute_revenue(revenues, model, result.items))
    assert fastmnl.error_rate(revenues, model, 1, 5000, runs=3, method=method).rate == 0


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ([0.1], "probabilities has 1 entries, but items has 2"),
        ([[0.1, 0.2]], "must be a 1-D array"),
        (None, "must be a 1-D array"),
        ([0.1, math.nan], r"probabilities\[1\] is nan"),
        ([-0.1, 0.2], r"probabilities\[0\] is -0.1"),
        ([0.7, 0.4], "sum to 1.1"),
    ],
)
def test_invalid_output_is_rejected(output, message):
    class InvalidModel(ChoiceModel):
        item_count = 2

        def compute_probabilities(self, items):
            return output if len(items) == 2 else [0.1]

    model = InvalidModel()
    for call in (
        lambda: optimize([1, 2], model),
        lambda: fastmnl.choice_probabilities(model),
        lambda: fastmnl.expected_revenue([1, 2], model),
        lambda: fastmnl.Market([1, 2], model).show([0, 1], 5),
    ):
        with pytest.raises(InputError, match=rf"InvalidModel.compute_probabilities .* items \[0, 1\]: .*{message}"):
            call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: optimize([1, 2], model, no_purchase_weight=2), "no_purchase_weight is not supported .* Decoy"),
        (lambda model: optimize([1, 2], model, utilities=[0, 0]), "either weights or utilities"),
        (lambda model: optimize([1, 2, 3], model), "DecoyModel has 2 entries, but revenues has 3"),
        (lambda model: optimize([1, math.inf], model), r"revenues\[1\] is inf"),
        (lambda _: optimize([1, 2], DecoyModel(None)), "DecoyModel.item_count is None"),
        (lambda model: optimize(CATALOG_PATH, model), "DecoyModel has 2 entries, but .* has 12"),
        (lambda model: fastmnl.optimize_prices([1, 2], model, 1), "optimize_prices is not supported .* DecoyModel"),
        (lambda model: fastmnl.optimize_prices({"item": ["a", "b"], "cost": [1, 2]}, model), "optimize_prices is not"),
        (lambda model: fastmnl.hardness([1, 2], model), "hardness is not supported .* DecoyModel"),
        (lambda model: fastmnl.optimize_batch([1, 2], model), "not a single DecoyModel"),
    ],
)
def test_unsupported_arguments_are_rejected_by_name(call, message):
    with pytest.raises((InputError, InputTypeError), match=message):
        call(DecoyModel(2))


def test_mixture_subclass_keeps_its_solver_unless_it_overrides_probabilities():
    class Panel(Mixture):
        pass

    class FirstItemOnly(Mixture):
        def compute_probabilities(self, items):
            return super().compute_probabilities(items) * (items == 0)

    rng = np.random.default_rng(0)
    revenues, weights = rng.uniform(1, 9, 40), rng.uniform(0, 1, (2, 40))
    assert optimize(revenues, Panel(weights)) == optimize(revenues, Mixture(weights))
    model = FirstItemOnly(weights[:, :5])
    assert optimize(revenues[:5], model).items.tolist() == [0]
    assert not fastmnl.Market(revenues[:5], model).show([1, 2], 100)[0].any()


@pytest.mark.parametrize(
    ("log_name", "options"),
    [
        ("sales.csv", {}),
        ("sales.csv", {"features": ["price", "item"]}),
        ("survey.csv", {"features": "price", "segments": 2}),
    ],
)
def test_build_model_matches_exported_columns(log_name, options):
    demand = fastmnl.fit_demand(ROOT / "examples" / log_name, **options)
    catalog = pd.read_csv(CATALOG_PATH).iloc[[7, 2, 5, 0]]
    model = demand.build_model(catalog)
    exported = pd.DataFrame(demand.apply(catalog).to_dict())
    expected = np.zeros(2)
    for prefix in ["segment_1_", "segment_2_"] if "segments" in options else [""]:
        weights = exported[f"{prefix}weight"].to_numpy()[[3, 1]]
        row = exported.iloc[0]
        expected += row.get(f"{prefix}share", 1) * weights / (3 + row.get(f"{prefix}outside_weight", 0) + weights.sum())
    assert isinstance(model, ChoiceModel)
    rules = Rule(f"{prefix}weight", at_most=weights.max())
    assert optimize(catalog, demand, rules=rules).names == optimize(exported, rules=rules).names
    assert fastmnl.choice_probabilities(model, [3, 1], no_purchase_weight=3) == pytest.approx(expected)
    assert optimize(catalog, model, 2).revenue == pytest.approx(optimize(exported, capacity=2).revenue)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NestedDemand(fastmnl.Demand):
    dissimilarity: Annotated[float, Key("dissimilarity")]

    _model_key = "NestedDemand"

    def _predict(self, catalog):
        indices = catalog.find_indices(self.names)
        return Prediction(NestedLogit(self.estimates[indices], indices % 2, np.full(2, self.dissimilarity)))


def test_new_demand_needs_only_a_registry_entry(monkeypatch, tmp_path):
    monkeypatch.setitem(registry.DEMANDS._references, "NestedDemand", f"{__name__}:NestedDemand")
    fit = fastmnl.fit_demand(ROOT / "examples" / "sales.csv")
    demand = NestedDemand(
        dissimilarity=0.5, **{field.name: getattr(fit, field.name) for field in fields(fastmnl.Demand)}
    )
    demand.save(tmp_path / "demand.npz")
    assert fastmnl.Demand.load(tmp_path / "demand.npz") == demand

    revenues, model = fastmnl.read_catalog(CATALOG_PATH).revenues, demand.build_model(CATALOG_PATH)
    optimum = max(compute_revenue(revenues, model, items) for items in enumerate_feasible_sets(12, 3))
    assert optimize(CATALOG_PATH, demand, 3).revenue == pytest.approx(optimum)
    assert fastmnl.Market(CATALOG_PATH, demand).show(["Assam"], 1000)[0] > 0
    with pytest.raises(InputTypeError, match="evaluate is not supported"):
        fastmnl.evaluate(CATALOG_PATH, demand, ["Assam"])
    with pytest.raises(InputTypeError, match="export to catalog columns is not supported"):
        demand.apply(CATALOG_PATH)
    with pytest.raises(InputError, match="does not decrease with price"):
        fastmnl.optimize_prices(CATALOG_PATH, demand)


def test_registry_entries_resolve():
    assert all(map(callable, [*registry.ASSORTMENT_SOLVERS.values(), *registry.PRICE_SOLVERS.values()]))
    assert [demand_type._model_key for demand_type in registry.DEMANDS.values()] == list(registry.DEMANDS)


def override_build_model(fit, transform):
    class CustomDemand(type(fit)):
        def build_model(self, catalog):
            return transform(super().build_model(catalog))

    return CustomDemand(**{field.name: getattr(fit, field.name) for field in fields(fit)})


@pytest.mark.parametrize("features", [None, ["price", "item"]])
def test_build_model_override_is_used_or_rejected(features):
    fit = fastmnl.fit_demand(ROOT / "examples" / "sales.csv", features)
    demand = override_build_model(fit, lambda model: Mixture([5 * model.export_weights()]))
    catalog = fastmnl.read_catalog(CATALOG_PATH)
    weights = 5 * np.array(fit.apply(catalog).to_dict()["weight"], float)
    expected = optimize(catalog.revenues, weights, 3)
    assert expected.revenue > 1.1 * optimize(catalog, fit, 3).revenue
    evaluation = fastmnl.evaluate(catalog, demand, expected.items)
    revenues = [
        optimize(catalog, demand, 3).revenue,
        fastmnl.Solver(catalog, 3)(demand).revenue,
        fastmnl.expected_revenue(catalog, demand, expected.items),
        evaluation.proposed_revenue,
    ]
    assert revenues == pytest.approx([expected.revenue] * 4)
    assert evaluation.interval is None
    purchases, _ = fastmnl.Market(catalog, demand, seed=0).show([0], 10**8)
    assert purchases / 10**8 == pytest.approx([weights[0] / (1 + weights[0])], abs=3e-4)
    if features is None:
        assert fastmnl.choice_probabilities(demand, ["Assam"]) == pytest.approx([weights[0] / (1 + weights[0])])
    for call in (
        lambda: fastmnl.optimize_prices(catalog, demand),
        lambda: fastmnl.evaluate(catalog, demand, {"Assam": 20}, unlisted="keep"),
        lambda: demand.apply(catalog),
        lambda: demand.score(ROOT / "examples" / "sales.csv"),
    ):
        with pytest.raises(InputTypeError, match="CustomDemand, which overrides build_model"):
            call()
    with pytest.raises(InputTypeError, match="build_model returned a list, but must return a ChoiceModel"):
        optimize(catalog, override_build_model(fit, lambda _: []))
