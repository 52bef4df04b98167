"""Missing-value markers in the key columns of a long-format log."""

import pytest

import fastmnl

LOG = {"item": ["tea", "mate"] * 3, "chosen": [0, 1, 1, 0, 0, 0]}


@pytest.mark.parametrize("marker", ["NA", "n/a", "NaN", "NULL"])
def test_marker_among_numeric_keys_raises(marker):
    with pytest.raises(fastmnl.InputError, match=f"'visit': '{marker}' is a missing value"):
        fastmnl.read_log(LOG | {"visit": [marker, "1", "2", "2", "3", "3"]})


def test_marker_among_names_is_a_name():
    log = fastmnl.read_log(LOG | {"visit": ["NA", "NA", "EU", "EU", "SA", "SA"]})
    assert log.no_purchases.tolist() == [0, 0, 1]
