"""Item names and choice codes in wide format."""

import numpy as np
import pandas as pd
import pytest

import fastmnl


def make_survey(column_names, choices):
    """The choices occur 12, 6 and 3 times."""
    survey = pd.DataFrame({name: 1 + np.arange(21) % (index + 2) for index, name in enumerate(column_names)})
    return survey.assign(choice=np.repeat(choices, [12, 6, 3]))


def count_choices(table, **options):
    """Return the purchases by item and the no-purchases. Reading again with the log's decisions must not change it."""
    log = fastmnl.read_log(table, **options)
    assert fastmnl.read_log(table, **options | log.decisions).to_frame().equals(log.to_frame())
    return log.to_frame().groupby("item").purchases.sum().to_dict(), log.no_purchases.sum()


@pytest.mark.parametrize("template", ["{0}_{1}", "{1}.{0}", "{0}{1}", "{1}{0}", "unit_{0}_{1}"])
@pytest.mark.parametrize(
    "items", [("tv32", "tv55", "pc32", "pc55"), ("Air", "Rail", "Sea", "Road"), ("a_1", "a_2", "b_1", "b_2")]
)
def test_item_names_are_not_split(template, items):
    column_names = [template.format(attribute, item) for attribute in ("price", "size") for item in items]
    assert count_choices(make_survey(column_names, items[:3])) == (dict(zip(items, [12, 6, 3, 0], strict=True)), 0)


@pytest.mark.parametrize("codes", [(1, 2, 3), (1, 2, 0), (1, 2, 99), (1, 2, -1), (0, 1, 2), (2, 3, 1), (1, 3, 2)])
@pytest.mark.parametrize("alternatives", [None, ["Air", "Sea"]])
def test_numeric_outside_option_is_not_an_item_number(codes, alternatives):
    survey = make_survey(["FareAir", "FareSea"], codes)
    assert count_choices(survey, no_purchase_item=codes[2], alternatives=alternatives) == ({"Air": 12, "Sea": 6}, 3)


def test_outside_option_may_have_columns():
    survey = make_survey(["fare1", "fare2", "fare3"], [1, 2, 3])
    assert count_choices(survey, no_purchase_item="3") == ({"1": 12, "2": 6}, 3)
