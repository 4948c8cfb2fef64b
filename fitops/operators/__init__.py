"""Operators on fitters, one to a file. They know the protocol, never a solver or a model."""
