"""Estimation of the conditional logit."""
