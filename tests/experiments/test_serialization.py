import pandas as pd
import pytest

from fastmnl import Experiment, Market, ask_sheet, tell_sheet, untell_sheet
from tests.conftest import SAVED
from tests.experiments.helpers import REVENUES, WEIGHTS


def test_format_1_names_are_loaded_from_metadata():
    assert Experiment.load(SAVED / "adaptive-1.npz").names == ["a", "b", "c"]


def test_constraints_and_features_survive_round_trip_and_updates(tmp_path):
    catalog = pd.DataFrame({"item": [*"abcdefgh"], "revenue": REVENUES, "brand": [*"xxxxyyzz"], "size": range(8)})
    options = {"features": ["brand", "size"], "include": "h", "groups": "brand", "group_limits": 1}
    experiment = Experiment(catalog, 3, 50_000, seed=0, **options)
    tell_sheet(experiment, pd.DataFrame(ask_sheet(experiment)).assign(purchases=20))
    untell_sheet(experiment)
    experiment.save(tmp_path / "test.npz")
    experiment = Experiment.load(tmp_path / "test.npz")
    new = pd.DataFrame({"item": [*"ijk"], "revenue": 20, "brand": [*"xww"], "size": 3})
    with pytest.raises(ValueError, match="no column 'size'"):
        experiment.add_items(new.drop(columns="size"))
    experiment.add_items(new)
    market = Market(pd.concat([catalog, new]).assign(weight=[*WEIGHTS, 0.3, 0.1, 0.2]), seed=0)
    experiment.simulate(market)
    assert experiment.result().names == ["h", "i", "k"]
    experiment.set_available("h", False)
    assert "h" not in experiment.result().names
