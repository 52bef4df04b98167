"""Assortment and price optimization under a known choice model."""
