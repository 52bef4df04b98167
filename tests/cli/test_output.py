"""Output formats."""

import json
import math

import pytest

from fastmnl.io import writers


@pytest.mark.parametrize("size", [0, 1, 3])
def test_json_output_matches_json_dumps(size):
    columns = {"100%": ["NaN", 'a\n"b"', "%s é"], "x": [1.5, None, 2], "mixed": ["a", True, None]}
    columns = {column_name: values[:size] for column_name, values in columns.items()}
    summary = {"note": '\n  "rows": []', "inner": {"rows": []}}
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    assert writers.to_json(columns, summary) == json.dumps(summary | {"rows": rows}, indent=2) + "\n"
    non_finite = writers.to_json({"x": [math.inf, math.nan], "pair": [(1, -math.inf), "a"]}, {})
    assert json.loads(non_finite)["rows"] == [{"x": None, "pair": [1, None]}, {"x": None, "pair": "a"}]
