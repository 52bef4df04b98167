"""Unit prices and line totals."""

import numpy as np
import pandas as pd
import pytest

import fastmnl
from tests.data.logs.sample_logs import make_daily_log


@pytest.mark.parametrize("is_line_total", [False, True])
def test_unit_prices_and_line_totals_are_detected(is_line_total):
    rng = np.random.default_rng(0)
    prices = rng.choice([1.99, 2.49, 2.99], 200)
    table = make_daily_log(a=rng.poisson(200 * np.exp(-prices)) + 1)
    table["price"] = prices * (table.quantity if is_line_total else 1)
    demand = fastmnl.fit_demand(table, "price", model="mnl")
    assert demand.coefficients[0] == pytest.approx(-1.15, abs=0.15)
    assert fastmnl.read_log(table).catalog().prices == pytest.approx(2.99)


def test_unit_price_and_unit_cost_need_no_option():
    rng = np.random.default_rng(0)
    prices = rng.choice([1.99, 2.49, 2.99], 200)
    table = make_daily_log(a=rng.poisson(200 * np.exp(-prices)) + 1).assign(price=prices, cost=1.0)
    renamed = table.rename(columns={"price": "Unit Price", "cost": "Unit Cost"})
    assert fastmnl.read_log(renamed).catalog().revenues == pytest.approx(1.99)
    expected = fastmnl.fit_demand(table, "price", model="mnl").coefficients
    for feature in ("price", "Unit Price"):
        assert fastmnl.fit_demand(renamed, feature, model="mnl").coefficients == pytest.approx(expected)


def test_ambiguous_line_totals_require_amounts_option():
    log = {"offer": [1, 1], "item": ["a", "b"], "purchases": [137, 211], "revenue": [685, 1899]}
    with pytest.raises(fastmnl.TableError, match="unit amounts or line totals"):
        fastmnl.read_log(log).catalog()
    assert fastmnl.read_log(log, amounts="total").catalog().revenues.tolist() == [5, 9]


def make_order_lines(lines, day_count=45):
    rows = [(f"{day}-{index}", day, *line) for day in range(day_count) for index, line in enumerate(lines)]
    return pd.DataFrame(rows, columns=["receipt", "day", "item", "qty", "price"])


@pytest.mark.parametrize("day_count", [7, 23, 45, 90])
def test_fixed_quantities_do_not_turn_unit_prices_into_totals(day_count):
    lines = make_order_lines([("egg", 6, 0.7), ("roll", 4, 1.1), ("can", 24, 0.9)], day_count)
    assert fastmnl.read_log(lines).catalog().prices.tolist() == [0.7, 1.1, 0.9]


def test_column_name_decides_divisible_amounts_with_fixed_quantities():
    lines = make_order_lines([("egg", 6, 3.0), ("roll", 4, 2.0)])
    with pytest.raises(fastmnl.TableError, match="unit amounts or line totals"):
        fastmnl.read_log(lines, price_column="price").catalog()
    for name, expected in {"Prix unitaire": [3, 2], "LineTotal": [0.5, 0.5]}.items():
        log = fastmnl.read_log(lines.rename(columns={"price": name}), price_column=name)
        assert log.catalog().prices.tolist() == expected


def test_round_unit_prices_are_not_totals():
    lines = make_order_lines([("egg", 1, 4.0), ("egg", 2, 4.0), ("egg", 4, 5.0), ("egg", 1, 5.0)])
    assert fastmnl.read_log(lines).catalog().prices.tolist() == [4.5]


def test_zero_price_without_sales_is_imputed():
    table = pd.DataFrame({"week": np.repeat(range(12), 2), "item": ["jam", "tea"] * 12})
    table["units"] = [3, 9, 0, 7, 2, 8] * 4
    table["price"] = [4.25, 1.99, 0, 1.99, 4.25, 1.99] * 4
    assert fastmnl.read_log(table, missing_rows="zero").catalog().prices.tolist() == [4.25, 1.99]


def test_amounts_are_recorded_and_specified_per_column():
    lines = make_order_lines([("egg", 1, 3.0), ("egg", 2, 3.0)]).assign(cost=lambda table: 2.0 * table.qty)
    assert fastmnl.read_log(lines).decisions["amounts"] == "price=unit,cost=total"
    catalog = fastmnl.read_log(lines, amounts="price=total,cost=unit").catalog().to_dict()
    assert (catalog["price"][0], catalog["cost"][0]) == (2.25, 3)
    with pytest.raises(fastmnl.InputError, match="amounts= is 'tax'"):
        fastmnl.read_log(lines, amounts="tax=unit")
