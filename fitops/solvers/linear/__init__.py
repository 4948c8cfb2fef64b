"""Linear least squares from mergeable triangular factors: arrays in, arrays out."""
