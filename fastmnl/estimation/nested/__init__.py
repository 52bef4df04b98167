"""Estimation of the nested logit."""
