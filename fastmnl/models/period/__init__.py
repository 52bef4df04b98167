"""The demand model for sales by period."""
