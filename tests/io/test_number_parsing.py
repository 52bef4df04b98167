"""Locale-formatted numbers."""

import io

import pytest

import fastmnl
from fastmnl.io.columns import make_named_column
from fastmnl.io.raw_table import ReadOptions
from fastmnl.io.table import read_table


@pytest.mark.parametrize(
    ("text", "decimal", "expected"),
    [
        ("a;b\n1.234;0,5\n", None, [1234]),
        ("a;b\n1,234;0,5\n", None, [1.234]),
        ("a;b\n1.234;1\n", ",", [1234]),
        ("a;b\n1.234;1\n", ".", [1.234]),
        ("a,b\n1.234,1\n", None, [1.234]),
        ('a,b\n"1,234",0.5\n', None, [1234]),
        ('a,b\n"1,234,567",x\n"1,234",y\n', None, [1234567, 1234]),
        ("a;b\n(12,50);1\n\u22123;1\n4-;1\n1'000;1\n1e-3;1\n", None, [-12.5, -3, -4, 1000, 0.001]),
    ],
)
def test_decimal_mark_and_negative_notation_are_parsed(tmp_path, text, decimal, expected):
    (tmp_path / "table").write_text(text, "utf-8")
    table = read_table(
        tmp_path / "table", "table", [make_named_column("a"), make_named_column("b")], ReadOptions(decimal)
    )
    assert table.read_numbers(0).tolist() == expected


def read_quantities(source, decimal=None):
    source = io.StringIO(source) if isinstance(source, str) else source
    return read_table(source, "table", [make_named_column("a")], ReadOptions(decimal)).read_quantities(0).tolist()


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("a,b\n1.375,4.99\n3,2.10\n", [1.375, 3]),
        ("a;b\n1,375;4,99\n3;2,10\n", [1.375, 3]),
        ("a\tb\n1.375\t$4.99\n3\t$2\n", [1.375, 3]),
        ({"a": ["1.375", "3"], "b": ["4.99", "2"]}, [1.375, 3]),
        ("a,b\n1.375,4\n0.500,2\n", [1.375, 0.5]),
        ("a;b\n1.375;4,99\n3;2,10\n", [1375, 3]),
        ('a,b\n"1,375",4.99\n3,2.10\n', [1375, 3]),
        ('a,b\n"1,375",4\n3,2\n', [1375, 3]),
        ("a;b\n1.375;4\n820;2\n3;2\n", [1375, 820, 3]),
    ],
)
def test_quantity_with_three_decimals_follows_the_decimal_mark_of_its_file(source, expected):
    assert read_quantities(source) == expected


@pytest.mark.parametrize("text", ["a,b\n1.375,4\n3,2\n", "a;b\n1,375;4\n3;2\n", "a;b;c\n1.375;4,5;1.5\n"])
def test_ambiguous_quantity_requires_decimal(text):
    with pytest.raises(fastmnl.TableError, match="could have a decimal mark"):
        read_quantities(text)
    assert {read_quantities(text, decimal)[0] for decimal in ".,"} == {1.375, 1375}
