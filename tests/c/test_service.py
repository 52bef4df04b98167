"""Embedding in a host process: import side effects, and the example HTTP service."""

import json
import threading
import urllib.error
import urllib.request

import pytest

import fastmnl
from examples import pricing_service
from tests.conftest import ROOT, run_python


def test_import_has_no_side_effects_or_heavy_dependencies():
    script = """
        import logging, os, signal, sys, threading, warnings, numba, numpy
        def state():
            settings = dict(os.environ), numpy.geterr(), list(warnings.filters), numpy.random.get_state()[1].tolist()
            return settings, threading.active_count(), signal.getsignal(signal.SIGINT), list(logging.root.handlers)
        before = state()
        from fastmnl import optimize, optimize_batch
        assert state() == before
        optimize([1, 2], [1, 1], 1)
        assert not {"ecos", "clarabel", "pandas", "pyarrow", "typer"} & set(sys.modules)
        import fastmnl.structured
        assert "ecos" not in sys.modules
    """
    assert run_python(script) == ""


def test_pricing_service_example_serves_requests():
    with pricing_service.make_server(0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def post(route="offer", **request):
            with direct.open(
                f"http://127.0.0.1:{server.server_port}/{route}", json.dumps(request).encode(), 30
            ) as reply:
                return json.load(reply)

        try:
            response = post(capacity=3, sold_out=["Earl Grey"])
            assert len(response["prices"]) == 3
            assert "Earl Grey" not in response["prices"]
            assert response["prices"]["Assam"] == pytest.approx(1.4 + 1 / 0.35 + response["profit"], abs=0.005)
            best = fastmnl.optimize(fastmnl.read_catalog(ROOT / "examples/catalog.csv").exclude("Matcha"), capacity=4)
            expected = {"items": best.by_contribution(), "profit": pytest.approx(best.revenue)}
            assert post("shelf", sold_out=["Matcha"]) == expected
            for request in ({"sensitivity": -1}, {"sold_out": ["Coffee"]}):
                with pytest.raises(urllib.error.HTTPError, match="400"):
                    post(**request)
        finally:
            server.shutdown()
