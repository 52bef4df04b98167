"""The reports that were retracted during the open round, and not reported again.

A report that replaces one of them returns to its round, and is not new data for the open round. So retracting a report
and repeating it leaves an experiment as it was.
"""

import copy
import hashlib
from typing import Any

import numpy as np

from fastmnl._utils import checks
from fastmnl.data.offers import NOT_FOUND
from fastmnl.experiments.reports import Report
from fastmnl.io.state.archive import Arrays


class Retractions:
    """An *exact* retraction is replaced only by the same counts; any other, by the same item set and customer count."""

    def __init__(self) -> None:
        self.rounds_by_key: dict[int, list[int]] = {}
        self.customers = 0
        self.exact_count = 0

    def copy(self) -> Retractions:
        clone = copy.copy(self)
        clone.rounds_by_key = {key: rounds.copy() for key, rounds in self.rounds_by_key.items()}
        return clone

    def add_report(self, report: Report, round_index: int, *, exact: bool) -> None:
        self.rounds_by_key.setdefault(hash_report(report, exact=exact), []).append(round_index)
        self.customers += report.customers
        self.exact_count += exact

    def pop_round(self, report: Report, ask_round: int) -> int:
        """Remove a retraction that `report` replaces, in `ask_round` if it is known. Return its round or NOT_FOUND."""
        for exact in (True, False):
            key = hash_report(report, exact=exact)
            rounds = self.rounds_by_key.get(key)
            if rounds and (ask_round == NOT_FOUND or ask_round in rounds):
                round_index = rounds.pop(0 if ask_round == NOT_FOUND else rounds.index(ask_round))
                if not rounds:
                    del self.rounds_by_key[key]
                self.customers -= report.customers
                self.exact_count -= exact
                return round_index
        return NOT_FOUND

    def get_saved_arrays(self) -> dict[str, Any]:
        pairs = [(key, round_index) for key, rounds in self.rounds_by_key.items() for round_index in rounds]
        return {
            "retraction_pairs": np.array(pairs, np.int64).reshape(-1, 2),
            "retraction_counts": np.array([self.customers, self.exact_count], np.int64),
        }

    def restore(self, saved: Arrays, round_count: int) -> None:
        pairs = checks.check_integers("retraction_pairs", saved["retraction_pairs"], ndim=2)
        checks.check_elements("retraction_pairs", pairs[:, 1], pairs[:, 1] < round_count, "a round")
        for key, round_index in pairs.tolist():
            self.rounds_by_key.setdefault(key, []).append(round_index)
        self.customers, self.exact_count = checks.check_integers(
            "retraction_counts", saved["retraction_counts"]
        ).tolist()


def hash_report(report: Report, *, exact: bool) -> int:
    """Hash the item set and customer count, and if `exact` the purchases. Hashes are saved, so must never change."""
    items = report.items.tolist()
    content = sorted(zip(items, report.purchases.tolist(), strict=True)) if exact else sorted(items)
    return int.from_bytes(hashlib.blake2b(repr((content, report.customers)).encode(), digest_size=6).digest())
