"""Reduce a sales log to the sufficient statistics of the MNL likelihood."""

from typing import NamedTuple

import numpy as np

from fastmnl._jit.decorators import jit_no_allocation
from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.errors import InputError
from fastmnl.data.offers import Offers

MAX_CUSTOMERS = 10**15
"""Counts are summed as float64, which represents integers exactly up to about 9e15."""


class SufficientStatistics(NamedTuple):
    """Customer counts per offer and totals per item. The likelihood does not depend on the offer of a purchase."""

    offers: Offers
    customers: IntArray
    """Shape (offer_count,): the customers of each offer."""
    singleton_customers: FloatArray
    """Shape (item_count,): the customers of singleton offers that are not in `offers`."""
    purchases: FloatArray
    """Shape (item_count,): the purchases over all offers."""
    no_purchases: FloatArray
    """Shape (item_count,): the no-purchases over all offers that include the item."""


def compute_sufficient_statistics(
    offers: Offers, purchases: IntArray, no_purchases: IntArray, item_count: int
) -> SufficientStatistics:
    """Aggregate validated `purchases`, shape (entry_count,), and `no_purchases`, shape (offer_count,)."""
    statistics = SufficientStatistics(
        # Copy, because the items may alias the caller's array and the fit retains these statistics.
        offers=Offers(offers.starts, offers.items.copy()),
        customers=count_customers(offers, purchases, no_purchases),
        singleton_customers=np.zeros(item_count),
        purchases=np.zeros(item_count),
        no_purchases=np.zeros(item_count),
    )
    add_to_totals(offers, purchases, no_purchases, statistics.purchases, statistics.no_purchases)
    return statistics


def count_customers(offers: Offers, purchases: IntArray, no_purchases: IntArray, previous_count: int = 0) -> IntArray:
    """Count the customers of each offer from nonnegative counts.

    Raise `InputError` if their total plus `previous_count` exceeds MAX_CUSTOMERS.
    """
    checks.check_same_length("purchases", purchases.size, "the list of items shown", offers.items.size)
    checks.check_same_length("no_purchases", no_purchases.size, "the list of offers", offers.offer_count)
    customers = no_purchases.astype(np.result_type(purchases, no_purchases))
    if previous_count + _add_buyers(offers, purchases, customers) > MAX_CUSTOMERS:
        raise InputError(f"the counts add up to more than the limit of {MAX_CUSTOMERS:.0e} customers")
    return customers


@jit_no_allocation
def _add_buyers(offers: Offers, purchases: IntArray, customers: IntArray) -> float:
    """Add each offer's purchases to `customers`. Return the grand total, as a float to prevent overflow."""
    total = 0.0
    for offer in range(customers.size):
        total += customers[offer]
        for entry in range(offers.starts[offer], offers.starts[offer + 1]):
            customers[offer] += purchases[entry]
            total += purchases[entry]
    return total


@jit_no_allocation
def add_to_totals(
    offers: Offers,
    purchases: IntArray,
    no_purchases: IntArray,
    item_purchases: FloatArray,
    item_no_purchases: FloatArray,
) -> None:
    """Add `purchases` per entry and `no_purchases` per offer to the per-item totals, in place."""
    starts, items = offers
    for offer in range(no_purchases.size):
        for entry in range(starts[offer], starts[offer + 1]):
            item_purchases[items[entry]] += purchases[entry]
            item_no_purchases[items[entry]] += no_purchases[offer]
