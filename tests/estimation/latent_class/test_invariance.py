"""Fits count quantities, and do not depend on a feature's unit, origin or range."""

import numpy as np
import pandas as pd
import pytest

import fastmnl
from tests.conftest import EXAMPLES

SURVEY = pd.read_csv(EXAMPLES / "survey.csv")
PURCHASES = SURVEY[SURVEY.groupby(["respondent", "task"]).chosen.transform("sum") > 0]
TEAS = pd.read_csv(EXAMPLES / "catalog.csv")


def build_order_lines(high_quantity, low_quantity):
    lines = [
        (f"2026-02-{day:02}", f"h{household}", item, high_quantity if household % 2 == index else low_quantity)
        for day in range(1, 11)
        for household in range(40)
        for index, item in enumerate("AB")
    ]
    return pd.DataFrame(lines, columns=["date", "household", "item", "quantity"])


@pytest.mark.parametrize("quantities", [(9, 1), (4.5, 0.5)])
def test_segments_count_quantities_of_order_lines(quantities):
    demand = fastmnl.fit_demand(build_order_lines(*quantities), segments=2)
    assert np.sort(demand.estimates) == pytest.approx([-np.log(9), np.log(9)], abs=1e-3)


def test_one_order_line_per_buyer_does_not_identify_segments():
    lines = build_order_lines(9, 1)
    with pytest.raises(fastmnl.UnidentifiedError, match="only one order line"):
        fastmnl.fit_demand(lines.assign(household=np.arange(len(lines))), segments=2)


@pytest.mark.parametrize("segments", [1, 3])
@pytest.mark.parametrize(("row", "price"), [(0, 9999), (1000, 9999), (2001, 999_999)])
def test_extreme_unchosen_price_equals_omitted_alternative(segments, row, price):
    index = SURVEY.index[SURVEY.chosen == 0][row]
    expected = fastmnl.fit_demand(SURVEY.drop(index), ["price", "kind"], segments)
    survey = SURVEY.assign(price=SURVEY.price.mask(SURVEY.index == index, price))
    actual = fastmnl.fit_demand(survey, ["price", "kind"], segments)
    assert actual.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-3)
    assert actual.estimates == pytest.approx(expected.estimates, abs=1e-3)
    assert actual.notes == expected.notes


@pytest.mark.parametrize("segments", [1, 3])
@pytest.mark.parametrize(("factor", "origin"), [(1, 2027), (1, -2027), (1e6, 0), (1e-4, 1)])
@pytest.mark.parametrize("no_purchase_share", [None, 0.4])
def test_predictions_are_invariant_to_unit_and_origin(segments, factor, origin, no_purchase_share):
    def fit_revenue(factor, origin):
        survey, catalog = (
            table.assign(level=table.price * factor + origin)
            for table in (PURCHASES if no_purchase_share else SURVEY, TEAS)
        )
        demand = fastmnl.fit_demand(survey, ["level", "kind"], segments, no_purchase_share=no_purchase_share)
        return demand.log_likelihood, fastmnl.expected_revenue(catalog, demand), demand.standard_errors[0] * factor

    assert fit_revenue(factor, origin) == pytest.approx(fit_revenue(1, 0), abs=1e-3)
