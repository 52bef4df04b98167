"""Simulate a bandit policy on many instances in parallel."""

from functools import partial

import numpy as np

from fastmnl import structured


def _simulate_run(policy_class, horizon, instance, seed):
    return structured.simulate(policy_class(*instance[1:3], seed=seed), instance.probabilities, horizon, [1, seed])


def simulate_runs(pool, policy_class, instances, horizon):
    """Return one run per instance, seeded by the instance's index."""
    return list(pool.map(partial(_simulate_run, policy_class, horizon), instances, range(len(instances))))


def compute_mean(runs, field="regret"):
    return np.mean([getattr(run, field) for run in runs])
