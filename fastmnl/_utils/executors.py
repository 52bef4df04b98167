"""Map a function over tasks serially, on threads or on the caller's executor, with identical results."""

import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple, Protocol

lazy from rich.console import Console
lazy from rich.progress import MofNCompleteColumn, Progress

from fastmnl._jit.interrupts import defer_interrupts
from fastmnl._utils.errors import FastmnlError, InputTypeError, collect_warnings, warn_caller
from fastmnl._utils.option_names import has_cli_option_names, use_cli_option_names
from fastmnl._utils.threads import resolve_thread_count

_MAX_CHUNK_COUNT = 64
"""The maximum number of executor tasks: enough for load balancing, and few enough for low overhead."""


class DaskClient(Protocol):
    def get_executor(self, **kwargs: Any) -> Any: ...


type AnyExecutor = Executor | DaskClient
type TaskProgress = bool | Callable[[int, int], object] | None
"""True for a progress bar on a terminal, or a callback that takes the numbers of finished tasks and of all tasks."""


class TaskResults[Key, Value](NamedTuple):
    """The results of the tasks that succeeded, and the exceptions of the others, both in the order of the tasks."""

    values: dict[Key, Value]
    failures: dict[Key, Exception]

    def report_failures(self, noun: str) -> dict[Key, str]:
        """Warn of each failure, and return the messages. If no task succeeded, raise the first error instead."""
        for key, error in self.failures.items():
            if not self.values:
                if isinstance(error, FastmnlError):
                    raise type(error)(f"every {noun} failed; {key}: {error}") from None
                raise error
            warn_caller(f"{noun} {key} failed: {format_failure(error)}")
        return {key: format_failure(error) for key, error in self.failures.items()}


class _Outcome(NamedTuple):
    value: Any
    error: Exception | None
    warnings: Sequence[str | UserWarning] = ()


def map_tasks[Key, Task, Value](
    function: Callable[[Task], Value],
    tasks: Mapping[Key, Task],
    executor: AnyExecutor | None = None,
    threads: int | None = 1,
    progress: TaskProgress = None,
    label: str = "Working",
) -> TaskResults[Key, Value]:
    """Call `function` on each task, as `run_tasks` does. An exception fails its own key, and the others continue.

    The package's warnings are issued afterwards in the calling thread, in the order of `tasks`, after their key.
    """
    call = partial(_capture_outcome, function, has_cli_option_names())
    outcomes = run_tasks(call, [*tasks.values()], executor, threads, progress, label, partial(_Outcome, None))
    results = TaskResults[Key, Value]({}, {})
    for key, (value, error, warnings) in zip(tasks, outcomes, strict=True):
        for warning in warnings:
            warn_caller(f"{key}: {warning}")
        if error is None:
            results.values[key] = value
        else:
            results.failures[key] = error
    return results


@defer_interrupts
def run_tasks[Task, Value](
    function: Callable[[Task], Value],
    tasks: Sequence[Task],
    executor: AnyExecutor | None = None,
    threads: int | None = 1,
    progress: TaskProgress = None,
    label: str = "Working",
    recover: Callable[[Exception], Value] | None = None,
) -> list[Value]:
    """Return `function(task)` for each task, in order. An exception or Ctrl-C cancels the tasks that have not started.

    Without `executor`, they run on `threads` threads, where None means one per core. For other processes, `function`
    and `tasks` must be picklable. If the executor loses a chunk of tasks, `recover(error)` replaces their results.
    """
    thread_count = min(resolve_thread_count(threads), len(tasks))
    results: list[Any] = [None] * len(tasks)
    with ExitStack() as stack:
        advance = stack.enter_context(_open_progress(label, len(tasks), progress))
        if executor is not None:
            pool, chunk_size = _check_executor(executor), max(1, math.ceil(len(tasks) / _MAX_CHUNK_COUNT))
        elif thread_count > 1:
            pool, chunk_size = ThreadPoolExecutor(thread_count, "fastmnl-task"), 1
            stack.callback(pool.shutdown, wait=False)
        else:
            for index, task in enumerate(tasks):
                results[index] = function(task)
                advance(index + 1)
            return results
        chunks: dict[Future[list[Value]], slice] = {}
        for start in range(0, len(tasks), chunk_size):
            chunk = slice(start, min(start + chunk_size, len(tasks)))
            # Dask searches the arguments of `submit` for futures, but not those of a `partial`.
            future = pool.submit(partial(_run_chunk, function, tasks[chunk]))
            stack.callback(future.cancel)
            chunks[future] = chunk
        finished_count = 0
        for future in as_completed(chunks):
            size = chunks[future].stop - chunks[future].start
            try:
                results[chunks[future]] = future.result()
            except Exception as error:
                if recover is None:
                    raise
                results[chunks[future]] = [recover(error)] * size
            advance(finished_count := finished_count + size)
    return results


def format_failure(error: Exception) -> str:
    """Return the message of `error`, after its type unless the package raised it."""
    return str(error) if isinstance(error, FastmnlError) else f"{type(error).__name__}: {error}"


def _check_executor(executor: Any) -> Executor:
    if hasattr(executor, "get_executor"):
        executor = executor.get_executor(pure=False)
    if not hasattr(executor, "submit"):
        raise InputTypeError(f"executor is {executor!r}, but must be a concurrent.futures.Executor or a Dask Client")
    return executor


def _run_chunk[Task, Value](function: Callable[[Task], Value], tasks: Sequence[Task]) -> list[Value]:
    return [*map(function, tasks)]


def _capture_outcome[Task](function: Callable[[Task], Any], is_cli: bool, task: Task) -> _Outcome:
    with collect_warnings() as warnings, use_cli_option_names(is_cli):
        try:
            return _Outcome(function(task), None, warnings)
        except Exception as error:
            return _Outcome(None, error, warnings)


@contextmanager
def _open_progress(label: str, total: int, progress: TaskProgress) -> Iterator[Callable[[int], object]]:
    """Yield a function that reports the number of finished tasks. A bar is drawn only on a terminal."""
    if callable(progress):
        yield lambda finished_count: progress(finished_count, total)
    elif progress and sys.stderr and sys.stderr.isatty():
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(label, total=total)
            yield lambda finished_count: bar.update(task, completed=finished_count)
    else:
        yield lambda finished_count: None
