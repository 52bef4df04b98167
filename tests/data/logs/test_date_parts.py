"""Dates in several columns, and date columns with unusual names."""

import numpy as np
import pandas as pd
import pytest

import fastmnl

DAYS = pd.date_range("2023-11-06", periods=420)
SALES = pd.DataFrame({"date": DAYS.repeat(2), "item": ["tea", "mate"] * 420, "units": 5 + np.arange(840) % 11})
DATES = SALES.date.dt
ISO = DATES.isocalendar()
UNDATED = SALES.drop(columns="date")


@pytest.mark.parametrize(
    "parts",
    [
        {"year": DATES.year, "month": DATES.month, "day": DATES.day},
        {"Tag": DATES.day, "Monat": DATES.month, "Jahr": DATES.year % 100},
        {"Year": DATES.year, "Month": DATES.month_name(), "DayOfMonth": DATES.day},
        {"Belegdatum": DATES.strftime("%d.%m.%Y")},
    ],
)
def test_parts_give_same_log_as_full_date(parts):
    log = fastmnl.read_log(UNDATED.assign(**parts))
    assert log.to_frame().equals(fastmnl.read_log(SALES).to_frame())
    assert log.notes[0].startswith("read the date from")


@pytest.mark.parametrize(
    ("parts", "first_name", "period_count"),
    [
        ({"year": ISO.year, "week": ISO.week}, "2023-W45", 60),
        ({"KW": "KW " + ISO.week.astype(str), "Jahr": ISO.year}, "2023-W45", 60),
        ({"fiscal_year": DATES.year, "month": DATES.strftime("%b")}, "2023-11", 14),
        ({"year": DATES.year, "quarter": DATES.quarter}, "2023-Q4", 5),
        ({"year": ISO.year, "week": ISO.week, "day": DATES.day_name()}, "2023-W45-01", 420),
    ],
)
def test_periods_of_different_years_stay_distinct(parts, first_name, period_count):
    names = fastmnl.read_log(UNDATED.assign(**parts)[::-1]).offer_names()
    assert (names[0], len(names)) == (first_name, period_count)


@pytest.mark.parametrize("row_count", [840, 200])
def test_year_with_unknown_name_is_reported(row_count):
    weekly = UNDATED.assign(x7=ISO.year, week=ISO.week)[:row_count]
    with pytest.raises(fastmnl.TableError, match=r"date_column=\['x7', 'week'\]"):
        fastmnl.read_log(weekly)
    for date_column in (["x7", "week"], "x7,week"):
        assert fastmnl.read_log(weekly, date_column=date_column).offer_names()[0] == "2023-W45"


def test_redundant_parts_and_item_years_are_not_combined():
    assert fastmnl.read_log(SALES.assign(year=DATES.year, month=DATES.month)).offers.offer_count == 420
    vintages = UNDATED.assign(week=np.arange(840) // 14, year=[2019, 2021] * 420)
    assert fastmnl.read_log(vintages).offer_names()[:2] == ["0", "1"]


def test_footfall_is_matched_by_same_parts():
    weekly = UNDATED.assign(year=ISO.year, week=ISO.week)
    footfall = weekly[["year", "week"]].drop_duplicates().assign(visitors=1000 + np.arange(60))
    assert fastmnl.read_log(weekly, footfall=footfall).customers.tolist() == footfall.visitors.tolist()
    one_year = fastmnl.read_log(weekly[:28], footfall=footfall[:2].drop(columns="year"))
    assert one_year.customers.tolist() == [1000, 1001]


def test_ambiguous_or_missing_date_names_option():
    with pytest.raises(fastmnl.TableError, match=r"several columns of dates .*date_column='placed'"):
        fastmnl.read_log(UNDATED.assign(placed=SALES.date, sent=SALES.date + pd.Timedelta(days=2)))
    with pytest.raises(fastmnl.TableError, match=r"date_column=.*situation_column="):
        fastmnl.read_log(UNDATED.assign(t=np.arange(840) // 2, customer_id=[None, 3] * 420))
