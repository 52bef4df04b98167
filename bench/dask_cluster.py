"""A local Dask cluster for the benchmarks."""

import logging
from contextlib import contextmanager

from distributed import Client, LocalCluster


@contextmanager
def start_dask_client():
    """Yield a client of two worker processes with one thread each."""
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client
