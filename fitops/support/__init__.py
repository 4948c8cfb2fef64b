"""Tools that know nothing of fitting."""
