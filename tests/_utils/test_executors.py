"""Mapping tasks serially, on threads and on an executor."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext

import pytest

from fastmnl._utils.errors import InputTypeError, warn_caller
from fastmnl._utils.executors import format_failure, map_tasks


def compute_reciprocal(value):
    if value in (5, 150):
        warn_caller(f"value is {value}")
    return 1 / value


@pytest.mark.parametrize(("threads", "worker_count"), [(1, 0), (2, 0), (1, 3)])
def test_results_failures_and_warnings_keep_task_order(threads, worker_count):
    tasks, reports = {f"key {value}": value for value in range(200, -3, -1)}, []
    with ThreadPoolExecutor(worker_count) if worker_count else nullcontext() as executor, pytest.warns() as caught:
        values, failures = map_tasks(compute_reciprocal, tasks, executor, threads, lambda *args: reports.append(args))
    assert [*values.items()] == [(key, 1 / value) for key, value in tasks.items() if value]
    assert {key: format_failure(failures[key]) for key in failures} == {"key 0": "ZeroDivisionError: division by zero"}
    assert [str(warning.message) for warning in caught] == ["key 150: value is 150", "key 5: value is 5"]
    assert reports == sorted(set(reports))
    assert reports[-1] == (203, 203)


def test_lost_task_fails_only_its_key():
    class LossyExecutor:
        def submit(self, call):
            future, outcomes = Future(), call()
            future.set_exception(OSError("lost")) if outcomes[0].value == 0.5 else future.set_result(outcomes)
            return future

    values, failures = map_tasks(compute_reciprocal, {"a": 1, "b": 2, "c": 4}, LossyExecutor())
    assert (values, [*failures]) == ({"a": 1, "c": 0.25}, ["b"])


def test_keyboard_interrupt_cancels_pending_tasks():
    started, is_released = [], threading.Event()

    def run_task(index):
        started.append(index)
        if index == 0:
            raise KeyboardInterrupt
        is_released.wait(30)

    with ThreadPoolExecutor(1) as executor:
        with pytest.raises(KeyboardInterrupt):
            map_tasks(run_task, {index: index for index in range(10)}, executor)
        is_released.set()
    assert started in ([0], [0, 1])


def test_invalid_executor_is_rejected():
    with pytest.raises(InputTypeError, match="executor is 4"):
        map_tasks(abs, {"a": 1}, 4)
