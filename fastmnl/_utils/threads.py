"""Run serial, GIL-free kernels on a thread pool. Numba's parallel mode is neither fork-safe nor thread-safe."""

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache

import numba

from fastmnl._utils import checks


def resolve_thread_count(threads: int | None) -> int:
    """Return `threads`, capped at NUMBA_NUM_THREADS, which defaults to the number of cores available to the process."""
    maximum = numba.config.NUMBA_NUM_THREADS
    return maximum if threads is None else min(maximum, checks.check_count("threads", threads, minimum=1))


def run_in_chunks(work: Callable[[int, int], object], element_count: int, chunk_size: int, threads: int) -> None:
    """Call `work(start, stop)` on each chunk of `chunk_size` indices below `element_count`, on `threads` threads."""
    chunk_starts = deque(range(0, element_count, chunk_size))

    def drain_queue() -> None:
        while True:
            try:
                start = chunk_starts.popleft()
            except IndexError:
                return
            work(start, min(start + chunk_size, element_count))

    futures: list[Future[None]] = []
    try:
        # The pool rejects tasks during interpreter shutdown; the calling thread then processes every chunk.
        with suppress(RuntimeError):
            for _ in range(min(threads, len(chunk_starts)) - 1):
                futures.append(_get_thread_pool(os.getpid()).submit(drain_queue))
        drain_queue()
    finally:
        # After an exception or Ctrl-C, start no more chunks, but wait for those that are in progress.
        chunk_starts.clear()
        for future in futures:
            if not future.cancel():
                future.result()


@cache
def _get_thread_pool(process_id: int) -> ThreadPoolExecutor:
    """Return the pool of `process_id`. Each process needs a new one, because threads do not survive a fork."""
    return ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS, thread_name_prefix="fastmnl")
