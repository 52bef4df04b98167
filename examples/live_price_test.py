"""One worker of a live price test. Start several on one database, behind any load balancer.

    python examples/live_price_test.py test.db 8001
    curl localhost:8001/ask -d '{"visit": "a81"}'
    curl localhost:8001/tell -d '{"visit": "a81", "sold": true}'
    curl localhost:8001/status -d '{}'

Each request is one SQLite transaction, which updates the policy and the visit atomically. Requests are
idempotent, so a client can retry on any worker: a visit gets one price, and is counted once.
"""

import io
import json
import sqlite3
import sys
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

from fastmnl import structured

PRICES = [4, 6, 8, 10, 12, 14, 16, 18, 20]
MAX_REQUEST_BYTES = 1000
LOCK_TIMEOUT_SECONDS = 60


@contextmanager
def open_transaction(path):
    """Open a transaction. IMMEDIATE acquires the write lock first, so no two workers read the same state."""
    with closing(sqlite3.connect(path, timeout=LOCK_TIMEOUT_SECONDS, isolation_level=None)) as database:
        database.execute("BEGIN IMMEDIATE")
        yield database
        database.execute("COMMIT")


def load_policy(database):
    (state,) = database.execute("SELECT state FROM policy").fetchone()
    return structured.Policy.load(io.BytesIO(state))


def save_policy(database, policy):
    state = io.BytesIO()
    policy.save(state)
    database.execute("REPLACE INTO policy VALUES (1, ?)", [state.getvalue()])


def create_policy():
    return structured.DualIndex([[0, price] for price in PRICES], structured.MonotoneDemand())


def create_tables(database):
    database.execute("CREATE TABLE IF NOT EXISTS policy (id INTEGER PRIMARY KEY, state BLOB)")
    database.execute("CREATE TABLE IF NOT EXISTS visits (visit TEXT PRIMARY KEY, arm INTEGER, sold INTEGER)")
    if not database.execute("SELECT 1 FROM policy").fetchone():
        save_policy(database, create_policy())


def find_visit(database, visit):
    """Return the visit's arm and outcome. Either may be None."""
    if not isinstance(visit, str):
        raise ValueError(f"visit is {visit!r}, but must be a string")
    return database.execute("SELECT arm, sold FROM visits WHERE visit = ?", [visit]).fetchone() or (None, None)


def handle_ask(database, visit):
    arm, _ = find_visit(database, visit)
    if arm is None:
        policy = load_policy(database)
        arm = policy.ask()
        save_policy(database, policy)
        database.execute("INSERT INTO visits VALUES (?, ?, NULL)", [visit, arm])
    return {"price": PRICES[arm]}


def handle_tell(database, visit, sold):
    arm, recorded_outcome = find_visit(database, visit)
    if arm is None:
        raise ValueError(f"visit is {visit!r}, which has not been sent to /ask")
    if not isinstance(sold, bool):
        raise ValueError(f"sold is {sold!r}, but must be true or false")
    if recorded_outcome is None:
        policy = load_policy(database)
        policy.tell(arm, PRICES[arm] * sold)
        save_policy(database, policy)
        database.execute("UPDATE visits SET sold = ? WHERE visit = ?", [sold, visit])
    elif recorded_outcome != sold:
        raise ValueError(f"sold is {sold}, but visit {visit!r} is already recorded with sold={bool(recorded_outcome)}")
    return {"counted": recorded_outcome is None}


def handle_status(database):
    result = load_policy(database).result()
    return {
        "best_price": PRICES[result.best_arm],
        "in_doubt": [PRICES[arm] for arm in result.in_doubt],
        "stopping_cost": result.stopping_cost,
        "told": int(result.pulls.sum()),
        "pending": int(result.pending.sum()),
    }


ROUTES = {"/ask": handle_ask, "/tell": handle_tell, "/status": handle_status}


class Handler(BaseHTTPRequestHandler):
    timeout = 10

    def do_POST(self):
        try:
            length = int(self.headers.get("Content-Length", 0))
            if self.path not in ROUTES or not 0 <= length <= MAX_REQUEST_BYTES:
                raise ValueError(f"post at most {MAX_REQUEST_BYTES} bytes to one of {', '.join(ROUTES)}")
            request = json.loads(self.rfile.read(length))
            with open_transaction(self.server.database_path) as database:
                status_code, response = 200, ROUTES[self.path](database, **request)
        except (ValueError, TypeError, RecursionError) as error:
            status_code, response = 400, {"error": str(error)}
        self.send_response(status_code)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(response).encode())


def serve(path, port):
    # A throwaway policy loads the kernels now, so that they do not load while this worker holds the write lock.
    warmup_policy = create_policy()
    for _ in range(300):
        warmup_policy.tell(warmup_policy.ask(), 0)
    with open_transaction(path) as database:
        create_tables(database)
    with HTTPServer(("127.0.0.1", port), Handler) as server:
        server.database_path = path
        print(server.server_port, flush=True)
        server.serve_forever()


if __name__ == "__main__":
    serve(sys.argv[1], int(sys.argv[2]))
