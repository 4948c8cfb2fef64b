"""Exact derivatives of a NumPy formula, and differences for any other function."""
