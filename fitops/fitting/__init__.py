"""`least_squares`, which joins a model to a solver, and `domino`.

- `least_squares` is the fitter. It reads a call's `options` into a map of `parameters` and `ties`,
  and chooses between the two ways below.
- `design`, `direct` and `diagnosis` solve a model that is linear in its parameters.
- `nonlinear` fits any other by iteration. `correlated` adds `ycov`, and `shared` and
  `shared_starts` add parameters that are common to many curves.
- `omitted` deals with omitted rows under a model that reads all of x.
- `model_curves` is what a finished fit predicts with.
"""
