"""Catalogs, sales logs, offer sets and design matrices."""
