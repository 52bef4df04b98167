"""HiGHS starts no thread, survives a fork, and coexists with a host program that uses it."""

import sys
import textwrap

import pytest

from tests.conftest import run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")

SETUP = """
import os, sys, threading
import highspy, numpy as np, scipy.sparse, fastmnl

def solve():
    rng = np.random.default_rng(0)
    best = fastmnl.optimize(rng.uniform(1, 9, 100), fastmnl.Mixture(rng.exponential(size=(5, 100)) ** 3), 6, threads=1)
    assert best.proven
    try:
        fastmnl.fit_logit([[1], [0], [2], [0]], situations=[0, 0, 1, 1], chosen=[1, 0, 1, 0])
    except fastmnl.UnidentifiedError:
        return best.revenue
    raise AssertionError("the separation was not detected")

def run_host_solver(thread_count):
    solver = highspy.Highs()
    solver.setOptionValue("output_flag", False)
    solver.setOptionValue("threads", thread_count)
    assert solver.run() == highspy.HighsStatus.kOk
"""


def test_child_process_exits_cleanly_after_starting_a_thread():
    script = """
        thread_count = len(os.listdir("/proc/self/task"))
        expected = solve()
        assert len(os.listdir("/proc/self/task")) == thread_count
        if os.fork() == 0:
            thread = threading.Thread(target=solve)
            thread.start()
            thread.join()
            sys.exit(solve() != expected)
        print("status", os.wait()[1])
    """
    # OpenBLAS would start its own threads when SciPy loads.
    assert "status 0" in run_python(SETUP + textwrap.dedent(script), env={"OPENBLAS_NUM_THREADS": "1"})


def test_host_program_keeps_its_thread_count():
    script = """
        expected = solve()
        run_host_solver(3)
        print(solve() == expected)
        run_host_solver(3)
    """
    assert "True" in run_python(SETUP + textwrap.dedent(script))
