import json
from dataclasses import dataclass
from datetime import date

import numpy as np
import pytest

import fastmnl
from fastmnl import structured
from fastmnl._utils.results import Result, Tabular
from tests.conftest import EXAMPLES

CATALOG = EXAMPLES / "catalog.csv"


@dataclass(frozen=True, eq=False, repr=False)
class Base(Result, Tabular):
    def to_dict(self):
        return {"count": np.arange(2, dtype=np.int32), "day": np.array(["2027-01-01", "2027-01-02"], "M8[D]")}


class Derived(Base):
    def to_dict(self):
        columns = super().to_dict()
        return columns | {"double": 2 * columns["count"], "mixed": [np.int64(1), date(2027, 1, 3)]}


def test_to_dict_has_json_values_and_frames_keep_dtypes():
    expected = {"count": [0, 1], "day": ["2027-01-01", "2027-01-02"], "double": [0, 2], "mixed": [1, "2027-01-03"]}
    assert json.loads(json.dumps(Derived().to_dict())) == expected
    assert Derived().to_frame()["count"].dtype == np.int32


@pytest.mark.parametrize(
    "build_result",
    [
        lambda: fastmnl.optimize([2, 1], [1, 1]),
        lambda: fastmnl.optimize(CATALOG, capacity=3, stability=fastmnl.Stability(["Assam"])),
        lambda: fastmnl.optimize_batch([2, 1], [[1, 1]]),
        lambda: fastmnl.optimize_prices([1, 2], [3, 1], 1),
        lambda: fastmnl.fit_demand(EXAMPLES / "sales.csv", "price"),
        lambda: fastmnl.fit_demand(EXAMPLES / "sales.csv").compute_forecast(EXAMPLES / "sales.csv"),
        lambda: fastmnl.evaluate(CATALOG, None, ["Assam"]),
        lambda: fastmnl.inspect_table(CATALOG),
        lambda: fastmnl.hardness([9, 7], [0.1, 0.5], 1),
        lambda: structured.lower_bound([[0.6, 0.4], [0.4, 0.6]], [[0, 1], [0, 1]]),
    ],
)
def test_results_are_json_serializable(build_result):
    columns = build_result().to_dict()
    assert list(json.loads(json.dumps(columns))) == list(columns)
