"""Lifting: turning a user's plain function or plug-in into a fitter that operators can use.

`plain` loops over the members of a batch, with `calling` to make each call, `returned` to read its
result and `fitted` to predict from it. `plug_ins` wraps a subclass of `Fitter`. `rows_fitted` finds
out which rows a user's code fitted, and `finished` keeps a user's transforms from changing later.
"""
