"""Assortments that stay close to a previous plan.

arguments  the public `Stability`, and its validated form
named      the previous plan of a catalog
search     the search over the number of changes, for any model
mnl        the exact solver of the MNL's subproblems
"""
