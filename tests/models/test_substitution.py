import numpy as np
import pandas as pd
import pytest

import fastmnl
from fastmnl._utils.statistics import compute_percentile_intervals
from fastmnl.models.logit_draws import LogitDraws
from fastmnl.models.nested_logit import Category, build_nested_logit
from fastmnl.models.options import SUBSTITUTION
from fastmnl.models.substitution import compute_diversion_values, compute_elasticity_values
from tests.conftest import EXAMPLES

CATALOG = pd.read_csv(EXAMPLES / "catalog.csv")
FITS = {
    "logit": ("sales.csv", ["price", "item"], {}),
    "price by item": ("sales.csv", ["price", "item"], {"price_by": "item"}),
    "segments": ("survey.csv", ["price", "kind"], {"segments": 2}),
}


@pytest.fixture(scope="module", params=FITS)
def demand(request):
    file_name, features, options = FITS[request.param]
    return fastmnl.fit_demand(EXAMPLES / file_name, features, **options)


def test_matrices_match_finite_differences_and_removal(demand):
    items = np.arange(12)
    model = demand.build_model(CATALOG)
    shares = model.compute_probabilities(items)
    repriced = demand.build_model(CATALOG.assign(price=CATALOG.price * (1 + 1e-7 * (items == 3))))
    expected = (repriced.compute_probabilities(items) / shares - 1) / 1e-7
    assert np.asarray(demand.compute_elasticities(CATALOG))[:, 3] == pytest.approx(expected, abs=1e-5)

    diversion = demand.compute_diversion_ratios(CATALOG)
    ratios = (model.compute_probabilities(items[1:]) - shares[1:]) / shares[0]
    assert diversion.values[0] == pytest.approx([1 - ratios.sum(), *ratios])
    assert (diversion["Assam", "Darjeeling"], diversion["Assam", "(no purchase)"]) == tuple(diversion.values[0, 1::-1])
    assert ((diversion.intervals[..., 0] < diversion.values) & (diversion.values < diversion.intervals[..., 1])).all()


@pytest.mark.parametrize(
    ("file_name", "features", "options"),
    [
        FITS["price by item"],
        FITS["segments"],
        ("sales.csv", ["price", "item"], {"nests": dict(zip(CATALOG.item[:8], CATALOG.kind, strict=False))}),
        ("till.csv", ["price", "item"], {"nests": dict(zip(CATALOG.item, CATALOG.kind, strict=True))}),
    ],
    ids=["logit", "segments", "nested", "period"],
)
def test_intervals_match_predictions_of_each_draw(monkeypatch, file_name, features, options):
    monkeypatch.setattr("fastmnl.models.demand_substitution.SUBSTITUTION", SUBSTITUTION._replace(max_draw_count=20))
    demand, catalog = fastmnl.fit_demand(EXAMPLES / file_name, features, **options), fastmnl.read_catalog(CATALOG[2:])
    items, matrices = np.arange(10), []
    for draw in demand._draw_demands(20, np.random.default_rng(0)):
        model, slopes = draw.build_model(catalog), draw._compute_price_slopes(catalog)
        matrices.append([compute_elasticity_values(model, items, slopes), compute_diversion_values(model, items)])
    intervals = [demand.compute_elasticities(catalog).intervals, demand.compute_diversion_ratios(catalog).intervals]
    assert np.moveaxis(intervals, -1, 0) == pytest.approx(np.quantile(matrices, [0.025, 0.975], axis=0), rel=1e-5)


@pytest.mark.parametrize("category", [Category(), Category(1e-80), Category(2, 0.4, 0), Category(2, 0.4, 1)])
@pytest.mark.parametrize(
    ("utilities", "nests"),
    [([0.0], [0]), ([1, 0, -1, 2], [0, 0, 1, 2]), ([45, 0, 1, 40], [0, 0, 1, 1]), ([0, 0, 15], [1, 1, 2])],
)
def test_closed_forms_match_model(category, utilities, nests):
    dissimilarities, items = np.array([0.05, 0.1, 1]), np.arange(len(nests))
    model = build_nested_logit(utilities, nests, dissimilarities, category=category)
    slopes, columns = -1.0 - items, dissimilarities[:, None]
    draws = LogitDraws(model.utilities[:, None], slopes[:, None], model.nest_indices, columns, 0 * columns, *category)
    with np.errstate(all="ignore"):
        elasticities, ratios = draws.compute_elasticity_intervals(0.9), draws.compute_diversion_intervals(0.9)
    assert elasticities[..., 0] == pytest.approx(compute_elasticity_values(model, items, slopes), abs=1e-6)
    # The model's own differences of probabilities lose the ratios of an item without sales to rounding.
    has_sales = model.compute_probabilities(items) > 1e-9 * model.compute_probabilities(items).max()
    assert ratios[has_sales, :, 1] == pytest.approx(compute_diversion_values(model, items)[has_sales], abs=1e-5)
    assert np.isfinite(ratios).all()


def test_mixture_removal_effects_with_certain_choices():
    utilities = np.array([[900, 1, 0, 2], [0, 1, 2, -np.inf], [30, 50, 30, 0]])
    model, items = fastmnl.Mixture(utilities=utilities, shares=[1, 2, 3]), np.array([3, 0, 1])
    expected = fastmnl.ChoiceModel.compute_removal_effects(model, items)
    assert model.compute_removal_effects(items) == pytest.approx(expected, abs=1e-12)


def test_percentile_intervals_ignore_nan():
    draws = np.random.default_rng(0).normal(size=(3, 50))
    draws[1, ::3] = np.nan
    expected = np.nanquantile(draws, [0.05, 0.95], axis=1).T
    assert compute_percentile_intervals(draws, 0.9) == pytest.approx(expected, rel=1e-6)


def test_interval_matches_coefficient_interval_without_outside_option():
    survey = {"price_a": [1] * 400, "price_b": [2] * 400, "choice": ["a", "a", "b", "a"] * 100}
    demand = fastmnl.fit_demand(survey, "price")
    matrix = demand.compute_elasticities({"item": ["a", "b"], "price": [2, 2]})
    assert matrix["a", "a"] == pytest.approx(demand.estimates[0])
    assert matrix.intervals[0, 0] == pytest.approx(demand.intervals[0], abs=0.03)
    assert "conditional on a purchase" in matrix.notes[-1]


def test_item_demand_needs_no_catalog_and_omits_unsold_items():
    log = {"offer": [1] * 3, "item": list("abc"), "purchases": [30, 20, 0], "customers": [150] * 3}
    demand = fastmnl.fit_demand(log)
    matrix = demand.compute_diversion_ratios()
    table = matrix.to_frame()
    assert table.diverted_to.tolist() == ["(no purchase)", "b", "a", "(no purchase)"]
    assert table.diversion_ratio.tolist() == pytest.approx([100 / 120, 20 / 120, 30 / 130, 100 / 130])
    assert "'c', have no predicted sales" in matrix.notes[-1]
    assert matrix == demand.compute_diversion_ratios()
    with pytest.raises(fastmnl.InputError, match="need a price effect"):
        demand.compute_elasticities()
    with pytest.raises(fastmnl.InputError, match="'x', which is not a known name"):
        matrix["a", "x"]


def test_commands_and_limits(cli):
    demand = fastmnl.fit_demand(EXAMPLES / "sales.csv", "price")
    demand.save("demand.npz")
    for command, column_name in (("elasticities", "elasticity"), ("diversion", "diversion_ratio")):
        rows = cli(command, EXAMPLES / "catalog.csv", "--demand", "demand.npz", "--plot", "map.svg", as_json=True)[
            "rows"
        ]
        assert len(rows) == 144
        assert rows[1]["low"] < rows[1][column_name] < rows[1]["high"]
    assert "catalog is required, with the columns price" in cli("diversion", "--demand", "demand.npz", fails=True)
    with pytest.raises(fastmnl.InputError, match=r"has 501 current items .* 1 to 500"):
        demand.compute_elasticities({"item": np.arange(501), "price": np.ones(501)})
