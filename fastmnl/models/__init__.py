"""Discrete choice models, and the fitted demands that build them."""
