"""The fast paths for small or typed columns give the results of the general paths."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from fastmnl.data.features import is_categorical_column
from fastmnl.data.row_view import RowView
from fastmnl.io.arrow import match_regex
from fastmnl.io.casting import as_text
from fastmnl.io.raw_table import RawTable
from fastmnl.io.table import Table


@pytest.mark.parametrize(
    "pattern", [r"^\d+$", r"^\w*$", r"\s", r"(?i)\bsum\b", r"\p{Sc}", r"[\x{ff10}-\x{ff19}]", "^$"]
)
def test_match_regex_has_re2_semantics(pattern):
    texts = ["12", "12\n", "\u0661", "\uff11", "é", "\v", "a b", "SUM", "ésum", "$5", ""]
    for strings in [[], texts, *([text] for text in texts)]:
        array = pa.array(strings, pa.string())
        assert match_regex(array, pattern).tolist() == pc.match_substring_regex(array, pattern).to_pylist()


@pytest.mark.parametrize("name", ["size", "storeId"])
@pytest.mark.parametrize(
    "values",
    [
        [3, 1, 3],
        [-3, None, 0],
        [None, np.nan, np.inf],
        [0.5, 1e-9, 1e30],
        [1.0, 2.0, np.nan],
        [1_000_001, 1_234_567],
        [999_999, 1_234_567],
        [4006381333931.0, 96385074.0],
        [Decimal("1.50"), None],
    ],
)
def test_typed_numbers_are_classified_like_their_text(name, values):
    array = pa.array(values)
    typed, text = (Table(RawTable([name], [column]), "log") for column in (array, as_text(array)))
    assert typed.is_numeric(0) == text.is_numeric(0)
    assert is_categorical_column(RowView(typed, {}), 0) == is_categorical_column(RowView(text, {}), 0)
    assert typed.read_label_names(0) == text.read_label_names(0)
    assert typed.find_blanks(0).tolist() == text.find_blanks(0).tolist()
