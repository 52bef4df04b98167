"""A property of all layouts: the same sales give the same fit, or an error whose option then gives that fit."""

import io
import re
from ast import literal_eval

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings, strategies as st

import fastmnl
from tests.data.logs.sample_logs import fit_weights


def generate_order_lines(rng):
    """Return a row per unit sold. Every item sells in each store on each day, so its weight is its share."""
    items = ["tea", "mate", "cola", "kefir"][: rng.integers(2, 5)]
    days = pd.date_range("2024-12-20", periods=rng.integers(8, 25))
    cells = pd.MultiIndex.from_product([days, range(rng.integers(1, 4)), items], names=["date", "store", "item"])
    rates = rng.uniform(0.5, 6, len(items))[np.arange(len(cells)) % len(items)]
    lines = cells.repeat(1 + rng.poisson(rates)).to_frame(index=False)
    return lines.assign(order=np.arange(len(lines)), quantity=1)


def sum_by_day(lines):
    return lines.groupby(["date", "store", "item"], as_index=False).quantity.sum()


def split_date(lines):
    daily = sum_by_day(lines)
    return daily.assign(year=daily.date.dt.year, month=daily.date.dt.month, day=daily.date.dt.day).drop(columns="date")


def add_cancellations(lines):
    cancelled = lines[lines.item == "tea"].assign(x2="Canceled", order=lambda rows: rows.order + len(lines))
    return pd.concat([lines.assign(x2="Done"), cancelled])


def add_page_views(lines):
    events = pd.concat([lines.assign(x2="Done"), lines[lines.item == "mate"].assign(x2="page_view")])
    return events.drop(columns=["order", "quantity"])


def pivot_days(lines):
    daily = sum_by_day(lines).assign(date=lambda rows: rows.date.astype(str))
    return daily.pivot(index=["item", "store"], columns="date", values="quantity").reset_index()


def pivot_items(lines):
    return sum_by_day(lines).pivot(index=["date", "store"], columns="item", values="quantity").reset_index()


def list_choice_sets(lines):
    rows = lines.rename(columns={"item": "bought"}).merge(lines[["item"]].drop_duplicates(), how="cross")
    return pd.DataFrame({"situation": rows.order, "item": rows.item, "chosen": (rows.item == rows.bought) * 1})


def list_choices(lines):
    return pd.DataFrame({"choice": lines.item, **{f"price_{item}": 1 for item in lines.item.unique()}})


LAYOUTS = {
    "order lines": lambda lines: lines,
    "undated orders": lambda lines: lines.drop(columns="date"),
    "daily sales": sum_by_day,
    "unusual store name": lambda lines: sum_by_day(lines).rename(columns={"store": "x1"}),
    "unusual date name": lambda lines: sum_by_day(lines).rename(columns={"date": "x3"}),
    "date parts": split_date,
    "statuses": add_cancellations,
    "events": add_page_views,
    "a column per day": pivot_days,
    "a column per item": pivot_items,
    "long": list_choice_sets,
    "wide": list_choices,
    "totals": lambda lines: lines.groupby("item", as_index=False).quantity.sum(),
}
EXTRA_COLUMNS = {
    "comment": lambda rng, size: rng.choice(["", "gift", "returned the box"], size),
    "x8": lambda rng, size: [f"{number} Elm Street" for number in rng.integers(10**6, size=size)],
    "payment": lambda rng, size: rng.choice(["cash", "card"], size),
    "x9": lambda rng, size: "EUR",
}
CONTAINERS = {
    "pandas": lambda table: table,
    "polars": lambda table: pl.from_pandas(table),
    "csv": lambda table: io.BytesIO(table.to_csv(index=False, sep=";").encode()),
    "parquet": lambda table: io.BytesIO(table.to_parquet(index=False)),
}


def find_options(message):
    """Return the first reading that the error `message` proposes."""
    if match := re.search(r"status_column=('\w+') and statuses=(\{.*?\})", message):
        return {"status_column": literal_eval(match[1]), "statuses": literal_eval(match[2])}
    return {"store_column": re.search(r"store_column='(x1)'", message)[1]}


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sets(st.sampled_from(list(EXTRA_COLUMNS))), st.sampled_from(list(CONTAINERS)))
def test_every_layout_gives_same_weights(layout, seed, extra_names, container):
    rng = np.random.default_rng(seed)
    lines = generate_order_lines(rng)
    table = LAYOUTS[layout](lines).reset_index(drop=True)
    table = table.assign(**{name: EXTRA_COLUMNS[name](rng, len(table)) for name in sorted(extra_names)})
    try:
        inspection = fastmnl.inspect_table(CONTAINERS[container](table))
    except fastmnl.TableError as error:
        if layout not in ("unusual store name", "statuses", "events"):
            raise
        inspection = fastmnl.inspect_table(CONTAINERS[container](table), **find_options(str(error)))
    log = fastmnl.read_log(CONTAINERS[container](table), schema=inspection.schema)
    assert fit_weights(log) == pytest.approx(lines.item.value_counts(normalize=True).to_dict(), rel=1e-5)
    assert inspection.totals["units"] == len(lines)
    assert fastmnl.inspect_table(CONTAINERS[container](table), schema=inspection.schema).schema == inspection.schema
