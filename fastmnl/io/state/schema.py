"""Pair each saved field of a dataclass or NamedTuple with a literal key, so that renaming it changes no file.

    bounds: Annotated[FloatArray, Key("structure_bounds", checks.check_finite)]

The keys are part of the file format: changing one needs a new format version and a migration.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from inspect import get_annotations
from typing import Any, get_args

import numpy as np


class Key:
    """The key `name` of a field in a state file.

    `decode(name, saved_value, **options)` validates or converts a value on loading, like the functions of `checks`.
    `encode(value)` converts it to an array or a JSON value on saving. Both default to the identity.
    """

    def __init__(
        self,
        name: str,
        decode: Callable[..., Any] = lambda _, value: value,
        encode: Callable[[Any], Any] = lambda value: value,
        **options: Any,
    ) -> None:
        self.name = name
        self.decode = partial(decode, name, **options)
        self.encode = encode


class Prefix(Key):
    """Marks a field whose nested fields are saved with its parent's, under keys prefixed by `name`. None saves none."""


def serialize_fields(instance: Any) -> dict[str, Any]:
    """Return the values of the fields of `instance` that have a `Key`, by key."""
    values = {}
    for attribute, key, _ in _iter_keys(type(instance)):
        value = getattr(instance, attribute)
        if not isinstance(key, Prefix):
            values[key.name] = key.encode(value)
        elif value is not None:
            values |= {key.name + name: nested for name, nested in serialize_fields(value).items()}
    return values


def deserialize_fields[T](cls: type[T], values: Mapping[str, Any], /, **fields: Any) -> T:
    """Build a `cls` from the `values` of `serialize_fields`. `fields` supplies the fields that have no `Key`."""
    for attribute, key, field_type in _iter_keys(cls):
        if isinstance(key, Prefix):
            nested = {name.removeprefix(key.name): value for name, value in values.items() if name.startswith(key.name)}
            nested_type, *is_optional = get_args(field_type) or (field_type,)
            fields[attribute] = None if is_optional and not nested else deserialize_fields(nested_type, nested)
        else:
            fields[attribute] = key.decode(values[key.name])
    return cls(**fields)


def split_arrays(values: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split `values` into the JSON header fields and the arrays."""
    arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    return {name: value for name, value in values.items() if name not in arrays}, arrays


def _iter_keys(cls: type) -> Iterator[tuple[str, Key, Any]]:
    """Yield the attribute name, key and type of each saved field, including inherited ones."""
    for base in reversed(cls.__mro__):
        for attribute, annotation in get_annotations(base).items():
            match get_args(annotation):
                case (field_type, Key() as key):
                    yield attribute, key, field_type
