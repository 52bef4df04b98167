"""Seeded catalogs of retail chains, and brute force over their plans."""

from itertools import combinations

import numpy as np
import pandas as pd

FAMILIES = {
    # The spread of item popularity, of a store's weights around it and of its margins; the total weight of all items.
    "regional": (1.0, 0.5, 0.1, 10),
    "similar": (0.5, 0.2, 0.02, 5),
    "diverse": (1.0, 1.0, 0.2, 10),
    "saturated": (1.0, 0.5, 0.1, 200),
    "long tail": (2.0, 0.7, 0.05, 30),
    "rare purchases": (0.7, 0.7, 0.3, 0.5),
}


def build_chain_frame(store_count, item_count, seed, family="regional", string_names=True):
    """Return a catalog with a row per store and item. The family "independent" has nothing in common between stores."""
    rng = np.random.default_rng(seed)
    shape = (store_count, item_count)
    if family == "independent":
        revenues, weights = rng.uniform(1, 10, shape), rng.uniform(0, 20 / item_count, shape)
    else:
        popularity, taste, margin, total = FAMILIES[family]
        weights = rng.lognormal(0, popularity, item_count) * rng.lognormal(0, taste, shape)
        weights *= total / weights.sum(axis=1).mean()
        revenues = rng.uniform(1, 10, item_count) * rng.lognormal(0, margin, shape)
    stores, items = np.arange(store_count), np.arange(item_count)
    if string_names:
        stores, items = np.array([f"store {i}" for i in stores], object), np.array([f"item {i}" for i in items], object)
    return pd.DataFrame(
        {
            "store": stores.repeat(item_count),
            "item": np.tile(items, store_count),
            "revenue": revenues.ravel(),
            "weight": weights.ravel(),
            "customers": rng.integers(500, 5000, store_count).repeat(item_count),
        }
    )


def enumerate_store_values(frame, compute_value=None):
    """Return the items, all their subsets as a mask, and each subset's total per store, which is -inf if infeasible.

    `compute_value(rows, offered)` replaces the MNL revenue per customer of one store's `rows`.
    """
    items = list(dict.fromkeys(frame["item"]))
    subsets = (np.arange(2 ** len(items))[:, None] >> np.arange(len(items))) % 2 == 1
    values = []
    for _, rows in frame.groupby("store", sort=False):
        offered = subsets[:, [items.index(item) for item in rows["item"]]]
        is_feasible = (offered & np.array(rows.get("available", True), bool)).sum(axis=1) == subsets.sum(axis=1)
        is_feasible &= offered.sum(axis=1) <= np.max(rows.get("capacity", len(items)))
        is_feasible &= (offered >= np.array(rows.get("include", False), bool)).all(axis=1)
        if compute_value is None:
            revenues = (
                offered @ (rows["revenue"] * rows["weight"]).to_numpy() / (1 + offered @ rows["weight"].to_numpy())
            )
        else:
            revenues = compute_value(rows, offered)
        values.append(np.where(is_feasible, revenues * rows["customers"].iloc[0], -np.inf))
    return items, subsets, np.array(values)


def find_best_core_total(subsets, values, size):
    cores = combinations(range(subsets.shape[1]), size)
    return max(values[:, subsets[:, core].all(axis=1)].max(axis=1).sum() for core in map(list, cores))


def find_best_cluster_total(values, count):
    """Try every assignment of the stores to `count` clusters."""
    clusters = np.indices([count] * len(values)).reshape(len(values), -1).T
    return max(sum(values[row == cluster].sum(axis=0).max() for cluster in range(count)) for row in clusters)


def draw_chain_sales(seed=0):
    """Return 40 weeks of sales of 5 items in 3 stores, whose regular prices differ and are sometimes discounted."""
    rng = np.random.default_rng(seed)
    stores, weeks, items = np.indices((3, 40, 5))
    regular_prices = 3 + 0.4 * items + 0.1 * stores
    prices = (regular_prices * rng.choice([1, 0.9, 0.75], stores.shape, p=[0.7, 0.15, 0.15])).round(2)
    weights = np.exp(2 + rng.normal(0, 0.4, (3, 1, 5)) - 3 * np.log(prices))
    customers = 2000 * (1 + stores)
    columns = {
        "store": np.array([*"ABC"])[stores],
        "week": 1 + weeks,
        "item": np.char.add("item ", items.astype(str)),
        "brand": np.array([*"xy"])[items % 2],
        "price": prices,
        "cost": 2 + 0.3 * items,
        "customers": customers,
        "units": rng.poisson(customers * weights / (1 + weights.sum(axis=2, keepdims=True))),
    }
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()})
