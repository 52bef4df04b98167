"""Instance complexity for FB-MNL-SAR: the gaps, H1 and H2, and the error bounds of Theorems 1 and 2."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.errors import InputError, InputTypeError
from fastmnl._utils.files import PathLike
from fastmnl._utils.plotting import Figure, plot_values
from fastmnl._utils.results import Columns, Result, Tabular
from fastmnl._utils.typing import TableSource
from fastmnl.experiments.inputs import TrueModel, read_market
from fastmnl.experiments.item_names import mark_items
from fastmnl.io.names import Names
from fastmnl.optimization.adapter import adapt_model, is_model
from fastmnl.optimization.api import optimize

# The constants in the exponents of Theorem 1.
_TOP_K_CONSTANT = 9 / 32768
_POSITIVE_CONSTANT = 9 / 512


@dataclass(frozen=True, eq=False, repr=False)
class Hardness(Result, Tabular):
    """The gaps and complexity measures of an instance, in revenue units. A tie makes a gap 0 and its H infinite.

    Attributes
    ----------
    items : the optimal assortment.
    revenue : its expected revenue, theta.
    scores : each item's advantage score, (r - theta) v, shape (item_count,).
    gaps : each score's distance to the nearest score across the top-K boundary; infinite if there are only K items.
    revenue_gaps : each item's |r - theta|.
    h1, h2 : the maximum of rank / gap^2, over `gaps` and over `revenue_gaps` in ascending order.

    Examples
    --------
    >>> fastmnl.hardness([1, 0.8, 0.6, 0.2], [1, 0.5, 0.5, 1], 2).gaps.round(2)
    array([0.42, 0.1 , 0.1 , 0.48])
    """

    items: IntArray
    revenue: float
    scores: FloatArray
    gaps: FloatArray
    revenue_gaps: FloatArray
    h1: float
    h2: float
    capacity: int = field(repr=False)
    max_revenue: float = field(repr=False)
    max_weight: float = field(repr=False)
    available_count: int = field(repr=False)
    _names: Names | None = field(repr=False, compare=False)

    @property
    def names(self) -> list[str] | None:
        """The names of `items`, or None if the items were given as arrays.

        Examples
        --------
        >>> fastmnl.hardness("examples/catalog.csv", capacity=2).names
        ['Earl Grey', 'Matcha']
        """
        return None if self._names is None else self._names.get_names(self.items)

    def error_bound(self, budget: int) -> float:
        """Bound the misidentification probability of FB-MNL-SAR, by the paper's Theorem 1.

        Parameters
        ----------
        budget : the number of customers, T.

        Returns
        -------
        The upper bound, at most 1. It is 1 if a weight exceeds 1, which violates the theorem's assumption.

        Examples
        --------
        >>> hard = fastmnl.hardness([1, 0.8, 0.6, 0.2], [1, 0.5, 0.5, 1], 2)
        >>> hard.error_bound(1000), hard.error_bound(10**9) < 0.001
        (1.0, True)
        """
        budget = checks.check_count("budget", budget)
        item_count = self.available_count
        capacity = self.capacity
        has_tie = math.inf in (self.h1, self.h2)
        if budget <= item_count or has_tie or not self.h2 or self.max_weight > 1 or not self.max_revenue > 0:
            return 1.0
        harmonic_number = float((1 / np.arange(1, item_count + capacity + 1)).sum())
        # The theorem has revenues in [0, 1], which scales each H by the square of the maximum revenue.
        scaled_budget = (budget - item_count) / (capacity**2 * harmonic_number) / self.max_revenue / self.max_revenue
        top_k_error = (
            2 * capacity * item_count**2 * math.exp(-_TOP_K_CONSTANT * scaled_budget / self.h1) if self.h1 else 0.0
        )
        positive_error = 2 * capacity**3 * math.exp(-_POSITIVE_CONSTANT * scaled_budget / self.h2)
        return min(1.0, top_k_error + positive_error)

    def minimax_rate(self, budget: int) -> float:
        """Compute the minimax rate of the error of any method, by the paper's Theorem 2.

        Parameters
        ----------
        budget : the number of customers, T.

        Returns
        -------
        sqrt(N / (T K^2)).

        Examples
        --------
        >>> fastmnl.hardness([1, 0.8, 0.6, 0.2], [1, 0.5, 0.5, 1], 2).minimax_rate(100)
        0.1
        """
        return math.sqrt(self.available_count / (checks.check_count("budget", budget, minimum=1) * self.capacity**2))

    def to_dict(self) -> Columns:
        """Return the gaps as a table with a row per item.

        Returns
        -------
        The columns item, score, gap, revenue_gap and best.

        Examples
        --------
        >>> fastmnl.hardness([9, 7], [0.1, 0.5], 1).to_dict()["best"]
        [False, True]
        """
        indices = np.arange(self.scores.size)
        return {
            "item": indices if self._names is None else list(self._names),
            "score": self.scores,
            "gap": self.gaps,
            "revenue_gap": self.revenue_gaps,
            "best": np.isin(indices, self.items),
        }

    def plot(self, path: PathLike | None = None) -> Figure:
        """Plot the highest scores. An instance is hard if the scores near rank K are close.

        Parameters
        ----------
        path : a .png, .svg or .pdf file to save to.

        Returns
        -------
        The matplotlib figure.

        Examples
        --------
        >>> figure = fastmnl.hardness([9, 7], [0.1, 0.5], 1).plot("scores.png")
        """
        available = np.flatnonzero(self.scores > -math.inf)
        labels = available.tolist() if self._names is None else self._names.get_names(available)
        return plot_values(path, labels, self.scores[available], "advantage score")

    def _get_summary(self) -> dict[str, Any]:
        return {"revenue": self.revenue, "h1": self.h1, "h2": self.h2}


def hardness(revenues: ArrayLike | TableSource, weights: TrueModel = None, capacity: int | None = None) -> Hardness:
    """Compute the gaps and complexity measures that govern the sample complexity of an instance.

    Parameters
    ----------
    revenues, weights : the true market, as for `Market`. Unavailable items have infinite gaps.
    capacity : the maximum assortment size, or None for no limit.

    Returns
    -------
    A `Hardness`.

    Examples
    --------
    >>> round(fastmnl.hardness([1, 0.8, 0.6, 0.2], [1, 0.5, 0.5, 1], capacity=2).h1)
    200
    """
    items, true_weights = read_market(revenues, weights)
    if is_model(true_weights):
        error = adapt_model(true_weights)._build_unsupported_error("hardness")
        raise InputTypeError(f"{error}: its gaps are defined for the MNL; fit a demand with model='mnl'")
    available = items.available
    available_count = int(np.count_nonzero(available))
    if not available_count:
        raise InputError("revenues is empty or has no available item, but must have at least one")
    capacity = min(
        checks.check_count("capacity", available_count if capacity is None else capacity, 1), available_count
    )
    optimum = optimize(items.revenues, true_weights, capacity, available=available)
    with np.errstate(over="ignore"):
        advantages = items.revenues - optimum.revenue
        scores = advantages * true_weights
    scores[~available] = -math.inf
    revenue_gaps = np.abs(advantages, out=advantages)
    revenue_gaps[~available] = math.inf
    gaps = _compute_score_gaps(scores, capacity) if capacity < available_count else np.full(scores.size, math.inf)
    return Hardness(
        items=mark_items(optimum.items, items.keys),
        revenue=optimum.revenue,
        scores=scores,
        gaps=gaps,
        revenue_gaps=revenue_gaps,
        h1=_compute_complexity(gaps),
        h2=_compute_complexity(revenue_gaps),
        capacity=capacity,
        max_revenue=float(items.revenues.max(where=available, initial=-math.inf)),
        max_weight=float(true_weights.max(where=available, initial=0)),
        available_count=available_count,
        _names=items.names,
    )


def _compute_score_gaps(scores: FloatArray, capacity: int) -> FloatArray:
    top = np.partition(scores, -capacity - 1)[-capacity - 1 :]
    best_excluded = top[0]
    worst_included = top[1:].min()
    return np.maximum(scores - best_excluded, worst_included - scores)


def _compute_complexity(gaps: FloatArray) -> float:
    """Return the maximum of rank / gap^2, with `gaps` ranked in ascending order."""
    with np.errstate(divide="ignore", over="ignore"):
        # A larger gap cannot attain the maximum, even at the last rank.
        small_gaps = np.sort(gaps[gaps <= gaps.min() * math.sqrt(gaps.size)])
        return float((np.arange(1, small_gaps.size + 1) / small_gaps**2).max())
