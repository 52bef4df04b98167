"""Threads and signals in the conic solvers."""

import sys

import numpy as np
import pytest

from fastmnl.structured.bound import conic
from tests.conftest import run_python


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_clarabel_starts_no_threads():
    script = """
        import os, numpy as np
        from fastmnl.structured.bound import conic
        rows = np.random.default_rng(0).normal(size=(600, 200))
        program = conic.ConicProgram(rows[0], conic.to_csc_matrix(rows), np.ones(600), 600)
        conic._solve_clarabel(program._replace(matrix=conic.to_csc_matrix(rows[:1]), bounds=np.ones(1), linear_count=1))
        before = len(os.listdir("/proc/self/task"))
        print(conic._solve_clarabel(program).infeasible, len(os.listdir("/proc/self/task")) - before)
    """
    assert run_python(script).split() == ["False", "0"]


@pytest.mark.skipif(sys.platform == "win32", reason="sends a signal")
def test_sigint_during_ecos_solve_reaches_handler():
    script = """
        import os, signal, threading, time, numpy as np
        from fastmnl.structured.bound import conic
        rows = np.random.default_rng(0).normal(size=(400, 100))
        program = conic.ConicProgram(rows[0], conic.to_csc_matrix(rows), np.ones(400), 400)
        expected = conic._solve_ecos(program).primal
        caught = []
        signal.signal(signal.SIGINT, lambda *_: caught.append(1))
        for sent in range(1, 6):
            sender = threading.Timer(0.01, os.kill, [os.getpid(), signal.SIGINT])
            sender.start()
            while sender.is_alive():
                assert np.array_equal(conic._solve_ecos(program).primal, expected)
            time.sleep(0.01)
        print(len(caught))
    """
    assert run_python(script).split() == ["5"]


def test_interrupted_ecos_solve_is_repeated_despite_success_flag(monkeypatch):
    """A late SIGINT makes ECOS return its current iterate with flag 10, which means reduced accuracy."""
    results = iter({"x": np.array([x]), "z": np.ones(1), "info": {"exitFlag": flag}} for x, flag in [(0.9, 10), (1, 0)])
    interrupts = iter([1, 0])
    signals = []
    monkeypatch.setattr("ecos.solve", lambda *_, **__: next(results))
    monkeypatch.setattr(conic, "_load_ecos_interrupt_check", lambda: interrupts.__next__)
    monkeypatch.setattr(conic.signal, "raise_signal", signals.append)
    program = conic.ConicProgram(-np.ones(1), conic.to_csc_matrix(np.ones((1, 1))), np.ones(1), 1)
    assert conic._solve_ecos(program).primal.tolist() == [1]
    assert signals == [conic.signal.SIGINT]
