"""The table and the plot of a result that holds estimates with confidence intervals."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.files import PathLike
from fastmnl._utils.plotting import Figure, plot_values
from fastmnl._utils.results import Columns, Tabular


class NamedEstimates(NamedTuple):
    name_column: str
    names: Sequence[Any] | IntArray
    estimate_column: str
    estimates: FloatArray


class EstimateTable(Tabular):
    """Provides `to_dict` and `plot` to a result that implements `_get_named_estimates`."""

    standard_errors: FloatArray
    intervals: FloatArray
    confidence: float

    def _get_named_estimates(self) -> NamedEstimates:
        raise NotImplementedError

    def to_dict(self) -> Columns:
        """Return the estimates as a table, with a row for each item or feature.

        Returns
        -------
        The columns item and weight (or relative_weight), or feature and coefficient; then standard_error, and the
        bounds low and high of the confidence interval.

        Examples
        --------
        >>> list(fastmnl.fit_weights([[0, 1]], purchases=[[30, 20]]).to_dict())
        ['item', 'relative_weight', 'standard_error', 'low', 'high']
        >>> fastmnl.fit_logit([1, 2], [0, 0], [80, 20], names=["price"]).to_dict()["feature"]
        ['price']
        """
        name_column, names, estimate_column, estimates = self._get_named_estimates()
        low, high = self.intervals.T
        uncertainty = {"standard_error": self.standard_errors, "low": low, "high": high}
        return {name_column: names, estimate_column: estimates, **uncertainty}

    def plot(self, path: PathLike | None = None) -> Figure:
        """Plot the largest estimates with their confidence intervals.

        Parameters
        ----------
        path : a .png, .svg or .pdf file to save to.

        Returns
        -------
        The matplotlib figure.

        Examples
        --------
        >>> figure = fastmnl.fit_demand("examples/sales.csv").plot("weights.png")
        """
        _, names, estimate_column, estimates = self._get_named_estimates()
        label = f"{estimate_column.replace('_', ' ')}, with {self.confidence:.0%} intervals"
        return plot_values(path, list(names), estimates, label, self.intervals)
