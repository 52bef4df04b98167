"""Saved keys and digests do not depend on the names of classes or fields."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import pytest

from fastmnl._utils import checks
from fastmnl.data.ingestion_log import IngestionLog
from fastmnl.io.state.schema import Key, Prefix, deserialize_fields, serialize_fields


class Interval(NamedTuple):
    minimum: Annotated[int, Key("low", checks.check_count, minimum=1)]
    maximum: Annotated[int, Key("high")]


@dataclass
class Node:
    interval: Annotated[Interval, Prefix("range_")]
    child: Annotated[Node | None, Prefix("next_")] = None
    cache: object = None


def test_fields_are_saved_under_their_literal_keys():
    node = Node(Interval(1, 2), Node(Interval(3, 4)), cache="not saved")
    values = {"range_low": 1, "range_high": 2, "next_range_low": 3, "next_range_high": 4}
    assert serialize_fields(node) == values
    assert deserialize_fields(Node, values, cache="not saved") == node


def test_deserialize_rejects_invalid_and_missing_values():
    with pytest.raises(ValueError, match="low is 0, but must be at least 1"):
        deserialize_fields(Interval, {"low": 0, "high": 2})
    with pytest.raises(KeyError, match="low"):
        deserialize_fields(Node, {})


def test_digest_ignores_named_tuple_identifiers():
    ingestion_log = IngestionLog({})
    assert ingestion_log.find_new_records(None, [(1, 2)], "file", add=False).tolist() == [True]
    assert ingestion_log.find_new_records(None, [Interval(1, 2)], "file", add=False).tolist() == [False]
