"""The offers that an experiment requests, with the number of customers for each."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from fastmnl._jit.decorators import jit_no_allocation
from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.errors import InputError, InputTypeError
from fastmnl._utils.results import Columns, Result, Tabular
from fastmnl.data.offers import Offers, check_offers
from fastmnl.io.names import Names

_MAX_UNBATCHED_PARTS = 8


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Offer(Result):
    """An assortment (offer set), and the number of customers to offer it to.

    Attributes
    ----------
    items : the item indices, in display order.
    customers : the planned number of customers.
    names : the names of `items`, or None if the experiment has none.
    round : the index of the round that planned it, for the `ask_round` of `tell`; None if no experiment did.

    Examples
    --------
    >>> fastmnl.Experiment([9], 1, 100, "equal", names=["Mug"]).ask()[0]
    Offer(items=[0], customers=100, names=['Mug'])
    """

    items: IntArray
    customers: int
    names: list[str] | None
    round: int | None = field(repr=False, compare=False)

    def __init__(
        self, items: IntArray, customers: int, names: list[str] | None = None, round: int | None = None
    ) -> None:
        # The __init__ of a frozen dataclass would take 5% of a live ask and tell.
        self.__dict__.update(items=items, customers=customers, names=names, round=round)


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Plan(Result, Tabular):
    """A sequence of `Offer` in CSR layout: offer s presents items[starts[s]:starts[s + 1]] to customers[s] customers.

    Attributes
    ----------
    starts : the offsets into `items`, shape (offer_count + 1,).
    items : the concatenated item indices, shape (entry_count,).
    customers : the planned number of customers, shape (offer_count,).
    round : the index of the round that planned it; None if no experiment did.

    Examples
    --------
    >>> plan = fastmnl.Plan(np.array([0, 2, 3]), np.array([4, 1, 7]), np.array([50, 20]))
    >>> list(plan)
    [Offer(items=[4, 1], customers=50), Offer(items=[7], customers=20)]
    """

    starts: IntArray
    items: IntArray
    customers: IntArray
    _catalog_names: Names | None = field(default=None, repr=False, compare=False)
    round: int | None = field(default=None, repr=False, compare=False)

    def __init__(
        self,
        starts: IntArray,
        items: IntArray,
        customers: IntArray,
        _catalog_names: Names | None = None,
        round: int | None = None,
    ) -> None:
        self.__dict__.update(
            starts=starts, items=items, customers=customers, _catalog_names=_catalog_names, round=round
        )

    @property
    def offers(self) -> Offers:
        """The offers without their customer counts.

        Examples
        --------
        >>> fastmnl.Experiment([9, 8, 7], 2, 100, "equal").ask().offers.sizes
        array([1, 2])
        """
        return Offers(self.starts, self.items)

    @property
    def names(self) -> list[str] | None:
        """The name of each entry of `items`, or None if the experiment has none.

        Examples
        --------
        >>> fastmnl.Experiment([9], 1, 100, names=["Mug"]).ask().names
        ['Mug']
        """
        return None if self._catalog_names is None else self._catalog_names.get_names(self.items)

    def to_dict(self) -> Columns:
        """Return the plan as a table with a row per item of each offer.

        Returns
        -------
        The columns offer, item and customers.

        Examples
        --------
        >>> fastmnl.Experiment([9], 1, 100, "equal", names=["Mug"]).ask().to_dict()
        {'offer': [0], 'item': ['Mug'], 'customers': [100]}
        """
        offer_indices = np.repeat(np.arange(len(self)), np.diff(self.starts))
        customers = np.asarray(self.customers)[offer_indices]
        return {"offer": offer_indices, "item": self.names or self.items, "customers": customers}

    def __len__(self) -> int:
        return len(self.customers)

    def __getitem__(self, index: int) -> Offer:
        index = range(len(self.customers))[operator.index(index)]
        items = self.items[self.starts[index] : self.starts[index + 1]]
        names = None if self._catalog_names is None else self._catalog_names.get_names(items)
        return Offer(items, int(self.customers[index]), names, self.round)

    def __iter__(self) -> Iterator[Offer]:
        return map(self.__getitem__, range(len(self)))


def build_empty_plan() -> Plan:
    return Plan(np.zeros(1, np.int64), np.empty(0, np.int64), np.empty(0, np.int64))


def build_single_offer_plan(items: IntArray, customers: int) -> Plan:
    return Plan(*Offers.from_single_offer(items), np.array([customers]))


def concatenate_plans(*parts: Plan) -> Plan:
    offers = concatenate_offers(parts)
    return Plan(*offers, np.concatenate([part.customers for part in parts]))


def concatenate_offers(parts: Sequence[Offers | Plan]) -> Offers:
    items = np.concatenate([part.items for part in parts])
    if len(parts) <= _MAX_UNBATCHED_PARTS:
        shifted = [parts[0].starts]
        offset = parts[0].items.size
        for part in parts[1:]:
            shifted.append(part.starts[1:] + offset)
            offset += part.items.size
        return Offers(np.concatenate(shifted), items)
    # One np.diff over all parts is much faster than an operation per part. Differences across parts are dropped.
    starts = [part.starts for part in parts]
    last_starts = np.cumsum([len(part_starts) for part_starts in starts]) - 1
    return Offers.from_sizes(np.delete(np.diff(np.concatenate(starts)), last_starts[:-1]), items)


def check_plan(plan: Plan, item_count: int) -> Plan:
    """Validate `plan`, and return it in arrays that kernels can index without bounds checks."""
    if not isinstance(plan, Plan):
        raise InputTypeError(f"plan must be a fastmnl.Plan, not a {type(plan).__name__}")
    starts = checks.check_integers("plan.starts", plan.starts)
    items = checks.check_integers("plan.items", plan.items)
    customers = checks.check_integers("plan.customers", plan.customers)
    spans_items = starts.size == customers.size + 1 and starts[0] == 0 and starts[-1] == items.size
    if not spans_items or (starts[1:] < starts[:-1]).any():
        raise InputError("plan.starts must be nondecreasing from 0 to len(plan.items), with len(plan) + 1 entries")
    check_offers("offer {}", Offers(starts, items), item_count)
    return Plan(starts, items, customers)


def build_plan(offers: Offers, customers: IntArray, names: Names | None = None, round_index: int | None = None) -> Plan:
    """Return a plan, in new arrays, of the offers whose customer count is positive."""
    starts, items, customers = offers.starts.copy(), offers.items.copy(), customers.copy()
    if (count := _filter_positive_offers(starts, items, customers)) < customers.size:
        starts, items, customers = starts[: count + 1], items[: starts[count]], customers[:count]
    return Plan(starts, items, customers, names, round_index)


@jit_no_allocation
def _filter_positive_offers(starts: IntArray, items: IntArray, customers: IntArray) -> int:
    """Move the offers whose customer count is positive to the front, and return their number."""
    offer_count = 0
    entry_count = 0
    for offer in range(customers.size):
        if customers[offer] > 0:
            start, stop = starts[offer], starts[offer + 1]
            starts[offer_count] = entry_count
            for entry in range(start, stop):
                items[entry_count] = items[entry]
                entry_count += 1
            customers[offer_count] = customers[offer]
            offer_count += 1
    starts[offer_count] = entry_count
    return offer_count


def split_proportionally(total: int, shares: FloatArray | IntArray) -> IntArray:
    """Split the integer `total` in proportion to `shares`, by rounding the cumulative sums."""
    counts = np.empty(shares.size, np.int64)
    _fill_proportional_counts(total, np.asarray(shares, np.float64), counts)
    return counts


@jit_no_allocation
def _fill_proportional_counts(total: int, shares: FloatArray, counts: IntArray) -> None:
    share_sum = 0.0
    for index in range(shares.size):
        share_sum += shares[index]
    cumulative = 0.0
    assigned = 0
    for index in range(shares.size):
        cumulative += shares[index]
        counts[index] = round(cumulative / share_sum * total) - assigned
        assigned += counts[index]
