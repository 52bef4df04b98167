import pandas as pd
import pytest

from fastmnl import Experiment
from tests.experiments.helpers import NAMES, create_named_experiment


@pytest.mark.parametrize(
    "report",
    [
        (["Pen", "Mug"], [5, 0], 20),
        (["Mug", "Pen"], {"Pen": 5}, 20),
        ({"Mug", "Pen"}, {2: 5}, 20),
        (["Mug", "Pen"], pd.Series({"Pen": 5, "Mug": 0}), 20),
        ({"Pen": 5, "Mug": 0}, 20),
        (pd.Series({"Pen": 5, "Mug": 0}), None, 20),
    ],
)
def test_report_formats_are_equivalent(report):
    by_index = create_named_experiment()
    by_index.tell([0, 2], [0, 5], 20)
    by_name = create_named_experiment()
    by_name.tell(*report)
    assert by_name.result().weights == pytest.approx(by_index.result().weights)


@pytest.mark.parametrize(
    ("report", "message"),
    [
        ((["Mugg"], [1], 0), "did you mean 'Mug'"),
        ((["Mug", "Mug"], [1, 1], 0), "'Mug' twice"),
        ((["Mug"], {"Cap": 1}, 0), "not among the offered items"),
        (({"Mug", "Cap"}, [1, 2], 0), "no order"),
        ((["Mug"], [1]), "tell needs"),
    ],
)
def test_invalid_named_report_raises_and_preserves_state(report, message):
    experiment = create_named_experiment()
    with pytest.raises((ValueError, TypeError), match=message):
        experiment.tell(*report)
    assert experiment.customers == 0


def test_names_survive_updates_and_round_trip(tmp_path):
    experiment = create_named_experiment()
    experiment.set_available("Cap", False)
    with pytest.raises(ValueError, match="'Mug' is already"):
        experiment.add_items([4, 5], names=["Hat", "Mug"])
    with pytest.raises(TypeError, match="available is 'no'"):
        experiment.set_available([0], "no")
    experiment.add_items([4], names=["Hat"])
    experiment.save(tmp_path / "test.npz")
    table = Experiment.load(tmp_path / "test.npz").result().to_frame()
    assert table.item.tolist() == [*NAMES, "Hat"]
    assert table.available.tolist() == [True, False, True, True, True]
    assert set(experiment.ask().to_frame().item) == {"Mug", "Pen", "Tote", "Hat"}
