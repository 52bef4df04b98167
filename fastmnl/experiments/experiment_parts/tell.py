"""Record and retract the outcomes of an experiment's offers."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmnl._jit.interrupts import defer_interrupts
from fastmnl._utils import checks
from fastmnl._utils.errors import InputError, InputTypeError
from fastmnl._utils.typing import Items
from fastmnl.data.offers import NOT_FOUND, Offers
from fastmnl.experiments.experiment_parts.base import ExperimentBase
from fastmnl.experiments.item_names import as_mapping, read_report
from fastmnl.experiments.plan import Offer, Plan, check_plan
from fastmnl.experiments.reports import Reports


class TellMethods(ExperimentBase):
    @defer_interrupts
    def tell(
        self,
        items: Items | Offer,
        purchases: ArrayLike | Mapping[Any, int] | None = None,
        no_purchases: int | None = None,
        *,
        ask_round: int | None = None,
    ) -> None:
        """Record the outcome of one offer, in the round that planned it.

        Any assortment and any number of customers are accepted. A round ends when its planned number of customers is
        reached, or when each of its offers has one report.

        Parameters
        ----------
        items : the `Offer`; the indices or names of the offered items (the choice set); or a dict from each to its
            purchase count.
        purchases : the purchase count of each of `items`, in order; or a dict, which may omit zero counts.
        no_purchases : the number of customers who chose the outside option.
        ask_round : the `round` of the offer. By default that of the `Offer`, or the last round that planned `items`.

        Examples
        --------
        >>> experiment = fastmnl.Experiment([9, 7], 2, 1000, names=["Mug", "Cap"])
        >>> experiment.tell([0, 1], [3, 5], 42)
        >>> experiment.tell(["Mug", "Cap"], {"Cap": 1}, 9)
        >>> experiment.tell({"Mug": 2, "Cap": 0}, no_purchases=38)
        >>> experiment.customers
        100
        """
        self._rounds.record(*self._read_report(items, purchases, no_purchases, ask_round))
        self._rounds.start_round_if_due()

    @defer_interrupts
    def take_back(
        self,
        items: Items | Offer,
        purchases: ArrayLike | Mapping[Any, int] | None = None,
        no_purchases: int | None = None,
        *,
        ask_round: int | None = None,
    ) -> None:
        """Retract counts that `tell` recorded. A report of the same items and number of customers then replaces them.

        Parameters
        ----------
        items, purchases, no_purchases, ask_round : as for `tell`.

        Examples
        --------
        >>> experiment = fastmnl.Experiment([9, 7], 2, 1000, names=["Mug", "Cap"])
        >>> experiment.tell(["Mug", "Cap"], {}, no_purchases=50)
        >>> experiment.take_back(["Mug", "Cap"], {}, no_purchases=1)
        >>> experiment.tell(["Mug", "Cap"], {"Cap": 1}, no_purchases=0)
        >>> experiment.customers
        50
        """
        self._rounds.retract(*self._read_report(items, purchases, no_purchases, ask_round))

    def _read_report(
        self, items: Any, purchases: Any, no_purchases: int | None, ask_round: int | None
    ) -> tuple[Reports, int]:
        """Validate the arguments of `tell`. Return the report, and its round or NOT_FOUND."""
        state = self._state
        round_index = NOT_FOUND
        if type(items) is Offer:
            round_index = self._get_planned_round(items)
            items = items.items
        if ask_round is not None:
            round_index = checks.check_count("ask_round", ask_round)
            if round_index > state.observations.round:
                raise InputError(f"ask_round is {ask_round}, but must be at most {state.observations.round}")
        if purchases is None or no_purchases is None:
            items, purchases, no_purchases = _parse_mapping_report(items, purchases, no_purchases)
        offered, purchase_counts = read_report(items, purchases, state.item_keys, state.revenues.size)
        no_purchase_counts = np.array([checks.check_count("no_purchases", no_purchases)])
        return Reports(
            Offers.from_single_offer(offered.copy()), purchase_counts.copy(), no_purchase_counts
        ), round_index

    def _get_planned_round(self, source: Offer | Plan) -> int:
        """Return the round of `source`, or NOT_FOUND if it has none, or comes from a copy that is further ahead."""
        if source.round is None or not 0 <= source.round <= self._state.observations.round:
            return NOT_FOUND
        return source.round

    @defer_interrupts
    def tell_all(self, plan: Plan, purchases: ArrayLike, no_purchases: ArrayLike) -> None:
        """Record the outcomes of several offers.

        Parameters
        ----------
        plan : the offers that were made. Its `customers` are ignored, and its `round` receives the counts.
        purchases : the purchase counts, shape (len(plan.items),).
        no_purchases : the no-purchase counts, shape (len(plan),).

        Examples
        --------
        >>> experiment = fastmnl.Experiment([9, 7], 1, 100, "equal")
        >>> experiment.tell_all(experiment.ask(), purchases=[10, 20], no_purchases=[40, 30])
        >>> experiment.done
        True
        """
        offers = check_plan(plan, self._state.item_count).offers
        purchases = checks.check_integers("purchases", purchases)
        no_purchases = checks.check_integers("no_purchases", no_purchases)
        self._rounds.record(copy.deepcopy(Reports(offers, purchases, no_purchases)), self._get_planned_round(plan))
        self._rounds.start_round_if_due()


def _parse_mapping_report(items: Any, purchases: Any, no_purchases: int | None) -> tuple[Any, Any, int]:
    """Convert a two-argument call of `tell` (purchases by item, and the no-purchase count) to three arguments."""
    by_item = as_mapping(items)
    no_purchase_count = purchases if no_purchases is None else no_purchases
    if by_item is None or no_purchase_count is None:
        raise InputTypeError("tell needs items, purchases and no_purchases; or a dict of purchases and no_purchases")
    return list(by_item), list(by_item.values()), no_purchase_count
