"""The C library, compiled from the same Numba kernel as `optimize`."""
