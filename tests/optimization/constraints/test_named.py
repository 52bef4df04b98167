"""Rules and search limits on a catalog, in Python and on the command line."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastmnl
from fastmnl import Mixture, Rule
from tests.conftest import ROOT
from tests.support import mixture_instances
from tests.support.attribute_catalog import CATALOG, REVENUES, SHARES, WEIGHTS

BRANDS = Rule(per=CATALOG.brand, at_most=1)
SIZES = Rule(per=CATALOG["size"], at_most=2)
SPACE = Rule(CATALOG.width, at_most=6.5)


@pytest.mark.parametrize(
    ("options", "rules"),
    [
        ("--group-column brand --group-limit 1 --group-column size --group-limit 2", [BRANDS, SIZES]),
        ("--group-column brand --group-column size --group-limit=1 --group-limit=2", [BRANDS, SIZES]),
        (
            "--group-column size --group-min 1 --group-column brand --group-limit 1",
            [BRANDS, Rule(per=CATALOG["size"], at_least=1)],
        ),
        (
            "--group-column size --group-limit S=0 --group-limit M=1 --group-column brand --group-min y=2",
            [
                Rule(CATALOG["size"] == "S", at_most=0),
                Rule(CATALOG["size"] == "M", at_most=1),
                Rule(CATALOG.brand == "y", at_least=2),
            ],
        ),
        (
            "--space-column width --space-limit 6.5 --space-column own --space-min 2",
            [SPACE, Rule(CATALOG.own == "yes", at_least=2)],
        ),
    ],
)
def test_rule_options_match_brute_force(cli, options, rules):
    CATALOG.to_csv("catalog.csv", index=False)
    result = cli("optimize", "catalog.csv", *options.split(), as_json=True)
    optimum = mixture_instances.compute_optimal_revenue(REVENUES, WEIGHTS[:1], np.ones(1), rules=rules)
    assert result["revenue"] == pytest.approx(optimum)
    assert result["upper_bound"] == pytest.approx(optimum, rel=1e-4)
    assert result["proven"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--space-column width", "width has neither"),
        ("--space-limit 3", "--space-column and --space-limit go together"),
        ("--group-column brand --group-limit 1 --group-column size", "size has neither"),
        ("--group-column brand --group-limit 1 --group-limit 2", "both 1 and 2"),
        ("--group-column brand --group-min q=1", "--group-min names 'q'"),
        ("--space-column depth --space-limit 3", "no column 'depth'"),
        ("--space-column brand --space-limit 3", "row 3, column 'brand'"),
        ("--group-column size --group-min 3", "in the group 'L', but the available items reach only 2"),
        ("--group-column size --group-min 2 --space-column width --space-limit 3", "'size' (at least 2 each) and"),
        ("--respondent-values weight", "need --respondents"),
    ],
)
def test_invalid_rule_options_name_the_cause(cli, options, message):
    CATALOG.replace({"brand": {"x": "1"}}).to_csv("catalog.csv", index=False)
    assert message in cli("optimize", "catalog.csv", *options.split(), fails=True)


def test_column_rules_match_array_rules():
    mixture = Mixture(WEIGHTS[:, ::-1], SHARES, names=CATALOG.item[::-1])
    best = fastmnl.optimize(CATALOG, mixture, rules=[Rule("Width", per="brand", at_most=4), Rule("own", at_least=1)])
    rules = [Rule(CATALOG.width, per=CATALOG.brand, at_most=4), Rule(CATALOG.own == "yes", at_least=1)]
    assert best.revenue == pytest.approx(
        mixture_instances.compute_optimal_revenue(REVENUES, WEIGHTS, SHARES, rules=rules)
    )
    assert best.revenue == pytest.approx(fastmnl.expected_revenue(CATALOG, mixture, best.names))
    assert best.to_frame()["Width"].tolist() == CATALOG.width[best.items].tolist()


def write_hard_survey():
    revenues, weights, _ = mixture_instances.draw_conjoint(np.random.default_rng(0), 200, 200)
    names = [f"item {number}" for number in range(200)]
    pd.DataFrame({"item": names, "revenue": revenues}).to_csv("catalog.csv", index=False)
    pd.DataFrame(np.log(weights), columns=names).to_csv("survey.csv", index_label="respondent")
    return ["optimize", "catalog.csv", "--respondents", "survey.csv", "-k", "10"]


def test_command_reports_unproven_result(cli):
    assert "proven: no" in cli(*write_hard_survey(), "--work-limit", 0.01)


def test_sigint_prints_incumbent(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = [sys.executable, "-m", "fastmnl", *write_hard_survey(), "--time-limit", "150", "-o", "best.csv"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as child:
        assert child.stderr.readline().startswith("searching: best")
        child.send_signal(signal.SIGINT)
        stdout, stderr = child.communicate()
    assert child.returncode == 130
    assert "proven: no" in stdout
    assert "optimality is not proven" in stderr
    assert not Path("best.csv").exists()
