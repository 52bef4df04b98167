"""Reassign late reports among the rounds that planned the same offer.

A report without its round is credited to the last round that planned its offer. That is nearly right for the prompt
outcome, but shifts the late outcome to later rounds, where it would look like a round effect.
"""

import numpy as np

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl.experiments.delays import SALE
from fastmnl.experiments.offer_index import hash_item_sets
from fastmnl.experiments.options import PRIOR
from fastmnl.experiments.report_store import History

_EM_STEPS = 10


def reassign_late_outcome(history: History, ambiguous_sets: IntArray, late_outcome: int, odds: FloatArray) -> History:
    """Split each ambiguous set's total of `late_outcome` among its rounds by EM, with a multiplier per round.

    `odds`, shape (offer_count,), are approximate purchase odds. The totals of each item set are preserved.
    """
    reports = history.reports
    keys = hash_item_sets(reports.offers)
    is_ambiguous = np.isin(keys, ambiguous_sets)
    if not is_ambiguous.any():
        return history
    _, groups = np.unique(keys + ~is_ambiguous * (history.rounds + 1), return_inverse=True)
    buyers = history.customers - reports.no_purchases
    if late_outcome == SALE:
        late_counts, expected = buyers, (reports.no_purchases + PRIOR.pseudo_count) * odds
    else:
        late_counts, expected = reports.no_purchases, (buyers + PRIOR.pseudo_count) / odds

    group_totals = np.bincount(groups, late_counts)
    round_expected = np.bincount(history.rounds, expected) + PRIOR.pseudo_count
    rates = expected
    for _ in range(_EM_STEPS):
        assigned = rates * (group_totals / np.bincount(groups, rates))[groups]
        multipliers = (np.bincount(history.rounds, assigned) + PRIOR.pseudo_count) / round_expected
        rates = expected * multipliers[history.rounds]

    if late_outcome == SALE:
        sizes = reports.offers.sizes
        entry_keys = groups.repeat(sizes) * (reports.offers.items.max() + 1) + reports.offers.items
        purchases = _split_totals(reports.purchases, np.unique(entry_keys, return_inverse=True)[1], rates.repeat(sizes))
        reports = reports._replace(purchases=purchases)
    else:
        reports = reports._replace(no_purchases=_split_totals(reports.no_purchases, groups, rates))
    return history._replace(reports=reports, customers=reports.customers)


def _split_totals(counts: IntArray, groups: IntArray, rates: FloatArray) -> IntArray:
    """Split each group's total of `counts` in proportion to `rates`, by rounding the cumulative sums."""
    shares = rates * (np.bincount(groups, counts) / np.bincount(groups, rates))[groups]
    order = np.argsort(groups, kind="stable")
    split = np.empty_like(counts)
    split[order] = np.diff(np.rint(shares[order].cumsum()), prepend=0)
    return split
