"""Run the searches of many stores or zones within one budget."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from fastmnl._utils.errors import SolverError
from fastmnl._utils.executors import AnyExecutor, TaskProgress, TaskResults, map_tasks
from fastmnl._utils.threads import resolve_thread_count
from fastmnl.optimization.branch_and_bound.work_budget import WorkBudget
from fastmnl.optimization.stopping_criteria import StoppingCriteria, WorkCounter


class Execution(NamedTuple):
    """The arguments of `optimize_stores` of the same names."""

    executor: AnyExecutor | None
    threads: int | None
    progress: TaskProgress


def allocate_budget(budget: WorkBudget, fraction: float, max_work: float = math.inf) -> WorkBudget:
    """Return a budget with `fraction` of what remains of `budget`, which is charged its work."""
    criteria = budget.allocate_criteria(fraction, gap=0.0)
    return WorkBudget.from_criteria(criteria._replace(work=min(criteria.work, max_work)))


def map_searches[Task, Value](
    search: Callable[[Task, StoppingCriteria], Value],
    tasks: Mapping[int, Task],
    limits: StoppingCriteria,
    budget: WorkBudget,
    execution: Execution,
    label: str,
) -> TaskResults[int, Value]:
    """Call `search` on each task with an equal share of `budget`, and at most the work of `limits`.

    The shares are fixed in advance, so that the results do not depend on the order of execution. They are durations,
    because the clock of an executor's machine may differ.
    """
    share = budget.allocate_criteria(1 / max(len(tasks), 1), limits.gap)
    # The number of an executor's workers is unknown.
    worker_count = 1 if execution.executor is not None else min(resolve_thread_count(execution.threads), len(tasks))
    criteria = StoppingCriteria(limits.gap, min(share.work, limits.work), share.seconds * max(worker_count, 1), None)
    results, failures = map_tasks(partial(_run_search, search, criteria), tasks, *execution, label)
    budget.work += sum(work for _, work in results.values())
    if criteria.work < math.inf:
        budget.work += criteria.work * sum(isinstance(error, SolverError) for error in failures.values())
    return TaskResults({key: value for key, (value, _) in results.items()}, failures)


def _run_search[Task, Value](
    search: Callable[[Task, StoppingCriteria], Value], criteria: StoppingCriteria, task: Task
) -> tuple[Value, float]:
    counter = WorkCounter()
    return search(task, criteria._replace(counter=counter).start_clock()), counter.total
