"""Surveys in long and wide format, with each choice coding."""

import math

import numpy as np
import pandas as pd
import pytest

import fastmnl

TASK_COUNT = 60
CHOOSES_MATE = np.arange(TASK_COUNT) % 4 == 0
"""The more expensive item is chosen in a quarter of the tasks, so the price coefficient is -log 3."""
LONG = pd.DataFrame(
    {
        "situation": np.repeat(np.arange(TASK_COUNT), 2),
        "item": ["tea", "mate"] * TASK_COUNT,
        "price": [1, 2] * TASK_COUNT,
        "choice": np.column_stack([~CHOOSES_MATE, CHOOSES_MATE]).ravel().astype(int),
    }
)
CHOICE_PER_ROW = np.repeat(CHOOSES_MATE, 2).astype(int)
NAMES = np.array(["tea", "mate"])
UNCHOSEN_ROWS = LONG[::2].assign(item="cola", price=0, choice=0)


def make_wide_survey(choice, *column_names):
    return pd.DataFrame({column_names[0]: 1, column_names[1]: 2, "age": np.arange(TASK_COUNT), "choice": choice})


def add_unavailable_item(column_name, present, absent):
    return pd.concat(
        [LONG.assign(**{column_name: present}), UNCHOSEN_ROWS.assign(**{column_name: absent, "price": None})]
    )


FORMATS = {
    "yes and no": LONG.assign(choice=np.where(LONG.choice, "Yes", "No")),
    "the name on every row": LONG.assign(choice=NAMES[CHOICE_PER_ROW]),
    "the number on every row": LONG.assign(item=[7, 9] * TASK_COUNT, choice=7 + 2 * CHOICE_PER_ROW),
    "the index on every row": LONG.assign(choice=1 + CHOICE_PER_ROW),
    "the index from 0, with no items": LONG.assign(choice=CHOICE_PER_ROW).drop(columns="item"),
    "tasks numbered for each person": LONG.assign(situation=LONG.situation % 6, respondent=LONG.situation // 6),
    "an availability column": add_unavailable_item("Available?", "yes", "no"),
    "a stock column": add_unavailable_item("stock", 14, 0),
    "a column of what is sold out": add_unavailable_item("sold_out", False, True),
    "wide": make_wide_survey(NAMES[CHOOSES_MATE * 1], "price_tea", "price_mate"),
    "wide, item first": make_wide_survey(NAMES[CHOOSES_MATE * 1], "TEA_price", "MATE_price"),
    "wide, with points": make_wide_survey(NAMES[CHOOSES_MATE * 1], "price.tea", "price.mate"),
    "wide, numbered": make_wide_survey(1 + CHOOSES_MATE, "price1", "price2"),
    "wide, with named numbers": make_wide_survey(np.where(CHOOSES_MATE, "choice2", "choice1"), "price_1", "price_2"),
    "wide, by index": make_wide_survey(1 + CHOOSES_MATE, "price_tea", "price_mate"),
    "wide, with availability": make_wide_survey(NAMES[CHOOSES_MATE * 1], "price_tea", "price_mate").assign(
        price_cola=0, av_cola=0, av_tea=1
    ),
    "wide, with blanks": make_wide_survey(NAMES[CHOOSES_MATE * 1], "price_tea", "price_mate").assign(price_cola=None),
}


@pytest.mark.parametrize("form", FORMATS)
def test_every_format_gives_same_price_coefficient(form, tmp_path):
    FORMATS[form].to_csv(tmp_path / "log.csv", index=False)
    for source in (FORMATS[form], tmp_path / "log.csv"):
        assert fastmnl.fit_demand(source, "price").coefficients == pytest.approx([-math.log(3)])


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (LONG.assign(choice=2 - LONG.choice), {}, "only 1 and 2"),
        (pd.concat([LONG.assign(choice=3 - LONG.choice), UNCHOSEN_ROWS.assign(choice=1)]), {}, "ranks are not counts"),
        (LONG.assign(choice=2 * LONG.choice - 1), {}, "never 0, which indicates codes or ratings"),
        (LONG.assign(choice=np.arange(2 * TASK_COUNT) % 5 + 1), {}, "never 0, which indicates codes or ratings"),
        (pd.concat([LONG.assign(choice=2 - LONG.choice), UNCHOSEN_ROWS]), {}, "ranks are not counts"),
        (LONG.assign(situation=LONG.situation % 6), {}, "in the same offer twice; if situation numbers repeat"),
        (LONG.assign(situation=LONG.situation % 6).drop(columns="item"), {}, "chosen from more than once"),
        (LONG.assign(available=[1, 0] * TASK_COUNT), {}, "row 2, column 'available': '0' means not available, but"),
        (LONG.assign(available=[1, 2] * TASK_COUNT), {}, "could mean yes or no"),
        (LONG.assign(choice=np.where(CHOICE_PER_ROW, "cola", "tea")), {}, "'cola' is not an item of its situation"),
        (LONG, {"no_purchase_item": "Tea"}, "names 'Tea', which is not an item of the log; did you mean 'tea'"),
        (LONG, {"alternatives": ["tea", "mate"]}, "alternatives="),
        (LONG.assign(sample_weight=[1, 2] * TASK_COUNT), {}, "differs from the situation's first row"),
        (
            make_wide_survey(1 + CHOOSES_MATE, "price_a", "price_b").assign(time_b=1, time_a=2),
            {},
            "are in different orders",
        ),
    ],
)
def test_ambiguous_survey_is_rejected(table, options, message):
    with pytest.raises(fastmnl.InputError, match=message):
        fastmnl.read_log(table, **options)


def test_alternatives_sets_order_of_numbered_items():
    log = fastmnl.read_log(make_wide_survey(2 - CHOOSES_MATE, "price_a", "price_b"), alternatives=["b", "a"])
    assert fastmnl.fit_demand(log, "price").coefficients == pytest.approx([-math.log(3)])


@pytest.mark.parametrize("no_purchase_label", ["none", "skip"])
def test_outside_option_is_read_from_choice_label(no_purchase_label):
    choices = np.array(["tea", "tea", "mate", no_purchase_label])[np.arange(TASK_COUNT) % 4]
    options = {} if no_purchase_label == "none" else {"no_purchase_item": no_purchase_label}
    for table in (make_wide_survey(choices, "price_tea", "price_mate"), LONG.assign(choice=np.repeat(choices, 2))):
        assert fastmnl.fit_demand(fastmnl.read_log(table, **options)).weights == pytest.approx([2, 1])


@pytest.mark.parametrize("column_name", ["sample_weight", "weight"])
def test_sample_weight_acts_as_frequency_weight(column_name):
    weighted = LONG.assign(**{column_name: np.where(CHOICE_PER_ROW, 1.5, 1.0)})
    assert fastmnl.fit_demand(weighted, "price").coefficients == pytest.approx([-math.log(2)])
    assert fastmnl.fit_demand(weighted).estimates == pytest.approx([2 / 3, 1 / 3])
    by_index = fastmnl.fit_logit(LONG.price, LONG.situation, LONG.choice, sample_weights=weighted[column_name])
    assert by_index.standard_errors == pytest.approx(fastmnl.fit_demand(weighted, "price").standard_errors)


def test_aggregate_counts_require_customer_counts():
    with pytest.raises(fastmnl.InputError, match="several purchases, so customers= is required"):
        fastmnl.fit_logit([1, 1], ["Monday", "Tuesday"], [30, 0], no_purchase=True)
    fit = fastmnl.fit_logit([1, 1], ["Monday", "Tuesday"], [30, 0], customers=[100.5, 29.5])
    assert fit.weights([[1]]) == pytest.approx([0.3])
    log = {"offer": [1, 2], "item": ["a", "a"], "purchases": [30, 0], "customers": [100.5, 29.5]}
    assert fastmnl.fit_demand(log).weights == pytest.approx([0.3])
