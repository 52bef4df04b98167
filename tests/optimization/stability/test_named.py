"""The previous plan of a catalog."""

import pandas as pd
import pytest

import fastmnl
from fastmnl import Stability

CATALOG = {"item": ["a", "b", "c", "d"], "revenue": [10, 9, 9.2, 3], "weight": [1, 1, 1, 1]}


@pytest.mark.parametrize("form", ["names", "mask", "table", "result", "column"])
def test_forms_of_previous_plan_agree(form):
    mask = [False, True, False, True]
    result = fastmnl.optimize({"item": ["d", "b"], "revenue": [5, 5], "weight": [1, 1]})
    previous = {"names": ["d", "b"], "mask": mask, "table": result.to_frame(), "result": result}.get(form)
    catalog = CATALOG | {"current": mask} if form == "column" else CATALOG
    best = fastmnl.optimize(catalog, capacity=2, stability=Stability(previous, change_cost=0.1))
    assert (best.names, best.to_dict()["change"]) == (["a", "b"], ["added", "kept"])
    assert best.changes.to_dict() == {"item": ["a", "d"], "change": ["added", "removed"]}
    assert (best.revenue, best.net_revenue, best.changes.previous_revenue) == pytest.approx((19 / 3, 19 / 3 - 0.2, 4))


def test_unavailable_and_missing_items_are_removed_without_cost():
    stability = Stability({"item": ["a", "b", "gone"]}, max_additions=0, max_removals=0, change_cost=1)
    best = fastmnl.optimize(CATALOG, available=["b", "c"], stability=stability)
    assert (best.names, best.changes.removed, best.changes.cost) == (["b"], ["a", "gone"], 0)


@pytest.mark.parametrize("previous", [["a", "typo"], {"item": ["typo"]}, {"item": ["a", "typo", "typo"]}])
def test_unknown_previous_plan_is_rejected(previous):
    with pytest.raises(fastmnl.InputError, match="typo"):
        fastmnl.optimize(CATALOG, stability=Stability(previous))


def test_series_take_previous_plan_by_label():
    frame = pd.DataFrame(CATALOG).set_index("item")
    assert fastmnl.optimize(
        frame.revenue, frame.weight, stability=Stability(["d"], max_additions=0)
    ).items.tolist() == [3]


def test_evaluate_accepts_saved_result():
    best = fastmnl.optimize(CATALOG, capacity=2, stability=Stability(["b", "d"], max_additions=1))
    evaluation = fastmnl.evaluate(CATALOG, None, best.to_frame(), current=["b", "d"])
    assert evaluation.gain == pytest.approx(best.revenue - best.changes.previous_revenue)
    assert evaluation.notes == fastmnl.evaluate(CATALOG, None, best, current=["b", "d"]).notes
