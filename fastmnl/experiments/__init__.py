"""Fixed-budget pure exploration in MNL bandits: identify the optimal assortment within a budget of customers."""
