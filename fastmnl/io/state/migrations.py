"""Convert the header fields and arrays of each released format to the next one.

A migration uses only literal keys and constants, so that no change to the classes can alter its result. It updates
the two dicts in place, and has no other effect.
"""

import unicodedata
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmnl._utils import checks

type Values = dict[str, Any]


def _migrate_demand_1(fields: Values, arrays: Values) -> None:
    """Format 1 did not count the dropped rows of the log."""
    values = fields["values"]
    values["dropped_rows"] = {}
    if "refined_names" in values:
        values["refined_dropped_rows"] = {}


def _migrate_experiment_1(fields: Values, arrays: Values) -> None:
    """Format 1 stored some arrays by position, and its commands kept the names and their counters in the metadata."""
    arrays |= zip(("purchases", "declines", "shown_alone"), arrays.pop("totals"), strict=True)
    if "sar_counters" in arrays:
        counters = arrays.pop("sar_counters").reshape(-1, 1)
        arrays |= zip(("sar_round", "sar_budget", "sar_waiting", "sar_cap_exceeded"), counters, strict=True)

    # Format 1 stored no rounds and no sales by offer, so all of its observations become undated.
    revenues = checks.check_finite("revenues", arrays["revenues"])
    pools_singletons = fields["settings"]["method"] == "sar"
    singleton_counts = checks.check_integers("totals", arrays["shown_alone"])
    singletons = np.flatnonzero(singleton_counts * (not pools_singletons))
    sizes = [arrays["sizes"], np.diff(arrays["plan_starts"]), np.ones_like(singletons)]
    empty_keys = ("told_items", "told_purchases", "told_no_purchases", "offers_by_round")
    arrays |= dict.fromkeys((*empty_keys, "include", "groups", "group_limits"), np.empty(0, np.int64)) | {
        "shown_alone": singleton_counts * pools_singletons,
        "past_purchases": np.zeros(revenues.size),
        "tilt": np.zeros(2),
        "undated_starts": np.append(0, np.concatenate(sizes).cumsum()),
        "undated_items": np.concatenate([arrays["items"], arrays["plan_items"], singletons]),
        "undated_customers": np.concatenate([arrays["customers"], arrays["plan_told"], singleton_counts[singletons]]),
        "told_starts": np.zeros(1, np.int64),
        "plan_reported": arrays["plan_told"] > 0,
        "round_in_parts": np.array(False),
    }
    logs = np.log(revenues, out=np.zeros(revenues.size), where=revenues > 0)
    median = np.quantile(logs[revenues > 0], 0.5, method="higher") if (revenues > 0).any() else 0.0
    arrays["log_revenues"] = np.where(revenues > 0, logs.clip(median - 4, median + 4), median)

    files, updates = fields["metadata"].get("files"), fields["metadata"].get("updates")
    revision = (len(files) if isinstance(files, list) else 0) + (max(updates, 0) if isinstance(updates, int) else 0)
    fields.update(fields["trial"], revision=revision, features=None)
    fields["names"] = _extract_names(fields["metadata"], revenues.size)
    fields["rules"] = {"labels": [], "default_limit": 2**62, "column": None}
    fields["past_income"] = revenues @ arrays["purchases"] - fields["earned"]


def _migrate_policy_1(fields: Values, arrays: Values) -> None:
    """Format 1 stored the policy as a number, and several values by position in each of four arrays."""
    cell_keys = ("memory_rewards", "memory_counts", "memory_fitted_counts", "memory_table")
    arm_keys = ("pulls", "pending", "log_asked", "weights", "mean", "own_mean", "lowest", "highest", "changed", "rate")
    test_keys = ("alpha", "constant", "scale", "intercept", "tuned_at")
    clock_keys = ("round", "reports", "best", "explorations", "next_audit", "refreshed_at", "next_fit")
    arrays |= zip(cell_keys, arrays.pop("cells"), strict=True)
    arrays |= {f"memory_{key}": arrays.pop(key) for key in ("loads", "terms", "cuts")}
    arrays["memory_arms"] = dict(zip(arm_keys, arrays.pop("arms"), strict=True))
    arrays["memory_tests"] = dict(zip(test_keys, arrays.pop("tests"), strict=True))
    arrays["memory_weights"] = arrays["memory_arms"].pop("weights")
    fields["policy"] = {0: "dusa", 1: "dualindex", 2: "ossb", 3: "klucb", 4: "thompson"}[fields.pop("rule")]
    fields["clock"] = dict(
        zip((*clock_keys, "regret_to_refresh", "epsilon"), arrays.pop("clock").tolist(), strict=True)
    )

    # New in format 2: no arm is paused, and the history has no change point.
    arm_count = len(arrays["rewards"])
    arrays["memory_told"] = arrays["memory_counts"]
    arrays["memory_arms"] |= dict.fromkeys(("first_asked", "rechecked", "paused", "closed"), np.zeros(arm_count))
    arrays.update(history_told=np.zeros((1, *arrays["rewards"].shape)), history_pending=np.zeros((1, arm_count)))
    fields.update(names=_extract_names(fields["metadata"], arm_count), any_amount=False, history_cuts=[])
    fields["history_lateness"] = {"sales": False, "no_sales": False, "lag": 0.0}
    fields["clock"] |= dict.fromkeys(("pooled_at", "on_trial", "suspect", "recheck_arm", "recheck_until"), 0)
    fields["clock"]["next_review"] = 0 if fields["policy"] == "dualindex" else 1e300


def _migrate_policy_2(fields: Values, arrays: Values) -> None:
    """Policies of format 2 ran the safeguarded algorithms on the Newton kernel."""
    fields.update(solver="newton", solver_counts={}, variant="safeguarded")
    fields["clock"]["solved_round"] = 0


def _migrate_policy_3(fields: Values, arrays: Values) -> None:
    """Format 3 stored snapshots of the cumulative counts, without event times. Their differences become periods."""
    clock = fields["clock"]
    arms = arrays["memory_arms"]
    arms = {key: arms[key] for key in (arms if isinstance(arms, dict) else arms.dtype.names)}
    arrays["memory_arms"] = arms | {"unreported": arms["pending"]}
    observed = np.concatenate([arrays.pop("history_told"), arrays["memory_told"][None]])
    asked = observed.sum(axis=2) + np.vstack([arrays.pop("history_pending"), arms["pending"]])
    change_points = fields.pop("history_cuts")
    if observed[0].any():
        # The counts before the first snapshot had been discarded, so they form an epoch of their own.
        observed, asked = (np.insert(totals, 0, 0, axis=0) for totals in (observed, asked))
        change_points = [row + 1 for row in (0, *change_points)]
    count = len(observed) - 1
    # The columns are the tick, two times, five totals of dated and corrected reports, the asks and the reports.
    arrays["periods"] = np.column_stack(
        [
            np.arange(count),
            np.full((count, 2), np.nan),
            np.zeros((count, 5)),
            np.diff(np.minimum.accumulate(asked[::-1])[::-1], axis=0),
            np.diff(observed, axis=0).reshape(count, -1),
        ]
    )
    arrays["delay_counts"] = np.zeros((625, 2))
    fields.update(change_points=change_points, is_calendar=None, tabulated_tick=0.0, retractions=[])

    # Counts that were imputed under a guessed delay model are stale.
    lateness = fields.pop("history_lateness")
    is_imputed = bool(lateness["sales"] or lateness["no_sales"])
    next_review = clock.pop("next_review")
    follows_demand = next_review < 1e300
    clock |= {"tick": count, "asked_at": -1, "is_censored": 0, "uses_curve": 0, "stale_count": int(is_imputed)}
    clock |= {"follows_demand": int(follows_demand), "is_adjusted": int(is_imputed or bool(change_points))}
    clock["next_update"] = clock["round"] - clock["reports"] + next_review if follows_demand else 0


def _extract_names(metadata: Values, count: int) -> list[str] | None:
    """Return `count` distinct names from `metadata["names"]`, padded with indices, or None if it holds other data."""
    names = metadata.get("names")
    if not isinstance(names, list) or len(names) > count or not all(isinstance(name, str) for name in names):
        return None
    names = names + [str(index) for index in range(len(names), count)]
    return names if len({unicodedata.normalize("NFC", name).replace("\xa0", " ") for name in names}) == count else None


MIGRATIONS: dict[tuple[str, int], Callable[[Values, Values], None]] = {
    ("demand", 1): _migrate_demand_1,
    ("experiment", 1): _migrate_experiment_1,
    ("policy", 1): _migrate_policy_1,
    ("policy", 2): _migrate_policy_2,
    ("policy", 3): _migrate_policy_3,
}
"""By the kind of state and the format version that the function reads."""
