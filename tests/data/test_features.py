"""Numeric and categorical features."""

import math

import pandas as pd
import pytest

import fastmnl


@pytest.mark.parametrize(
    ("column_name", "values"),
    [
        ("item", [1, 2, 3]),
        ("ean", [11, 12, 13]),
        ("brandId", [1, 2, 3]),
        ("x", [4710001, 4710002, 4710003]),
        ("x", ["01", "02", "03"]),
    ],
)
def test_identifier_columns_are_categorical(column_name, values):
    log = pd.DataFrame({"offer": 1, "item": list("abc"), "purchases": [20, 60, 20]}).assign(**{column_name: values})
    assert fastmnl.fit_demand(log, column_name).coefficients == pytest.approx([math.log(3), 0], abs=1e-8)


def test_categorical_dtype_is_dummy_coded():
    frame = pd.DataFrame({"size": pd.Categorical([1, 2, 3])})
    fit = fastmnl.fit_logit(frame, [0, 0, 0], [20, 60, 20], customers=[200] * 3)
    assert fit.names == ("size=1", "size=2", "size=3")
    assert fit.weights(frame[::-1][:2]) == pytest.approx([0.2, 0.6])
    assert fastmnl.fit_demand(frame.assign(offer=1, purchases=[20, 60, 20]), "size").names == ["size=2", "size=3"]
