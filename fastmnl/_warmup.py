"""Compile kernels ahead of time."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numpy.typing import ArrayLike, NDArray

import fastmnl
from fastmnl._jit.decorators import flush_kernel_cache
from fastmnl._utils.errors import InputError
from fastmnl._utils.threads import resolve_thread_count
lazy from fastmnl import structured
lazy from fastmnl.estimation.item_weights.variances import MAX_EXACT_ITEM_COUNT
lazy from fastmnl.optimization.branch_and_bound.decomposition import search as decomposition_search
lazy from fastmnl.optimization.mnl import large_sets
lazy from fastmnl.optimization.mnl.entry_points import get_bitmask_kernel
lazy from fastmnl.optimization.serving import demand_cache
lazy from fastmnl.structured.policies.registry import POLICIES

_OVERFLOWING_UTILITY = 1000
"""Its exponential overflows, which triggers compilation of the rescaling kernels."""


def warmup(*parts: str) -> None:
    """Fill the kernel cache, as in an image build, and load the kernels into this process.

    Several parts are compiled in parallel, each in a subprocess.

    Parameters
    ----------
    parts : any of "assortment", "search", "fit", "explore" and "structured". By default, all of them.

    Returns
    -------
    None. Later calls, and later processes that share the cache, have nothing to compile. If the cache lacks a
    kernel and cannot be written, `CacheError` is raised.

    Examples
    --------
    >>> fastmnl.warmup("fit")
    """
    for part in parts:
        if part not in _PARTS:
            raise InputError(f"parts contains {part!r}, which is not one of {', '.join(_PARTS)}")
    requested_parts = [part for part in _PARTS if part in parts or not parts]
    worker_count = min(resolve_thread_count(None), len(requested_parts))
    # In a program that embeds Python, `sys.executable` is that program.
    if worker_count > 1 and Path(sys.executable or "").name.lower().startswith("python"):
        with ThreadPoolExecutor(worker_count) as pool:
            list(pool.map(_compile_in_subprocess, requested_parts))
    for part in requested_parts:
        _PARTS[part]()
        flush_kernel_cache()


def _compile_in_subprocess(part: str) -> None:
    """Fill the shared cache. The exit status is ignored: the caller compiles, or reports, whatever is missing.

    `ProcessPoolExecutor` would import the caller's `__main__` again, which needs a guard that a script may lack.
    """
    search_path = os.pathsep.join(map(os.path.abspath, sys.path))
    environment = os.environ | {"PYTHONPATH": search_path, "NUMBA_CACHE_DIR": numba.config.CACHE_DIR}
    command = [sys.executable, "-P", "-c", f"import fastmnl; fastmnl.warmup({part!r})"]
    subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True)


def _create_array(values: ArrayLike, dtype: Any, writeable: bool) -> NDArray[Any]:
    """Create a writable or read-only array. Numba compiles a separate signature for each, and pandas returns both."""
    array = np.array(values, dtype)
    array.flags.writeable = writeable
    return array


def _compile_assortment() -> None:
    fastmnl.Solver([1, 1]).solve_batch([[1]], candidates=[[0]])
    demand_cache.compile_kernels()
    large_sets.compile_kernels()
    float_types = (np.dtype(np.float64), np.dtype(np.float32))
    for revenue_type, weight_type, writeable in product(float_types, float_types, (True, False)):
        revenues = _create_array([1, 1], revenue_type, writeable)
        weights = _create_array([1, 1], weight_type, writeable)
        items = _create_array([0, 1], np.int64, writeable)
        fastmnl.optimize(revenues, utilities=weights * _OVERFLOWING_UTILITY, groups=items, group_limits=1)
        fastmnl.optimize(revenues, weights, threads=1)
        fastmnl.optimize_batch(revenues, weights[None])
        fastmnl.optimize_batch(revenues, utilities=weights[None])
        fastmnl.expected_revenue(revenues, weights, items)
        fastmnl.choice_probabilities(weights, items)
        fastmnl.optimize_prices(revenues, weights, sensitivities=1.0)
        # `optimize` reaches this kernel only with millions of items.
        get_bitmask_kernel(revenue_type, weight_type)


def _compile_search() -> None:
    # Even widths and an odd limit leave an integrality gap, so every branch-and-bound kernel runs.
    width_rule = fastmnl.Rule(2 * np.arange(10, 20), at_most=101)
    fastmnl.optimize(np.arange(10, 20), fastmnl.Mixture(np.full((2, 10), 0.01)), include=[0], rules=width_rule, gap=0)
    decomposition_search.compile_kernels()
    fastmnl.optimize([2, 1], fastmnl.NestedLogit([1, 1], [0, 0], 0.5))
    # Only an interrupted search runs the heuristics, and the covering rule makes them repair a set.
    rules = [width_rule, fastmnl.Rule(np.arange(10) < 3, at_least=1)]
    for model in (np.full(10, 0.01), fastmnl.NestedLogit(np.full(10, 0.01), np.arange(10) % 2, 0.5)):
        fastmnl.optimize(np.arange(10, 20), model, rules=rules, work_limit=1e-9)
    # A large catalog with a binding capacity is screened.
    fastmnl.optimize(np.ones(2000), fastmnl.NestedLogit(np.arange(1, 2001), np.arange(2000) % 2, 0.5), capacity=3)
    stores = {"store": [1, 1, 2, 2], "item": [*"abab"], "revenue": [2, 1, 1, 2], "weight": [1] * 4}
    fastmnl.optimize_stores(stores, capacity=1, core_size=1)
    fastmnl.optimize_prices([1, 1], [1, 2], 1, max_prices=3, rules=fastmnl.SamePrice([0, 1]))
    fastmnl.optimize_prices(np.array([1, 2]), fastmnl.Mixture(utilities=[[3, 1], [1, 2]]), [[1.0], [0.4]])


def _compile_estimation() -> None:
    for writeable in (True, False):
        offers = _create_array([[0, 1]] * 3, np.int64, writeable)
        choices = _create_array([0, 1, -1], np.int64, writeable)
        features = _create_array([[0], [1], [0], [1]], np.float64, writeable)
        for item_count in (2, MAX_EXACT_ITEM_COUNT + 1):
            fastmnl.fit_weights(offers, choices, item_count)
        fastmnl.fit_logit(features, situations=[0, 0, 1, 1], chosen=[0, 1, 1, 0])
    counts = {"offer": [0, 0, 1, 2], "item": [*"abab"], "purchases": [3, 2, 4, 3], "customers": [10] * 4}
    fastmnl.fit_demand(counts, nests={"a": 0, "b": 0})
    sales = {"week": np.arange(16) // 2, "store": [1, 2] * 8, "item": ["a"] * 16, "price": np.arange(16) % 3 + 2}
    fastmnl.fit_demand(sales | {"units": np.arange(16) % 5 + 2}, model="period").predict_sales(sales)
    person_ids = np.repeat(np.arange(10), 2)
    fastmnl.fit_segments([0, 1] * 10, person_ids, [3, 1] * 5 + [1, 3] * 5, person_ids, segments=2, starts=1)
    panel = {"person": person_ids, "situation": person_ids, "size": [0, 1] * 10, "purchases": [3, 1] * 5 + [1, 3] * 5}
    fastmnl.fit_demand(panel, "size", random_coefficients="size", draw_count=10)
    fastmnl.fit_logit([1, 2], situations=[0, 0], chosen=[8, 2])
    # Sample weights and goods sold by weight give fractional counts.
    fastmnl.fit_demand({"day": np.arange(10), "item": ["a"] * 10, "quantity": [1.5, 2] * 5, "customers": [9] * 10})


def _compile_experiments() -> None:
    market = fastmnl.Market([3, 2, 1], [0.5] * 3, seed=0)
    for method in ("adaptive", "sar"):
        fastmnl.identify(market, 2, 10_000, method)
    experiment = fastmnl.Experiment(market.revenues, 2, 1000)
    experiment.ask_one()
    experiment.tell_all(experiment.ask(), *market.show_all(experiment.ask()))


def _compile_policies() -> None:
    policy_factories: list[Any] = [*POLICIES.values(), partial(structured.DUSA, variant="paper")]
    for create_policy in policy_factories:
        policy = create_policy([[0, 1], [0, 1]], structured.Lipschitz([0, 1], 0.5), seed=0)
        structured.simulate(policy, [[0.5, 0.5], [0.4, 0.6]], 100, seed=0)
        policy.tell(policy.ask(), 1)
        policy.tell(policy.ask(200), 1)
        policy.ask()
        policy.result()
    policy = structured.DualIndex([[0, 1], [0, 2]], structured.MonotoneDemand())
    policy.tell([0, 1], [1, 2])
    policy.ask(200)


# In decreasing order of compile time, for load balancing.
_PARTS = {
    "assortment": _compile_assortment,
    "explore": _compile_experiments,
    "structured": _compile_policies,
    "fit": _compile_estimation,
    "search": _compile_search,
}
