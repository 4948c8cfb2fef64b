"""Estimators that work by refitting adjusted data until the curve stops changing.

`fixed_point` has the loop (iteratively reweighted least squares), and `relaxation` damps it when
it oscillates. `losses` has the loss functions and the scale estimate of robust fits. `orthogonal`
uses the loop to allow for errors in x.
"""
