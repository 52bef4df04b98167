"""Text tables."""

from fastmnl.cli.terminal import format_table


def test_table_aligns_wide_and_combining_characters():
    table = format_table({"item": ["抹茶", "Mate\u0301", "Assam"], "revenue": [1, 22, 3]}, {}, digits=6)
    assert table.splitlines()[1:] == ["抹茶         1", "Mate\u0301        22", "Assam        3"]
