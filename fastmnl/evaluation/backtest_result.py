"""The result of a backtest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from fastmnl._utils.checks import FloatArray, IntArray
from fastmnl._utils.files import PathLike
from fastmnl._utils.plotting import Figure, create_figure, save_figure, set_period_labels
from fastmnl._utils.results import Columns, Result, Tabular
from fastmnl.evaluation.options import BACKTEST


class Cells(NamedTuple):
    """The forecasts from one origin. A cell is one item in one store and period."""

    origins: list[str]  # per period, as are the names
    period_names: list[str]
    periods: IntArray  # per cell, as are the other arrays
    items: IntArray
    actual: FloatArray
    forecasts: dict[str, FloatArray]  # those of the model, and then of each baseline


@dataclass(frozen=True, eq=False, repr=False)
class Backtest(Result, Tabular):
    """The forecast errors that `run_backtest` measured, per item, store and period.

    Attributes
    ----------
    wape : the weighted absolute percentage error: the sum of the absolute errors, divided by the units sold.
    deviance : the Poisson deviance per unit sold. A forecast below 0.001 units counts as 0.001.
    bias : the predicted over the actual units, minus 1.
    baselines : the wape, deviance and bias of each naive forecast: "last_period", "recent_mean", and "week_earlier" for
        a daily log or else "year_earlier" if the log is long enough.
    best_baseline : the name of the baseline with the lowest WAPE.
    wape_ratio, deviance_ratio : the model's error over the lowest of the baselines. Below 1, the model is better.
    period_errors, item_errors : the columns of `to_dict`, and the same with a row per item.
    notes : the assumptions made, one string each.
    dropped_rows : the number of log rows that were dropped, by reason.

    Examples
    --------
    >>> backtest = fastmnl.run_backtest("examples/till.csv", [], origin_count=2)
    >>> list(backtest.baselines)
    ['last_period', 'recent_mean', 'week_earlier']
    """

    wape: float
    deviance: float
    bias: float
    baselines: dict[str, dict[str, float]]
    period_errors: dict[str, list[Any]]
    item_errors: dict[str, list[Any]]
    notes: tuple[str, ...]
    dropped_rows: dict[str, int]

    @classmethod
    def from_windows(
        cls, windows: Sequence[Cells], item_names: list[str], notes: tuple[str, ...], dropped_rows: dict[str, int]
    ) -> Self:
        offsets = np.cumsum([0, *(len(window.period_names) for window in windows[:-1])])
        periods = np.concatenate([window.periods + offset for window, offset in zip(windows, offsets, strict=True)])
        items, item_codes = np.unique(np.concatenate([window.items for window in windows]), return_inverse=True)
        actual = np.concatenate([window.actual for window in windows])
        forecasts = {
            name: np.concatenate([window.forecasts[name] for window in windows]) for name in windows[0].forecasts
        }
        overall = {
            name: {key: values[0] for key, values in _compute_errors(periods * 0, actual, units).items()}
            for name, units in forecasts.items()
        }
        model = overall.pop("model")
        period_labels = {
            "period": [name for window in windows for name in window.period_names],
            "origin": [name for window in windows for name in window.origins],
        }
        return cls(
            **model,
            baselines=overall,
            period_errors=period_labels | _tabulate_errors(periods, actual, forecasts),
            item_errors={"item": [item_names[item] for item in items]}
            | _tabulate_errors(item_codes, actual, forecasts),
            notes=notes,
            dropped_rows=dict(dropped_rows),
        )

    def __repr__(self) -> str:
        return f"Backtest(wape={self.wape:.3g}, deviance={self.deviance:.3g}, wape_ratio={self.wape_ratio:.3g})"

    @property
    def best_baseline(self) -> str:
        """The name of the baseline with the lowest WAPE."""
        return min(self.baselines, key=lambda name: self.baselines[name]["wape"])

    @property
    def wape_ratio(self) -> float:
        """The WAPE, divided by the lowest WAPE of a baseline."""
        return self._compute_ratio("wape")

    @property
    def deviance_ratio(self) -> float:
        """The deviance, divided by the lowest deviance of a baseline."""
        return self._compute_ratio("deviance")

    def _compute_ratio(self, measure: str) -> float:
        with np.errstate(divide="ignore", invalid="ignore"):
            return float(np.divide(getattr(self, measure), min(row[measure] for row in self.baselines.values())))

    def get_summary(self) -> dict[str, Any]:
        """Return the overall errors, the ratios and the baselines' errors, by name."""
        names = ("wape", "deviance", "bias", "best_baseline", "wape_ratio", "deviance_ratio", "baselines")
        return {name: getattr(self, name) for name in names}

    def to_dict(self) -> Columns:
        """Return a row per period, or per week of a daily log.

        Returns
        -------
        The columns period, origin (the last period that was fitted), actual, predicted, wape, deviance and bias, and
        each baseline's WAPE, such as recent_mean_wape. The errors of a row without sales are divided by 1 unit.
        """
        return self.period_errors

    def plot(self, path: PathLike | None = None) -> Figure:
        """Plot the actual and predicted units by period, above the WAPE of the model and the baselines.

        Parameters
        ----------
        path : a .png, .svg or .pdf file to save to.

        Returns
        -------
        The matplotlib figure. A dotted line marks each origin.

        Examples
        --------
        >>> figure = fastmnl.run_backtest("examples/till.csv", [], origin_count=2).plot("backtest.png")
        """
        table = self.period_errors
        figure = create_figure(width=8.5, height=6.0)
        totals, errors = figure.subplots(2, sharex=True)
        totals.plot(table["actual"], "k.-", label="actual")
        totals.plot(table["predicted"], ".-", label="predicted")
        totals.set(ylabel="total units", ylim=(0, 1.1 * max(totals.dataLim.y1, 1)))
        errors.plot(np.multiply(table["wape"], 100), ".-", lw=2.5, zorder=3, label=f"model: {self.wape:.1%}")
        for name, overall in self.baselines.items():
            label = f"{name.replace('_', ' ')}: {overall['wape']:.1%}"
            errors.plot(np.multiply(table[f"{name}_wape"], 100), ".-", lw=1, label=label)
        errors.set(ylabel="WAPE per item and store, %", ylim=(0, None))
        set_period_labels(errors, table["period"])
        for axes in (totals, errors):
            for index in np.unique(table["origin"], return_index=True)[1]:
                axes.axvline(index - 0.5, color="0.5", ls=":", lw=1)
            axes.grid(alpha=0.3, axis="y")
            axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
        return save_figure(figure, path)

    def _get_summary(self) -> Mapping[str, Any]:
        return {name: value for name, value in self.get_summary().items() if name != "baselines"}


def _tabulate_errors(groups: IntArray, actual: FloatArray, forecasts: dict[str, FloatArray]) -> dict[str, list[Any]]:
    errors = {name: _compute_errors(groups, actual, units) for name, units in forecasts.items()}
    return {
        "actual": np.bincount(groups, actual).tolist(),
        "predicted": np.bincount(groups, forecasts["model"]).tolist(),
        **errors.pop("model"),
        **{f"{name}_wape": columns["wape"] for name, columns in errors.items()},
    }


def _compute_errors(groups: IntArray, actual: FloatArray, predicted: FloatArray) -> dict[str, list[float]]:
    """Return each group's errors per unit sold."""
    means = predicted.clip(BACKTEST.min_expected_units)
    deviances = 2 * (actual * np.log(np.where(actual > 0, actual, 1) / means) - actual + means)
    totals = np.bincount(groups, actual)
    errors = {"wape": np.abs(predicted - actual), "deviance": deviances, "bias": predicted - actual}
    return {name: (np.bincount(groups, row) / np.where(totals > 0, totals, 1)).tolist() for name, row in errors.items()}
