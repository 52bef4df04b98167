import pytest

from fastmnl import Experiment, Market, Plan
from tests.experiments.helpers import REVENUES, WEIGHTS


def test_invalid_plan_is_rejected():
    experiment = Experiment(REVENUES, 3, 1000)
    with pytest.raises(ValueError, match="offer 1 holds item 2 twice"):
        experiment.tell_all(Plan([0, 1, 3], [0, 2, 2], [1, 1]), [0, 0, 0], [1, 1])
    with pytest.raises(ValueError, match=r"plan\.starts"):
        Market(REVENUES, WEIGHTS).show_all(Plan([0, 9], [0], [1]))
