"""Limit BLAS to one thread while any fit needs it.

Overlapping fits share a process-wide limit: the first to enter sets it, and the last to exit restores it.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import scipy.linalg  # noqa: F401  The controller finds only the BLAS libraries that are already loaded.
from threadpoolctl import ThreadpoolController

_BLAS = ThreadpoolController().select(user_api="blas")
_THREAD_LOCAL_BLAS = _BLAS.select(internal_api="mkl", threading_layer="openmp")
"""The libraries that match either keyword have a limit per calling thread, which each fit sets for itself."""
_SHARED_BLAS = _BLAS.select(
    filepath=[library["filepath"] for library in _BLAS.info() if library not in _THREAD_LOCAL_BLAS.info()]
)
_lock = threading.RLock()
"""Guards the state below. It is held only on entry, on exit and during a fork."""
_holder_thread_ids: list[int] = []
_restore_callbacks = ExitStack()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread in the `with` block, without blocking other threads that do the same."""
    thread_id = threading.get_ident()
    with _lock:
        if not _holder_thread_ids:
            _restore_callbacks.callback(_SHARED_BLAS.limit(limits=1).restore_original_limits)
            _release_openblas_control()
        _holder_thread_ids.append(thread_id)
    try:
        with _THREAD_LOCAL_BLAS.limit(limits=1):
            yield
    finally:
        with _lock:
            _holder_thread_ids.remove(thread_id)
            _restore_if_unused()


def _release_openblas_control() -> None:
    """Allow another thread to change the limit.

    threadpoolctl ignores every thread except the one that set an OpenBLAS limit, until that thread exits its outermost
    limit context. Unlike `clear_controlling_thread`, an empty context respects an enclosing one of the host program.
    """
    with _SHARED_BLAS.limit():
        pass


def _restore_if_unused() -> None:
    if not _holder_thread_ids:
        _restore_callbacks.close()
        _release_openblas_control()


def _reset_after_fork() -> None:
    """Drop the holders that do not exist in the child process: all except the thread that forked."""
    try:
        if _holder_thread_ids:
            _holder_thread_ids[:] = [holder for holder in _holder_thread_ids if holder == threading.get_ident()]
            _restore_if_unused()
    finally:
        _lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_reset_after_fork)
