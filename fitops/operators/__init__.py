"""Operators: functions that take a fitter and return another, such as `robust(linear_fit)`.

Most are defined as a function `(fit, batch, settings...)` that returns a `Solution`. The `batch`
holds the data of one or more independent fits, its *members*, and y has shape (members, n). `fit`
is a `Refit`, which runs the inner fitter on any batch. The decorator `nested_by` turns such a
definition into what users call, `operator(fitting_fn, settings...)`, and the docstrings describe
that form. Its `Rules` give the operator's place in the order of nesting, and name the `_prepare`
function that checks the settings when the expression is built.

Operators know only the protocol of a fitter, and never import a solver or a model.
"""
