"""Linear least squares from triangular factors that can be merged: arrays in, arrays out.

A fit has three steps, which `fitting.py` joins together.

1. Reduce the rows to a `Summary`, which holds the factor R of the QR decomposition of the weighted
   matrix [1, columns, y]. `reduction.py` does this for a batch, `windows.py` for sliding windows
   and `groups.py` for groups. `bases.py` supplies the columns, `origins.py` the point that they
   are measured from, and `factoring.py` and `running.py` compute R.
2. Solve for the coefficients by back substitution, and estimate their rounding (`solving.py`).
3. If that rounding would show, take a step of iterative refinement (`refinement.py`).

`triangles.py` has the small matrix routines, which the nonlinear solvers use too.
"""
