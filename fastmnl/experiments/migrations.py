"""Convert a saved experiment of format 2 to format 3. The rules of `io/state/migrations.py` apply."""

import numpy as np

from fastmnl.io.state.migrations import Values


def migrate_experiment_2(fields: Values, arrays: Values) -> None:
    """Format 2 kept no asks, no delays and no earlier plans. The reported offers replace those plans."""
    offer_counts = arrays["offers_by_round"]
    starts = arrays["told_starts"]
    customers = np.diff(np.append(0, arrays["told_purchases"].cumsum())[starts]) + arrays["told_no_purchases"]
    closed_count = int(offer_counts.sum())
    entry_count = starts[closed_count]
    start_times = np.append(0, customers.cumsum())[np.append(0, offer_counts.cumsum())]
    arrays |= {
        "archive_starts": np.append(starts[:closed_count], entry_count + arrays["plan_starts"]),
        "archive_items": np.append(arrays["told_items"][:entry_count], arrays["plan_items"]),
        "archive_customers": np.append(customers[:closed_count], arrays["plan_customers"]),
        "archive_offers_by_round": np.append(offer_counts, arrays["plan_customers"].size),
        # The labels of earlier sheets identify no round, so their rounds are inferred from the items.
        "archive_revisions": np.full(start_times.size, fields["revision"]),
        "archive_has_inferred_rounds": np.array(True),
        "archive_preserves_order": np.array(True),
        "delay_clock": np.array(customers.sum()),
        "delay_histogram": np.zeros((2, 224), np.int64),
        "round_start_times": start_times,
        "round_asked": np.zeros(start_times.size, np.int64),
        "round_reported": np.diff(start_times, append=customers.sum()),
        "round_corrections": np.zeros(start_times.size, np.int64),
        "round_ask_limit": np.array(arrays["plan_customers"].sum()),
        "round_follows_asks": np.array(False),
        "retraction_pairs": np.zeros((0, 2), np.int64),
        "retraction_counts": np.zeros(2, np.int64),
    }
