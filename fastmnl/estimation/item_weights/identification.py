"""Represent the items whose weights are not identified."""

from collections.abc import Iterator, Mapping

import numpy as np

from fastmnl._utils.checks import IntArray

NEVER_OFFERED = "never shown"


class UnidentifiedItems(Mapping[int, str]):
    """A lazy mapping of `reasons`, plus NEVER_OFFERED for each item that is not in `offered`."""

    def __init__(self, reasons: dict[int, str], offered: IntArray, item_count: int) -> None:
        self._reasons = reasons
        self._identified = set(np.setdiff1d(offered, list(reasons)).tolist())
        self._items = range(item_count)

    def __getitem__(self, item: int) -> str:
        if not isinstance(item, int | np.integer) or int(item) not in self._items or item in self._identified:
            raise KeyError(item)
        return self._reasons.get(item, NEVER_OFFERED)

    def __iter__(self) -> Iterator[int]:
        return (item for item in self._items if item not in self._identified)

    def __len__(self) -> int:
        return len(self._items) - len(self._identified)

    def __repr__(self) -> str:
        return f"{{{len(self):,} entries}}"

    def __eq__(self, other: object) -> bool:
        return vars(self) == vars(other) if isinstance(other, UnidentifiedItems) else super().__eq__(other)
