"""The bandit policies: one module each, derived from `base.Policy` and listed in `registry`."""
