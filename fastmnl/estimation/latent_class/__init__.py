"""Estimation of the latent-class logit."""
