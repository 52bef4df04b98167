"""Sample size determination: the smallest budget whose simulated loss meets a target."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from fastmnl._utils import checks
from fastmnl._utils.checks import FloatArray
from fastmnl._utils.errors import InputError, InputTypeError
from fastmnl._utils.executors import AnyExecutor
from fastmnl._utils.replications import run_replications
from fastmnl._utils.typing import Seed, TableSource
from fastmnl.estimation.item_weights.sufficient_statistics import MAX_CUSTOMERS
from fastmnl.experiments.inputs import TrueModel
from fastmnl.experiments.market import Market
from fastmnl.experiments.options import SAMPLE_SIZE
from fastmnl.experiments.simulation import compute_optimal_revenue, create_experiment, simulate_replication

_DEFAULT_ERROR = 0.05
_MIN_EXPECTED_ERRORS = 2
"""The minimum of runs * error, below which the error cannot be estimated."""
_BRACKET_GROWTH = 16
_BRACKET_TOLERANCE = 1.1


def required_budget(
    revenues: ArrayLike | TableSource,
    weights: TrueModel = None,
    capacity: int | None = None,
    error: float | None = None,
    *,
    revenue_loss: float | None = None,
    runs: int = 200,
    method: str = "adaptive",
    seed: Seed = 0,
    executor: AnyExecutor | None = None,
    confidence: float = 0.95,
    progress: bool = True,
    **options: object,
) -> int:
    """Determine the sample size of an experiment by simulation (power analysis).

    Parameters
    ----------
    revenues, weights : the true market, as for `Market`.
    capacity : the maximum assortment size.
    error : the target misidentification probability; 0.05 by default.
    revenue_loss : instead of `error`, the target mean simple regret, as a share of the optimal revenue.
    runs : the number of replications per candidate budget. One that is clearly too small gets fewer.
    method, seed, executor, progress, options : as for `error_rate`.
    confidence : accepted as by `error_rate`. It does not affect the budget.

    Returns
    -------
    The budget, to within about 10% plus the Monte Carlo error of `runs` replications.

    Examples
    --------
    >>> fastmnl.required_budget([9, 7], [0.1, 0.5], capacity=1, revenue_loss=0.01, runs=20) < 1000
    True
    """
    if error is not None and revenue_loss is not None:
        raise InputTypeError("give either error or revenue_loss, not both")
    market = Market(revenues, weights)
    checks.compute_normal_quantile(confidence)
    runs = checks.check_count("runs", runs, minimum=1)
    probe = create_experiment(market, capacity, MAX_CUSTOMERS, method, 0, options)
    optimal_revenue = compute_optimal_revenue(probe, market)
    if revenue_loss is None:
        target = checks.check_number("error", _DEFAULT_ERROR if error is None else error, above=0, below=1)
        if runs * target < _MIN_EXPECTED_ERRORS:
            min_runs = math.ceil(_MIN_EXPECTED_ERRORS / target)
            raise InputError(f"runs is {runs}, but must be at least {min_runs} to estimate error={target:g}")
    else:
        target = checks.check_number("revenue_loss", revenue_loss, above=0, below=1) * optimal_revenue
    common_seed = np.random.default_rng(seed).integers(2**63)

    def simulate_losses(budget: int, start: int, stop: int) -> FloatArray:
        template = create_experiment(market, capacity, budget, method, 0, options)
        run = partial(simulate_replication, template, market.weights, optimal_revenue)
        losses = np.array(run_replications(run, stop, common_seed, executor, progress, start))[:, 0]
        return np.sign(losses) if revenue_loss is None else losses

    min_budget = max(probe._rounds.method.get_min_budget(probe._state), 1)
    return _find_min_budget(
        lambda budget: _estimate_mean_loss(partial(simulate_losses, budget), runs, target), target, min_budget
    )


def _estimate_mean_loss(simulate_losses: Callable[[int, int], FloatArray], runs: int, target: float) -> float:
    """Return the mean loss of `runs` replications, or of only the pilot runs if it is significantly above `target`."""
    pilot_count = max(math.ceil(SAMPLE_SIZE.pilot_share * runs), SAMPLE_SIZE.min_pilot_count)
    losses = simulate_losses(0, min(pilot_count, runs))
    if pilot_count < runs and losses.mean() - target <= SAMPLE_SIZE.pilot_z * losses.std() / math.sqrt(pilot_count):
        losses = np.append(losses, simulate_losses(pilot_count, runs))
    return float(losses.mean())


def _find_min_budget(estimate_loss: Callable[[int], float], target: float, start: int) -> int:
    """Bracket the budget at which the loss falls to `target`, from `start`. Bisect on a log scale, then interpolate."""
    low = high = start
    low_loss = math.inf
    while (high_loss := estimate_loss(high)) > target:
        if high == MAX_CUSTOMERS:
            raise InputError("no budget reaches error, because two assortments nearly tie; pass revenue_loss instead")
        low, low_loss = high, high_loss
        high = min(_BRACKET_GROWTH * high, MAX_CUSTOMERS)
    while high > _BRACKET_TOLERANCE * low + 1:
        if high <= SAMPLE_SIZE.max_budget_ratio * low and low_loss <= SAMPLE_SIZE.max_loss_ratio * high_loss:
            # The error probability falls exponentially in the budget.
            return math.ceil(low + (high - low) * math.log(low_loss / target) / math.log(low_loss / high_loss))
        middle = round(math.sqrt(low * high))
        if (loss := estimate_loss(middle)) > target:
            low, low_loss = middle, loss
        else:
            high, high_loss = middle, loss
    return high
