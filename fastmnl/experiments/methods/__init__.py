"""Allocation methods, which plan the rounds of an experiment."""
