"""The `fastmnl bandit` command."""

import errno
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fastmnl import structured
from fastmnl.cli import output
from tests.conftest import EXAMPLES

PRICES = EXAMPLES / "prices.csv"


@pytest.fixture
def bandit(cli):
    Path("arms.csv").write_text("arm,reward,position\nlow,4,1\nmid,6,2\nhigh,8,3\n")
    cli("bandit", "new", "t.npz", "arms.csv", "--structure", "monotone")
    return lambda command, *arguments, **options: cli("bandit", command, "t.npz", *arguments, **options)


def load_policy():
    return structured.Policy.load("t.npz")


def fill_rewards(rewards, source="pulls.csv", target="pulls.csv"):
    pd.read_csv(source).assign(reward=rewards).to_csv(target, index=False)


def test_failed_sheet_write_leaves_no_pending_pulls(bandit, monkeypatch):
    def raise_disk_full(path):
        raise OSError(errno.ENOSPC, "No space left on device", str(path))

    monkeypatch.setattr(output, "write_atomically", raise_disk_full)
    assert "No space" in bandit("ask", "--count", 5, "-o", "pulls.csv", fails=True)
    assert load_policy().pending.sum() == 0


@pytest.mark.parametrize("name", ["pulls.csv", "pulls.xlsx", "pulls.parquet", "pulls.json"])
def test_overwriting_blank_sheet_cancels_its_pulls(bandit, name):
    bandit("ask", "--count", 4, "-o", "other.csv")
    for count in (30, 7):
        bandit("ask", "--count", count, "-o", name)
    assert load_policy().pending.sum() == 4 + 7


def test_late_reward_of_canceled_pull_keeps_other_pulls_pending(bandit):
    bandit("ask", "--count", 3, "-o", "pulls.csv")
    fill_rewards([4, None, None])
    bandit("tell", "pulls.csv")
    fill_rewards([4, 0, 8], target="late.csv")
    bandit("ask", "--count", 9, "-o", "pulls.csv")
    report = bandit("tell", "late.csv", as_json=True)
    assert (report["rewards_told"], report["pending"]) == (3, 9)
    assert bandit("update", "--cancel-pending", as_json=True)["pending"] == 0


def test_sheet_is_corrected_and_retracted(bandit):
    bandit("ask", "--count", 3, "-o", "pulls.csv")
    fill_rewards([4, 6, 0])
    bandit("tell", "pulls.csv")
    bandit("ask", "--count", 12, "-o", "next.csv")
    fill_rewards([4, 0, 0])
    assert "--correct" in bandit("tell", "pulls.csv", fails=True)
    bandit("tell", "pulls.csv", "--correct")
    assert (load_policy().counts.tolist(), load_policy().pending.sum()) == ([[0, 1], [1, 0], [1, 0]], 12)
    assert bandit("untell", "pulls.csv", as_json=True)["rows_taken_back"] == 3
    assert load_policy().pulls.sum() == 0
    bandit("tell", "pulls.csv")
    assert (load_policy().pulls.sum(), load_policy().pending.sum()) == (3, 12)


def test_appended_log_is_ingested_incrementally_and_retracted(bandit):
    log = "arm,reward,count\nlow,4,30\nlow,0,700\n"
    for text in (log, log + "low,4,30\n"):
        Path("log.csv").write_text(text)
        bandit("tell", "log.csv")
    bandit("tell", "--arm", "mid", "--reward", 6)
    assert load_policy().counts.tolist() == [[700, 60], [0, 1], [0, 0]]
    bandit("untell", "--arm", "mid", "--reward", 6)
    assert [bandit("untell", as_json=True)["rewards_told"] for _ in range(2)] == [730, 0]
    assert "nothing to take back" in bandit("untell", fails=True)


def test_arms_are_added_paused_and_restored(bandit):
    bandit("tell", "--arm", "low", "--reward", 4)
    bandit("update", "--add-arm", "five=5", "--pause", "mid", "--pause", "high")
    assert set(bandit("ask", "--count", 20, as_json=True)["arms"]) == {"low", "five"}
    Path("all.csv").write_text("arm,reward,position\ntop,9,9\nhigh,8,8\nfive,5,5\nlow,4,4\nmid,6,6\n")
    bandit("update", "--arms", "all.csv", "--structure", "lipschitz", "--constant", 0.5, "--restore", "mid")
    policy = load_policy()
    assert (policy.names, policy.paused.tolist(), policy.pulls[0]) == (["low", "mid", "high", "five", "top"], [2], 1)
    expected = structured.DualIndex(policy.rewards, structured.Lipschitz([4, 6, 8, 5, 9], 0.5))
    assert policy._form.matrix.tolist() == expected._form.matrix.tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give --add-arm"),
        (["--add-arm", "low=5"], "already has 'low'"),
        (["--add-arm", "five"], "a name and an amount"),
        (["--add-arm", "five=5", "--pause", "lwo"], "not a known name"),
        (["--pause", "low", "--structure", "monotone"], "require --arms"),
        (["--arms", "part.csv", "--structure", "monotone"], "lacks the arm 'mid'"),
        (["--arms", "part.csv"], "gives 'low' other rewards"),
    ],
)
def test_rejected_update_leaves_state_unchanged(bandit, arguments, message):
    Path("part.csv").write_text("arm,reward\nlow,3\nnew,7\n")
    before = Path("t.npz").read_bytes()
    assert message in bandit("update", *arguments, fails=True)
    assert Path("t.npz").read_bytes() == before


def test_status_reports_confidence_intervals_and_change_points(bandit):
    for low, mid, high in [(500, 400, 290), (250, 200, 145)]:
        sales = {
            "low,4": low,
            "mid,6": mid,
            "high,8": high,
            "low,0": 1000 - low,
            "mid,0": 1000 - mid,
            "high,0": 1000 - high,
        }
        Path("day.csv").write_text(
            "arm,reward,count\n" + "".join(f"{row},{count * 4}\n" for row, count in sales.items())
        )
        bandit("tell", "day.csv")
        bandit("ask")
    status = bandit("status", "--plot", "means.png", as_json=True)
    assert (status["best_arm"], status["in_doubt"]) == ("mid", ["high"])
    assert [row["verdict"] for row in status["rows"]] == ["ruled out", "best", "in doubt"]
    assert status["rows"][1]["low"] < status["rows"][1]["mean"] == 1.2 < status["rows"][1]["high"]
    assert 0 < status["stopping_cost"] < 0.3
    assert "demand: new level after 12,000 rewards (sales -50%)" in bandit("status")


def test_any_amount_accepts_continuous_rewards(cli):
    Path("arms.csv").write_text("arm,price,reward\npremium,9,400\ncheap,5,500\n")
    cli("bandit", "new", "t.npz", "arms.csv", "--any-amount", "--structure", "monotone")
    cli("bandit", "update", "t.npz", "--add-arm", "free=450")
    Path("day.csv").write_text("arm,reward\npremium,0\npremium,37.5\nfree,450\n")
    cli("bandit", "tell", "t.npz", "day.csv")
    means = {row["arm"]: row["mean"] for row in cli("bandit", "status", "t.npz", as_json=True)["rows"]}
    assert means == {"premium": pytest.approx(18.75), "cheap": None, "free": 450}
    assert "from 0 to 400" in cli("bandit", "tell", "t.npz", "--arm", "premium", "--reward", 401, fails=True)


def test_bandit_workflow_from_new_to_status(cli):
    arms, rng = pd.read_csv(PRICES).set_index("arm"), np.random.default_rng(0)
    arms[::-1].to_csv("falling.csv")
    cli("bandit", "new", "test.npz", "falling.csv", "--structure", "monotone")
    for _ in range(8):
        cli("bandit", "ask", "test.npz", "--count", 500, "-o", "pulls.csv")
        pulls = pd.read_csv("pulls.csv")
        pulled_arms = arms.loc[pulls.arm]
        pulls.assign(reward=(pulled_arms.price * (rng.random(500) < pulled_arms.probability)).to_numpy()).to_csv(
            "pulls.csv"
        )
        assert [cli("bandit", "tell", "test.npz", "pulls.csv", as_json=True)["rows_counted"] for _ in range(2)] == [
            500,
            0,
        ]
    cli("bandit", "tell", "test.npz", "--arm", "4 a month", "--reward", 4)
    status = cli("bandit", "status", "test.npz", as_json=True)
    assert (status["rewards_told"], status["pending"], status["structure_contradicted"]) == (4001, 0, False)
    assert status["best_arm"] in ("6 a month", "8 a month", "10 a month")
    Path("bad.csv").write_text("arm,reward\n4 a month,0\n4 a month,5\n")
    assert "row 3, column 'reward': '5' is not a reward" in cli("bandit", "tell", "test.npz", "bad.csv", fails=True)


def test_bound_with_multiple_outcomes_matches_python_api(cli):
    Path("arms.csv").write_text("arm,reward,probability,position\na,2,.2,0\nb,1,.3,1\na,0,.5,0\na,1,.3,0\nb,0,.7,1\n")
    actual = cli("bandit", "bound", "arms.csv", "--structure", "lipschitz", "--constant", 0.5, as_json=True)
    assert actual["value"] == pytest.approx(
        structured.lower_bound([[0.3, 0.7], [0.7, 0.3]], [[0, 1]] * 2).value, rel=1e-3
    )


def test_ask_time_credits_a_reward_to_its_day(bandit):
    for day in ("2026-03-01", "2026-03-02"):
        bandit("ask", "--count", 300, "--time", day)
    bandit("tell", "--arm", "low", "--reward", 4, "--ask-time", "2026-03-01T12:00")
    assert load_policy()._periods.rows["counts"][:, 0, 1].tolist() == [1, 0]
    assert "at ask_time" in bandit("untell", "--arm", "low", "--reward", 4, "--ask-time", "2026-03-02", fails=True)
    assert "must be a date" in bandit("ask", "--time", 3, fails=True)
    assert "requires --arm" in bandit("tell", "pulls.csv", "--ask-time", 3, fails=True)
