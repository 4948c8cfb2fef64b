"""`least_squares`: joins a model to a solver."""
