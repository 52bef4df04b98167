"""A registry whose entries are imported on first use."""

from collections.abc import Iterator, Mapping
from functools import cache
from pkgutil import resolve_name
from typing import Any

_import_object = cache(resolve_name)


class Registry[Key](Mapping[Key, Any]):
    """Map keys to objects that are given as "module:name", like entry points.

    A base class can thus look up its subclasses, and a model its solver, without depending on their modules.
    """

    def __init__(self, references: dict[Key, str]) -> None:
        self._references = references

    def __getitem__(self, key: Key) -> Any:
        return _import_object(self._references[key])

    def __contains__(self, key: object) -> bool:
        return key in self._references

    def __iter__(self) -> Iterator[Key]:
        return iter(self._references)

    def __len__(self) -> int:
        return len(self._references)
