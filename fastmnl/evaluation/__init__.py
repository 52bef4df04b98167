"""Counterfactual evaluation of a proposed assortment and prices."""
