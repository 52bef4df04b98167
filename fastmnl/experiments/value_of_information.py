"""The expected value of sample information (EVSI), by preposterior simulation."""

import copy
from dataclasses import replace

import numpy as np

from fastmnl._utils.checks import FloatArray
from fastmnl.experiments.inference.estimate import fit_posterior
from fastmnl.experiments.inference.posterior import compute_perfect_gain, iter_posterior_weights
from fastmnl.experiments.market import Market
from fastmnl.experiments.methods.base import Method
from fastmnl.experiments.plan import Plan, build_empty_plan
from fastmnl.experiments.reports import Reports
from fastmnl.experiments.result import find_best_items
from fastmnl.experiments.state import ExperimentState

_TOTAL_ITEM_RUNS = 200_000
_MIN_RUNS = 3
_MAX_RUNS = 200
_MIN_REGRESSION_RUNS = 40
_CONTROL_DRAWS_PER_RUN = 10


def estimate_evsi(state: ExperimentState, method: Method, customers: int, runs: int | None) -> float:
    """Estimate the EVSI of `customers` more customers, per future customer, with a fixed seed.

    The control variate is the gain from perfect information, which needs no simulation. By default the runs stop once
    they are as precise as the maximum number without it. That maximum falls with the item count, because many near-ties
    average out within each run.
    """
    max_runs = runs or min(max(_TOTAL_ITEM_RUNS // state.item_count, _MIN_RUNS), _MAX_RUNS)
    posterior = fit_posterior(state, empirical_prior=True).add_overdispersion()
    current_items = find_best_items(state, method)
    rng = np.random.default_rng(0)
    revenue_scale = state.revenue_scale
    samples = np.empty((2, max_runs))
    for run_count in range(1, max_runs + 1):
        (weights,) = iter_posterior_weights(posterior, rng, 1)
        future = replace(
            state,
            budget=state.customer_count + customers,
            pending_count=0,
            rng=rng,
            observations=state.observations.copy(),
        )
        future_method = copy.copy(method)
        _simulate_remaining_rounds(future, future_method, weights, posterior.model.engaged_share, rng)
        future_items = find_best_items(future, future_method)
        gain = state.compute_revenue(weights, future_items) - state.compute_revenue(weights, current_items)
        samples[:, run_count - 1] = (
            gain / revenue_scale,
            compute_perfect_gain(state, weights, current_items) / revenue_scale,
        )
        if runs is None and run_count >= _MIN_REGRESSION_RUNS:
            _, unexplained_share = _regress_on_control(samples[:, :run_count])
            if run_count >= max_runs * unexplained_share:
                break
    slope, _ = _regress_on_control(samples[:, :run_count])
    mean_gain, mean_control = samples[:, :run_count].mean(axis=1) * revenue_scale
    if slope:
        draws = iter_posterior_weights(posterior, rng, _CONTROL_DRAWS_PER_RUN * max_runs)
        controls = [compute_perfect_gain(state, weights, current_items) for weights in draws]
        mean_gain += slope * (np.mean(controls) - mean_control)
    return posterior.model.engaged_share * max(float(mean_gain), 0.0)


def _regress_on_control(samples: FloatArray) -> tuple[float, float]:
    """Return the slope of row 0 on row 1, limited to [0, 1], and the share of row 0's variance that remains."""
    gains, controls = samples - samples.mean(axis=1, keepdims=True)
    if not (gains.any() and controls.any()):
        return 0.0, 1.0
    slope = float(np.clip(gains @ controls / (controls @ controls), 0, 1))
    return slope, float(np.square(gains - slope * controls).sum() / (gains @ gains))


def _simulate_remaining_rounds(
    state: ExperimentState, method: Method, weights: FloatArray, engaged_share: float, rng: np.random.Generator
) -> None:
    market = Market(state.revenues, weights, rng)
    state.observations.start_round(build_empty_plan())
    method.reset_decisions(state)
    while len(plan := method.plan_next_round(state)):
        state.observations.start_round(plan)
        engaged_counts = rng.binomial(plan.customers, engaged_share) if engaged_share < 1 else plan.customers
        purchases, no_purchases = market._simulate_plan(Plan(plan.starts, plan.items, engaged_counts))
        reports = Reports(plan.offers, purchases, no_purchases + (plan.customers - engaged_counts))
        state.customer_count += state.observations.record(reports, plan.customers, state.observations.round)
