"""Accuracy of the regret lower bound, and regret of the bandit policies."""

from functools import partial

import numpy as np
import pytest

from bench.bandit_runs import compute_mean, simulate_runs
from bench.conic_baselines import compute_primal_bounds
from bench.measure import format_family
from fastmnl import structured
from fastmnl.plots import plot_regrets
from tests.support import bandits

FAMILIES = bandits.CLOSED_FORM_FAMILIES + bandits.NUMERICAL_FAMILIES


def evaluate_bound(index):
    """Return whether the bound of instance `index` is certified, and its maximum relative error by the oracle."""
    rng = np.random.default_rng([2027, index])
    instance = FAMILIES[index % len(FAMILIES)](
        rng, 100 if index < len(FAMILIES) else round(3 * (100 / 3) ** rng.random())
    )
    bound = structured.lower_bound(*instance[:3])
    if bound.status != "optimal":
        return False, np.inf
    bracket = (
        [instance.closed_form] if instance.closed_form is not None else compute_primal_bounds(instance, bound.rates)
    )
    return True, max(abs(bound.value - end) for end in bracket) / (bound.value or 1)


def test_bound_accuracy(record_row, pool):
    outcomes = np.array(list(pool.map(evaluate_bound, range(1000))))
    print("not confirmed:", {int(i): outcomes[i].tolist() for i in np.flatnonzero(~(outcomes[:, 1] <= 1e-3))})
    for start, family in enumerate(FAMILIES):
        certified, errors = outcomes[start :: len(FAMILIES)].T
        oracle = "closed form" if family in bandits.CLOSED_FORM_FAMILIES else "primal in CVXPY"
        row = {
            "Structure": format_family(family),
            "Instances": errors.size,
            "Certified": int(certified.sum()),
            "Oracle": oracle,
        }
        record_row("bound-accuracy", row | {"Confirmed within 0.1%": int((errors <= 1e-3).sum())})


def draw_instances(family, arm_count, count):
    return [family(np.random.default_rng([2027, seed]), arm_count) for seed in range(count)]


def draw_separated_instances(family, arm_count, count):
    """Draw `count` instances whose two largest means differ by at least 0.05."""
    return [
        instance
        for instance in draw_instances(family, arm_count, 40 * count)
        if np.diff(np.sort(instance.means))[-1] >= 0.05
    ][:count]


DUSA_FAMILIES = {
    "tent": None,
    "Lipschitz": bandits.draw_lipschitz,
    "prices": bandits.draw_prices,
    "linear": bandits.draw_linear,
    "dispersion": bandits.draw_dispersion,
    "no structure": bandits.draw_unstructured,
}


def draw_dusa_instances(name, arm_count, count):
    if name == "tent":
        return [bandits.make_tent_instance(arm_count)] * count
    return draw_separated_instances(DUSA_FAMILIES[name], arm_count, count)


@pytest.mark.parametrize(("name", "arm_count"), list(zip(DUSA_FAMILIES, (17, 8, 6, 20, 8, 10), strict=True)))
def test_dusa_regret_against_lower_bound(record_row, pool, name, arm_count):
    instances = draw_dusa_instances(name, arm_count, 30)
    bound = np.mean([structured.lower_bound(*instance[:3]).value for instance in instances])
    runs = {
        horizon: simulate_runs(pool, structured.DUSA, instances, int(float(horizon)))
        for horizon in ("2.5e3", "5e4", "1e6")
    }
    row = {"Instances": f"{name}, {arm_count} arms", "Mean C(P)": f"{bound:.1f}"}
    row |= {
        f"Regret / C(P) log T, T = {horizon}": f"{compute_mean(runs[horizon]) / bound / np.log(float(horizon)):.2f}"
        for horizon in ("5e4", "1e6")
    }
    refreshes = ", ".join(f"{compute_mean(policy_runs, 'refreshes'):.0f}" for policy_runs in runs.values())
    record_row("dusa", row | {"Refreshes by T = 2.5e3, 5e4, 1e6": refreshes})


@pytest.mark.parametrize(("name", "arm_count"), list(zip(DUSA_FAMILIES, (9, 8, 6, 10, 8, 10), strict=True)))
def test_dusa_variants(record_row, pool, name, arm_count):
    instances = draw_dusa_instances(name, arm_count, 10)
    policies = {
        "DUSA, paper": partial(structured.DUSA, variant="paper", solver="newton"),
        "DUSA, safeguarded": structured.DUSA,
        "Thompson": structured.Thompson,
        "DualIndex": structured.DualIndex,
    }
    runs = {label: simulate_runs(pool, policy, instances, 10**4) for label, policy in policies.items()}
    row = {"Instances": f"{name}, {arm_count} arms"}
    for label, policy_runs in runs.items():
        regrets = [run.regret for run in policy_runs]
        row[label] = f"{np.mean(regrets):.0f} ± {np.std(regrets, ddof=1) / np.sqrt(len(regrets)):.0f}"
    variant_runs = [runs["DUSA, paper"], runs["DUSA, safeguarded"]]
    for column, field in {"Solves": "refreshes", "Failed solves": "failures"}.items():
        row[f"{column}: paper, safeguarded"] = ", ".join(
            f"{compute_mean(variant, field):,.0f}" for variant in variant_runs
        )
    record_row("dusa-variants", row)


def test_regret(record_row, pool, plot_directory):
    policy_classes = [structured.DualIndex, structured.DUSA, structured.OSSB, structured.Thompson, structured.KLUCB]
    cases = {
        "Lipschitz (tent)": [bandits.make_tent_instance()] * 60,
        "Lipschitz": draw_instances(bandits.draw_lipschitz, 20, 60),
        "linear": draw_instances(bandits.draw_linear, 20, 60),
        "prices (logistic)": [bandits.make_logistic_price_instance()] * 60,
        "prices": draw_instances(bandits.draw_prices, 20, 60),
        "dispersion": draw_instances(bandits.draw_dispersion, 10, 60),
        "no structure": draw_instances(bandits.draw_unstructured, 10, 60),
    }
    results = {
        name: {
            policy_class.__name__: simulate_runs(pool, policy_class, instances, 10**5)
            for policy_class in policy_classes
        }
        for name, instances in cases.items()
    }
    for name, runs in results.items():
        row = {"Instances": f"{name}, {len(cases[name][0].rewards)} arms"} | {
            label: f"{compute_mean(policy_runs):.0f}" for label, policy_runs in runs.items()
        }
        row["DualIndex / Thompson"] = f"{compute_mean(runs['DualIndex']) / compute_mean(runs['Thompson']):.2f}"
        record_row(
            "regret",
            row | {"Failed refreshes": str(sum(run.failures for policy_runs in runs.values() for run in policy_runs))},
        )
    plot_regrets({name: results[name] for name in ("linear", "Lipschitz", "dispersion")}, plot_directory / "regret.png")
