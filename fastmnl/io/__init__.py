"""Readers, writers and parsers for tables, and saved state."""
