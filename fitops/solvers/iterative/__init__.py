"""Local nonlinear least squares, for all the members of a batch at once: arrays in, arrays out.

- `problem` holds a model and its data, and gives their Jacobian and residuals in reduced form.
- `marquardt` is the Levenberg-Marquardt iteration.
- `polish` runs that iteration to the end, and gives each member a covariance and a status.
- `schur` poses a fit in which curves share parameters as a problem in those parameters alone.
"""
