"""Shared utilities: validation, errors, result classes, atomic writes, plotting, replications and threads."""
