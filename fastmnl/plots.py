"""Plots that compare several results. A single result has a `plot` method."""

from collections.abc import Mapping, Sequence

import numpy as np

from fastmnl._utils.files import PathLike
from fastmnl._utils.plotting import Curve, Figure, plot_curves, save_figure
lazy from fastmnl.experiments.simulation import ErrorRate
lazy from fastmnl.structured import Run

_MIN_PLOTTED_LOSS = 1e-5


def plot_errors(panels: Mapping[str, Mapping[str, Sequence[ErrorRate]]], path: PathLike | None = None) -> Figure:
    """Plot each method's misidentification probability, with its confidence interval, against the budget.

    Parameters
    ----------
    panels : for each panel's title, each method's name with its results of `error_rate` at increasing budgets.
    path : a .png, .svg or .pdf file to save to.

    Returns
    -------
    The matplotlib figure.

    Examples
    --------
    >>> rates = [fastmnl.error_rate([9, 8, 7], [0.1, 0.3, 0.2], 1, budget, runs=10) for budget in (100, 1000)]
    >>> figure = fastmnl.plots.plot_errors({"Three items": {"adaptive": rates}}, "error.png")
    """

    def build_curve(rates: Sequence[ErrorRate]) -> Curve:
        return Curve(*np.transpose([(point.budget, point.rate, *point.interval) for point in rates]))

    curves = {title: {name: build_curve(rates) for name, rates in panel.items()} for title, panel in panels.items()}
    return plot_curves(path, curves, "customers", "misidentification probability")


def plot_losses(panels: Mapping[str, Mapping[str, Mapping[float, float]]], path: PathLike | None = None) -> Figure:
    """Plot each method's relative revenue loss (simple regret) against the number of customers per item.

    Parameters
    ----------
    panels : for each panel's title, each method's name with its relative losses, by customers per item.
    path : a .png, .svg or .pdf file to save to.

    Returns
    -------
    The matplotlib figure. Both axes are logarithmic, and a loss below 0.001% is drawn at that level.

    Examples
    --------
    >>> figure = fastmnl.plots.plot_losses({"Long tail": {"adaptive": {2: 0.05, 10: 0.004}}}, "loss.png")
    """

    def build_curve(losses: Mapping[float, float]) -> Curve:
        return Curve(list(losses), [100 * max(loss, _MIN_PLOTTED_LOSS) for loss in losses.values()])

    curves = {title: {name: build_curve(losses) for name, losses in panel.items()} for title, panel in panels.items()}
    figure = plot_curves(None, curves, "customers per item", "relative revenue loss, %")
    for axes in figure.axes:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_major_formatter("{x:,g}")
    return save_figure(figure, path)


def plot_regrets(panels: Mapping[str, Mapping[str, Sequence[Run]]], path: PathLike | None = None) -> Figure:
    """Plot each policy's mean cumulative regret by round, with a band from the 10th to the 90th percentile of runs.

    Parameters
    ----------
    panels : for each panel's title, each policy's name with its result of `simulate_many`.
    path : a .png, .svg or .pdf file to save to.

    Returns
    -------
    The matplotlib figure.

    Examples
    --------
    >>> policy = structured.Thompson([[0, 1], [0, 1]])
    >>> runs = structured.simulate_many(policy, [[0.5, 0.5], [0.4, 0.6]], horizon=1000, runs=5)
    >>> figure = fastmnl.plots.plot_regrets({"Two arms": {"Thompson": runs}})
    """

    def build_curve(runs: Sequence[Run]) -> Curve:
        regrets = np.array([run.regrets for run in runs])
        return Curve(runs[0].rounds, regrets.mean(axis=0), *np.percentile(regrets, [10, 90], axis=0))

    curves = {title: {name: build_curve(runs) for name, runs in panel.items()} for title, panel in panels.items()}
    return plot_curves(path, curves, "rounds", "regret: mean, and middle 80% of runs")
