"""Estimation of the demand model for sales by period."""
