"""examples/live_price_test.py, behind several workers on loopback, some of which are killed."""

import http.client
import io
import json
import os
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from examples import live_price_test
from fastmnl import Experiment, structured
from tests.conftest import ROOT

WORKER_SCRIPT = """
import os, signal, sys
from examples import live_price_test as service
path, kill_point = sys.argv[1:]
tell_count = 0
def kill_after_fifth_tell(function):
    def wrapped(*arguments, **options):
        global tell_count
        result = function(*arguments, **options)
        tell_count += function is original or arguments[0].path == "/tell"
        if tell_count == 5:
            os.kill(os.getpid(), signal.SIGKILL)
        return result
    return wrapped
original = service.handle_tell
if kill_point == "before the commit":
    service.ROUTES["/tell"] = kill_after_fifth_tell(service.handle_tell)
if kill_point == "before the response":
    service.Handler.send_response = kill_after_fifth_tell(service.Handler.send_response)
service.serve(path, 0)
"""


def post_request(ports, route, **request):
    """Try each worker in turn, as a load balancer would."""
    for port in ports:
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=100)) as connection:
            try:
                connection.request("POST", route, json.dumps(request))
                return json.load(connection.getresponse())
            except OSError, http.client.HTTPException:
                continue
    raise AssertionError(f"no worker on ports {ports} responded to {route}")


@pytest.fixture
def workers(tmp_path):
    structured.simulate(live_price_test.create_policy(), [[0.5, 0.5]] * 9, 300)  # compiles once for all of them
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", WORKER_SCRIPT, tmp_path / "test.db", kill_point],
            env=os.environ | {"PYTHONPATH": str(ROOT)},
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        for kill_point in ("before the commit", "before the response", "never")
    ]
    yield processes
    for worker in processes:
        worker.kill()
        worker.communicate()


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_events_are_counted_exactly_once_when_workers_are_killed(workers, tmp_path):
    ports = [int(worker.stdout.readline()) for worker in workers]

    def simulate_visit(index):
        price = post_request(np.roll(ports, index).tolist(), "/ask", visit=str(index))["price"]
        post_request(np.roll(ports, index + 1).tolist(), "/tell", visit=str(index), sold=index % 3 == 0)
        return price

    with ThreadPoolExecutor(4) as clients:
        prices = list(clients.map(simulate_visit, range(60)))
    assert [worker.poll() for worker in workers] == [-9, -9, None]
    assert post_request(ports, "/ask", visit="7") == {"price": prices[7]}
    assert post_request(ports, "/tell", visit="7", sold=False) == {"counted": False}
    for invalid_request in (
        {"visit": "7", "sold": True},
        {"visit": "new", "sold": True},
        {"visit": "7", "sold": "no"},
        {},
    ):
        assert "error" in post_request(ports, "/tell", **invalid_request)
    assert post_request(ports, "/status").items() >= {"told": 60, "pending": 0}.items()

    expected = np.zeros((9, 2), int)
    for index, price in enumerate(prices):
        expected[live_price_test.PRICES.index(price), int(index % 3 == 0)] += 1
    with closing(sqlite3.connect(tmp_path / "test.db")) as database:
        assert live_price_test.load_policy(database).counts.tolist() == expected.tolist()


def test_experiment_round_trips_through_file_object():
    experiment = Experiment([9, 8, 7], 2, 1000, "equal")
    experiment.tell([0, 1], purchases=[3, 5], no_purchases=12)
    state = io.BytesIO()
    experiment.save(state)
    assert Experiment.load(io.BytesIO(state.getvalue())).customers == 20
