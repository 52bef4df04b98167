"""The shared state of an experiment, and its read-only views."""

from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl.experiments.result import find_best_items
from fastmnl.experiments.rounds import RoundController
from fastmnl.experiments.state import ExperimentState


class ExperimentBase:
    _state: ExperimentState
    _rounds: RoundController

    @property
    def method(self) -> str:
        """The name of the method that chooses the offers.

        Examples
        --------
        >>> fastmnl.Experiment([9, 7], 1, 100).method
        'adaptive'
        """
        return self._rounds.method.settings.method

    @property
    def names(self) -> list[str] | None:
        """The name of each item, or None if they have none.

        Examples
        --------
        >>> fastmnl.Experiment([9, 7], 1, 100, names=["Mug", "Cap"]).names
        ['Mug', 'Cap']
        """
        return None if self._state.names is None else list(self._state.names)

    @property
    def revenues(self) -> FloatArray:
        """A copy of the revenue per sale, shape (item_count,).

        Examples
        --------
        >>> fastmnl.Experiment([9, 7], 1, 100).revenues
        array([9., 7.])
        """
        return self._state.revenues.copy()

    @property
    def available(self) -> BoolArray:
        """A copy of the availability mask, shape (item_count,).

        Examples
        --------
        >>> fastmnl.Experiment([9, 7], 1, 100).available
        array([ True,  True])
        """
        return self._state.available.copy()

    @property
    def budget(self) -> int:
        """The maximum number of customers.

        Examples
        --------
        >>> fastmnl.Experiment([9, 7], 1, 100).budget
        100
        """
        return self._state.budget

    @property
    def customers(self) -> int:
        """The number of customers reported.

        Examples
        --------
        >>> fastmnl.Experiment([9, 7], 1, 100).customers
        0
        """
        return self._state.customer_count

    @property
    def pending(self) -> int:
        """The number of customers that `ask_one` or `ask(customers)` assigned, and that have not been reported.

        Examples
        --------
        >>> experiment = fastmnl.Experiment([9, 7], 1, 100)
        >>> offer = experiment.ask_one()
        >>> experiment.pending
        1
        """
        return self._state.observations.delays.count_unreported()

    @property
    def done(self) -> bool:
        """Whether the experiment needs no more customers, so that `ask` returns an empty plan. Late reports count.

        Examples
        --------
        >>> fastmnl.Experiment([9, 7], 1, 100).done
        False
        """
        return self._rounds.is_done

    def best_items(self) -> IntArray:
        """Compute the currently recommended assortment.

        Returns
        -------
        `result().items`, without the cost of the confidence intervals.

        Examples
        --------
        >>> experiment = fastmnl.Experiment([9, 7], 1, 1000)
        >>> experiment.tell([0, 1], [10, 50], 100)
        >>> experiment.best_items()
        array([1])
        """
        return find_best_items(self._state, self._rounds.method)
