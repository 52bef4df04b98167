"""Read tables of results, and count each pull once, in the period of its ask, with a bounded amount of state.

`pull_log` handles the labels that `ask_sheet` has issued, `export_log` tables without labels, and `IngestionLog` other
labels. Each keeps its records in the policy's `metadata`, and returns the `Booking`s that the policy must apply.
"""
