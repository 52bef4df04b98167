"""Assortments and prices for the stores of a chain."""
