"""Compare the plans and their bounds with brute force."""

import numpy as np
import pytest

import fastmnl
from fastmnl.optimization.stores import clusters, core
from tests.support.chains import (
    FAMILIES,
    build_chain_frame,
    enumerate_store_values,
    find_best_cluster_total,
    find_best_core_total,
)


def build_small_chain(seed):
    """Return shuffled, ragged stores with their own capacities, availability, included items and some losses."""
    rng = np.random.default_rng(seed)
    family = [*FAMILIES, "independent"][seed % (len(FAMILIES) + 1)]
    frame = build_chain_frame(rng.integers(2, 6), rng.integers(5, 9), seed, family)
    frame["revenue"] -= rng.choice([0, 3])
    frame["capacity"] = frame["store"].map({store: rng.integers(3, 6) for store in frame["store"].unique()})
    frame["available"] = rng.random(len(frame)) > rng.choice([0, 0.06])
    frame["include"] = frame["available"] & (rng.random(len(frame)) < rng.choice([0, 0.05]))
    frame["width"] = rng.integers(1, 5, len(frame))
    return frame.sample(frac=rng.choice([1, 0.95]), random_state=seed)


def compute_mnl_revenues(rows, offered, column="weight"):
    return offered @ (rows["revenue"] * rows[column]).to_numpy() / (1 + offered @ rows[column].to_numpy())


def build_variant(seed, variant):
    """Return a catalog, the keywords of a variant of the problem, and its objective per customer."""
    frame, rng = build_small_chain(seed), np.random.default_rng(seed)
    if variant == "rules":

        def compute_value(rows, offered):
            is_feasible = (offered @ rows["width"].to_numpy() <= 10) & (offered.sum(axis=1) >= 2)
            return np.where(is_feasible, compute_mnl_revenues(rows, offered), -np.inf)

        return frame, {"rules": [fastmnl.Rule("width", at_most=10)], "min_size": 2}, compute_value
    if variant == "stability":
        frame["current"] = rng.random(len(frame)) < 0.3

        def compute_value(rows, offered):
            previous = (rows["current"] & rows["available"]).to_numpy()
            value = compute_mnl_revenues(rows, offered) - 0.05 * (offered != previous).sum(axis=1)
            return np.where((offered & ~previous).sum(axis=1) <= 3, value, -np.inf)

        return frame, {"stability": fastmnl.Stability(max_additions=3, change_cost=0.05)}, compute_value
    if variant == "segments":
        frame = frame.rename(columns={"weight": "segment_1_weight"})
        frame = frame.assign(segment_2_weight=rng.random(len(frame)), segment_1_share=0.4, segment_2_share=0.6)

        def compute_value(rows, offered):
            first, second = (compute_mnl_revenues(rows, offered, f"segment_{k}_weight") for k in (1, 2))
            return 0.4 * first + 0.6 * second

        return frame, {}, compute_value
    return frame, {}, None


def check_plan(plan, frame, items, subsets, values):
    """Recompute the plan's total, which is -inf if it violates a constraint."""
    total = 0
    for store, store_values in zip(frame["store"].unique(), values, strict=True):
        names = plan.assortments[store].names
        assert set(plan.core_names) <= set(names)
        total += store_values[(subsets == np.isin(items, names)).all(axis=1)].item()
    assert plan.net_revenue == pytest.approx(total)


CASES = [(seed, "mnl") for seed in range(30)]
CASES += [(seed, variant) for seed in range(30, 35) for variant in ("rules", "stability", "segments")]


@pytest.mark.parametrize(("seed", "variant"), CASES)
def test_plans_match_brute_force(seed, variant):
    frame, keywords, compute_value = build_variant(seed, variant)
    items, subsets, values = enumerate_store_values(frame, compute_value)
    if np.isinf(values.max(axis=1)).any():
        assert len(fastmnl.optimize_stores(frame, **keywords).failures) == np.isinf(values.max(axis=1)).sum()
        return
    size, count = 1 + seed % 3, 1 + seed % 2 + (seed % 5 == 0)
    for coupling, expected in (
        ({}, values.max(axis=1).sum()),
        ({"core_size": size}, find_best_core_total(subsets, values, size)),
        ({"max_assortments": count}, find_best_cluster_total(values, count)),
    ):
        if expected == -np.inf:
            with pytest.raises(fastmnl.InfeasibleError):
                fastmnl.optimize_stores(frame, **keywords, **coupling)
            continue
        plan = fastmnl.optimize_stores(frame, gap=0, **keywords, **coupling)
        check_plan(plan, frame, items, subsets, values)
        assert (plan.net_revenue, plan.upper_bound) == pytest.approx((expected, expected))
        assert len(plan.core_names) == coupling.get("core_size", 0)
        assert len({frozenset(best.names) for best in plan.assortments.values()}) <= coupling.get("max_assortments", 9)


@pytest.mark.parametrize("seed", range(40))
def test_lagrangian_bound_is_never_below_the_optimum(seed, monkeypatch):
    bounds, iterate = [], core.CoreRelaxation.iterate

    def record_bound(*arguments):
        bound, proposal = iterate(*arguments)
        bounds.append(bound)
        return bound, proposal

    monkeypatch.setattr(core.CoreRelaxation, "iterate", record_bound)
    frame = build_chain_frame(6, 8, seed, [*FAMILIES, "independent"][seed % 7])
    frame["revenue"] *= np.random.default_rng(seed).uniform(-0.2, 2, len(frame))
    frame["include"] = (frame.index % 11 == 0) & (seed % 2 == 0)
    frame["capacity"] = 4 + seed % 3
    fastmnl.optimize_stores(frame, core_size=3, gap=0)
    assert min(bounds) >= find_best_core_total(*enumerate_store_values(frame)[1:], 3) * (1 - 1e-12)


@pytest.mark.parametrize("seed", range(10))
def test_limited_searches_keep_valid_bounds(seed, monkeypatch):
    frame = build_chain_frame(5, 9, seed, "diverse").assign(capacity=4)
    items, subsets, values = enumerate_store_values(frame)
    plan = fastmnl.optimize_stores(frame, core_size=3, work_limit=1e-3 * (seed + 1))
    check_plan(plan, frame, items, subsets, values)
    assert plan.upper_bound >= find_best_core_total(subsets, values, 3) * (1 - 1e-12)

    monkeypatch.setattr(clusters, "_MAX_POOL_SIZE", 0)
    plan, optimum = fastmnl.optimize_stores(frame, max_assortments=2), find_best_cluster_total(values, 2)
    check_plan(plan, frame, items, subsets, values)
    assert plan.upper_bound >= optimum * (1 - 1e-12)
    assert plan.total_revenue >= 0.99 * optimum
