"""Notes and dropped-row counts, in JSON output and on results."""

from dataclasses import replace
from pathlib import Path

import pytest

import fastmnl
from tests.conftest import EXAMPLES

CATALOG = "item,revenue,weight,cost,base_utility,sensitivity\na,4,1,1,1,1\nb,9,2,2,2,1\nc,5,4,4,4,1\nTotal,18,7,7,7,3\n"
DROPPED_ROWS = {"summary row": 1}


@pytest.mark.parametrize(
    "command",
    [
        "optimize catalog.csv",
        "price catalog.csv",
        "evaluate catalog.csv proposal.csv",
        "simulate catalog.csv -k 1 --budget 10 --runs 1 --method equal",
        "experiment new t.npz catalog.csv -k 1 --budget 10",
        "bandit new t.npz arms.csv",
    ],
)
@pytest.mark.filterwarnings("always::UserWarning")
def test_json_has_notes_and_dropped_rows(cli, command):
    Path("catalog.csv").write_text(CATALOG)
    Path("proposal.csv").write_text("item\nb\n")
    Path("arms.csv").write_text("arm,reward\na,4\nb,9\nc,6\nTotal,19\n")
    output = cli(*command.split(), as_json=True)
    assert output["dropped_rows"] == DROPPED_ROWS
    assert ["'Total'" in note for note in output["notes"]] == [True]


def test_json_has_both_keys_without_diagnostics(cli):
    output = cli("optimize", EXAMPLES / "catalog.csv", as_json=True)
    assert (output["notes"], output["dropped_rows"]) == ([], {})


def test_fit_json_has_diagnostics_of_log(cli):
    demand = fastmnl.fit_demand(EXAMPLES / "till.csv", no_purchase_share=0.5)
    output = cli("fit", EXAMPLES / "till.csv", "--no-purchase-share", 0.5, as_json=True)
    assert output["notes"][: len(demand.notes)] == demand.notes
    assert output["dropped_rows"] == demand.dropped_rows


@pytest.mark.parametrize("options", [{}, {"features": "price"}, {"features": "price", "segments": 2}])
def test_saved_demand_keeps_dropped_rows(options, tmp_path):
    log = replace(fastmnl.read_log(EXAMPLES / "survey.csv"), dropped_rows=DROPPED_ROWS)
    fastmnl.fit_demand(log, **options).save(tmp_path / "demand.npz")
    assert fastmnl.Demand.load(tmp_path / "demand.npz").dropped_rows == DROPPED_ROWS


def test_experiment_result_counts_dropped_rows_until_retraction(tmp_path):
    experiment = fastmnl.Experiment([9], 1, 100, "equal", names=["Mug"])
    log = fastmnl.read_log(fastmnl.ask_sheet(experiment) | {"purchases": [20, 80]})
    log = replace(log, notes=("a note",), dropped_rows=DROPPED_ROWS)
    for _ in range(2):
        report_counts = fastmnl.tell_sheet(experiment, log)
        assert (report_counts.notes, report_counts.dropped_rows) == (("a note",), DROPPED_ROWS)
    experiment.save(tmp_path / "t.npz")
    assert fastmnl.Experiment.load(tmp_path / "t.npz").result().dropped_rows == DROPPED_ROWS
    fastmnl.untell_sheet(experiment)
    assert experiment.result().dropped_rows == {}
