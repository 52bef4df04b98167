"""The BLAS thread limit that overlapping latent-class fits share."""

import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
from threadpoolctl import OpenBLASController, threadpool_info, threadpool_limits

import fastmnl
from fastmnl._utils import blas_limit
from fastmnl._utils.blas_limit import limit_blas_threads
from fastmnl.estimation.latent_class import em

TIMEOUT = 60
HOST_THREAD_COUNT = 2


def get_thread_counts():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def fit_two_segments():
    people = np.repeat(np.arange(20), 2)
    fit = fastmnl.fit_segments([0, 1] * 20, people, [9, 1] * 15 + [2, 8] * 5, people, 2, starts=1)
    assert fit.shares == pytest.approx([0.75, 0.25], abs=0.01)


@pytest.fixture(autouse=True)
def host_limit():
    if len(blas_limit._THREAD_LOCAL_BLAS) or not len(blas_limit._SHARED_BLAS):
        pytest.skip("the BLAS limit is not process-wide")
    fit_two_segments()  # Compile the kernels before any timeout applies.
    # Inside a `with` block, threadpoolctl would reserve control of the limit for this thread.
    limiter = threadpool_limits(HOST_THREAD_COUNT, user_api="blas")
    OpenBLASController.clear_controlling_thread()
    yield
    limiter.restore_original_limits()
    OpenBLASController.clear_controlling_thread()


@contextmanager
def pause_fit(monkeypatch):
    """Run a fit on another thread, and pause it inside L-BFGS until the `with` block exits."""
    entered, resumed = threading.Event(), threading.Event()
    minimize = em.minimize

    def wait_and_minimize(*arguments, **keywords):
        if not entered.is_set():
            entered.set()
            assert resumed.wait(TIMEOUT)
        return minimize(*arguments, **keywords)

    monkeypatch.setattr(em, "minimize", wait_and_minimize)
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(fit_two_segments)
        try:
            assert entered.wait(TIMEOUT)
            yield
        finally:
            resumed.set()
        future.result()


def test_overlapping_fits_share_limit_until_last_exits(monkeypatch):
    with pause_fit(monkeypatch):
        assert get_thread_counts() == {1}
        fit_two_segments()
        assert get_thread_counts() == {1}
    assert get_thread_counts() == {HOST_THREAD_COUNT}


def test_last_thread_restores_limit_that_another_thread_set():
    with ThreadPoolExecutor(1) as executor, ExitStack() as second_holder:
        with limit_blas_threads():
            executor.submit(second_holder.enter_context, limit_blas_threads()).result(TIMEOUT)
        assert get_thread_counts() == {1}
        executor.submit(second_holder.close).result(TIMEOUT)
        assert get_thread_counts() == {HOST_THREAD_COUNT}


def test_enclosing_host_limit_is_restored(monkeypatch):
    with threadpool_limits(HOST_THREAD_COUNT + 1, user_api="blas"):
        fit_two_segments()
        with pause_fit(monkeypatch):
            fit_two_segments()
        assert get_thread_counts() == {HOST_THREAD_COUNT + 1}
    assert get_thread_counts() == {HOST_THREAD_COUNT}


def test_limit_is_restored_after_exception():
    with pytest.raises(KeyboardInterrupt), limit_blas_threads():
        raise KeyboardInterrupt
    assert get_thread_counts() == {HOST_THREAD_COUNT}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="requires fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fork_during_fit_restores_limit_in_child(monkeypatch):
    def check_child():
        assert get_thread_counts() == {HOST_THREAD_COUNT}
        # A new thread blocks if the thread that forked still owns the lock.
        with ThreadPoolExecutor(1) as executor:
            executor.submit(fit_two_segments).result()
        assert get_thread_counts() == {HOST_THREAD_COUNT}

    with pause_fit(monkeypatch):
        child = multiprocessing.get_context("fork").Process(target=check_child)
        child.start()
        child.join(TIMEOUT / 2)
        child.kill()
        assert child.exitcode == 0
        assert get_thread_counts() == {1}
