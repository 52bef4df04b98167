"""Hand out an experiment's offers, as a plan or per visitor."""

from dataclasses import replace

from fastmnl._jit.interrupts import defer_interrupts
from fastmnl._utils import checks
from fastmnl._utils.checks import IntArray
from fastmnl.experiments.experiment_parts.base import ExperimentBase
from fastmnl.experiments.item_names import mark_items
from fastmnl.experiments.offer_assignment import OfferAssigner
from fastmnl.experiments.plan import Offer, Plan, build_plan


class AskMethods(ExperimentBase):
    _assigner: OfferAssigner
    _cached_best_items: tuple[int, IntArray] | None = None
    """The revision and the recommended assortment, which `ask_one` serves once the experiment is done."""

    @defer_interrupts
    def ask(self, customers: int | None = None) -> Plan:
        """Return the offers to make next.

        Parameters
        ----------
        customers : the number of customers to assign now, such as a day's traffic. They are `pending` until reported,
            and count against the budget at once. By default nothing is assigned, and repeated calls are equivalent.

        Returns
        -------
        A `Plan` of the current round's outstanding offers, or of its offers split among `customers`. It is empty when
        the experiment is done.

        Examples
        --------
        >>> experiment = fastmnl.Experiment([9, 7], 1, 100, "equal")
        >>> list(experiment.ask())
        [Offer(items=[0], customers=50), Offer(items=[1], customers=50)]
        >>> experiment.ask(30).customers, experiment.pending
        (array([15, 15]), 30)
        """
        customers = None if customers is None else checks.check_count("customers", customers)
        self._rounds.refresh_plan()
        plan = self._get_outstanding_plan() if customers is None or self.done else self._assign_customers(customers)
        items = mark_items(plan.items, self._state.item_keys)
        return plan if items is plan.items else replace(plan, items=items)

    def _get_outstanding_plan(self) -> Plan:
        state = self._state
        observations = state.observations
        remaining_budget = 0 if self._rounds.is_done else state.budget - state.customer_count
        return observations.open_round.get_outstanding_plan(remaining_budget, state.names, observations.store.round)

    def _assign_customers(self, customers: int) -> Plan:
        state = self._state
        open_round = state.observations.open_round
        unassigned_count = max(state.budget - state.customer_count - self.pending, 0)
        counts = self._assigner.split_customers(open_round.planned, min(customers, unassigned_count))
        plan = build_plan(open_round.offers, counts, state.names, state.observations.round)
        self._rounds.count_asks(int(counts.sum()))
        if customers >= unassigned_count:
            self._rounds.finish()
        return plan

    @defer_interrupts
    def ask_one(self, visitor: object = None) -> Offer:
        """Assign an offer to one visitor, for online serving. The visitor is `pending` until reported.

        Parameters
        ----------
        visitor : a string or number that identifies the visitor, who gets the same offer until the plan changes.

        Returns
        -------
        An `Offer` for one customer. Over many calls, the offer frequencies follow the plan. Once the experiment is
        done, it is the recommended assortment.

        Examples
        --------
        >>> experiment = fastmnl.Experiment([9, 7], 1, 100, names=["Mug", "Cap"])
        >>> offer = experiment.ask_one(visitor="cookie 81")
        >>> experiment.tell(offer, {}, no_purchases=1)
        """
        state, rounds = self._state, self._rounds
        rounds.refresh_plan()
        round_index = state.observations.store.round
        if not rounds.is_done:
            items, is_new = self._assigner.assign_offer(state.observations, visitor)
            rounds.count_asks(is_new)
        else:
            if self._cached_best_items is None or self._cached_best_items[0] != rounds.revision:
                self._cached_best_items = (rounds.revision, self.best_items())
            items = self._cached_best_items[1].copy()
        names = None if state.names is None else state.names.get_names(items)
        return Offer(mark_items(items, state.item_keys), 1, names, round_index)
