"""Fork safety, thread safety, Dask and signal handling, each tested in a subprocess."""

import os
import signal
import subprocess
import sys
import time

import pytest

from tests.conftest import ROOT, run_python


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_optimize_batch_is_fork_safe_and_thread_safe():
    script = """
        import os, threading, warnings, numpy, fastmnl
        from concurrent.futures import ThreadPoolExecutor
        warnings.simplefilter("ignore", DeprecationWarning)
        weights = numpy.random.default_rng(0).random((5000, 100))
        solve = lambda **options: fastmnl.optimize_batch(weights[0], weights, 10, **options)
        expected = solve(threads=1)
        assert threading.active_count() == 1
        with ThreadPoolExecutor(4) as threads:
            assert all(threads.map(lambda _: solve() == expected, range(12)))
        if not os.fork():
            os._exit(solve() != expected or threading.active_count() < 2)
        print(os.wait()[1])
    """
    assert run_python(script, env={"NUMBA_NUM_THREADS": "4"}) == "0\n"


def test_dask_matches_serial_run_when_worker_is_killed(tmp_path):
    script = """
        import contextlib, logging, os, sys, threading, time, numpy, fastmnl
        from distributed import Client, LocalCluster
        from fastmnl import structured
        from fastmnl.cli import main
        from tests.support import bandits, catalogs, category_logs

        sales = category_logs.draw_category_sales()
        problem, tent = (*catalogs.draw_retail(numpy.random.default_rng(0), 30), 5), bandits.make_tent_instance(5)
        def run_simulations(executor):
            demands = fastmnl.fit_demands(sales, executor=executor)
            return (
                fastmnl.error_rate(*problem, 20_000, runs=200, executor=executor),
                fastmnl.required_budget(*problem, revenue_loss=0.02, runs=6, method="equal", executor=executor),
                structured.simulate_many(structured.DUSA(*tent[1:3]), tent.probabilities, 2000, 4, executor=executor),
                demands,
                fastmnl.optimize_categories(demands.catalog, demands, 2, executor=executor),
            )

        serial = run_simulations(None)
        options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL}
        with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
            target_worker, killed = min(client.run(os.getpid).items()), []
            def kill_busy_worker():
                while not client.processing()[target_worker[0]]:
                    time.sleep(0.01)
                killed.append(os.kill(target_worker[1], 9))
            threading.Thread(target=kill_busy_worker, daemon=True).start()
            print("equal:", run_simulations(client) == serial, "killed:", len(killed))
            sales.to_csv("sales.csv", index=False)
            with contextlib.suppress(SystemExit):
                main.run(f"fit sales.csv --by category --save d.npz --scheduler {cluster.scheduler_address}".split())
            assert list(fastmnl.Demands.load("d.npz")) == ["tea", "jam", "oil"]
    """
    assert "equal: True killed: 1" in run_python(script, cwd=tmp_path)


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize(
    "statement",
    [
        "fastmnl.error_rate([3, 2, 1], [1, 1, 1], 2, 10**6, runs=size * 10)",
        "structured.simulate(structured.DUSA(*tent[1:3]), tent.probabilities, size * 10**4)",
        "[structured.lower_bound(*tent[:3]) for _ in range(size)]",
    ],
)
def test_sigint_interrupts_long_computation(statement):
    setup = "import signal, fastmnl; from fastmnl import structured; from tests.support import bandits; "
    setup += "tent = bandits.make_tent_instance()"
    script = f"{setup}\nsignal.signal(2, signal.default_int_handler)\n"
    script += f"for size in (1, 10**6):\n    {statement}\n    print(flush=True)"
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as child:
        try:
            child.stdout.readline()
            # ECOS drops a SIGINT that arrives in its last iteration, so send it repeatedly.
            for _ in range(5):
                time.sleep(0.4)
                child.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in child.communicate(timeout=30)[1]
        finally:
            child.kill()


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_sigint_raises_keyboard_interrupt_and_restores_handler():
    script = """
        import os, signal, threading, fastmnl
        signal.signal(signal.SIGINT, signal.default_int_handler)
        market, interrupt_count = fastmnl.Market([3, 2, 1], [1, 1, 1], seed=0), 0
        fastmnl.identify(market, 2, 1000)
        for attempt in range(150):
            experiment = fastmnl.Experiment(market.revenues, 2, 10**12, "thompson", rounds=10**6)
            try:
                threading.Timer(0.005 + attempt * 1e-5, os.kill, (os.getpid(), signal.SIGINT)).start()
                experiment.simulate(market)
            except KeyboardInterrupt:
                interrupt_count += 1
        print(interrupt_count, signal.getsignal(signal.SIGINT) is signal.default_int_handler)
    """
    assert run_python(script) == "150 True\n"
