"""Instances and helpers that the tests of several modules share."""

import io

import numpy as np
import pandas as pd

from fastmnl import Experiment, Market, ask_sheet, optimize
from tests.support import catalogs, experiment_scenarios as scenarios

REVENUES = np.array([9.0, 8, 7, 6, 5, 4, 3, 1])
WEIGHTS = np.array([0.05, 0.3, 0.1, 0.7, 0.9, 0.2, 0.5, 0.8])
OPTIMAL_ITEMS = optimize(REVENUES, WEIGHTS, 3).items.tolist()
NAMES = ["Mug", "Cap", "Pen", "Tote"]
NAMED_REVENUES = [9, 7, 3, 8]
NAMED_WEIGHTS = [0.2, 0.5, 0.9, 0.01]
PROBLEM = (*catalogs.draw_retail(np.random.default_rng(3), 20), 4)


def run_ask_tell_loop(experiment, market):
    offers = []
    while not experiment.done:
        for offer in experiment.ask():
            experiment.tell(offer.items, *market.show(offer.items, offer.customers))
            offers.append(offer)
    return offers


def create_named_experiment(**options):
    return Experiment(NAMED_REVENUES, 2, 20_000, seed=0, names=NAMES, **options)


def fill_sheet(experiment, seed=0):
    market = Market(REVENUES, WEIGHTS, seed)
    purchase_counts = [np.append(*market.show(offer.items, offer.customers)) for offer in experiment.ask()]
    return pd.DataFrame(ask_sheet(experiment)).assign(purchases=np.concatenate(purchase_counts))


def corrupt_first_count(sheet):
    return sheet.assign(purchases=sheet.purchases.where(sheet.index != 0, 987_654))


def compute_mean_loss(family, item_count, budget, method="adaptive", features=None, runs=5):
    return np.mean(
        [scenarios.evaluate_on_market(family, item_count, 20, budget, method, run, features) for run in range(runs)]
    )


def reload_experiment(experiment):
    file = io.BytesIO()
    experiment.save(file)
    return Experiment.load(io.BytesIO(file.getvalue()))


def count_customers_by_round(experiment):
    history = experiment._state.observations.store.get_history()
    return dict(zip(history.round_indices.tolist(), np.bincount(history.rounds, history.customers), strict=True))
