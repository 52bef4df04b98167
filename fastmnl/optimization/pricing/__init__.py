"""Joint assortment and price optimization."""
