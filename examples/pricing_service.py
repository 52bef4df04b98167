"""A small service that chooses the items and prices for each request.

    python examples/pricing_service.py 8000
    curl localhost:8000/offer -d '{"sensitivity": 0.35, "capacity": 4, "sold_out": ["Matcha"]}'
    curl localhost:8000/shelf -d '{"sensitivity": 0.35, "sold_out": ["Matcha"]}'

/offer chooses the prices too. /shelf keeps the list prices, and gives the items in the order to display them.

The solver releases the GIL, so the server's threads run in parallel.
"""

import csv
import json
import sys
from collections.abc import Collection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import numpy as np

import fastmnl

MAX_REQUEST_BYTES = 100_000
DEFAULT_SENSITIVITY = 0.35

ROWS = list(csv.DictReader(Path(__file__).with_name("catalog.csv").read_text().splitlines()))
NAMES = np.array([row["item"] for row in ROWS])
ITEM_INDICES = {row["item"]: index for index, row in enumerate(ROWS)}
COSTS, PRICES, WEIGHTS = (np.array([float(row[name]) for row in ROWS]) for name in ("cost", "price", "weight"))
BASE_UTILITIES = np.log(WEIGHTS) + DEFAULT_SENSITIVITY * PRICES
ASSORTMENT_SOLVER = fastmnl.Solver(PRICES - COSTS, capacity=4)


def build_availability_mask(sold_out):
    mask = np.ones(len(NAMES), bool)
    for name in sold_out:
        if name not in ITEM_INDICES:
            raise ValueError(f"sold_out contains {name!r}, which is not in the catalog")
        mask[ITEM_INDICES[name]] = False
    return mask


def offer(
    sensitivity: float = DEFAULT_SENSITIVITY, capacity: int = 4, sold_out: Collection[str] = ()
) -> dict[str, Any]:
    solution = fastmnl.optimize_prices(
        COSTS, BASE_UTILITIES, sensitivity, capacity, available=build_availability_mask(sold_out)
    )
    return {
        "prices": dict(zip(NAMES[solution.items], solution.prices.round(2), strict=True)),
        "profit": solution.profit,
    }


def select_assortment(sensitivity=DEFAULT_SENSITIVITY, sold_out=()):
    solution = ASSORTMENT_SOLVER(
        utilities=BASE_UTILITIES - sensitivity * PRICES, available=build_availability_mask(sold_out)
    )
    return {"items": NAMES[solution.by_contribution()].tolist(), "profit": solution.revenue}


ROUTES = {"/offer": offer, "/shelf": select_assortment}


class Handler(BaseHTTPRequestHandler):
    timeout = 10

    def do_POST(self):
        try:
            length = int(self.headers.get("Content-Length", 0))
            if self.path not in ROUTES or not 0 <= length <= MAX_REQUEST_BYTES:
                raise ValueError(f"post at most {MAX_REQUEST_BYTES} bytes to /offer or /shelf")
            status, response = 200, ROUTES[self.path](**json.loads(self.rfile.read(length)))
        except (ValueError, TypeError, RecursionError) as error:
            status, response = 400, {"error": str(error)}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(response).encode())


def make_server(port):
    for route in ROUTES.values():
        route()  # loads the kernels before the first request
    return ThreadingHTTPServer(("127.0.0.1", port), Handler)


if __name__ == "__main__":
    make_server(int(sys.argv[1])).serve_forever()
