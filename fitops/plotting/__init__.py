"""`plot`: a figure of data and fits."""
