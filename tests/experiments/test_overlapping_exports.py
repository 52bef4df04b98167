"""Late sheets, running totals, rolling windows and large logs of single customers."""

import io

import numpy as np
import pandas as pd
import pytest

from fastmnl import Experiment, ask_sheet, tell_sheet, untell_sheet
from fastmnl.experiments import customer_blocks, sheet_records
from fastmnl.experiments.options import SHEETS
from tests.experiments.helpers import REVENUES, count_customers_by_round, fill_sheet, reload_experiment


def create_experiment(method="adaptive"):
    return Experiment(REVENUES, 3, 10**6, method, seed=0)


def tell_sheets(experiment, sheet_count):
    sheets = []
    for seed in range(sheet_count):
        sheets.append(fill_sheet(experiment, seed))
        tell_sheet(experiment, sheets[-1])
    return sheets


def test_table_of_several_rounds_is_credited_and_retracted_by_label():
    experiment = create_experiment("thompson")
    sheets = tell_sheets(experiment, 30)
    before = count_customers_by_round(experiment)
    late = pd.concat(sheets).assign(purchases=1)
    tell_sheet(experiment, late, add=True)
    expected = {index: count + len(sheets[index]) for index, count in before.items()}
    assert count_customers_by_round(experiment) == expected
    experiment = reload_experiment(experiment)
    untell_sheet(experiment)
    assert count_customers_by_round(experiment) == before


@pytest.mark.parametrize("method", ["adaptive", "sar", "thompson"])
def test_untell_then_tell_restores_state(method):
    experiment = create_experiment(method)
    sheets = tell_sheets(experiment, 4)
    reference = reload_experiment(experiment)
    untell_sheet(experiment, sheets[0])
    experiment = reload_experiment(experiment)
    tell_sheet(experiment, sheets[0])
    assert (experiment.ask(), experiment.result()) == (reference.ask(), reference.result())
    for clone in (experiment, reference):
        tell_sheets(clone, 2)
    assert (experiment.ask(), experiment.result()) == (reference.ask(), reference.result())


def test_sheet_of_unsaved_ask_after_untell_matches_plan():
    experiment = create_experiment()
    tell_sheets(experiment, 2)
    untell_sheet(experiment)
    asking = reload_experiment(experiment)
    sheet = fill_sheet(asking)
    for clone in (experiment, asking):
        tell_sheet(clone, sheet)
    assert ask_sheet(experiment) == ask_sheet(asking)


def test_running_totals_are_refused_or_counted_once():
    experiment = create_experiment()
    sheet = pd.DataFrame(ask_sheet(experiment))
    tell_sheet(experiment, sheet.assign(purchases=10, date="2027-01-01"))
    for day in (2, 3):
        totals = sheet.assign(purchases=10 * day, date=f"2027-01-0{day}")
        with pytest.raises(ValueError, match="told before"):
            tell_sheet(experiment, totals)
        tell_sheet(experiment, totals, correct=True)
    assert count_customers_by_round(experiment) == {0: 30 * len(sheet)}
    untell_sheet(experiment, sheet.assign(purchases=0))
    assert experiment.customers == 0

    cumulative = pd.concat(
        [sheet.assign(purchases=(10 + sheet.index) * day**2, date=f"2027-01-0{day}") for day in (1, 2, 3)]
    )
    with pytest.raises(ValueError, match="running totals"):
        tell_sheet(experiment, cumulative)


@pytest.mark.parametrize("windows", [[(0, 1), (0, 2), (1, 3), (2, 3), (3, 4)], [(0, 3), (2, 3), (3, 4), (1, 4)]])
def test_rolling_window_of_dated_sheets_is_counted_once(windows):
    experiment = create_experiment()
    sheet = pd.DataFrame(ask_sheet(experiment))
    counts = np.random.default_rng(0).integers(5, 50, (4, len(sheet)))
    days = [sheet.assign(purchases=counts[day], date=f"2027-01-0{day + 1}") for day in range(4)]
    for start, stop in windows:
        tell_sheet(experiment, pd.concat(days[start:stop]))
    assert experiment.customers == counts.sum()


def build_customer_log(start, stop, *, has_dates=False):
    """Return visits in range(start, stop), 100 a day, each offered the items 0 and 1 or 2. A fifth buy item 0."""
    visits = np.arange(start, stop).repeat(2)
    items = np.tile([0, 1], stop - start) * (1 + visits % 2)
    log = pd.DataFrame({"visit": visits, "item": items, "chosen": ((visits % 5 == 0) & (items == 0)).astype(int)})
    return log.assign(date=np.datetime64("2027-01-01") + visits // 100) if has_dates else log


@pytest.fixture
def small_limits(monkeypatch):
    for module in (customer_blocks, sheet_records):
        monkeypatch.setattr(module, "SHEETS", SHEETS._replace(max_separate_offers=150, sketch_size=450))


@pytest.mark.usefixtures("small_limits")
@pytest.mark.parametrize(
    ("has_dates", "windows"),
    [
        (True, [(0, 100), (0, 300), (100, 800), (500, 1000), (900, 1050), (800, 1200)]),
        (False, [(0, 100), (0, 300), (0, 800), (0, 800), (800, 1200)]),
        (False, [(0, 200), (150, 400), (390, 400), (400, 1200)]),
    ],
)
def test_overlapping_customer_logs_are_counted_once(has_dates, windows):
    experiment, reference = create_experiment(), create_experiment()
    for start, stop in windows:
        previous_count = experiment.customers
        told = tell_sheet(experiment, build_customer_log(start, stop, has_dates=has_dates))
        assert (told.counted, sum(told)) == (experiment.customers - previous_count, stop - start)
        experiment = reload_experiment(experiment)
    for item in (1, 2):
        reference.tell([0, item], [120, 0], 480)
    assert experiment.customers == 1200
    assert experiment.result().weights == pytest.approx(reference.result().weights, rel=1e-3)


@pytest.mark.usefixtures("small_limits")
def test_aggregated_log_is_refused_in_part_and_corrected_or_retracted_whole():
    experiment = create_experiment()
    log = build_customer_log(0, 1000)
    tell_sheet(experiment, log)
    with pytest.raises(ValueError, match="has a part of it"):
        tell_sheet(experiment, build_customer_log(500, 1500))
    corrected = log.assign(chosen=log.chosen.where(log.index != 2, 1))
    with pytest.raises(ValueError, match="told before"):
        tell_sheet(experiment, corrected)
    tell_sheet(experiment, corrected.iloc[::-1], correct=True)
    assert (experiment.customers, experiment._state.observations.purchases.sum()) == (1000, 201)
    untell_sheet(experiment, log)
    assert experiment.customers == 0
    assert tell_sheet(experiment, build_customer_log(500, 1500)).counted == 1000


@pytest.mark.usefixtures("small_limits")
def test_state_size_does_not_grow_with_customers():
    sizes = []
    for customer_count in (1000, 10_000):
        experiment, file = create_experiment(), io.BytesIO()
        tell_sheet(experiment, build_customer_log(0, customer_count))
        experiment.save(file)
        sizes.append(file.tell())
    assert sizes[1] < 1.05 * sizes[0]
