import json

import numpy as np
import pandas as pd
import pytest

from fastmnl import Experiment, ask_sheet, tell_sheet, untell_sheet
from fastmnl.data.ingestion_log import IngestionLog
from tests.experiments.helpers import REVENUES, corrupt_first_count, fill_sheet


@pytest.mark.parametrize("method", ["adaptive", "sar", "thompson"])
def test_corrected_sheet_matches_error_free_run(method, tmp_path):
    reference, corrected = (Experiment(REVENUES, 3, 20_000, method, seed=0) for _ in range(2))
    sheet = fill_sheet(reference)
    tell_sheet(reference, sheet)
    tell_sheet(corrected, corrupt_first_count(sheet))
    assert corrected.done
    corrected.save(tmp_path / "test.npz")
    corrected = Experiment.load(tmp_path / "test.npz")
    with pytest.raises(ValueError, match="correct="):
        tell_sheet(corrected, sheet)
    assert tell_sheet(corrected, sheet, correct=True).counted == 1
    assert tell_sheet(corrected, sheet).counted == 0
    assert not corrected.done
    assert corrected.customers == reference.customers
    assert corrected.result().weights == pytest.approx(reference.result().weights)
    assert corrected.result().regret == pytest.approx(reference.result().regret)


def test_sheets_are_retracted_in_any_order():
    experiment = Experiment(REVENUES, 3, 20_000, seed=0)
    sheets = []
    for seed in range(3):
        sheets.append(fill_sheet(experiment, seed))
        tell_sheet(experiment, sheets[-1])
    assert untell_sheet(experiment, sheets[0]) == sheets[0].offer.nunique()
    with pytest.raises(ValueError, match="'S1-1' cannot be taken back"):
        untell_sheet(experiment, sheets[0])
    untell_sheet(experiment)
    assert experiment.customers == sheets[1].purchases.sum()
    assert not set(ask_sheet(experiment)["offer"]) & set(pd.concat(sheets).offer)
    untell_sheet(experiment)
    assert experiment.result() == Experiment(REVENUES, 3, 20_000).result()
    with pytest.raises(ValueError, match="nothing to take back"):
        untell_sheet(experiment)
    assert tell_sheet(experiment, sheets[0]).told_before == 0


def test_cli_corrects_and_retracts_sheet(cli):
    experiment = Experiment(REVENUES, 3, 20_000, seed=0)
    experiment.save("test.npz")
    sheet = fill_sheet(experiment)
    corrupt_first_count(sheet).to_csv("sheet.csv")
    assert cli("experiment", "tell", "test.npz", "sheet.csv", as_json=True)["done"]
    sheet.to_csv("sheet.csv")
    assert "--correct" in cli("experiment", "tell", "test.npz", "sheet.csv", fails=True)
    response = cli("experiment", "tell", "test.npz", "sheet.csv", "--correct", as_json=True)
    assert (response["customers"], response["done"]) == (sheet.purchases.sum(), False)
    assert cli("experiment", "untell", "test.npz", "sheet.csv", as_json=True)["customers"] == 0


@pytest.mark.parametrize("labeled", [False, True])
def test_appended_file_counts_only_new_records(labeled):
    metadata = {}

    def ingest_rows(rows):
        ingestion_log = IngestionLog(metadata)
        labels = [f"L{row}" for row in rows] if labeled else None
        is_new = ingestion_log.find_new_records(labels, [(row, 1.5) for row in rows], "file", add=labeled)
        ingestion_log.store_records()
        metadata.update(json.loads(json.dumps(metadata)))
        return np.array(rows)[is_new].tolist()

    assert ingest_rows([1, 2]) == [1, 2]
    assert ingest_rows([1, 2, 3]) == [3]
    assert ingest_rows([5, 4, 3, 2, 1]) == [5, 4]
    assert ingest_rows([2, 1]) == []


def build_frequency_table(name):
    """Return one situation per outcome of the offer {Mug, Cap}, with its frequency in the column `name`."""
    return {
        "situation": [1, 1, 2, 2, 3, 3],
        "item": ["Mug", "Cap"] * 3,
        "chosen": [1, 0, 0, 1, 0, 0],
        name: [30, 30, 20, 20, 150, 150],
    }


@pytest.mark.parametrize("name", ["n", "aantal"])
def test_frequency_column_needs_an_option(name):
    experiment = Experiment([9, 7], 2, 1000, names=["Mug", "Cap"])
    with pytest.raises(ValueError, match=f"'{name}' may be a count.*count_column=.*ignore_columns="):
        tell_sheet(experiment, build_frequency_table(name))
    tell_sheet(experiment, build_frequency_table(name), count_column=name)
    assert experiment.customers == 200
    untell_sheet(experiment)
    tell_sheet(experiment, build_frequency_table(name), ignore_columns=name)
    assert experiment.customers == 3


@pytest.mark.parametrize(("column", "message"), [({"returns": [4, 0]}, "count"), ({"check": ["void"] * 2}, "status")])
def test_only_count_and_status_columns_of_sheet_are_refused(column, message):
    experiment = Experiment([9], 1, 100, "equal", names=["Mug"])
    sheet = ask_sheet(experiment) | {"purchases": [20, 80], "shelf": [3, 3], "comment": ["rainy", ""]}
    with pytest.raises(ValueError, match=message):
        tell_sheet(experiment, sheet | column)
    assert tell_sheet(experiment, sheet).counted == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (([0, 99], [1, 1], 5), "holds item 99"),
        (([0, 0], [1, 1], 5), "holds item 0 twice"),
        (([0, 1], [1], 5), "different numbers of items and purchases"),
        (([0, 1], [1, -1], 5), "purchases"),
    ],
)
def test_untell_rejects_edited_metadata(content, message):
    experiment = Experiment(REVENUES, 3, 10_000, seed=0)
    tell_sheet(experiment, fill_sheet(experiment))
    customer_count = experiment.customers
    records = experiment.metadata["tellings"][0]["results"]
    records[-1] = (*records[-1][:3], content)
    with pytest.raises(ValueError, match=message):
        untell_sheet(experiment)
    assert experiment.customers == customer_count
