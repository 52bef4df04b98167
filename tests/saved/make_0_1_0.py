"""Write tests/saved/0.1.0/. Run it with fastmnl 0.1.0 only: the files represent its users' saved state.

Each state comes with what 0.1.0 itself reported about it, in facts.json.
"""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import fastmnl
from fastmnl import structured

REVENUES = [9, 8, 7, 6, 5, 4, 3, 1]
WEIGHTS = [0.05, 0.3, 0.1, 0.7, 0.9, 0.2, 0.5, 0.8]
PRICES = np.array([4.0, 6, 8, 10])
SALE_PROBABILITIES = np.array([0.5, 0.42, 0.25, 0.1])


def save_experiment(method):
    """Save an experiment with past sales, an added item and a sold-out item, in the middle of a round."""
    past_fit = fastmnl.fit_weights([[0, 1], [1, 2]], n_items=8, purchases=[[5, 30], [15, 5]], no_purchases=[100, 50])
    experiment = fastmnl.Experiment(REVENUES, 3, 60_000, method, seed=0, past_sales=past_fit)
    experiment.add_items([6.5])
    experiment.set_available([5], False)
    market = fastmnl.Market([*REVENUES, 6.5], [*WEIGHTS, 0.15], seed=1)
    for _ in range(1 if method == "equal" else 12):
        offer = experiment.ask()[0]
        experiment.tell(offer.items, *market.show(offer.items, offer.customers))
    experiment.tell([0, 3], [2, 11], 17)
    experiment.metadata["shop"] = "Nord"
    experiment.save(f"{method}.npz")
    return {
        "customers": experiment.customers,
        "available": experiment.available.tolist(),
        "revenues": experiment.revenues.tolist(),
        "open_offers": [[offer.items.tolist(), offer.customers] for offer in experiment.ask()],
        "weights": experiment.result().weights.tolist(),
    }


def save_policy(name, policy_class, structure):
    """Save a policy with pending pulls."""
    policy = policy_class(np.column_stack([np.zeros(4), PRICES]), structure, seed=0)
    rng = np.random.default_rng(2)
    for _ in range(3000):
        arm = policy.ask()
        policy.tell(arm, PRICES[arm] * (rng.random() < SALE_PROBABILITIES[arm]))
    policy.ask(7)
    policy.metadata["shop"] = "Nord"
    policy.save(f"{name}.npz")
    facts = {field: getattr(policy, field) for field in ("explorations", "conic_solves", "refreshes", "contradicted")}
    facts |= {field: getattr(policy, field).tolist() for field in ("counts", "pending", "rewards")}
    return facts | {"kind": policy_class.__name__, "next_arms": policy.ask(20).tolist()}


def run_command(*arguments):
    subprocess.run([sys.executable, "-m", "fastmnl", *arguments], check=True)


def fill_column(path, column, get_value):
    with open(path, newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(row | {column: get_value(index, row)} for index, row in enumerate(rows))


def save_commands():
    """Save states with the commands' ingestion records: by label, by file digest, and with --add."""
    Path("catalog.csv").write_text("item,revenue\nCafé,9\n007,8\nMug,7\nCap,6\nPen,5\n", "utf-8")
    run_command("experiment", "new", "told-experiment.npz", "catalog.csv", "-k", "2", "--budget", "9000")
    run_command("experiment", "ask", "told-experiment.npz", "-o", "sheet.csv")
    fill_column("sheet.csv", "purchases", lambda index, row: 60 if row["item"] == "(no purchase)" else 10 + index)
    run_command("experiment", "tell", "told-experiment.npz", "sheet.csv")
    Path("added.csv").write_text("offer,item,purchases,customers\nS1-1,Mug,3,20\nS1-1,007,4,20\n")
    run_command("experiment", "tell", "told-experiment.npz", "added.csv", "--add")
    run_command("experiment", "update", "told-experiment.npz", "--sold-out", "Pen", "--add-item", "Tote=6.5")

    Path("arms.csv").write_text("arm,reward\nlow,4\nmid,6.5\nhigh,8\n")
    run_command("bandit", "new", "told-policy.npz", "arms.csv", "--structure", "monotone")
    run_command("bandit", "ask", "told-policy.npz", "--count", "6", "-o", "pulls.csv")
    arm_rewards = {"low": 4, "mid": 6.5, "high": 0}
    fill_column("pulls.csv", "reward", lambda index, row: arm_rewards[row["arm"]] if index < 5 else "")
    run_command("bandit", "tell", "told-policy.npz", "pulls.csv")
    Path("day.csv").write_text("arm,reward,count\nlow,4,5\nlow,0,5\nmid,6.5,2\nmid,0,8\n")
    run_command("bandit", "tell", "told-policy.npz", "day.csv")
    for temporary_path in ("catalog.csv", "arms.csv", *Path().glob(".*.lock")):
        os.remove(temporary_path)


if __name__ == "__main__":
    if fastmnl.__version__ != "0.1.0":
        sys.exit("these files must come from fastmnl 0.1.0")
    os.chdir(Path(__file__).with_name("0.1.0"))
    monotone = structured.MonotoneDemand()
    policies = {
        "dualindex": (structured.DualIndex, monotone),
        "dusa": (structured.DUSA, monotone),
        "ossb": (structured.OSSB, structured.Lipschitz(PRICES, 0.6)),
        "klucb": (structured.KLUCB, None),
        "thompson-policy": (structured.Thompson, None),
        "dualindex-cone": (structured.DualIndex, structured.ConeConstraint(np.eye(4), [2, 2.5, 2, 1], 2.0)),
    }
    facts = {
        "experiments": {method: save_experiment(method) for method in ("adaptive", "sar", "equal", "thompson", "ucb")},
        "policies": {name: save_policy(name, *settings) for name, settings in policies.items()},
    }
    Path("facts.json").write_text(json.dumps(facts) + "\n")
    save_commands()
