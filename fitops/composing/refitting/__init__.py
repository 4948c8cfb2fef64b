"""Refits on adjusted data until the curve stands still, and the errors in x that use them."""
