"""What comes out: solutions as arrays, and the `Fit` that users see."""
