"""The recommended assortment of an experiment, with its uncertainty."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fastmnl._utils import checks
from fastmnl._utils.checks import BoolArray, FloatArray, IntArray
from fastmnl._utils.files import PathLike
from fastmnl._utils.plotting import Figure, plot_values
from fastmnl._utils.results import Columns, Result, Tabular
from fastmnl.experiments.inference.censoring import Censoring
from fastmnl.experiments.inference.decision_margins import compute_decision_margins
from fastmnl.experiments.inference.estimate import Posterior, fit_posterior
from fastmnl.experiments.inference.posterior import compute_weight_intervals, estimate_evpi
from fastmnl.experiments.inference.revenue import count_assortment_customers, estimate_revenue
from fastmnl.experiments.item_names import mark_items
from fastmnl.experiments.methods.base import Method
from fastmnl.experiments.state import ExperimentState
from fastmnl.io.names import Names


class _CatalogSnapshot(NamedTuple):
    """The item data at the time of a result."""

    revenues: FloatArray
    available: BoolArray
    names: Names | None


@dataclass(frozen=True, eq=False, repr=False)
class ExperimentResult(Result, Tabular):
    """The recommended assortment and the estimates, given the current observations.

    Attributes
    ----------
    items : the recommended assortment, in ascending order.
    revenue : its estimated revenue per customer.
    revenue_interval : the confidence interval (low, high) of that revenue.
    weights : the estimated preference weights, shape (item_count,). For an item that was never offered, the default
        method gives the prior's prediction and the others give 0.
    weight_intervals : their confidence intervals, shape (item_count, 2).
    in_doubt : the items whose inclusion or exclusion is not statistically significant.
    customers : the number of customers reported.
    regret : the cumulative regret: the expected revenue of the optimal assortment over those customers, minus the
        realized revenue.
    possible_gain : the expected value of perfect information (EVPI) per customer, an upper bound on the value of
        continuing. `Experiment.likely_gain` estimates the part that a given sample size achieves.
    customers_shown : the number of customers who were offered exactly `items`.
    never_buy : the estimated share of visitors who buy from no assortment (zero inflation); 0 unless significant.
    notes : one line for each detected lack of fit of the MNL model, with its correction, and one if reports
        are outstanding.
    dropped_rows : the number of rows that were dropped from the tables given to `tell_sheet`, by reason.
    confidence : the confidence level of the intervals and of `in_doubt`.

    Examples
    --------
    >>> experiment = fastmnl.Experiment([9, 7], 1, 1000)
    >>> experiment.tell([0, 1], [10, 50], 100)
    >>> result = experiment.result()
    >>> result.items, result.in_doubt.size, result.customers
    (array([1]), 0, 160)
    """

    items: IntArray
    revenue: float
    revenue_interval: tuple[float, float]
    weights: FloatArray
    weight_intervals: FloatArray = field(repr=False)
    in_doubt: IntArray
    customers: int
    regret: float
    possible_gain: float
    customers_shown: int = field(repr=False)
    never_buy: float = field(repr=False)
    notes: tuple[str, ...] = field(repr=False)
    dropped_rows: dict[str, int] = field(repr=False, compare=False)
    confidence: float = field(repr=False)
    _catalog: _CatalogSnapshot = field(repr=False, compare=False)

    @property
    def names(self) -> list[str] | None:
        """The names of `items`, or None if the experiment has none.

        Examples
        --------
        >>> experiment = fastmnl.Experiment([9, 7], 1, 1000, names=["Mug", "Cap"])
        >>> experiment.tell({"Mug": 10, "Cap": 50}, no_purchases=100)
        >>> experiment.result().names
        ['Cap']
        """
        return self._get_names(self.items)

    @property
    def names_in_doubt(self) -> list[str] | None:
        """The names of `in_doubt`, or None if the experiment has none.

        Examples
        --------
        >>> fastmnl.Experiment([9, 7], 1, 1000, names=["Mug", "Cap"]).result().names_in_doubt
        ['Mug', 'Cap']
        """
        return self._get_names(self.in_doubt)

    def _get_names(self, items: IntArray) -> list[str] | None:
        return None if self._catalog.names is None else self._catalog.names.get_names(items)

    def to_dict(self) -> Columns:
        """Return the result as a table with a row per catalog item.

        Returns
        -------
        The columns item, revenue, weight, low, high, best and in_doubt; and available, if any item is unavailable.

        Examples
        --------
        >>> list(fastmnl.Experiment([9, 7], 1, 1000).result().to_dict())
        ['item', 'revenue', 'weight', 'low', 'high', 'best', 'in_doubt']
        """
        indices = np.arange(self.weights.size)
        columns = {
            "item": self._get_names(indices) or indices,
            "revenue": self._catalog.revenues,
            "weight": self.weights,
            "low": self.weight_intervals[:, 0],
            "high": self.weight_intervals[:, 1],
            "best": np.isin(indices, self.items),
            "in_doubt": np.isin(indices, self.in_doubt),
        }
        if not self._catalog.available.all():
            columns["available"] = self._catalog.available
        return columns

    def plot(self, path: PathLike | None = None) -> Figure:
        """Plot the largest weights with their confidence intervals.

        Parameters
        ----------
        path : a .png, .svg or .pdf file to save to.

        Returns
        -------
        The matplotlib figure.

        Examples
        --------
        >>> figure = fastmnl.identify(fastmnl.Market([9, 7], [0.1, 0.5]), 1, 1000).plot("weights.png")
        """
        label = f"weight, with {self.confidence:.0%} confidence intervals"
        return plot_values(path, self.to_dict()["item"], self.weights, label, self.weight_intervals)

    def _get_summary(self) -> dict[str, Any]:
        summary = {"revenue": self.revenue, "revenue_interval": self.revenue_interval, "customers": self.customers}
        summary |= {"cost_of_test": self.regret, "possible_gain": self.possible_gain}
        return summary | {"notes": list(self.notes)} if self.notes else summary


def find_best_items(state: ExperimentState, method: Method) -> IntArray:
    accepted = method.get_accepted_items(state)
    return mark_items(
        _fit_final_posterior(state, method).optimum.items if accepted is None else accepted, state.item_keys
    )


def build_result(
    state: ExperimentState, method: Method, confidence: float, dropped_rows: dict[str, int]
) -> ExperimentResult:
    quantile = checks.compute_normal_quantile(confidence)
    accepted = method.get_accepted_items(state)
    posterior = _fit_final_posterior(state, method).add_overdispersion()
    items = posterior.optimum.items if accepted is None else accepted
    margins = compute_decision_margins(state, posterior)
    revenue, interval = estimate_revenue(state, posterior, items, margins, confidence)

    in_doubt = margins.z_scores < quantile
    in_doubt |= state.candidates & ~posterior.was_offered & (state.revenues > interval[0])
    in_doubt[np.setxor1d(items, posterior.optimum.items)] = True
    best_revenue = revenue if accepted is None else posterior.model.engaged_share * posterior.optimum.revenue
    return ExperimentResult(
        items=mark_items(items, state.item_keys),
        revenue=revenue,
        revenue_interval=interval,
        weights=posterior.model.weights,
        weight_intervals=compute_weight_intervals(state, posterior, quantile),
        in_doubt=mark_items(np.flatnonzero(in_doubt), state.item_keys),
        customers=state.customer_count,
        regret=(state.customer_count + posterior.censoring.imputed_customers) * best_revenue - state.realized_revenue,
        possible_gain=estimate_evpi(state, posterior, items),
        customers_shown=count_assortment_customers(state, state.observations.store.get_history(), items),
        never_buy=1 - posterior.model.engaged_share,
        notes=(*_describe_delays(state, posterior.censoring), *_describe_lack_of_fit(posterior)),
        dropped_rows=dropped_rows,
        confidence=confidence,
        _catalog=_CatalogSnapshot(state.revenues.copy(), state.available.copy(), state.names),
    )


def _fit_final_posterior(state: ExperimentState, method: Method) -> Posterior:
    return fit_posterior(state, empirical_prior=method.uses_empirical_prior or state.features is not None)


def _describe_delays(state: ExperimentState, censoring: Censoring) -> tuple[str, ...]:
    if censoring.settled_share < 1:
        source = f"the first {censoring.settled_share:.0%} of the customers"
        return (f"reports are outstanding, so the conversion level comes from {source}, and the intervals are widened",)
    if censoring.odds_bounds != (1, 1):
        return ("reports are outstanding, so the intervals allow for any outcome of the pending customers",)
    observations = state.observations
    if observations.aggregates_singletons and state.late_outcome is not None and not observations.delays.has_asks:
        return ("sales and no-purchases have different delays, so the estimates are biased until all are reported",)
    return ()


def _describe_lack_of_fit(posterior: Posterior) -> tuple[str, ...]:
    model, overdispersion = posterior.model, posterior.overdispersion
    notes = []
    if model.round_effects is not None:
        notes.append("demand differed between rounds, so round effects are fitted; the revenue is for their mean")
    if model.engaged_share < 1:
        notes.append(f"an estimated {1 - model.engaged_share:.0%} of visitors never buy; the weights exclude them")
    elif model.is_saturated:
        notes.append("high-weight assortments convert less than predicted, so the standard errors are inflated")
    if overdispersion.is_significant:
        notes.append(f"the counts are overdispersed, so variances are multiplied by {overdispersion.ratio:.1f}")
    return tuple(notes)
