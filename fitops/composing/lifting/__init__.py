"""From users' plain functions to fitters."""
