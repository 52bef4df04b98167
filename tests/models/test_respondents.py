"""The table layouts of `read_respondents`."""

import numpy as np
import pandas as pd
import pytest

import fastmnl
from tests.conftest import EXAMPLES
from tests.support import mixture_instances
from tests.support.attribute_catalog import CATALOG, REVENUES, SHARES


def test_respondent_layouts_are_equivalent():
    slopes = np.array([-0.5, 0.2, 0.1])
    brand_worths = np.array([[0, 1, 2], [0, -1, 0.5], [0, 0.3, -2]])
    none = np.array([1, 0, 2.0])
    raw = np.outer(slopes, CATALOG.width) + np.tile(brand_worths, 4)
    utilities = raw - none[:, None]
    respondents = {"Respondent": ["a", "b", "c"], "share": SHARES}
    wide = pd.DataFrame(respondents | dict(zip(CATALOG.item, np.exp(utilities).T, strict=True)))
    tables = [
        (
            respondents
            | {
                "RLH": [1, 2, 3],
                "width": slopes,
                "brand: y": brand_worths[:, 1],
                "z": brand_worths[:, 2],
                "NONE": none,
            },
            None,
        ),
        (respondents | dict(zip(CATALOG.item, raw.T, strict=True)) | {"none": none}, None),
        (wide, "weight"),
        (wide.melt(list(respondents), var_name="item", value_name="weight"), None),
    ]
    expected = mixture_instances.compute_optimal_revenue(REVENUES, np.exp(utilities), SHARES, 3)
    for table, values in tables:
        mixture = fastmnl.read_respondents(table, CATALOG, respondent_values=values)
        assert mixture.utilities == pytest.approx(utilities)
        assert fastmnl.optimize(CATALOG[::-1], mixture, 3).revenue == pytest.approx(expected)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"id": [1], "width": [-1]}, "needs one column 'none'"),
        ({"id": [1], "wdth": [-1], "none": [0]}, "column 'wdth': the name matches no item, column or value"),
        ({"id": [1], "brand=y": [1], "none": [0]}, "no part-worth for brand="),
        ({"id": [1], "brand=y": [1], "brand=z": [1], "brand=ex": [1], "none": [0]}, "no part-worth for brand=x"),
        ({"id": [1], "item 0": [2]}, "weights or utilities"),
        ({"id": [1], "item 0": [-2]}, "'item 1', which is not a known name"),
        ({"id": [1, 1], "item 0": [-2, 1]}, "listed twice"),
        ({"id": [1, 1, 2], "item": list("aba"), "weight": [1, 1, 1]}, "no row for '2' and 'b'"),
        ({"id": [1, 1], "item": list("aa"), "weight": [1, 1]}, "row 2, column 'item'"),
    ],
)
def test_invalid_respondent_tables_are_rejected(table, message):
    with pytest.raises(fastmnl.InputError, match=message):
        fastmnl.optimize(CATALOG, fastmnl.read_respondents(table, CATALOG))


def test_read_respondents_drops_summary_row_and_text_columns():
    clean = pd.DataFrame(
        {"id": list("abc"), "width": [-0.52, 0.21, 0.17], "brand=y": [1.3, 0.7, 2.9], "z": 1, "none": 0}
    )
    spreadsheet = clean.rename(columns=str.upper).assign(remarks="fine")
    spreadsheet.loc[3] = ["Total", -0.14, 4.9, 3, 0, ""]
    with pytest.warns(UserWarning, match="Total"):
        assert fastmnl.read_respondents(spreadsheet, CATALOG) == fastmnl.read_respondents(clean, CATALOG)


@pytest.mark.parametrize("layout", ["part-worths", "wide", "long"])
def test_display_scale_is_refused_unless_declared_raw(layout, cli):
    catalog = EXAMPLES / "catalog.csv"
    table = pd.read_csv(EXAMPLES / "respondents.csv")
    raw = fastmnl.read_respondents(table, catalog)
    if layout == "part-worths":
        table[["price", "kind=green", "kind=herbal", "none"]] *= 40
    else:
        table = pd.DataFrame(40 * raw.utilities, columns=raw.names).reset_index(names="respondent")
    if layout == "long":
        table = table.melt("respondent", var_name="item", value_name="utility")
    table.to_csv("scaled.csv", index=False)
    assert fastmnl.read_respondents(table, catalog, logit_scale=True).utilities == pytest.approx(40 * raw.utilities)
    arguments = ("optimize", catalog, "--respondents", "scaled.csv", "-k", 1)
    message = cli(*arguments, fails=True)
    assert "display scale" in message
    assert "--logit-scale" in message
    assert cli(*arguments, "--logit-scale", as_json=True)["proven"]


def test_one_excluded_item_is_not_a_display_scale():
    table = {"respondent": [1, 2]} | {item: [index - 3, -index] for index, item in enumerate("abcde")}
    assert fastmnl.read_respondents(table | {"f": [-999, -999]}).utilities.min() == -999
