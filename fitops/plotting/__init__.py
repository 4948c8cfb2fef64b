"""`plot`: a Matplotlib figure of data and fits.

`figure.py` has `plot` itself, `lines.py` draws a curve, and `legend.py` writes and places the
legend. Matplotlib is optional, so it is imported only when something is drawn.
"""
