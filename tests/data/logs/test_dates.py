"""Parsing and ordering of periods."""

import pandas as pd
import pytest

import fastmnl
from tests.data.logs.sample_logs import (
    DAILY_LOG,
    DATES,
    STEADY_SALES,
    count_available_days,
    fit_weights,
    make_daily_log,
)


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%Y%m%d", "%d %b %Y", "%B %d, %Y", "%Y-%m-%dT10:%d:00Z"]
)
def test_date_format_and_row_order_do_not_change_weights(form):
    shuffled = DAILY_LOG.sample(frac=1, random_state=0)
    assert fit_weights(shuffled.assign(date=shuffled.date.dt.strftime(form))) == pytest.approx(fit_weights(DAILY_LOG))


def test_numbered_periods_are_sorted_as_numbers():
    table = make_daily_log(a=STEADY_SALES, b=[0] * 100 + [5] * 100).sample(frac=1, random_state=0)
    labels = "W" + (table.date - DATES[0]).dt.days.astype(str)
    assert count_available_days(table.drop(columns="date").assign(week=labels)) == {"a": 200, "b": 100}


# 10:00 and 22:00 in Chicago, on days that include the start of daylight saving time.
LOCAL_TIMES = pd.DatetimeIndex(
    [f"2025-03-{day:02} {hour}:00" for day in range(5, 15) for hour in (10, 22)], tz="America/Chicago"
)
UTC_TIMES = LOCAL_TIMES.tz_convert("UTC")
TIMESTAMPS = {
    **{unit: UTC_TIMES.as_unit(unit).astype("int64") for unit in ("s", "ms", "us", "ns")},
    "float nanoseconds": UTC_TIMES.as_unit("ns").astype("int64").astype(float),
    "aware": UTC_TIMES,
    "naive": UTC_TIMES.tz_localize(None),
    "ISO": UTC_TIMES.strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
    "offset": LOCAL_TIMES.tz_convert("Asia/Kolkata").astype(str),
    "12-hour clock": UTC_TIMES.strftime("%m/%d/%Y %I:%M:%S %p"),
    "compact": UTC_TIMES.strftime("%Y%m%d%H%M%S"),
}


@pytest.mark.parametrize("form", TIMESTAMPS)
def test_timestamps_fall_on_local_days(form, tmp_path):
    table = pd.DataFrame({"order": range(20), "timestamp": TIMESTAMPS[form], "item": "tea", "qty": 1})
    footfall = table[["timestamp"]].assign(visitors=5)
    table.to_csv(tmp_path / "log.csv", index=False)
    for source in (table, tmp_path / "log.csv"):
        log = fastmnl.read_log(source, footfall=footfall, time_zone="America/Chicago")
        assert log.offer_names() == [f"2025-03-{day:02}" for day in range(5, 15)]
        assert (log.purchases.tolist(), log.no_purchases.tolist()) == ([2] * 10, [8] * 10)
        assert fastmnl.read_log(source).offers.offer_count == 11


def test_time_zone_does_not_shift_dates():
    assert fastmnl.read_log(DAILY_LOG, time_zone="America/Chicago").offer_names()[0] == "2025-01-01"
    with pytest.raises(fastmnl.InputError, match="time_zone= is 'Chicago'"):
        fastmnl.read_log(DAILY_LOG, time_zone="Chicago")


def test_date_order_is_recorded_and_can_be_specified():
    table = {"date": ["01/02/2025", "01/03/2025"], "item": ["tea"] * 2, "qty": [4, 5]}
    assert fastmnl.read_log(table).decisions == {"layout": "long", "missing_rows": "infer", "date_order": "mdy"}
    assert fastmnl.read_log(table, date_order="dmy").offer_names() == ["2025-02-01", "2025-03-01"]
    with pytest.raises(fastmnl.TableError, match="'01/13/2025' is not a date in the order dmy"):
        fastmnl.read_log(table | {"date": ["01/12/2025", "01/13/2025"]}, date_order="dmy")
