"""No command overwrites a state file, unreported results or its input."""

import gzip
import io
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

from tests.conftest import EXAMPLES

NEW = ("experiment", "new", "{}", "catalog.csv", "-k", 2, "--budget", 500)
NEW_BANDIT = ("bandit", "new", "{}", EXAMPLES / "prices.csv")
SAVE = ("fit", EXAMPLES / "sales.csv", "--catalog", "catalog.csv", "--save", "{}")
OUTPUT = ("optimize", "catalog.csv", "--format", "csv", "-o", "{}")
PLOT = ("optimize", "catalog.csv", "--plot", "{}")
FORCED = [(*NEW, "--force"), (*NEW_BANDIT, "--force")]


def substitute_target(command, target):
    return [target if argument == "{}" else argument for argument in command]


@pytest.fixture
def experiment_cli(cli):
    shutil.copy(EXAMPLES / "catalog.csv", "catalog.csv")
    cli(*substitute_target(NEW, "test.npz"))
    return cli


def assert_not_overwritten(cli, command, path, message):
    """Check `path`, and a symbolic link to it whose suffix is valid for --plot."""
    before = Path(path).read_bytes()
    Path("link.png").unlink(missing_ok=True)
    Path("link.png").symlink_to(path)
    for alias in (path, "link.png"):
        assert message in cli(*substitute_target(command, alias), fails=True)
    assert Path(path).read_bytes() == before


def test_state_files_are_not_overwritten(experiment_cli):
    experiment_cli(*substitute_target(NEW_BANDIT, "bandit.npz"))
    experiment_cli(*substitute_target(SAVE, "demand.npz"))
    allowed_commands = {"test.npz": FORCED[0], "bandit.npz": FORCED[1], "demand.npz": SAVE}
    for path, allowed in allowed_commands.items():
        for command in (OUTPUT, PLOT, SAVE, *FORCED):
            if command != allowed:
                assert_not_overwritten(experiment_cli, command, path, "holds a saved")
        experiment_cli(*substitute_target(allowed, path))
    Path("truncated.npz").write_bytes(Path("test.npz").read_bytes()[:-99])
    assert_not_overwritten(experiment_cli, OUTPUT, "truncated.npz", "cannot be read")
    experiment_cli(*substitute_target(FORCED[0], "truncated.npz"))


def test_two_outputs_to_same_path_are_rejected(experiment_cli):
    assert "holds a saved demand" in experiment_cli(*substitute_target(SAVE, "both.csv"), "-o", "both.csv", fails=True)
    assert "both" in experiment_cli(*substitute_target(OUTPUT, "a.png"), "--plot", "./a.png", fails=True)


def test_new_experiment_does_not_overwrite_table(experiment_cli):
    shutil.copy(EXAMPLES / "footfall.csv", "footfall.csv")
    past_sales = ("--past-sales", EXAMPLES / "till.csv", "--footfall", "footfall.csv")
    experiment_cli(*substitute_target(FORCED[0], "footfall.csv"), *past_sales, fails=True)
    assert Path("footfall.csv").read_bytes() == (EXAMPLES / "footfall.csv").read_bytes()


def test_input_files_are_not_overwritten(experiment_cli):
    os.link("catalog.csv", "hard.csv")
    for command in (OUTPUT, PLOT, SAVE, FORCED[0]):
        for path in ("catalog.csv", "hard.csv", Path.cwd() / ".." / Path.cwd().name / "catalog.csv"):
            assert_not_overwritten(experiment_cli, command, path, "also an input")


@pytest.mark.parametrize("sheet_format", ["csv", "xlsx", "utf-16", "gz", "broken"])
def test_filled_sheet_is_not_overwritten_until_reported(experiment_cli, sheet_format):
    sheet = pd.read_csv(io.StringIO(experiment_cli("experiment", "ask", "test.npz")))
    sheet["purchases"] = ["?" if sheet_format == "broken" else 3] * len(sheet)
    path = Path({"xlsx": "sheet.xlsx", "gz": "sheet.csv.gz"}.get(sheet_format, "sheet.csv"))
    if sheet_format == "xlsx":
        sheet.to_excel(path, index=False)
    elif sheet_format == "gz":
        path.write_bytes(gzip.compress(sheet.to_csv(index=False).encode()))
    else:
        text = sheet.rename(columns=str.title).to_csv(index=False, sep=";")
        path.write_text(f"Week 1\n{text}", "utf-16" if sheet_format == "utf-16" else "utf-8")
    result = ("experiment", "result", "test.npz", "--format", "csv", "-o", "{}")
    for command in (result, OUTPUT, PLOT, SAVE, *FORCED):
        before = path.read_bytes()
        assert "unreported results" in experiment_cli(*substitute_target(command, path), fails=True)
        assert path.read_bytes() == before
    if sheet_format != "broken":
        experiment_cli("experiment", "tell", "test.npz", path)
        experiment_cli(*substitute_target(result, path))


def test_only_sheets_with_unreported_rewards_are_protected(experiment_cli):
    experiment_cli(*substitute_target(NEW_BANDIT, "bandit.npz"))
    pulls = pd.read_csv(io.StringIO(experiment_cli("bandit", "ask", "bandit.npz", "--count", 3)))
    pulls.assign(reward=[0, None, None]).to_csv("pulls.csv", index=False)
    status = ("bandit", "status", "bandit.npz", "--format", "csv", "-o", "{}")
    for command in (status, OUTPUT):
        assert_not_overwritten(experiment_cli, command, "pulls.csv", "unreported results")
    experiment_cli("bandit", "tell", "bandit.npz", "pulls.csv")
    experiment_cli(*substitute_target(status, "pulls.csv"))
    for path in ("blank.csv", "blank.xlsx"):
        experiment_cli("experiment", "ask", "test.npz", "-o", path)
        experiment_cli("optimize", "catalog.csv", "-o", path)
        experiment_cli("optimize", "catalog.csv", "-o", path)


@pytest.mark.skipif(sys.platform == "win32", reason="needs pipes and a shell")
def test_streams_are_written_without_replacement(experiment_cli):
    expected = experiment_cli("optimize", "catalog.csv", "--format", "csv")
    os.mkfifo("pipe")
    with ThreadPoolExecutor(1) as pool:
        reader = pool.submit(Path("pipe").read_text)
        experiment_cli(*substitute_target(OUTPUT, "pipe"))
        assert reader.result() == expected
    assert Path("pipe").is_fifo()

    command = f"'{sys.executable}' -m fastmnl optimize --format csv"
    script = f"echo first > log; {command} catalog.csv -o /dev/stdout >> log; {command} - -o catalog.csv < catalog.csv"
    completed = subprocess.run(script, shell=True, capture_output=True, text=True)
    assert Path("log").read_text() == f"first\n{expected}"
    assert "also an input" in completed.stderr
