"""A fixed-budget assortment experiment with an ask-and-tell interface."""

import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastmnl._jit.interrupts import defer_interrupts
from fastmnl._utils import checks
from fastmnl._utils.errors import InputError
from fastmnl._utils.rng import create_generator
from fastmnl._utils.typing import GroupLimits, Items, Labels, Seed, TableSource
from fastmnl.data.ingestion_log import IngestionLog
from fastmnl.data.series import get_label_names
from fastmnl.estimation.item_weights.api import WeightFit
from fastmnl.experiments.constraints import read_constraints
from fastmnl.experiments.experiment_parts.ask import AskMethods
from fastmnl.experiments.experiment_parts.tell import TellMethods
from fastmnl.experiments.experiment_parts.update import UpdateMethods, check_budget
from fastmnl.experiments.features import read_features
from fastmnl.experiments.inputs import read_available, read_items, read_past_sales
from fastmnl.experiments.market import Market, check_market
from fastmnl.experiments.methods.registry import create_method
from fastmnl.experiments.observation_log import ObservationLog
from fastmnl.experiments.offer_assignment import OfferAssigner
from fastmnl.experiments.reports import Reports
from fastmnl.experiments.result import ExperimentResult, build_result
from fastmnl.experiments.rounds import RoundController
from fastmnl.experiments.serialization import load_experiment, save_experiment
from fastmnl.experiments.state import ExperimentState, compute_log_revenues
from fastmnl.experiments.value_of_information import estimate_evsi
from fastmnl.io.state.archive import PathOrFile


class Experiment(AskMethods, TellMethods, UpdateMethods):
    """Identify the optimal assortment from at most `budget` customers (fixed-budget pure exploration).

    Parameters
    ----------
    revenues : the revenue per sale, shape (item_count,); or a catalog, with its names and availability, as a `Catalog`,
        a path or a frame.
    capacity : the cardinality constraint: the maximum size of every offered assortment and of the recommended one.
    budget : the maximum number of customers.
    method : "adaptive", which needs the fewest customers; "sar", FB-MNL-SAR (successive accept-reject); "equal",
        uniform allocation; or "thompson" and "ucb", which minimize regret.
    seed : the seed of the method's random number generator.
    names : a name for each item. Arguments then accept names, and results include them.
    features : item covariates for the empirical Bayes prior, through which one item's sales inform the others: a matrix
        or a table with a row for each item, or column names of the catalog. A text column is categorical.
    include : the indices or names of forced items, which are in every assortment while they are available.
    groups, group_limits : per-group cardinality constraints on every assortment, as for `optimize`.
    available : a mask, False for items that must not be offered; or the names of the available items.
    rounds : the number of batches, after each of which the plan is revised. By default 20 for "adaptive", 1 for
        "equal", item_count + capacity for "sar", and max(600, 4 * ceil(item_count / capacity)) for the other two.
    past_sales : historical data: a `SalesLog`, a path, a frame or a result of `fit_weights`. It enters the estimates,
        but does not count against the budget.
    weight_cap : the upper bound on the weights that "sar" assumes. It is dropped, with a warning, if a likelihood-ratio
        test rejects it.

    Attributes
    ----------
    metadata : a dict for the caller's JSON values, saved and loaded with the experiment.

    Examples
    --------
    >>> market = fastmnl.Market([9, 7, 3], [0.2, 0.5, 0.9], seed=1)
    >>> experiment = fastmnl.Experiment([9, 7, 3], capacity=2, budget=5000, seed=0, names=["Mug", "Cap", "Pen"])
    >>> while not experiment.done:
    ...     for offer in experiment.ask():
    ...         experiment.tell(offer.names, *market.show(offer.items, offer.customers))
    >>> experiment.result().names
    ['Mug', 'Cap']
    """

    def __init__(
        self,
        revenues: ArrayLike | TableSource,
        capacity: int,
        budget: int,
        method: str = "adaptive",
        seed: Seed = None,
        *,
        names: Labels | None = None,
        features: ArrayLike | TableSource | None = None,
        include: Items | None = None,
        available: Items | None = None,
        groups: ArrayLike | None = None,
        group_limits: GroupLimits | None = None,
        rounds: int | None = None,
        past_sales: TableSource | WeightFit | None = None,
        weight_cap: float = 1.0,
    ) -> None:
        items = read_items(revenues, names)
        item_count = items.revenues.size
        if not item_count:
            raise InputError("revenues is empty, but must have at least one item")
        items = items._replace(available=items.available & read_available(available, items))
        capacity = checks.check_count("capacity", capacity, minimum=1)
        self._state = state = ExperimentState(
            revenues=items.revenues,
            log_revenues=compute_log_revenues(items.revenues),
            available=items.available,
            capacity=capacity,
            budget=check_budget(budget),
            rng=create_generator(seed),
            observations=ObservationLog(item_count),
            rules=read_constraints(items, capacity, include, groups, group_limits),
            features=read_features(features, items),
            names=items.names,
            labels=get_label_names(revenues) if items.names is None else None,
        )
        allocation_method = create_method(state, method, rounds, weight_cap)
        min_budget = allocation_method.get_min_budget(state)
        if state.budget < min_budget:
            raise InputError(f"budget is {budget}, but must be at least {min_budget} for {method!r}")
        if past_sales is not None:
            state.observations.add_past_sales(read_past_sales(past_sales, state.names, item_count))
        self._rounds = RoundController(state, allocation_method)
        self._assigner = OfferAssigner()
        self.metadata: dict[str, Any] = {}
        self._rounds.start_round()

    def _copy_with_seed(self, seed: Seed) -> Self:
        """Return a copy that replans its current round with `seed`. It shares only data that no round mutates."""
        clone = copy.copy(self)
        clone._state = replace(self._state, rng=create_generator(seed), observations=self._state.observations.copy())
        clone._rounds = replace(self._rounds, state=clone._state, method=copy.copy(self._rounds.method))
        clone._rounds.replan_round()
        return clone

    def __repr__(self) -> str:
        state = self._state
        return (
            f"Experiment({state.item_count} items, capacity={state.capacity}, method={self.method!r}, "
            f"{state.customer_count} of {state.budget} customers)"
        )

    @defer_interrupts
    def simulate(self, market: Market) -> None:
        """Run the remaining rounds on simulated customers.

        Parameters
        ----------
        market : a `Market` with the same items.

        Examples
        --------
        >>> experiment = fastmnl.Experiment([9, 7], 1, 5000)
        >>> experiment.simulate(fastmnl.Market([9, 7], [0.1, 0.5]))
        >>> experiment.best_items()
        array([1])
        """
        state = self._state
        market = check_market(market)._align_to_names(state.names, required_items=np.flatnonzero(state.available))
        checks.check_same_length("market", market.revenues.size, "revenues", state.item_count)
        while not self.done:
            self._rounds.refresh_plan()
            plan = self._get_outstanding_plan()
            self._rounds.record(Reports(plan.offers, *market._simulate_plan(plan)), state.observations.round)
            self._rounds.method.simulate_rounds(state, market)
            self._rounds.start_round_if_due()

    @defer_interrupts
    def result(self, confidence: float = 0.95) -> ExperimentResult:
        """Compute the recommended assortment and its uncertainty, without changing the experiment.

        Parameters
        ----------
        confidence : the confidence level of the intervals and of `in_doubt`.

        Returns
        -------
        An `ExperimentResult`.

        Examples
        --------
        >>> experiment = fastmnl.Experiment([9, 7], 1, 1000, names=["Mug", "Cap"])
        >>> experiment.tell([0, 1], [10, 50], 100)
        >>> experiment.result().names
        ['Cap']
        """
        return build_result(
            self._state, self._rounds.method, confidence, IngestionLog(self.metadata).count_dropped_rows()
        )

    @defer_interrupts
    def likely_gain(self, customers: int, runs: int | None = None) -> float:
        """Estimate the expected value of sample information (EVSI), without changing the experiment.

        The experiment is continued in simulated markets whose weights are drawn from the posterior.

        Parameters
        ----------
        customers : the number of additional customers.
        runs : the number of simulated markets. By default 40 to 200, by their variance, and fewer above 1,000 items.

        Returns
        -------
        The expected revenue gain per future customer. Continue if that gain, times the number of future customers,
        exceeds the cost of continuing.

        Examples
        --------
        >>> experiment = fastmnl.Experiment([9, 9], 1, 1000)
        >>> experiment.tell([0, 1], [10, 11], 100)
        >>> 0 < experiment.likely_gain(200, runs=50) < experiment.result().possible_gain
        True
        """
        state = self._state
        customers = checks.check_count("customers", customers)
        check_budget(state.customer_count + customers)
        runs = None if runs is None else checks.check_count("runs", runs, minimum=1)
        if state.observations.is_empty:
            raise InputError("likely_gain needs reported customers; use error_rate to plan from assumed weights")
        return estimate_evsi(state, self._rounds.method, customers, runs)

    def save(self, path: PathOrFile) -> None:
        """Write the whole state atomically: on failure, an existing file at `path` is unchanged.

        Parameters
        ----------
        path : a path, or a binary file object such as `io.BytesIO`.

        Examples
        --------
        >>> fastmnl.Experiment([9, 7], 1, 100).save("test.npz")
        """
        save_experiment(path, self._rounds, self.metadata)

    @classmethod
    def load(cls, path: PathOrFile) -> Self:
        """Load an experiment that this or an earlier release saved.

        Parameters
        ----------
        path : the file that `save` wrote, as a path or a binary file object.

        Returns
        -------
        The experiment, which resumes from its saved state.

        Examples
        --------
        >>> fastmnl.Experiment([9, 7], 1, 100).save("test.npz")
        >>> fastmnl.Experiment.load("test.npz")
        Experiment(2 items, capacity=1, method='adaptive', 0 of 100 customers)
        """
        self = cls.__new__(cls)
        self._rounds, self.metadata = load_experiment(path)
        self._state = self._rounds.state
        self._assigner = OfferAssigner(random_start=True)
        return self
