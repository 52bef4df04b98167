"""Labeled sheets: event time, corrections and the size of the state."""

import io

import numpy as np
import pandas as pd
import pytest

from fastmnl import InputError, TableError
from fastmnl.structured import DualIndex, RewardRange, ask_sheet, cancel_sheet, tell_sheet, untell_sheet
from fastmnl.structured.ingestion import pull_log
from tests.structured.helpers import NAMES, PRICES, save_and_load

PROBABILITIES = pd.Series([0.3, 0.25, 0.1], NAMES)


def fill_sheet(policy, count, rng):
    sheet = pd.DataFrame(ask_sheet(policy, count))
    is_sale = rng.random(count) < PROBABILITIES[sheet.arm].to_numpy()
    return sheet.assign(reward=is_sale * sheet.arm.map(dict(zip(NAMES, [4, 6, 8], strict=True))))


def test_labels_date_late_rewards_like_ask_times():
    labeled, timed = (DualIndex(PRICES, names=NAMES) for _ in range(2))
    rng = np.random.default_rng(0)
    sheets = []
    for day in range(10):
        sheet = fill_sheet(labeled, 500, rng)
        assert timed.ask_names(500, time=day) == sheet.arm.tolist()
        sheets.append(sheet.assign(asked=day, due=day + np.where(sheet.reward > 0, rng.integers(3, size=500), 4)))
        due = pd.concat(sheets).query(f"due == {day}")
        tell_sheet(labeled, due[["pull", "arm", "reward"]])
        timed.tell(due.arm.tolist(), due.reward, ask_time=due.asked)
    assert labeled.result() == timed.result()
    assert labeled.means[1] == pytest.approx(1.5, rel=0.1)


@pytest.mark.parametrize("prefix", ["P", "visit "])
def test_correction_equals_a_correct_first_report(prefix):
    corrected, expected = (DualIndex(PRICES, names=NAMES) for _ in range(2))
    rng = np.random.default_rng(0)
    sheets = []
    for day in range(5):
        sheet = fill_sheet(corrected, 300, rng)
        sheets.append(sheet.assign(pull=sheet.pull.str.replace("P", prefix)))
        tell_sheet(corrected, sheets[-1].assign(reward=0) if day == 2 else sheets[-1])
        expected.tell(sheet.arm.tolist(), sheet.reward, ask_time=day)
    pending = np.bincount(corrected.ask(50), minlength=3)
    assert tell_sheet(corrected, sheets[2], correct=True).counted == np.count_nonzero(sheets[2].reward)
    assert np.array_equal(corrected._periods.rows["counts"][:5], expected._periods.rows["counts"])
    assert corrected.pending.tolist() == pending.tolist()
    assert untell_sheet(corrected) == np.count_nonzero(sheets[2].reward)


def test_old_sheets_are_summarized_and_then_dropped(monkeypatch):
    monkeypatch.setattr(pull_log, "_MAX_DETAIL_BYTES", 1500)
    monkeypatch.setattr(pull_log, "_MAX_SUMMARY_BYTES", 1500)
    policy, rng = DualIndex(PRICES, names=NAMES), np.random.default_rng(0)
    pending_sheet = fill_sheet(policy, 10, rng)
    sheets, sizes = [], []
    for _ in range(24):
        sheets.append(fill_sheet(policy, 1000, rng))
        tell_sheet(policy, sheets[-1])
        sizes.append(len(repr(policy.metadata)))
    assert max(sizes) < 4000
    policy = save_and_load(policy)
    counts = policy.counts
    assert tell_sheet(policy, pd.concat(sheets)) == (0, 24_000)
    summarized = sheets[-5]
    assert "without comparing" in tell_sheet(policy, summarized[:7]).notes[0]
    with pytest.raises(TableError, match="told before, with different results"):
        tell_sheet(policy, summarized.assign(reward=0))
    with pytest.raises(TableError, match="give the whole sheet"):
        untell_sheet(policy, summarized[:7])
    with pytest.raises(TableError, match="use take_back"):
        tell_sheet(policy, sheets[0].assign(reward=0), correct=True)
    tell_sheet(policy, summarized.assign(reward=0), correct=True)
    assert (counts - policy.counts)[:, 1].sum() == np.count_nonzero(summarized.reward)
    assert untell_sheet(policy, summarized) == tell_sheet(policy, summarized).counted == 1000
    assert np.array_equal(policy.counts, counts)
    assert (tell_sheet(policy, pending_sheet).counted, policy.pending.sum()) == (10, 0)


def test_state_has_under_a_byte_per_pull():
    policy, file = DualIndex(PRICES, names=NAMES), io.BytesIO()
    tell_sheet(policy, fill_sheet(policy, 100_000, np.random.default_rng(0)))
    policy.save(file)
    assert file.tell() < 100_000


def test_continuous_rewards_are_retracted_exactly():
    policy = DualIndex(RewardRange(0, 100, arms=2))
    sheet = ask_sheet(policy, 4) | {"reward": [0, 12.34, 99.9, None]}
    tell_sheet(policy, sheet)
    assert (cancel_sheet(policy, sheet), untell_sheet(policy), policy.counts.any()) == (1, 3, False)
    with pytest.raises(InputError, match="'P1' cannot be taken back"):
        untell_sheet(policy, sheet)
