"""Monte Carlo evaluation of experiments: single runs and error rates."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmnl._jit.interrupts import defer_interrupts
from fastmnl._utils import checks
from fastmnl._utils.checks import IntArray
from fastmnl._utils.errors import InputTypeError, warn_caller
from fastmnl._utils.executors import AnyExecutor
from fastmnl._utils.files import PathLike
from fastmnl._utils.plotting import Figure, plot_values
from fastmnl._utils.replications import run_replications
from fastmnl._utils.results import Columns, Result, Tabular
from fastmnl._utils.typing import Seed, TableSource
from fastmnl._utils.wilson import compute_wilson_interval
from fastmnl.experiments.experiment import Experiment
from fastmnl.experiments.inputs import TrueModel
from fastmnl.experiments.market import Market, check_market
from fastmnl.experiments.result import ExperimentResult
from fastmnl.optimization.choice import expected_revenue

_REVENUE_TOLERANCE = 1e-12


@dataclass(frozen=True, eq=False, repr=False)
class Identification(ExperimentResult):
    """An `ExperimentResult` evaluated under the market's true weights, which also determine its `regret`.

    Attributes
    ----------
    correct : whether `items` is optimal.
    revenue_lost : the simple regret: the optimal revenue per customer minus that of `items`.

    Examples
    --------
    >>> found = fastmnl.identify(fastmnl.Market([9, 7], [0.1, 0.5], seed=0), 1, 1000)
    >>> found.correct, found.revenue_lost
    (True, 0.0)
    """

    correct: bool
    revenue_lost: float


@dataclass(frozen=True, eq=False, repr=False)
class ErrorRate(Result, Tabular):
    """The Monte Carlo results for one budget. `float()` returns the rate.

    Attributes
    ----------
    budget : the number of customers per run.
    rate : the misidentification probability: the share of runs that return a suboptimal assortment.
    interval : the Wilson confidence interval of `rate`.
    revenue_lost : the mean simple regret, per customer after the experiment.
    regret : the mean cumulative regret over the experiment's customers.
    runs : the number of replications.

    Examples
    --------
    >>> float(fastmnl.error_rate([9, 7], [0.1, 0.5], 1, 1000, runs=10))
    0.0
    """

    budget: int
    rate: float
    interval: tuple[float, float]
    revenue_lost: float
    regret: float
    runs: int

    def __float__(self) -> float:
        return self.rate

    def to_dict(self) -> Columns:
        """Return the results as a table of one row.

        Returns
        -------
        The columns budget, error, low, high, revenue_lost and regret.

        Examples
        --------
        >>> fastmnl.error_rate([9, 7], [0.1, 0.5], 1, 1000, runs=10).to_dict()["error"]
        [0.0]
        """
        low, high = self.interval
        row = {"budget": self.budget, "error": self.rate, "low": low, "high": high}
        row |= {"revenue_lost": self.revenue_lost, "regret": self.regret}
        return {column_name: [value] for column_name, value in row.items()}

    def plot(self, path: PathLike | None = None) -> Figure:
        """Plot the rate with its confidence interval. `plots.plot_errors` compares budgets and methods.

        Parameters
        ----------
        path : a .png, .svg or .pdf file to save to.

        Returns
        -------
        The matplotlib figure.

        Examples
        --------
        >>> figure = fastmnl.error_rate([9, 7], [0.2, 0.3], 1, 100, runs=10).plot("error.png")
        """
        label = "misidentification probability"
        return plot_values(path, [f"{self.budget:,} customers"], [self.rate], label, [self.interval])

    def _get_summary(self) -> dict[str, Any]:
        return {"runs": self.runs}


@defer_interrupts
def identify(
    market: Market, capacity: int, budget: int, method: str = "adaptive", seed: Seed = 0, **options: object
) -> Identification:
    """Run one experiment on simulated customers, and evaluate its recommendation.

    Parameters
    ----------
    market : the simulator, with the items and their names.
    capacity, budget, method, seed, options : as for `Experiment`.

    Returns
    -------
    An `Identification`.

    Examples
    --------
    >>> market = fastmnl.Market([9, 7], [0.1, 0.5], seed=0, names=["Mug", "Cap"])
    >>> fastmnl.identify(market, capacity=1, budget=1000).names
    ['Cap']
    """
    market = check_market(market)
    experiment = create_experiment(market, capacity, budget, method, seed, options)
    income = _run_experiment(experiment, market)
    result = experiment.result()
    optimal_revenue = compute_optimal_revenue(experiment, market)
    revenue_lost, regret = _compute_losses(experiment, market, result.items, income, optimal_revenue)
    return Identification(**vars(replace(result, regret=regret)), correct=revenue_lost == 0, revenue_lost=revenue_lost)


def create_experiment(
    market: Market, capacity: int | None, budget: int | None, method: str, seed: Seed, options: dict[str, Any]
) -> Experiment:
    # These have defaults only so that `weights`, which precedes them, can be omitted.
    if capacity is None or budget is None:
        raise InputTypeError(f"{'capacity' if capacity is None else 'budget'} must be given")
    if market._catalog is not None:
        return Experiment(market._catalog, capacity, budget, method, seed, **options)
    options = {"names": market.names, **options}
    revenues = market.revenues if market._series is None else market._series
    return Experiment(revenues, capacity, budget, method, seed, **options)


def _run_experiment(experiment: Experiment, market: Market) -> float:
    """Simulate `experiment` to its end, and return the total expected revenue of its customers."""
    income_before = market.expected_income
    experiment.simulate(market)
    return market.expected_income - income_before


def compute_optimal_revenue(experiment: Experiment, market: Market) -> float:
    optimum = experiment._state.optimize_assortment(market.weights)
    if not optimum.proven:
        warn_caller("the market's best assortment is not proven optimal, so errors and losses may be understated")
    return optimum.revenue


def _compute_losses(
    experiment: Experiment, market: Market, items: IntArray, income: float, optimal_revenue: float
) -> tuple[float, float]:
    """Return the simple regret of `items`, and the cumulative regret given the expected `income`."""
    revenue_lost = optimal_revenue - expected_revenue(market.revenues, market.weights, items)
    regret = experiment.customers * optimal_revenue - income
    return (revenue_lost if revenue_lost > _REVENUE_TOLERANCE * optimal_revenue else 0.0), regret


def error_rate(
    revenues: ArrayLike | TableSource,
    weights: TrueModel = None,
    capacity: int | None = None,
    budget: int | None = None,
    runs: int = 1000,
    method: str = "adaptive",
    seed: Seed = 0,
    executor: AnyExecutor | None = None,
    *,
    confidence: float = 0.95,
    progress: bool = True,
    **options: object,
) -> ErrorRate:
    """Estimate the probability that an experiment returns a suboptimal assortment, by Monte Carlo simulation.

    Parameters
    ----------
    revenues, weights : the true market, as for `Market`.
    capacity, budget, method, options : as for `Experiment`.
    runs : the number of replications.
    seed : the root seed of all replications.
    executor : a `concurrent.futures.Executor` or Dask `Client` for the replications. It does not affect the result.
    confidence : the confidence level of the interval.
    progress : whether to draw a progress bar. It is drawn only in a terminal.

    Returns
    -------
    An `ErrorRate`.

    Examples
    --------
    >>> fastmnl.error_rate([9, 7], [0.1, 0.5], capacity=1, budget=1000, runs=10).rate
    0.0
    """
    market = Market(revenues, weights)
    runs = checks.check_count("runs", runs, minimum=1)
    quantile = checks.compute_normal_quantile(confidence)
    # The inputs are read and checked once, and each run starts from a copy.
    template = create_experiment(market, capacity, budget, method, 0, options)
    budget = template.budget
    run = partial(simulate_replication, template, market.weights, compute_optimal_revenue(template, market))
    revenue_lost, regret = np.array(run_replications(run, runs, seed, executor, progress)).T
    rate = float(np.count_nonzero(revenue_lost) / runs)
    interval = compute_wilson_interval(rate, runs, quantile)
    return ErrorRate(budget, rate, interval, float(revenue_lost.mean()), float(regret.mean()), runs)


def simulate_replication(
    template: Experiment, weights: Any, optimal_revenue: float, seed: np.random.SeedSequence
) -> tuple[float, float]:
    rng = np.random.default_rng(seed)
    experiment = template._copy_with_seed(rng)
    market = Market(template.revenues, weights, rng)
    income = _run_experiment(experiment, market)
    return _compute_losses(experiment, market, experiment.best_items(), income, optimal_revenue)
