"""What a fitter returns: parameters, curves and their uncertainty, and how these join."""
