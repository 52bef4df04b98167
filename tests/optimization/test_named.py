"""The Python API on catalogs, logs and demands, which are matched by item name."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fastmnl
from tests.conftest import EXAMPLES, run_python

CATALOG = pd.read_csv(EXAMPLES / "catalog.csv")
SALES = pd.read_csv(EXAMPLES / "sales.csv")
FRAMES = {
    "pandas": lambda frame: frame,
    "pandas objects": lambda frame: frame.astype(object),
    "pandas index": lambda frame: frame.set_index("item"),
    "pandas categories": lambda frame: frame.astype({"item": "category"}),
    "polars": pl.from_pandas,
    "polars categories": lambda frame: pl.from_pandas(frame).cast({"item": pl.Categorical}),
    "Arrow": pa.Table.from_pandas,
    "dict": lambda frame: frame.to_dict("list"),
}


@pytest.fixture(scope="module")
def array_solution():
    """The weights and the optimal assortment from the array API, with an explicit name-to-index map."""
    items = SALES.item.map({name: index for index, name in enumerate(CATALOG.item)})
    offers = items.groupby(SALES.visit).agg(list).tolist()
    choices = items.where(SALES.chosen == 1, -1).groupby(SALES.visit).max()
    weights = fastmnl.fit_weights(offers, choices).weights
    return weights, fastmnl.optimize(CATALOG.revenue, weights, 4)


@pytest.mark.parametrize("kind", FRAMES)
def test_frame_types_match_array_solution(kind, array_solution):
    demand = fastmnl.fit_demand(FRAMES[kind](SALES))
    best = fastmnl.optimize(FRAMES[kind](CATALOG[::-1]), demand, 4)
    assert best.names[::-1] == CATALOG.item[array_solution[1].items].tolist()
    assert best.revenue == pytest.approx(array_solution[1].revenue)


def test_demand_accepts_table_dict_series_and_array(array_solution):
    demand = fastmnl.fit_demand(SALES)
    series = demand.to_frame().set_index("item").weight
    for form in (demand.to_frame(), demand.to_frame("polars"), series, series.to_dict(), array_solution[0]):
        assert fastmnl.optimize(CATALOG, form, 4).revenue == pytest.approx(array_solution[1].revenue)
    assert (
        fastmnl.optimize(CATALOG, utilities=np.log(series), capacity=4).items.tolist()
        == array_solution[1].items.tolist()
    )
    with pytest.raises(fastmnl.TableError, match="has no label 'Assam'"):
        fastmnl.optimize(CATALOG, series.drop("Assam"))
    with pytest.raises(TypeError, match="is indexed by item name"):
        fastmnl.optimize(CATALOG.revenue, demand)


def test_revenue_and_probabilities_resolve_item_names():
    catalog = {"item": ["a", "b", "c"], "revenue": [4, 9, 2], "weight": [1, 5, 2]}
    assert fastmnl.expected_revenue(catalog, items=["c", "a"]) == 2
    assert fastmnl.choice_probabilities(catalog, ["c", "a"]).tolist() == [0.5, 0.25]
    with pytest.raises(fastmnl.InputError, match=r"items= names 'Asam'.*did you mean 'Assam'"):
        fastmnl.expected_revenue(CATALOG, items=["Asam"])


def test_named_constraints_match_array_constraints():
    limits = {"black": 1, None: 2}
    stock = CATALOG.item[CATALOG.item != "Matcha"]
    best = fastmnl.optimize(CATALOG, None, 6, include="Hibiscus", available=stock, groups="kind", group_limits=limits)
    arrays = {"groups": np.arange(12) // 4, "group_limits": [1, 2, 2], "available": CATALOG.item != "Matcha"}
    assert (
        best.items.tolist()
        == fastmnl.optimize(CATALOG.revenue, CATALOG.weight, 6, include=[11], **arrays).items.tolist()
    )
    assert best.to_frame().kind.tolist() == CATALOG.kind[best.items].tolist()


def test_catalog_prices_match_array_prices():
    fit = fastmnl.fit_logit(pd.get_dummies(SALES[["price", "item"]]), SALES.visit, SALES.chosen, no_purchase=True)
    expected = fastmnl.optimize_prices(CATALOG.cost, *fit.demand(pd.get_dummies(CATALOG[["price", "item"]])), 4)
    demand = fastmnl.fit_demand(SALES, ["price", "item"])
    best = fastmnl.optimize_prices(CATALOG, demand, 4, extrapolate=True)
    assert best == fastmnl.optimize_prices(CATALOG, demand, capacity=4, extrapolate=True)
    assert best.names == CATALOG.item[expected.items].tolist()
    assert best.prices == pytest.approx(expected.prices)
    with pytest.raises(fastmnl.InputError, match="does not decrease with price"):
        fastmnl.optimize_prices(CATALOG, fastmnl.fit_demand(SALES), 4)


@pytest.mark.parametrize("features", [None, ["price", "kind"]])
def test_demand_round_trip_preserves_solution(features, tmp_path):
    demand = fastmnl.fit_demand(SALES.merge(CATALOG[["item", "kind"]]), features)
    demand.save(tmp_path / "demand")
    with np.load(tmp_path / "demand", allow_pickle=False) as archive:
        assert all(archive[name].dtype != object for name in archive)
    loaded = fastmnl.Demand.load(tmp_path / "demand")
    assert loaded == demand
    assert fastmnl.optimize(CATALOG, loaded, 4) == fastmnl.optimize(CATALOG, demand, 4)


def test_unscaled_demand_is_rejected():
    demand = fastmnl.fit_demand({"offer": [1, 1], "item": ["Assam", "Matcha"], "purchases": [30, 10]})
    for form in (demand, demand.to_frame()):
        with pytest.raises(ValueError, match="no_purchase_share="):
            fastmnl.optimize(CATALOG[CATALOG.item.isin(demand.names)], form)


def test_item_names_are_escaped_in_html_and_plots(tmp_path):
    names = ["<script>", "$a^$"]
    best = fastmnl.optimize({"item": names, "revenue": [2, 2], "weight": [1, 1]})
    assert "<td>&lt;script&gt;</td>" in best._repr_html_()
    demand = fastmnl.fit_demand({"offer": [1, 1], "item": names, "purchases": [3, 4], "customers": [9, 9]})
    for result in (best, demand):
        assert result.plot(tmp_path / "plot.svg")._repr_png_().startswith(b"\x89PNG")


def test_float_barcodes_match_string_barcodes():
    catalog = pd.DataFrame({"item": [4710199010372.0, 4710199010373.0], "revenue": [1, 5]})
    log = {"offer": [1, 1], "item": ["4710199010373", "4710199010372"], "purchases": [30, 10], "customers": [70, 70]}
    best = fastmnl.optimize(catalog, fastmnl.fit_demand(log))
    assert (best.names, best.revenue) == (["4710199010373"], pytest.approx(2.5))


def test_catalog_and_log_are_picklable():
    catalog, log = pickle.loads(pickle.dumps((fastmnl.read_catalog(CATALOG), fastmnl.read_log(SALES))))
    assert fastmnl.optimize(catalog, fastmnl.fit_demand(log), 4) == fastmnl.optimize(
        CATALOG, fastmnl.fit_demand(SALES), 4
    )


def test_array_path_imports_no_table_library():
    script = """
        import sys, fastmnl
        fastmnl.optimize([3, 2], [1, 1], 1), fastmnl.optimize_prices([1], [1], 1), fastmnl.structured
        print({"pyarrow", "pandas", "chardet", "matplotlib"} & set(sys.modules))
    """
    assert run_python(script) == "set()\n"


def test_catalog_experiment_with_sheets_finds_optimum():
    catalog = CATALOG.assign(available=CATALOG.item != "Matcha")
    experiment = fastmnl.Experiment(catalog, 4, 30_000, rounds=3, past_sales=SALES)
    market = fastmnl.Market(CATALOG[::-1], seed=0)
    while not experiment.done:
        sheet = pd.DataFrame(fastmnl.ask_sheet(experiment))
        sold = [np.append(*market.show(offer.names, offer.customers)) for offer in experiment.ask()]
        filled = sheet.assign(purchases=np.concatenate(sold))
        assert fastmnl.tell_sheet(experiment, filled) == (sheet.offer.nunique(), 0)
        assert fastmnl.tell_sheet(experiment, filled[::-1]) == (0, sheet.offer.nunique())
    assert experiment.customers == 30_000
    revenue = fastmnl.expected_revenue(CATALOG, items=experiment.result().names)
    assert revenue == pytest.approx(fastmnl.optimize(catalog, capacity=4).revenue, rel=0.01)


def test_group_labels_ignore_case_and_punctuation():
    catalog = {"item": list("abcd"), "revenue": [9] * 4, "weight": [1] * 4, "brand": ["Acme", "ACME", "acme.", "Zed"]}
    assert fastmnl.optimize(catalog, groups="brand", group_limits=1).names == ["a", "d"]


def test_series_are_aligned_by_label():
    revenues = pd.Series([10, 8, 3], index=list("abc"))
    weights = pd.Series([0.2, 0.5, 1.0], index=list("abc"))
    calls = [
        lambda values: fastmnl.optimize(revenues, values, 2).revenue,
        lambda values: fastmnl.optimize(revenues, utilities=values).revenue,
        lambda values: fastmnl.Solver(revenues, 2)(values).revenue,
        lambda values: fastmnl.optimize_batch(revenues, values.to_frame().T, 2).revenue[0],
        lambda values: fastmnl.expected_revenue(revenues, values),
        lambda values: fastmnl.optimize_prices(revenues, values, values, 2).profit,
        lambda values: fastmnl.Market(revenues, values).weights[0],
        lambda values: fastmnl.hardness(revenues, values, 2).revenue,
        lambda values: fastmnl.error_rate(revenues, values, 2, 100, runs=2).regret,
        lambda values: fastmnl.evaluate(revenues, values, [0]).gain,
    ]
    assert [call(weights[::-1]) for call in calls] == [call(weights) for call in calls]
    with pytest.raises(fastmnl.InputError, match="has no label 'c'"):
        fastmnl.optimize(revenues, weights.rename({"c": "d"}))


def test_weight_fit_is_rejected_as_utilities():
    fit = fastmnl.fit_weights([[0, 1]], purchases=[[30, 20]], no_purchases=[100])
    for call in (lambda: fastmnl.optimize([1, 2], utilities=fit), lambda: fastmnl.optimize_prices([1, 2], fit, 1)):
        with pytest.raises(TypeError, match="can only be passed as weights"):
            call()
