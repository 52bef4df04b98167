"""Inference for experiments: weight estimates, the optimal assortment, and their uncertainty."""
