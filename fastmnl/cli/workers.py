"""The executors of the command line: a process pool for --workers, and a Dask client for --scheduler."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from importlib import import_module
from typing import Annotated, Any
lazy import multiprocessing
lazy from concurrent.futures import Executor, ProcessPoolExecutor

from fastmnl._utils.errors import InputError, MissingPackageError
from fastmnl.cli import options as o

_CONNECT_TIMEOUT_SECONDS = 10
_MAX_WINDOWS_WORKER_COUNT = 61
"""`ProcessPoolExecutor` rejects a larger pool on Windows."""


@contextmanager
def open_process_pool(worker_count: int) -> Iterator[Executor | None]:
    """Yield a pool that Ctrl-C terminates, or None if `worker_count` is 1."""
    if worker_count == 1:
        yield None
        return
    if sys.platform == "win32":
        worker_count = min(worker_count, _MAX_WINDOWS_WORKER_COUNT)
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(worker_count, context, signal.signal, (signal.SIGINT, signal.SIG_IGN)) as pool:
        try:
            yield pool
        except KeyboardInterrupt:
            pool.terminate_workers()
            raise


@dataclass(frozen=True)
class ParallelOptions:
    """The option group of a command that works on many stores or categories."""

    threads: Annotated[int | None, o.option("--threads", "Threads. Default: one per core.", min=1)] = None
    scheduler: Annotated[
        str | None, o.option("--scheduler", "Run on the Dask cluster at this address.", metavar="ADDRESS")
    ] = None

    @contextmanager
    def open_keywords(self) -> Iterator[dict[str, Any]]:
        """Connect to the scheduler, if any, and yield the keywords `executor`, `threads` and `progress`."""
        with _connect_client(self.scheduler) if self.scheduler else nullcontext() as client:
            yield {"executor": client, "threads": self.threads, "progress": True}


def _connect_client(address: str) -> Any:
    try:
        distributed = import_module("distributed")
    except ImportError:
        raise MissingPackageError("--scheduler needs Dask; install it with: pip install 'fastmnl[dask]'") from None
    try:
        return distributed.Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"--scheduler is {address!r}, but no Dask scheduler answers there: {error}") from None
