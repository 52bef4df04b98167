"""Run Monte Carlo replications with independent seeds, serially or on an executor, with identical results."""

from collections.abc import Callable
from functools import partial

import numpy as np

from fastmnl._utils.errors import InputError
from fastmnl._utils.executors import AnyExecutor, run_tasks
from fastmnl._utils.typing import Seed

type Simulation[Outcome] = Callable[[np.random.SeedSequence], Outcome]

_MAX_RUN_COUNT = 10_000_000


def run_replications[Outcome](
    run: Simulation[Outcome],
    runs: int,
    seed: Seed,
    executor: AnyExecutor | None = None,
    progress: bool = False,
    start: int = 0,
) -> list[Outcome]:
    """Call `run` with independent seeds number `start` to `runs`. For a process pool, `run` must be picklable."""
    if runs > _MAX_RUN_COUNT:
        raise InputError(f"runs is {runs}, but must be at most {_MAX_RUN_COUNT:,}")
    entropy = np.random.default_rng(seed).integers(2**63, size=2).tolist()
    replicate = partial(_run_replication, run, entropy)
    return run_tasks(replicate, range(start, runs), executor, progress=progress, label="Simulating")


def _run_replication[Outcome](run: Simulation[Outcome], entropy: list[int], index: int) -> Outcome:
    """The seed depends only on the replication's `index`, not on the worker."""
    return run(np.random.SeedSequence(entropy, spawn_key=(index,)))
