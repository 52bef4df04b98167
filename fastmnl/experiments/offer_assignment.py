"""Assign offers to individual visitors in the proportions of the plan."""

import hashlib
import math
import random
from typing import Any

import numpy as np

from fastmnl._jit.decorators import jit_no_allocation
from fastmnl._utils.checks import IntArray
from fastmnl.experiments.observation_log import ObservationLog

_GOLDEN_RATIO_STEP = (math.sqrt(5) - 1) / 2
"""Its multiples modulo 1 form a low-discrepancy sequence."""
_MAX_RECENT_VISITORS = 100_000


class OfferAssigner:
    """Not saved: workers that load the same file start at random positions, so that together they follow the plan."""

    def __init__(self, *, random_start: bool = False) -> None:
        self._position = random.SystemRandom().random() if random_start else 0.0
        self._recent_visitors: set[bytes] = set()
        """The digests of recent visitors and their rounds, so that a repeated ask is not another customer."""

    def split_customers(self, planned: IntArray, customers: int) -> IntArray:
        """Split `customers` in proportion to `planned`, by systematic sampling."""
        self._position = (self._position + _GOLDEN_RATIO_STEP) % 1
        bounds = np.minimum(planned.cumsum() / planned.sum() * customers + self._position, customers)
        return np.diff(bounds.astype(np.int64), prepend=0).astype(np.int64)

    def assign_offer(self, observations: ObservationLog, visitor: Any) -> tuple[IntArray, bool]:
        """Return the items, and whether the visitor is new in this round."""
        open_round = observations.open_round
        is_new = True
        if visitor is None:
            self._position = (self._position + _GOLDEN_RATIO_STEP) % 1
            position = self._position
        else:
            # Use the planned counts and not the outstanding ones, so that a visitor keeps one offer for the round.
            digest = hashlib.blake2b(f"{observations.round} {visitor}".encode(), digest_size=6).digest()
            position = int.from_bytes(digest) / 256 ** len(digest)
            is_new = digest not in self._recent_visitors
            if len(self._recent_visitors) == _MAX_RECENT_VISITORS:
                self._recent_visitors.clear()
            self._recent_visitors.add(digest)
        offer = _select_offer(open_round.planned, open_round.observed, visitor is None, position)
        starts, items = open_round.offers
        return items[starts[offer] : starts[offer + 1]].copy(), is_new


@jit_no_allocation
def _select_offer(planned: IntArray, observed: IntArray, is_outstanding_only: bool, position: float) -> int:
    """Return the offer of the customer at the quantile `position` of the planned, or of the outstanding, customers."""
    total = 0
    for offer in range(planned.size):
        total += max(planned[offer] - is_outstanding_only * observed[offer], 0)
    rank = int(position * total)
    for offer in range(planned.size):
        rank -= max(planned[offer] - is_outstanding_only * observed[offer], 0)
        if rank < 0:
            return offer
    return planned.size - 1
