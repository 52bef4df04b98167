"""Validation of cardinality constraints and linear rules."""
