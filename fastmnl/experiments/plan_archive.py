"""The plans of all rounds, from which the round of a late report is inferred."""

from bisect import bisect_right
from itertools import pairwise
from typing import Any

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import IntArray
from fastmnl.data.offers import NOT_FOUND
from fastmnl.experiments.offer_index import hash_item_sequences, hash_item_sets
from fastmnl.experiments.plan import Plan, build_empty_plan, check_plan, concatenate_plans
from fastmnl.io.state.archive import Arrays

_MAX_PART_COUNT = 256


class PlanArchive:
    """Offers are shuffled, so the order of a report's items usually identifies one round, if reports preserve it."""

    def __init__(self) -> None:
        self.has_inferred_rounds = False
        """Whether any report lacked its round."""
        self.preserves_order = True
        """Whether every report of a planned item set has had a planned order."""
        self._parts = [build_empty_plan()]
        self._offer_counts = [0]
        self._revisions = [0]
        """Per round: the experiment's revision when it started."""
        self._clear_index()

    def _clear_index(self) -> None:
        self._round_by_sequence: dict[bytes, int] = {}
        self._round_by_set: dict[bytes, int] = {}
        self._indexed_round_count = 0

    def append_round(self) -> None:
        self._offer_counts.append(0)
        self._revisions.append(0)
        if len(self._parts) > max(_MAX_PART_COUNT, len(self._revisions) // _MAX_PART_COUNT):
            self._parts = [concatenate_plans(*self._parts)]

    def set_last_plan(self, plan: Plan, revision: int) -> None:
        """Store the plan of the last round, which has none yet."""
        self._parts.append(plan)
        self._offer_counts[-1] = plan.customers.size
        self._revisions[-1] = revision
        self._indexed_round_count = min(self._indexed_round_count, len(self._revisions) - 1)

    def discard_last_plan(self) -> None:
        """Forget the offers of the last round. No earlier round may have any."""
        self._parts = [build_empty_plan()]
        self._offer_counts[-1] = 0
        self._round_by_sequence = {}
        self._round_by_set = {}

    def get_offers(self) -> tuple[Plan, IntArray]:
        """Return the offers of all rounds, and the round of each."""
        if len(self._parts) > 1:
            self._parts = [concatenate_plans(*self._parts)]
        return self._parts[0], np.arange(len(self._offer_counts)).repeat(self._offer_counts)

    def find_round_of_revision(self, revision: int) -> int:
        """Return the round that was open at `revision`, or NOT_FOUND if that preceded the archive."""
        return bisect_right(self._revisions, revision) - 1

    def infer_round(self, items: IntArray) -> int:
        """Return the last round that planned `items`, preferably in this order, or NOT_FOUND."""
        if self._indexed_round_count < len(self._offer_counts):
            self._index_new_rounds()
        if self.preserves_order and (round_index := self._round_by_sequence.get(items.tobytes())) is not None:
            return round_index
        round_index = self._round_by_set.get(np.sort(items).tobytes(), NOT_FOUND)
        self.preserves_order &= round_index == NOT_FOUND
        return round_index

    def _index_new_rounds(self) -> None:
        plan, rounds = self.get_offers()
        first = int(rounds.searchsorted(self._indexed_round_count))
        bounds = pairwise(plan.starts[first:].tolist())
        for (start, stop), round_index in zip(bounds, rounds[first:].tolist(), strict=True):
            self._round_by_sequence[plan.items[start:stop].tobytes()] = round_index
            self._round_by_set[np.sort(plan.items[start:stop]).tobytes()] = round_index
        self._indexed_round_count = len(self._offer_counts)

    def find_ambiguous_sets(self) -> IntArray:
        """Return the hashes of the item sets whose reports `infer_round` may have assigned to the wrong round."""
        plan, rounds = self.get_offers()
        set_keys = hash_item_sets(plan.offers)
        keys = hash_item_sequences(plan.offers) if self.preserves_order else set_keys
        order = np.argsort(keys, kind="stable")
        is_repeated = (np.diff(keys[order]) == 0) & (np.diff(rounds[order]) != 0)
        return set_keys[order[1:][is_repeated & self.has_inferred_rounds]]

    def copy(self) -> PlanArchive:
        clone = PlanArchive()
        clone.has_inferred_rounds = self.has_inferred_rounds
        clone.preserves_order = self.preserves_order
        clone._parts = self._parts.copy()
        clone._offer_counts = self._offer_counts.copy()
        clone._revisions = self._revisions.copy()
        return clone

    def get_saved_arrays(self) -> dict[str, Any]:
        plan, _ = self.get_offers()
        return {
            "archive_starts": plan.starts,
            "archive_items": plan.items,
            "archive_customers": plan.customers,
            "archive_offers_by_round": np.array(self._offer_counts, np.int64),
            "archive_revisions": np.array(self._revisions, np.int64),
            "archive_has_inferred_rounds": np.array(self.has_inferred_rounds),
            "archive_preserves_order": np.array(self.preserves_order),
        }

    def restore(self, saved: Arrays, item_count: int, round_count: int) -> None:
        plan = check_plan(Plan(saved["archive_starts"], saved["archive_items"], saved["archive_customers"]), item_count)
        self._parts = [plan]
        self._offer_counts, self._revisions = (
            checks.check_integers(key, saved[key]).reshape(round_count).tolist()
            for key in ("archive_offers_by_round", "archive_revisions")
        )
        checks.check_same_length("archive_customers", len(plan), "the archived rounds", sum(self._offer_counts))
        self.has_inferred_rounds = bool(saved["archive_has_inferred_rounds"])
        self.preserves_order = bool(saved["archive_preserves_order"])
        self._clear_index()
